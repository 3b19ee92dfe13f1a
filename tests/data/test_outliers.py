"""An outlier rating is rejected, and an uncommon scale is still accepted."""

import numpy as np
import pytest

import mdistance as md

STARS = [1, 2, 3, 3, 4, 4, 5] * 40
RANDOM = np.random.default_rng(0)

parametrize_outliers = pytest.mark.parametrize(
    ("inliers", "outliers"),
    [
        *((STARS, [value]) for value in (5.5, 6, 7, 9, 10, 44, -1)),
        (STARS[:35], [6]),
        (STARS, [7, 8, 9]),
        (STARS, [9] * 100),
        (STARS, [-1] * 100),
        ([value / 2 for value in range(1, 11)] * 9, [6]),
        (list(range(1, 11)) * 9, [11]),
        (list(range(0, 101, 5)) * 9, [101]),
        (RANDOM.uniform(1, 5, 200).tolist(), [9]),
        (RANDOM.uniform(-10, 10, 200).tolist(), [99] * 300),
    ],
    ids=lambda values: f"{len(values)} to {values[-1]:.0f}",
)


def make_rows(values):
    return [(index, index % 11, value) for index, value in enumerate(values)]


@parametrize_outliers
def test_read_ratings_rejects_outlier(inliers, outliers):
    with pytest.raises(md.DataError, match=f"row {len(inliers) + 1}: .*scale="):
        md.read_ratings(make_rows(inliers + outliers))


@parametrize_outliers
def test_rate_rejects_outlier_and_keeps_scale(inliers, outliers):
    model = md.Baseline().fit(make_rows(inliers))
    with pytest.raises(md.DataError, match="outside the range"):
        model.rate(make_rows(outliers))
    assert model.scale == (min(inliers), max(inliers))


@parametrize_outliers
def test_declared_scale_accepts_outlier(inliers, outliers):
    rows = make_rows(inliers + outliers)
    assert len(md.read_ratings(rows, scale=(-10, 200))) == len(rows)


@pytest.mark.parametrize(
    "values",
    [
        pytest.param([0, *[6, 7, 8, 8, 9, 10] * 90, 1, 2, 3, 4, 5], id="rare zero"),
        pytest.param([1, *[5] * 99], id="one star"),
        pytest.param([-1, *[0, 1] * 50], id="thumbs"),
        pytest.param([-2, -1, 0, 1, 2] * 9, id="signed"),
        pytest.param(list(range(1, 8)) * 9, id="seven"),
        pytest.param(list(range(1, 10)) * 9, id="nine"),
        pytest.param(RANDOM.geometric(0.45, 2000).tolist(), id="counts"),
        pytest.param(RANDOM.normal(3, 0.7, 2000).tolist(), id="unclipped"),
    ],
)
def test_read_ratings_infers_uncommon_scale(values):
    assert md.read_ratings(make_rows(values)).scale == (min(values), max(values))
