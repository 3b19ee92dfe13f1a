"""Errors for tables that would parse as user, item, rating, but probably mean something else.

Each message names the option that resolves the ambiguity. `rows` are the first data rows of the table.
"""

import polars as pl

from mdistance.errors import DataError, quote_value
from mdistance.io.options import ReadOptions
from mdistance.io.raw_table import RawTable, Row, is_number, is_rating_like, parse_number
from mdistance.io.schema.column_names import PAIR_ROLES, Roles, find_named_columns
from mdistance.io.schema.role_inference import (
    NUMBER_COLUMNS_HINT,
    WIDE_LAYOUT_OPTIONS,
    ColumnsByRole,
    build_baskets_layout_error,
)
from mdistance.io.schema.type_inference import (
    HeadSample,
    has_only_small_numbers,
    is_date_column,
    is_epoch_column,
    is_numeric_column,
    is_row_number_column,
)
from mdistance.messages import Option

MAX_UNNAMED_COLUMNS = 4
"""User, item, rating and time. Without a header, a wider table is as likely to be in the wide or lists layout."""

_MAX_UNCHECKED_ROWS = 20
"""In a longer table, it is unusual for the ids of the first row to occur nowhere else."""
_UNIQUENESS_SAMPLE_SIZE = 100_000
_MAX_COMMON_RATING = 100
"""No common scale goes higher, and times are far larger."""
_COMMON_DECIMALS = {"0", "00", "5", "50", "25", "75"}
_MIN_DISTINCT_TIME_FRACTION = 0.9
_THIRD_COLUMN = 2
_FOURTH_COLUMN = 3


def build_wide_layout_error(location: str) -> DataError:
    return DataError(
        f"{location}: this looks like a wide table. Pass ",
        WIDE_LAYOUT_OPTIONS,
        "; or, if each row is one rating, ",
        NUMBER_COLUMNS_HINT,
        ".",
        parameter="layout",
    )


def check_decimal_commas(raw_table: RawTable, rows: list[Row], rating_column: int) -> None:
    """Raise an error if a decimal comma seems to split the rating: `1,10,3,5` is more likely 3.5 than 3 at time 5."""
    if raw_table.separator != ",":
        return
    next_column = rating_column + 1
    longer_rows = [row for row in rows if row.get_cell(next_column)]
    decimals = {row.get_cell(next_column) for row in longer_rows}
    has_decimals = decimals <= _COMMON_DECIMALS or all(len(cell) == 1 and cell.isdigit() for cell in decimals)
    has_integer_ratings = all(row.get_cell(rating_column).lstrip("-").isdigit() for row in longer_rows)
    example = next((row for row in longer_rows if row.get_cell(next_column).strip("0")), None)
    if example is not None and has_decimals and has_integer_ratings:
        raise DataError(
            f"{raw_table.format_location(example.line)}: {quote_value(','.join(example.cells))} seems to hold a ",
            "decimal comma. Write 3.5 for 3,5, or save the file with semicolons. If the rating really is whole, pass ",
            Option("rating_column", rating_column + 1),
            ".",
            parameter="rating_column",
        )


def check_first_row(raw_table: RawTable, first_line: int, frame: pl.DataFrame) -> None:
    """Raise an error if the first row of a headerless `frame` may be a header: pandas' `0,1,2`, or only words.

    The evidence is that its ids occur in no other row.
    """
    row = next((row for row in raw_table.head if row.line == first_line), None)
    if row is None or len(frame) <= _MAX_UNCHECKED_ROWS:
        return
    if len(row.cells) > 1 and row.cells == [str(column) for column in range(len(row.cells))]:
        alternative = "column numbers"
        is_ambiguous = _is_first_value_unique(frame["user"])
    elif not any(map(is_rating_like, row.cells)):
        alternative = "a header"
        id_columns = [frame[role] for role in PAIR_ROLES]
        is_ambiguous = all(map(_is_first_value_unique, id_columns)) and all(map(_has_one_unique_value, id_columns))
    else:
        return
    if is_ambiguous:
        raise DataError(
            f"{raw_table.format_location(row.line)}: {quote_value(', '.join(row.cells))} may be {alternative} or a ",
            "row of data. Replace it with a header such as user,item,rating; or, if it is data, pass ",
            Option("user_column", 1),
            ".",
        )


def _is_first_value_unique(column: pl.Series) -> bool:
    return bool((column == column[0]).sum() == 1)


def _has_one_unique_value(column: pl.Series) -> bool:
    return column.head(_UNIQUENESS_SAMPLE_SIZE).is_unique().sum() == 1


def check_not_baskets(raw_table: RawTable, rows: list[Row]) -> None:
    """Raise an error if a table without a header seems to have a basket on each row.

    Its rows differ in length, and its first column is like the others: its values repeat, and occur in them too.
    """
    first_cells = [row.cells[0] for row in rows]
    other_cells = {cell for row in rows for cell in row.non_empty_cells[1:]}
    lengths = {len(row.non_empty_cells) for row in rows}
    has_numbers = any(map(is_number, other_cells))
    is_ragged = len(lengths) > 2 and (not has_numbers or max(lengths) > MAX_UNNAMED_COLUMNS)
    has_gaps = any(row.cells[: len(row.non_empty_cells)] != row.non_empty_cells for row in rows)
    has_repeats = len(set(first_cells)) < len(rows)
    shared_count = sum(cell in other_cells for cell in first_cells)
    # Numbered users equal some numbered items by chance, so numbers need more evidence.
    is_like_others = has_repeats and 2 * shared_count > len(rows) if has_numbers else shared_count > 0
    if is_ragged and not has_gaps and is_like_others:
        raise build_baskets_layout_error(raw_table.format_location(rows[0].line))


