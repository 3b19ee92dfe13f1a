"""The kernels that all rankers share: filtering candidates, selecting the top n, and backfilling short lists."""

from typing import NamedTuple

import numpy as np

from mdistance.neighborhood.co_ratings import NeighborWorkspace, allocate_workspace
from mdistance.rankers.reasons import DEFAULT_REASON_CODE
from mdistance.sparse.rows import get_row
from mdistance.sparse.top_k import NO_SCORE, TieBreaker, TopKBuffer, select_top_k
from mdistance.utils.arrays import BoolArray, Float64Array, IndexArray, Int64Array, SparseRows, build_csr
from mdistance.utils.jit import jit_function, jit_inline, jit_kernel, to_int64

NEVER, ALLOW, ONLY = range(3)  # Indices into `REPEATS`.
MAX_SCORE = 1e200
"""Larger scores are clipped to this, so that they can be quantised. Scores at or below its negative are excluded."""
NO_DISLIKES = build_csr(np.empty(0, np.int64), np.empty(0, np.uint32), np.empty(0))


class RankedLists(NamedTuple):
    """Recommendation lists. The first four arrays have a row for each query, of which `size[query]` cells are used."""

    item: IndexArray
    score: Float64Array
    because: Int64Array
    """The liked item that contributes most to the score, or -1."""
    reason: Int64Array
    """An index into `REASONS`, or `DEFAULT_REASON_CODE` or `BACKFILL_REASON_CODE`."""
    ranked_count: Int64Array
    """The number of leading entries that the ranker produced. The rest are backfill."""
    size: Int64Array

    def get_filled_mask(self) -> BoolArray:
        return np.arange(self.item.shape[1]) < self.size[:, None]


def allocate_lists(query_count: int, length: int) -> RankedLists:
    shape = (query_count, length)
    # `np.full` takes several times as long, which shows in the latency of a single list.
    because = np.empty(shape, np.int64)
    because.fill(-1)
    reason = np.empty(shape, np.int64)
    reason.fill(DEFAULT_REASON_CODE)
    ranked_count = np.zeros(query_count, np.int64)
    size = np.zeros(query_count, np.int64)
    return RankedLists(np.zeros(shape, np.uint32), np.zeros(shape), because, reason, ranked_count, size)


class CandidateFilter(NamedTuple):
    """Which items are eligible for each query's list."""

    allowed: BoolArray
    """By item, for all queries."""
    repeats: int
    """`NEVER`, `ALLOW` or `ONLY`: whether consumed items are eligible."""
    consumed_threshold: float
    """The value from which an item in a user's history counts as consumed."""
    disliked: SparseRows
    """A row for each query, or `NO_DISLIKES`."""
    exhaustive: bool
    """Whether every allowed item must be scored, where a scorer would otherwise retrieve only likely candidates."""


class RankingWorkspace(NamedTuple):
    """Per-thread buffers. `scratch.item_scores` must be all zeros between uses."""

    scratch: NeighborWorkspace
    candidates: IndexArray


def allocate_ranking_workspace(item_capacity: int) -> RankingWorkspace:
    return RankingWorkspace(allocate_workspace(item_capacity, 1), np.zeros(item_capacity + 1, np.uint32))


@jit_function
def mark_exceptions(
    candidate_filter: CandidateFilter,
    history_items: IndexArray,
    history_values: Float64Array,
    query: int,
    marks: Float64Array,
    mark: float,
) -> None:
    """Set `marks[item] = mark` for the items that `query` excludes or, with `ONLY`, for those that it permits."""
    if candidate_filter.repeats != ALLOW:
        for entry in range(len(history_items)):
            if history_values[entry] >= candidate_filter.consumed_threshold:
                marks[history_items[entry]] = mark
    if candidate_filter.repeats != ONLY and len(candidate_filter.disliked.start):
        for item in get_row(candidate_filter.disliked, query)[0]:
            marks[item] = mark


