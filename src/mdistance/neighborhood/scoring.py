"""From a totals row to a prediction: scoring the candidates, and aggregating the selected neighbours."""

from typing import Any

import numpy as np

from mdistance.neighborhood.similarities import (
    Query,
    RatingTable,
    compute_base,
    compute_pair_terms,
    compute_similarity,
    get_min_shared,
    weight_neighbor,
)
from mdistance.neighborhood.terms import Terms, scale_terms, subtract_from_row
from mdistance.sparse.top_k import NO_SCORE
from mdistance.utils.arrays import Float64Array, IndexArray
from mdistance.utils.intrinsics import STACK_BLOCK_SIZE, allocate_stack_block
from mdistance.utils.jit import jit_function, jit_inline

TRACE_ROW_COUNT = 4
SCORE_ROW, NUMERATOR_ROW, WEIGHT_ROW, SUMMARY_ROW = range(TRACE_ROW_COUNT)
"""The rows of a *trace*, the intermediate values of one online prediction. The first three are indexed by entry of the
user's row, and an explanation reads them. The last is the output of `summarize_user`."""


@jit_inline
def _read_pair_totals(
    similarity: Any, table: RatingTable, totals: Float64Array, query: Query, candidate: int, rating: float
) -> Terms:
    """Return `totals[candidate]`, without the query user's own terms under leave-one-out."""
    user_mean = table.user_means[query.user]
    user_count = table.user_counts[query.user]
    user_terms = compute_pair_terms(similarity, query.held_out_rating, rating, user_mean, user_count)
    return subtract_from_row(totals, candidate, scale_terms(user_terms, query.leave_one_out))


@jit_function
def score_user_items(
    similarity: Any,
    table: RatingTable,
    totals: Float64Array,
    query: Query,
    context: Any,
    items: IndexArray,
    ratings: Float64Array,
    scores: Float64Array,
) -> None:
    """Write to `scores[entry]` the score of `items[entry]`, which the query's user rated `ratings[entry]`."""
    for start in range(0, len(items), STACK_BLOCK_SIZE):
        block_items = items[start : start + STACK_BLOCK_SIZE]
        block_ratings = ratings[start:]
        block_scores = scores[start:]
        buffer = allocate_stack_block(block_scores)
        for entry in range(len(block_items)):
            candidate = block_items[entry]
            pair_totals = _read_pair_totals(similarity, table, totals, query, candidate, block_ratings[entry])
            score = compute_similarity(similarity, table, context, pair_totals, candidate)
            is_eligible = (pair_totals[0] > get_min_shared(similarity) - 0.5) & (candidate != query.item)
            buffer[entry] = score if is_eligible else NO_SCORE
        for entry in range(len(block_items)):
            block_scores[entry] = buffer[entry]


@jit_function
def score_all_items(
    similarity: Any, table: RatingTable, totals: Float64Array, query: Query, context: Any, item_scores: Float64Array
) -> None:
    """Write the score of every item to `item_scores`. It is not valid under leave-one-out."""
    zero_terms = scale_terms(compute_pair_terms(similarity, 0.0, 0.0, 0.0, 0.0), 0.0)
    for candidate in range(len(totals)):
        pair_totals = subtract_from_row(totals, candidate, zero_terms)
        score = compute_similarity(similarity, table, context, pair_totals, candidate)
        item_scores[candidate] = score if pair_totals[0] > get_min_shared(similarity) - 0.5 else NO_SCORE
    item_scores[query.item] = NO_SCORE


@jit_inline
def aggregate_neighbors(
    similarity: Any,
    table: RatingTable,
    totals: Float64Array,
    query: Query,
    context: Any,
    items: IndexArray,
    ratings: Float64Array,
    scores: Float64Array,
    neighbor_entries: IndexArray,
    aggregation: int,
    trace: Float64Array | None,
) -> tuple[float, float, float]:
    """Return the prediction from the `neighbor_entries` of a user's row, its base, and its denominator.

    If there is a `trace`, its rows `NUMERATOR_ROW` and `WEIGHT_ROW` receive each neighbour's values, by entry.
    """
    base, denominator = compute_base(similarity, context, aggregation)
    numerator_sum = 0.0
    for entry in neighbor_entries:
        pair_totals = _read_pair_totals(similarity, table, totals, query, items[entry], ratings[entry])
        numerator, weight = weight_neighbor(
            similarity, table, context, pair_totals, items[entry], ratings[entry], scores[entry], aggregation
        )
        numerator_sum += numerator
        denominator += weight
        if trace is not None:
            trace[NUMERATOR_ROW, entry] = numerator
            trace[WEIGHT_ROW, entry] = weight
    return base + np.divide(numerator_sum, denominator), base, denominator
