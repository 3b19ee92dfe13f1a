"""Anonymous users and baskets."""

import polars as pl
import pytest
from polars.testing import assert_frame_equal

import mdistance as md
from tests.model.helpers import COLD_START_ITEM, PASTA, assert_frames_close
from tests.tables import QUERY_STRATEGIES, force_query_strategy

parametrize_algorithms = pytest.mark.parametrize(
    "algorithm", md.sweep(["baseline", "mbr", "cknn", "fused"], by=["item", "user"]), ids=repr
)
parametrize_strategies = pytest.mark.parametrize("strategy", QUERY_STRATEGIES)
USERS_AND_RANKERS = [(7, "ridge"), (8, "prediction")]


def recommend_anonymously(model, ratings, rank_by, strategy):
    with force_query_strategy(strategy):
        return model.recommend_for(ratings | {"unknown item": 5}, rank_by=rank_by)


@parametrize_algorithms
@parametrize_strategies
def test_anonymous_user_gets_list_of_stored_user_with_same_ratings(algorithm, strategy, demo):
    model = algorithm.fit(demo, ranker="ridge")
    reference_model = algorithm.fit(demo, ranker="ridge")
    for user, rank_by in USERS_AND_RANKERS:
        actual = recommend_anonymously(model, reference_model.ratings_of(user), rank_by, strategy)
        expected = reference_model.recommend(user, rank_by=rank_by)
        assert_frame_equal(actual.drop("user"), expected.drop("user"), abs_tol=1e-9)


@parametrize_algorithms
@parametrize_strategies
def test_anonymous_query_does_not_change_model(algorithm, strategy, demo):
    model = algorithm.fit(demo, ranker="ridge")
    reference_model = algorithm.fit(demo, ranker="ridge")
    for user, rank_by in USERS_AND_RANKERS:
        recommend_anonymously(model, reference_model.ratings_of(user), rank_by, strategy)
    assert model.predict_one("unknown", 3) == reference_model.predict_one("unknown", 3)
    assert_frame_equal(model.recommend(), reference_model.recommend())


@pytest.mark.parametrize("rating", [1, 3])
def test_because_omits_item_that_anonymous_user_did_not_like(model, rating):
    assert model.recommend_for({3: rating})["because"].to_list() == [None] * 10


def test_because_names_item_that_anonymous_user_liked(model):
    assert set(model.recommend_for({3: 5})["because"]) == {3}


def test_anonymous_rating_below_inferred_scale_ranks_as_minimum(model):
    actual = model.recommend_for({3: 0, 50: 5}, predictions=False)
    assert_frame_equal(actual, model.recommend_for({3: 1, 50: 5}, predictions=False))


def test_anonymous_user_gets_cold_start_item_by_its_attributes(shop_model):
    (row,) = shop_model.recommend_for([95, 94], candidates=[COLD_START_ITEM]).to_dicts()
    assert (row["source"], row["reason"]) == ("relevance", "similar attributes")
    assert row["because"] in (94, 95)
    assert row["score"] > shop_model.recommend_for([1, 2], candidates=[COLD_START_ITEM])["score"].item()


def test_basket_of_unknown_user_equals_anonymous_history(shop_model):
    actual = shop_model.recommend("unknown", basket=[PASTA])
    assert_frames_close(actual.drop("user"), shop_model.recommend_for([PASTA]).drop("user"))


def test_basket_applies_to_each_user_of_batch(shop_model):
    actual = shop_model.recommend([2, 3], 100, basket=[PASTA, "unknown"], repeats="allow")
    expected = pl.concat(shop_model.recommend(user, 100, basket=PASTA, repeats="allow") for user in (2, 3))
    assert_frames_close(actual, expected)


def test_basket_item_is_a_reason_but_is_never_listed(shop_model):
    lists = shop_model.recommend([2, 3], 100, basket=[PASTA, "unknown"], repeats="allow")
    assert PASTA in lists["because"]
    assert PASTA not in lists["item"]


def test_basket_is_not_stored(shop_model):
    shop_model.recommend("unknown", basket=[PASTA])
    assert shop_model.ratings_of("unknown") == {}
