"""Duplicate events are merged by one rule in a fresh fit, a live model and a store."""

import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import mdistance as md
from mdistance import storage
from mdistance.data.duplicates import merge_pair_events
from mdistance.data.event_types import EventTypeWeights
from mdistance.data.events import Event
from mdistance.model.event_parsing import parse_events
from mdistance.storage.records import ComponentConfig, ModelConfig

START = 1_700_000_000
HOUR = 3600
SCHEMA = {"user": str, "item": str, "time": float, "basket": str, "event": str, "quantity": float}
MODEL = ModelConfig(ComponentConfig("knn", {}), ComponentConfig("ridge", {}), liked=None)


def build_row(hours=0, basket="A", event=None, quantity=None, user="ann"):
    time = None if hours is None else START + hours * HOUR
    return {"user": user, "item": "tea", "time": time, "basket": basket, "event": event, "quantity": quantity}


def read_rows(rows):
    """Another user's rows keep every column in use."""
    other_rows = [build_row(0, "Y", "purchase", 1, "bob"), build_row(99, "Z", "view", 2, "cy")]
    return md.read_ratings(pl.DataFrame([*rows, *other_rows], SCHEMA), implicit=True)


def get_events(ratings):
    return ratings.log.get_pair_events(ratings.users.get_index("ann"), ratings.items.get_index("tea"))


def parse_rows(rows):
    return [row[1:] for row in parse_events(rows, True, EventTypeWeights())]


def merge_rows(old_events, rows):
    return merge_pair_events(old_events, [event for *_, event in parse_rows(rows)], implicit=True)


def generate_rows(hours):
    row = st.builds(
        build_row,
        hours=st.sampled_from(hours),
        basket=st.sampled_from([None, "A", "A", "B"]),
        event=st.sampled_from([None, None, "purchase", "like", "view", "return", "remove_from_cart"]),
        quantity=st.sampled_from([None, 1, 2, -1]),
    )
    return st.lists(row, min_size=1, max_size=7)


ROWS = generate_rows([0, 1, 20, 24, 40, 70]) | generate_rows([None])
"""All rows have a time or none has, because the reader gives an undated line the time of its basket."""


@pytest.mark.parametrize(
    ("first", "second", "expected_count"),
    [
        (build_row(0), build_row(1), 1),
        (build_row(0), build_row(24), 2),
        (build_row(0), build_row(None), 1),
        (build_row(0), build_row(0, basket="B"), 2),
        (build_row(0), build_row(1, event="purchase"), 1),
        (build_row(0), build_row(1, event="view"), 2),
        (build_row(0), build_row(0, quantity=-1), 2),
        (build_row(0, event="like"), build_row(0, event="purchase"), 2),
        (build_row(0, event="return"), build_row(1, quantity=-1), 1),
        (build_row(0, event="remove_from_cart"), build_row(1, quantity=-1), 2),
        (build_row(0, basket=None), build_row(1, basket=None), 2),
        (build_row(0, basket=None), build_row(0, basket=None, event="purchase"), 1),
        (build_row(0, basket=None), build_row(1e-10, basket=None), 1),
    ],
)
def test_read_ratings_merges_only_duplicates(first, second, expected_count):
    assert len(get_events(read_rows([first, second]))) == expected_count


def test_merged_event_keeps_latest_time_type_and_total_quantity():
    rows = [build_row(0, event="purchase", quantity=2), build_row(1, quantity=3)]
    assert get_events(read_rows(rows)) == [Event(1.0, START + HOUR, None, "A", "purchase", 5.0)]


@pytest.mark.parametrize(("quantity", "expected"), [(3, 3), (None, 2)])
def test_later_write_replaces_quantity_if_it_has_one(quantity, expected):
    (event,) = merge_rows(merge_rows([], [build_row(0, quantity=2)]), [build_row(1, quantity=quantity)])
    assert event.quantity == expected


def test_item_that_is_added_again_stays_in_cart():
    rows = [build_row(hours, event=event) for hours, event in enumerate(["cart", "remove_from_cart", "cart"])]
    assert md.Fused().fit(read_rows(rows)).items_of("ann") == ["tea"]


@given(rows=ROWS)
@settings(max_examples=60)
@pytest.mark.slow
def test_merge_pair_events_equals_fresh_read(rows):
    assert merge_rows([], rows) == get_events(read_rows(rows))


@given(batches=st.lists(st.tuples(st.booleans(), ROWS), min_size=1, max_size=3))
@settings(max_examples=40)
@pytest.mark.slow
def test_store_equals_live_merge_and_fresh_read(tmp_path_factory, batches):
    expected = []
    with storage.open_store(tmp_path_factory.mktemp("store") / "shop.db") as store:
        store.create_store(read_rows([]), MODEL)
        for is_import, rows in batches:
            if is_import:
                store.import_ratings(read_rows(rows))
            else:
                store.add_events(lambda rows=rows: parse_rows(rows))
            expected = merge_rows(expected, rows)
        stored_count = store.read_dataset().events.filter(user="ann").height
    assert stored_count == len(expected)
    assert get_events(md.read_ratings(store.location)) == expected


def test_rate_merges_a_duplicate_as_a_fresh_fit_does():
    rows = [build_row(0, quantity=2), build_row(1, event="purchase")]
    model = md.Fused().fit(read_rows(rows[:1]))
    model.rate(rows[1:])
    assert get_events(model.ratings) == get_events(read_rows(rows))


def test_store_rounds_the_times_of_an_older_model_file(tmp_path):
    ratings = read_rows([build_row(0, basket=None), build_row(1, basket=None)])
    ratings.log.details["time"][:2] = START + 0.001, START + 0.0010002
    with storage.open_store(tmp_path / "shop.db") as store:
        store.create_store(ratings, MODEL)
        assert store.read_dataset().events.filter(user="ann")["time"].to_list() == [START + 0.001]


def test_rate_rounds_event_order_down():
    model = md.Fused().fit(pl.DataFrame({"user": [1, 1], "item": [1, 2], "event_order": [1, 2]}))
    model.rate([{"user": 1, "item": 2, "event_order": 2.5}])
    assert [event["event_order"] for event in model.events_of(1)] == [1, 2]


def test_new_baskets_get_distinct_numbers():
    basket_count = 150_000  # About five pairs of these would collide in 31 bits.
    events = [Event(1.0, basket=f"{number * 2654435761:x}") for number in range(basket_count)]
    log = read_rows([]).log.build_compatible_log([{0: events}])
    assert len(log.effective_events.basket) == basket_count
