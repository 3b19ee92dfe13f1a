"""Selection of the columns that describe the item, when an event log is given as a catalogue.

Erasing a user does not touch the catalogue, so it must hold nothing about a customer or an order. A column is
therefore dropped unless its name or its values show that it belongs to the item.
"""

import re

import polars as pl

from mdistance.io.schema.column_names import list_name_matches, normalize_column_name
from mdistance.io.schema.export_detection import find_known_export
from mdistance.io.table import Table

_EVENT_NAME = re.compile(
    "customer|user|buyer|client|email|phone|billing|shipping|address|street|zip|postcode|order(?!ed)|invoice|receipt"
    "|transaction|session|payment|note|comment|message|review|propert(y|ies)$|quantity|qty|total|discount|status"
)
_ITEM_NAME = re.compile(
    r"(product|item|lineitem|unit|variant|sub|main)?"
    r"(price|brand|vendor|manufacturer|category\d?|categories|department|aisle|genres?|colou?r|size|sku)"
    r"|(product|item|lineitem|movie|book)(name|title|type|tags|description)"
)
_MIN_CONSISTENT_FRACTION = 0.9
_MIN_CONSISTENT_TITLE_FRACTION = 0.5
"""Titles are edited over time, and a shop may write remarks such as `damaged` in their column."""


def drop_event_columns(table: Table, frame: pl.DataFrame) -> tuple[pl.DataFrame, bool]:
    """Return the item columns of `frame`, whose names are the roles of `table`, and whether it is an event log."""
    names = {role: name for role, name in table.column_names.items() if role != "item" and role in frame}

    def find_roles(event_role: str) -> list[str]:
        return [list(names)[index] for index in list_name_matches(event_role, list(names.values()))]

    user_roles = find_roles("user") + [role for role in names if "email" in normalize_column_name(names[role])]
    basket_roles = find_roles("basket")
    detail_roles = [role for event_role in ("time", "quantity", "event", "rating") for role in find_roles(event_role)]
    has_repeats = bool(frame["item"].drop_nulls().is_duplicated().any())
    export = find_known_export(table.header)
    if export is not None and export.is_catalog:
        return frame, False
    has_orders = bool(basket_roles) and (has_repeats or bool(user_roles))
    if not (export or has_orders or (user_roles and (has_repeats or detail_roles))):
        return frame.drop(set(user_roles) - {"title"}), False

    owner_role = next((role for role in user_roles + basket_roles if frame[role].count()), None)
    export_titles = set(map(normalize_column_name, export.columns.get("title", "").split("|") if export else ()))
    kept_roles = ["item"]
    for role, header_name in names.items():
        name = normalize_column_name(header_name)
        if role in user_roles + basket_roles + detail_roles or _EVENT_NAME.search(name) or not frame[role].count():
            continue
        has_item_name = _ITEM_NAME.fullmatch(name) or (role == "title" and name in export_titles)
        if has_item_name or _is_item_attribute(frame, role, owner_role, is_title=role == "title" and name != "name"):
            kept_roles.append(role)
    return frame.select(kept_roles), True


def _is_item_attribute(frame: pl.DataFrame, role: str, owner_role: str | None, is_title: bool) -> bool:
    """Return whether different users or orders have the same value for an item, and the values differ between items.

    If no item has values from two of them, only a title is accepted.
    """
    owner_count = pl.len() if owner_role is None else pl.col(owner_role).drop_nulls().n_unique()
    by_value = frame.drop_nulls(["item", role]).group_by("item", role).agg(owners=owner_count)
    owners = pl.col("owners")
    by_item = by_value.filter(owners > 0).group_by("item").agg(repeats=owners.sum() - 1, matches=owners.max() - 1)
    repeat_count = by_item["repeats"].sum()
    if not repeat_count:
        return is_title
    fraction = _MIN_CONSISTENT_TITLE_FRACTION if is_title else _MIN_CONSISTENT_FRACTION
    return float(by_item["matches"].sum()) >= fraction * float(repeat_count) and by_value[role].n_unique() > 1
