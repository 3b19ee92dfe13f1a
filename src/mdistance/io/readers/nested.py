"""Flattens nested records and Polars structs to columns with dotted names, such as `properties.product_id`.

A list of objects gives a column of lists for each field of its elements. `list_columns.py` turns those into rows.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from mdistance.io.schema.column_names import Roles

_KeyPath = tuple[Any, ...]

_MAX_DEPTH = 8
_SAMPLE_ROW_COUNT = 1 << 16
_MAX_ATTRIBUTE_KEYS = 100
"""In a table of items, a nested object with more distinct keys than this is a free-form map, and stays one column."""
_LIST_TYPES = (list, tuple, np.ndarray)
_SCALAR_TYPES = frozenset({str, int, float, bool})


class Field(NamedTuple):
    """A column of a sequence of records."""

    name: str
    path: _KeyPath
    list_path: _KeyPath | None = None
    """Where the records that have no value at `path` have the same field, in the elements of a list."""

    def extract_values(self, records: Sequence[Mapping[Any, Any]]) -> list[Any]:
        key, *inner_keys = self.path
        values = [record.get(key) for record in records]
        for inner_key in inner_keys:
            values = [_get_member(value, inner_key) for value in values]
        if self.list_path is None:
            return values
        lists = Field(self.name, self.list_path).extract_values(records)
        return [elements if value is None else [value] for value, elements in zip(values, lists, strict=True)]


@dataclass(slots=True)
class _Node:
    """What the records have at one path."""

    children: dict[Any, "_Node"] = field(default_factory=dict)
    has_scalar: bool = False
    is_list: bool = False

    def add_record(self, record: Mapping[Any, Any], depth: int) -> None:
        for key, value in record.items():
            child = self.children.get(key) or self.children.setdefault(key, _Node())
            if type(value) in _SCALAR_TYPES:
                child.has_scalar = True
            elif value is not None:
                child.add_value(value, depth + 1)

    def add_value(self, value: Any, depth: int) -> None:
        if depth < _MAX_DEPTH and isinstance(value, Mapping):
            self.add_record(value, depth)
        elif depth < _MAX_DEPTH and _is_object_list(value):
            self.is_list = True
            for element in value:
                if isinstance(element, Mapping):
                    self.add_record(element, depth)
        elif not isinstance(value, _LIST_TYPES) or len(value):
            self.has_scalar = True

    def iter_paths(self, prefix: _KeyPath, max_keys: float) -> Iterator[_KeyPath]:
        """Yield the path of each leaf. A node that is a scalar in some records is a leaf as well."""
        for key, child in self.children.items():
            is_expanded = 0 < len(child.children) <= max_keys
            if child.has_scalar or not is_expanded:
                yield (*prefix, key)
            if is_expanded:
                yield from child.iter_paths((*prefix, key), max_keys)

    def iter_list_paths(self, prefix: _KeyPath) -> Iterator[_KeyPath]:
        """Yield the path of each field of the outermost lists of objects."""
        for key, child in self.children.items():
            if child.is_list:
                yield from ((*prefix, key, element_key) for element_key in child.children)
            else:
                yield from child.iter_list_paths((*prefix, key))


def is_nested_value(value: Any) -> bool:
    return isinstance(value, Mapping) or _is_object_list(value)


def _is_object_list(value: Any) -> bool:
    return isinstance(value, _LIST_TYPES) and isinstance(next(iter(value), None), Mapping)


def _get_member(value: Any, key: Any) -> Any:
    """Return `value[key]`, or for a list the same for each element, or else None."""
    if isinstance(value, dict | Mapping):
        return value.get(key)
    return [_get_member(element, key) for element in value] if isinstance(value, _LIST_TYPES) else None


def infer_fields(records: Sequence[Mapping[Any, Any]], roles: Roles) -> list[Field]:
    """Return a field for each path that leads to a value in any of `records`, in the order of first occurrence.

    Trackers send one product as `properties.sku`, and several as `properties.products[].sku`. If no record of a log
    has both, they are one field, whose values are all lists.
    """
    root = _Node()
    for record in records:
        root.add_record(record, 0)
    is_log = "user" in roles
    max_keys = float("inf") if is_log else _MAX_ATTRIBUTE_KEYS
    fields = {path: Field(".".join(map(str, path)), path) for path in root.iter_paths((), max_keys)}
    for list_path in root.iter_list_paths(()) if is_log else ():
        path = (*list_path[:-2], list_path[-1])
        if {path, list_path} <= fields.keys() and _are_exclusive(records, fields[path], fields[list_path]):
            fields[path] = fields[path]._replace(list_path=list_path)
            del fields[list_path]
    return list(fields.values())


def _are_exclusive(records: Sequence[Mapping[Any, Any]], scalar_field: Field, list_field: Field) -> bool:
    if scalar_field.list_path is not None:
        return False
    pairs = zip(scalar_field.extract_values(records), list_field.extract_values(records), strict=True)
    return all(value is None or elements in (None, []) for value, elements in pairs)


class _Leaf(NamedTuple):
    name: str
    expression: pl.Expr
    scalar_name: str | None = None
    """For a field of a list's elements, such as `a.products.sku`, the name of that field outside the list: `a.sku`."""


