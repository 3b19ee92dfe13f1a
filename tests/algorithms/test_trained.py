"""The contract of every registered algorithm that needs training."""

import pickle

import numpy as np
import pytest
from hypothesis import given, settings

import mdistance as md
from mdistance.algorithms import ALGORITHMS
from tests.algorithms.helpers import (
    SAMPLE_ITEMS,
    SAMPLE_USERS,
    assert_frames_close,
    match_approximately,
    predict_query_pairs,
)
from tests.tables import EXACT_ALGORITHMS, generate_rating_tables, make_synthetic_ratings, read_rating_table

TRAINED_ALGORITHMS = {name: algorithm for name, algorithm in ALGORITHMS.items() if name not in EXACT_ALGORITHMS}
EDITED_USERS = [*SAMPLE_USERS.tolist(), "generous", 50]
EDITED_ITEMS = [*SAMPLE_ITEMS.tolist(), "top-rated", "low-rated"]
CONSTANT_ROWS = [(user, item, 4) for user in range(5) for item in range(5)]


@pytest.fixture(scope="module", params=TRAINED_ALGORITHMS.values(), ids=list(TRAINED_ALGORITHMS))
def algorithm_class(request):
    return request.param


def fit_and_edit_model(algorithm_class, ratings):
    """Return a model that, after training, has gained two users and two items and lost one item."""
    model = algorithm_class().fit(ratings)
    model.predict(SAMPLE_USERS, SAMPLE_ITEMS)
    model.rate([(user, item, rating) for user, rating in (("generous", 5), ("strict", 1)) for item in range(1, 12)])
    model.rate([(user, item, rating) for item, rating in (("top-rated", 5), ("low-rated", 1)) for user in range(1, 15)])
    model.unrate([(user, 3) for user in range(130)])
    return model


@pytest.fixture(scope="module")
def edited_model(algorithm_class, demo_subset):
    """Tests share it, so they must not modify it."""
    return fit_and_edit_model(algorithm_class, demo_subset)


def predict_from_shuffled_rows(algorithm, frame, thread_count):
    md.set_threads(thread_count)
    return algorithm.fit(frame.sample(fraction=1, shuffle=True, seed=thread_count)).predict(SAMPLE_USERS, SAMPLE_ITEMS)


@pytest.mark.slow
def test_training_is_independent_of_row_order_and_thread_count(algorithm_class):
    frame = md.read_ratings(make_synthetic_ratings(1500, 250, 45_000)).to_frame()
    expected = predict_from_shuffled_rows(algorithm_class(), frame, thread_count=1)
    assert_frames_close(predict_from_shuffled_rows(algorithm_class(), frame, thread_count=3), expected)


def test_training_depends_on_seed(algorithm_class):
    ratings = md.read_ratings(make_synthetic_ratings(130, 250, 2000))
    first, second = (algorithm_class(seed=seed).fit(ratings).predict(SAMPLE_USERS, SAMPLE_ITEMS) for seed in (0, 1))
    assert not np.allclose(first["prediction"], second["prediction"])


def test_new_user_is_folded_in_without_refresh(edited_model):
    assert edited_model.predict_one("generous", 20).prediction > edited_model.predict_one("strict", 20).prediction + 1


def test_new_item_is_folded_in_without_refresh(edited_model):
    top_rated, low_rated = edited_model.predict(50, ["top-rated", "low-rated"])["prediction"]
    assert top_rated > low_rated + 1


def test_loaded_model_equals_edited_model(edited_model, tmp_path):
    edited_model.save(tmp_path / "model")
    expected = edited_model.predict(EDITED_USERS, EDITED_ITEMS)
    for restored_model in md.load(tmp_path / "model"), pickle.loads(pickle.dumps(edited_model)):
        assert restored_model.algorithm == edited_model.algorithm
        assert_frames_close(restored_model.predict(EDITED_USERS, EDITED_ITEMS), expected)


def test_refreshed_model_equals_fresh_fit(algorithm_class, demo_subset):
    model = fit_and_edit_model(algorithm_class, demo_subset)
    model.refresh()
    fresh_model = algorithm_class().fit(model.ratings)
    assert_frames_close(model.predict(EDITED_USERS, EDITED_ITEMS), fresh_model.predict(EDITED_USERS, EDITED_ITEMS))


@given(rating_table=generate_rating_tables())
@settings(max_examples=8)
def test_explanation_sums_to_batch_prediction(algorithm_class, rating_table):
    table, (low, high), _ = rating_table
    model = algorithm_class().fit(read_rating_table(table, (low, high)))
    for user, item, prediction in predict_query_pairs(model).select("user", "item", "prediction").rows()[::3]:
        explanation = model.explain(user, item)
        assert explanation.prediction == match_approximately(prediction)
        assert min(max(sum(explanation.base_terms.values()), low), high) == match_approximately(prediction)


def test_leave_one_out_is_rejected(algorithm_class, demo_subset):
    with pytest.raises(md.SettingError, match="no exact leave-one-out"):
        md.leave_one_out(demo_subset, algorithm_class())


def test_evaluate_switches_all_models_to_five_folds(algorithm_class, caplog):
    result = md.evaluate(make_synthetic_ratings(40, 60, 800), ["mbr", algorithm_class()], sample=300)
    assert result["protocol"].str.starts_with("5 folds").all()
    assert "every row uses five folds" in caplog.text


def test_constant_ratings_predict_the_constant(algorithm_class):
    model = algorithm_class().fit(md.read_ratings(CONSTANT_ROWS, scale=(1, 5)))
    assert model.predict([0, 9], [1, 9])["prediction"].to_list() == pytest.approx([4, 4], abs=1e-4)


def test_emptied_model_predicts_midpoint_after_refresh(algorithm_class):
    model = algorithm_class().fit(md.read_ratings(CONSTANT_ROWS, scale=(1, 5)))
    model.predict_one(1, 1)
    model.unrate([(user, item) for user, item, _ in CONSTANT_ROWS])
    model.refresh()
    assert model.predict_one(1, 1).prediction == pytest.approx(3, abs=1e-4)
