"""Normalization of user, item and basket ids.

An id is defined by its text: `196`, `196.0` and `" 196"` are one id. A *canonical integer* is text that an int64
formats back to exactly, such as `7` but not `007`. Such ids are held as integers, which is faster.
"""

import math
import re
import unicodedata
import uuid
from collections.abc import Callable, Collection, Iterable
from decimal import Decimal
from numbers import Real
from typing import Any, NamedTuple

import polars as pl

from mdistance.errors import DataError, quote_value

Id = int | str
RowLocator = Callable[[int], str]
"""Maps a row index to its location in the input, for error messages: "ratings.csv, line 7"."""

MAX_EXACT_FLOAT = 2**53
"""A float64 represents every integer up to this one."""
MAX_ID_LENGTH = 1_000
"""Applies to new data only. Stores and model files may already hold longer ids."""
ID_TOO_LONG_MESSAGE = f"is longer than the limit of {MAX_ID_LENGTH:,} characters for an id."
NULL_TOKENS = ("null", "na", "\\n", "nan", "n/a", "#n/a", "none")
"""How databases, R, pandas and spreadsheets write a null value, in lower case."""

_MAX_EXACT_FLOAT32 = 2**24
_SMALLEST_TOO_LONG_NUMBER = 10**MAX_ID_LENGTH
_UUID_BYTE_COUNT = 16
_CANONICAL_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,18}")
_CANONICAL_INTEGER_WITH_DECIMAL_ZEROS = r"^(0|-?[1-9][0-9]*)(?:\.0+)?$"
_INTEGER_WITH_DECIMAL_ZEROS = r"^-?[0-9]+(?:\.0+)?$"
_SCIENTIFIC_NOTATION = r"^-?[0-9]\.[0-9]{6,}e[-+][0-9]{2}$"
_OUTER_WHITESPACE = r"^[\s\x1c-\x1f]+|[\s\x1c-\x1f]+$"  # The characters that Python's `str.strip` removes.
_SURROGATE = "[\ud800-\udfff]"


class Guest(NamedTuple):
    """The id of an anonymous user, who is identified by a single basket."""

    basket: str


def get_id_sort_key(label: Id) -> tuple[bool, Any]:
    """Return the key of *id order*: integers first, numerically, and then text by code point."""
    return isinstance(label, str), label


def normalize_id(value: object) -> Id:
    """Return the normal form of an id: an int if it is a canonical integer, otherwise stripped NFC text."""
    if type(value) is int and -(2**63) <= value < 2**63:
        return value
    text = value if isinstance(value, str) else to_id_text(value)
    text = unicodedata.normalize("NFC", text.strip())
    if not text:
        raise DataError("An id is empty.")
    if not text.isprintable() and re.search(_SURROGATE, text):
        raise DataError(f"The id {quote_value(text)} is not valid text.")
    if _CANONICAL_INTEGER.fullmatch(text) and -(2**63) <= int(text) < 2**63:
        return int(text)
    return text


def validate_new_id(value: object) -> Id:
    """Normalize an id that is about to be stored, and enforce `MAX_ID_LENGTH`."""
    label = normalize_id(value)
    if type(label) is str and len(label) > MAX_ID_LENGTH:
        raise DataError(f"The id {quote_value(label)} {ID_TOO_LONG_MESSAGE}")
    return label


def normalize_ids(values: Any) -> list[Id]:
    """Normalize a collection of ids. A single id gives a list of one."""
    if isinstance(values, str | bytes) or not isinstance(values, Iterable):
        return [normalize_id(values)]
    return [normalize_id(value) for value in values]


def to_id_text(value: Any) -> str:
    """Convert a scalar, such as a number, bytes or a UUID, to the text of an id. None and NaN give ""."""
    if isinstance(value, bytes):
        return _format_bytes(value)
    if isinstance(value, Real | Decimal) and not isinstance(value, bool):
        return _format_number(value)
    if isinstance(value, Collection) and not isinstance(value, str) and getattr(value, "ndim", None) != 0:
        raise DataError(f"Expected one id, not the {type(value).__name__} {quote_value(value)}.")
    is_null = value is None or str(value) in ("<NA>", "NaT")
    return "" if is_null else str(value)


