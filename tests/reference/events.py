"""The reference implementation of the event log: duplicates, returns, dislikes and sessions.

An input row is a dict with user, item and time, and optionally basket, event and quantity.
"""

from collections import defaultdict
from dataclasses import dataclass, field

EVENT_WEIGHTS = {"view": 0.2, "cart": 0.5, "purchase": 1.0, "dislike": -1.0, "return": 0.0, "remove_from_cart": 0.0}
REVERSED_EVENT_TYPES = {"return": "purchase", "remove_from_cart": "cart"}
"""The event type that each type of return reverses first."""


@dataclass
class ReferenceDataset:
    """The input of the reference rankers. A value is a rating, or the weight of a positive event."""

    pair_values: dict
    """By (user, item)."""
    scale: tuple
    implicit: bool = False
    session_events: list = field(default_factory=list)
    """(user, item, value, time, basket) for each item with an effective positive event in a session."""
    disliked_pairs: set = field(default_factory=set)

    def is_positive(self, value):
        low, high = self.scale
        return self.implicit or value >= low + 0.7 * (high - low) - 1e-9

    def get_strength(self, value):
        return value / self.scale[1] if self.implicit else float(self.is_positive(value))

    def has_consumed(self, user, item):
        if (user, item) not in self.pair_values:
            return False
        return not self.implicit or self.pair_values[user, item] == self.scale[1]


def build_from_ratings(table, scale, times):
    """`table` and `times` hold the rating and the time of each (user, item)."""
    session_events = [(*pair, rating, times[pair], None) for pair, rating in table.items()]
    return ReferenceDataset(table, scale, session_events=session_events)


def get_event_type(row):
    return row.get("event") or "purchase"


def get_event_value(row):
    weight = EVENT_WEIGHTS[get_event_type(row)]
    is_return = weight > 0 and (row.get("quantity") or 0) < 0
    return 0.0 if is_return else weight


def merge_event_rows(rows):
    """Return the events, each with a "value". Duplicate rows are merged, and a purchase of 0 units is dropped."""
    events = {}
    for row in rows:
        if row.get("quantity") == 0 and get_event_type(row) == "purchase":
            continue
        user = ("guest", row["basket"]) if row["user"] is None else row["user"]
        value = get_event_value(row)
        identity = user, row["item"], row["time"], row.get("basket"), row.get("event"), value == 0
        duplicate = events.get(identity, {})
        quantities = [event["quantity"] for event in (duplicate, row) if event.get("quantity") is not None]
        events[identity] = row | {"user": user, "quantity": sum(quantities) if quantities else None, "value": value}
    return list(events.values())


def _get_chronological_key(event):
    return event["time"], event["value"] <= 0, event["value"], event.get("basket") or 0, event.get("event") or ""


def _apply_return(return_event, positive_events):
    """Subtract the returned units from `positive_events`, latest first, and return the events that have units left."""
    return_type = get_event_type(return_event)
    reversed_type = REVERSED_EVENT_TYPES.get(return_type, return_type)
    candidates = [event for event in positive_events if get_event_type(event) == reversed_type] or positive_events
    if not candidates:
        return []
    units_to_return = abs(return_event["quantity"] or 0) or candidates[-1]["units"]
    for event in reversed(candidates):
        returned_units = min(units_to_return, event["units"])
        event["units"] -= returned_units
        units_to_return -= returned_units
    return [event for event in positive_events if event["units"]]


def _replay_pair_events(events):
    """Return the effective positive events of one pair, and whether it is disliked."""
    positive_events = []
    is_disliked = False
    for event in sorted(events, key=_get_chronological_key):
        if event["value"] > 0:
            positive_events.append(event | {"units": abs(event["quantity"] or 1)})
            is_disliked = is_disliked and event["value"] < 1
        elif event["value"] < 0:
            is_disliked = True
        else:
            positive_events = _apply_return(event, positive_events)
    return positive_events, is_disliked


def build_from_log(rows):
    events = merge_event_rows(rows)
    events_by_pair = defaultdict(list)
    for event in events:
        events_by_pair[event["user"], event["item"]].append(event)
    max_weight = max((event["value"] for event in events if event["value"] > 0), default=1)
    dataset = ReferenceDataset({}, (0, max_weight), implicit=True)

    for pair, pair_events in events_by_pair.items():
        positive_events, is_disliked = _replay_pair_events(pair_events)
        if is_disliked:
            dataset.disliked_pairs.add(pair)
        elif positive_events:
            dataset.pair_values[pair] = max(event["value"] for event in positive_events)
        sessions = defaultdict(list)
        for event in positive_events:
            sessions[event.get("basket") or event["time"]].append(event)
        for session in sessions.values():
            value = max(event["value"] for event in session)
            dataset.session_events.append((*pair, value, session[0]["time"], session[0].get("basket")))
    return dataset
