"""Parsing of a column of ratings, labels or quantities as floats."""

import polars as pl

from mdistance.data.cell_parsing import FALSE_TOKENS, MISSING_VALUE_MARKERS, TRUE_TOKENS, parse_number_cells
from mdistance.data.ids import RowLocator
from mdistance.data.scale import MAX_RATING_MAGNITUDE
from mdistance.errors import DataError, quote_value
from mdistance.io.raw_table import is_number, parse_number
from mdistance.messages import Message, Option
from mdistance.utils.fork_safety import require_polars_threads

_AMBIGUOUS_COMMA = r"^[-+]?[1-9]\d{0,2},\d{3}$"
"""As in `1,200`, which is 1200 in English and 1.2 in German."""
_DEFAULT_REMEDY = Message("Correct it.")
_REMEDIES = {
    "rating": Message(
        "Correct it; or pass it as ",
        Option("missing"),
        " if it means 'not rated'; or choose another ",
        Option("rating_column"),
        ".",
    ),
    "quantity": Message("Correct it, or pass ", Option("quantity_column", "none"), "."),
}


def parse_numbers(
    column: pl.Series, locate_row: RowLocator, missing: str | float | None, role: str = "rating"
) -> pl.Series:
    """Return `column` as Float64, with null for NaN, `MISSING_VALUE_MARKERS` and `missing`.

    Any other value that is not a number within `MAX_RATING_MAGNITUDE` raises an error whose `parameter` is `role`.
    """
    require_polars_threads()
    missing_marker = None if missing is None else str(missing).strip().lower()
    if column.dtype == pl.Float32:
        # By way of text, a float32 0.1 becomes 0.1, as in a text file. A direct cast would give 0.10000000149.
        distinct_values = column.drop_nulls().unique()
        widened_values = distinct_values.cast(pl.String).cast(pl.Float64)
        numbers = column.replace_strict(distinct_values, widened_values, default=None)
    elif column.dtype.is_numeric() or column.dtype in (pl.Boolean, pl.Null):
        numbers = column.cast(pl.Float64)
    elif isinstance(column.dtype, pl.String | pl.Categorical | pl.Enum):
        numbers = _parse_text(column.cast(pl.String), locate_row, missing_marker, role)
    else:
        raise DataError(
            f"{locate_row(0)}: the {role} column holds {column.dtype}, not numbers. ",
            _REMEDIES.get(role, _DEFAULT_REMEDY),
            parameter=role,
        )

    if numbers.is_nan().any():
        numbers = numbers.fill_nan(None)
    if missing_marker and is_number(missing_marker):
        numbers = numbers.replace(parse_number(missing_marker), None)
    limit = MAX_RATING_MAGNITUDE
    if numbers.count() and not -limit <= numbers.min() <= numbers.max() <= limit:  # type: ignore[operator]
        raise _build_invalid_number_error(column, numbers.abs() > limit, locate_row, role)
    return numbers


def parse_labels(column: pl.Series, locate_row: RowLocator, missing: str | float | None) -> pl.Series:
    """Like `parse_numbers`, for the labels of implicit data: `TRUE_TOKENS` are 1, and `FALSE_TOKENS` are 0."""
    if column.dtype == pl.String:
        for tokens, number in ((TRUE_TOKENS, "1"), (FALSE_TOKENS, "0")):
            column = column.str.replace(rf"(?i)^\s*({'|'.join(tokens)})\s*$", number)
    return parse_numbers(column, locate_row, missing)


def _parse_text(column: pl.Series, locate_row: RowLocator, missing_marker: str | None, role: str) -> pl.Series:
    # The fast path is for text that a plain cast accepts. An infinite marker must be matched as text.
    numbers = column.cast(pl.Float64, strict=False)
    if numbers.null_count() == column.null_count() and missing_marker not in ("inf", "-inf"):
        return numbers

    text = column.str.normalize("NFKC").str.strip_chars().str.to_lowercase().str.replace("−", "-", literal=True)
    text = text.replace(list({*MISSING_VALUE_MARKERS, missing_marker or ""}), None)
    is_ambiguous = text.str.contains(_AMBIGUOUS_COMMA)
    # One comma in any other position shows that the column has decimal commas.
    if is_ambiguous.any() and is_ambiguous.sum() == text.str.contains(",", literal=True).sum():
        if role == "quantity":  # Quantities are usually integers, so the comma separates thousands.
            return _parse_text(column.str.replace(",", "", literal=True), locate_row, missing_marker, role)
        row = is_ambiguous.arg_true()[0]
        raise DataError(
            f"{locate_row(row)}: the comma in {quote_value(column[row])} may mark decimals or thousands. Write it "
            "with a decimal point, or with no mark.",
            parameter=role,
        )
    numbers = text.str.replace(",", ".", literal=True).cast(pl.Float64, strict=False)
    if numbers.null_count() > text.null_count():  # Currencies and digit groups need the slower parser.
        numbers = parse_number_cells(text).fill_null(numbers)
    if numbers.null_count() > text.null_count():
        raise _build_invalid_number_error(column, numbers.is_null() & text.is_not_null(), locate_row, role)
    return numbers


def _build_invalid_number_error(
    column: pl.Series, is_invalid: pl.Series, locate_row: RowLocator, role: str
) -> DataError:
    row = is_invalid.arg_true()[0]
    return DataError(
        f"{locate_row(row)}: the {role} {quote_value(column[row])} is not a usable number. ",
        _REMEDIES.get(role, _DEFAULT_REMEDY),
        parameter=role,
    )


def build_ambiguous_zeros_error(observation: str) -> DataError:
    """Return the error for zeros that may mean "not rated". `observation` is its first sentence, without a period."""
    return DataError(
        f"{observation}. If 0 means 'not rated', pass ",
        Option("missing", 0),
        "; if it is a rating, declare a ",
        Option("scale"),
        " that includes 0.",
        parameter="rating",
    )
