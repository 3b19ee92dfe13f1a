"""Sorting rows into an event log."""

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import mdistance as md
from tests.tables import generate_logs


@given(rows=generate_logs())
def test_build_event_log_is_independent_of_row_order(rows):
    assert md.read_ratings(rows[::-1]).events().equals(md.read_ratings(rows).events())


@pytest.mark.parametrize("has_times", [False, True], ids=["untimed", "timed"])
@pytest.mark.parametrize("id_dtype", [pl.Int64, pl.UInt16, pl.String])
@given(seed=st.integers(0, 2**32), has_repeats=st.booleans())
@settings(max_examples=10)
def test_counting_sort_equals_comparison_sort(has_times, id_dtype, seed, has_repeats):
    row_count = 900
    random = np.random.default_rng(seed)
    cells = random.choice(30 * 200, row_count, replace=has_repeats)
    columns = {"user": 3 * (cells // 200) + 5, "item": 2 * (cells % 200), "rating": random.integers(1, 6, row_count)}
    if has_times:
        columns["time"] = 10**9 + random.integers(0, 9999, row_count)
    frame = pl.DataFrame(columns).cast({"user": id_dtype, "item": id_dtype})
    expected = md.read_ratings(frame)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("mdistance.data.encoding._MIN_ROWS_FOR_KERNELS", 1)
        patch.setattr("mdistance.data.encoding._MIN_ROWS_TO_IMPORT_NUMBA", 1)
        if not has_repeats:  # Falling back to the comparison sort must then fail.
            patch.delattr("mdistance.data.build.sort_keys")
        actual = md.read_ratings(frame)
    assert actual.events().equals(expected.events())
    assert actual.reading.skipped == expected.reading.skipped
