"""Merging of a write into a catalogue, in memory or in a store. It reads only the rows of the written items.

A write sets the fields that it has and keeps the others. An attribute keeps its type while any item has a value for
it. The type can only widen, which changes no filter's result: integers to numbers, or dates to times.
"""

import datetime
from collections.abc import Collection, Mapping
from typing import Any, Protocol

import polars as pl

from mdistance.data.attribute_types import (
    COLUMN_DTYPES,
    TYPE_DESCRIPTIONS,
    TYPE_NAMES,
    cast_column,
    convert_text_column,
    format_column,
)
from mdistance.data.catalog import Catalog, find_attribute_name
from mdistance.data.cell_parsing import MISSING_VALUE_MARKERS, mark_missing_cells
from mdistance.data.conditions import format_attribute_value
from mdistance.data.ids import Id, build_id_column, normalize_ids
from mdistance.data.item_records import AttributeValue, ItemRecords, check_attribute_count
from mdistance.errors import DataError, quote_value

CatalogUpdate = Catalog | ItemRecords
"""A table sets every cell of its columns. Records set only the fields that each of them has."""

_WIDER_TYPES = {"whole": "number", "date": "time", "text": "several"}
_TYPE_NAMES_BY_CLASS = {
    bool: "boolean",
    int: "whole",
    float: "number",
    datetime.datetime: "time",
    datetime.date: "date",
    list: "several",
    str: "text",
}
_UNTYPED_MARKERS = frozenset(MISSING_VALUE_MARKERS) - {"na", "none"}
"""Text that does not make a new attribute a text attribute. The two exceptions are also words."""


class StoredCatalog(Protocol):
    """The catalogue that a write is merged into."""

    @property
    def column_types(self) -> dict[str, str]: ...

    def read_rows(self, items: list[Id]) -> pl.DataFrame:
        """Return "item" and the columns of `column_types`, for those of `items` that have a row, in any order."""

    def has_values(self, attribute: str, excluded_items: Collection[Id]) -> bool:
        """Return whether any item outside `excluded_items` has a value for `attribute`."""


class _MemoryCatalog:
    """Implements `StoredCatalog`."""

    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog
        self.column_types = catalog.column_types

    def read_rows(self, items: list[Id]) -> pl.DataFrame:
        return self._catalog.select_rows([row for row in self._catalog.find_rows(items) if row is not None])

    def has_values(self, attribute: str, excluded_items: Collection[Id]) -> bool:
        return self._catalog.frame[attribute].count() > self.read_rows(list(excluded_items))[attribute].count()


def merge_catalog(catalog: Catalog | None, update: CatalogUpdate) -> Catalog | None:
    """Return `catalog` with `update` applied."""
    if not len(update.items):
        return catalog
    if catalog is None and isinstance(update, Catalog):
        return update
    rows = build_updated_rows(_MemoryCatalog(catalog or Catalog(update.items.clear().to_frame("item"))), update)
    return rows if catalog is None else catalog.with_rows(rows)


def merge_titles(titles: Mapping[Id, str], updates: Mapping[Id, str | None]) -> Mapping[Id, str]:
    """Return `titles` with `updates`, in which None removes a title. They are copied only if one differs."""
    changes = {item: title for item, title in updates.items() if titles.get(item) != title}
    if not changes:
        return titles
    merged = dict(titles)
    for item, title in changes.items():
        if title is None:
            del merged[item]
        else:
            merged[item] = title
    return merged


def build_updated_rows(stored: StoredCatalog, update: CatalogUpdate) -> Catalog:
    """Return the complete rows of the items of `update`. Raise an error for a value of another type than its column."""
    items = normalize_ids(update.items)
    keys = build_id_column(items, as_text=True).to_frame("item")
    old_rows = keys.join(stored.read_rows(items).cast({"item": pl.String}), "item", "left", maintain_order="left")
    columns = {column.name: column for column in old_rows}
    if isinstance(update, Catalog):
        for column in update.frame.drop("item"):
            is_exact = column.name == "title" or column.name in stored.column_types
            other_names = stored.column_types.keys() - {"title", *update.frame.columns}
            name = column.name if is_exact else find_attribute_name(column.name, other_names) or column.name
            columns[name] = _convert_table_column(stored, column.alias(name), items)
    else:
        for name, values in _group_fields(update, stored.column_types).items():
            column = _convert_record_values(stored, name, list(values.values()), [items[row] for row in values])
            if name in columns:
                row_count = len(items)
                sources = pl.int_range(row_count, eager=True)
                sources.scatter(list(values), range(row_count, row_count + len(values)))
                columns[name] = pl.concat([cast_column(columns[name], column.dtype), column]).gather(sources)
            else:
                sources = pl.repeat(None, len(items), dtype=pl.Int64, eager=True)
                columns[name] = column.gather(sources.scatter(list(values), range(len(values))))
    check_attribute_count(len(columns))
    return Catalog.from_frame(pl.DataFrame(columns))


