"""User-defined rating predictors, written against the public interface alone."""

import pickle

import numpy as np
import pytest
import scipy.sparse
import scipy.sparse.linalg

import mdistance as md
from mdistance.algorithms import ALGORITHMS
from mdistance.algorithms.plugin import engine
from tests.algorithms.helpers import SAMPLE_ITEMS, SAMPLE_USERS, assert_frames_close, match_approximately

ROWS = [(1, 10, 5), (1, 20, 3), (2, 10, 4), (2, 30, 1), (3, 20, 2), (3, 30, 0), (3, 40, 5)]


def subtract_item_means(ratings, item_means):
    residuals = ratings.copy()
    residuals.data -= item_means[residuals.indices]
    return residuals


class ResidualSVD(md.RatingPredictor):
    """Damped item means, plus a truncated SVD of the residuals."""

    name = "test-svd"
    rank: int = md.parameter(5, help="Number of singular vectors.", minimum=1)

    def get_search_space(self, scale):
        return {"rank": (2, 5, 10)}

    def fit_parameters(self, data: md.TrainingData) -> dict[str, np.ndarray]:
        ratings = data.ratings
        counts = np.bincount(ratings.indices, minlength=ratings.shape[1])
        item_means = (ratings.sum(axis=0) + 5 * ratings.data.mean()) / (counts + 5)
        residuals = subtract_item_means(ratings, item_means)
        item_factors = scipy.sparse.linalg.svds(residuals, self.rank, random_state=0)[2].T
        return {"item_means": item_means, "item_factors": item_factors}

    def predict_ratings(self, parameters, queries: md.RatingQueries) -> np.ndarray:
        item_means, item_factors = parameters["item_means"], parameters["item_factors"]
        user_factors = subtract_item_means(queries.ratings, item_means) @ item_factors
        return item_means[queries.items] + (user_factors[queries.rows] * item_factors[queries.items]).sum(axis=1)


class ItemIdEcho(md.RatingPredictor):
    """Predicts a tenth of the item's id, which reveals any misalignment of columns."""

    name = "test-echo"

    def fit_parameters(self, data):
        return {"diagonal": scipy.sparse.diags_array(data.item_ids.to_numpy() / 10).tocsr()}

    def predict_ratings(self, parameters, queries):
        return parameters["diagonal"].diagonal()[queries.items]


@pytest.fixture(autouse=True)
def register_plugins(monkeypatch):
    for plugin_class in ResidualSVD, ItemIdEcho:
        monkeypatch.setitem(ALGORITHMS, plugin_class.name, plugin_class)


def fit_small_model(algorithm):
    return algorithm.fit(md.read_ratings(ROWS, scale=(0, 5)), ranker="popularity")


def make_plugin(predict_ratings, fit_parameters=lambda data: {}):
    class Plugin(md.RatingPredictor):
        name = "test-plugin"

        def fit_parameters(self, data):
            return fit_parameters(data)

        def predict_ratings(self, parameters, queries):
            return predict_ratings(queries)

    return Plugin()


@pytest.fixture(scope="module")
def svd_model(demo_subset):
    """Tests share it, so they must not modify it."""
    return ResidualSVD().fit(demo_subset, ranker="prediction")


# Predictions


def test_plugin_predictions_equal_dense_formula(svd_model, demo_subset):
    data = md.TrainingData.from_ratings(demo_subset)
    parameters = ResidualSVD().fit_parameters(data)
    residuals = subtract_item_means(data.ratings, parameters["item_means"]).toarray()
    expected = parameters["item_means"] + residuals @ parameters["item_factors"] @ parameters["item_factors"].T
    rows, columns = np.indices(expected.shape).reshape(2, -1)
    predictions = svd_model.predict(data.user_ids.gather(rows), data.item_ids.gather(columns))["prediction"]
    np.testing.assert_allclose(predictions, expected.ravel().clip(*demo_subset.scale), rtol=0, atol=1e-9)


