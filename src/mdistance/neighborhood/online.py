"""Online prediction: a few queries for one configuration, from cached or temporary totals rows."""

from typing import Any

from mdistance.neighborhood.clusters import FULL_ROWS, Bands, compute_band
from mdistance.neighborhood.co_ratings import (
    accumulate_co_ratings,
    clear_pair_totals,
    clear_totals_row,
    prefetch_upcoming_row,
)
from mdistance.neighborhood.scoring import SCORE_ROW, SUMMARY_ROW, aggregate_neighbors, score_user_items
from mdistance.neighborhood.similarities import Query, RatingTable, compute_pair_terms, prepare_query, summarize_user
from mdistance.neighborhood.terms import add_terms, scale_terms
from mdistance.sparse.rows import get_row
from mdistance.sparse.top_k import NO_SCORE, TieBreaker, TopKBuffer, select_top_k
from mdistance.utils.arrays import Float64Array, IndexArray, Int64Array
from mdistance.utils.intrinsics import add_to_row, prefetch_element
from mdistance.utils.jit import jit_function, jit_kernel, optimize_for_size, to_int64, to_uint32, to_uint64

NO_USER = -1
NO_SLOT = -1

OnlineConfig = tuple[int, int, int, Bands, float]
"""The fields of a `NeighborConfig`, then the bands and `TieBreaker.support_weight`."""
OnlinePrediction = tuple[float, int, float, float]
"""The prediction, the neighbour count, the base and the denominator."""


@jit_kernel
def predict_from_row(
    similarity: Any,
    table: RatingTable,
    totals: Float64Array,
    user: int,
    target: int,
    config: OnlineConfig,
    trace: Float64Array,
    top_k: TopKBuffer,
    summarized_user: int,
) -> OnlinePrediction:
    """Predict one rating from the target's totals row.

    Afterwards `top_k.entry` starts with the neighbours' entries in the user's row, and `trace` holds their values.
    `summarized_user` is the user whose summary `trace` already holds, or `NO_USER`.
    """
    optimize_for_size()
    cluster_count, k, aggregation, bands, support_weight = config
    scores = trace[SCORE_ROW]
    summary = trace[SUMMARY_ROW]
    query = Query(user, target, 0.0, 0.0)
    if user != summarized_user:
        summarize_user(similarity, table, user, summary)
    context = prepare_query(similarity, table, query, summary)
    items, ratings = get_row(table.by_user, user)
    for item in items:  # A cached row is seldom in the CPU cache. Prefetching overlaps the misses.
        prefetch_element(totals, item * totals.shape[1])
    score_user_items(similarity, table, totals, query, context, items, ratings, scores)
    if cluster_count > 1:
        target_band = compute_band(bands, cluster_count, table.item_means[target])
        for entry in range(len(items)):
            band = compute_band(bands, cluster_count, table.item_means[items[entry]])
            scores[entry] = scores[entry] if band == target_band else NO_SCORE
    tie_breaker = TieBreaker(totals, support_weight, table.item_rank)
    neighbor_count = select_top_k(scores, items, to_int64(0), len(items), k, k, tie_breaker, top_k)
    neighbor_entries = top_k.entry[:neighbor_count]
    prediction, base, denominator = aggregate_neighbors(
        similarity, table, totals, query, context, items, ratings, scores, neighbor_entries, aggregation, trace
    )
    return prediction, neighbor_count, base, denominator


@jit_kernel
def predict_from_cached_rows(
    similarity: Any,
    table: RatingTable,
    cached_rows: Float64Array,
    slots: Int64Array,
    users: IndexArray,
    targets: IndexArray,
    config: OnlineConfig,
    trace: Float64Array,
    top_k: TopKBuffer,
    predictions: Float64Array,
    neighbor_counts: IndexArray,
) -> None:
    """Predict each query from `cached_rows[slots[query]]`, into row 0 of the outputs. Skip those with `NO_SLOT`."""
    optimize_for_size()
    previous_user = to_int64(NO_USER)
    for query in range(len(slots)):
        if slots[query] != NO_SLOT:
            user = to_int64(users[query])
            target = to_int64(targets[query])
            totals = cached_rows[slots[query]]
            result = predict_from_row(similarity, table, totals, user, target, config, trace, top_k, previous_user)
            predictions[0, query] = result[0]
            neighbor_counts[0, query] = result[1]
            previous_user = user


