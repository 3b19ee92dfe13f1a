"""Filters, pages and invalid options, for every method that returns a list."""

import pickle
from collections import Counter
from functools import partial

import polars as pl
import pytest

import mdistance as md
from mdistance.model.request import build_list_request
from tests.model.helpers import PASTA, assert_frames_close, get_items


@pytest.fixture(params=["recommend", "ridge", "anonymous", "similar", "together", "trending"])
def get_list(request, shop_model):
    """A function that takes the options which all list methods share."""
    methods = {
        "recommend": partial(shop_model.recommend, 2),
        "ridge": partial(shop_model.recommend, 2, rank_by="ridge"),
        "anonymous": partial(shop_model.recommend_for, [PASTA]),
        "similar": partial(shop_model.similar, [PASTA, 40]),
        "together": partial(shop_model.together, [PASTA, 40]),
        "trending": shop_model.trending,
    }
    return methods[request.param]


@pytest.mark.parametrize(
    ("where", "predicate"),
    [
        ({"department": "Pets"}, pl.col("department") == "Pets"),
        (
            {"Brand": ["Budget", "Finest"], "price": {"max": 5}},
            pl.col("brand").is_in(["Budget", "Finest"]) & (pl.col("price") <= 5),
        ),
        (
            {"price": {"above": 1.99, "below": 8.99}, "brand": {"not": "Classic"}},
            pl.col("price").is_between(2, 8.9) & (pl.col("brand") != "Classic"),
        ),
        ({"brand": "no such brand"}, pl.lit(False)),
    ],
)
def test_where_filters_before_truncation(get_list, shop_model, where, predicate):
    matching_items = get_items(shop_model.catalog.filter(predicate))
    expected = [item for item in get_items(get_list(n=100)) if item in matching_items][:5]
    assert get_items(get_list(n=5, where=where)) == expected


def test_offset_pages_concatenate_to_full_list(get_list):
    assert_frames_close(pl.concat(get_list(n=4, offset=offset) for offset in (0, 4, 8)), get_list(n=12))


def test_offset_past_the_end_returns_empty_list(get_list):
    assert get_list(offset=10**6).is_empty()


def select_diverse_items(items, catalog):
    """Greedily keep at most one item of each department and two of each brand."""
    attributes = {row["item"]: row for row in catalog.to_dicts()}
    counts = Counter()
    selected_items = []
    for item in items:
        department = attributes[item]["department"]
        brand = attributes[item]["brand"]
        if counts[department] < 1 and counts[brand] < 2:
            counts.update([department, brand])
            selected_items.append(item)
    return selected_items


@pytest.mark.parametrize(("n", "offset"), [(10, 0), (2, 2)])
def test_at_most_skips_items_whose_attribute_is_at_its_limit(get_list, shop_model, n, offset):
    expected = select_diverse_items(get_items(get_list(n=100)), shop_model.catalog)
    assert 3 < len(expected) <= 10
    actual = get_items(get_list(n=n, offset=offset, at_most={"department": 1, "brand": 2}))
    assert actual == expected[offset : offset + n]


def test_candidates_and_exclude_combine(model):
    top_items = get_items(model.recommend(1, 6))
    lists = model.recommend(1, 2, candidates=[*top_items, "unknown"], exclude=map(str, top_items[:2]))
    assert get_items(lists) == top_items[2:4]


def test_empty_candidates_return_empty_list(model):
    assert model.recommend(1, candidates=[]).is_empty()


@pytest.mark.parametrize(
    ("parameter", "value", "message"),
    [
        ("where", {"colour": "red"}, "no attribute 'colour'. It has 'title'"),
        ("where", {"price": "cheap"}, "holds numbers"),
        ("where", {"brand": {"max": 3}}, "holds text"),
        ("where", {"price": {"most": 3}}, "max, min"),
        ("where", "brand=A", "must map"),
        ("at_most", {"brand": 0}, "at_most"),
        ("at_most", {"colour": 1}, "no attribute 'colour'"),
        ("offset", -1, "offset"),
        ("n", 0, "whole number"),
        ("min_ratings", 1.5, "whole number"),
        ("repeats", "sometimes", "never, allow, only"),
        ("rank_by", "als", "relevance, ridge"),
    ],
)
def test_recommend_attributes_invalid_option_to_its_parameter(shop_model, parameter, value, message):
    with pytest.raises(md.SettingError, match=message) as error:
        shop_model.recommend(1, **{parameter: value})
    assert error.value.parameter == parameter


@pytest.mark.parametrize("parameter", ["candidates", "exclude", "basket"])
def test_recommend_attributes_invalid_item_id_to_its_parameter(shop_model, parameter):
    with pytest.raises(md.DataError) as error:
        shop_model.recommend(1, **{parameter: [[1, 2]]})
    assert error.value.parameter == parameter


def test_where_requires_catalog():
    with pytest.raises(md.SettingError, match="catalog"):
        md.Relevance().fit([(1, 1, 5), (1, 2, 4)]).recommend(1, where={"brand": "A"})


def test_list_request_can_be_pickled():
    request = build_list_request(n=3, exclude=[1], where={"price": {"max": 5}}, at_most={"brand": 1}, rank_by="ridge")
    assert pickle.loads(pickle.dumps(request)) == request
