"""Intervals and p-values, against a bootstrap and SciPy's paired t-test."""

import numpy as np
import polars as pl
import pytest
import scipy.stats

import mdistance as md
from tests.evaluation.helpers import drop_cold_start_rows

RANKING_OPTIONS = {"top": 10, "rank_by": "ridge,item-knn,rp3beta,trending"}
REFERENCE = "item-knn"


def compute_bootstrap_rmses(ratings, model_name, user_samples):
    """Return the leave-one-out RMSE over each row of `user_samples`, which holds user indices."""
    squared_error = (pl.col("rating") - pl.col("prediction")) ** 2
    by_user = md.leave_one_out(ratings, model_name).group_by("user").agg(error=squared_error.sum(), count=pl.len())
    errors, counts = by_user.sort("user").select("error", "count").to_numpy().T
    return np.sqrt(errors[user_samples].sum(axis=1) / counts[user_samples].sum(axis=1))


def test_rmse_interval_agrees_with_a_bootstrap_over_users(demo):
    table = md.compare(demo, ["mbr", "fused"]).table
    user_samples = np.random.default_rng(9).integers(demo.n_users, size=(4000, demo.n_users))
    mbr_rmses = compute_bootstrap_rmses(demo, "mbr", user_samples)
    fused_rmses = compute_bootstrap_rmses(demo, "fused", user_samples)
    expected = np.quantile(mbr_rmses - fused_rmses, [0.025, 0.975])
    assert table.select("rmse_diff_low", "rmse_diff_high").row(0) == pytest.approx(expected, abs=7e-4)


def test_rmse_difference_is_from_the_best_model(demo):
    table = md.compare(demo, ["mbr", "fused"]).table
    assert table["rmse_diff"].to_list() == pytest.approx([table["rmse"][0] - table["rmse"][1], 0])


@pytest.fixture(scope="module")
def ranking_table(shop):
    return drop_cold_start_rows(md.evaluate(shop, reference=REFERENCE, **RANKING_OPTIONS))


@pytest.fixture(scope="module")
def user_ndcgs(shop, ranking_table):
    """Each user's nDCG, by ranker."""
    per_user = md.evaluate(shop, per_user=True, **RANKING_OPTIONS)
    return {name: per_user.filter(ranker=name)["ndcg"] for name in ranking_table["ranker"]}


@pytest.fixture(scope="module")
def t_tests(user_ndcgs):
    return [scipy.stats.ttest_rel(user_ndcgs[name], user_ndcgs[REFERENCE]) for name in user_ndcgs if name != REFERENCE]


def test_ndcg_is_the_mean_over_users(ranking_table, user_ndcgs):
    assert ranking_table["ndcg"].to_list() == pytest.approx([values.mean() for values in user_ndcgs.values()])


def test_ndcg_p_values_are_holm_corrected_paired_t_tests(ranking_table, t_tests):
    p_values = sorted(t_test.pvalue for t_test in t_tests)
    expected = np.minimum(np.maximum.accumulate(np.multiply(p_values, [3, 2, 1])), 1)
    assert sorted(ranking_table.filter(pl.col("ranker") != REFERENCE)["ndcg_p"]) == pytest.approx(expected)


def test_ndcg_intervals_equal_those_of_the_paired_t_test(ranking_table, t_tests):
    intervals = ranking_table.filter(pl.col("ranker") != REFERENCE).select("ndcg_diff_low", "ndcg_diff_high")
    assert intervals.to_numpy() == pytest.approx(np.array([t_test.confidence_interval() for t_test in t_tests]))
