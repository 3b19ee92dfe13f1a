"""The code paths of the totals kernel that only a large matrix reaches."""

import pytest

import mdistance as md
from tests.tables import RESTRICTED_ROW, force_query_strategy, make_synthetic_ratings


def test_prefetching_loop_equals_restricted_row():
    model = md.Fused().fit(make_synthetic_ratings(2500, 1200, 900_000))
    assert model.n_ratings > 500_000  # The size from which the kernel prefetches within a row.
    batch_predictions = model.predict(range(100), range(100))["prediction"].to_list()
    with force_query_strategy(RESTRICTED_ROW):
        online_predictions = [model.predict_one(label, label).prediction for label in range(100)]
    assert online_predictions == pytest.approx(batch_predictions, abs=1e-9, rel=0)
