"""The lists layout, in which each row is a user followed by that user's items.

Both readers build a frame of *cells*, in the format of `RawTable.read_cells`, whose first cell in a row is the user.
"""

from collections.abc import Iterable, Mapping
from typing import Any

import polars as pl

from mdistance.data.ids import RowLocator
from mdistance.data.ratings import LoadReport
from mdistance.errors import DataError, quote_value
from mdistance.io.options import ReadOptions
from mdistance.io.raw_table import COMMENT_PREFIXES, RawTable, Row, is_number
from mdistance.io.schema.column_names import PAIR_ROLES
from mdistance.io.schema.header_detection import (
    count_named_roles,
    get_nonempty_rows,
    is_commented_out,
    measure_left_margin,
)
from mdistance.io.schema.long_layout import concat_blocks, create_line_locator, record_preamble_rows
from mdistance.io.series import to_series
from mdistance.io.table import Table

_INTEGER_LIST = r"^\d+([\s,;|]+\d+)+$"
"""A cell that holds several ids, as when a tab follows the user, and spaces or commas separate the items."""


def read_lists_table(raw_table: RawTable, options: ReadOptions) -> Table:
    rows = get_nonempty_rows(raw_table)
    first_line = _find_first_data_row(rows, options).line
    report = LoadReport({"header": "none"})
    record_preamble_rows(raw_table, first_line, report)
    cells = concat_blocks(list(raw_table.read_cells(first_line)))
    if cells["cell"].dtype == pl.String:
        margin = measure_left_margin([row for row in rows if row.line >= first_line])
        cells = _clean_cells(cells, margin, report)
    item_lines = cells["line"].filter(~cells["opens"])
    return _build_table(raw_table.name, cells, create_line_locator(raw_table, item_lines), report)


def _find_first_data_row(rows: list[Row], options: ReadOptions) -> Row:
    """Skip comments, a header, and, if the users are numbers, titles."""
    later_rows = rows[len(rows) // 2 :]
    has_numeric_users = all(is_number(row.non_empty_cells[0]) for row in later_rows if not is_commented_out(row))
    for row in rows:
        cells = row.non_empty_cells
        starts_with_user_name = count_named_roles(Row(row.line, cells[:1]), ["user"], options) > 0
        is_header = starts_with_user_name and count_named_roles(row, PAIR_ROLES, options) > 0
        is_title = has_numeric_users and not any(map(is_number, cells))
        if not (is_commented_out(row) or is_header or is_title):
            return row
    return rows[0]


def _clean_cells(cells: pl.DataFrame, margin: int, report: LoadReport) -> pl.DataFrame:
    """Drop the first `margin` columns, blank rows, comments and empty cells. Split cells that hold several ids."""
    cell = pl.col("cell")
    column_index = pl.int_range(pl.len()).over("line")
    cells = cells.filter(column_index >= margin)
    cells = cells.with_columns(cell.str.strip_chars().fill_null(""), opens=column_index == 0)

    row_count = int(cells["opens"].sum())
    cells = cells.filter((cell != "").any().over("line"))
    report.record_skipped("blank", row_count - int(cells["opens"].sum()))

    has_comment_prefix = pl.any_horizontal(cell.str.starts_with(prefix) for prefix in COMMENT_PREFIXES)
    comments = cells.filter(pl.col("opens") & has_comment_prefix)
    report.record_skipped("title or note", len(comments))
    cells = cells.join(comments, "line", "anti", maintain_order="left")

    cells = cells.filter(pl.col("opens") | (cell != ""))
    if cells["cell"].str.contains(_INTEGER_LIST).any():
        is_list = cell.str.contains(_INTEGER_LIST)
        ids = pl.when(is_list).then(cell.str.extract_all(r"\d+")).otherwise(pl.concat_list(cell))
        cells = cells.with_columns(cell=ids).explode("cell").with_columns(opens=column_index == 0)
    return cells


def read_lists_object(data: Any, name: str = "the table") -> Table:
    """Read a mapping from user to items, or rows of a user followed by items or by one collection of items."""
    row_numbers: list[int] = []
    values: list[Any] = []
    for row_number, row in enumerate(_iter_object_rows(data), 1):
        if isinstance(row, str | Mapping) or not hasattr(row, "__len__") or not len(row):
            raise DataError(f"{name}, row {row_number}: {quote_value(row)} is not a user followed by items.")
        is_nested = len(row) == 2 and isinstance(row[1], Iterable) and not isinstance(row[1], str | bytes)
        padded_items = row[1] if is_nested else row[1:]
        items = [item for item in padded_items if item is not None and item == item]  # NaN differs from itself.
        row_numbers += [row_number] * (1 + len(items))
        values += [row[0], *items]
    lines = pl.Series(row_numbers, dtype=pl.UInt32)
    cells = pl.DataFrame({"line": lines, "opens": lines.is_first_distinct(), "cell": to_series(values)})
    item_lines = lines.filter(~cells["opens"])
    report = LoadReport({"format": type(data).__name__})
    return _build_table(name, cells, lambda row: f"{name}, row {item_lines[row]}", report)


def _iter_object_rows(data: Any) -> Iterable[Any]:
    if hasattr(data, "iter_rows"):  # Polars
        return data.iter_rows()  # type: ignore[no-any-return]
    if hasattr(data, "itertuples"):  # pandas
        return data.itertuples(index=False)  # type: ignore[no-any-return]
    if isinstance(data, Mapping):
        return data.items()
    return data if isinstance(data, Iterable) else [data]


def _build_table(name: str, cells: pl.DataFrame, locate_row: RowLocator, report: LoadReport) -> Table:
    """Return one (user, item) row for each cell that is not the first of its row."""
    is_user = cells["opens"]
    has_no_items = is_user & is_user.shift(-1, fill_value=True)
    report.facts["layout"] = "lists, a row per user; each item counts as a row below"
    report.record_skipped("user with no items", int(has_no_items.sum()))
    user_indices = is_user.cum_sum().filter(~is_user) - 1
    users = cells["cell"].filter(is_user).gather(user_indices)
    items = cells["cell"].filter(~is_user)
    return Table(name, {}, locate_row, report).add_columns(pl.DataFrame({"user": users, "item": items}))
