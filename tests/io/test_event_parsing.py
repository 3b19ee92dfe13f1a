"""Conversion of order logs to events: quantities, event types, labels and guests."""

import csv
import re

import pandas as pd
import pytest
import scipy.sparse

import mdistance as md
from mdistance.messages import Option
from tests.io.cases import CASES
from tests.io.inputs import read_rows

INVOICES = """InvoiceNo,StockCode,Description,Quantity,InvoiceDate,UnitPrice,CustomerID
1,A1,"MUG, RED",6,2024-01-01 08:00:00,2.5,17.0
1,A1,"MUG, RED",1,2024-01-01 08:00:00,2.5,17.0
1,B2,JAM,"1,200",2024-01-01 08:00:00,1.0,17.0
2,B2,JAM,1,2024-01-02 08:00:00,1.0,
2,C3,TEA,0,2024-01-02 08:00:00,1.0,
C3,A1,"MUG, RED",-7,2024-01-03 08:00:00,2.5,17.0
,C3,TEA,1,2024-01-04 08:00:00,1.0,NULL
"""
TYPED_EVENTS = """event_time,event_type,product_id,user_id
2024-05-01 10:00:00 UTC,View,100,1
2024-05-02 10:00:00 UTC,purchase,100,1
2024-05-03 10:00:00 UTC,cart,101,1
2024-05-04 10:00:00 UTC,Remove from cart,101,1
2024-05-05 10:00:00 UTC,view,103,2
"""
LABELLED_ROWS = "1,1,2\n1,2,0\n1,3,-1\n2,3,1\n"


@pytest.fixture
def invoices(write):
    return md.read_ratings(write(INVOICES))


def test_invoices_give_implicit_pairs(invoices):
    assert invoices.implicit
    assert invoices.to_frame(time=False).rows() == [(17, "B2"), (None, "B2")]


def test_invoices_keep_baskets_and_summed_quantities(invoices):
    expected = [(17, "A1", "1", 7), (17, "B2", "1", 1200), (17, "A1", "C3", -7), (None, "B2", "2", 1)]
    assert invoices.events().drop("time").rows() == expected


def test_invoices_report_skipped_rows(invoices):
    assert invoices.reading.skipped == {"header": 1, "quantity of 0": 1, "no user": 1, "repeated event": 1}


def test_invoices_summary_counts_guests_and_events(invoices):
    assert str(invoices).endswith("2 likes by 1 users and 1 guests of 1 items, from 4 events")


def test_invoices_from_pandas_equal_file(invoices, write):
    assert md.read_ratings(pd.read_csv(write(INVOICES), thousands=",")).events().equals(invoices.events())


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, {100: 1, 103: 0.2}),
        ({"events": "view=0, Purchase=5,remove_from_cart=0"}, {100: 5, 101: 0.5}),
        ({"events": {"view": -1}}, {100: 1}),
        ({"event_column": "none", "implicit": True}, {100: 1, 101: 1, 103: 1}),
    ],
    ids=["defaults", "text", "mapping", "no types"],
)
def test_event_types_determine_pair_weights(options, expected, write):
    model = md.Relevance().fit(md.read_ratings(write(TYPED_EVENTS), **options))
    assert model.ratings_of(1) | model.ratings_of(2) == expected


def test_event_types_fixture_applies_return():
    model = md.Relevance().fit(CASES / "events.csv")
    assert model.ratings_of(1) == {100: 1}
    assert model.ratings_of(2) == {100: 1, 103: 0.2}


def test_inspect_shows_event_weights(write, run):
    assert "cart=0.5, purchase=1, remove_from_cart=takes back, view=0.2" in run("inspect", write(TYPED_EVENTS)).stdout


