"""Copies the value of a merged cell to each row that it spans. A workbook stores it only in the first of them."""

from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import polars as pl


class MergedRange(NamedTuple):
    """The leftmost column of a merged cell, and its rows. All count from 1, and `last_row` is inclusive."""

    column: int
    first_row: int
    last_row: int


def fill_merged_cells(cells: pl.DataFrame, first_column: int, merged_ranges: Iterable[MergedRange]) -> pl.DataFrame:
    """`cells` starts at row 1 and at `first_column`. No value is copied sideways, so a title stays one cell."""
    ranges_by_index = defaultdict(list)
    for merged_range in merged_ranges:
        index = merged_range.column - first_column
        if 0 <= index < cells.width and 1 <= merged_range.first_row < min(merged_range.last_row, len(cells)) + 1:
            ranges_by_index[index].append(merged_range)

    rows = np.arange(len(cells))
    filled_columns = []
    for index, column_ranges in ranges_by_index.items():
        stops = np.zeros(len(cells), np.int64)  # Not 0 only at the first row of a range.
        for merged_range in column_ranges:
            stops[merged_range.first_row - 1] = min(merged_range.last_row, len(cells))
        latest_starts = np.maximum.accumulate(np.where(stops > 0, rows, 0))
        column = cells.to_series(index)
        filled_columns.append(column.gather(np.where(rows < stops[latest_starts], latest_starts, rows)))
    return cells.with_columns(filled_columns)
