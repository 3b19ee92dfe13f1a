"""Predicted ratings, their fallbacks, and the cache behind single predictions."""

import numpy as np
import polars as pl
import pytest

import mdistance as md
from mdistance.model.model import get_runtime
from mdistance.neighborhood import write_log
from tests.model.helpers import assert_frames_close
from tests.tables import CACHED_ROW, force_query_strategy, make_synthetic_ratings


@pytest.fixture
def small_model():
    return md.Fused().fit([(900, 1, 4), (5, 1, 2), (5, 2, 3), (900, 2, 5)])


def get_row_cache(model):
    return get_runtime(model).read_state(lambda state: state.predictor.get_value().engine.cache)


@pytest.mark.parametrize(("user", "item"), [("900", " 1"), (900.0, np.int8(1))])
def test_predict_one_equals_predict_for_any_spelling_of_ids(small_model, user, item):
    assert small_model.predict_one(user, item) == small_model.predict(["900"], [1]).row(0)


@pytest.mark.parametrize("algorithm", ["mbr", "baseline"])
@pytest.mark.parametrize(("user", "item"), [(1, 3), (1, 9999), (9999, 3), (9999, 9999)])
def test_predict_one_reports_the_same_fallback_as_predict(demo, algorithm, user, item):
    model = md.Model(algorithm, demo)
    assert model.predict_one(user, item)[3:] == model.predict(user, item).row(0)[3:]


def test_predict_one_marks_unknown_user(small_model):
    assert small_model.predict_one(0, 1).fallback == "unknown user"


def test_predict_marks_unknown_item(small_model):
    rows = small_model.predict(5, [2, 77, 1]).select("item", "fallback").rows()
    assert rows == [(2, None), (77, "unknown item"), (1, None)]


def test_predict_distinguishes_id_with_leading_zero(small_model):
    users = pl.Series(["900", "0900"] * 200)
    assert small_model.predict(users, 1)["fallback"].to_list() == [None, "unknown user"] * 200


def test_predict_returns_all_columns_for_no_pairs(small_model):
    assert small_model.predict([], []).columns == ["user", "item", "prediction", "neighbors", "fallback"]


def test_predict_rejects_different_lengths(small_model):
    with pytest.raises(md.DataError, match="2 users but 3 items"):
        small_model.predict([1, 2], [1, 2, 3])


@pytest.mark.parametrize("at", ["soon", ["2024-01-01"], ["2024-01-01", "soon"]])
def test_predict_attributes_invalid_time_to_at(small_model, at):
    with pytest.raises(md.MDistanceError) as error:
        small_model.predict(5, [1, 2], at=at)
    assert error.value.parameter == "at"


def test_cache_stores_only_items_that_are_queried_again_between_writes():
    model = md.Fused().fit(make_synthetic_ratings(3000, 100, 200_000))
    cache = get_row_cache(model)
    for rating in 1, 2, 3:
        model.predict_one(1, 0)
        model.rate([(user, 1, rating) for user in range(3000)])
    assert len(cache.rows) == 0

    for _ in range(3):
        model.predict_one(1, 0)
    assert len(cache.rows) > 0


@force_query_strategy(CACHED_ROW)
def test_cache_respects_its_memory_limit(model):
    model.cache_bytes = 50_000
    items = range(1, 241)
    expected = model.predict([1] * len(items), items)["prediction"].to_list()
    for _ in range(2):
        assert [model.predict_one(1, item).prediction for item in items] == pytest.approx(expected)
    assert 0 < get_row_cache(model).rows.nbytes <= 50_000


@pytest.mark.parametrize(
    ("max_rows", "max_entries"),
    [
        pytest.param(8, 10**5, id="few rows"),
        pytest.param(64, 700, id="few entries", marks=pytest.mark.slow),
        pytest.param(64, 100, id="rows too long", marks=pytest.mark.slow),
    ],
)
@force_query_strategy(CACHED_ROW)
def test_cache_reflects_writes_when_write_log_wraps(model, max_rows, max_entries, monkeypatch):
    monkeypatch.setattr(write_log, "MAX_LOG_ROWS", max_rows)
    monkeypatch.setattr(write_log, "MAX_LOG_ENTRIES", max_entries)
    popular_items = md.cluster(model.ratings).top_k(8, by="count")["item"].to_list()
    writes = zip(*make_synthetic_ratings(30, 8, 300).values(), strict=True)
    for step, (user, item_index, rating) in enumerate(writes):
        if step % 4:
            model.rate([(user, popular_items[item_index], rating)])
        else:
            model.unrate([(user, popular_items[item_index])])
        items = popular_items[: 1 + step * step % 8]
        assert_frames_close(model.predict(1, items), md.Fused().fit(model.ratings).predict(1, items))
