"""Raises an error where Polars would hang: its threads do not survive a fork, and the child waits for them forever."""

import os
import sys
import threading
from functools import cache

from mdistance.errors import MDistanceError

_PROBE_TIMEOUT_SECONDS = 3.0


def _record_fork() -> None:
    global _has_inherited_polars
    _has_inherited_polars = "polars" in sys.modules


def _is_multiprocessing_child() -> bool:
    multiprocessing = sys.modules.get("multiprocessing")
    return multiprocessing is not None and multiprocessing.parent_process() is not None


# A `multiprocessing` worker may import this package only after the fork, too late for the hook below.
_has_inherited_polars = "polars" in sys.modules and _is_multiprocessing_child()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_record_fork)


def require_polars_threads() -> None:
    """Raise an error if Polars would hang in this process. Call it before giving Polars more than a few rows."""
    if _has_inherited_polars and not _has_polars_threads(os.getpid()):
        raise MDistanceError(
            "This process was forked after Polars had started its threads, so the call would hang. Start workers with "
            "multiprocessing.get_context('spawn'), or read the data and load the model only after the fork."
        )


@cache
def _has_polars_threads(process_id: int) -> bool:
    """Run a query that needs the thread pool, with a timeout. Polars has no API that reports the pool's state."""
    import polars as pl

    def run_query() -> None:
        query = pl.LazyFrame({"a": [2, 1], "b": [1, 2]}).sort("a", "b").group_by("a").len()
        query.collect(engine="in-memory")
        query.collect(engine="streaming")

    probe = threading.Thread(target=run_query, daemon=True)
    probe.start()
    probe.join(_PROBE_TIMEOUT_SECONDS)
    return not probe.is_alive()
