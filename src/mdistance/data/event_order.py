"""Sorting each user's events by time, and grouping them into baskets."""

from functools import reduce
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from mdistance.data.events import MISSING, EffectiveEvents
from mdistance.utils.arrays import Float64Array, IndexArray, Int64Array, mark_run_starts


class SortedEvents(NamedTuple):
    """Events by user, oldest basket first, and in id order within a basket.

    A basket is the events that share a basket id or, lacking one, a time and an order. An event with none of these is
    a basket by itself.
    """

    user: IndexArray
    item: IndexArray
    value: Float64Array
    time: Float64Array
    """The time of the latest event in the basket."""
    basket: Int64Array
    """A serial number from 1, over all users."""
    step: Int64Array
    """Like `basket`, but a user's simultaneous baskets share a number, because their order is unknown."""


def sort_events(events: EffectiveEvents, item_ranks: NDArray[Any]) -> SortedEvents:
    """Sort `events` chronologically for each user. `item_ranks` is each item's rank in id order, by item index."""
    basket_keys = []
    if _has_values(events.basket):
        events = _unify_basket_times(events)
        basket_keys = [events.basket]
    time_keys = [column for column in (events.time, events.event_order) if _has_values(column)]
    pair_key: Any = events.user.astype(np.int64) << 32 | item_ranks[events.item]  # Mostly sorted already.
    if time_keys or basket_keys:
        order = np.lexsort((pair_key, *basket_keys, *reversed(time_keys), events.user))
    else:
        order = np.lexsort((pair_key,))
    users = events.user[order]
    keys = [column[order] for column in (*time_keys, *basket_keys)]
    steps = mark_run_starts(users, *keys[: len(time_keys)]).cumsum()
    if keys:
        has_no_key = reduce(np.maximum, keys) == MISSING
        baskets = (mark_run_starts(users, *keys) | has_no_key).cumsum()
    else:
        baskets = np.arange(1, len(users) + 1)
    return SortedEvents(users, events.item[order], events.value[order], events.time[order], baskets, steps)


def _has_values(column: Float64Array) -> bool:
    return bool(np.count_nonzero(column > MISSING))


def _unify_basket_times(events: EffectiveEvents) -> EffectiveEvents:
    """Give every event the latest time and order in its basket. The result is sorted by user and basket."""
    events = events.select_rows(np.lexsort((events.basket, events.user)))
    is_basket_start = mark_run_starts(events.user, events.basket) | (events.basket == MISSING)
    starts = np.flatnonzero(is_basket_start)
    baskets = is_basket_start.cumsum() - 1
    return events._replace(
        time=np.maximum.reduceat(events.time, starts)[baskets],
        event_order=np.maximum.reduceat(events.event_order, starts)[baskets],
    )
