"""One axis of a rating matrix, the users or the items: its sparse rows and their totals, which can grow."""

import copy
from collections.abc import Callable
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from mdistance.data.id_map import IdMap
from mdistance.sparse.rows import copy_rows, count_columns, merge_row, scatter_columns
from mdistance.utils import thread_pool
from mdistance.utils.arrays import (
    Float64Array,
    IndexArray,
    Int64Array,
    SharedArrayAllocator,
    SparseRows,
    build_csr,
    compute_offsets,
    pad_rows,
)

MAX_PARTITIONS = 8
"""Each partition of a parallel pass has its own counters for every column, so their number is bounded."""
_MIN_PARTITION_ENTRIES = 100_000


class AxisRow(NamedTuple):
    """The ratings of one user or one item."""

    row_index: int
    index: IndexArray  # type: ignore[assignment]
    value: Float64Array
    mean: float

    def to_sparse_rows(self) -> SparseRows:
        """Return a matrix in which this is row 0."""
        return build_csr(np.array([len(self.index)]), self.index, self.value)


def partition_rows(lengths: Int64Array, max_partitions: int) -> list[slice]:
    """Split rows with these `lengths` into consecutive ranges with about the same number of entries."""
    partition_count = min(max_partitions, 1 + int(lengths.sum()) // _MIN_PARTITION_ENTRIES)
    if partition_count == 1:
        return [slice(0, len(lengths))]
    offsets = compute_offsets(lengths)
    targets = np.arange(1, partition_count) * offsets[-1] // partition_count
    boundaries = [0, *np.searchsorted(offsets, targets).tolist(), len(lengths)]
    return [slice(boundaries[partition], boundaries[partition + 1]) for partition in range(partition_count)]


def transpose_rows(rows: SparseRows, column_count: int, row_order: IndexArray | None = None) -> SparseRows:
    """Return the packed transpose of `rows`. Each of its rows lists entries in `row_order`, by default ascending."""
    if row_order is None:
        row_order = np.arange(len(rows.start), dtype=np.uint32)
    ranges = partition_rows(rows.get_lengths()[row_order], min(thread_pool.get_thread_count(), MAX_PARTITIONS))
    partitions = [row_order[row_range] for row_range in ranges]
    jobs = range(len(partitions))
    counts = np.zeros((len(partitions), column_count), np.int64)
    thread_pool.run_jobs(lambda job: count_columns(rows, partitions[job], counts[job]), jobs)
    lengths = counts.sum(axis=0)
    result = build_csr(lengths, np.empty(lengths.sum(), np.uint32), np.empty(lengths.sum()))
    cursors = result.start + np.cumsum(counts, axis=0) - counts
    thread_pool.run_jobs(
        lambda job: scatter_columns(rows, partitions[job], cursors[job], result.index, result.value), jobs
    )
    return result


def _reallocate_rows(rows: SparseRows, capacities: Int64Array, spare: int = 0) -> SparseRows:
    """Return a copy in which each row occupies its capacity, with `spare` free entries after the last row."""
    offsets = compute_offsets(capacities)
    start = offsets[:-1]
    size = offsets[-1] + spare
    result = SparseRows(start, start + rows.get_lengths(), np.empty(size, np.uint32), np.empty(size))
    copy_rows(rows, result)
    return result


def compact_rows(rows: SparseRows) -> SparseRows:
    """Return a packed copy of `rows`."""
    return _reallocate_rows(rows, rows.get_lengths())


def _compute_capacity(length: Any) -> Any:
    """Return the entries to allocate for a row of `length`, so that appending has constant amortised cost."""
    return length + length // 16 + 2


class MatrixAxis:
    """The rows of all users, or of all items, with each row's rating count, total and mean.

    Each array has an element for every index, `ids.unknown_index` included, and may have spare capacity after them.
    The rows are built on first use.
    """

    def __init__(
        self, ids: IdMap, counts: Float64Array, totals: Float64Array, build_rows: Callable[[], SparseRows]
    ) -> None:
        self.ids = ids
        self.counts = counts
        self.totals = totals
        self.means: Float64Array = totals / np.maximum(counts, 1)
        self._build_rows: Callable[[], SparseRows] | None = build_rows
        self._allocated_entries: int | None = None  # None while the rows may be shared with a `Ratings`.
        self._is_packed = True
        self._row_capacities = np.zeros(len(counts), np.int64)  # The entries that each row may overwrite in place.

    @cached_property
    def rows(self) -> SparseRows:
        assert self._build_rows
        return self._build_rows()

    def get_row(self, row_index: int) -> AxisRow:
        return AxisRow(row_index, *self.rows.get_row(row_index), self.means[row_index])

    def get_packed_rows(self) -> SparseRows:
        return self.rows if self._is_packed else compact_rows(self.rows)

    def get_frozen_rows(self) -> SparseRows:
        """Return rows that later edits do not change. The entries are shared, and copied on write."""
        self._row_capacities[:] = 0
        return self.rows._replace(start=self.rows.start.copy(), stop=self.rows.stop.copy())

    def take_snapshot(self, build_rows: Callable[[], SparseRows]) -> "MatrixAxis":
        ids = copy.copy(self.ids)
        ids.sort_ranks = self.ids.sort_ranks.copy()
        snapshot = MatrixAxis(ids, self.counts.copy(), self.totals.copy(), build_rows)
        snapshot._is_packed = self._is_packed
        return snapshot

    def move_to_shared_memory(self, allocator: SharedArrayAllocator) -> None:
        """Share the entries with other processes. An edit then copies only its own row, to the spare capacity."""
        start, stop, index, value = self.get_packed_rows()
        spare = len(index) + 1024
        self.rows = SparseRows(start, stop, allocator(index, spare), allocator(value, spare))
        self._build_rows = None
        self._allocated_entries = len(index)
        self._is_packed = False
        self.ensure_capacity(force=True)

    def ensure_capacity(self, force: bool = False) -> bool:
        """Grow the arrays if new ids pushed `unknown_index` past their end. Returns whether they were reallocated."""
        if self.ids.unknown_index < len(self.counts) and not force:
            return False
        capacity = self.ids.unknown_index + self.ids.unknown_index // 8 + 8
        rows = self.rows
        self.rows = rows._replace(start=pad_rows(rows.start, capacity), stop=pad_rows(rows.stop, capacity))
        self.counts = pad_rows(self.counts, capacity)
        self.totals = pad_rows(self.totals, capacity)
        self.means = pad_rows(self.means, capacity)
        self._row_capacities = pad_rows(self._row_capacities, capacity)
        return True

    def reserve_entries(self, entry_count: int) -> int:
        """Return the offset of `entry_count` free entries. If there are too few, all rows move to larger arrays."""
        if self._allocated_entries is None or self._allocated_entries + entry_count > len(self.rows.index):
            self._row_capacities = _compute_capacity(self.rows.get_lengths())
            self._allocated_entries = int(self._row_capacities.sum())
            self._is_packed = False
            spare = self._allocated_entries // 2 + 16 * entry_count + 1024
            self.rows = _reallocate_rows(self.rows, self._row_capacities, spare)
        return self._allocated_entries

    def edit_row(self, row_index: int, index: IndexArray, value: Float64Array, split_constant: float) -> AxisRow:
        """Apply sorted edits to a row, where NaN removes an entry. Returns a copy of the row before the edit."""
        rows = self.rows
        # `item` gives Python numbers, whose arithmetic is faster than that of NumPy scalars.
        start = rows.start.item(row_index)
        stop = rows.stop.item(row_index)
        old_mean = self.means.item(row_index)
        old_row = AxisRow(row_index, rows.index[start:stop].copy(), rows.value[start:stop].copy(), old_mean)
        max_length = stop - start + len(index)
        if max_length >= self._row_capacities.item(row_index):
            capacity = _compute_capacity(max_length)
            start = self.reserve_entries(capacity)
            self._allocated_entries = start + capacity
            self._row_capacities[row_index] = capacity
            rows = self.rows
        length, total = merge_row(
            old_row.index, old_row.value, index, value, split_constant, rows.index[start:], rows.value[start:]
        )
        rows.start[row_index] = start
        rows.stop[row_index] = start + length
        self.counts[row_index] = length
        self.totals[row_index] = total
        self.means[row_index] = total / (length or 1)
        if (length == 0) != (len(old_row.index) == 0):
            self.ids.set_in_use(row_index, length > 0)
        return old_row
