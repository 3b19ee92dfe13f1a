"""Selects the dtypes in which results return the ids of a data frame. Those of other inputs are inferred."""

from typing import Any

import polars as pl

from mdistance.data.id_dtypes import is_restorable_dtype
from mdistance.data.ratings import Ratings
from mdistance.io.options import ReadOptions
from mdistance.io.table import Table


def restore_id_dtypes(ratings: Ratings, data: Any, table: Table, options: ReadOptions) -> Ratings:
    """Return `ratings`, which were built from `table`, with the dtypes that the id columns of `data` had."""
    if options.layout != "long":  # The ids of a wide table are partly column names.
        return ratings
    dtypes = {role: dtype for role, dtype in table.id_dtypes.items() if is_restorable_dtype(dtype)}
    if not (isinstance(data, pl.LazyFrame) or hasattr(data, "columns") or hasattr(data, "__arrow_c_stream__")):
        # In a file, ids are floats only because pandas wrote nulls, and the command line would print 17850.0.
        dtypes = {
            role: dtype
            for role, dtype in dtypes.items()
            if table.column_names.get(role) in table.typed_column_names and not dtype.is_float()
        }
    return ratings.with_id_dtypes(dtypes)
