"""An LRU cache of totals rows for online queries, with a memory budget and cost-based admission.

All costs are in units of one visited entry of the rating matrix.
"""

import threading
from collections import OrderedDict
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from mdistance.data.axis import AxisRow
from mdistance.neighborhood.similarities import RatingTable
from mdistance.neighborhood.write_log import MAX_LOG_ROWS, WriteLog
from mdistance.utils.arrays import Float64Array, allocate_aligned_zeros

DEFAULT_CACHE_BYTES = 256 << 20
_MAX_PATCHED_WRITES = 20_000
"""A row is rebuilt after this many writes, so that rounding errors cannot accumulate."""
_LOOKUP_COST = 100
"""The cost of checking whether one write affects a target."""
_PATCH_COST = 4
"""The cost of each entry of a write that affects it: two visits, both to memory outside the CPU cache."""
_COST_PER_CELL = 4
"""The cost of writing one float of a new row, whose memory has not been touched before."""
_MAX_TRACKED_TARGETS = 100_000
"""The number of uncached targets whose potential savings are tracked."""

_WriteCounts = tuple[int, int]
"""The number of user rows that writes have replaced so far, and the total length of those rows."""


@dataclass(slots=True)
class _CacheEntry:
    slot: int
    """The row's index in `RowCache.rows`."""
    build_cost: float
    rater_share: float
    """The fraction of all ratings that the target's raters gave."""
    built_sequence: int
    """The write log's `stop_sequence` when the row was built."""
    patched_sequence: int
    """The same when the row was last brought up to date."""
    write_counts: _WriteCounts
    """The cache's write counts at that time."""


class RowCache:
    """A write only logs the user's old row. A cached row is patched on its next read, unless rebuilding is cheaper.

    Readers hold `lock` while they use the cache or one of its rows, but not while they fill a reserved slot.
    """

    def __init__(self) -> None:
        self.budget_bytes = DEFAULT_CACHE_BYTES
        self.lock = threading.Lock()
        self._write_counts: _WriteCounts = (0, 0)
        self.clear_rows()

    def clear_rows(self) -> None:
        self.rows: Float64Array = np.empty((0, 0, 0))
        """Shape (slots, items, terms)."""
        self._entries: OrderedDict[int, _CacheEntry] = OrderedDict()
        self._free_slots: list[int] = []
        self._savings_by_target: dict[int, tuple[float, _WriteCounts]] = {}

    @cached_property
    def _write_log(self) -> WriteLog:
        return WriteLog()

    def record_writes(self, old_rows: list[AxisRow]) -> None:
        """Note that these users' rows have been replaced."""
        if len(old_rows) > MAX_LOG_ROWS // 2:
            self.clear_rows()
        for old_row in old_rows:
            row_count, entry_count = self._write_counts
            self._write_counts = (row_count + 1, entry_count + len(old_row.index))
            if self._entries:
                self._write_log.append_row(old_row)

    def _estimate_patch_cost(self, since: _WriteCounts, rater_share: float) -> float:
        """Only a write by one of its raters affects a target, and they make about `rater_share` of all writes."""
        row_count = self._write_counts[0] - since[0]
        entry_count = self._write_counts[1] - since[1]
        return _LOOKUP_COST * row_count + _PATCH_COST * rater_share * entry_count

    def find_slot(self, target: int, similarity: Any, table: RatingTable) -> int | None:
        """Return the index in `rows` of the target's up-to-date totals row, or None on a cache miss."""
        entry = self._entries.get(target)
        if entry is None:
            return None
        if entry.write_counts is not self._write_counts:
            log = self._write_log
            is_expired = (
                entry.patched_sequence < log.start_sequence
                or log.stop_sequence - entry.built_sequence > _MAX_PATCHED_WRITES
            )
            if is_expired or self._estimate_patch_cost(entry.write_counts, entry.rater_share) > entry.build_cost:
                self._free_slots.append(self._entries.pop(target).slot)
                return None
            del self._entries[target]  # So that a KeyboardInterrupt cannot cause the row to be patched twice.
            log.replay_writes(similarity, table, self.rows[entry.slot], target, entry.patched_sequence)
            entry.patched_sequence = log.stop_sequence
            entry.write_counts = self._write_counts
            self._entries[target] = entry
        self._entries.move_to_end(target)
        return entry.slot

    def should_admit(
        self, target: int, query_cost: float, build_cost: float, rater_share: float, example_row: Float64Array
    ) -> bool:
        """Record a cache miss, and return whether a cached row would by now have saved more than it costs to build.

        `query_cost` is the cost of this query without a cached row. A target that is queried once, or seldom between
        writes, is never admitted. `example_row` has the shape of a totals row.
        """
        if example_row.nbytes > self.budget_bytes:
            return False
        savings = 0.0
        if previous_miss := self._savings_by_target.pop(target, None):
            previous_savings, since = previous_miss
            savings = max(previous_savings + query_cost - self._estimate_patch_cost(since, rater_share), 0.0)
        if query_cost + savings >= build_cost + _COST_PER_CELL * example_row.size:
            return True
        if len(self._savings_by_target) == _MAX_TRACKED_TARGETS:
            self._savings_by_target.clear()
        self._savings_by_target[target] = (savings, self._write_counts)
        return False

    def reserve_slot(self, example_row: Float64Array) -> int | None:
        """Return a slot that is the caller's alone until `commit_slot`, evicting the least recently used row if needed.

        Return None if other threads have reserved every slot.
        """
        if not len(self.rows):  # The operating system commits the memory only as rows are written.
            slot_count = min(self.budget_bytes // example_row.nbytes, len(example_row))
            self.rows = allocate_aligned_zeros(slot_count, *example_row.shape)
            self._free_slots = list(reversed(range(slot_count)))
        if self._free_slots:
            return self._free_slots.pop()
        return self._entries.popitem(last=False)[1].slot if self._entries else None

    def commit_slot(self, target: int, slot: int, build_cost: float, rater_share: float) -> None:
        """Publish a reserved slot, which the caller has filled with the target's totals row."""
        if target in self._entries:  # Another thread cached the same target meanwhile.
            self._free_slots.append(slot)
            return
        sequence = self._write_log.stop_sequence
        self._entries[target] = _CacheEntry(slot, build_cost, rater_share, sequence, sequence, self._write_counts)

    def warm_up(self, similarity: Any, table: RatingTable) -> None:
        """Compile or load the kernel that patches rows."""
        self._write_log.replay_writes(similarity, table, np.empty((0, 0)), 0, self._write_log.stop_sequence)
