"""Tables that are Python objects."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse

import mdistance as md
from tests.io.inputs import COLUMN_NAMES, ROWS, read_rows

POLARS_FRAME = pl.DataFrame(ROWS, COLUMN_NAMES, orient="row")
PANDAS_FRAME = POLARS_FRAME.to_pandas()
SPARSE_MATRIX = scipy.sparse.coo_array((PANDAS_FRAME["rating"], (PANDAS_FRAME["user"], PANDAS_FRAME["item"])))
EQUIVALENT_OBJECTS = {
    "tuples": ROWS,
    "tuples of mixed types": [("1", 10, 4), (1.0, " 20", "3.5"), (np.int32(2), 10, 1), (3, 10, None)],
    "mappings": POLARS_FRAME.to_dicts(),
    "mapping of columns": POLARS_FRAME.to_dict(),
    "NumPy": np.array(ROWS),
    "Arrow": POLARS_FRAME.to_arrow(),
    "Polars": POLARS_FRAME,
    "Polars, lazy": POLARS_FRAME.lazy(),
    "Polars, strings": POLARS_FRAME.cast(pl.String),
    "Polars, float32": POLARS_FRAME.cast(pl.Float32),
    "Polars, categorical": POLARS_FRAME.cast({"user": pl.String}).cast({"user": pl.Categorical}),
    "pandas": PANDAS_FRAME,
    "pandas, ids in the index": PANDAS_FRAME.set_index(["user", "item"]),
    "pandas, extension types": PANDAS_FRAME.astype({"item": "category", "user": "Int64"}),
    "pandas, unnamed columns": pd.DataFrame(ROWS),
    "SciPy, COO": SPARSE_MATRIX,
    "SciPy, CSR": SPARSE_MATRIX.tocsr(),
}


@pytest.mark.parametrize("case", EQUIVALENT_OBJECTS)
def test_read_ratings_accepts_object(case):
    user_type = str if case in ("Polars, strings", "Polars, categorical") else int
    item_type = str if case == "Polars, strings" else int
    expected = [(user_type(user), item_type(item), rating) for user, item, rating in ROWS]
    assert read_rows(EQUIVALENT_OBJECTS[case]) == expected


def test_read_ratings_accepts_iterator():
    assert read_rows(iter(ROWS)) == ROWS


def test_read_ratings_accepts_pivot_table():
    pivot_table = PANDAS_FRAME.pivot(index="user", columns="item", values="rating")
    assert read_rows(pivot_table, layout="user-rows") == ROWS


def test_stored_zeros_of_sparse_matrix_are_ratings():
    assert len(md.read_ratings(scipy.sparse.coo_array(([0, 0, 5], ([0, 1, 2], [0, 0, 0]))))) == 3


def test_rare_low_rating_is_part_of_scale():
    assert md.read_ratings([(user, 1, 1 if user == 0 else 5) for user in range(500)]).scale == (1, 5)


@pytest.mark.parametrize(
    "data", [5, [], [1, 2, 3], [(1, 2, 3), (1, 2)], [(None, 1, 3)], [(2.0**60, 1, 3)], {"user": 1}, [(1, 1, [3])]]
)
def test_read_ratings_rejects_invalid_object(data):
    with pytest.raises(md.DataError):
        md.read_ratings(data)
