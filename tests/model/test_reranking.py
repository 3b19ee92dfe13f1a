"""The filters of `Model.rank` also apply to the items that have no score."""

import pytest

from tests.model.helpers import get_items


@pytest.mark.parametrize(
    ("filters", "expected"),
    [
        ({}, [3, "x", "y"]),
        ({"exclude": ["x"]}, [3, "y"]),
        ({"candidates": ["y"]}, ["y"]),
        ({"min_ratings": 2}, [3]),
        ({"where": {"price": {"min": 0}}}, [3]),
        ({"at_most": {"department": 1}}, [3, "x", "y"]),
        ({"offset": 1, "n": 1}, ["x"]),
        ({"exclude": [3, "x", "y"], "at_most": {"department": 1}}, []),
    ],
)
def test_rank_filters_unknown_items(shop_model, filters, expected):
    ranked = shop_model.rank(7, ["x", 3, "y"], **filters)
    assert list(map(str, get_items(ranked))) == list(map(str, expected))


def test_rank_numbers_the_items_that_at_most_keeps(shop_model):
    ranked = shop_model.rank(7, range(1, 40), at_most={"department": 1}, offset=1)
    assert ranked["rank"].to_list() == list(range(2, len(ranked) + 2))


def test_anonymous_rank_follows_the_anonymous_list(shop_model):
    expected = get_items(shop_model.recommend_for([1, 9], 5))
    assert get_items(shop_model.rank(None, sorted(expected), ratings=[1, 9])) == expected
