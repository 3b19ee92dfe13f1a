"""Parsing of dates and times as seconds since 1970. A time without a zone is UTC.

The unit of numbers, and the order of day and month, are inferred from the whole column.
"""

import datetime
from itertools import product

import polars as pl

from mdistance.data.ids import NULL_TOKENS, RowLocator
from mdistance.errors import DataError, make_setting_error, quote_value
from mdistance.io.series import to_series
from mdistance.messages import Option
from mdistance.utils.durations import SECONDS_PER_DAY
from mdistance.utils.fork_safety import require_polars_threads

TimeLike = str | datetime.date | float | None
"""A date or a time, in any format that `parse_times` accepts."""

SPREADSHEET_SERIAL_RANGE = (20_000, 80_000)  # 1954 to 2119, in days since 1899-12-30.
_SPREADSHEET_SERIAL_OF_1970 = 25_569
_YYYYMMDD_RANGE = (19_000_101, 21_001_231)
_MAX_SECONDS = 1e11
"""The year 5138. Larger numbers are milliseconds, microseconds or nanoseconds."""
_MIN_SECONDS = -62_135_596_800 + SECONDS_PER_DAY
"""Go and .NET write an unset time as 0001-01-01, so an earlier time than the next day is missing."""
UNAMBIGUOUS_SECONDS_RANGE = _YYYYMMDD_RANGE[1] + 1, _MAX_SECONDS
"""A number in this range can only be seconds."""

_SAMPLE_SIZE = 100
"""A format is tried on this many rows before it is tried on the whole column."""
_MISSING_TIME_MARKERS = ("", "nat", "0000-00-00", "0000-00-00 00:00:00", *NULL_TOKENS)
_GROUPED_DIGITS = r"^\d{1,3}([,.\s]\d{3}){2,}$"  # A Unix time as a spreadsheet formats it: 1,700,000,000.
_ISO_FORMATS = ["%Y-%m-%d %H:%M:%S", "%Y-%m-%dT%H:%M:%S", "%Y-%m-%dT%H:%M:%SZ", "%Y-%m-%d %H:%M:%S UTC", "%Y-%m-%d"]

# These formats apply after `_normalize_dates`. A two-digit year comes first, because %Y would also accept it.
_YEAR_FIRST_FORMATS = ["%Y-%m-%d"]
_MONTH_NAME_FORMATS = ["%d-%B-%y", "%d-%B-%Y", "%B-%d-%Y"]
_DAY_FIRST_FORMATS = ["%d-%m-%y", "%d-%m-%Y"]
_MONTH_FIRST_FORMATS = ["%m-%d-%y", "%m-%d-%Y"]
_TIME_FORMATS = ["", " %H:%M:%S%.f", " %H:%M", " %I:%M:%S %p", " %I:%M %p", " %H:%M:%S%.f%#z", " %H:%M%#z"]
_DATE_FIELDS = r"^(\w+?)(?:st|nd|rd|th)?[-/., 年]+(\w+?)(?:st|nd|rd|th)?[-/., 月]+(\d+)日?(?:[T, ]+|$)"


def parse_times(column: pl.Series, locate_row: RowLocator, month_first: bool = False) -> pl.Series:
    """Return `column` as Float64 seconds, with null for a missing time. An invalid value raises an error.

    month_first: read 01/02/2024 as January 2 if no other value shows the order, instead of raising an error.
    """
    require_polars_threads()
    seconds = _parse_seconds(column, locate_row, month_first)
    if seconds.count() and seconds.min() < _MIN_SECONDS:  # type: ignore[operator]
        return seconds.set((seconds < _MIN_SECONDS).fill_null(False), None)
    return seconds