@jit_inline
def write_top_items(
    scores: Float64Array,
    items: IndexArray,
    candidate_count: int,
    ties: TieBreaker,
    top_k: TopKBuffer,
    lists: RankedLists,
    query: int,
) -> None:
    """Replace the list of `query` with the best of the first `candidate_count` of `items`."""
    size = select_top_k(scores, items, 0, candidate_count, lists.item.shape[1], 0, ties, top_k)
    for rank in range(size):
        entry = top_k.entry[rank]
        lists.item[query, rank] = items[entry]
        lists.score[query, rank] = scores[entry]
    lists.ranked_count[query] = size
    lists.size[query] = size


@jit_kernel
def rank_candidates(
    histories: SparseRows,
    users: IndexArray,
    first_query: int,
    candidates: SparseRows,
    candidate_filter: CandidateFilter,
    ties: TieBreaker,
    scratch: NeighborWorkspace,
    lists: RankedLists,
) -> None:
    """Filter row `r` of `candidates`, and make its best items the list of query `first_query + r`."""
    _, filtered_scores, marks, top_k = scratch
    for row in range(len(candidates.start)):
        query = first_query + row
        history_items, history_values = get_row(histories, users[query])
        items, scores = get_row(candidates, row)
        mark_exceptions(candidate_filter, history_items, history_values, query, marks, 1.0)
        for entry in range(len(items)):
            item = items[entry]
            is_eligible = candidate_filter.allowed[item] and (marks[item] != 0) == (candidate_filter.repeats == ONLY)
            is_candidate = is_eligible and scores[entry] > -MAX_SCORE
            filtered_scores[entry] = min(scores[entry], MAX_SCORE) if is_candidate else NO_SCORE
        mark_exceptions(candidate_filter, history_items, history_values, query, marks, 0.0)
        write_top_items(filtered_scores, items, len(items), ties, top_k, lists, query)


@jit_kernel
def backfill_lists(
    histories: SparseRows,
    users: IndexArray,
    order: IndexArray,
    candidate_filter: CandidateFilter,
    marks: Float64Array,
    lists: RankedLists,
) -> None:
    """Extend short lists with the first items of `order` that are eligible and not yet listed."""
    length = lists.item.shape[1]
    for query in range(len(users)):
        size = lists.size[query]
        history_items, history_values = get_row(histories, users[query])
        if size == length:
            continue
        for mark in (1.0, 0.0):  # The first pass marks the excluded items and backfills. The second clears the marks.
            mark_exceptions(candidate_filter, history_items, history_values, query, marks, mark)
            for rank in range(lists.ranked_count[query]):
                marks[lists.item[query, rank]] = mark
            for item in order:
                if size == length or not mark:
                    break
                lists.item[query, size] = item
                size += candidate_filter.allowed[item] and not marks[item]
        lists.size[query] = size


@jit_kernel
def backfill_with_consumed(
    histories: SparseRows,
    users: IndexArray,
    priorities: Float64Array,
    candidate_filter: CandidateFilter,
    ties: TieBreaker,
    scratch: NeighborWorkspace,
    lists: RankedLists,
) -> None:
    """`backfill_lists` for `ONLY`. A scan of all items would reject most, so this sorts the history by `priorities`."""
    _, scores, marks, top_k = scratch
    for query in range(len(users)):
        size = lists.size[query]
        history_items, history_values = get_row(histories, users[query])
        if size == lists.item.shape[1]:
            continue
        for item in lists.item[query, :size]:
            marks[item] = 1.0
        for entry in range(len(history_items)):
            item = history_items[entry]
            is_consumed = history_values[entry] >= candidate_filter.consumed_threshold
            is_eligible = candidate_filter.allowed[item] and is_consumed and not marks[item]
            scores[entry] = priorities[item] if is_eligible else NO_SCORE
            marks[item] = 0.0  # Every listed item is in the history, so this clears all marks.
        missing_count = to_int64(lists.item.shape[1] - size)
        added_count = select_top_k(scores, history_items, 0, len(history_items), missing_count, 0, ties, top_k)
        for rank in range(added_count):
            lists.item[query, size + rank] = history_items[top_k.entry[rank]]
        lists.size[query] = size + added_count
