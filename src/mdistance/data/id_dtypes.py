"""The dtypes in which a data frame may hold ids, so that results can return ids in the same dtype."""

from typing import Any

import polars as pl

_UNPARAMETERIZED_DTYPES = {
    dtype.__name__: dtype()
    for dtype in (
        *(pl.String, pl.Categorical, pl.Float32, pl.Float64),
        *(pl.Int8, pl.Int16, pl.Int32, pl.Int128, pl.UInt8, pl.UInt16, pl.UInt32, pl.UInt64),
    )
}


def is_text_dtype(dtype: Any) -> bool:
    return isinstance(dtype, pl.String | pl.Categorical | pl.Enum)


def is_restorable_dtype(dtype: Any) -> bool:
    """Return whether normalized ids can be cast back to `dtype`. Int64 needs no cast, and bytes become text."""
    return isinstance(dtype, pl.Enum | pl.Decimal) or type(dtype).__name__ in _UNPARAMETERIZED_DTYPES


def cast_losslessly(ids: pl.Series, dtype: Any) -> pl.Series:
    """Return normalized `ids` as `dtype`, or unchanged if it cannot represent one of them, as Int32 cannot `007`."""
    if ids.dtype == dtype:
        return ids
    cast_ids = ids.cast(dtype, strict=False)
    return cast_ids if cast_ids.cast(ids.dtype, strict=False).equals(ids) else ids


def serialize_dtype(dtype: Any) -> dict[str, Any] | None:
    """Return a restorable `dtype`, or None, in a form that JSON can hold."""
    if isinstance(dtype, pl.Enum):
        return {"name": "Enum", "categories": dtype.categories.to_list()}
    if isinstance(dtype, pl.Decimal):
        return {"name": "Decimal", "precision": dtype.precision, "scale": dtype.scale}
    return None if dtype is None else {"name": type(dtype).__name__}


def deserialize_dtype(description: dict[str, Any] | None) -> Any:
    """Invert `serialize_dtype`."""
    if description is None:
        return None
    if description["name"] == "Enum":
        return pl.Enum(description["categories"])
    if description["name"] == "Decimal":
        return pl.Decimal(description["precision"], description["scale"])
    return _UNPARAMETERIZED_DTYPES[description["name"]]
