"""Tables of titles, and catalogues."""

import json

import pandas as pd
import polars as pl
import pytest

import mdistance as md
from tests.io.cases import CASES, EXPECTED_ROWS

TITLES = {100 + index: f"Film {index}" for index in range(6)}
TITLES_CSV = (CASES / "titles-with-row-id.csv").read_text()

ORDERS = {"user": [1, 1, 2], "item": [1, 2, 2], "quantity": [1, 1, 1]}
CATALOG_ROWS = [
    {"item": 1, "title": "Up", "genres": ["Comedy", "Drama"], "price": 2.5, "year": 2009},
    {"item": 2, "title": "Heat", "genres": ["Crime"], "price": 1200.0, "year": None},
    {"item": 3, "title": "Été", "genres": ["Drama"], "price": None, "year": 1999},
]
CATALOG_CSV = "item,title,genres,price,year\n1,Up,Comedy|Drama,2.5,2009\n2,Heat,Crime,1200,\n3,Été,Drama,,1999\n"


@pytest.mark.parametrize(
    "titles",
    [
        pytest.param(TITLES_CSV, id="named key"),
        pytest.param(TITLES_CSV.replace("movieId", "ref"), id="unrecognized key"),
        pytest.param(json.dumps(TITLES), id="JSON object"),
        pytest.param({"item": list(TITLES), "title": list(TITLES.values())}, id="columns"),
        pytest.param(pd.Series(TITLES), id="series"),
    ],
)
def test_titles_key_is_column_with_known_items(titles, write):
    source = write(titles) if isinstance(titles, str) else titles
    assert md.read_ratings(EXPECTED_ROWS, titles=source).titles == TITLES


def test_titles_keep_literal_quotes():
    assert md.read_ratings(EXPECTED_ROWS, titles=CASES / "titles-with-quote.tsv").titles[102] == '"Quiet" Harbour Band'


def test_title_column_selects_titles(write):
    path = write("sku,name,label\n10,short,Long name\n", "titles.csv")
    assert md.read_ratings([(1, 10, 3)], titles=path, title_column="label").titles == {10: "Long name"}


def load_catalog(source):
    return md.Ridge().fit(md.read_ratings(ORDERS, catalog=source)).catalog


@pytest.mark.parametrize(
    "content",
    [
        pytest.param(CATALOG_CSV, id="plain"),
        pytest.param("\ufeff" + CATALOG_CSV.replace("\n", "\r\n\r\n"), id="Windows"),
        pytest.param("Our films\n\n" + CATALOG_CSV.replace(",", ";").replace("2.5", "2,5"), id="decimal comma"),
        pytest.param(
            CATALOG_CSV.replace("item,title", "Product ID,Name")
            .replace("2.5", "$2.50")
            .replace("1200,", '"$1,200.00",NA'),
            id="currency",
        ),
        pytest.param("".join(json.dumps(row) + "\n" for row in CATALOG_ROWS), id="JSON Lines"),
        pytest.param(json.dumps(CATALOG_ROWS), id="JSON"),
        pytest.param(pd.DataFrame(CATALOG_ROWS).astype({"year": "Int64"}).to_csv(index=False), id="pandas"),
    ],
)
def test_catalog_file_gives_typed_attributes(content, write):
    assert load_catalog(write(content, "items")).to_dicts() == CATALOG_ROWS


@pytest.mark.parametrize("container_type", [list, pl.DataFrame, pd.DataFrame])
def test_catalog_object_gives_typed_attributes(container_type):
    assert load_catalog(container_type(CATALOG_ROWS)).to_dicts() == CATALOG_ROWS


@pytest.mark.parametrize("tags", [{1: [7, 8], 3: [8]}, '{"1": [7, 8], "3": [8]}'], ids=["mapping", "JSON"])
def test_catalog_mapping_gives_tags(tags, write):
    catalog = load_catalog(write(tags, "tags.json") if isinstance(tags, str) else tags)
    assert catalog.to_dicts() == [{"item": 1, "tags": ["7", "8"]}, {"item": 3, "tags": ["8"]}]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("item,brand\n8,A\n9,B\n", "none of"),
        ("item,brand,brand\n1,A,B\n2,A,B\n", "brand"),
        ('[{"item": 1, "\\ud800": 2}, {"item": 2, "\\ud800": 2}]', "not valid text"),
        ('{"1": ["\\ud800"], "2": ["a"]}', "not valid text"),
    ],
)
def test_invalid_catalog_error_names_cause(content, message, write):
    with pytest.raises(md.DataError, match=message):
        load_catalog(write(content, "items"))
