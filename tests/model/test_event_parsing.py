"""The forms that `rate` and `recommend_for` accept, and the errors for invalid rows."""

import time

import pandas as pd
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import mdistance as md
from tests.tables import START

HISTORY = {50: 5, 3: 4, 9: 1}
HISTORY_TABLE = pd.DataFrame({"item": list(HISTORY), "rating": list(HISTORY.values())}, index=[7, 8, 11])


@pytest.fixture
def shop_log_model():
    return md.Relevance().fit([{"user": 1, "item": 1, "time": START, "basket": 1}])


@pytest.mark.parametrize(
    "history",
    [pd.Series(HISTORY), HISTORY_TABLE.set_index("item")["rating"], HISTORY_TABLE, pl.from_pandas(HISTORY_TABLE)],
    ids=["series", "named series", "pandas", "polars"],
)
def test_recommend_for_accepts_ratings_as_series_or_table(model, history):
    assert_frame_equal(model.recommend_for(history), model.recommend_for(HISTORY))


@pytest.mark.parametrize(
    "history",
    [pd.Series(list(HISTORY)), HISTORY_TABLE["item"], HISTORY_TABLE[["item"]], pl.Series(list(HISTORY))],
    ids=["series", "column", "table", "polars series"],
)
def test_recommend_for_accepts_items_as_series_or_table(demo, history):
    model = md.ItemKNN().fit(md.read_ratings(demo.to_frame(), implicit=True))
    assert_frame_equal(model.recommend_for(history), model.recommend_for(list(HISTORY)))


def test_recommend_for_rejects_column_of_ratings_without_items(model):
    with pytest.raises(md.DataError, match="item: rating"):
        model.recommend_for(HISTORY_TABLE["rating"])


def test_rate_accepts_frame_and_skips_null_rating():
    model = md.MBR().fit([(user, 1, 3 + user % 3) for user in range(300)])
    model.rate(pl.DataFrame({"rating": [1, None], "item": [2, 3], "user": ["a", "a"]}))
    assert model.ratings_of("a") == {2: 1}


def test_rate_accepts_columns_with_dates_and_guests(shop_log_model):
    shop_log_model.rate({"user": [2, None], "item": [1, 2], "basket": ["b", "g"], "date": ["13/02/2024", "01/02/2024"]})
    rows = shop_log_model.ratings.events().select("user", "item", "time", "basket").rows()
    assert rows[1:] == [(2, 1, 1707782400, "b"), (None, 2, 1706745600, "g")]


def test_rate_parses_text_in_dicts_and_dates_plain_rows_now(shop_log_model):
    shop_log_model.rate([{"user": 3, "item": 1, "time": "2024-01-01", "quantity": "2", "event": "Add to cart"}, (4, 1)])
    events = shop_log_model.ratings.events()
    assert events["time"].to_list() == [START, 1704067200, pytest.approx(time.time(), abs=600)]
    assert events.drop("time").rows()[1:] == [(3, 1, None, "add_to_cart", 2), (4, 1, None, None, None)]


def test_rate_rejects_batch_with_unknown_event_type(shop_log_model):
    with pytest.raises(md.DataError, match="Row 2: the event type 'poke'"):
        shop_log_model.rate([(5, 1), {"user": 5, "item": 2, "event": "poke"}])
    assert shop_log_model.ratings.n_events == 1


@pytest.mark.parametrize(
    ("scale", "row", "message"),
    [
        ((1, 5), (1, 1, 6), "outside the scale"),
        (None, (1, 1, 99), "outside the range"),
        (None, (1, 1, "good"), "not a usable number"),
        (None, (1, 1, float("inf")), "not a usable number"),
        (None, (" ", 1, 3), "empty"),
        (None, (1, 1), "expected"),
    ],
)
def test_rate_rejects_entire_batch_with_invalid_row(demo, scale, row, message):
    model = md.MBR().fit(md.read_ratings(demo.to_frame(), scale=scale))
    with pytest.raises(md.DataError, match=f"Row 2: .*{message}"):
        model.rate([("new", 1, 3), row])
    assert model.n_ratings == len(demo)
    assert model.ratings_of("new") == {}


@pytest.mark.parametrize(
    ("field", "value"),
    [
        ("user", " "),
        ("item", " "),
        ("basket", "x" * 1001),
        ("rating", "good"),
        ("time", "soon"),
        ("event", "poke"),
        ("quantity", "many"),
        ("event_order", "first"),
    ],
    ids=lambda value: value[:12],
)
def test_rate_attributes_invalid_value_to_its_field(shop_log_model, field, value):
    with pytest.raises(md.DataError) as error:
        shop_log_model.rate([{"user": 1, "item": 2} | {field: value}])
    assert error.value.parameter == field


@pytest.mark.parametrize("user", ["x" * 1001, 10**2000, 10**5000], ids=["text", "digits", "more digits"])
@pytest.mark.parametrize("function_name", ["rate", "read_ratings"])
def test_new_id_over_length_limit_is_rejected(model, function_name, user):
    read_rows = model.rate if function_name == "rate" else md.read_ratings
    with pytest.raises(md.DataError, match="limit of 1,000"):
        read_rows([(user, 1, 3)])