def check_not_lists(raw_table: RawTable, rows: list[Row], roles: Roles) -> None:
    """Raise an error if a table without a header seems to be in the lists layout.

    In that layout each user has one row, rows differ in length, and the same items occur in different columns.
    """
    lengths = {len(row.non_empty_cells) for row in rows}
    user_count = len({row.cells[0] for row in rows})
    if len(lengths) == 1 and user_count < len(rows):
        return
    second_cells, third_cells, fourth_cells = ({row.get_cell(column) for row in rows} - {""} for column in (1, 2, 3))

    has_one_row_per_user = user_count == len(rows) > 2
    has_gaps = any(row.cells[: len(row.non_empty_cells)] != row.non_empty_cells for row in rows)
    is_ragged = len(lengths) > 2 or (len(lengths) > 1 and max(lengths) > MAX_UNNAMED_COLUMNS)
    shares_values = bool(second_cells & third_cells and third_cells & fourth_cells)
    shares_items = shares_values and not has_only_small_numbers([*second_cells, *third_cells])
    has_list_shape = has_one_row_per_user and not has_gaps and (is_ragged or shares_items)

    # In implicit data, an optional third column is a label or a time. Other text there is a further item.
    has_third_column_items = (
        "rating" not in roles
        and len(lengths) > 1
        and not all(map(is_rating_like, third_cells))
        and not is_date_column(list(third_cells))
    )
    if has_list_shape or has_third_column_items:
        longest_row = max(rows, key=lambda row: len(row.non_empty_cells))
        raise DataError(
            f"{raw_table.format_location(longest_row.line)}: this row seems to list several items. Pass ",
            Option("layout", "lists"),
            " if each row starts with its user, or ",
            Option("layout", "baskets"),
            " if it has only items; or, to take only some of each row, ",
            NUMBER_COLUMNS_HINT,
            ".",
            parameter="layout",
        )


def check_headerless_columns(raw_table: RawTable, rows: list[Row], sample: HeadSample, columns: ColumnsByRole) -> None:
    """Raise an error if the values of a table without a header contradict the roles assigned by position."""
    may_have_rating_fourth = sample.width > _FOURTH_COLUMN and has_only_small_numbers(
        sample.get_cells(_FOURTH_COLUMN), _MAX_COMMON_RATING
    )
    if may_have_rating_fourth:
        _check_no_extra_leading_column(rows, sample, columns)
    if columns.get("rating") == _THIRD_COLUMN:
        check_decimal_commas(raw_table, rows, _THIRD_COLUMN)
    _check_not_wide(rows, sample)
    _check_no_fractional_ids(raw_table, rows, sample, columns)

    has_time_fourth = "rating" in columns and columns.get("time") == _FOURTH_COLUMN
    if has_time_fourth and may_have_rating_fourth and not has_only_small_numbers(sample.get_cells(_THIRD_COLUMN)):
        raise DataError(
            f"{sample.location}: column 3 or column 4 could be the rating. Choose with ",
            Option("rating_column"),
            ".",
            parameter="rating_column",
        )


def _check_no_extra_leading_column(rows: list[Row], sample: HeadSample, columns: ColumnsByRole) -> None:
    """Raise an error if the assumed user or item column holds row numbers or Unix times."""
    for role in PAIR_ROLES:
        column = columns[role]
        cells = sample.get_cells(column)
        if column == 0 and is_row_number_column(cells):
            content = "row numbers"
        elif is_epoch_column(cells) and len(set(cells)) > _MIN_DISTINCT_TIME_FRACTION * len(rows):
            content = "times"
        else:
            continue
        raise DataError(
            f"{sample.location}: column {column + 1} looks like {content}. Add a header, or ",
            NUMBER_COLUMNS_HINT,
            "; for a wide table, add a row of ids and pass ",
            Option("layout"),
            ".",
            parameter=f"{role}_column",
        )


def _check_not_wide(rows: list[Row], sample: HeadSample) -> None:
    """A wide table has an empty corner cell or one such as `user`, or else has only small numbers in its body."""
    corner = rows[0].cells[0]
    has_wide_corner = not corner or any(find_named_columns(role, [corner], ReadOptions()) for role in PAIR_ROLES)
    has_only_ratings = has_only_small_numbers(cell for row in rows[1:] for cell in row.cells[1:])
    max_length = max(len(row.non_empty_cells) for row in rows)
    if (has_wide_corner and sample.width > 2) or (has_only_ratings and max_length > 3):
        raise build_wide_layout_error(sample.location)


def _check_no_fractional_ids(raw_table: RawTable, rows: list[Row], sample: HeadSample, columns: ColumnsByRole) -> None:
    for role in PAIR_ROLES:
        column = columns[role]
        cells = sample.get_cells(column)
        if "".join(cells).isdigit() or not is_numeric_column(cells):
            continue
        for row in rows:
            cell = row.get_cell(column)
            if is_number(cell) and parse_number(cell) % 1:
                raise DataError(
                    f"{raw_table.format_location(row.line)}: {quote_value(cell)} in column {column + 1} looks like a ",
                    "rating or a measurement, not an id. Add a header, or ",
                    NUMBER_COLUMNS_HINT,
                    ".",
                    parameter=f"{role}_column",
                )
