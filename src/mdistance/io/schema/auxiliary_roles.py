"""Inference of the columns that complete the events of a table with a header, once its main roles are assigned."""

import re

from mdistance.data.event_types import RATING_EVENT_TYPES, normalize_event_type
from mdistance.io.options import ReadOptions
from mdistance.io.schema.column_names import Roles, is_generic_title_name, list_name_matches, normalize_column_name
from mdistance.io.schema.export_detection import find_known_export
from mdistance.io.schema.type_inference import (
    HeadSample,
    has_only_small_numbers,
    is_clock_column,
    is_constant_column,
    is_date_column,
    is_day_column,
    is_empty_column,
    is_label_column,
    is_numeric_column,
)

_MAX_RATING = 100
_DATE_OR_CLOCK_NAME = re.compile("time|date|hour|zeit|hora|heure", re.IGNORECASE)


def assign_auxiliary_roles(sample: HeadSample, columns: dict[str, int], roles: Roles, options: ReadOptions) -> None:
    """Add "clock", "status" and "title" to `columns`, and a rating that is stored as the value of an event."""
    _assign_clock(sample, columns)
    if "rating" not in columns and options.rating_column is None and options.events is None and "rating" in roles:
        _assign_event_value(sample, columns)
    if "basket" in columns and "rating" not in columns and "status" not in columns:
        for column in _list_available_columns(sample, "status", columns)[:1]:
            columns["status"] = column
    if "item" in columns and "title" not in columns and find_known_export(sample.header) is None:
        _assign_title(sample, columns)


def is_purchase_log(sample: HeadSample, columns: dict[str, int]) -> bool:
    """Return whether a table without a rating is certainly implicit feedback, although it has no basket or event type.

    That is so for a table with times that is a well-known export, or has no other column, or has prices and no
    column that could be a rating.
    """
    if not sample.header or "time" not in columns:
        return False
    if find_known_export(sample.header):
        return True
    price_columns = _list_available_columns(sample, "price", columns)
    for column, name in enumerate(sample.header):
        if column in columns.values() or column in price_columns or normalize_column_name(name).endswith("id"):
            continue
        cells = sample.get_cells(column)
        if has_only_small_numbers(cells, _MAX_RATING) or (is_label_column(cells) and not is_numeric_column(cells)):
            return False
    return bool(price_columns) or len(columns) == sample.width


def _list_available_columns(sample: HeadSample, role: str, columns: dict[str, int]) -> list[int]:
    return [column for column in list_name_matches(role, sample.header or ()) if column not in columns.values()]


def _assign_clock(sample: HeadSample, columns: dict[str, int]) -> None:
    """Pair a column of dates with the column that has the time of day."""
    if "time" not in columns:
        return
    time_cells = sample.get_cells(columns["time"])
    is_clock = is_clock_column(time_cells)
    if not is_clock and not is_day_column(time_cells):
        return
    is_partner = is_day_column if is_clock else is_clock_column
    candidates = _list_available_columns(sample, "time", columns) + [
        column
        for column, name in enumerate(sample.header or ())
        if column not in columns.values() and _DATE_OR_CLOCK_NAME.search(name)
    ]
    partner = next((column for column in candidates if is_partner(sample.get_cells(column))), None)
    if partner is not None:
        columns["time"], columns["clock"] = (partner, columns["time"]) if is_clock else (columns["time"], partner)


def _assign_event_value(sample: HeadSample, columns: dict[str, int]) -> None:
    """An event's value is a rating if all events are ratings, or, in a well-known export, if they have no type."""
    if "event" in columns:
        event_types = set(map(normalize_event_type, sample.get_cells(columns["event"]))) - {None}
        has_ratings = bool(event_types) and event_types <= set(RATING_EVENT_TYPES)
    else:
        has_ratings = find_known_export(sample.header) is not None
    for column in _list_available_columns(sample, "event value", columns)[:1]:
        if has_ratings and is_numeric_column(sample.get_cells(column)):
            columns["rating"] = column


def _assign_title(sample: HeadSample, columns: dict[str, int]) -> None:
    """A column with a generic name is rejected here if the sample shows that it does not describe the item."""
    assert sample.header
    for column in _list_available_columns(sample, "item name", columns):
        if not is_generic_title_name(sample.header[column]) or _can_be_titles(sample, column, columns):
            columns["title"] = column
            return


def _can_be_titles(sample: HeadSample, column: int, columns: dict[str, int]) -> bool:
    assert sample.header
    cells = sample.get_cells(column)
    if is_empty_column(cells) or is_numeric_column(cells) or is_date_column(cells):
        return False

    def count_values(role: str) -> tuple[int, int]:
        """Return the numbers of distinct ids of `role`, and of distinct pairs of an id and a name."""
        ids = sample.get_cells(columns[role])
        return len(set(ids)), len(set(zip(ids, cells, strict=True)))

    item_count, pair_count = count_values("item")
    if 2 * (pair_count - item_count) > len(cells) - item_count or (item_count > 1 and is_constant_column(cells)):
        return False
    if "user" not in columns:
        return True
    user_count, pair_count = count_values("user")
    may_be_user_name = normalize_column_name(sample.header[column]) == "name"
    return pair_count > user_count or (user_count == len(cells) and not may_be_user_name)