@jit_kernel
def count_query_entries(
    table: RatingTable, anonymous_table: RatingTable | None, user: int, target: int
) -> tuple[float, float]:
    """Return the entries visited for the target's full totals row, and for one restricted to the user's items."""
    query_table = table if anonymous_table is None else anonymous_table
    full_count = 0.0
    for rater in get_row(table.by_item, target)[0]:
        full_count += table.user_counts[rater]
    restricted_count = table.item_counts[target]
    for item in get_row(query_table.by_user, user)[0]:
        restricted_count += table.item_counts[item]
    return full_count, restricted_count


@jit_function
def _accumulate_restricted_row(
    similarity: Any,
    table: RatingTable,
    totals: Float64Array,
    target: int,
    candidates: IndexArray,
    rater_buffers: IndexArray,
) -> None:
    """Add to `totals` the target's totals with `candidates` only, by intersecting their raters with the target's.

    `rater_buffers` has shape (2, users). Its first row is all zeros before and after.
    """
    target_raters, target_ratings = get_row(table.by_item, target)
    target_entries = rater_buffers[0]  # By user: 1 + their entry in `target_raters`, or 0 if they have none.
    shared_entries = rater_buffers[1]
    for entry in range(len(target_raters)):
        target_entries[target_raters[entry]] = entry + 1
    for index in range(len(candidates)):
        prefetch_upcoming_row(FULL_ROWS, table.by_item, candidates, index)
        raters, ratings = get_row(table.by_item, candidates[index])
        shared_count = 0
        for entry in range(len(raters)):  # Branch-free: always write, and advance only on a match.
            shared_entries[to_uint64(shared_count)] = entry
            shared_count += target_entries[raters[entry]] > 0
        pair_totals = scale_terms(compute_pair_terms(similarity, 0.0, 0.0, 0.0, 0.0), 0.0)
        for shared_entry in shared_entries[:shared_count]:
            user = raters[shared_entry]
            target_rating = target_ratings[to_uint32(target_entries[user] - 1)]
            terms = compute_pair_terms(
                similarity, target_rating, ratings[shared_entry], table.user_means[user], table.user_counts[user]
            )
            pair_totals = add_terms(pair_totals, terms)
        add_to_row(totals, candidates[index], pair_totals)
    for rater in target_raters:
        target_entries[rater] = 0


@jit_kernel
def predict_uncached(
    similarity: Any,
    table: RatingTable,
    anonymous_table: RatingTable | None,
    totals: Float64Array,
    user: int,
    target: int,
    config: OnlineConfig,
    trace: Float64Array,
    top_k: TopKBuffer,
    is_restricted: bool,
    rater_buffers: IndexArray,
) -> OnlinePrediction:
    """Run `predict_from_row` on a temporary totals row. `totals` is all zeros before and after.

    With `is_restricted`, the row covers only the user's items. If there is an `anonymous_table`, which differs from
    `table` only in its users, `user` indexes that.
    """
    optimize_for_size()
    query_table = table if anonymous_table is None else anonymous_table
    candidates = get_row(query_table.by_user, user)[0]
    visited_count = 0
    if is_restricted:
        _accumulate_restricted_row(similarity, table, totals, target, candidates, rater_buffers)
    else:
        visited_count = accumulate_co_ratings(similarity, table, totals, target, FULL_ROWS)
    result = predict_from_row(similarity, query_table, totals, user, target, config, trace, top_k, to_int64(NO_USER))
    if is_restricted:
        for candidate in candidates:
            clear_pair_totals(totals, candidate)
    else:
        clear_totals_row(table, totals, target, visited_count)
    return result
