import numpy as np
import pytest

import mdistance as md


@pytest.fixture(scope="module")
def sweep_table(demo):
    return md.evaluate(demo, md.sweep(["knn", "cknn"], k=[3, 9], clusters=[1, 4]))


def test_gain_is_zero_with_one_cluster(sweep_table):
    assert sweep_table.filter(clusters=1)["mae_gain"].to_list() == pytest.approx([0, 0], abs=1e-9)


def test_gain_is_relative_to_the_knn_with_the_same_settings(sweep_table):
    knn = sweep_table.filter(model="knn", k=9).row(0, named=True)
    cknn = sweep_table.filter(clusters=4, k=9).row(0, named=True)
    assert cknn["rmse_gain"] == pytest.approx(100 * (1 - cknn["rmse"] / knn["rmse"]))


@pytest.mark.parametrize("options", [{}, {"sample": 5000}], ids=["matrix rows", "queries"])
def test_gain_both_covers_only_ratings_with_neighbors(demo, options):
    models = [md.KNN(), md.CKNN(clusters=40)]
    knn_predictions, cknn_predictions = (md.leave_one_out(demo, model, **options) for model in models)
    has_neighbors = (knn_predictions["neighbors"] > 0) & (cknn_predictions["neighbors"] > 0)
    assert 0.1 < has_neighbors.mean() < 0.9
    knn_errors = np.array(md.score(knn_predictions.filter(has_neighbors)).select("mae", "rmse").row(0))
    cknn_errors = np.array(md.score(cknn_predictions.filter(has_neighbors)).select("mae", "rmse").row(0))
    gains = md.evaluate(demo, models, **options).select("mae_gain_both", "rmse_gain_both").row(1)
    assert gains == pytest.approx(100 * (1 - cknn_errors / knn_errors))
