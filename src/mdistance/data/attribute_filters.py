"""Evaluation of one `Condition` on a column of the catalogue."""

import operator
import re

import polars as pl

from mdistance.data.attribute_types import (
    COLUMN_DTYPES,
    TYPE_DESCRIPTIONS,
    TYPE_NAMES,
    convert_text_column,
    infer_scalar_column,
    parse_iso_time,
)
from mdistance.data.cell_parsing import parse_boolean_cells, parse_number_cells
from mdistance.data.conditions import Condition
from mdistance.errors import SettingError, quote_value
from mdistance.utils.arrays import BoolArray

_COMPARISONS = {"min": operator.ge, "max": operator.le, "above": operator.gt, "below": operator.lt}
_ISO_MONTH = re.compile(r"\d{4}-\d\d")
_ISO_DATE_LENGTH = len("2024-01-31")


def match_condition(column: pl.Series, condition: Condition) -> BoolArray:
    """Return whether each cell satisfies `condition`. A null cell satisfies only 'not'."""
    compare = _COMPARISONS.get(condition.operator)
    if not column.count():  # The attribute has no type yet.
        is_match = column.is_not_null()
    elif compare:
        column, operands = _parse_operands(_to_ordered_column(column, condition), condition)
        is_match = compare(column, operands[0])
    else:
        column, operands = _parse_operands(column, condition)
        values = operands.unique().to_list()
        required_count = len(values) if condition.operator == "all" else 1
        if column.dtype == pl.List:
            match_counts = column.list.eval(pl.element().filter(pl.element().is_in(values))).list.n_unique()
        else:
            match_counts = column.is_in(values).cast(pl.UInt32)
        is_match = match_counts >= required_count
    mask: BoolArray = is_match.fill_null(False).to_numpy()
    return ~mask if condition.operator == "not" else mask


def _to_ordered_column(column: pl.Series, condition: Condition) -> pl.Series:
    """Return `column` as numbers or dates. JSON records may have given them as strings."""
    if column.dtype == pl.String:
        is_date = _ISO_MONTH.match(condition.values[0])
        parsed = convert_text_column(column, "time") if is_date else infer_scalar_column(column)
        column = parsed if parsed.count() else column
    if not (column.dtype.is_numeric() or column.dtype.is_temporal()):
        description = TYPE_DESCRIPTIONS[TYPE_NAMES[column.dtype]]
        raise SettingError(
            f"{quote_value(column.name)} holds {description}, so it has no {condition.operator}. Only numbers and "
            "dates have.",
            parameter="where",
        )
    return column


def _parse_operands(column: pl.Series, condition: Condition) -> tuple[pl.Series, pl.Series]:
    """Return `column` and the condition's values in one type. A date or a month stands for all the times in it."""
    values = condition.values
    type_name = TYPE_NAMES[column.dtype]
    operands = pl.Series(values, dtype=pl.String)
    if column.dtype.is_numeric():
        integers = operands.cast(pl.Int64, strict=False)
        if type_name == "whole" and not integers.has_nulls():  # A float would round a long code.
            return column, integers
        column = column.cast(pl.Float64)
        numbers = operands.cast(pl.Float64, strict=False).fill_null(parse_number_cells(operands))
        operands = numbers.fill_null(parse_boolean_cells(operands).cast(pl.Float64))  # A flag may be held as 1 or 0.
    elif type_name == "boolean":
        operands = parse_boolean_cells(operands)
    elif column.dtype.is_temporal():
        column = column.cast(COLUMN_DTYPES["time"])
        if all(map(_ISO_MONTH.fullmatch, values)):
            column = column.dt.truncate("1mo")
            operands += "-01"
        elif all(len(value) <= _ISO_DATE_LENGTH for value in values):
            column = column.dt.truncate("1d")
        operands = pl.Series(list(map(parse_iso_time, operands)), dtype=column.dtype)
    if operands.has_nulls():
        invalid_value = values[operands.is_null().arg_true()[0]]
        raise SettingError(
            f"{quote_value(column.name)} holds {TYPE_DESCRIPTIONS[type_name]}, so it cannot be "
            f"{quote_value(invalid_value)}.",
            parameter="where",
        )
    return column, operands
