"""The rule for which rows of one user and item are the same event.

Times are compared as whole microseconds. Explicit ratings are duplicates if their time and event order are equal.
Implicit rows are duplicates if they have the same basket, value and event type, and

- with a basket, each is less than `BASKET_WINDOW_SECONDS` after the previous one, or the previous one has no time;
- without a basket, their time and event order are equal.

A row without an event type has the highest weight, or is a return. It matches the first type, by name, of the rows
that otherwise agree with it. Merged rows keep the latest time, and the event type if any of them has one.

`merge_pair_events` applies the rule to the few events of a write, and `find_duplicate_runs` to the arrays of a whole
log. tests/data/test_duplicates.py checks that they agree.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import polars as pl

from mdistance.data.event_types import PURCHASE, EventTypeWeights
from mdistance.data.events import MISSING, Event, build_chronological_keys
from mdistance.data.ids import get_id_sort_key
from mdistance.utils.arrays import BoolArray, Float64Array, Int64Array, mark_run_starts
from mdistance.utils.durations import SECONDS_PER_DAY

BASKET_WINDOW_SECONDS = SECONDS_PER_DAY
_MICROSECONDS_PER_SECOND = 1e6

_get_type_group = EventTypeWeights().get_group


def round_time(seconds: float) -> float:
    """Round to a whole microsecond, so that every spelling of one instant gives the same float."""
    return round(seconds * _MICROSECONDS_PER_SECOND) / _MICROSECONDS_PER_SECOND


def round_times(seconds: Float64Array) -> Float64Array:
    """Like `round_time`, for an array. `MISSING` is kept."""
    return np.round(seconds, 6)


def _is_within_window(earlier: Any, later: Any) -> Any:
    """Compare two rounded times, or two arrays of them. Half a microsecond absorbs the error of the addition."""
    return (earlier == MISSING) | (later < earlier + (BASKET_WINDOW_SECONDS - 0.5 / _MICROSECONDS_PER_SECOND))


def _get_position(event: Event) -> tuple[float, float]:
    """Return the rounded time and the event order, with `MISSING` for None."""
    return (
        MISSING if event.time is None else round_time(event.time),
        MISSING if event.event_order is None else event.event_order,
    )


def merge_pair_events(old_events: Iterable[Event], new_events: Iterable[Event], implicit: bool) -> list[Event]:
    """Return the events of one pair after a write, oldest first.

    The quantities of duplicates among `new_events` are added, as in a file. The rating or quantity of a new event
    then replaces that of an old duplicate, so repeating a write changes nothing.
    """
    if not implicit:
        by_position = {_get_position(event): event for event in (*old_events, *new_events)}
        return [by_position[position] for position in sorted(by_position)]
    batch = list(new_events)
    batch = [_merge_run(batch, run, new_start=0) for run in _iter_runs(batch)]
    events = [*old_events, *batch]
    new_start = len(events) - len(batch)
    merged = [_merge_run(events, run, new_start) for run in _iter_runs(events)]
    return sorted(merged, key=_get_sort_key) if len(merged) > 1 else merged


def _get_sort_key(event: Event) -> list[Any]:
    time, event_order = _get_position(event)
    basket = () if event.basket is None else get_id_sort_key(event.basket)
    details = {"time": time, "event_order": event_order, "basket": basket, "event": event.event or ""}
    return build_chronological_keys(event.value, details, implicit=True)


def _iter_runs(events: Sequence[Event]) -> Iterator[list[int]]:
    """Yield the indices of each set of duplicates among the implicit `events`, oldest first."""
    groups: dict[tuple[Any, ...], list[int]] = {}
    for index, event in enumerate(events):
        position = _get_position(event) if event.basket is None else None
        groups.setdefault((event.basket, event.value, position), []).append(index)
    for (_, value, _), indices in groups.items():
        if len(indices) == 1:
            yield indices
            continue
        names = {name for index in indices if (name := events[index].event)}
        default_type = min((name for name in names if value or _get_type_group(name) == PURCHASE), default="")
        rows = sorted((events[index].event or default_type, *_get_position(events[index]), index) for index in indices)
        run = [rows[0][-1]]
        for (previous_type, previous_time, _, _), (event_type, time, _, index) in pairwise(rows):
            if event_type != previous_type or not _is_within_window(previous_time, time):
                yield run
                run = []
            run.append(index)
        yield run


def _merge_run(events: Sequence[Event], run: list[int], new_start: int) -> Event:
    """Merge the duplicates at the indices `run`. The events from the index `new_start` on are those being written."""
    latest = events[run[-1]]
    if len(run) == 1:
        return latest
    quantities = {index: quantity for index in run if (quantity := events[index].quantity) is not None}
    new_quantities = [quantity for index, quantity in quantities.items() if index >= new_start]
    return latest._replace(
        event=max(events[index].event or "" for index in run) or None,
        quantity=sum(new_quantities or quantities.values()) if quantities else None,
    )


def find_duplicate_runs(
    pair_numbers: Int64Array, values: Float64Array, details: Mapping[str, Float64Array], type_names: Iterable[str]
) -> tuple[Int64Array, BoolArray]:
    """Return an order of implicit rows in which duplicates are adjacent and oldest first, and where each run starts.

    The rows must be sorted by pair and then chronologically, with rounded times. `details["event"]` indexes
    `type_names`, which are sorted.
    """
    missing_column = np.broadcast_to(MISSING, len(values))
    baskets = details.get("basket", missing_column)
    times = details.get("time", missing_column)
    position_keys = [details[name] for name in ("time", "event_order") if name in details]
    group_keys = [pair_numbers, *(np.where(baskets == MISSING, key, MISSING) for key in position_keys), values]
    if "basket" in details:
        order = argsort_by_keys([pair_numbers, baskets, *group_keys[1:]])
        is_start = mark_run_starts(*(key[order] for key in (baskets, *group_keys)))
    else:  # The chronological order already has each group together.
        order = np.arange(len(values))
        is_start = mark_run_starts(*group_keys)
    if "event" in details:
        group_numbers = is_start.cumsum()
        types = _resolve_missing_types(details["event"][order], values[order], is_start, type_names)
        by_type = argsort_by_keys([group_numbers, types])
        order = order[by_type]
        is_start |= mark_run_starts(types[by_type])
    sorted_times = times[order]
    is_start[1:] |= ~_is_within_window(sorted_times[:-1], sorted_times[1:])
    return order, is_start


def _resolve_missing_types(
    types: Float64Array, values: Float64Array, is_group_start: BoolArray, type_names: Iterable[str]
) -> Float64Array:
    """Replace `MISSING` in `types` with the first type of the row's group that it matches, if there is one."""
    is_missing = types == MISSING
    if not is_missing.any():
        return types
    purchase_types = [index for index, name in enumerate(type_names) if _get_type_group(name) == PURCHASE]
    is_candidate = ~is_missing & ((values != 0) | np.isin(types, purchase_types))
    default_types = np.minimum.reduceat(np.where(is_candidate, types, np.inf), np.flatnonzero(is_group_start))
    return np.where(is_missing, default_types[is_group_start.cumsum() - 1], types)


def argsort_by_keys(keys: list[Any]) -> Any:
    """Return the stable sort order by several arrays, most significant first. Several times faster than `lexsort`."""
    frame = pl.DataFrame({str(index): key for index, key in enumerate(keys)})
    return frame.select(pl.arg_sort_by(frame.columns, maintain_order=True)).to_series().to_numpy()
