"""kNN on long rows, and with a custom metric."""

import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import mdistance as md
from mdistance.data.ids import normalize_id
from tests.algorithms.helpers import match_approximately
from tests.reference import algorithms as reference
from tests.tables import generate_rating_tables, make_synthetic_ratings, read_rating_table


@pytest.mark.parametrize("k", [1, 5, 30, 150, 5000])
def test_knn_equals_reference_on_long_row(k):
    frame = md.read_ratings(make_synthetic_ratings(6, 500, 1500)).to_frame()
    table = {(user, item): rating for user, item, rating in frame.rows()}
    algorithm = md.KNN(k=k, combine="weighted")
    model = algorithm.fit(frame)
    for item in 0, 3, 40:
        expected, expected_count = reference.predict(algorithm, table, (1, 5), 0, item)
        assert model.predict_one(0, item)[2:4] == (match_approximately(expected), expected_count)


def compute_square_root(value):
    """A custom metric may call the other functions of its module."""
    return math.sqrt(value)


def compute_custom_similarity(pair):
    """An arbitrary metric that depends on every field of `pair`."""
    distance = compute_square_root(pair.xx + pair.yy - 2 * pair.xy + 1) + pair.difference + (pair.x - 2 * pair.y) ** 2
    return (pair.n + 0.1 * pair.n_x - 0.4 * pair.n_y) / (distance + (pair.mean_x - 3 * pair.mean_y) ** 2)


def predict_with_custom_similarity(table, scale, user, item):
    """The reference for `combine="weighted"`, `shrinkage=1` and no limit on the number of neighbours."""
    ratings = reference.get_user_ratings(table, user)
    weights = {}
    for candidate in ratings:
        co_ratings = reference.get_co_ratings(table, item, candidate)
        if not co_ratings:
            continue
        x, y = np.array([row[1:] for row in co_ratings]).T
        pair = md.Pair(
            n=len(x),
            x=x.sum(),
            y=y.sum(),
            xx=x @ x,
            yy=y @ y,
            xy=x @ y,
            difference=abs(x - y).sum(),
            n_x=len(reference.get_item_ratings(table, item)),
            n_y=len(reference.get_item_ratings(table, candidate)),
            mean_x=reference.compute_item_mean(table, item),
            mean_y=reference.compute_item_mean(table, candidate),
        )
        weights[candidate] = max(compute_custom_similarity(pair), 0) * pair.n / (pair.n + 1)
    weight_sum = sum(weights.values())
    if weight_sum <= 1e-9:
        return sum(scale) / 2
    return sum(weight * ratings[neighbor] for neighbor, weight in weights.items()) / weight_sum


@pytest.mark.slow
@given(rating_table=generate_rating_tables(), by=st.sampled_from(["item", "user"]))
@settings(max_examples=20)
def test_custom_metric_has_exact_leave_one_out(rating_table, by):
    table, scale, _ = rating_table
    algorithm = md.KNN(k=50, metric=compute_custom_similarity, combine="weighted", by=by, shrinkage=1)
    for user_label, item_label, _, prediction, _ in md.leave_one_out(read_rating_table(table, scale), algorithm).rows():
        user = normalize_id(user_label)
        item = normalize_id(item_label)
        remaining_table = {pair: rating for pair, rating in table.items() if pair != (user, item)}
        if by == "item":
            expected = predict_with_custom_similarity(remaining_table, scale, user, item)
        else:
            expected = predict_with_custom_similarity(reference.transpose_table(remaining_table), scale, item, user)
        assert prediction == match_approximately(expected)


def test_custom_metric_that_does_not_compile_is_rejected():
    with pytest.raises(md.SettingError, match=r"cannot be compiled.*shared"):
        md.evaluate("demo", md.KNN(metric=lambda pair: pair.shared))


def test_model_with_custom_metric_cannot_be_saved(tmp_path):
    with pytest.raises(md.SettingError, match="holds no code"):
        md.KNN(metric=compute_custom_similarity).fit([(1, 1, 3)]).save(tmp_path / "model")
