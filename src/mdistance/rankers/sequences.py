"""Each user's ratings or positive events in chronological order."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from mdistance.data.event_order import sort_events
from mdistance.data.events import EffectiveEvents
from mdistance.rankers.data import RankingData
from mdistance.utils.arrays import Float64Array, IndexArray, Int64Array, concatenate_ranges
from mdistance.utils.durations import SECONDS_PER_DAY


class EventSequences(NamedTuple):
    """The columns of `SortedEvents`, in the same order, with the normalised value added."""

    user: IndexArray
    item: IndexArray
    value: Float64Array
    normalized_value: Float64Array
    """`value` mapped from the scale to 0..1."""
    time: Float64Array
    basket: Int64Array
    step: Int64Array

    def select_events(self, selection: Any) -> EventSequences:
        """Return the events that a mask, a slice or an array of indices selects."""
        return EventSequences(*(column[selection] for column in self))

    def select_users(self, users: Any, user_count: int) -> EventSequences:
        """Return the events of `users`, renumbered from 0. `user_count` exceeds every user index."""
        offsets = self.get_user_offsets(user_count)
        starts = offsets[users]
        stops = offsets[users + 1]
        selected = self.select_events(concatenate_ranges(starts, stops))
        return selected._replace(user=np.arange(len(users), dtype=np.uint32).repeat(stops - starts))

    def get_user_offsets(self, user_count: int) -> Int64Array:
        """Return offsets such that the events of user `u` are `offsets[u]:offsets[u + 1]`."""
        return self.user.searchsorted(np.arange(user_count + 1, dtype=np.uint32))

    def get_last_event_indices(self) -> Int64Array:
        """For each event, return the index of the same user's last event."""
        return self.user.searchsorted(self.user, "right") - 1


def build_event_sequences(data: RankingData, events: EffectiveEvents) -> EventSequences:
    """Sort `events`, leaving out dislikes."""
    if data.implicit and np.count_nonzero(events.value < 0):
        events = events.select_rows(events.value > 0)
    users, items, values, times, baskets, steps = sort_events(events, data.matrix.items.ids.sort_ranks)
    return EventSequences(users, items, values, data.normalize_ratings(values), times, baskets, steps)


def compute_age_in_days(reference_time: float, times: Float64Array) -> Float64Array:
    """The age is 0 for an event after `reference_time`, and infinite for an undated one."""
    return np.maximum(reference_time - times, 0) / SECONDS_PER_DAY
