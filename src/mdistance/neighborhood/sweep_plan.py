"""The configurations of a sweep, laid out as arrays for the batch kernel."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from mdistance.data.axis import transpose_rows
from mdistance.neighborhood.clusters import FULL_ROWS, Bands, compute_band_boundaries
from mdistance.neighborhood.similarities import RatingTable
from mdistance.utils import thread_pool
from mdistance.utils.arrays import IndexArray, Int64Array, compute_offsets

_ALL_NEIGHBORS = 2**31
_BOUNDARIES_PER_JOB = 50_000


class NeighborConfig(NamedTuple):
    """The settings that can differ between algorithms that share their totals."""

    cluster_count: int = 1
    k: int = _ALL_NEIGHBORS
    aggregation: int = 0
    """Passed to `weight_neighbor` and `compute_base`."""


class SweepPlan(NamedTuple):
    """Sorted configurations. Those with equal `cluster_count` form a *group*, and share one neighbour selection."""

    k: Int64Array
    """By configuration; ascending within a group."""
    aggregation: Int64Array
    """By configuration."""
    cluster_counts: Int64Array
    """By group."""
    config_offsets: Int64Array
    """Each group's first configuration, and then the number of configurations."""
    boundary_offsets: Int64Array
    """Each group's first column of `boundaries`, and then the number of columns."""
    boundaries: IndexArray
    """From `compute_band_boundaries`. It has no columns if there are no clusters, or too many to tabulate."""
    bands: Bands
    support_weight: float
    """As in `TieBreaker`."""


def build_sweep_plan(
    table: RatingTable, sorted_configs: Sequence[NeighborConfig], bands: Bands, support_weight: float
) -> tuple[RatingTable, SweepPlan]:
    """Return the table and the plan for `predict_batch`.

    If any configuration has clusters, the returned table's `by_user` rows are sorted by item mean, so that a cluster
    is one slice of a row.
    """
    config_cluster_counts, k, aggregation = np.array(sorted_configs).T.copy()
    cluster_counts, group_sizes = np.unique(config_cluster_counts, return_counts=True)
    boundary_offsets = compute_offsets(cluster_counts + 1)
    boundaries = FULL_ROWS.boundaries
    if cluster_counts.max() > 1:
        items_by_mean = np.argsort(table.item_means).astype(np.uint32)
        table = table._replace(by_user=transpose_rows(table.by_item, len(table.user_counts), items_by_mean))
        boundaries = _compute_boundaries(table, bands, cluster_counts, boundary_offsets[-1])
    config_offsets = compute_offsets(group_sizes)
    plan = SweepPlan(
        k, aggregation, cluster_counts, config_offsets, boundary_offsets, boundaries, bands, support_weight
    )
    return table, plan


def _compute_boundaries(table: RatingTable, bands: Bands, cluster_counts: Int64Array, column_count: int) -> IndexArray:
    """Return `SweepPlan.boundaries`, or an empty array if it would take more memory than the ratings."""
    user_count = len(table.user_counts)
    if user_count * column_count > 4 * len(table.by_user.index) + 1000:
        return FULL_ROWS.boundaries
    boundaries = np.empty((user_count, column_count), np.uint32)

    def fill_users(span: slice) -> None:
        compute_band_boundaries(
            table.by_user, table.item_means, bands, cluster_counts, span.start, span.stop, boundaries
        )

    thread_pool.run_jobs(fill_users, thread_pool.split_range(user_count, 1 + _BOUNDARIES_PER_JOB // column_count))
    return boundaries
