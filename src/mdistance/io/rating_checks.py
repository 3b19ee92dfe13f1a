"""Checks that the rating column holds ratings, and not ids, times, prices or a code for "not rated"."""

from collections.abc import Mapping

import numpy as np

from mdistance.data.outliers import check_ratings
from mdistance.data.scale import Scale, compute_value_range
from mdistance.errors import DataError
from mdistance.io.options import ReadOptions
from mdistance.io.schema.number_parsing import build_ambiguous_zeros_error
from mdistance.io.table import Table
from mdistance.messages import Message, Option
from mdistance.utils.arrays import Float64Array, IndexArray

_SAMPLE_SIZE = 10_000
_MIN_DISTINCT_IDS = 200
_MAX_PLAUSIBLE_RATING = 1000
"""Integers with that many distinct values, and above this one, are ids or times. A scale of 0 to 100 has neither."""
_MIN_EVIDENCE_ROWS = 20
"""A pattern in fewer rows may be due to chance."""

_CHOOSE_COLUMN_HINT = Message(
    "Choose the ", Option("rating_column"), ", or pass ", Option("implicit", True), " if there is none"
)


def resolve_scale(table: Table, values: Float64Array, declared: Scale | None, options: ReadOptions) -> Scale:
    """Validate the ratings `values`, and return the `declared` scale, the table's own, or else their range."""
    if declared is None and table.scale:
        return table.scale
    value_range = compute_value_range(values)
    if declared is None and table.is_validated:
        return value_range

    declares_zero = declared is not None and declared.low <= 0 <= declared.high
    is_zero_a_rating = declares_zero or table.zeros_are_ratings or options.missing is not None
    if value_range.low <= 0 <= value_range.high and not is_zero_a_rating:
        _check_zero_fraction(table, values)
    if declared is None and table.is_positional and len(values):
        _check_not_ids(table, values)
    check_ratings(values, table.locate_row, declared)
    return declared or value_range


def _check_zero_fraction(table: Table, values: Float64Array) -> None:
    """Raise an error if most ratings, but not all, are 0, which then probably means "not rated"."""
    zero_count = len(values) - np.count_nonzero(values)
    if not len(values) / 2 < zero_count < len(values):
        return
    is_small_binary_table = len(values) < _MIN_EVIDENCE_ROWS and np.abs(values).max() <= 1
    if not is_small_binary_table:
        raise build_ambiguous_zeros_error(f"{table.name}: {zero_count:,} of {len(values):,} ratings are 0")


def _check_not_ids(table: Table, values: Float64Array) -> None:
    """Raise an error if the third column of a table without a header looks like ids or times."""
    sample = values[:: len(values) // _SAMPLE_SIZE + 1]
    has_many_values = len(np.unique(sample)) >= min(_MIN_DISTINCT_IDS, len(sample) / 2)
    if has_many_values and np.abs(sample).max() > _MAX_PLAUSIBLE_RATING and (sample == np.rint(sample)).all():
        location = table.locate_row(int(np.argmax(values)))
        raise DataError(
            f"{location}: the third column holds whole numbers up to {values.max():.0f}, ",
            "which look like ids or times. ",
            _CHOOSE_COLUMN_HINT,
            ", or declare the ",
            Option("scale"),
            " if these are ratings.",
            parameter="rating_column",
        )


def check_rating_column(
    name: str, facts: Mapping[str, str], indices_by_role: Mapping[str, IndexArray], values: Float64Array
) -> None:
    """Raise an error if `values` depend on the item alone, or on the user alone, as a price or an average does.

    Multiples of 0.5 are accepted anyway if the table has no unused column that could be the rating. `facts` is the
    result of `describe_columns`.
    """
    unused_columns = facts.get("columns not used")
    for role, indices in indices_by_role.items():
        # The first rows nearly always disprove the dependency, which saves a pass over all rows.
        if not _is_function_of(values[:_SAMPLE_SIZE], indices[:_SAMPLE_SIZE]) or not _is_function_of(values, indices):
            continue
        repeat_count = len(values) - len(np.unique(indices))
        if repeat_count < _MIN_EVIDENCE_ROWS or values.min() == values.max():
            continue
        if unused_columns or (2 * values % 1).any():
            raise DataError(
                f"{name}: column {facts['rating column']} has one value for each {role}, so it is no rating. ",
                f"Not in use: column {unused_columns}. " if unused_columns else "",
                _CHOOSE_COLUMN_HINT,
                ".",
                parameter="rating_column",
            )


def _is_function_of(values: Float64Array, indices: IndexArray) -> bool:
    """Return whether rows with equal `indices` always have equal `values`."""
    value_by_index = np.empty(int(indices.max(initial=0)) + 1)
    value_by_index[indices] = values
    return bool((value_by_index[indices] == values).all())
