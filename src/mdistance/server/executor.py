"""A thread pool with a bounded queue, for use from the event loop."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from mdistance.errors import MDistanceError
from mdistance.utils import thread_pool

Result = TypeVar("Result")


class QueueFullError(MDistanceError):
    """An executor has reached its capacity."""


class BoundedExecutor:
    """Holds at most `capacity` jobs, including those that are running. Only the event loop's thread may use it."""

    def __init__(self, thread_count: int, capacity: int) -> None:
        self._pool = ThreadPoolExecutor(thread_count, initializer=thread_pool.disable_pool_for_thread)
        self._free_capacity = capacity

    async def run_job(self, job: Callable[[], Result]) -> Result:
        """Return the result of `job` from a thread, or raise `QueueFullError` at once."""
        if not self._free_capacity:
            raise QueueFullError("Too many requests of this kind are waiting. Try again soon.")
        self._free_capacity -= 1
        try:
            return await asyncio.wrap_future(self._pool.submit(job))
        finally:
            self._free_capacity += 1
