"""Scheduling of batch queries: grouping those that share work, and splitting the groups into chunks of even cost."""

import math
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from mdistance.algorithms.engine import Engine, QueryChunk
from mdistance.data.axis import MatrixAxis
from mdistance.utils import thread_pool
from mdistance.utils.arrays import (
    Float64Array,
    IndexArray,
    Int64Array,
    compute_offsets,
    mark_run_starts,
    sort_keys,
    take_parallel,
)

_MAX_CHUNK_PREDICTIONS = 1 << 18
"""The limit on a chunk's queries times configurations, which bounds its memory."""
_MIN_CHUNK_LIMIT = 1024
"""However many configurations there are, a chunk may have this many queries."""


class QueryGroups(NamedTuple):
    """Queries in processing order. Group g has those from `offsets[g]` up to `offsets[g + 1]`."""

    group_indices: IndexArray
    """By group: its index on the engine's `group_axis`."""
    offsets: Int64Array
    member_indices: IndexArray
    """By query: its index on the opposite axis."""
    true_ratings: Float64Array
    leave_one_out: float
    query_indices: IndexArray | None
    """By query: its index in the input. None if the queries are all the ratings of the matrix."""

    def slice_chunk(self, span: slice) -> QueryChunk:
        """Return the queries in `span`, which may start or stop inside a group."""
        start_group = self.offsets.searchsorted(span.start, "right") - 1
        stop_group = self.offsets.searchsorted(span.stop)
        group_sizes = np.diff(self.offsets[start_group : stop_group + 1].clip(span.start, span.stop))
        group_indices = np.repeat(self.group_indices[start_group:stop_group], group_sizes)
        return QueryChunk(group_indices, self.member_indices[span], self.true_ratings[span], self.leave_one_out)


def group_all_ratings(axis: MatrixAxis) -> QueryGroups:
    """Return leave-one-out queries for every rating, grouped by row of `axis`. Packed rows are not copied."""
    rows = axis.get_packed_rows()
    group_indices = np.arange(len(rows.start), dtype=np.uint32)
    return QueryGroups(group_indices, compute_offsets(rows.get_lengths()), rows.index, rows.value, 1.0, None)


def group_queries(
    axis: MatrixAxis,
    group_indices: IndexArray,
    member_indices: IndexArray,
    true_ratings: Float64Array,
    leave_one_out: float,
) -> QueryGroups:
    """Group queries by `group_indices`, which index `axis`. The three arrays are by query, and are not modified."""
    run_indices = group_indices[mark_run_starts(group_indices)]
    run_indices = run_indices[run_indices != axis.ids.unknown_index]
    # The test set of a split is already sorted, apart from unknown ids, and those have no work to share.
    if (run_indices[1:] > run_indices[:-1]).all():
        query_indices = np.arange(len(group_indices), dtype=np.uint32)
    else:
        group_indices = group_indices.copy()
        query_indices = sort_keys(group_indices)
        member_indices = take_parallel(member_indices, query_indices)
        true_ratings = take_parallel(true_ratings, query_indices)
    offsets = np.append(np.flatnonzero(mark_run_starts(group_indices)), len(group_indices))
    # A read-only or strided array is another Numba type, for which the kernel would be compiled again.
    member_indices = np.require(member_indices, np.uint32, ["C", "W"])
    true_ratings = np.require(true_ratings, float, ["C", "W"])
    return QueryGroups(group_indices[offsets[:-1]], offsets, member_indices, true_ratings, leave_one_out, query_indices)


def split_into_chunks(groups: QueryGroups, engine: Engine, config_count: int) -> list[slice]:
    """Return ranges of queries of about equal cost.

    A range ends at a group boundary, unless one group would occupy a thread for too long or take too much memory.
    """
    if not len(groups.member_indices):
        return []
    thread_count = thread_pool.get_thread_count()
    costs = engine.estimate_costs(groups.group_indices, groups.offsets, groups.member_indices)
    boundaries = [np.zeros(1, np.int64), groups.offsets[[span.stop for span in thread_pool.split_by_cost(costs)]]]
    max_group_cost = max(costs.sum() / (4 * thread_count), 2 * thread_pool.MIN_JOB_NS)
    for group in np.flatnonzero(costs > max_group_cost):
        group_boundaries = np.linspace(groups.offsets[group], groups.offsets[group + 1], thread_count + 1)
        boundaries.append(group_boundaries.astype(np.int64))

    max_length = max(_MAX_CHUNK_PREDICTIONS // config_count, _MIN_CHUNK_LIMIT)
    spans = []
    for start, stop in pairwise(np.unique(np.concatenate(boundaries)).tolist()):
        chunk_count = math.ceil((stop - start) / max_length)
        edges = [start + (stop - start) * chunk // chunk_count for chunk in range(chunk_count + 1)]
        spans += [slice(*bounds) for bounds in pairwise(edges)]
    return spans
