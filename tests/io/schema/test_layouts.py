"""The long, wide and lists layouts."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse

import mdistance as md
from tests.io.cases import EXPECTED_ROWS, FRAME
from tests.io.inputs import build_workbook, read_rows

WIDE_FRAME = FRAME.pivot(index="user", columns="item", values="rating")
RATINGS_BY_USER = {user: ratings.dropna().to_dict() for user, ratings in WIDE_FRAME.iterrows()}
LISTED_PAIRS = [(1, 30), (1, 10), (2, 10)]


@pytest.mark.parametrize(
    ("first_row", "last_row", "expected_skipped"),
    [
        ("", "Total,3,,5,\n", {"header": 1, "totals": 1}),
        ("", "Total,,,5,\n", {"header": 1, "totals": 1}),
        (",-,,-,\n", "", {"header": 2}),
    ],
)
def test_long_layout_skips_units_and_totals(first_row, last_row, expected_skipped, write):
    rows = "7,1,tea,2,45300.395833333336\n8,2,mug,3,45301.5\n"
    ratings = md.read_ratings(write(f"order_id,customer,product,quantity,time\n{first_row}{rows}{last_row}"))
    assert ratings.events().rows() == [(1, "tea", 1704792600, 7, 2), (2, "mug", 1704888000, 8, 3)]
    assert ratings.reading.skipped == expected_skipped


@pytest.mark.parametrize(
    "data",
    [
        pytest.param(RATINGS_BY_USER, id="nested mapping"),
        pytest.param(WIDE_FRAME.to_numpy(), id="array with NaN"),
        pytest.param(WIDE_FRAME.fillna(0).to_numpy()[:, :4], id="four columns"),
        pytest.param(np.tile(WIDE_FRAME.fillna(0).to_numpy()[:, :3], (3, 1)), id="three columns"),
    ],
)
def test_wide_object_requires_layout(data):
    with pytest.raises(md.DataError, match="layout='user-rows'"):
        md.read_ratings(data)


@pytest.mark.parametrize(
    ("data", "layout"),
    [
        pytest.param(RATINGS_BY_USER, "user-rows", id="nested mapping"),
        pytest.param(FRAME.pivot(index="user", columns="item"), "user-rows", id="two-level pivot"),
        pytest.param(scipy.sparse.coo_array((FRAME.rating, (FRAME.item, FRAME.user))), "item-rows", id="sparse"),
    ],
)
def test_wide_layout_reads_object(data, layout):
    assert read_rows(data, layout=layout) == EXPECTED_ROWS


def test_wide_layout_rejects_duplicate_row_id(write):
    with pytest.raises(md.DataError, match=r"line 2 and line 4 .*'Kim'"):
        md.read_ratings(write("user,10,20\nKim,4,3\nLee,1,\nKim ,2,2\n"), layout="user-rows")


def test_wide_layout_rejects_invalid_unicode_column_id(write):
    with pytest.raises(md.DataError, match="not valid text"):
        md.read_ratings(write('[{"user": 1, "\\ud800": 2, "b": 3}]'), layout="user-rows")


@pytest.mark.parametrize("ordered", [False, True])
@pytest.mark.parametrize(
    "data",
    [
        pytest.param("1 30 10\n2 10\n", id="spaces"),
        pytest.param("1,30,10\n2,10,\n3\n", id="padded"),
        pytest.param("user\titems\n1\t30 10\n\n2\t10\n", id="list in one cell"),
        pytest.param("# a comment\r\n1;30;10\r\n;;\r\n2;10;\r\n", id="comment and blank row"),
        pytest.param(build_workbook((1, 1), S=[["Purchases"], [1, 30, 10], [2, 10]]), id="workbook"),
        pytest.param({1: [30, 10], 2: [10]}, id="mapping"),
        pytest.param([[1, 30, 10], [2, 10]], id="rows"),
        pytest.param(pd.DataFrame({"user": [1, 2], "items": [[30, 10], [10]]}), id="data frame"),
    ],
)
def test_lists_layout_reads_items_of_each_user(data, ordered, write):
    source = write(data) if isinstance(data, str | bytes) else data
    events = md.read_ratings(source, layout="lists", ordered=ordered).events()
    if ordered:
        assert events.select("user", "item").rows() == LISTED_PAIRS
    else:
        assert events.rows() == sorted(LISTED_PAIRS)
