"""Helpers that the tests of the relevance ranker share."""

import polars as pl
from polars.testing import assert_frame_equal

from mdistance.model.model import get_runtime
from mdistance.rankers.relevance import features

EXAMPLE_FEATURE = "tests.rankers.relevance.example_feature:ActivityFeatures"


def assert_frames_close(actual, expected):
    assert_frame_equal(actual, expected, abs_tol=1e-9, rel_tol=0)


def get_feature_value(model, user, item, name):
    return model.why(user, item).filter(pl.col("signal") == name)["value"].item()


def get_ranking_data(model):
    return get_runtime(model).read_state(lambda state: state.ranking.data)


def get_latest_time(ratings):
    return ratings.events()["time"].max()


def register_feature(monkeypatch, path):
    """Put `path` first in the registry, which shifts the row of every other column."""
    monkeypatch.setattr(features, "FEATURES", [path, *features.FEATURES])
