"""The options `where` and `at_most`."""

import polars as pl
import pytest

import mdistance as md
from mdistance.data.catalog import Catalog
from mdistance.data.conditions import build_conditions, parse_at_most, parse_where, validate_at_most

CATALOG = Catalog.from_frame(pl.DataFrame({"item": [1, 2, 3], "brand": ["A", "B", None], "price": [2.0, 5.0, None]}))


@pytest.mark.parametrize(
    ("terms", "expected"),
    [
        (["brand=A"], [True, False, False]),
        (["Brand==A", "Brand=B"], [True, True, False]),
        (["brand!=A"], [False, True, True]),
        (["price>2", "price<=5"], [False, True, False]),
    ],
    ids=str,
)
def test_match_conditions_applies_parsed_terms(terms, expected):
    assert CATALOG.match_conditions(build_conditions(parse_where(terms))).tolist() == expected


@pytest.mark.parametrize(
    "where",
    [
        "brand",
        {"brand": None},
        {"brand": range(10**12)},
        {"price": {"min": [1, 2]}},
        {"colour": "red"},
        {"price": "low"},
        {"brand": {"min": "A"}},
    ],
    ids=str,
)
def test_invalid_where_sets_parameter(where):
    with pytest.raises(md.SettingError) as raised:
        CATALOG.match_conditions(build_conditions(where))
    assert raised.value.parameter == "where"


@pytest.mark.parametrize(
    ("function", "argument"),
    [
        (parse_at_most, ["brand"]),
        (validate_at_most, 2),
        (validate_at_most, {"brand": 0}),
        (CATALOG.encode_attribute, "colour"),
    ],
    ids=["term", "type", "count", "attribute"],
)
def test_invalid_at_most_sets_parameter(function, argument):
    with pytest.raises(md.SettingError) as raised:
        function(argument)
    assert raised.value.parameter == "at_most"
