"""Rare column types of Parquet, Arrow and SciPy."""

import os

import polars as pl
import pytest
from scipy import sparse

import mdistance as md
from tests.io.inputs import COLUMN_NAMES, ROWS, read_rows, serialize_frame

FRAME = pl.DataFrame(ROWS, COLUMN_NAMES, orient="row")
TIMES = [1_700_000_000, 1_700_000_100, 1_700_000_200]


@pytest.fixture
def offset_zone_table():
    pyarrow = pytest.importorskip("pyarrow")
    return FRAME.to_arrow().append_column("time", pyarrow.array(TIMES, pyarrow.timestamp("s", "+05:30")))


def test_parquet_time_zone_may_be_an_offset(offset_zone_table, tmp_path):
    pytest.importorskip("pyarrow.parquet").write_table(offset_zone_table, tmp_path / "ratings")
    assert md.read_ratings(tmp_path / "ratings").to_frame()["time"].to_list() == TIMES


def test_arrow_time_zone_may_be_an_offset(offset_zone_table):
    assert md.read_ratings(offset_zone_table).to_frame()["time"].to_list() == TIMES


def test_reading_parquet_restores_environment(write):
    environment = dict(os.environ)
    md.read_ratings(write(serialize_frame(FRAME, "write_parquet")))
    assert os.environ == environment


@pytest.mark.parametrize("dtype", [pl.Int128, pl.UInt128])
def test_ids_may_be_128_bit_integers(dtype, write):
    frame = FRAME.with_columns(pl.col("user").cast(dtype), pl.col("item").cast(dtype) * 10**18)
    expected = [(user, str(item * 10**18), rating) for user, item, rating in ROWS]
    assert read_rows(write(serialize_frame(frame, "write_parquet"))) == expected


def test_dates_may_be_an_enum(write):
    dates = ["1970-01-03", "1970-01-02", "1970-01-04"]
    frame = FRAME.with_columns(date=pl.Series(dates, dtype=pl.Enum(dates)))
    times = md.read_ratings(write(serialize_frame(frame, "write_parquet"))).to_frame()["time"]
    assert (times / 86_400).to_list() == [2, 1, 3]


@pytest.mark.parametrize(
    "matrix",
    [sparse.coo_array(([1, 2, 4], ([0, 0, 1], [1, 1, 0]))), sparse.csr_array(([1, 2, 4], [1, 1, 0], [0, 2, 3]))],
    ids=["coo", "csr"],
)
def test_duplicate_matrix_entries_are_summed_in_a_copy(matrix):
    assert read_rows(matrix) == [(0, 1, 3), (1, 0, 4)]
    assert matrix.nnz == 3
