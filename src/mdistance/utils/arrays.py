"""The array types that every layer shares, and NumPy helpers for grouping and sorting."""

import math
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from mdistance.utils import thread_pool

Float64Array = NDArray[np.float64]
Float32Array = NDArray[np.float32]
Int64Array = NDArray[np.int64]
IndexArray = NDArray[np.uint32]  # Unsigned, so that compiled indexing skips the test for negative values.
BoolArray = NDArray[np.bool_]

THRESHOLD_TOLERANCE = 1e-12
"""A value this close to a threshold, as a fraction of the rating scale's width, counts as equal to it."""

_CHUNK_SIZE = 1 << 16
_MIN_PARALLEL_SORT_SIZE = 1 << 19


class SharedArrayAllocator(Protocol):
    """Returns a copy of `array` in memory that other processes can share, with capacity for `spare` more elements."""

    def __call__(self, array: NDArray[Any], spare: int = 0) -> NDArray[Any]: ...


class SparseRows(NamedTuple):
    """A sparse matrix by rows. Row r has the columns `index[start[r]:stop[r]]`, and the same slice of `value`.

    Unlike CSR it allows gaps between rows, so a row can grow. Rows without gaps are *packed*. In a multi-channel
    matrix, `value` is a `Float32Array` with several values for each entry.
    """

    start: Int64Array
    stop: Int64Array
    index: IndexArray  # type: ignore[assignment]
    value: Float64Array

    def get_row(self, row: int) -> tuple[IndexArray, Float64Array]:
        entries = slice(self.start[row], self.stop[row])
        return self.index[entries], self.value[entries]

    def get_lengths(self) -> Int64Array:
        return self.stop - self.start

    def count_entries_by_row(self, entries: NDArray[Any]) -> Int64Array:
        """Count how many of `entries`, ascending indices into `index`, lie in each row. The rows must be packed."""
        return np.diff(entries.searchsorted(self.start.astype(entries.dtype)), append=len(entries))

    def get_row_indices(self) -> IndexArray:
        """Return the row of each entry, in row order."""
        return np.repeat(np.arange(len(self.start), dtype=np.uint32), self.get_lengths())


def compute_offsets(lengths: NDArray[Any]) -> Int64Array:
    """Return the cumulative sums of `lengths`, after a leading 0."""
    offsets = np.zeros(len(lengths) + 1, np.int64)
    np.cumsum(lengths, out=offsets[1:])
    return offsets


def build_csr(lengths: NDArray[Any], index: IndexArray, value: Float64Array) -> SparseRows:
    """Return packed rows of the given `lengths` over the arrays `index` and `value`, which are not copied."""
    offsets = compute_offsets(lengths)
    return SparseRows(offsets[:-1], offsets[1:], index, value)


def mark_run_starts(first_column: NDArray[Any], *other_columns: NDArray[Any]) -> BoolArray:
    """Return whether each row differs from the previous row in any column."""
    is_start = np.empty(len(first_column), np.bool_)
    is_start[:1] = True
    np.not_equal(first_column[1:], first_column[:-1], out=is_start[1:])
    for column in other_columns:
        is_start[1:] |= column[1:] != column[:-1]
    return is_start


def isin_sorted(keys: NDArray[Any], sorted_keys: NDArray[Any]) -> BoolArray:
    """Return `np.isin(keys, sorted_keys)`, by binary search."""
    if not len(sorted_keys):
        return np.zeros(len(keys), np.bool_)
    indices = sorted_keys.searchsorted(keys).clip(max=len(sorted_keys) - 1)
    return sorted_keys[indices] == keys  # type: ignore[no-any-return]


def concatenate_ranges(starts: Int64Array, stops: Int64Array) -> Int64Array:
    """Return the concatenation of `range(start, stop)` for each pair."""
    lengths = stops - starts
    offsets = compute_offsets(lengths)
    return np.arange(offsets[-1]) + np.repeat(starts - offsets[:-1], lengths)


def pad_rows(array: NDArray[Any], row_count: int) -> NDArray[Any]:
    """Return a copy of `array` that is padded with zeros to `row_count` rows."""
    padded = np.zeros((row_count, *array.shape[1:]), array.dtype)
    padded[: len(array)] = array
    return padded


