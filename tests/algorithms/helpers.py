"""Queries and assertions that the tests of all rating predictors share."""

from itertools import product

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import mdistance as md
from tests.tables import ITEMS, USERS

UNKNOWN_USER = "unknown"
QUERY_PAIRS = list(product([*USERS, UNKNOWN_USER], [*ITEMS, 404, 405]))
"""Every pair of the small tables, and unknown ids. They exceed `MAX_ONLINE_QUERIES`, so they run as a batch."""
SAMPLE_USERS, SAMPLE_ITEMS = np.divmod(np.arange(0, 130 * 250, 37), 250)
"""Pairs that are spread over the ids of `read_demo_subset`, and slightly beyond."""


def match_approximately(expected):
    return pytest.approx(expected, abs=1e-9, rel=0)


def assert_frames_close(actual, expected):
    assert_frame_equal(actual, expected, abs_tol=1e-9, rel_tol=0)


def predict_query_pairs(model):
    return model.predict(*zip(*QUERY_PAIRS, strict=True))


def read_demo_subset(demo):
    """Return the ratings of the demo's first users, with times and a catalogue of genres."""
    genres = {item: [title.partition("(")[2]] for item, title in demo.titles.items()}
    return md.read_ratings(demo.to_frame().filter(pl.col("user") < 120), catalog=genres)
