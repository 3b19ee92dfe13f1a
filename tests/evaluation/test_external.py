"""External models and precomputed results."""

import polars as pl
import pytest
from polars.testing import assert_frame_equal

import mdistance as md
from mdistance.evaluation.ranking_metrics import RANKING_METRICS
from tests.evaluation.helpers import GLOBAL_MEAN


def predict_with_mbr(train, pairs):
    return md.MBR().fit(train).predict(pairs["user"], pairs["item"])


def recommend_with_ridge(train, users, n, repeats):
    """The rows are shuffled, so that only the column `rank` gives their order."""
    return md.Ridge().fit(train).recommend(users, n, repeats=repeats).sample(fraction=1, shuffle=True, seed=0)


EXTERNAL_MBR = md.External("copy", predict=predict_with_mbr)
EXTERNAL_RIDGE = md.External("copy", recommend=recommend_with_ridge)


@pytest.fixture(scope="module")
def accuracy_table(demo):
    return md.compare(demo, ["mbr", EXTERNAL_MBR, GLOBAL_MEAN]).table


def test_external_predictor_scores_like_the_built_in_model(accuracy_table):
    assert accuracy_table["model"].to_list() == ["mbr", "copy", "the mean"]
    built_in_rmse, external_rmse, mean_rmse = accuracy_table["rmse"]
    assert external_rmse == pytest.approx(built_in_rmse)
    assert mean_rmse > built_in_rmse


def test_external_predictor_forces_folds_for_every_row(accuracy_table):
    assert set(accuracy_table["protocol"]) == {"5 folds (seed 0)"}


def test_external_ranker_scores_like_the_built_in_ranker(shop):
    ratings = md.read_ratings(shop.events())
    table = md.evaluate(ratings, ["ridge", EXTERNAL_RIDGE], top=[3, 10], repeats="never,allow,only")
    columns = [*RANKING_METRICS, "top", "lists"]
    assert_frame_equal(table.filter(ranker="copy").select(columns), table.filter(ranker="ridge").select(columns))
    assert table.filter(ranker="copy").select("duplicates", "owned", "short").to_numpy().max() == 0


def score_defective_lists():
    """User 1's list repeats an item, user 2's has a training item, user 3's is short, and user 5 has none."""
    train = {"user": [1, 2, 3, 4, 4, 4, 4, 5], "item": list("aaabcdea")}
    test = {"user": [1, 2, 3, 5], "item": list("bbbb")}
    return md.score_lists({1: list("bbb"), 2: list("abc"), 3: ["b"]}, test, 3, train)


def test_score_lists_counts_defective_lists():
    assert score_defective_lists().select("duplicates", "owned", "short", "lists").rows() == [(1, 1, 2, 4)]


def test_score_lists_counts_defective_entries_as_misses():
    assert score_defective_lists().select("precision", "mrr").row(0) == pytest.approx((1 / 4, 2.5 / 4))


def test_score_lists_warns_about_defective_lists(caplog):
    score_defective_lists()
    assert "1 hold an item twice, 1 hold a training item, 2 are too short" in caplog.text


def test_score_lists_rejects_lists_of_unknown_users():
    with pytest.raises(md.DataError, match="no list for any"):
        md.score_lists({"u1": [1]}, {"user": [1], "item": [1]})


def test_external_rejects_a_built_in_name():
    with pytest.raises(md.SettingError, match="name of a built-in row"):
        md.External("knn", predict=len)


def test_external_requires_a_function():
    with pytest.raises(md.SettingError, match="needs a function"):
        md.External("x")


@pytest.mark.parametrize(
    ("predict", "message"),
    [
        (lambda train, pairs: [3], "1 predictions for 4,103 pairs"),
        (lambda train, pairs: [None] * len(pairs), "no prediction for user"),
    ],
    ids=["too few", "null"],
)
def test_evaluate_rejects_incomplete_external_predictions(demo, predict, message):
    with pytest.raises(md.DataError, match=message):
        md.evaluate(demo, md.External("x", predict=predict))


@pytest.mark.parametrize(
    ("models", "top", "message"),
    [
        ([GLOBAL_MEAN, md.External("the mean", predict=len)], None, "Two external models"),
        (EXTERNAL_RIDGE, None, "Add top=10"),
        (["ridge", GLOBAL_MEAN], 5, "predicts ratings"),
    ],
    ids=["duplicate name", "ranker without top", "predictor with top"],
)
def test_evaluate_rejects_external_model_without_a_row(demo, models, top, message):
    with pytest.raises(md.SettingError, match=message):
        md.evaluate(demo, models, top=top)


@pytest.mark.parametrize("dtype", [pl.String, pl.Int32, pl.Float64])
def test_external_model_receives_ids_in_the_type_of_the_frame(demo, dtype):
    received_dtypes = set()

    def predict(train, pairs):
        received_dtypes.update([train["user"].dtype, pairs["user"].dtype])
        return pairs.with_columns(prediction=3.0)

    def recommend(train, users, n):
        received_dtypes.add(users.dtype)
        return pl.DataFrame({"user": users, "rank": 1, "item": train["item"][0]})

    frame = demo.events().cast({"user": dtype})
    md.compare(frame, md.External("mine", predict=predict, recommend=recommend), last=1, top=1)
    assert received_dtypes == {dtype()}
