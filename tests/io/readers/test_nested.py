"""Nested fields are columns with dotted names, and a list of items gives a row for each element."""

import io
import json

import pandas as pd
import polars as pl
import pytest

import mdistance as md
from mdistance.io.loading import read_catalog
from tests.io.inputs import read_rows, serialize_frame

ORDERS = [
    {"order_id": 1, "customer": {"id": "ann"}, "lines": [{"sku": "jam", "qty": 2}, {"sku": "tea", "qty": 3}]},
    {"order_id": 2, "customer": {"id": "bob"}, "lines": []},
    {"order_id": 3, "customer": {"id": "bob"}, "lines": [{"sku": "tea", "qty": 1}]},
]
ORDER_OPTIONS = {"user_column": "customer.id", "item_column": "lines.sku", "quantity_column": "lines.qty"}


def to_json_lines(records, line_end="\n"):
    return io.StringIO("".join(json.dumps(record) + line_end for record in records), newline="")


def build_frame(records):
    return pl.DataFrame(records, infer_schema_length=None)


CONVERTERS = {
    "json lines": to_json_lines,
    "json lines with cr": lambda records: to_json_lines(records, "\r"),
    "json": lambda records: io.StringIO(json.dumps({"orders": records})),
    "records": list,
    "pandas": pd.DataFrame,
    "polars": build_frame,
    "parquet": lambda records: io.BytesIO(serialize_frame(build_frame(records), "write_parquet")),
}


@pytest.mark.parametrize("format_name", CONVERTERS)
def test_list_of_objects_gives_row_for_each_element(format_name):
    ratings = md.read_ratings(CONVERTERS[format_name](ORDERS), **ORDER_OPTIONS)
    events = ratings.events().select("user", "item", "basket", "quantity").sort("basket", "item")
    assert events.rows() == [("ann", "jam", 1, 2), ("ann", "tea", 1, 3), ("bob", "tea", 3, 1)]
    assert ratings.reading.skipped == {"no item": 1}


@pytest.mark.parametrize("format_name", CONVERTERS)
def test_list_without_items_repeats_no_row(format_name):
    reviews = [{"user": user, "item": 7, "rating": 4, "images": [{"url": "a"}, {"url": "b"}]} for user in (1, 2)]
    assert md.read_ratings(CONVERTERS[format_name](reviews)).reading.skipped == {}


def test_list_of_ids_gives_row_for_each_element():
    records = [{"user": 1, "items": ["a", "b"]}, {"user": 2, "items": ["b"]}]
    assert read_rows(to_json_lines(records), implicit=True) == [(1, "a"), (1, "b"), (2, "b")]


@pytest.mark.parametrize("format_name", CONVERTERS)
def test_single_product_and_product_list_are_one_column(format_name):
    views = [{"user": 1, "properties": {"sku": "a"}}] * 300
    order = {"user": 2, "properties": {"products": [{"sku": "b"}, {"sku": "c"}]}}
    data = CONVERTERS[format_name]([*views, order])
    assert read_rows(data, item_column="properties.sku", implicit=True) == [(1, "a"), (2, "b"), (2, "c")]


def test_error_in_element_names_row_of_its_list():
    orders = [*ORDERS, {"order_id": 4, "customer": {"id": "cy"}, "lines": [{"sku": "jam", "qty": "many"}]}]
    with pytest.raises(md.DataError, match="row 4"):
        md.read_ratings(orders, **ORDER_OPTIONS)


def test_lists_of_different_lengths_are_rejected():
    with pytest.raises(md.DataError, match="3 values for 2 items"):
        md.read_ratings([{"user": 1, "items": ["a", "b"], "quantity": [1, 2, 3]}])


def test_list_beside_single_item_gives_its_only_element():
    records = [{"user": 1, "item": "a", "lines": [{"qty": 2}]}, {"user": 2, "item": "b", "lines": [{"qty": 3}]}]
    assert md.read_ratings(records).events()["quantity"].to_list() == [2, 3]


def test_long_list_beside_single_item_is_rejected():
    with pytest.raises(md.DataError, match="2 values for one item"):
        md.read_ratings([{"user": 1, "item": "a", "lines": [{"qty": 1}, {"qty": 2}]}])


def test_catalog_has_attribute_for_each_nested_field():
    products = [{"id": "a", "size": {"unit": "cm"}, "images": [{"url": "x"}, {"url": "y"}]}]
    frame = read_catalog(to_json_lines(products * 2), None).frame
    assert frame.select("item", "size.unit", "images.url").rows() == [("a", "cm", ["x", "y"])]


def test_free_form_map_in_catalog_stays_one_attribute():
    products = [{"id": f"p{index}", "details": {f"key {index}": "x"}} for index in range(1100)]
    assert "details" in read_catalog(to_json_lines(products), None).frame.columns
