"""The wide layouts "user-rows" and "item-rows": a rating matrix, which is unpivoted to one row for each rating."""

import numpy as np
import polars as pl

from mdistance.data.ids import RowLocator, normalize_id_column, strip_decimal_zeros
from mdistance.data.ratings import LoadReport
from mdistance.data.scale import parse_scale
from mdistance.errors import DataError, quote_value
from mdistance.io.options import COLUMN_ROLES, ReadOptions
from mdistance.io.raw_table import RawTable, Row, RowSchema, is_comment_row, is_number
from mdistance.io.schema.column_names import find_named_columns
from mdistance.io.schema.header_detection import (
    TOTAL_LABEL_PATTERN,
    count_named_roles,
    get_nonempty_rows,
    infer_table_width,
    measure_left_margin,
)
from mdistance.io.schema.long_layout import create_line_locator, drop_note_rows, record_preamble_rows
from mdistance.io.schema.number_parsing import build_ambiguous_zeros_error, parse_labels, parse_numbers
from mdistance.io.schema.role_inference import resolve_column_option
from mdistance.io.schema.type_inference import MAX_STAR_RATING, HeadSample
from mdistance.io.series import to_series
from mdistance.io.table import Table
from mdistance.messages import Option
from mdistance.utils.arrays import BoolArray

_NUMBER = r"^\s*-?\d+([.,]\d+)?\s*$"


def _get_axis_roles(options: ReadOptions) -> tuple[str, str]:
    """Return the role of the rows' ids, and that of the columns' ids."""
    return ("user", "item") if options.layout == "user-rows" else ("item", "user")


def read_wide_table(raw_table: RawTable, options: ReadOptions) -> Table:
    """Find the row of column ids in `raw_table`, and unpivot the rows below it."""
    row_role, _ = _get_axis_roles(options)
    rows = get_nonempty_rows(raw_table)
    header = _find_header(rows, options)
    margin = measure_left_margin([row for row in rows if row.line >= header.line])
    if is_number(header.cells[margin]) and not count_named_roles(header, [row_role], options):
        raise DataError(
            f"{raw_table.format_location(header.line)}: a wide table needs ids in its first row and first column, but "
            "this one starts with a number. Add them, with a word or nothing in the corner."
        )

    report = LoadReport({"header": f"{raw_table.unit} {header.line}"})
    record_preamble_rows(raw_table, header.line, report)
    report.record_skipped("header", 1)
    width = len(header.cells)
    blocks = raw_table.read_rows(header.line + 1, RowSchema(width, width, dict.fromkeys(range(width), str)))
    frame = pl.concat(drop_note_rows(blocks, report))
    cells = frame.select(map(str, range(margin, width)))
    locate_row = create_line_locator(raw_table, frame["line"])
    return convert_wide_frame(raw_table.name, header.cells[margin:], cells, locate_row, report, options)


def _find_header(rows: list[Row], options: ReadOptions) -> Row:
    """Return the row of column ids, with a corner cell."""
    width = infer_table_width(rows)

    def can_be_header(row: Row) -> bool:
        cells = row.non_empty_cells
        has_empty_corner = not row.cells[0]
        return len(row.cells) >= width - 1 and (has_empty_corner or (len(cells) > 1 and not is_comment_row(cells)))

    candidates = list(filter(can_be_header, rows)) or rows
    has_two_levels = len(candidates) > 2 and _is_pivot_header(candidates[0], candidates[1], options)
    header = candidates[1] if has_two_levels else candidates[0]
    if len(header.cells) == width - 1:  # R writes no corner cell.
        return Row(header.line, ["", *header.cells])
    return header


def _is_pivot_header(upper_row: Row, lower_row: Row, options: ReadOptions) -> bool:
    """Return whether two rows are the header of a pivot table: the name of the values, above the column ids."""
    has_one_name = len(upper_row.cells) > 2 and len(set(upper_row.cells[1:]) - {""}) == 1
    corner = lower_row.cells[0]
    if not has_one_name or any(map(is_number, upper_row.cells)) or is_number(corner):
        return False
    _, column_role = _get_axis_roles(options)
    return bool(
        not corner
        or find_named_columns(column_role, [corner], options)
        or find_named_columns("rating", upper_row.cells, options)
    )


