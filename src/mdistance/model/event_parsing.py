"""Parsing of the events that a caller passes to a model. Values are read by the same rules as the cells of a file."""

import math
from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import lru_cache, partial
from typing import Any

import numpy as np
import polars as pl

from mdistance.data.duplicates import round_time
from mdistance.data.event_types import DISLIKE, EventTypeWeights, apply_quantity, normalize_event_type
from mdistance.data.events import DETAIL_COLUMNS, Event
from mdistance.data.ids import Guest, Id, normalize_id, validate_new_id
from mdistance.data.ratings import Ratings
from mdistance.data.scale import MAX_RATING_MAGNITUDE
from mdistance.errors import DataError, quote_value
from mdistance.io.loading import read_columns
from mdistance.io.options import ReadOptions
from mdistance.io.schema.column_names import PAIR_ROLES, RATING_ROLES, Roles, find_named_columns
from mdistance.io.schema.number_parsing import parse_labels, parse_numbers
from mdistance.io.schema.time_parsing import UNAMBIGUOUS_SECONDS_RANGE, parse_times
from mdistance.io.series import to_series

EventRow = tuple[int, Id | Guest, Id, Event]
"""(row number from 1, user, item, event). A plain tuple, because it is much faster to build than a named one."""

_POSITIONAL_FIELDS = (*RATING_ROLES, "time")
"""The fields of a row that is a sequence."""
_NUMBER_TYPES = (float, int)
_TIME_UNIT_BOUNDS = [UNAMBIGUOUS_SECONDS_RANGE[1] * 1000**power for power in range(3)]
"""The largest Unix times that are read as seconds, as milliseconds and as microseconds."""
_ANONYMOUS_USER = 0
"""A placeholder id for the rows of an anonymous user's history."""

_get_rating_event = lru_cache(maxsize=1024)(Event)
"""Ratings take few distinct values, so events that hold only a rating are shared, which saves time and memory."""


def parse_pairs(pairs: Any) -> list[tuple[Id, Id]]:
    """Parse (user, item) rows, or a table of them."""
    parsed_pairs = []
    for row_number, row in _iter_rows(pairs, PAIR_ROLES, len(PAIR_ROLES)):
        user, item = (row["user"], row["item"]) if isinstance(row, Mapping) else row
        user = _parse_id(user, row_number, "user", normalize_id)
        item = _parse_id(item, row_number, "item", normalize_id)
        parsed_pairs.append((user, item))
    return parsed_pairs


def parse_events(rows: Any, implicit: bool, type_weights: EventTypeWeights) -> list[EventRow]:
    """Parse the argument of `Model.rate`.

    Rows that are not events are skipped: a missing rating, an ignored event type, or a purchase of zero units.
    """
    events: list[EventRow] = []
    unparsed_times: dict[int, Any] = {}  # By index in `events`.
    default_event = Event(type_weights.get_weight(None)) if implicit else None
    roles = PAIR_ROLES if implicit else RATING_ROLES
    role_count = len(roles)
    min_seconds, max_seconds = UNAMBIGUOUS_SECONDS_RANGE
    for row_number, row in _iter_rows(rows, roles, len(_POSITIONAL_FIELDS)):
        user: Id | Guest
        is_sequence = type(row) is tuple or not hasattr(row, "keys")
        if is_sequence and len(row) == role_count:  # The fast path: a row with no details.
            if default_event or (rating := _parse_number(row[2], row_number, "rating")) is not None:
                user = _parse_id(row[0], row_number, "user")
                item = _parse_id(row[1], row_number, "item")
                events.append((row_number, user, item, default_event or _get_rating_event(rating)))
            continue
        record = dict(zip(_POSITIONAL_FIELDS, row, strict=False)) if is_sequence else row
        event = _parse_event(record, row_number, implicit, type_weights)
        if event is None:
            continue
        time = event.time
        if isinstance(time, _NUMBER_TYPES) and min_seconds < time < max_seconds:
            if (rounded_time := round_time(time)) != time:
                event = event._replace(time=rounded_time)
        elif time is not None:
            unparsed_times[len(events)] = time
        is_guest = implicit and event.basket is not None and _is_missing(record["user"])
        user = Guest(str(event.basket)) if is_guest else _parse_id(record["user"], row_number, "user")
        events.append((row_number, user, _parse_id(record["item"], row_number, "item"), event))
    if unparsed_times:
        _replace_times(events, unparsed_times)
    return events


