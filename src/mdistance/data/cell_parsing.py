"""Parsing of text cells as numbers and Booleans, for events, catalogue attributes and filter operands."""

import polars as pl

from mdistance.data.ids import NULL_TOKENS

MISSING_VALUE_MARKERS = ("", "-", "?", *NULL_TOKENS)
TRUE_TOKENS = ("true", "yes", "y", "x", "wahr", "vrai", "verdadero")
FALSE_TOKENS = ("false", "no", "n", "falsch", "faux", "falso")

_CURRENCY = (
    r"(?:(?:us|ca?|au?|nz|hk|r|s)?\p{Sc}|usd|eur|gbp|jpy|cny|rmb|cad|aud|nzd|chf|sek|nok|dkk|pln|czk|huf|ron|inr|brl"
    r"|mxn|zar|sgd|hkd|twd|krw|try|rub|uah|ils|aed|sar|thb|idr|myr|php|vnd|ars|clp|cop|kr\.?|zł|kč|元|円)"
)
_DIGIT_GROUP_SEPARATOR = r"(\d)[ '’](\d{3})"
_WITH_DECIMAL_POINT = r"^[-+]?(?:\d*|[1-9]\d{0,2}(?:,\d{2,3})*,\d{3})(?:\.\d*)?(?:e[-+]\d+)?$"
_WITH_DECIMAL_COMMA = r"^[-+]?(?:\d*|[1-9]\d{0,2}(?:\.\d{3})+)(?:,\d+)?(?:e[-+]\d+)?$"


def mark_missing_cells(text: pl.Series) -> pl.Series:
    """Return a mask of the cells that are null or one of `MISSING_VALUE_MARKERS`."""
    return text.str.strip_chars().str.to_lowercase().is_in(MISSING_VALUE_MARKERS).fill_null(True)


def parse_number_cells(text: pl.Series, prefers_decimal_comma: bool = False) -> pl.Series:
    """Return `text` as Float64, with null for each cell that is not a finite number.

    A number may have a currency and digit groups: `$1,200.50`, `1.200,50 €`, `2.00 USD`. A cell that is valid with
    either decimal mark, such as `1,200`, has the mark that more cells of the column require, or else the
    preferred one.
    """
    text = (
        text.str.normalize("NFKC")
        .str.strip_chars()
        .str.to_lowercase()
        .str.replace("−", "-", literal=True)
        .str.replace(rf"^(-?){_CURRENCY}\s*", "${1}")
        .str.replace(rf"\s*{_CURRENCY}$", "")
        .str.replace_all(_DIGIT_GROUP_SEPARATOR, "${1}${2}")
        .str.replace_all(_DIGIT_GROUP_SEPARATOR, "${1}${2}")  # The matches of one pass cannot overlap.
    )
    with_point = _cast_matching_cells(text.str.replace_all(",", "", literal=True), text, _WITH_DECIMAL_POINT)
    with_comma = _cast_matching_cells(text.str.replace_many([".", ","], ["", "."]), text, _WITH_DECIMAL_COMMA)
    if with_comma.count() + prefers_decimal_comma > with_point.count():
        return with_comma.fill_null(with_point)
    return with_point.fill_null(with_comma)


def _cast_matching_cells(digits: pl.Series, text: pl.Series, pattern: str) -> pl.Series:
    numbers = digits.cast(pl.Float64, strict=False)
    return numbers.set(~(text.str.contains(pattern) & numbers.is_finite()).fill_null(False), None)


def parse_boolean_cells(text: pl.Series) -> pl.Series:
    """Return `text` as Boolean, with null for each cell that is not 1, 0, or in `TRUE_TOKENS` or `FALSE_TOKENS`."""
    values = dict.fromkeys((*TRUE_TOKENS, "1"), True) | dict.fromkeys((*FALSE_TOKENS, "0"), False)
    return text.str.strip_chars().str.to_lowercase().replace_strict(values, default=None, return_dtype=pl.Boolean)
