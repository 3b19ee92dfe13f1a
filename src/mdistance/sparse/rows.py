"""Kernels that search, sum, transpose and edit `SparseRows`. A row is passed as its `index` and `value` arrays."""

import numpy as np

from mdistance.utils.arrays import Float64Array, IndexArray, Int64Array, SparseRows
from mdistance.utils.jit import jit_fastmath, jit_inline, jit_kernel, to_uint32, to_uint64


@jit_inline
def get_row(rows: SparseRows, row: int) -> tuple[IndexArray, Float64Array]:
    start, stop = rows.start[row], rows.stop[row]
    return rows.index[start:stop], rows.value[start:stop]


@jit_fastmath
def compute_dot(first: Float64Array, second: Float64Array, size: int) -> float:
    """Return the dot product of the first `size` elements."""
    total = 0.0
    for entry in range(size):
        total += first[entry] * second[entry]
    return total


@jit_inline
def find_run_end(keys: IndexArray, start: int) -> int:
    """Return the index after the run of equal keys that begins at `start`."""
    key = keys[start]
    stop = start + 1
    while stop < len(keys) and keys[to_uint64(stop)] == key:
        stop += 1
    return stop


@jit_inline
def search_sorted_row(index: IndexArray, column: int) -> int:
    """Return the last entry of a sorted row whose column is at most `column`, or 0 if there is none. Branch-free."""
    low = 0
    size = len(index)
    while size > 1:
        half = size >> 1
        low += half * (index[to_uint32(low + half)] <= column)
        size -= half
    return low


@jit_inline
def find_entry(index: IndexArray, value: Float64Array, column: int) -> tuple[float, float]:
    """Return (1, value) for `column` in a sorted row, or (0, 0) if it is absent."""
    entry = search_sorted_row(index, column)
    return (1.0, value[entry]) if len(index) and index[entry] == column else (0.0, 0.0)


@jit_kernel
def get_value_or_nan(index: IndexArray, value: Float64Array, column: int) -> float:
    is_present, column_value = find_entry(index, value, column)
    return column_value if is_present else np.nan


@jit_inline
def split_value(value: float, split_constant: float) -> tuple[float, float]:
    """Split `value` into a coarse part, whose sums are exact, and a remainder whose rounding error is negligible.

    Totals of the two parts do not depend on the order of addition. See `data.matrix.compute_split_constant`.
    """
    coarse = (value + split_constant) - split_constant
    return coarse, value - coarse


@jit_kernel
def add_totals(
    rows: SparseRows, start: int, stop: int, split_constant: float, row_totals: Float64Array, column_sums: Float64Array
) -> None:
    """Sum the rows from `start` to `stop`, and add each column's count, coarse sum and fine sum to `column_sums`."""
    for row in range(start, stop):
        index, value = get_row(rows, row)
        coarse_total = fine_total = 0.0
        for entry in range(len(index)):
            coarse, fine = split_value(value[entry], split_constant)
            coarse_total += coarse
            fine_total += fine
            column_sums[index[entry], 0] += 1.0
            column_sums[index[entry], 1] += coarse
            column_sums[index[entry], 2] += fine
        row_totals[row] = coarse_total + fine_total


@jit_kernel
def count_columns(rows: SparseRows, row_order: IndexArray, counts: Int64Array) -> None:
    """Add to `counts` the number of entries in each column, over the rows in `row_order`."""
    for row in row_order:
        for column in get_row(rows, row)[0]:
            counts[column] += 1


@jit_kernel
def scatter_columns(
    rows: SparseRows, row_order: IndexArray, cursors: Int64Array, out_index: IndexArray, out_value: Float64Array
) -> None:
    """Write each entry at its column's cursor, so that each column lists its rows in `row_order`."""
    for row in row_order:
        index, value = get_row(rows, row)
        for entry in range(len(index)):
            destination = to_uint64(cursors[index[entry]])
            cursors[index[entry]] += 1
            out_index[destination], out_value[destination] = row, value[entry]


@jit_kernel
def sum_by_row(rows: SparseRows, column_weights: Float64Array, sums: Float64Array) -> None:
    """Write to `sums` the total weight of each row's columns."""
    for row in range(len(rows.start)):
        total = 0.0
        for column in get_row(rows, row)[0]:
            total += column_weights[column]
        sums[row] = total


@jit_kernel
def copy_rows(source: SparseRows, destination: SparseRows) -> None:
    for row in range(len(source.start)):
        index, value = get_row(source, row)
        out_index, out_value = get_row(destination, row)
        for entry in range(len(index)):
            out_index[entry], out_value[entry] = index[entry], value[entry]


@jit_kernel
def merge_row(
    index: IndexArray,
    value: Float64Array,
    edit_index: IndexArray,
    edit_value: Float64Array,
    split_constant: float,
    out_index: IndexArray,
    out_value: Float64Array,
) -> tuple[int, float]:
    """Merge sorted edits into a sorted row. An edit of NaN removes the entry. Returns the new length and sum."""
    entry = edit = length = 0
    coarse_total = fine_total = 0.0
    while entry < len(index) or edit < len(edit_index):
        if edit == len(edit_index) or (entry < len(index) and index[entry] < edit_index[edit]):
            column, rating = index[entry], value[entry]
            entry += 1
        else:
            column, rating = edit_index[edit], edit_value[edit]
            entry += entry < len(index) and index[entry] == column  # Skips the entry that the edit replaces.
            edit += 1
        if not np.isnan(rating):
            out_index[length], out_value[length] = column, rating
            length += 1
            coarse, fine = split_value(rating, split_constant)
            coarse_total += coarse
            fine_total += fine
    return length, coarse_total + fine_total