def _replace_times(events: list[EventRow], unparsed_times: dict[int, Any]) -> None:
    """Parse the times of each notation as one column, since one row may settle the order of day and month in others."""
    indices_by_notation: dict[object, list[int]] = {}
    for index, value in unparsed_times.items():
        indices_by_notation.setdefault(_get_time_notation(value), []).append(index)
    for indices in indices_by_notation.values():
        times = _parse_time_column(
            [unparsed_times[index] for index in indices], [events[index][0] for index in indices]
        )
        for index, time in zip(indices, times, strict=True):
            row_number, user, item, event = events[index]
            events[index] = (row_number, user, item, event._replace(time=time and round_time(time)))


def _get_time_notation(value: Any) -> object:
    """Return a key that is equal for times of one type and, if they are numbers, of one unit."""
    try:
        magnitude = abs(float(value))
    except (TypeError, ValueError, OverflowError):
        return type(value)
    return type(value), bisect_left(_TIME_UNIT_BOUNDS, magnitude)


def _parse_time_column(values: list[Any], row_numbers: list[int]) -> pl.Series:
    try:
        return parse_times(to_series(values), lambda index: f"Row {row_numbers[index]}")
    except DataError as error:
        cause = error.message.parts[0]  # The other parts advise an option for reading files.
        raise DataError(
            cause, "Write it like 2024-01-31 14:05:00, or as seconds since 1970.", parameter="time"
        ) from None


def _iter_rows(rows: Any, roles: Roles, max_length: int) -> Iterator[tuple[int, Any]]:
    """Yield (row number, row). A row is a mapping with all of `roles`, or up to `max_length` `_POSITIONAL_FIELDS`."""
    if not isinstance(rows, list):  # Building a table from a list would take longer than the write.
        rows = _to_row_iterable(rows, roles, with_details=max_length > len(PAIR_ROLES))
    for row_number, row in enumerate(rows, 1):
        if type(row) is not tuple and "user" in getattr(row, "_fields", ()) and set(roles) <= set(row._fields):
            row = row._asdict()
        if type(row) is not tuple and isinstance(row, Mapping):
            is_valid = all(role in row for role in roles)
        else:
            is_valid = not isinstance(row, str) and hasattr(row, "__len__") and len(roles) <= len(row) <= max_length
        if not is_valid:
            raise DataError(f"Row {row_number}: expected ({', '.join(roles)}), not {quote_value(row)}.")
        yield row_number, row


def _to_row_iterable(data: Any, roles: Roles, with_details: bool) -> Iterable[Any]:
    if isinstance(data, Ratings):
        data = data.events()
    if _is_table(data):
        if hasattr(data, "shape") and not data.shape[0]:
            return ()
        table = read_columns(data, roles, with_details, implicit=with_details and roles == PAIR_ROLES)
        return table.iter_rows() if tuple(table.columns) == tuple(roles) else table.iter_rows(named=True)
    if isinstance(data, str | Mapping) or not isinstance(data, Iterable):
        raise DataError(f"Expected a list of ({', '.join(roles)}) rows or a data frame, not {quote_value(data)}.")
    return data


def _is_table(data: Any) -> bool:
    """Return whether `data` is a data frame, a sparse matrix, or a mapping of names to columns."""
    if hasattr(data, "columns") or hasattr(data, "tocoo"):
        return True
    if not isinstance(data, Mapping) or not data:
        return False
    return all(hasattr(column, "__len__") and not isinstance(column, str) for column in data.values())


