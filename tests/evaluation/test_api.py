"""`evaluate`, `leave_one_out` and `score`, against models that are fitted directly."""

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import mdistance as md
from tests.evaluation.helpers import GLOBAL_MEAN, predict_test_set
from tests.tables import EXACT_ALGORITHMS

parametrize_algorithms = pytest.mark.parametrize(
    "algorithm", [algorithm_class() for algorithm_class in EXACT_ALGORITHMS.values()], ids=list(EXACT_ALGORITHMS)
)


@parametrize_algorithms
def test_evaluate_on_folds_equals_split_and_score(algorithm, demo):
    row = md.evaluate(demo, algorithm, folds=3, seed=4).row(0, named=True)
    fold_predictions = [predict_test_set(algorithm, *fold) for fold in md.split(demo, 3, seed=4)]
    pooled = md.score(pl.concat(fold_predictions)).row(0, named=True)
    fold_rmses = [md.score(predictions)["rmse"][0] for predictions in fold_predictions]
    assert {name: row[name] for name in pooled} == pytest.approx(pooled, abs=1e-9)
    assert row["rmse_std"] == pytest.approx(np.std(fold_rmses, ddof=1))
    assert row["n"] == len(demo)
    assert row["protocol"] == "3 folds (seed 4)"


@parametrize_algorithms
def test_leave_one_out_sample_equals_full_run(algorithm, demo):
    sample = md.leave_one_out(demo, algorithm, sample=300, seed=2)
    expected = md.leave_one_out(demo, algorithm).join(sample, ["user", "item"], "semi", maintain_order="left")
    assert_frame_equal(sample, expected, abs_tol=1e-9)


@parametrize_algorithms
def test_evaluate_sample_equals_leave_one_out_sample(algorithm, demo):
    sample = md.leave_one_out(demo, algorithm, sample=300, seed=2)
    row = md.evaluate(demo, algorithm, sample=300, seed=2).row(0, named=True)
    assert row["n"] == 300
    assert row["mae"] == pytest.approx(md.score(sample)["mae"][0])
    assert "sample" in row["protocol"]


def test_evaluate_per_user_errors_pool_to_the_total(demo):
    models = ["mbr", GLOBAL_MEAN]
    by_model = md.evaluate(demo, models, per_user=True).group_by("model", maintain_order=True)
    pooled = by_model.agg((pl.col("mae") * pl.col("n")).sum() / pl.sum("n"))
    assert pooled["mae"].to_list() == pytest.approx(md.evaluate(demo, models)["mae"].to_list())


@pytest.mark.parametrize("options", [{}, {"sample": 10**6}], ids=["matrix rows", "queries"])
@pytest.mark.parametrize("side", ["user", "item"])
def test_compare_groups_errors_by_activity(demo, side, options):
    training_count = pl.len().over(side) - 1
    predictions = md.leave_one_out(demo, "knn").filter(training_count.is_between(5, 19))
    band = md.compare(demo, "knn", **options).activity.filter(side=side, ratings="5-19")
    assert band.select("mae", "rmse", "n").row(0) == pytest.approx(md.score(predictions).row(0)[:3])


@pytest.mark.parametrize(
    ("build_model", "message"),
    [
        (lambda: md.MBR(raduis=0.3), "radius, by, fallback"),
        (lambda: md.MBR(radius=0), "positive"),
        (lambda: md.MBR(radius=float("nan")), "positive"),
        (lambda: md.KNN(k=0), "whole number"),
        (lambda: md.KNN(k=2.5), "whole number"),
        (lambda: md.KNN(metric="euclid"), "manhattan, msd"),
        (lambda: md.sweep("mbr", k=[1]), "setting of knn, cknn, fused"),
        (lambda: "mrb", "baseline, mbr"),
        (lambda: md.MBR, r"md.MBR\(\)"),
    ],
)
def test_evaluate_rejects_invalid_model(demo, build_model, message):
    with pytest.raises(md.MDistanceError, match=message):
        md.evaluate(demo, build_model())


@pytest.mark.parametrize(
    ("predictions", "message"),
    [({"rating": [1, 2], "prediction": [1, None]}, "Row 2"), (pl.DataFrame({"rating": [1]}), "columns")],
)
def test_score_rejects_incomplete_table(predictions, message):
    with pytest.raises(md.DataError, match=message):
        md.score(predictions)
