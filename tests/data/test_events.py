"""The event log's views, against the reference implementation and on hand-written histories."""

import numpy as np
import pytest
from hypothesis import given, settings

import mdistance as md
from mdistance.data.ids import Guest
from tests.reference import events as reference
from tests.tables import START, generate_logs, make_log_rows


def get_pair_values(ratings):
    """Return {(user, item): value}, with guests labelled as in the reference."""
    rows = ratings.rows
    users = map(ratings.users.get_label, rows.get_row_indices())
    user_labels = [("guest", int(user.basket)) if isinstance(user, Guest) else user for user in users]
    pairs = zip(user_labels, map(ratings.items.get_label, rows.index), strict=True)
    return dict(zip(pairs, rows.value, strict=True))


@given(rows=generate_logs())
@settings(max_examples=150)
def test_pairs_equal_reference(rows):
    ratings = md.read_ratings(rows)
    expected = reference.build_from_log(rows)
    assert get_pair_values(ratings) == expected.pair_values
    assert len(ratings) == len(expected.pair_values)
    assert ratings.scale == expected.scale


@given(rows=generate_logs())
@settings(max_examples=150)
def test_event_count_equals_reference_and_rows_not_skipped(rows):
    ratings = md.read_ratings(rows)
    assert ratings.n_events == len(reference.merge_event_rows(rows))
    assert ratings.n_events == len(rows) - sum(ratings.reading.skipped.values())


@given(rows=generate_logs())
@settings(max_examples=150)
def test_effective_events_equal_reference(rows):
    ratings = md.read_ratings(rows)
    events = ratings.log.effective_events
    actual = [
        (str(ratings.items.get_label(item)), value, time)
        for item, value, time in zip(events.item, events.value, events.time, strict=True)
        if value > 0
    ]
    expected = [(str(item), value, time) for _, item, value, time, _ in reference.build_from_log(rows).session_events]
    assert sorted(actual) == sorted(expected)


def test_log_without_details_shares_arrays_with_pairs():
    ratings = md.read_ratings([(1, 1, 3), (1, 2, 4), (1, 1, 5)])
    assert ratings.rows is ratings.log.rows
    assert not ratings.log.details
    assert ratings.events().equals(ratings.to_frame())


def test_to_shared_memory_allocates_pairs_and_effective_events():
    allocated_arrays = []

    def allocate_array(array, spare=0):
        allocated_arrays.append(np.array(array))
        return allocated_arrays[-1]

    log = md.read_ratings(make_log_rows(seed=0)).log.to_shared_memory(allocate_array)
    arrays = [log.rows.index, log.pairs.index, log.pairs.value, *log.effective_events]
    assert set(map(id, arrays)) <= set(map(id, allocated_arrays))


@pytest.mark.parametrize(
    ("history", "expected_weight", "expected_scores"),
    [
        ([("purchase", 5), ("purchase", -2)], 1, [1]),
        ([("purchase", 5), ("purchase", -2), ("refund", 3)], None, [0]),
        ([("purchase", 1), ("purchase", 2), ("purchase", -2)], 1, [1]),
        ([("purchase", 1), ("purchase", 2), ("return", None)], 1, [1]),
        ([("return", 1), ("purchase", 1)], 1, [1]),
        ([("purchase", 1), ("view", None), ("return", None)], 0.2, [0.2]),
        ([("cart", 1), ("purchase", 1), ("remove_from_cart", 1)], 1, [1]),
        ([("purchase", 1), ("dislike", None), ("view", None)], None, []),
        ([("dislike", None), ("purchase", 1)], 1, [1]),
        ([("view", 0), ("purchase", 0)], 0.2, [0.2]),
    ],
    ids=str,
)
def test_pair_weight_reflects_returns_and_dislikes(history, expected_weight, expected_scores):
    rows = [
        {"user": "u", "item": "x", "time": START + index, "event": event_type, "quantity": quantity}
        for index, (event_type, quantity) in enumerate(history)
    ]
    rows.append({"user": "other", "item": "x", "time": START, "event": "purchase", "quantity": 1})
    model = md.OwnItems().fit(rows)
    assert model.ratings_of("u").get("x") == expected_weight
    assert model.recommend("u", repeats="allow")["score"].to_list() == expected_scores