def test_plugin_online_prediction_equals_batch(svd_model):
    for user, item, prediction, neighbor_count, fallback in svd_model.predict(SAMPLE_USERS, SAMPLE_ITEMS).rows()[::20]:
        assert svd_model.predict_one(user, item)[2:] == (match_approximately(prediction), neighbor_count, fallback)


@pytest.mark.parametrize(("limit_name", "limit"), [("_MAX_BATCH_QUERIES", 5), ("_MAX_BATCH_CELLS", 1)])
def test_plugin_predictions_are_independent_of_batch_size(svd_model, monkeypatch, limit_name, limit):
    expected = svd_model.predict(SAMPLE_USERS, SAMPLE_ITEMS)
    monkeypatch.setattr(engine, limit_name, limit)
    assert_frames_close(svd_model.predict(SAMPLE_USERS, SAMPLE_ITEMS), expected)


def test_plugin_predicts_anonymous_user_like_stored_user(svd_model):
    anonymous_list = svd_model.recommend_for(svd_model.ratings_of(7))
    assert_frames_close(anonymous_list.drop("user"), svd_model.recommend(7).drop("user"))


@pytest.mark.parametrize("user", [7, "unknown"])
def test_plugin_explanation_sums_to_prediction(svd_model, user):
    explanation = svd_model.explain(user, 3)
    assert sum(explanation.base_terms.values()) == match_approximately(explanation.prediction)


def test_plugin_receives_zero_rating_as_stored_entry():
    model = fit_small_model(make_plugin(lambda queries: np.diff(queries.ratings.indptr)[queries.rows]))
    assert model.predict([3, "unknown", 1], 10)["prediction"].gather([0, 2]).to_list() == [3, 2]


@pytest.mark.parametrize(("value", "expected"), [(99, 5), (-np.inf, 0)])
def test_plugin_prediction_is_clipped_to_scale(value, expected):
    model = fit_small_model(make_plugin(lambda queries: np.full(len(queries), value)))
    assert model.predict_one(1, 30).prediction == expected


# The fallback


@pytest.mark.parametrize(
    ("user", "item"),
    [("unknown", 10), (1, "unknown"), (1, 5), ("only new items", 10), (1, 40)],
    ids=["unknown user", "unknown item", "new item", "user with only new items", "removed item"],
)
def test_plugin_falls_back_to_baseline(user, item):
    model = fit_small_model(ItemIdEcho())
    model.predict_one(1, 30)
    model.rate([("only new items", 5, 4)])
    model.unrate([(3, 40)])
    expected = fit_small_model(md.Baseline())
    expected.rate([("only new items", 5, 4)])
    expected.unrate([(3, 40)])
    assert_frames_close(model.predict(user, item), expected.predict(user, item))


def test_plugin_nan_falls_back_to_baseline():
    model = fit_small_model(make_plugin(lambda queries: np.full(len(queries), np.nan)))
    assert_frames_close(model.predict(1, [30, 40]), fit_small_model(md.Baseline()).predict(1, [30, 40]))


def test_plugin_is_not_trained_on_empty_ratings():
    model = fit_small_model(ResidualSVD(rank=1))
    model.unrate([(user, item) for user, item, _ in ROWS])
    model.refresh()
    assert model.predict_one(1, 10).prediction == 2.5


# Updates and saving


def test_plugin_uses_new_ratings_without_refresh(demo_subset):
    model = ResidualSVD().fit(demo_subset)
    expected = model.predict(7, range(1, 30))["prediction"].to_list()
    model.rate([("copy", item, rating) for item, rating in model.ratings_of(7).items()])
    assert model.predict("copy", range(1, 30))["prediction"].to_list() == match_approximately(expected)


def test_plugin_learns_new_item_on_refresh():
    model = fit_small_model(ItemIdEcho())
    model.predict_one(1, 30)
    model.rate([(2, 15, 4)])
    model.refresh()
    assert model.predict_one(1, 15).prediction == 1.5