def convert_wide_frame(
    name: str, header: list[str], frame: pl.DataFrame, locate_row: RowLocator, report: LoadReport, options: ReadOptions
) -> Table:
    """Unpivot `frame`, which has one column of row ids. For the other columns, `header` holds the ids."""
    row_role, column_role = _get_axis_roles(options)
    id_column = _find_id_column(name, header, row_role, options)
    value_columns = _find_value_columns(header, frame, id_column, options)
    if not value_columns:
        raise DataError(f"{name}: a wide table needs a column of ids and at least one column of ratings.")
    row_ids = frame.to_series(id_column)
    row_id_text = row_ids.cast(pl.String).str.strip_chars()
    column_ids = to_series([header[column] for column in value_columns])
    is_id_column_assumed = options.get_column_selector(row_role) is None and not find_named_columns(
        row_role, header, options
    )
    if header[id_column] and is_id_column_assumed:
        _check_ids_not_ratings(name, header[id_column], row_id_text, row_role)

    # `cells` is in column-major order.
    cells = _stack_columns([frame.to_series(column) for column in value_columns])
    height = len(frame)

    def locate_column(index: int) -> str:
        return f"column {value_columns[index] + 1}"

    def locate_cell(cell: int) -> str:
        return f"{locate_row(cell % height)}, {locate_column(cell // height)}"

    is_total = _mark_total_cells(row_id_text, column_ids)
    cells = cells.set(pl.Series(is_total), None)
    if options.implicit:
        values = parse_labels(cells, locate_cell, options.missing).replace(0.0, None)  # A count of 0 is no event.
    else:
        values = parse_numbers(cells, locate_cell, options.missing)
    rated_cells = values.is_not_null().arg_true()
    rows = rated_cells % height
    columns = rated_cells // height

    rated_rows = rows.unique()
    rated_columns = columns.unique()
    _check_unique_ids(name, column_ids, rated_columns, column_role, locate_column)
    _check_unique_ids(name, row_id_text, rated_rows, row_role, lambda row: locate_row(row).removeprefix(f"{name}, "))
    is_zero_declared = _is_zero_in_declared_scale(options)
    is_dense = len(rated_cells) == len(rated_rows) * len(rated_columns)
    if is_dense and options.missing is None and not is_zero_declared and (values == 0).any():
        raise build_ambiguous_zeros_error(f"{name}: this wide table has zeros and no blanks")

    total_count = int(np.count_nonzero(is_total))
    report.facts["layout"] = f"wide, a row per {row_role}; each cell counts as a row below"
    report.record_skipped("totals", total_count)
    report.record_skipped("not rated", len(cells) - len(rated_cells) - total_count)
    value_role = "label" if options.implicit else "rating"
    long_frame = pl.DataFrame(
        {row_role: row_ids.gather(rows), column_role: column_ids.gather(columns), value_role: values.drop_nulls()}
    )
    return Table(name, {}, lambda row: locate_cell(rated_cells[row]), report).add_columns(long_frame)


def _find_id_column(name: str, header: list[str], row_role: str, options: ReadOptions) -> int:
    """Return the column of row ids: the one that `options` selects, the first named like `row_role`, or the first."""
    for role in COLUMN_ROLES:
        if role != row_role and options.get_column_selector(role) not in (None, "none"):
            raise DataError(
                f"{name}: ",
                Option(f"{role}_column"),
                " does not apply to ",
                Option("layout", options.layout),
                ".",
                parameter=f"{role}_column",
            )
    if options.get_column_selector(row_role) is not None:
        return resolve_column_option(HeadSample(name, header, len(header), lambda _: ()), row_role, options)
    return min(find_named_columns(row_role, header, options), default=0)


def _find_value_columns(header: list[str], frame: pl.DataFrame, id_column: int, options: ReadOptions) -> list[int]:
    """Return the columns right of `id_column`, and those left of it that are not an index, a time or only text."""
    time_columns = find_named_columns("time", header, options)
    left_columns = [
        column
        for column in range(id_column)
        if header[column]
        and column not in time_columns
        and frame.to_series(column).cast(pl.String).str.contains(_NUMBER).any()
    ]
    return [*left_columns, *range(id_column + 1, frame.width)]


def _stack_columns(columns: list[pl.Series]) -> pl.Series:
    """Concatenate `columns`, as text if their dtypes differ."""
    dtype = columns[0].dtype if len({column.dtype for column in columns}) == 1 else pl.String
    return pl.concat([column.cast(dtype).rename("") for column in columns])


def _mark_total_cells(row_ids: pl.Series, column_ids: pl.Series) -> BoolArray:
    """Return a column-major mask of the cells in a row or a column of totals."""
    is_total_row = row_ids.str.contains(TOTAL_LABEL_PATTERN).fill_null(False).to_numpy(writable=True)
    is_total_column = column_ids.str.contains(TOTAL_LABEL_PATTERN).fill_null(False).to_numpy(writable=True)
    if len(row_ids) and row_ids[-1] == column_ids[-1] == "All":  # The margins of a pandas pivot table.
        is_total_row[-1] = True
        is_total_column[-1] = True
    return (is_total_column[:, None] | is_total_row).ravel()  # type: ignore[no-any-return]


def _is_zero_in_declared_scale(options: ReadOptions) -> bool:
    if options.scale is None:
        return False
    scale = parse_scale(options.scale)
    return scale.low <= 0 <= scale.high


def _check_ids_not_ratings(name: str, column_name: str, ids: pl.Series, role: str) -> None:
    """Small numbers that are not strictly increasing are ratings, in a table that has no column of ids."""
    numbers = ids.cast(pl.Float64, strict=False)
    is_numeric = numbers.count() and (ids.filter(numbers.is_null()) == "").all()
    if not is_numeric or not (numbers.abs() <= MAX_STAR_RATING).all():
        return
    if numbers.has_nulls() or not (numbers.diff() > 0).all():
        raise DataError(
            f"{name}: the first column, {quote_value(column_name)}, looks like ratings, but a wide table needs each ",
            f"{role}'s id there. Add a column of ids, or pass ",
            Option(f"{role}_column", 1),
            " if these are ids.",
            parameter=f"{role}_column",
        )


def _check_unique_ids(name: str, ids: pl.Series, indices: pl.Series, role: str, locate_index: RowLocator) -> None:
    """Raise an error if two of the `ids` at `indices` are equal, which could merge two people with the same name."""
    indices = indices.sort()
    labels = strip_decimal_zeros(normalize_id_column(ids.gather(indices)))
    duplicates = labels.filter(labels.is_duplicated()).drop_nulls()
    if len(duplicates):
        first, second = indices.filter(labels == duplicates[0])[:2]
        raise DataError(
            f"{name}: {locate_index(first)} and {locate_index(second)} both belong to the {role} "
            f"{quote_value(duplicates[0])}. If these are two {role}s, rename one; if they are the same, merge them.",
            parameter=role,
        )
