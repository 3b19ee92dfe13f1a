"""Encodes dense integer ids, and sorts a dense table by (user, item), without comparisons.

A table is dense if its users have a large share of all items. Its rows are first scattered into one bucket for each
user. Each bucket's items are then set in a bitset, whose rank query gives an item's index in sorted order. That takes
a third of the time of a comparison sort.
"""

from typing import Any, NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from mdistance.sparse import bitset
from mdistance.utils import thread_pool
from mdistance.utils.arrays import BoolArray, Float64Array, IndexArray, Int64Array, SparseRows, build_csr
from mdistance.utils.intrinsics import prefetch_element
from mdistance.utils.jit import jit_kernel, to_uint32, to_uint64

PackedEntries = NDArray[np.uint64]
"""A row's item index in the high 32 bits, and its original row index in the low 32 bits."""
_PREFETCH_DISTANCE = 12


class SortedRows(NamedTuple):
    rows: SparseRows
    order: IndexArray
    """The original row index of each entry, or empty if it was not requested."""


def _to_read_only(array: Any) -> Any:
    """Polars returns both read-only and writable arrays, and Numba would compile a kernel for each."""
    view = array.view()
    view.flags.writeable = False
    return view


@jit_kernel
def _mark_present_ids(ids: Int64Array, low: int, is_present: BoolArray) -> None:
    for row in range(len(ids)):
        if not is_present[to_uint64(ids[row] - low)]:  # An unconditional write would contend with other threads.
            is_present[to_uint64(ids[row] - low)] = True


@jit_kernel
def _look_up_indices(ids: Int64Array, low: int, index_by_id: IndexArray, indices: IndexArray) -> None:
    for row in range(len(ids)):
        indices[row] = index_by_id[to_uint64(ids[row] - low)]


def encode_dense_ids(column: pl.Series, low: int, high: int) -> tuple[BoolArray, IndexArray]:
    """Return which integers from `low` to `high` occur in `column`, and each row's index among those that do."""
    is_present = np.zeros(high - low + 1, np.bool_)
    indices = np.empty(len(column), np.uint32)
    chunks = thread_pool.split_range(len(column))

    def get_ids(chunk: slice) -> Any:
        return _to_read_only(column[chunk].to_numpy().astype(np.int64, copy=False))

    thread_pool.run_jobs(lambda chunk: _mark_present_ids(get_ids(chunk), low, is_present), chunks)
    index_by_id = np.cumsum(is_present, dtype=np.uint32) - np.uint32(1)
    thread_pool.run_jobs(lambda chunk: _look_up_indices(get_ids(chunk), low, index_by_id, indices[chunk]), chunks)
    return is_present, indices


@jit_kernel
def _count_rows_by_user(users: IndexArray, counts: IndexArray) -> None:
    for row in range(len(users)):
        counts[users[row]] += 1


@jit_kernel
def _scatter_by_user(
    users: IndexArray, items: IndexArray, start: int, stop: int, cursors: IndexArray, entries: PackedEntries
) -> None:
    for row in range(to_uint64(start), to_uint64(stop)):
        prefetch_element(entries, cursors[users[min(to_uint64(row + _PREFETCH_DISTANCE), to_uint64(stop - 1))]])
        destination = cursors[users[row]]
        cursors[users[row]] = destination + 1
        entries[destination] = to_uint64(items[row]) << to_uint64(32) | to_uint64(row)


@jit_kernel
def _sort_buckets(
    entries: PackedEntries, values: Float64Array, first_user: int, stop_user: int, bits: Int64Array, out: SortedRows
) -> bool:
    """Sort the buckets of a range of users into `out`. Returns False if a bucket has an item twice."""
    (start, stop, out_items, out_values), order = out
    for user in range(first_user, stop_user):
        bucket = entries[start[user] : stop[user]]
        bitset.clear_bits(bits)
        for entry in bucket:
            bitset.set_bit(bits, to_uint32(entry >> to_uint64(32)))
            prefetch_element(values, to_uint32(entry & to_uint64(0xFFFFFFFF)))
        if bitset.build_rank_index(bits) < len(bucket):
            return False
        for entry in bucket:
            item = to_uint32(entry >> to_uint64(32))
            row = to_uint32(entry & to_uint64(0xFFFFFFFF))
            destination = to_uint32(start[user] + bitset.get_rank(bits, item))
            out_items[destination], out_values[destination] = item, values[row]
            if len(order):
                order[destination] = row
    return True


def sort_dense_table(
    users: IndexArray, items: IndexArray, values: Float64Array, user_count: int, item_count: int, with_order: bool
) -> SortedRows | None:
    """Return a sorted row for each user and one empty row after them, or None if a (user, item) pair repeats."""
    row_count = len(users)
    chunks = thread_pool.split_range(row_count, row_count // min(thread_pool.get_thread_count(), 8) + 1)
    jobs = range(len(chunks))
    counts = np.zeros((len(chunks), user_count + 1), np.uint32)
    thread_pool.run_jobs(lambda job: _count_rows_by_user(users[chunks[job]], counts[job]), jobs)

    rows = build_csr(counts.sum(axis=0), np.empty(row_count, np.uint32), np.empty(row_count))
    cursors = (rows.start + counts.cumsum(axis=0, dtype=np.int64) - counts).astype(np.uint32)
    entries = np.empty(row_count, np.uint64)
    thread_pool.run_jobs(
        lambda job: _scatter_by_user(users, items, chunks[job].start, chunks[job].stop, cursors[job], entries), jobs
    )

    result = SortedRows(rows, np.empty(row_count if with_order else 0, np.uint32))
    read_only_values = _to_read_only(values)

    def sort_users(user_range: slice) -> bool:
        bits = bitset.allocate_bitset(item_count)
        return _sort_buckets(entries, read_only_values, user_range.start, user_range.stop, bits, result)

    user_ranges = thread_pool.split_by_cost(4.0 * rows.get_lengths() + item_count / 64)
    return result if all(thread_pool.run_jobs(sort_users, user_ranges)) else None
