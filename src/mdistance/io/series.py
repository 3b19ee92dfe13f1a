"""Converts a sequence of Python values to a Polars column."""

import datetime
import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import polars as pl

from mdistance.data.ids import to_id_text
from mdistance.errors import DataError, quote_value

_COLLECTION_TYPES = {list, tuple, set, np.ndarray}


def to_series(values: Any) -> pl.Series:
    """Convert an array, a pandas column or an iterable to a series. None and a Python NaN become null.

    Values that are all floats, all booleans or all 64-bit integers keep their type. If any value is a collection, the
    result is a column of lists of strings. Any other mix becomes strings.
    """
    if isinstance(values, pl.Series):
        return values
    dtype = getattr(values, "dtype", None)
    dtype_kind = dtype.kind if isinstance(dtype, np.dtype) else "O"
    if dtype_kind in "iufb":
        return pl.Series(np.ascontiguousarray(values))
    if dtype_kind == "M":
        return pl.Series(np.asarray(values).astype("datetime64[us]"))
    if hasattr(values, "isna"):
        values = values.astype(object).where(~values.isna(), None).tolist()
    values = [None if isinstance(value, float) and math.isnan(value) else value for value in values]

    value_types = set(map(type, values)) - {type(None)}
    if not value_types:
        return pl.Series(values, dtype=pl.String)
    fits_int64 = value_types == {int} and all(abs(value or 0) < 2**63 for value in values)
    if fits_int64 or value_types in ({float}, {bool}):
        return pl.Series(values)
    try:
        if value_types & _COLLECTION_TYPES:
            return _to_list_series(values)
        return pl.Series(values if value_types == {str} else list(map(_format_value, values)), dtype=pl.String)
    except UnicodeError as error:
        raise DataError(f"A value is not valid text: {quote_value(getattr(error, 'object', ''))}.") from None


def _to_list_series(values: list[Any]) -> pl.Series:
    lists = [None if value is None else _format_elements(value) for value in values]
    # Raises UnicodeError for a lone surrogate. Inside a list, Polars would drop that value without an error.
    "".join(element for elements in lists for element in elements or () if element).encode()
    return pl.Series(lists, dtype=pl.List(pl.String))


def _format_elements(value: Any) -> list[str | None]:
    """Format the elements of a collection. A set is sorted, and a scalar counts as one element."""
    if isinstance(value, set):
        value = sorted(value, key=str)
    elif type(value) not in _COLLECTION_TYPES:
        value = [value]
    return list(map(_format_value, value))


def _format_value(value: Any) -> str | None:
    if value is None:
        return None
    if isinstance(value, datetime.date):
        return value.isoformat()
    if isinstance(value, bool | np.bool_):
        return str(int(value))
    if isinstance(value, str | Mapping | list | tuple | set | np.ndarray):
        return str(value)
    return to_id_text(value) or None