def _parse_seconds(column: pl.Series, locate_row: RowLocator, month_first: bool) -> pl.Series:
    if column.dtype.is_temporal() and column.dtype not in (pl.Time, pl.Duration):
        return _to_seconds(column)
    if column.dtype.is_numeric():
        column = column.cast(pl.Float64) if column.dtype.is_integer() else column.cast(pl.Float64).fill_nan(None)
        seconds = _parse_numeric_times(column)
    elif isinstance(column.dtype, pl.String | pl.Categorical) and column.count():
        column = column.cast(pl.String)
        seconds = _parse_text_times(column, locate_row, month_first)
    else:
        seconds = _create_null_column(len(column))

    is_parsed = seconds.is_finite().fill_null(False)
    if is_parsed.all():
        return seconds
    unparsed_rows = (~is_parsed & column.is_not_null()).arg_true()
    unparsed_text = pl.Series(list(map(str, column.gather(unparsed_rows))), dtype=pl.String)
    is_missing = unparsed_text.str.strip_chars().str.to_lowercase().is_in(_MISSING_TIME_MARKERS)
    invalid_rows = unparsed_rows.filter(~is_missing)
    if len(invalid_rows):
        row = invalid_rows[0]
        raise DataError(
            f"{locate_row(row)}: cannot read the time {quote_value(column[row])}. ",
            "Write it like 2024-01-31 14:05:00, or pass ",
            Option("time_column", "none"),
            ".",
            parameter="time",
        )
    return seconds.set(~is_parsed, None)


def parse_time_option(parameter: str, value: TimeLike) -> float:
    """Return the argument `parameter`, such as "after", in seconds."""
    try:
        seconds = parse_times(to_series([value]), str).item()
    except DataError:
        seconds = None
    if seconds is None:
        raise make_setting_error(
            parameter, f"must be a date, written like 2024-06-01 or 2024-06-01 14:05; not {quote_value(value)}."
        )
    return float(seconds)


def _to_seconds(datetimes: pl.Series) -> pl.Series:
    return datetimes.dt.epoch("us") / 1e6


def _create_null_column(length: int) -> pl.Series:
    return pl.repeat(None, length, dtype=pl.Float64, eager=True)


def _is_within_range(numbers: pl.Series, low: float, high: float) -> bool:
    return bool(low <= numbers.min() and numbers.max() <= high)  # type: ignore[operator]


def _parse_numeric_times(numbers: pl.Series) -> pl.Series:
    """Convert spreadsheet serial dates, YYYYMMDD numbers, or Unix times in any unit."""
    finite_numbers = numbers.filter(numbers.is_finite())
    if finite_numbers.is_empty():
        return numbers
    if _is_within_range(finite_numbers, *SPREADSHEET_SERIAL_RANGE):
        seconds = (numbers - _SPREADSHEET_SERIAL_OF_1970) * SECONDS_PER_DAY
        return seconds.round(3)  # A spreadsheet's precision is one millisecond.
    if _is_within_range(finite_numbers, *_YYYYMMDD_RANGE):
        dates = numbers.cast(pl.Int64, strict=False).cast(pl.String).str.to_date("%Y%m%d", strict=False)
        if dates.count() == len(finite_numbers):
            return dates.dt.epoch("s").cast(pl.Float64)
    # The median decides the unit. The maximum is tested first because it is cheaper.
    if finite_numbers.max() <= _MAX_SECONDS:  # type: ignore[operator]
        return numbers
    median = finite_numbers.median()
    units_per_second = 1.0
    while median / units_per_second > _MAX_SECONDS:  # type: ignore[operator]
        units_per_second *= 1000
    return numbers / units_per_second  # One division, so that the result is rounded once.


def _parse_text_times(column: pl.Series, locate_row: RowLocator, month_first: bool) -> pl.Series:
    """Return seconds, with null for each value that does not parse."""
    if (seconds := _try_iso_formats(column)) is not None:
        return seconds

    text = column.str.strip_chars()
    if text.head(_SAMPLE_SIZE).str.contains(_GROUPED_DIGITS).any():
        text = text.str.replace_all(r"\D", "").zip_with(text.str.contains(_GROUPED_DIGITS), text)
    numbers = text.cast(pl.Float64, strict=False)
    is_mostly_numeric = 2 * numbers.count() > (text != "").sum()
    if is_mostly_numeric:
        return _parse_numeric_times(numbers)
    return _parse_mixed_dates(column, locate_row, month_first)


