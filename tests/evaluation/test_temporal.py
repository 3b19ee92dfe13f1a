"""Temporal splits: `latest`, `after` and `last`."""

import datetime
import math

import polars as pl
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

import mdistance as md
from tests.evaluation.helpers import predict_test_set
from tests.tables import DAY, START, generate_logs

parametrize_cuts = pytest.mark.parametrize(
    "cut",
    [
        {"latest": 0.3},
        {"latest": "28d"},
        {"latest": datetime.timedelta(1)},
        {"after": "1 March 2024"},
        {"after": datetime.date(2024, 2, 1)},
        {"last": 1},
    ],
    ids=str,
)


@pytest.fixture
def purchases(write):
    """Every cut of `parametrize_cuts` holds out the last two rows: a repeat by user a, and a new item for user b."""
    rows = ["a,x,2024-01-05", "a,y,2024-01-06", "b,x,2024-01-07", "b,z,2024-01-08", "a,x,2024-03-01", "b,y,2024-03-02"]
    return md.read_ratings(write("\n".join(["user,item,time", *rows, ""])), implicit=True)


@parametrize_cuts
def test_split_keeps_the_earlier_purchase_of_a_repeated_pair(purchases, cut):
    ((train, test),) = md.split(purchases, **cut)
    assert train.events().drop("time").rows() == [("a", "x"), ("a", "y"), ("b", "x"), ("b", "z")]
    assert test.events().drop("time").rows() == [("a", "x"), ("b", "y")]


@parametrize_cuts
@pytest.mark.parametrize("is_presplit", [False, True], ids=["cut", "test set"])
def test_repeats_selects_the_relevant_items(purchases, cut, is_presplit):
    if is_presplit:
        ((train, test),) = md.split(purchases, **cut)
        table = md.evaluate(train, test=test, top=1, rank_by="own", repeats=["never", "allow", "only"])
    else:
        table = md.evaluate(purchases, top=1, rank_by="own", repeats="never,allow,only", **cut)
    assert table.select("repeats", "lists", "recall").rows() == [("never", 1, 1), ("allow", 2, 0.5), ("only", 1, 1)]


def test_split_keeps_the_earlier_rating_of_a_repeated_pair():
    rows = [(1, 1, 1, START), (1, 2, 4, START), (1, 1, 5, START + DAY)]
    ((train, test),) = md.split(rows, latest="1h")
    assert train.to_frame(time=False).rows() == [(1, 1, 1), (1, 2, 4)]
    assert test.to_frame(time=False).rows() == [(1, 1, 5)]
    assert train.scale == (1, 5)
    assert md.evaluate(rows, "baseline", latest="1h")["n"][0] == 1


@given(rows=generate_logs(), day=st.integers(1, 9))
def test_after_partitions_the_events_at_the_cut(rows, day):
    cut_time = START + day * DAY
    events = md.read_ratings(rows).events()
    assume(events["time"].min() < cut_time)
    ((train, test),) = md.split(rows, after=cut_time)
    assert train.events().equals(events.filter(pl.col("time") < cut_time))
    assert test.events().equals(events.filter(pl.col("time") >= cut_time))


def test_latest_fraction_holds_out_the_newest_events(demo):
    ((train, test),) = md.split(demo, latest=0.1)
    assert train.events()["time"].max() < test.events()["time"].min()
    assert len(test) == math.ceil(0.1 * len(demo))


def test_evaluate_on_latest_equals_split_and_score(demo):
    ((train, test),) = md.split(demo, latest=0.1)
    expected = md.score(predict_test_set(md.MBR(), train, test))["mae"][0]
    assert md.evaluate(demo, "mbr", latest=0.1)["mae"][0] == pytest.approx(expected)


def test_latest_keeps_simultaneous_events_together():
    ((_, test),) = md.split([(1, 1, 3, 100), (1, 2, 4, 200), (2, 1, 5, 200)], latest=0.1)
    assert len(test) == 2


def test_latest_requires_a_time_column():
    with pytest.raises(md.DataError, match="time_column"):
        md.evaluate([(1, 1, 3), (1, 2, 4)], latest=0.5)


def test_latest_duration_ignores_outlier_dates():
    rows = [(user, day, 3, START + day * DAY) for user in range(3) for day in range(60)]
    outliers = [(0, 99, 3, 4e9), (0, 98, 3, 0), (1, 97, 3, None)]
    ((train, test),) = md.split(rows + outliers, latest="1w")
    assert set(test.to_frame()["item"]) == {*range(52, 60), 99}
    assert len(train) == 3 * 52 + 2


def test_last_holds_out_complete_baskets():
    rows = [
        ("a", 1, 10, "first", 1),
        ("a", 2, 20, "second", 1),
        ("a", 3, 21, "second", 1),
        ("a", 1, 30, "refund", -1),
        ("b", 1, 5, "only", 1),
        (None, 2, 40, "guest", 1),
    ]
    frame = pl.DataFrame(rows, ["user", "item", "time", "basket", "quantity"], orient="row")
    ((train, _),) = md.split(frame, last=1)
    assert train.events()["basket"].to_list() == ["first", "guest"]


def test_last_follows_the_row_order_without_times():
    sequences = md.read_ratings({1: [5, 6, 7, 5], 2: [7, 6, 5]}, layout="lists", ordered=True)
    ((train, test),) = md.split(sequences, last=2)
    assert train.events()["item"].to_list() == [5, 6, 7]
    assert test.events()["item"].to_list() == [7, 5, 6, 5]
