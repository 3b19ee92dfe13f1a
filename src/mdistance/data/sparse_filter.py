"""Filtering of the entries of a CSR matrix by a mask, in parallel. Every train/test split runs this."""

import numpy as np

from mdistance.utils import thread_pool
from mdistance.utils.arrays import BoolArray, Float64Array, IndexArray, Int64Array, SparseRows, compute_offsets
from mdistance.utils.jit import jit_kernel, to_uint64

_NANOSECONDS_PER_ENTRY = 5.0


@jit_kernel
def _copy_kept_entries(
    rows: SparseRows,
    keep: BoolArray,
    start_row: int,
    stop_row: int,
    lengths: Int64Array,
    is_column_used: BoolArray,
    out_index: IndexArray,
    out_value: Float64Array,
) -> None:
    """Copy the kept entries of a range of rows to the outputs, which must have exactly that many elements.

    Every entry is written, and the next one overwrites it if it is not kept. A branch on `keep` would often be
    mispredicted.
    """
    size = 0
    for row in range(start_row, stop_row):
        row_start = size
        for entry in range(to_uint64(rows.start[row]), to_uint64(rows.stop[row])):
            if size < len(out_index):
                out_index[to_uint64(size)], out_value[to_uint64(size)] = rows.index[entry], rows.value[entry]
            size += keep[entry]
        lengths[row] = size - row_start
    for column in out_index:
        if not is_column_used[column]:  # An unconditional write would contend with other threads.
            is_column_used[column] = True


@jit_kernel
def _remap_indices(index: IndexArray, new_index_by_old: IndexArray) -> None:
    for entry in range(len(index)):
        index[entry] = new_index_by_old[index[entry]]


def filter_entries(
    rows: SparseRows, keep: BoolArray, column_count: int
) -> tuple[Int64Array, BoolArray, IndexArray, Float64Array]:
    """Select the entries of contiguous `rows` where `keep` is True.

    Returns the new row lengths, a mask of the columns that still have entries, and the entries' column indices and
    values. The new column indices count only the columns that still have entries.
    """
    # Kernels check no bounds, so `reshape` checks the length of the mask.
    keep = np.require(keep, np.bool_, ["C", "W"]).reshape(len(rows.index))
    chunks = thread_pool.split_by_cost(_NANOSECONDS_PER_ENTRY * rows.get_lengths())
    kept_counts = [np.count_nonzero(keep[rows.start[chunk.start] : rows.stop[chunk.stop - 1]]) for chunk in chunks]
    offsets = compute_offsets(np.array(kept_counts))

    lengths = np.zeros(len(rows.start), np.int64)
    is_column_used = np.zeros(column_count, np.bool_)
    index = np.empty(offsets[-1], np.uint32)
    value = np.empty(offsets[-1])

    def copy_chunk(chunk_index: int) -> None:
        chunk = chunks[chunk_index]
        output = slice(offsets[chunk_index], offsets[chunk_index + 1])
        _copy_kept_entries(rows, keep, chunk.start, chunk.stop, lengths, is_column_used, index[output], value[output])

    thread_pool.run_jobs(copy_chunk, range(len(chunks)))
    if not is_column_used.all():
        new_index_by_old = np.cumsum(is_column_used, dtype=np.uint32) - np.uint32(1)
        entry_chunks = thread_pool.split_range(len(index))
        thread_pool.run_jobs(lambda chunk: _remap_indices(index[chunk], new_index_by_old), entry_chunks)
    return lengths, is_column_used, index, value
