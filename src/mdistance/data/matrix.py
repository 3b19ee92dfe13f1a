"""The mutable rating matrix: sparse rows by user and by item, and their totals."""

from __future__ import annotations

import copy
from collections.abc import Iterable, Mapping
from typing import NamedTuple

import numpy as np

from mdistance.data.axis import MAX_PARTITIONS, AxisRow, MatrixAxis, partition_rows, transpose_rows
from mdistance.data.ratings import Ratings
from mdistance.data.scale import Scale, compute_value_range
from mdistance.sparse.rows import add_totals, get_value_or_nan
from mdistance.utils import thread_pool
from mdistance.utils.arrays import Float64Array, SparseRows

MatrixEdits = Mapping[tuple[int, int], float]
"""The new value for each (user index, item index). NaN removes the rating."""


class MatrixUpdate(NamedTuple):
    """The rows that an edit changed, as they were before it. Code that keeps running totals subtracts them."""

    users: list[AxisRow]
    items: list[AxisRow]
    needs_recount: bool
    """Whether to recompute running totals, because the arrays were reallocated or rounding errors may have grown."""


def compute_split_constant(scale: Scale) -> float:
    """Return the large constant with which `split_value` makes totals independent of the order of addition.

    Adding it to a rating and subtracting it again rounds the rating to 21 bits, and 2^32 such values add up exactly.
    """
    max_magnitude = max(abs(scale.low), abs(scale.high), 1e-100)
    return float(1.5 * 2.0 ** (np.ceil(np.log2(max_magnitude)) + 32))


def _sum_rows_and_columns(
    rows: SparseRows, column_count: int, split_constant: float
) -> tuple[Float64Array, Float64Array, Float64Array]:
    """Return each row's total, each column's entry count, and each column's total."""
    partitions = partition_rows(rows.get_lengths(), min(thread_pool.get_thread_count(), MAX_PARTITIONS))
    row_totals = np.zeros(len(rows.start))
    column_sums = np.zeros((len(partitions), column_count, 3))

    def sum_partition(job: int) -> None:
        add_totals(rows, partitions[job].start, partitions[job].stop, split_constant, row_totals, column_sums[job])

    thread_pool.run_jobs(sum_partition, range(len(partitions)))
    counts, coarse_totals, fine_totals = column_sums.sum(axis=0).T
    return row_totals, counts.copy(), coarse_totals + fine_totals


