"""Every list takes the same filters, with the same effect, in Python, on the command line and over HTTP."""

from collections import Counter
from typing import Any, NamedTuple

import polars as pl
import pytest

import mdistance as md
from tests.cli.helpers import run_json
from tests.server.in_process import serve_in_process

ALL_ITEMS = list(range(1, 97))
FULL_LENGTH = 200


class ListCall(NamedTuple):
    method: str
    keywords: dict[str, Any]
    command: list[Any]
    path: str
    body: dict[str, Any]
    has_get_route: bool = True


ITEM_FLAGS = [f"--item={item}" for item in ALL_ITEMS]
LISTS = {
    "recommend": ListCall("recommend", {"users": 7}, ["recommend", "--user=7"], "/recommendations", {"user": 7}),
    "recommend_for": ListCall(
        "recommend_for",
        {"ratings": [1, 9]},
        ["recommend", "--history=1", "--history=9"],
        "/recommendations",
        {"items": [1, 9]},
        has_get_route=False,
    ),
    "rank": ListCall(
        "rank",
        {"user": 7, "items": ALL_ITEMS},
        ["rank", "--user=7", *ITEM_FLAGS],
        "/rank",
        {"user": 7, "items": ALL_ITEMS},
        has_get_route=False,
    ),
    "anonymous rank": ListCall(
        "rank",
        {"user": None, "ratings": [1], "items": ALL_ITEMS},
        ["rank", "--history=1", *ITEM_FLAGS],
        "/rank",
        {"ratings": [{"item": 1}], "items": ALL_ITEMS},
        has_get_route=False,
    ),
    "similar": ListCall("similar", {"item": 1}, ["similar", "--item=1"], "/similar", {"item": 1}),
    "together": ListCall("together", {"items": 1}, ["together", "--item=1"], "/together", {"item": 1}),
    "trending": ListCall("trending", {}, ["trending"], "/trending", {}),
}

ODD_ITEMS = ALL_ITEMS[::2]
FILTERS = {
    "offset": (2, [2]),
    "candidates": (ODD_ITEMS, ODD_ITEMS),
    "exclude": (ODD_ITEMS, ODD_ITEMS),
    "min_ratings": (60, [60]),
    "where": ({"price": {"max": 5}}, ["price<=5"]),
    "at_most": ({"department": 1}, ["department=1"]),
}
"""Each filter's value in Python and JSON, and its terms on the command line and in a query string."""


@pytest.fixture(scope="module")
def model_path(tmp_path_factory, shop_model):
    path = tmp_path_factory.mktemp("filters") / "shop.mdist"
    shop_model.save(path)
    return path


@pytest.fixture(scope="module")
def client(tmp_path_factory, shop_model):
    with serve_in_process(tmp_path_factory.mktemp("filters") / "shop.db", shop_model) as client:
        yield client


def apply_reference_filter(model, items, name):
    """Return what the filter `name` keeps of an unfiltered list."""
    rows = {row["item"]: row for row in model.catalog.to_dicts()}
    rating_counts = Counter(model.ratings.to_frame()["item"])
    departments = [rows[item]["department"] for item in items]
    predicates = {
        "offset": lambda index, item: index >= 2,
        "candidates": lambda index, item: item in ODD_ITEMS,
        "exclude": lambda index, item: item not in ODD_ITEMS,
        "min_ratings": lambda index, item: rating_counts[item] >= 60,
        "where": lambda index, item: rows[item]["price"] <= 5,
        "at_most": lambda index, item: departments.index(departments[index]) == index,
    }
    return [item for index, item in enumerate(items) if predicates[name](index, item)]


@pytest.mark.parametrize("filter_name", FILTERS)
@pytest.mark.parametrize("list_name", LISTS)
def test_filter_has_the_same_effect_in_every_interface(shop_model, model_path, client, run, list_name, filter_name):
    call = LISTS[list_name]
    value, terms = FILTERS[filter_name]
    method = getattr(shop_model, call.method)
    unfiltered = method(**call.keywords, n=FULL_LENGTH)["item"].to_list()
    expected = apply_reference_filter(shop_model, unfiltered, filter_name)
    assert 0 < len(expected) < len(unfiltered)

    flag = "--candidate" if filter_name == "candidates" else f"--{filter_name.replace('_', '-')}"
    command, *arguments = call.command
    results = {
        "python": method(**call.keywords, n=FULL_LENGTH, **{filter_name: value}).to_dicts(),
        "cli": run_json(run, command, model_path, *arguments, "-n", FULL_LENGTH, *(f"{flag}={term}" for term in terms)),
        "post": client.post(call.path, json=call.body | {"n": FULL_LENGTH, filter_name: value}).json(),
    }
    if call.has_get_route:
        results["get"] = client.get(call.path, params=call.body | {"n": FULL_LENGTH, filter_name: terms}).json()
    items = {interface: [int(row["item"]) for row in rows] for interface, rows in results.items()}
    assert items == dict.fromkeys(results, expected)


@pytest.mark.parametrize("list_name", LISTS)
def test_unknown_attribute_names_the_field_where(client, list_name):
    call = LISTS[list_name]
    response = client.post(call.path, json=call.body | {"where": {"no such attribute": 1}})
    assert (response.status_code, response.json()["field"]) == (422, "where")


def test_rank_route_needs_no_user(client, shop_model):
    rows = client.post("/rank", json={"items": [3, 9, 27]}).json()
    assert [int(row["item"]) for row in rows] == shop_model.rank(None, [3, 9, 27])["item"].to_list()


def test_rank_route_rejects_user_with_ratings(client):
    assert client.post("/rank", json={"user": 7, "ratings": {"1": 1}, "items": [3]}).status_code == 422


def test_route_returns_normalized_ids_for_a_model_with_float_ids(tmp_path, demo):
    model = md.Ridge().fit(demo.to_frame().cast({"user": pl.Float64, "item": pl.Float64}))
    with serve_in_process(tmp_path / "shop.db", model) as client:
        assert client.get("/similar?item=3").json()[0]["item"].isdigit()
