"""Readers of predictions and recommendations that another system produced, for evaluation."""

import re
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from typing import Any

import polars as pl

from mdistance.errors import DataError
from mdistance.io.options import ReadOptions
from mdistance.io.readers.dispatch import open_table
from mdistance.io.schema.column_names import PAIR_ROLES, RATING_ROLES, normalize_column_name
from mdistance.io.schema.number_parsing import parse_numbers

_NAME_PATTERNS = {
    "prediction": "pred(iction|icted)?(rating|score)?|est(imate)?",
    "rank": "rank|pos(ition)?",
    "score": "score",
    "rating": "rating",
    "fold": "fold",
}
_OPTIONS = ReadOptions(time_column="none", basket_column="none", event_column="none", quantity_column="none")


def read_predictions(data: Any) -> pl.DataFrame:
    """Return the columns user, item and prediction."""
    name, frame = _read_results(data, ("prediction", "score", "rating"))
    if frame.width == len(PAIR_ROLES):
        raise DataError(f"{name} needs a header with the columns user, item and prediction.")
    return frame.select(*PAIR_ROLES, prediction=pl.nth(len(PAIR_ROLES)))


def read_recommendations(data: Any) -> pl.DataFrame:
    """Return the columns user, item and, if present, fold. `data` is a table, or a mapping from user to items.

    Rows are ordered by rank; without a rank, by descending score; and without either, as in the input.
    """
    if isinstance(data, Mapping) and "item" not in data:
        pairs = [(user, item) for user, items in data.items() for item in items]
        data = {"user": [user for user, _ in pairs], "item": [item for _, item in pairs]}
    sort_roles = ("rank", "score", "prediction")
    name, frame = _read_results(data, sort_roles)
    for column in frame.drop(PAIR_ROLES):
        if column.has_nulls():
            raise DataError(f"{name}: row {column.is_null().arg_true()[0] + 1:,} has no {column.name}.")
    for role in sort_roles:
        if role in frame:
            return frame.sort(role, descending=role != "rank", maintain_order=True).drop(role)
    return frame


def _read_results(data: Any, value_roles: Sequence[str]) -> tuple[str, pl.DataFrame]:
    """Return the table's name, and its columns user, item, the first of `value_roles` that it has, and any fold."""
    with ExitStack() as stack:
        table = open_table(data, PAIR_ROLES, _OPTIONS, stack)
        if not table.header:
            raise DataError(f"{table.name} needs a header, such as user, item and {value_roles[0]}.")
        columns = {}
        for role in PAIR_ROLES:
            labels, indices = table.encode_ids(role)
            columns[role] = labels.gather(indices)

        column_numbers = {
            role: number
            for role, pattern in _NAME_PATTERNS.items()
            for number, name in enumerate(table.header, 1)
            if re.fullmatch(pattern, normalize_column_name(name))
        }
        numeric_roles = [role for role in value_roles if role in column_numbers][:1]
        if "fold" in column_numbers:
            numeric_roles.append("fold")
        for role in numeric_roles:  # Readers load only the roles of an event, so each of these is read as the rating.
            value_table = open_table(data, RATING_ROLES, replace(_OPTIONS, rating_column=column_numbers[role]), stack)
            columns[role] = parse_numbers(value_table.columns["rating"](), value_table.locate_row, None, role)
    return table.name, pl.DataFrame(columns)