class RatingMatrix:
    """`users` and `items` hold the same ratings, by user and by item, and an edit updates both.

    `size` is the number of ratings, and `total` their sum.
    """

    def __init__(self, ratings: Ratings) -> None:
        rows = ratings.rows
        item_capacity = len(ratings.items) + 1
        self.scale = ratings.scale
        self.scale_declared = ratings.scale_declared
        self.split_constant = compute_split_constant(ratings.scale)
        user_counts = rows.get_lengths().astype(np.float64)
        user_totals, item_counts, item_totals = _sum_rows_and_columns(rows, item_capacity, self.split_constant)
        self.users = MatrixAxis(ratings.users.copy_initial(), user_counts, user_totals, lambda: rows)
        self.items = MatrixAxis(
            ratings.items.copy_initial(), item_counts, item_totals, lambda: transpose_rows(rows, item_capacity)
        )
        self.size = len(ratings)
        self.total = float(user_totals.sum())
        self._edits_since_recount = 0
        self._extreme_counts: list[int] = []  # The ratings that equal scale.low and scale.high; empty until an edit.
        self._moments: list[float] | None = None

    def set_global_item_totals(
        self, counts: Float64Array, totals: Float64Array, moments: list[float] | None = None
    ) -> None:
        """Make this matrix one partition of users of a larger matrix, which has these item statistics."""
        self._moments = moments
        self.items = MatrixAxis(self.items.ids, counts, totals, self.items.get_packed_rows)
        self.size = int(counts.sum())
        self.total = float(totals.sum())

    def take_snapshot(self) -> RatingMatrix:
        """Return a copy that later edits do not change. Item rows are long, so the copy rebuilds them on demand."""
        rows = self.users.get_frozen_rows()
        item_capacity = len(self.items.counts)
        snapshot = copy.copy(self)
        snapshot.users = self.users.take_snapshot(lambda: rows)
        snapshot.items = self.items.take_snapshot(lambda: transpose_rows(rows, item_capacity))
        snapshot._moments = None
        return snapshot

    def with_rows(self, rows: SparseRows) -> RatingMatrix:
        """Return a read-only matrix with the same users and items, and the packed user `rows` as its ratings."""
        item_capacity = len(self.items.counts)
        item_counts = np.bincount(rows.index, None, item_capacity).astype(float)
        item_totals = np.bincount(rows.index, rows.value, item_capacity).astype(float)
        user_totals = np.bincount(rows.get_row_indices(), rows.value, len(rows.start)).astype(float)
        result = copy.copy(self)
        result.users = MatrixAxis(self.users.ids, rows.get_lengths().astype(float), user_totals, lambda: rows)
        result.items = MatrixAxis(self.items.ids, item_counts, item_totals, lambda: transpose_rows(rows, item_capacity))
        result.size = len(rows.index)
        result.total = float(item_totals.sum())
        result._moments = None
        return result

    def get_axes(self, by: str) -> tuple[MatrixAxis, MatrixAxis]:
        """Return (users, items) if `by` is "item", and else (items, users), so that formulas are written item-based."""
        return (self.users, self.items) if by == "item" else (self.items, self.users)

    def get_moments(self) -> list[float]:
        """Return [c, sum(r - c), sum((r - c)^2)] over all ratings r. The shift c is near the mean, for precision."""
        if self._moments is None:
            shift = self.total / max(self.size, 1)
            values = self.get_values()
            chunks = (values[chunk] - shift for chunk in thread_pool.split_range(len(values)))
            sums = np.sum([(0, 0), *((chunk.sum(), np.square(chunk).sum()) for chunk in chunks)], axis=0)
            self._moments = [shift, float(sums[0]), float(sums[1])]
        return self._moments

    def set_scale(self, scale: Scale) -> None:
        self.scale = scale
        self.split_constant = compute_split_constant(scale)

    def get_values(self) -> Float64Array:
        return self.users.get_packed_rows().value

    def apply_edits(self, edits: MatrixEdits) -> MatrixUpdate:
        """Set or remove ratings. `edits` may use indices that were just added to the axes' id maps."""
        needs_recount = self.users.ensure_capacity() | self.items.ensure_capacity()
        old_values = [get_value_or_nan(*self.users.rows.get_row(user), item) for user, item in edits]
        old_user_rows = self._edit_axis(self.users, edits, 0)
        old_item_rows = self._edit_axis(self.items, edits, 1)
        self._update_totals(old_values, -1)
        self._update_totals(edits.values(), 1)
        if not self.scale_declared:
            self._update_inferred_scale(old_values, list(edits.values()))
        self._edits_since_recount += len(edits)
        if self._edits_since_recount > self.size:  # One recount for each `size` edits has constant amortised cost.
            self._edits_since_recount = 0
            self.total = float(self.users.totals.sum())
            self._moments = None
            needs_recount = True
        return MatrixUpdate(old_user_rows, old_item_rows, needs_recount)

    def _update_totals(self, values: Iterable[float], sign: int) -> None:
        """Add (`sign` 1) or subtract (`sign` -1) the values that are not NaN."""
        moments = self._moments
        for value in values:
            if value == value:
                self.size += sign
                self.total += sign * value
                if moments:
                    moments[1] += sign * (value - moments[0])
                    moments[2] += sign * (value - moments[0]) ** 2

    def _edit_axis(self, axis: MatrixAxis, edits: MatrixEdits, dimension: int) -> list[AxisRow]:
        """Apply `edits` to `axis`, whose row index is element `dimension` of each key. Returns the old rows."""
        edits_by_row: dict[int, dict[int, float]] = {}
        for pair, value in edits.items():
            edits_by_row.setdefault(pair[dimension], {})[pair[1 - dimension]] = value
        old_rows = []
        for row_index, row_edits in edits_by_row.items():
            columns = sorted(row_edits)
            values = np.array([row_edits[column] for column in columns])
            old_rows.append(axis.edit_row(row_index, np.array(columns, np.uint32), values, self.split_constant))
        return old_rows

    def _update_inferred_scale(self, removed: list[float], added: list[float]) -> None:
        """Keep the scale equal to the range of the ratings. They are scanned only when an extreme may have changed."""
        low, high = self.scale
        counts = self._extreme_counts
        if counts:
            counts[0] += added.count(low) - removed.count(low)
            counts[1] += added.count(high) - removed.count(high)
        if self.size and (not counts or min(counts) <= 0 or any(value < low or value > high for value in added)):
            values = self.get_values()
            self.set_scale(compute_value_range(values))
            self._extreme_counts = [int(np.count_nonzero(values == extreme)) for extreme in self.scale]
