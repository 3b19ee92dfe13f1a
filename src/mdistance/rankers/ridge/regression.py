"""Fitting the ridge: find each item's neighbours, then solve its regression. `kernels.py` defines the terms.

The systems are built in batches, so an items x items Gram matrix is never in memory.
"""

from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from mdistance.data.axis import transpose_rows
from mdistance.errors import make_setting_error
from mdistance.rankers.data import RankingData
from mdistance.rankers.neighbors import SimilarityNorms
from mdistance.rankers.partitions import PartitionedInteractions, UserPartition
from mdistance.rankers.ridge.kernels import gather_systems, get_triangle_offset, solve_systems
from mdistance.rankers.weights.products import CooccurrenceProducts, build_audience_products, compute_rater_weights
from mdistance.utils import thread_pool
from mdistance.utils.arrays import (
    BoolArray,
    Float64Array,
    Int64Array,
    SparseRows,
    build_csr,
    compress_columns,
    compute_offsets,
    concatenate_ranges,
)

_NEIGHBORS_PER_RATER = 5
_MAX_NEIGHBORS = 2000
"""Solving a system takes time cubic in its size."""
_SIMILARITY_DAMPING = 0.5


def fit_regression_weights(interactions: PartitionedInteractions, k: int, penalty: float) -> SparseRows:
    """Return a row for each target item, with its sources sorted by item index and their weights."""
    data = interactions.data
    neighbors = _find_neighbors(interactions, k)
    members = _build_members(neighbors)
    batches = _SystemBatches(members, penalty, interactions.max_buffer_size)
    solutions = interactions.shuffle_and_reduce(
        partial(_build_gram_products, data), batches.emit_gram_rows, batches.solve_batch, batches.batch_count
    )
    is_neighbor = members.index != members.get_row_indices()
    sources, weights = compress_columns(is_neighbor, members.index, np.concatenate([[], *solutions]))
    lengths = neighbors.get_lengths()
    rater_counts = data.matrix.items.counts
    return build_csr(lengths, sources, weights * np.repeat(rater_counts / (rater_counts + 1), lengths))


def _find_neighbors(interactions: PartitionedInteractions, k: int) -> SparseRows:
    if k > _MAX_NEIGHBORS:
        raise make_setting_error("k", f"must be a whole number from 1 to {_MAX_NEIGHBORS:,} for ridge, not {k}.")
    data = interactions.data
    norms = interactions.sum_by_item(compute_rater_weights) + _SIMILARITY_DAMPING
    limits = np.minimum(_NEIGHBORS_PER_RATER * data.matrix.items.counts, k).astype(np.uint32)
    return interactions.compute_top_k_neighbors(
        lambda partition: build_audience_products(data, partition.rows), limits, SimilarityNorms(norms, norms)
    )


def _build_members(neighbors: SparseRows) -> SparseRows:
    """Add each target to its own row, unless the row is empty. Transposing twice sorts the rows."""
    item_capacity = len(neighbors.start)
    has_neighbors = neighbors.get_lengths() > 0
    targets = np.flatnonzero(has_neighbors)
    by_source = transpose_rows(neighbors, item_capacity)
    indices = np.insert(by_source.index, by_source.start[targets], targets)
    by_member = build_csr(by_source.get_lengths() + has_neighbors, indices, np.zeros(len(indices)))
    return transpose_rows(by_member, item_capacity)


def _build_gram_products(data: RankingData, partition: UserPartition) -> CooccurrenceProducts:
    rows = partition.rows._replace(value=data.normalize_ratings(partition.rows.value))
    return CooccurrenceProducts(data, rows, rows, is_triangular=True)


class _GramRows(NamedTuple):
    """Some or all of the buffer of one batch."""

    ranges: tuple[Int64Array, Int64Array] | None
    """The starts and stops in the buffer that `values` fill, or None if `values` is the entire buffer."""
    values: Float64Array


class _SystemBatches:
    """The systems of all targets, split into batches of consecutive targets with about `max_buffer_size` floats."""

    def __init__(self, members: SparseRows, penalty: float, max_buffer_size: int) -> None:
        self._members = members
        self._penalty = penalty
        self._member_counts = members.get_lengths()
        self._offsets = compute_offsets(self._member_counts * (self._member_counts + 3) // 2)
        first_targets = self._offsets.searchsorted(np.arange(0, self._offsets[-1], max_buffer_size), "right") - 1
        self._boundaries = [*np.unique(first_targets).tolist(), len(self._member_counts)]
        self.batch_count = len(self._boundaries) - 1

    def emit_gram_rows(
        self, products: CooccurrenceProducts, source_mask: BoolArray | None
    ) -> Iterator[tuple[int, _GramRows]]:
        """Yield for each batch the Gram rows of the members in `source_mask`, or of all members if it is None.

        All batches share one buffer, so each must be consumed before the next is requested.
        """
        members = self._members
        member_indices = np.arange(len(members.index), dtype=float)
        member_indices -= members.start.repeat(self._member_counts)
        indexed_members = members._replace(value=member_indices)
        systems = np.empty(np.diff(self._offsets[self._boundaries]).max(initial=0))
        for batch in thread_pool.track_progress(range(self.batch_count), "weights"):
            first_target, last_target = self._boundaries[batch : batch + 2]
            targets = np.arange(first_target, last_target, dtype=np.uint32)
            memberships = transpose_rows(indexed_members, len(members.start), targets)
            if source_mask is not None:
                memberships = memberships._replace(stop=np.where(source_mask, memberships.stop, memberships.start))
            offsets = self._offsets - self._offsets[first_target]
            self._gather_batch(products, memberships, offsets, systems)
            if source_mask is None:
                yield batch, _GramRows(None, systems)
                continue
            entries = concatenate_ranges(memberships.start, memberships.stop)
            rows: Any = memberships.value[entries].astype(np.int64)
            starts = offsets[memberships.index[entries]] + get_triangle_offset(rows)
            stops = starts + rows + 1
            yield batch, _GramRows((starts, stops), systems[concatenate_ranges(starts, stops)])

    def _gather_batch(
        self, products: CooccurrenceProducts, memberships: SparseRows, offsets: Int64Array, systems: Float64Array
    ) -> None:
        """Compute each item's products once, and copy them to all the batch's systems that have it as a member."""

        def run_job(items: slice) -> None:
            totals = products.data.workspace.get_value().scratch.item_scores
            gather_systems(
                products.by_item,
                products.by_user,
                self._members,
                memberships,
                items.start,
                items.stop,
                offsets,
                totals,
                systems,
            )

        system_counts = memberships.get_lengths()
        costs = products.entry_counts * (system_counts > 0) + 200.0 * system_counts
        thread_pool.run_jobs(run_job, thread_pool.split_by_cost(costs))

    def solve_batch(self, batch: int, parts: Iterable[_GramRows]) -> Float64Array:
        """Assemble the systems of `batch` from `parts`, and return the weights of all their members, concatenated."""
        first_target, last_target = self._boundaries[batch : batch + 2]
        offsets = self._offsets - self._offsets[first_target]
        systems = np.empty(offsets[last_target])
        for ranges, values in parts:
            if ranges is None:
                systems = values
            else:
                systems[concatenate_ranges(*ranges)] = values
        members = self._members

        def run_job(job: slice) -> None:
            solve_systems(members, offsets, systems, self._penalty, first_target + job.start, first_target + job.stop)

        costs = 5.0 * self._member_counts[first_target:last_target] ** 2
        thread_pool.run_jobs(run_job, thread_pool.split_by_cost(costs))
        return members.value[members.start[first_target] : members.stop[last_target - 1]]