def test_loaded_plugin_equals_saved_plugin(svd_model, tmp_path):
    svd_model.save(tmp_path / "model")
    loaded_model = md.load(tmp_path / "model")
    assert loaded_model.algorithm == svd_model.algorithm
    assert_frames_close(loaded_model.predict(SAMPLE_USERS, SAMPLE_ITEMS), svd_model.predict(SAMPLE_USERS, SAMPLE_ITEMS))


def test_loaded_plugin_keeps_its_columns_after_items_change(tmp_path):
    model = fit_small_model(ItemIdEcho())
    model.predict_one(1, 30)
    model.rate([(1, 5, 4), (1, 6, 4)])
    model.unrate([(1, 20), (3, 20)])
    model.save(tmp_path / "model")
    for restored_model in md.load(tmp_path / "model"), pickle.loads(pickle.dumps(model)):
        assert restored_model.predict(2, [10, 30, 40])["prediction"].to_list() == [1, 3, 4]
        assert_frames_close(restored_model.predict(2, [5, 6, 20]), model.predict(2, [5, 6, 20]))


# Evaluation


def test_evaluate_scores_plugin_on_test_set(demo_subset):
    frame = demo_subset.to_frame().sample(fraction=1, shuffle=True, seed=0)
    train = md.read_ratings(frame[500:], scale=demo_subset.scale)
    test = frame[:500]
    errors = ResidualSVD().fit(train).predict(test["user"], test["item"])["prediction"] - test["rating"]
    assert md.evaluate(train, "test-svd", test=test)["mae"][0] == match_approximately(errors.abs().mean())


def test_evaluate_never_shows_plugin_a_test_rating():
    """In this table every user has rated every item, so a visible test rating would be a stored entry."""
    rows = [(user, item, 1 + (user + item) % 5) for user in range(12) for item in range(12)]
    visible_ratings = []

    def record_visible_ratings(queries):
        visible_ratings.extend(queries.ratings.toarray()[queries.rows, queries.items])
        return np.full(len(queries), 3)

    md.evaluate(rows, make_plugin(record_visible_ratings))
    assert visible_ratings == [0] * len(rows)


def test_leave_one_out_rejects_plugin():
    with pytest.raises(md.SettingError, match="no exact leave-one-out"):
        md.leave_one_out(ROWS, ItemIdEcho())


def test_tune_searches_plugin_settings(demo_subset):
    candidates = md.sweep(ResidualSVD(), rank=[2, 5, 10])
    best_index = md.evaluate(demo_subset, candidates, folds=5)["rmse"].arg_min()
    assert md.tune(demo_subset, ResidualSVD()) == candidates[best_index]


# Invalid plug-ins


@pytest.mark.parametrize(
    ("result", "message"),
    [
        (np.zeros((2, 1)), r"returned shape \(2, 1\).*shape \(2,\)"),
        (3.0, r"returned shape \(\)"),
        (None, "must return real numbers, not NoneType"),
        (np.zeros(2, complex), "must return real numbers, not complex128"),
    ],
    ids=["column", "scalar", "none", "complex"],
)
def test_plugin_with_invalid_predictions_is_rejected(result, message):
    with pytest.raises(md.SettingError, match=message):
        fit_small_model(make_plugin(lambda queries: result)).predict(1, [30, 40])


def test_plugin_with_object_parameter_is_rejected():
    plugin = make_plugin(lambda queries: queries.items, fit_parameters=lambda data: {"estimator": object()})
    with pytest.raises(md.SettingError, match="returned object for 'estimator'"):
        fit_small_model(plugin).predict_one(1, 30)


def test_plugin_without_predict_ratings_is_rejected():
    class Incomplete(md.RatingPredictor):
        name = "test-incomplete"

    with pytest.raises(md.SettingError, match="Incomplete must define predict_ratings"):
        fit_small_model(Incomplete()).predict_one(1, 30)
