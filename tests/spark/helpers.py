"""Data and assertions for the Spark tests. This module does not import PySpark."""

import uuid

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

from tests.tables import make_synthetic_ratings

HEAVY_USER = 2**53 + 1
"""This user has a third of the ratings, and an id that a float cannot represent."""


def require_pyspark():
    """Skip the calling module unless PySpark is installed. `mdistance.spark` cannot be imported without it."""
    pytest.importorskip("pyspark", reason="install the extra 'spark' to run the Spark tests")


def make_ratings(text_ids=False):
    frame = pl.DataFrame(make_synthetic_ratings(25, 60, 140, values=np.arange(10, 51) / 10))
    heavy_user_rows = pl.DataFrame({"user": HEAVY_USER, "item": np.arange(60), "rating": np.arange(60) % 5 + 1.0})
    frame = pl.concat([frame, heavy_user_rows]).unique(["user", "item"], maintain_order=True)
    if not text_ids:
        return frame
    irregular_ids = {"0": str(uuid.UUID(int=5)), "1": "007", "2": " 2 ", "3": "e\u0301"}
    return frame.with_columns(pl.col("user", "item").cast(pl.String).replace(irregular_ids))


def assert_same_rows(result, expected, sort_by, tolerance=1e-9):
    """Compare a Spark or Polars frame with a Polars frame, in any row order and without the column `seconds`."""
    if not isinstance(result, pl.DataFrame):
        result = pl.DataFrame(result.toArrow())
    assert result.columns == expected.columns
    result = result.drop("seconds", strict=False).sort(sort_by)
    assert_frame_equal(result, expected.drop("seconds", strict=False).sort(sort_by), abs_tol=tolerance, rel_tol=0)
