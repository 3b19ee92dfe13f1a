"""The scikit-learn estimator."""

import numpy as np
import pytest
from sklearn.model_selection import GridSearchCV, PredefinedSplit, cross_val_score

import mdistance as md
from mdistance.sklearn import Regressor

RADII = [0.1, 0.6]


@pytest.fixture(scope="module")
def frame(demo):
    return demo.to_frame()


@pytest.fixture(scope="module")
def cv_options(frame):
    """The folds that `md.evaluate(folds=3)` uses, and MAE as the score."""
    folds = PredefinedSplit(np.random.default_rng(0).permutation(len(frame)) % 3)
    return {"cv": folds, "scoring": "neg_mean_absolute_error"}


@pytest.fixture(scope="module")
def expected_maes(demo):
    return md.evaluate(demo, md.sweep("mbr", radius=RADII), folds=3)["mae"].to_list()


@pytest.mark.parametrize(
    "convert_pairs",
    [
        lambda pairs: pairs.to_numpy(),
        lambda pairs: pairs.to_pandas()[["item", "user"]],
        lambda pairs: pairs.rename({"user": "a", "item": "b"}),
    ],
    ids=["numpy", "pandas in reverse order", "polars with other names"],
)
def test_cross_val_score_equals_evaluate(frame, cv_options, expected_maes, convert_pairs):
    pairs = convert_pairs(frame.select("user", "item"))
    scores = cross_val_score(Regressor(md.MBR(RADII[0]), (1, 5)), pairs, frame["rating"], **cv_options)
    assert -scores.mean() == pytest.approx(expected_maes[0])


def test_grid_search_equals_sweep(frame, cv_options, expected_maes):
    search = GridSearchCV(Regressor("mbr", (1, 5)), {"algorithm__radius": RADII}, **cv_options)
    search.fit(frame.select("user", "item"), frame["rating"])
    assert -search.cv_results_["mean_test_score"] == pytest.approx(expected_maes)
    assert search.best_estimator_.model_.algorithm == md.MBR(0.6)


@pytest.fixture(params=[["user", "item"], ["who", "what"]], ids=["role names", "other names"])
def column_names(request):
    return request.param


@pytest.fixture
def renamed_frame(frame, column_names):
    return frame.to_pandas().rename(columns=dict(zip(["user", "item"], column_names, strict=True)))


@pytest.fixture
def regressor(renamed_frame, column_names):
    return Regressor("mbr").fit(renamed_frame[column_names], renamed_frame["rating"])


def test_fit_records_feature_names(regressor, column_names):
    assert regressor.feature_names_in_.tolist() == column_names


def test_predict_finds_columns_by_their_names_in_fit(regressor, renamed_frame, column_names):
    expected = regressor.predict(renamed_frame[column_names].to_numpy())
    assert regressor.predict(renamed_frame[column_names[::-1]]).tolist() == expected.tolist()


def test_predict_rejects_other_column_names(regressor, renamed_frame):
    with pytest.raises(md.DataError, match="as it had in fit"):
        regressor.predict(renamed_frame[["rating", "time"]])