def allocate_aligned_zeros(*shape: int) -> Float64Array:
    """Return zeros that start on a 64-byte cache line, so that no vector of four values straddles two lines."""
    size = math.prod(shape)
    buffer = np.zeros(size + 8)
    start = -buffer.ctypes.data % 64 // 8
    return buffer[start : start + size].reshape(shape)


def take_parallel(values: NDArray[Any], indices: NDArray[Any]) -> NDArray[Any]:
    """Return `values[indices]`, using all threads and no full-size temporary."""
    result = np.empty(len(indices), values.dtype)
    chunks = thread_pool.split_range(len(indices))
    thread_pool.run_jobs(lambda chunk: np.take(values, indices[chunk], out=result[chunk], mode="clip"), chunks)
    return result


def compress_columns(mask: BoolArray, *columns: NDArray[Any]) -> list[NDArray[Any]]:
    """Return `column[mask]` for each column, using all threads and no full-size temporary."""
    chunks = thread_pool.split_range(len(mask), _CHUNK_SIZE)
    offsets = compute_offsets(np.array([np.count_nonzero(mask[chunk]) for chunk in chunks], np.int64))
    results = [np.empty(offsets[-1], column.dtype) for column in columns]

    def compress_chunk(chunk_index: int) -> None:
        chunk = chunks[chunk_index]
        selected = np.flatnonzero(mask[chunk])
        destination = slice(offsets[chunk_index], offsets[chunk_index + 1])
        for column, result in zip(columns, results, strict=True):
            np.take(column[chunk], selected, out=result[destination], mode="clip")

    thread_pool.run_jobs(compress_chunk, range(len(chunks)))
    return results


def sort_keys(*keys: IndexArray) -> IndexArray:
    """Sort rows in place by one or two `keys`, stably, first key major. Returns the original row indices."""
    row_count = len(keys[0])
    key_widths = [int(key.max(initial=0)).bit_length() for key in keys]
    # Sorting integers is several times faster than an argsort, so the row index goes in the low bits if it fits.
    row_width = row_count.bit_length() if sum(key_widths) + row_count.bit_length() <= 64 else 0
    packed_keys = np.empty(row_count, np.uint64)
    order = np.empty(row_count, np.uint32)
    chunks = thread_pool.split_range(row_count, _CHUNK_SIZE)

    def pack_keys(chunk: slice) -> None:
        packed = packed_keys[chunk]
        packed[:] = keys[0][chunk]
        for key, width in zip(keys[1:], key_widths[1:], strict=True):
            packed <<= width
            packed |= key[chunk]
        if row_width:
            packed <<= row_width
            packed |= np.arange(chunk.start, chunk.stop, dtype=np.uint64)

    def unpack_keys(chunk: slice) -> None:
        packed = packed_keys[chunk]
        for column, width in reversed([*zip(keys, key_widths, strict=True), (order, row_width)]):
            if width:
                np.bitwise_and(packed, (1 << width) - 1, out=column[chunk], casting="unsafe")
                packed >>= width

    thread_pool.run_jobs(pack_keys, chunks)
    if not row_width:
        order[:] = np.argsort(packed_keys, kind="stable")
        packed_keys = packed_keys[order]
    elif not (_is_increasing(packed_keys[:1000]) and _is_increasing(packed_keys)):  # The prefix is a cheap early exit.
        _sort_parallel(packed_keys)
    thread_pool.run_jobs(unpack_keys, chunks)
    return order


def _is_increasing(values: NDArray[Any]) -> bool:
    return bool((values[1:] > values[:-1]).all())


def _sort_parallel(values: NDArray[Any]) -> None:
    """Sort in place. A large array is partitioned at its median, and two threads sort the halves."""
    parts = [values]
    if len(values) > _MIN_PARALLEL_SORT_SIZE and thread_pool.get_thread_count() > 1:
        middle = len(values) // 2
        values.partition(middle)
        parts = [values[:middle], values[middle:]]
    thread_pool.run_jobs(np.ndarray.sort, parts)
