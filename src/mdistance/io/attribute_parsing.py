"""Inference of the type of a catalogue's column, and its parsing with the parsers of events."""

import re

import polars as pl

from mdistance.data.attribute_types import (
    COLUMN_DTYPES,
    MIN_PARSED_FRACTION,
    TYPE_DESCRIPTIONS,
    TYPE_NAMES,
    clean_lists,
    infer_scalar_column,
    narrow_times,
)
from mdistance.data.cell_parsing import mark_missing_cells, parse_number_cells
from mdistance.errors import DataError, quote_value
from mdistance.io.options import FORMULA_PREFIX_PATTERN
from mdistance.io.raw_table import HEAD_ROW_COUNT
from mdistance.io.schema.column_names import normalize_column_name
from mdistance.io.schema.time_parsing import SPREADSHEET_SERIAL_RANGE, parse_times
from mdistance.io.schema.type_inference import is_date_column
from mdistance.io.table import Table

_LIST_LITERAL = r"^\[.*\]$"
_LIST_LITERAL_ELEMENT = r"""'[^']*'|"[^"]*"|[^\[\],\s]+"""
_LIST_NAME = re.compile(r"\w*(tags|categories|genres|keywords|labels|collections|materials|colou?rs|sizes)|tag")
_DATE_NAME = re.compile(r"date\w*|\w*date|(added|created|updated|modified|published|released)(at|on)?")
_DECIMAL_COMMA = r"\d,\d\d?(\D|$)"
_DATE_SAMPLE_SIZE = 50


def normalize_text(column: pl.Series, table: Table) -> pl.Series:
    """Return stripped NFC text, without the formula escapes of CSV, and with null for an empty cell."""
    if column.dtype.is_nested() or column.dtype in (pl.Object, pl.Binary, pl.Duration):
        column = pl.Series(column.name, [None if cell is None else str(cell) for cell in column.to_list()], pl.String)
    text = column.cast(pl.String).str.strip_chars().str.normalize("NFC")
    if table.separator:
        text = text.str.replace(f"^'({FORMULA_PREFIX_PATTERN})", "$1")
    return text.replace("", None)


def has_decimal_commas(frame: pl.DataFrame) -> bool:
    """Return whether a text column has numbers such as `2,50`, so that `1.200` in another column is 1200."""
    columns = frame.head(HEAD_ROW_COUNT).select(pl.col(pl.String))
    return any(
        column.str.contains(_DECIMAL_COMMA).any() and parse_number_cells(column).count() == column.count()
        for column in columns
    )


def parse_attribute(column: pl.Series, table: Table, prefers_decimal_comma: bool) -> pl.Series:
    """Convert a named column of `table` to one of `COLUMN_DTYPES`. Values that become null are noted in its report."""
    if column.dtype in (pl.List, pl.Array) and not column.dtype.inner.is_nested():  # type: ignore[attr-defined]
        return clean_lists(column.cast(pl.List(pl.String)))
    if column.dtype in (pl.Date, pl.Datetime):
        return _to_dates(parse_times(column, table.locate_row))
    if column.dtype.is_float() or column.dtype.is_decimal():
        numbers = column.cast(pl.String).cast(pl.Float64)  # By way of text, a float32 0.1 becomes the float64 0.1.
        return numbers.set(~numbers.is_finite().fill_null(True), None)

    text = normalize_text(column, table)
    parsed = infer_scalar_column(text, prefers_decimal_comma=prefers_decimal_comma)
    if _is_serial_date_column(parsed):
        parsed = _to_dates(parse_times(parsed, table.locate_row))
    if parsed.dtype == pl.String:
        parsed = _parse_dates(text, table)
    if parsed.dtype == pl.String:
        return _parse_lists(text)
    invalid_rows = (parsed.is_null() & ~mark_missing_cells(text)).arg_true()
    if len(invalid_rows):
        row = invalid_rows[0]
        others = f", and so are {len(invalid_rows) - 1:,} more of its cells" if len(invalid_rows) > 1 else ""
        table.report.notes.append(
            f"{table.locate_row(row)}: {quote_value(column.name)} holds {TYPE_DESCRIPTIONS[TYPE_NAMES[parsed.dtype]]}, "
            f"so {quote_value(text[row])} is read as missing{others}."
        )
    return parsed


def _is_serial_date_column(column: pl.Series) -> bool:
    """Return whether `column` holds a spreadsheet's dates that have lost their format."""
    has_date_name = _DATE_NAME.fullmatch(normalize_column_name(column.name)) is not None
    return has_date_name and column.dtype.is_numeric() and bool(column.is_between(*SPREADSHEET_SERIAL_RANGE).all())


def _parse_dates(text: pl.Series, table: Table) -> pl.Series:
    """Return `text` as dates or times, or unchanged if it does not hold them or their order of fields is ambiguous."""
    values = text.filter(~mark_missing_cells(text))
    sample = values.head(_DATE_SAMPLE_SIZE)
    if sum(is_date_column([cell]) for cell in sample) < MIN_PARSED_FRACTION * max(len(sample), 1):
        return text
    is_date = text.is_in([cell for cell in values.unique() if is_date_column([cell]) and not cell.startswith("0000")])
    if is_date.sum() < MIN_PARSED_FRACTION * len(values):
        return text
    try:
        return _to_dates(parse_times(text.set(~is_date.fill_null(False), None), table.locate_row))
    except DataError:
        table.report.notes.append(
            f"{table.name}: {quote_value(text.name)} is read as text, because its dates, such as "
            f"{quote_value(values[0])}, are ambiguous or invalid. To compare them, write them like 2024-01-31."
        )
        return text


def _to_dates(seconds: pl.Series) -> pl.Series:
    return narrow_times((seconds * 1e6).round().cast(pl.Int64).cast(COLUMN_DTYPES["time"]))


def _parse_lists(text: pl.Series) -> pl.Series:
    """Return `text` as lists if its cells hold several values, and otherwise unchanged."""
    if text.count() and text.str.contains(_LIST_LITERAL).all():  # As Python or JSON prints a list.
        elements = text.str.extract_all(_LIST_LITERAL_ELEMENT)
        return clean_lists(elements.list.eval(pl.element().str.strip_chars("'\"")))
    if text.str.contains("|", literal=True).any():
        return clean_lists(text.str.split("|"))
    has_list_name = _LIST_NAME.fullmatch(normalize_column_name(text.name)) is not None
    for separator in ";,":
        if text.str.contains(separator, literal=True).any():
            # WooCommerce writes a comma inside a value as `\,`.
            elements = text.str.extract_all(rf"(?:\\{separator}|[^{separator}])+")
            lists = clean_lists(elements.list.eval(pl.element().str.replace_all(r"\\([,;])", "$1")))
            if has_list_name or _are_elements_also_cells(lists):
                return lists
    return text.str.split("|") if has_list_name else text


def _are_elements_also_cells(lists: pl.Series) -> bool:
    """Return whether at least half of the elements of longer lists also occur alone, unlike the parts of a phrase."""
    lengths = lists.list.len()
    elements = lists.filter(lengths > 1).explode()
    single_values = lists.filter(lengths == 1).list.first()
    return 2 * elements.is_in(single_values.implode()).sum() >= len(elements) > 0