def _format_bytes(value: bytes) -> str:
    text = value.decode(errors="surrogateescape")
    if text.isprintable():
        return text
    return str(uuid.UUID(bytes=value)) if len(value) == _UUID_BYTE_COUNT else value.hex()


def _format_number(number: Any) -> str:
    if number != number:  # NaN
        return ""
    if isinstance(number, int | Decimal) and abs(number) >= _SMALLEST_TOO_LONG_NUMBER:
        raise DataError(f"A number {ID_TOO_LONG_MESSAGE}")
    is_integer = abs(number) != math.inf and number == int(number)
    return str(int(number) if is_integer else number)


def build_id_column(labels: list[Any], as_text: bool = False) -> pl.Series:
    """Return normalized ids, or None, as an Int64 column, or as a String column if `as_text` or any id is text."""
    if as_text or str in set(map(type, labels)):
        return pl.Series([None if label is None else str(label) for label in labels], dtype=pl.String)
    return pl.Series(labels, dtype=pl.Int64)


def normalize_id_column(values: pl.Series) -> pl.Series:
    """Return a column of raw ids as normalized text. An empty id becomes null."""
    if values.dtype in (pl.Binary, pl.Decimal):
        values = pl.Series(list(map(to_id_text, values)), dtype=pl.String)
    elif values.dtype.is_float():
        values = values.fill_nan(None)
        max_exact = _MAX_EXACT_FLOAT32 if values.dtype == pl.Float32 else MAX_EXACT_FLOAT
        if (values.abs() > max_exact).any():
            raise DataError("the ids are floats too large to be exact. Store them as text or as integers.")
        if (values == values.floor()).all():
            values = values.cast(pl.Int64)
    text = values.cast(pl.String).str.replace_all(_OUTER_WHITESPACE, "").str.normalize("NFC")
    return text.replace("", None)


def strip_decimal_zeros(text: pl.Series) -> pl.Series:
    """If all of `text` is integers, rewrite a spreadsheet's `12.0` and NumPy's `1.200000e+01` as `12`."""
    if len(text) and "e" in (text[0] or "") and text.str.contains(_SCIENTIFIC_NOTATION).all():
        numbers = text.cast(pl.Float64)
        decimal_counts = text.str.extract(r"\.(\d+)").str.len_bytes().cast(pl.Float64)
        # A number with more digits than its mantissa has may have been rounded.
        exact_limits = (10.0 ** (decimal_counts + 1)).clip(upper_bound=MAX_EXACT_FLOAT)
        if ((numbers == numbers.floor()) & (numbers.abs() < exact_limits)).all():
            return numbers.cast(pl.Int64).cast(pl.String)
    if text.str.ends_with("0").any() and text.str.contains(_CANONICAL_INTEGER_WITH_DECIMAL_ZEROS).all():
        return text.str.extract(_CANONICAL_INTEGER_WITH_DECIMAL_ZEROS)
    return text


def replace_null_tokens(text: pl.Series) -> pl.Series:
    """Replace `NULL_TOKENS` with null if all the other ids are integers. Among text ids, `NA` may be a real one."""
    is_null_token = text.str.to_lowercase().is_in(NULL_TOKENS).fill_null(False)
    if is_null_token.any() and text.filter(~is_null_token).str.contains(_INTEGER_WITH_DECIMAL_ZEROS).all():
        return text.set(is_null_token, None)
    return text


def parse_canonical_integers(text: pl.Series) -> pl.Series:
    """Return `text` as Int64, with null for each value that is not a canonical integer."""
    numbers = text.cast(pl.Int64, strict=False)
    return pl.select(pl.when(numbers.cast(pl.String) == text).then(numbers)).to_series()
