"""One thread pool for all kernels, and the hook through which long jobs report progress."""

import os
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import AbstractContextManager, nullcontext
from functools import cache
from itertools import pairwise
from typing import Any, TypeVar

from mdistance.errors import require_count
from mdistance.utils.resource_limits import get_cpu_count

# `split_by_cost` keeps jobs long enough to repay scheduling, and short enough for progress and Ctrl-C.
MIN_JOB_NS = 1e6
MAX_JOB_NS = 1e8
_JOBS_PER_THREAD = 8
_PREFETCHED_JOBS_PER_THREAD = 4

Job = TypeVar("Job")
Result = TypeVar("Result")
ProgressReporter = Callable[[str, int], AbstractContextManager[Callable[[], object]]]
"""Takes a label and a step count, and returns a context manager whose value is called after each step."""


def _discard_progress(label: str, step_count: int) -> AbstractContextManager[Callable[[], object]]:
    return nullcontext(lambda: None)


_thread_count: int | None = None
_thread_state = threading.local()
_progress_reporter: ProgressReporter = _discard_progress


def set_threads(threads: int | None) -> None:
    """Use this many threads from now on; None means one for each available core, within any container's limit."""
    global _thread_count
    _thread_count = None if threads is None else require_count("threads", threads, maximum=1024)


def disable_pool_for_thread() -> None:
    """Make the calling thread run its own jobs from now on, so that it does not occupy the pool."""
    _thread_state.is_pool_disabled = True


def get_thread_count() -> int:
    if getattr(_thread_state, "is_pool_disabled", False):
        return 1
    return _thread_count or get_cpu_count()


def set_progress_reporter(reporter: ProgressReporter | None) -> None:
    global _progress_reporter
    _progress_reporter = reporter or _discard_progress


@cache
def _get_pool(thread_count: int, process_id: int) -> ThreadPoolExecutor:
    # `process_id` is part of the cache key, because a forked child inherits the pool without its threads.
    return ThreadPoolExecutor(thread_count, thread_name_prefix="mdistance")


def stream_jobs(function: Callable[[Job], Result], jobs: Sequence[Job], label: str | None = None) -> Iterator[Result]:
    """Yield `function(job)` for each job in order, from the pool. With a `label`, progress is reported."""
    reporter = _progress_reporter if label else _discard_progress
    with reporter(label or "", len(jobs)) as advance_progress:
        for result in map(function, jobs) if len(jobs) < 2 else map_with_prefetch(function, jobs):
            advance_progress()
            yield result


def run_jobs(function: Callable[[Job], Result], jobs: Sequence[Job], label: str | None = None) -> list[Result]:
    """Return the results of `stream_jobs` as a list."""
    if len(jobs) == 1 and label is None:
        return [function(jobs[0])]
    return list(stream_jobs(function, jobs, label))


def track_progress(steps: Sequence[Job], label: str) -> Iterator[Job]:
    """Yield `steps`, and report progress after each one."""
    reporter = _progress_reporter if len(steps) > 1 else _discard_progress
    with reporter(label, len(steps)) as advance_progress:
        for step in steps:
            yield step
            advance_progress()


def split_by_cost(costs: Any) -> list[slice]:
    """Split elements into consecutive jobs of about equal cost. `costs` is an array of estimated nanoseconds."""
    if not len(costs):
        return []
    cumulative_costs = costs.cumsum()
    total_cost = cumulative_costs[-1]
    job_cost = min(max(total_cost / (_JOBS_PER_THREAD * get_thread_count()), MIN_JOB_NS), MAX_JOB_NS)
    thresholds = [job_cost * job for job in range(1, int(total_cost / job_cost) + 1)]
    stops = (cumulative_costs.searchsorted(thresholds) + 1).clip(max=len(costs))
    boundaries = sorted({0, *stops.tolist(), len(costs)})
    return [slice(start, stop) for start, stop in pairwise(boundaries)]


def split_range(size: int, step: int = 1 << 18) -> list[slice]:
    """Split `range(size)` into slices of `step` elements. By default, a slice of an array fits in a core's cache."""
    return [slice(start, min(start + step, size)) for start in range(0, size, step)]


def map_with_prefetch(function: Callable[[Job], Result], jobs: Iterable[Job]) -> Iterator[Result]:
    """Like `map`, with the pool a bounded number of jobs ahead, so that memory is constant and Ctrl-C is prompt."""
    thread_count = get_thread_count()
    if thread_count == 1:
        yield from map(function, jobs)
        return
    pool = _get_pool(thread_count, os.getpid())
    pending: deque[Future[Result]] = deque()
    try:
        for job in jobs:
            pending.append(pool.submit(function, job))
            if len(pending) > _PREFETCHED_JOBS_PER_THREAD * thread_count:
                yield _pop_result(pending)
        while pending:
            yield _pop_result(pending)
    finally:
        # A kernel that outlived its caller's lock could read rows while a write moves them.
        wait([future for future in pending if not future.cancel()])


def _pop_result(pending: deque[Future[Result]]) -> Result:
    result = pending[0].result()  # The future stays queued until it is done, in case the wait is interrupted.
    pending.popleft()
    return result
