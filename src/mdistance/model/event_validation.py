"""The checks and default values for new events that depend on the events a model already holds."""

import math
import time
from collections.abc import Sequence

import numpy as np

from mdistance.data.duplicates import round_time
from mdistance.data.event_types import PURCHASE
from mdistance.data.ids import Guest, Id
from mdistance.data.outliers import check_ratings
from mdistance.model.event_parsing import EventRow
from mdistance.model.state import ModelState


def validate_rating_scale(state: ModelState, rows: Sequence[EventRow]) -> None:
    """Raise `DataError` for a rating that is outside a declared scale, or is an outlier for an inferred one."""
    if state.source.implicit:
        return
    matrix = state.matrix
    low, high = matrix.scale
    for _, _, _, event in rows:
        if not low <= event.value <= high:
            break
    else:
        return  # Outlier detection takes a pass over all ratings, so it runs only if the scale would change.
    values = np.array([event.value for *_, event in rows])
    declared_scale = matrix.scale if matrix.scale_declared else None
    stored_values = None if matrix.scale_declared else matrix.get_values()
    check_ratings(values, lambda index: f"Row {rows[index][0]}", declared_scale, stored_values)


def prepare_events(state: ModelState, rows: list[EventRow], require_time: bool = False) -> list[EventRow]:
    """Validate `rows` and fill in their missing details. `state` is not changed.

    A row with no time gets the current time if the log has times, or if `require_time`. If the log has only an event
    order, the row follows the user's last event. If it has event types, an untyped positive event gets the heaviest.
    """
    validate_rating_scale(state, rows)
    detail_names = state.log.detail_names
    if not detail_names and not require_time:
        return rows
    has_times = "time" in detail_names
    has_only_order = "event_order" in detail_names and not has_times
    now = round_time(time.time()) if has_times or (require_time and not has_only_order) else None
    default_type = _get_default_event_type(state)
    is_purchase_default = state.log.base.type_weights.get_group(default_type) == PURCHASE
    last_orders: dict[Id | Guest, float] = {}
    prepared_rows = []
    for row_number, user, item, event in rows:
        # An order must not become a view because the log has no purchase yet: its export would not match it.
        takes_default_type = event.event is None and event.value > 0 and (event.basket is None or is_purchase_default)
        if default_type and takes_default_type:
            event = event._replace(event=default_type, value=state.log.base.type_weights.get_weight(default_type))
        if event.time is None and now is not None:
            event = event._replace(time=_choose_event_time(state, user, item, now))
        elif event.time is None and event.event_order is None and has_only_order:
            last_order = last_orders.get(user) or state.log.get_max_event_order(state.matrix.users.ids.get_index(user))
            last_orders[user] = last_order + 1
            event = event._replace(event_order=last_orders[user])
        prepared_rows.append((row_number, user, item, event))
    return prepared_rows


def _get_default_event_type(state: ModelState) -> str | None:
    """Return the event type in the log that has the highest weight. Ties go to the first name."""
    if not state.has_event_types:
        return None
    event_types = sorted(+state.get_event_type_counts(), key=lambda name: name or "~")  # None sorts last.
    return max(event_types, key=state.log.base.type_weights.get_weight, default=None)


def _choose_event_time(state: ModelState, user: Id | Guest, item: Id, now: float) -> float:
    """Return `now`, or a later time if the pair has a rating dated in the future, so that the new rating wins."""
    if state.source.implicit:
        return now
    matrix = state.matrix
    events = state.log.get_pair_events(matrix.users.ids.get_index(user), matrix.items.ids.get_index(item))
    latest_time = events[-1].time if events else None
    if latest_time is None or latest_time < now:
        return now
    return round_time(latest_time + max(1e-6, 2 * math.ulp(latest_time)))  # The next time that survives rounding.