def _try_iso_formats(column: pl.Series) -> pl.Series | None:
    """The fast path: return seconds if one of `_ISO_FORMATS` fits every value, and otherwise None."""
    sample = column.head(_SAMPLE_SIZE)
    if not sample.str.contains(r"^\d{4}-").all():
        return None
    for iso_format in _ISO_FORMATS:
        if sample.str.to_datetime(iso_format, strict=False).has_nulls():
            continue
        datetimes = column.str.to_datetime(iso_format, time_unit="us", strict=False)
        if datetimes.null_count() == column.null_count():
            return _to_seconds(datetimes)
    return None


def _parse_mixed_dates(column: pl.Series, locate_row: RowLocator, prefers_month_first: bool) -> pl.Series:
    """Parse each distinct value with the first format that fits. Of day-first and month-first, the one that fits
    more values applies to all.
    """
    distinct_values = column.drop_nulls().unique(maintain_order=True)
    text = _normalize_dates(distinct_values)
    is_year_first = text.str.contains(r"^\d{4}-")
    seconds = _parse_with_formats(text.set(~is_year_first, None), _YEAR_FIRST_FORMATS)
    seconds = seconds.fill_null(_parse_with_formats(text.set(is_year_first, None), _MONTH_NAME_FORMATS))

    remaining_text = text.set(is_year_first | seconds.is_not_null(), None)
    day_first = _parse_with_formats(remaining_text, _DAY_FIRST_FORMATS)
    month_first = _parse_with_formats(remaining_text, _MONTH_FIRST_FORMATS)
    ambiguous_values = distinct_values.filter(day_first.ne_missing(month_first))
    has_dots = ambiguous_values.str.contains(r"^\s*\d+\.").all()  # Dates such as 01.02.2024 are day-first.
    is_ambiguous = day_first.count() == month_first.count() and len(ambiguous_values) > 0 and not has_dots
    if is_ambiguous and not prefers_month_first:
        value = ambiguous_values[0]
        location = locate_row((column == value).arg_true()[0])
        raise DataError(
            f"{location}: the time {quote_value(value)} may be day-first or month-first, and no row settles it. ",
            "Write dates like 2024-01-31, or pass ",
            Option("time_column", "none"),
            ".",
            parameter="time",
        )
    seconds = seconds.fill_null(month_first if is_ambiguous or month_first.count() > day_first.count() else day_first)
    return column.replace_strict(distinct_values, seconds, default=None, return_dtype=pl.Float64)


def _normalize_dates(text: pl.Series) -> pl.Series:
    """Rewrite a date's three fields with hyphens and without ordinal suffixes, and simplify the time zone."""
    return (
        text.str.normalize("NFKC")
        .str.strip_chars()
        .str.replace(r"( [-+]\d{4}) ([A-Z]{2,5}|[-+]\d{2,4})$", "$1")  # Go writes the zone's name after its offset.
        .str.replace(r"\s*(Z|UTC|GMT)$", "")
        .str.replace(_DATE_FIELDS, "$1-$2-$3 ")
        .str.replace(r" ([-+]\d\d:?\d\d)$", "$1")
        .str.strip_chars()
    )


def _parse_with_formats(text: pl.Series, date_formats: list[str]) -> pl.Series:
    """Return seconds from the first combination of `date_formats` and `_TIME_FORMATS` that fits each value, or null."""
    seconds = _create_null_column(len(text))
    for date_format, time_format in product(date_formats, _TIME_FORMATS):
        if not text.count():
            break
        datetimes = text.str.to_datetime(date_format + time_format, time_unit="us", strict=False)
        seconds = seconds.fill_null(_to_seconds(datetimes))
        text = text.set(datetimes.is_not_null(), None)
    return seconds
