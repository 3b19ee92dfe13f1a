"""Selecting each item's nearest neighbours, by a pair total divided by the geometric mean of the two items' norms."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from mdistance.neighborhood import similarities
from mdistance.neighborhood.clusters import FULL_ROWS
from mdistance.neighborhood.co_ratings import NeighborWorkspace, accumulate_co_ratings
from mdistance.neighborhood.similarities import RatingTable
from mdistance.neighborhood.terms import Terms
from mdistance.rankers.lists import RankingWorkspace
from mdistance.sparse.rows import get_row
from mdistance.sparse.top_k import NO_SCORE, SMALLEST_POSITIVE, TieBreaker, prefilter_top_k, select_top_k
from mdistance.utils import thread_pool
from mdistance.utils.arrays import BoolArray, Float64Array, IndexArray, Int64Array, SparseRows, compute_offsets
from mdistance.utils.intrinsics import STACK_BLOCK_SIZE, allocate_stack_block
from mdistance.utils.jit import jit_function, jit_inline, jit_kernel, optimize_for_size, to_int64, to_uint64

MIN_PAIR_TOTAL = 1e-300
"""An inclusive threshold that admits any positive total."""


class AudienceSimilarity(NamedTuple):
    """Similarity by shared users, each weighted by 1 / (1 + their number of ratings).

    An item's sums are the number of its users and the sum of their weights.
    """

    min_rating: float
    """Lower ratings are ignored."""


class SimilarityNorms(NamedTuple):
    """similarity = pair total / (sqrt(source_norms[source] * target_norms[target]) + shrink)"""

    source_norms: Float64Array
    target_norms: Float64Array
    shrink: float = 0.0


@similarities.compute_pair_terms.register
def _compute_pair_terms(
    similarity: AudienceSimilarity, target_rating: float, candidate_rating: float, user_mean: float, user_count: float
) -> Terms:
    weight = (target_rating >= similarity.min_rating) / (user_count + 1.0)
    return (weight if candidate_rating >= similarity.min_rating else 0.0,)


@similarities.compute_item_terms.register
def _compute_item_terms(similarity: AudienceSimilarity, rating: float, user_mean: float, user_count: float) -> Terms:
    count = 1.0 if rating >= similarity.min_rating else 0.0
    return count, count / (user_count + 1.0)


@jit_inline
def collect_candidate(
    totals: Any,
    allowed: BoolArray,
    min_total: float,
    item: int,
    candidates: IndexArray,
    scores: Float64Array,
    size: int,
) -> int:
    """Append `item` and its total to `candidates` and `scores` if it qualifies, and return their new size.

    `totals[item]` is reset to 0 either way. To avoid a branch, the element at `size` is always overwritten.
    """
    total = totals[item]
    end = to_uint64(size)
    candidates[end] = item
    scores[end] = total
    totals[item] = 0.0
    return size + int((total >= min_total) & allowed[item])


@jit_function
def _normalize_totals(norms: SimilarityNorms, source: int, candidates: IndexArray, scores: Float64Array) -> None:
    """Convert `scores` from pair totals to similarities. A block on the stack cannot alias, so the loop vectorises."""
    source_norm = norms.source_norms[source]
    for start in range(0, len(candidates), STACK_BLOCK_SIZE):
        targets = candidates[start : start + STACK_BLOCK_SIZE]
        totals = scores[start:]
        block = allocate_stack_block(totals)
        for entry in range(len(targets)):
            similarity = totals[entry] / (np.sqrt(source_norm * norms.target_norms[targets[entry]]) + norms.shrink)
            block[entry] = similarity if similarity >= SMALLEST_POSITIVE else NO_SCORE
        for entry in range(len(targets)):
            totals[entry] = block[entry]


@jit_function
def select_top_neighbors(
    norms: SimilarityNorms,
    source: int,
    candidates: IndexArray,
    candidate_count: int,
    item_ranks: IndexArray,
    scratch: NeighborWorkspace,
    neighbors: SparseRows,
    row: int,
) -> None:
    """Write the candidates most similar to `source`, unsorted, to a `row` of `neighbors`, and shrink the row to fit.

    `scratch.scores` holds each candidate's pair total. The row's initial length is the number to select.
    """
    optimize_for_size()
    totals, scores, _, top_k = scratch
    row_items, row_scores = get_row(neighbors, row)
    _normalize_totals(norms, source, candidates[:candidate_count], scores)
    kept_count, threshold = prefilter_top_k(scores, candidates, candidate_count, len(row_items))
    # Scores above the threshold are certainly selected. The others move to the front and compete for what is left.
    certain_count = 0
    undecided_count = to_int64(0)
    for entry in range(kept_count):
        item = candidates[entry]
        similarity = scores[entry]
        if similarity > threshold:
            row_items[certain_count] = item
            row_scores[certain_count] = similarity
            certain_count += 1
        else:
            candidates[undecided_count] = item
            scores[undecided_count] = similarity
            undecided_count += 1
    free_count = len(row_items) - certain_count
    added_count = 0
    if free_count:
        ties = TieBreaker(totals, 0.0, item_ranks)
        added_count = select_top_k(
            scores, candidates, to_int64(0), undecided_count, free_count, free_count, ties, top_k
        )
    for rank in range(added_count):
        row_items[certain_count + rank] = candidates[top_k.entry[rank]]
        row_scores[certain_count + rank] = scores[top_k.entry[rank]]
    neighbors.stop[row] = neighbors.start[row] + certain_count + added_count


@jit_kernel
def _write_nearest_items(
    similarity: AudienceSimilarity,
    table: RatingTable,
    scratch: NeighborWorkspace,
    candidates: IndexArray,
    allowed: BoolArray,
    source: int,
    norms: SimilarityNorms,
    neighbors: SparseRows,
) -> None:
    totals = scratch.totals
    size = to_int64(0)
    accumulate_co_ratings(similarity, table, totals, source, FULL_ROWS)
    totals[source, 0] = 0.0
    for target in range(len(totals)):
        size = collect_candidate(totals.flat, allowed, MIN_PAIR_TOTAL, target, candidates, scratch.scores, size)
    select_top_neighbors(norms, source, candidates, size, table.item_rank, scratch, neighbors, to_int64(0))


def find_nearest_items(
    similarity: AudienceSimilarity,
    table: RatingTable,
    workspace: RankingWorkspace,
    allowed: BoolArray,
    item: int,
    limit: int,
    norms: SimilarityNorms,
) -> tuple[IndexArray, Float64Array]:
    """Return, unsorted, up to `limit` allowed items most similar to `item`, and their positive similarities."""
    neighbors = _allocate_rows(np.array([limit]))
    _write_nearest_items(similarity, table, workspace.scratch, workspace.candidates, allowed, item, norms, neighbors)
    return neighbors.get_row(0)


def _allocate_rows(lengths: Int64Array) -> SparseRows:
    """Return zero-filled rows that can shrink, because `stop` shares no memory with `start`."""
    offsets = compute_offsets(lengths)
    return SparseRows(offsets[:-1], offsets[1:].copy(), np.zeros(offsets[-1], np.uint32), np.zeros(offsets[-1]))


def build_neighbor_rows(
    fill_rows: Callable[[IndexArray, SparseRows], None], limits: IndexArray, entry_counts: Float64Array
) -> SparseRows:
    """Return a row of up to `limits[source]` neighbours for each source. There may be zeros between the rows.

    `fill_rows(sources, neighbors)` is called on the thread pool to fill the rows of a few sources at a time.
    `entry_counts` is the number of matrix entries that each source's totals are summed from.
    """
    neighbors = _allocate_rows(np.minimum(limits, entry_counts).astype(np.int64))
    sources = np.flatnonzero(neighbors.get_lengths()).astype(np.uint32)
    jobs = thread_pool.split_by_cost(2.0 * entry_counts[sources] + 30.0 * limits[sources])
    thread_pool.run_jobs(lambda job: fill_rows(sources[job], neighbors), jobs, "neighbours")
    return neighbors