@pytest.mark.parametrize(
    "data",
    [
        pytest.param(scipy.sparse.coo_array(([2, 0, -1, 1], ([1, 1, 1, 2], [1, 2, 3, 3]))), id="sparse matrix"),
        pytest.param(LABELLED_ROWS, id="no header"),
        pytest.param("user,item,liked\n" + LABELLED_ROWS, id="header"),
        pytest.param(list(csv.reader(LABELLED_ROWS.split())), id="rows"),
    ],
)
def test_only_positive_label_creates_pair(data, write):
    source = write(data) if isinstance(data, str) else data
    model = md.Popularity().fit(md.read_ratings(source, implicit=True))
    assert model.ratings.to_frame().rows() == [(1, 1), (2, 3)]
    assert model.recommend(1).is_empty()  # The only other item is disliked.


def test_rating_column_none_ignores_labels(write):
    assert len(read_rows(write(LABELLED_ROWS), implicit=True, rating_column="none")) == 4


@pytest.mark.parametrize("null_token", ["", " ", "NULL", "NA", "\\N"])
def test_rating_without_user_is_skipped(null_token, write):
    ratings = md.read_ratings(write(f"user,item,rating\n1,10,4\n{null_token},20,9\n2,10,1\n"))
    assert ratings.to_frame().rows() == [(1, 10, 4), (2, 10, 1)]
    assert ratings.scale == (1, 4)
    assert ratings.n_items == 1
    assert ratings.reading.skipped == {"header": 1, "no user": 1}


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        (TYPED_EVENTS.replace("View", "shared"), {}, "'shared' has no weight.*'cart', 'purchase'.*--events"),
        (TYPED_EVENTS, {"events": "view"}, "view=0.2,purchase=1"),
        (TYPED_EVENTS, {"scale": (1, 5)}, "no ratings"),
        ("user,item\n1,2\n", {"implicit": True, "events": "view=1"}, "--event-column"),
        ("user,item,rating,event\n1,2,3,view\n", {"events": "view=1"}, "--implicit"),
        ("user,item,qty\n1,2,some\n", {}, "line 2: the quantity 'some'"),
        ("user,item,qty\n1,2,1\n1,2,-1\n", {}, "taken back"),
        ("user,item,qty,date\n1,2,1,01/02/2024\n1,2,-1,02/01/2024\n", {}, "day-first"),
        ("1 2 3\n", {"layout": "lists", "time_column": 2}, "does not apply"),
        ("1,2,3\n", {"title_column": "name"}, "--titles"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_invalid_log_error_names_cause(content, options, message, write):
    with pytest.raises(md.MDistanceError) as raised:
        md.read_ratings(write(content), **options)
    assert re.search(message, raised.value.message.render_text(Option.to_flag))


@pytest.mark.parametrize(
    ("content", "options", "parameter"),
    [
        ("user,item,rating\n#REF!,1,3\n", {}, "user"),
        ("user,item,rating\n1,,3\n", {}, "item"),
        ("user,item,rating\n1,1,good\n", {}, "rating"),
        ("user,item,rating\n1,1,6\n", {"scale": (1, 5)}, "rating"),
        ("user,item,rating,time\n1,1,3,soon\n1,1,4,later\n", {}, "time"),
        ("user,item,event\n1,1,shared\n", {}, "event"),
        ("user,item,quantity\n1,1,some\n", {}, "quantity"),
        (f"user,item,basket\n1,1,{'b' * 1001}\n", {}, "basket"),
        ("user,item\n1,1\n", {}, "rating_column"),
        ("user,item,rating\n1,1,3\n", {"time_column": "day"}, "time_column"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_data_error_sets_parameter(content, options, parameter, write):
    with pytest.raises(md.DataError) as raised:
        md.read_ratings(write(content), **options)
    assert raised.value.parameter == parameter


@pytest.mark.parametrize("selector", ["None", "NONE"])
def test_column_option_none_ignores_letter_case(selector):
    events = md.read_ratings(
        [{"user": 1, "item": 2, "rating": 3, "time": 1_700_000_000}], time_column=selector
    ).events()
    assert "time" not in events.columns
