"""Per-item statistics: the `RatingTable` that kernels take, its item sums, and the cost of a totals row."""

from typing import Any

import numpy as np

from mdistance.data.axis import AxisRow, MatrixAxis
from mdistance.neighborhood.similarities import RatingTable, compute_item_terms
from mdistance.neighborhood.terms import scale_terms
from mdistance.sparse.rows import get_row, sum_by_row
from mdistance.utils.arrays import Float64Array, IndexArray, SparseRows
from mdistance.utils.intrinsics import add_to_row
from mdistance.utils.jit import jit_kernel


def build_rating_table(users: MatrixAxis, items: MatrixAxis, item_sums: Float64Array) -> RatingTable:
    return RatingTable(
        by_item=items.rows,
        by_user=users.rows,
        user_counts=users.counts,
        user_means=users.means,
        item_counts=items.counts,
        item_totals=items.totals,
        item_means=items.means,
        item_sums=item_sums,
        item_rank=items.ids.sort_ranks,
    )


def count_visited_entries(by_item: SparseRows, user_counts: Float64Array) -> Float64Array:
    """Return for each row of `by_item` the number of entries that computing its totals row visits."""
    entry_counts = np.empty(len(by_item.start))
    sum_by_row(by_item, user_counts, entry_counts)
    return entry_counts


@jit_kernel
def _add_user_terms(
    similarity: Any, item_sums: Float64Array, items: IndexArray, ratings: Float64Array, user_mean: float, sign: float
) -> None:
    """Add one user's item terms to the sums of the `items` that they rated. A `sign` of -1 subtracts them."""
    for entry in range(len(items)):
        terms = compute_item_terms(similarity, ratings[entry], user_mean, float(len(items)))
        add_to_row(item_sums, items[entry], scale_terms(terms, sign))


@jit_kernel
def _add_all_users(similarity: Any, item_sums: Float64Array, by_user: SparseRows, user_means: Float64Array) -> None:
    for user in range(len(user_means)):
        items, ratings = get_row(by_user, user)
        _add_user_terms(similarity, item_sums, items, ratings, user_means[user], 1.0)


def compute_item_sums(similarity: Any, users: MatrixAxis, items: MatrixAxis) -> Float64Array:
    """Return `compute_item_terms` summed over each item's raters, with shape (items, terms)."""
    term_count = len(compute_item_terms(similarity, 0.0, 0.0, 0.0))
    item_sums = np.zeros((len(items.counts), term_count))
    _add_all_users(similarity, item_sums, users.rows, users.means)
    return item_sums


def update_item_sums(similarity: Any, item_sums: Float64Array, users: MatrixAxis, old_rows: list[AxisRow]) -> None:
    """Replace in `item_sums` the terms of each of `old_rows` by those of the same user's current row."""
    for old_row in old_rows:
        new_row = users.get_row(old_row.row_index)
        _add_user_terms(similarity, item_sums, old_row.index, old_row.value, old_row.mean, -1.0)
        _add_user_terms(similarity, item_sums, new_row.index, new_row.value, new_row.mean, 1.0)
