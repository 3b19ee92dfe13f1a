"""The reference time ignores outlier timestamps, but not ordinary gaps."""

import numpy as np
import pytest

from mdistance.data.events import MISSING
from mdistance.data.reference_time import compute_reference_time
from tests.tables import DAY, START


@pytest.mark.parametrize(
    "outliers",
    [[], [4e9], [0], [1.9e9, 1.9e9 + 5, 2e9], [MISSING] * 500],
    ids=["none", "far future", "far past", "several", "undated"],
)
def test_reference_time_ignores_outliers(outliers):
    times = START + DAY * np.arange(0, 100, 0.5)
    assert compute_reference_time(np.append(outliers, times)) == times[-1]


@pytest.mark.parametrize("days", [np.append(np.arange(100), 160), 200.0 * np.arange(30)], ids=["holiday", "sparse log"])
def test_reference_time_includes_event_after_ordinary_gap(days):
    assert compute_reference_time(START + DAY * days) == START + DAY * days[-1]
