"""Parsing and validation of the options `where` and `at_most`, which filter items by catalogue attributes.

This module imports neither NumPy nor Polars, so the command line can use it while it parses arguments.
"""

import math
import re
import unicodedata
from collections.abc import Iterable, Mapping
from itertools import islice
from numbers import Real
from typing import Any, NamedTuple

from mdistance.errors import make_setting_error, quote_value, require_count

Where = Mapping[str, Any] | None
"""By attribute: a value, a list of allowed values, or operators: {'min': 2}, {'not': 'x'}, {'all': ['a', 'b']}."""
AtMost = Mapping[str, int] | None
"""By attribute: the maximum number of items in one list that may share a value."""

COMPARISON_OPERATORS = {"<=": "max", ">=": "min", "<": "below", ">": "above"}
"""The name of each comparison in a `Where`, by its symbol in a term such as `price<=5`."""
_OPERATORS = COMPARISON_OPERATORS | {"=": "any", "==": "any", "!=": "not", "&=": "all"}
MAX_WHERE_VALUE_COUNT = 100_000
"""The limit on the values of all conditions together."""


class Condition(NamedTuple):
    attribute: str
    operator: str
    """'any', 'all', 'not', or a value of `COMPARISON_OPERATORS`."""
    values: tuple[str, ...]
    """A comparison has exactly one."""


Conditions = tuple[Condition, ...]
"""An item must satisfy all of them."""


def format_attribute_value(value: object) -> str:
    """Return a value as the catalogue's text would hold it: `true` for True, and `2` for 2.0."""
    if isinstance(value, bool):
        return str(value).lower()
    is_integer = isinstance(value, Real) and math.isfinite(value) and value % 1 == 0
    return str(int(value) if is_integer else value).strip()  # type: ignore[call-overload]


def build_conditions(where: Where) -> Conditions:
    """Validate the option `where`, and return it in a hashable form."""
    if where is None:
        return ()
    if not isinstance(where, Mapping):
        raise make_setting_error(
            "where", f"must map attributes to values, such as {{'brand': 'A'}}; not {quote_value(where)}."
        )
    conditions = []
    remaining_count = MAX_WHERE_VALUE_COUNT
    for attribute, constraint in where.items():
        operands = constraint if isinstance(constraint, Mapping) else {"any": constraint}
        for operator, operand in operands.items():
            values = list(islice(operand, remaining_count + 1)) if _is_collection(operand) else [operand]
            remaining_count -= len(values)
            if remaining_count < 0:
                raise make_setting_error("where", f"has more than the limit of {MAX_WHERE_VALUE_COUNT:,} values.")
            is_comparison = operator in COMPARISON_OPERATORS.values() and len(values) == 1
            is_valid = (operator in ("any", "all", "not") or is_comparison) and not isinstance(operand, Mapping)
            if not is_valid:
                names = ", ".join(COMPARISON_OPERATORS.values())
                raise make_setting_error(
                    "where", f"takes one value for {names}, or some for any, all or not; not {quote_value(constraint)}."
                )
            if values or operator != "all":
                conditions.append(Condition(str(attribute), operator, tuple(map(_format_operand, values))))
    return tuple(conditions)


def _is_collection(value: object) -> bool:
    return isinstance(value, Iterable) and not isinstance(value, str)


def _format_operand(value: object) -> str:
    if value is None or _is_collection(value):
        raise make_setting_error("where", f"takes text, numbers, Booleans and dates; not {quote_value(value)}.")
    return unicodedata.normalize("NFC", format_attribute_value(value))


def validate_at_most(at_most: AtMost) -> dict[str, int]:
    """Validate the option `at_most`. None gives an empty dict."""
    if at_most is None:
        return {}
    if not isinstance(at_most, Mapping):
        raise make_setting_error(
            "at_most", f"must map attributes to counts, such as {{'brand': 2}}; not {quote_value(at_most)}."
        )
    return {str(attribute): require_count("at_most", limit) for attribute, limit in at_most.items()}


def parse_where(terms: Iterable[str]) -> Where:
    """Parse terms such as `brand=A`, `brand!=B` and `price<=5`.

    Several `=` terms on one attribute are alternatives, and several `&=` terms are all required.
    """
    where: dict[str, dict[str, Any]] = {}
    for term in terms:
        tokens = [token.strip() for token in re.split("(<=|>=|!=|&=|==?|<|>)", term, maxsplit=1)]
        if len(tokens) < 3 or not all(tokens):
            raise make_setting_error(
                "where", f"must be like department=PRODUCE or 'price<=5'; not {quote_value(term)}."
            )
        attribute, symbol, value = tokens
        operands = where.setdefault(attribute, {})
        operands.setdefault(_OPERATORS[symbol], []).append(value)
    return where or None


def parse_at_most(terms: Iterable[str]) -> AtMost:
    """Parse terms such as `category=2`."""
    limits = {}
    for term in terms:
        attribute, _, limit = term.rpartition("=")
        if not attribute or not re.fullmatch(r"[0-9]{1,9}", limit.strip()):
            raise make_setting_error("at_most", f"must be like category=2; not {quote_value(term)}.")
        limits[attribute.strip()] = int(limit)
    return limits or None