def flatten_frame(frame: pl.LazyFrame, roles: Roles) -> list[tuple[str, pl.Expr]]:
    """Like `infer_fields`: return the name and expression of each column, with structs replaced by their fields."""
    schema = frame.collect_schema()
    leaves = [
        leaf for index, (name, dtype) in enumerate(schema.items()) for leaf in _iter_leaves(name, pl.nth(index), dtype)
    ]
    columns = {index: (leaf.name, leaf.expression) for index, leaf in enumerate(leaves)}
    scalar_indices = {leaf.name: index for index, leaf in enumerate(leaves)} if "user" in roles else {}
    for index, leaf in enumerate(leaves):
        if leaf.scalar_name in scalar_indices:
            scalar_index = scalar_indices[leaf.scalar_name]
            merged = _try_merge_columns(frame, columns[scalar_index][1], leaf.expression)
            if merged is not None:
                columns[scalar_index] = (leaves[scalar_index].name, merged)
                del columns[index]
    return list(columns.values())


def _try_merge_columns(frame: pl.LazyFrame, scalars: pl.Expr, lists: pl.Expr) -> pl.Expr | None:
    """Return one column of lists, or None if a sampled row has a value in both, or either is nested further."""
    sample = frame.head(_SAMPLE_ROW_COUNT).select(scalars=scalars, lists=lists).collect()
    scalar_dtype = sample["scalars"].dtype
    element_dtype = sample["lists"].explode().dtype
    has_both = (sample["scalars"].is_not_null() & (sample["lists"].list.len() > 0)).any()
    if has_both or scalar_dtype.is_nested() or element_dtype.is_nested():
        return None
    if scalar_dtype != element_dtype:
        scalars, lists = scalars.cast(pl.String), lists.cast(pl.List(pl.String))
    return pl.when(scalars.is_null()).then(lists).otherwise(pl.concat_list(scalars))


def _iter_leaves(name: str, expression: pl.Expr, dtype: Any) -> Iterator[_Leaf]:
    if isinstance(dtype, pl.Struct) and dtype.fields:
        for index, member in enumerate(dtype.fields):
            yield from _iter_leaves(f"{name}.{member.name}", expression.struct[index], member.dtype)
    elif isinstance(dtype, pl.List) and isinstance(dtype.inner, pl.Struct):
        parent_prefix = name[: name.rfind(".") + 1]
        for leaf in _iter_leaves(name, pl.element(), dtype.inner):
            scalar_name = parent_prefix + leaf.name.removeprefix(f"{name}.")
            yield _Leaf(leaf.name, expression.list.eval(leaf.expression), scalar_name)
    elif isinstance(dtype, pl.Datetime) and (dtype.time_zone or "").startswith(("+", "-")):
        yield _Leaf(name, expression.dt.convert_time_zone("UTC"))  # Polars cannot compute in a zone such as +05:30.
    else:
        yield _Leaf(name, expression)
