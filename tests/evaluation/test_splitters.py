"""Folds, test sets, k-cores, and the default splitter for lists. Temporal splits are in test_temporal.py."""

import polars as pl
import pytest

import mdistance as md
from tests.evaluation.helpers import drop_cold_start_rows

ROWS = [(user, item, 3 + (user + item) % 2) for user in range(5) for item in range(4)] + [(9, 9, 1)]
"""Only the last row has the lowest rating."""


def test_split_ignores_row_order():
    for fold, reversed_fold in zip(md.split(ROWS), md.split(ROWS[::-1]), strict=True):
        assert fold.test.to_frame().equals(reversed_fold.test.to_frame())


def test_split_keeps_the_scale_of_all_ratings():
    for fold in md.split(ROWS):
        assert fold.train.scale == fold.test.scale == (1, 4)


def test_split_assigns_every_rating_to_train_or_test():
    for fold in md.split(ROWS):
        assert len(fold.train) + len(fold.test) == len(ROWS)


def test_split_depends_on_the_seed():
    assert not md.split(ROWS, seed=1)[0].test.to_frame().equals(md.split(ROWS)[0].test.to_frame())


def test_test_set_does_not_widen_the_scale():
    assert md.evaluate([(1, 1, 2), (1, 2, 4)], "mbr", test=[(7, 7, 9)])["mae"][0] == 6


def test_test_set_pairs_are_removed_from_training(demo, caplog):
    train, test = md.split(demo)[0]
    expected = md.evaluate(train, "fused", test=test)["rmse"][0]
    assert md.evaluate(demo, "fused", test=test)["rmse"][0] == pytest.approx(expected)
    assert "left out of training" in caplog.text


@pytest.fixture
def demo_35_core(demo):
    frame = demo.to_frame()
    while True:
        filtered = frame.filter(pl.len().over("user") >= 35, pl.len().over("item") >= 35)
        if len(filtered) == len(frame):
            return frame
        frame = filtered


def test_split_filters_to_the_core(demo, demo_35_core):
    train, test = md.split(demo, core=35)[0]
    assert pl.concat([train.to_frame(), test.to_frame()]).sort("user", "item").equals(demo_35_core)


def test_evaluate_filters_to_the_core(demo, demo_35_core):
    row = md.evaluate(demo, "mbr", core=35).select("n", "protocol").row(0)
    assert row == (len(demo_35_core), "leave-one-out, 35-core")


@pytest.mark.parametrize(
    ("convert_ratings", "protocol", "extra_rankers"),
    [
        pytest.param(lambda demo: demo, "5 folds (seed 0)", [], id="explicit", marks=pytest.mark.slow),
        pytest.param(
            lambda demo: md.read_ratings(demo.to_frame().drop("rating", "time"), implicit=True),
            "5 folds (seed 0)",
            [],
            id="implicit",
            marks=pytest.mark.slow,
        ),
        pytest.param(
            lambda demo: md.read_ratings(demo.to_frame().drop("rating"), implicit=True),
            "latest 20% held out",
            ["trending"],
            id="timed",
        ),
        pytest.param(
            lambda demo: md.read_ratings(
                demo.to_frame().sort("time").drop("rating", "time"), implicit=True, ordered=True
            ),
            "each user's last visit held out",
            [],
            id="ordered",
        ),
    ],
)
def test_default_splitter_and_rankers_follow_the_data(demo, convert_ratings, protocol, extra_rankers):
    table = drop_cold_start_rows(md.evaluate(convert_ratings(demo), [], top=5))
    assert table["protocol"][0] == protocol
    assert table["ranker"].to_list() == ["relevance", "popularity", *extra_rankers]