def _parse_event(
    record: Mapping[str, Any], row_number: int, implicit: bool, type_weights: EventTypeWeights
) -> Event | None:
    """Return the event with its time still unparsed, or None if the row is not an event."""
    time, event_order, basket, event_type, quantity = (
        None if _is_missing(cell := record.get(name)) else cell for name in DETAIL_COLUMNS
    )
    if event_order is not None:
        event_order = _parse_number(event_order, row_number, "event_order")
        event_order = event_order and event_order // 1  # Rounded down, as in a file.
    if basket is not None:
        basket = _parse_id(basket, row_number, "basket")
    event_type = normalize_event_type(event_type)
    if not implicit:
        rating = _parse_number(record["rating"], row_number, "rating")
        return None if rating is None else Event(rating, time, event_order, basket, event_type)

    label = None if record.get("rating") is None else _parse_number(record["rating"], row_number, "label")
    if quantity is not None:
        quantity = _parse_number(quantity, row_number, "quantity")
    if label is not None and label <= 0:
        # `Model.events_of` gives a return the rating 0, and a negative event its weight. Such a row is kept as it is.
        type_weight = type_weights.get_weight(event_type) if event_type and type_weights.has_weight(event_type) else 1
        if label == 0 and type_weight != 0 and (quantity or 0) >= 0:
            return None
        if label < 0 <= type_weight:
            event_type = DISLIKE
    type_weights.require_weights([event_type] if event_type else [], f"Row {row_number}")
    weight, is_counted = apply_quantity(
        type_weights.get_weight(event_type),
        type_weights.get_group(event_type),
        math.nan if quantity is None else quantity,
    )
    if not is_counted or type_weights.is_ignored(event_type):
        return None
    return Event(weight, time, event_order, basket, event_type, quantity)


def _parse_id(value: object, row_number: int, field: str, parse: Callable[[object], Id] = validate_new_id) -> Id:
    try:
        return parse(value)
    except DataError as error:
        raise DataError(f"Row {row_number}: ", error.message, parameter=field) from None


def _parse_number(value: Any, row_number: int, role: str) -> float | None:
    """Return None for a missing value. Anything but a plain number is parsed like a cell of a file."""
    if isinstance(value, _NUMBER_TYPES) and abs(value) <= MAX_RATING_MAGNITUDE:
        return float(value)
    cells = np.array([value]) if isinstance(value, np.generic) else [value]
    parse = parse_labels if role == "label" else partial(parse_numbers, role=role)
    number: float | None = parse(to_series(cells), lambda _: f"Row {row_number}", None).item()
    return number


def _is_missing(value: Any) -> bool:
    if isinstance(value, str):
        return not value.strip()
    return value is None or str(value) in ("nan", "NaT", "<NA>")


def normalize_history(history: Any, implicit: bool) -> list[Any]:
    """Convert an anonymous user's history to rows that `parse_events` takes.

    `history` is {item: rating}, an iterable of items, or rows or a table without a user.
    """
    if hasattr(history, "columns"):
        return _normalize_history_table(history, implicit)
    if hasattr(history, "iloc") and not _is_indexed_by_item(history):
        history = history.tolist()
    if hasattr(history, "items"):
        return [(_ANONYMOUS_USER, item, rating) for item, rating in history.items()]
    if isinstance(history, Iterable) and not isinstance(history, str):
        rows = [_add_anonymous_user(row) for row in history]
        if implicit or all(isinstance(row, Mapping) or len(row) == len(RATING_ROLES) for row in rows):
            return rows
    raise DataError(
        "Give a visitor's ratings as {item: rating}; or, if the data is implicit, as a list of items.",
        parameter="ratings",
    )


def _add_anonymous_user(row: Any) -> Any:
    if isinstance(row, Mapping):
        return {**row, "user": _ANONYMOUS_USER}
    return (_ANONYMOUS_USER, *row) if isinstance(row, tuple | list) else (_ANONYMOUS_USER, row)


def _is_indexed_by_item(series: Any) -> bool:
    """Return whether a pandas Series maps items to ratings, as opposed to being a column of a table."""
    if find_named_columns("item", [str(series.name)], ReadOptions()):
        return False
    index = series.index
    if index.name is not None or index.dtype.kind != "i":
        return True
    has_default_index = index.tolist() == list(range(len(index)))
    return series.name is None and not has_default_index


def _normalize_history_table(frame: Any, implicit: bool) -> list[Any]:
    if hasattr(frame, "iloc") and any(frame.index.names):
        frame = frame.reset_index()
    if not len(frame):
        return []
    columns = {str(name): frame[name] for name in frame.columns}
    if not find_named_columns("user", list(columns), ReadOptions()):
        columns = {"user": [_ANONYMOUS_USER] * len(frame), **columns}
    table: pl.DataFrame = read_columns(columns, PAIR_ROLES if implicit else RATING_ROLES, True, implicit=implicit)
    if table["user"].n_unique() > 1:
        raise DataError(
            "A visitor is one person, but this table has several users. Store them with `rate`.", parameter="ratings"
        )
    if "time" in table:
        table = table.sort("time", maintain_order=True)
    return table.with_columns(user=_ANONYMOUS_USER).to_dicts()
