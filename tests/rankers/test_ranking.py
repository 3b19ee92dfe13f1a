"""Behaviour of particular rankers, and of the engine that fits and runs them."""

from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import psutil
import pytest

import mdistance as md
from tests.tables import DAY, START

SHOP_EVENTS = [
    {"user": user, "item": item, "event": event_type, "time": START + day * DAY}
    for user, item, event_type, day in [
        ("ann", "tea", "purchase", 0),
        ("ann", "tea", "purchase", 9),
        ("ann", "jam", "purchase", 1),
        ("ann", "mug", "view", 9),
        ("ann", "ham", "dislike", 2),
        ("bob", "ham", "purchase", 0),
        ("bob", "jam", "purchase", 0),
        ("bob", "pot", "purchase", 9),
        ("cy", "ham", "purchase", 1),
    ]
]
VIEW_EVENTS = [row for row in SHOP_EVENTS if row["event"] == "view"]


def recommend_items(model, user="ann", **options):
    return model.recommend(user, **options)["item"].to_list()


@pytest.mark.parametrize(
    ("user", "repeats", "expected"),
    [
        ("ann", "never", ["mug", "pot"]),
        ("ann", "allow", ["tea", "jam", "mug", "pot"]),
        ("ann", "only", ["tea", "jam"]),
        ("unknown", "only", []),
    ],
)
def test_repeats_counts_only_purchases_as_consumed(user, repeats, expected):
    assert recommend_items(md.OwnItems().fit(SHOP_EVENTS), user, repeats=repeats) == expected


def test_views_are_consumed_in_log_of_only_views():
    assert recommend_items(md.Relevance().fit(VIEW_EVENTS)) == []


def test_untyped_event_in_log_of_views_is_a_view():
    model = md.Relevance().fit(VIEW_EVENTS)
    recommend_items(model)
    model.rate([("bob", "mug")])
    assert recommend_items(model) == []
    assert model.ratings.events()["event"].to_list() == ["view", "view"]


def test_first_purchase_makes_viewed_items_recommendable():
    model = md.Relevance().fit(VIEW_EVENTS)
    recommend_items(model)
    model.rate([{"user": "bob", "item": "mug", "event": "purchase"}])
    assert recommend_items(model) == ["mug"]


def test_trending_prefers_recent_items():
    model = md.Popularity(half_life="1d").fit(SHOP_EVENTS)
    assert recommend_items(model, "unknown")[:2] == ["tea", "pot"]
    assert recommend_items(model, "unknown", rank_by="popularity")[0] == "ham"


def test_trending_reference_time_ignores_outlier_date():
    model = md.Popularity(half_life="1d").fit(SHOP_EVENTS)
    recommend_items(model, "unknown")
    model.rate([("dee", "mug")])  # Dated by the clock, which is years after the other events.
    model.refresh()
    top_rows = model.recommend("unknown").head(3)
    assert top_rows["item"].to_list() == ["mug", "tea", "pot"]
    assert top_rows["score"].to_list() == pytest.approx([1.2, 1 + 2**-9, 1])


def test_own_items_counts_each_anonymous_event():
    rows = md.OwnItems().fit(SHOP_EVENTS).recommend_for(["jam", "pot", "pot", "unknown"], repeats="only")
    assert rows["score"].to_list() == [2, 1]


@pytest.fixture
def fit_spy():
    with mock.patch.object(md.Relevance, "fit_local", autospec=True, side_effect=md.Relevance.fit_local) as spy:
        yield spy


def test_predict_does_not_fit_ranker(demo, fit_spy):
    assert md.Relevance().fit(demo).predict_one(1, 3) == md.Fused().fit(demo).predict_one(1, 3)
    assert fit_spy.call_count == 0


def test_ranker_is_fitted_once_without_writes(demo, fit_spy):
    model = md.Relevance().fit(demo)
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(model.recommend, range(8)))
    model.refresh()
    assert fit_spy.call_count == 1


def test_ease_rejects_items_that_exceed_memory(demo, monkeypatch):
    memory = psutil.virtual_memory()._replace(available=10**6)
    monkeypatch.setattr(psutil, "virtual_memory", lambda: memory)
    with pytest.raises(md.SettingError, match=r"240 items.*Use ridge"):
        md.EASE().fit(demo).recommend(1)


def test_ridge_rejects_k_above_limit():
    with pytest.raises(md.SettingError, match="from 1 to 2,000 for ridge"):
        md.Ridge(k=2001).fit(SHOP_EVENTS).recommend("ann")


@pytest.mark.parametrize("half_life", [7, "3m"])
def test_popularity_rejects_invalid_half_life(half_life):
    with pytest.raises(md.SettingError, match="span of time"):
        md.Popularity(half_life=half_life)


def test_half_life_requires_times():
    with pytest.raises(md.SettingError, match="needs times"):
        md.Popularity("7d").fit([(1, 1, 3)])


def test_half_life_rejects_random_folds():
    with pytest.raises(md.SettingError, match="folds scramble time"):
        md.evaluate("demo", top=5, rank_by="trending")


def test_by_prediction_rejects_implicit_data():
    with pytest.raises(md.SettingError, match="no predictions"):
        md.ByPrediction().fit(SHOP_EVENTS)


def test_rp3beta_rejects_negative_beta():
    with pytest.raises(md.SettingError, match="0 or a positive"):
        md.RP3Beta(beta=-1)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"rank_by": "als"}, "relevance, ridge"),
        ({"repeats": True}, "never, allow, only"),
        ({"repeat": "only"}, "Choose from .*repeats"),
    ],
)
def test_recommend_error_lists_valid_choices(options, message):
    with pytest.raises(md.SettingError, match=message):
        md.Relevance().fit(SHOP_EVENTS).recommend(**options)


@pytest.fixture
def prepared_model(demo, monkeypatch):
    monkeypatch.setattr("mdistance.algorithms.neighborhood_engine._MIN_WARMED_ROW_COST", 0)
    model = md.Ridge().fit(demo)
    model.prepare()
    return model


def test_prepare_caches_rows_that_lists_need(prepared_model, monkeypatch):
    monkeypatch.delattr("mdistance.neighborhood.online.count_query_entries")  # Called only for an uncached row.
    assert len(prepared_model.recommend(1)) == 10


def test_prepare_does_not_change_lists_after_writes(prepared_model, demo):
    unprepared_model = md.Ridge().fit(demo)
    new_ratings = [(2, item, 1) for item in recommend_items(unprepared_model, 1)]
    prepared_model.rate(new_ratings)
    unprepared_model.rate(new_ratings)
    assert prepared_model.recommend_rows(1) == [pytest.approx(row) for row in unprepared_model.recommend_rows(1)]


@pytest.mark.parametrize("algorithm", ["fused", "mbr", md.MF(2, 3), md.Stack()], ids=str)
def test_bulk_predictions_equal_online_predictions(demo, algorithm):
    ratings = demo.filter_users(max_ratings=20)
    model = md.Model(algorithm, ratings, ranker="popularity")
    users = [*ratings.users.labels[:2], "unknown"]
    for options in {}, {"basket": [3]}, {"candidates": []}:
        (batch,) = model.recommend_batches(users, 4, **options)
        expected = model.recommend(users, 4, **options)
        assert batch["prediction"].to_list() == pytest.approx(expected["prediction"].to_list())
