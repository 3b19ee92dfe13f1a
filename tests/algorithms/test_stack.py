"""The stack's accuracy, its features and its choice of members."""

import numpy as np
import polars as pl
import pytest

import mdistance as md
from mdistance.algorithms.stack import training
from tests.algorithms.helpers import match_approximately
from tests.tables import DAY, START, make_synthetic_ratings

SESSION_TIMES = START + 9 * DAY * np.arange(6)
BRANDS = {item: [item % 20] for item in range(6000)}


@pytest.fixture(scope="module")
def session_frame():
    """Ratings that depend on an offset for each user and session, and on the item's brand. Items have few ratings."""
    size = 12_000
    generator = np.random.default_rng(0)
    users, items, sessions = (generator.integers(count, size=size) for count in (150, 6000, 6))
    session_offsets = generator.normal(0, 1, (150, 6))
    brand_offsets = generator.normal(0, 1, 20)
    ratings = 10 + session_offsets[users, sessions] + brand_offsets[items % 20] + generator.normal(0, 0.3, size)
    frame = pl.DataFrame({"user": users, "item": items, "rating": ratings, "time": SESSION_TIMES[sessions]})
    return frame.unique(["user", "item"], maintain_order=True)


def compute_test_rmse(frame, catalog=None):
    train = md.read_ratings(frame[1000:], catalog=catalog, scale=(0, 20))
    return md.evaluate(train, "stack", test=frame[:1000])["rmse"][0]


@pytest.fixture(scope="module")
def rmse_with_times(session_frame):
    return compute_test_rmse(session_frame)


@pytest.mark.slow
def test_stack_beats_its_members(demo):
    assert md.evaluate(demo, ["stack", "fused", "mf", "baseline"], folds=2)["rmse"].arg_min() == 0


@pytest.mark.slow
def test_stack_gains_from_times(session_frame, rmse_with_times):
    assert rmse_with_times < 0.9 * compute_test_rmse(session_frame.drop("time"))


@pytest.mark.slow
def test_stack_gains_from_item_attributes(session_frame, rmse_with_times):
    assert compute_test_rmse(session_frame, BRANDS) < 0.8 * rmse_with_times


@pytest.mark.slow
def test_stack_predicts_for_given_time_and_defaults_to_latest(session_frame):
    model = md.Stack().fit(session_frame)
    predictions = model.predict([0] * 6, 0, at=SESSION_TIMES.tolist())["prediction"]
    assert predictions.std() > 0.2
    assert model.predict_one(0, 0).prediction == match_approximately(predictions[-1])


@pytest.fixture(scope="module")
def stack_model(demo_subset):
    return md.Stack().fit(demo_subset, ranker="ridge")


def test_stack_explanation_names_its_members(stack_model):
    assert set(stack_model.explain(1, 3).base_terms) >= {"fused", "fused by user", "baseline", "mf", "time"}


def test_stack_predicts_anonymous_user_close_to_stored_user(stack_model):
    expected = stack_model.recommend(7)["prediction"].to_list()
    anonymous_list = stack_model.recommend_for(stack_model.ratings_of(7))
    assert anonymous_list["prediction"].to_list() == pytest.approx(expected, abs=0.25)


def test_stack_omits_user_based_member_when_too_expensive(monkeypatch, caplog):
    monkeypatch.setattr(training, "_AFFORDABLE_PAIRS", 0)
    model = md.Stack().fit(make_synthetic_ratings(900, 12, 3000))
    assert "fused by user" not in model.explain(1, 3).base_terms
    assert "leaves out fused by user" in caplog.text