def _group_fields(records: ItemRecords, names: Collection[str]) -> dict[str, dict[int, AttributeValue]]:
    """Return the values of each attribute by the record's index. A field's name may differ from `names` in case."""
    attribute_names: dict[str, str] = {}
    values: dict[str, dict[int, AttributeValue]] = {}
    for row, fields in enumerate(records.fields_by_item.values()):
        for field, value in fields.items():
            if field not in attribute_names:
                attribute_names[field] = field if field == "title" else find_attribute_name(field, names) or field
            values.setdefault(attribute_names[field], {})[row] = value
    return values


def _convert_table_column(stored: StoredCatalog, column: pl.Series, items: list[Id]) -> pl.Series:
    """A table may give an attribute another type only if it replaces all of its values."""
    type_name = TYPE_NAMES[column.dtype]
    stored_type = stored.column_types.get(column.name, type_name)
    if type_name in (stored_type, _WIDER_TYPES.get(stored_type)):
        return column
    if not column.count() or stored_type == _WIDER_TYPES.get(type_name):
        return cast_column(column, COLUMN_DTYPES[stored_type])
    if not stored.has_values(column.name, set(items)):
        return column
    text = column.list.join("|") if type_name == "several" else format_column(column)
    return _convert_text(text, stored_type, items)


def _convert_record_values(stored: StoredCatalog, name: str, values: list[Any], items: list[Id]) -> pl.Series:
    """The type of a new attribute is that of its first value, or "several" if any value is a list."""
    value_types = [_get_value_type(value) for value in values]
    first_type = "several" if "several" in value_types else next(filter(None, value_types), None)
    type_name = stored.column_types.get(name)
    if type_name is None or (first_type not in (None, type_name) and not stored.has_values(name, ())):
        type_name = first_type or "text"
    if type_name == "text" and first_type is None and name != "title":
        values = values if name in stored.column_types and stored.has_values(name, ()) else [None] * len(values)

    if type_name == "several":
        lists = [value if value is None or isinstance(value, list) else _split_text(value) for value in values]
        return pl.Series(name, lists, COLUMN_DTYPES["several"])
    if "several" in value_types:
        row = value_types.index("several")
        raise _build_type_error(name, type_name, values[row], items[row])
    text = pl.Series(name, [None if value is None else format_attribute_value(value) for value in values], pl.String)
    return _convert_text(text, type_name, items)


def _get_value_type(value: AttributeValue) -> str | None:
    if value is None or (isinstance(value, str) and value.lower() in _UNTYPED_MARKERS):
        return None
    return next(name for value_class, name in _TYPE_NAMES_BY_CLASS.items() if isinstance(value, value_class))


def _split_text(value: object) -> list[str]:
    return list(filter(None, map(str.strip, format_attribute_value(value).split("|"))))


def _convert_text(text: pl.Series, type_name: str, items: list[Id]) -> pl.Series:
    column = convert_text_column(text, type_name)
    is_invalid = column.is_null() & ~mark_missing_cells(text)
    if is_invalid.any():
        row = is_invalid.arg_true()[0]
        raise _build_type_error(text.name, type_name, text[row], items[row])
    return column


def _build_type_error(name: str, type_name: str, value: object, item: Id) -> DataError:
    return DataError(
        f"Item {quote_value(item)}: {quote_value(name)} holds {TYPE_DESCRIPTIONS[type_name]}, so it cannot be "
        f"{quote_value(value)}. Correct the value, leave it empty, or give it under another attribute.",
        parameter="catalog",
    )
