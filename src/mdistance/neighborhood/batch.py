"""Batch prediction: one totals row serves every query on its target, for every configuration of a sweep."""

from typing import Any

import numpy as np

from mdistance.neighborhood.clusters import RowSegment, compute_band, find_band_start
from mdistance.neighborhood.co_ratings import (
    NeighborWorkspace,
    accumulate_co_ratings,
    clear_totals_row,
    prefetch_upcoming_row,
)
from mdistance.neighborhood.scoring import aggregate_neighbors, score_all_items, score_user_items
from mdistance.neighborhood.similarities import Query, RatingTable, prepare_query, summarize_user
from mdistance.neighborhood.sweep_plan import SweepPlan
from mdistance.sparse.rows import find_run_end, get_row
from mdistance.sparse.top_k import TieBreaker, select_top_k
from mdistance.utils.arrays import Float64Array, IndexArray
from mdistance.utils.jit import jit_function, jit_inline, jit_kernel, optimize_for_size, to_int64, to_uint32


@jit_kernel
def summarize_users(similarity: Any, table: RatingTable, users: IndexArray, summaries: Float64Array) -> None:
    for user in users:
        summarize_user(similarity, table, user, summaries[user])


@jit_inline
def _find_band_entries(
    plan: SweepPlan, group: int, target_mean: float, user: int, items: IndexArray, item_means: Float64Array
) -> tuple[int, int]:
    """Return the range of the user's `items` that lie in the target's band, for one group of configurations."""
    cluster_count = plan.cluster_counts[group]
    if cluster_count == 1:
        return 0, len(items)
    band = int(compute_band(plan.bands, cluster_count, target_mean))
    if plan.boundaries.shape[1]:
        column = to_uint32(plan.boundary_offsets[group] + band)
        return to_int64(plan.boundaries[user, column]), to_int64(plan.boundaries[user, column + 1])
    start = find_band_start(plan.bands, cluster_count, band, items, item_means)
    stop = find_band_start(plan.bands, cluster_count, band + 1, items, item_means)
    return start, stop


@jit_function
def _find_required_segment(plan: SweepPlan, min_mean: float, max_mean: float) -> RowSegment:
    """Return the segment that covers, in every group, the bands of all target means from `min_mean` to `max_mean`."""
    optimize_for_size()
    start_column = stop_column = 0
    start_fraction = np.inf
    stop_fraction = -np.inf
    for group in range(len(plan.cluster_counts) if plan.boundaries.shape[1] else 0):
        cluster_count = plan.cluster_counts[group]
        start_band = int(compute_band(plan.bands, cluster_count, min_mean))
        stop_band = int(compute_band(plan.bands, cluster_count, max_mean)) + 1
        if start_band / cluster_count < start_fraction:
            start_fraction = start_band / cluster_count
            start_column = plan.boundary_offsets[group] + start_band
        if stop_band / cluster_count > stop_fraction:
            stop_fraction = stop_band / cluster_count
            stop_column = plan.boundary_offsets[group] + stop_band
    return RowSegment(plan.boundaries, start_column, stop_column)


@jit_function
def _predict_query(
    similarity: Any,
    table: RatingTable,
    plan: SweepPlan,
    workspace: NeighborWorkspace,
    query: Query,
    summary: Float64Array,
    has_item_scores: bool,
    predictions: Float64Array,
    neighbor_counts: IndexArray,
    query_index: int,
) -> None:
    """Fill column `query_index` of the outputs. `workspace.totals` holds the target's totals row."""
    totals, scores, item_scores, top_k = workspace
    context = prepare_query(similarity, table, query, summary)
    rater_count = table.item_counts[query.item] - query.leave_one_out
    target_mean = (table.item_totals[query.item] - query.held_out_rating) / max(rater_count, 1.0)
    items, ratings = get_row(table.by_user, query.user)

    # Score each entry that any group needs, once.
    scored_start = len(items)
    scored_stop = 0
    for group in range(len(plan.cluster_counts) if rater_count > 0 else 0):
        start, stop = _find_band_entries(plan, group, target_mean, query.user, items, table.item_means)
        scored_start = min(scored_start, start)
        scored_stop = max(scored_stop, stop)
    if has_item_scores:
        for entry in range(to_uint32(scored_start), to_uint32(scored_stop)):
            scores[entry] = item_scores[items[entry]]
    else:
        scored_items = items[scored_start:scored_stop]
        scored_ratings = ratings[scored_start:scored_stop]
        score_user_items(similarity, table, totals, query, context, scored_items, scored_ratings, scores[scored_start:])

    # Select each group's neighbours for its largest k. A smaller k uses a prefix of them.
    tie_breaker = TieBreaker(totals, plan.support_weight, table.item_rank)
    for group in range(len(plan.cluster_counts)):
        start = stop = 0
        if rater_count > 0:
            start, stop = _find_band_entries(plan, group, target_mean, query.user, items, table.item_means)
        min_k = plan.k[plan.config_offsets[group]]
        max_k = plan.k[plan.config_offsets[group + 1] - 1]
        selected_count = select_top_k(scores, items, start, stop, max_k, min_k, tie_breaker, top_k)
        for config in range(plan.config_offsets[group], plan.config_offsets[group + 1]):
            neighbor_entries = top_k.entry[: min(selected_count, plan.k[config])]
            aggregation = plan.aggregation[config]
            neighbor_counts[config, query_index] = len(neighbor_entries)
            predictions[config, query_index] = aggregate_neighbors(
                similarity, table, totals, query, context, items, ratings, scores, neighbor_entries, aggregation, None
            )[0]


@jit_kernel
def predict_batch(
    similarity: Any,
    table: RatingTable,
    plan: SweepPlan,
    workspace: NeighborWorkspace,
    summaries: Float64Array,
    targets: IndexArray,
    users: IndexArray,
    true_ratings: Float64Array,
    leave_one_out: float,
    predictions: Float64Array,
    neighbor_counts: IndexArray,
) -> None:
    """Fill `predictions` and `neighbor_counts`, both of shape (configurations, queries).

    `table` and `plan` come from `build_sweep_plan`, and `summaries` from `summarize_users`. Adjacent queries on the
    same target share one totals row.
    """
    optimize_for_size()
    start = 0
    while start < len(targets):
        stop = find_run_end(targets, start)
        target = to_int64(targets[start])
        rater_count = table.item_counts[target] - leave_one_out

        # Under leave-one-out, the target's mean and so its band depend on the held-out rating.
        min_mean = np.inf
        max_mean = -np.inf
        candidate_count = 0.0
        for index in range(start, stop):
            mean = (table.item_totals[target] - leave_one_out * true_ratings[index]) / max(rater_count, 1.0)
            min_mean = min(min_mean, mean)
            max_mean = max(max_mean, mean)
            candidate_count += table.user_counts[users[index]]
        segment = _find_required_segment(plan, min_mean, max_mean)
        visited_count = 0
        if rater_count > 0:
            visited_count = accumulate_co_ratings(similarity, table, workspace.totals, target, segment)

        # Without leave-one-out, a pair has the same score for every user, so each item need be scored only once.
        has_item_scores = not leave_one_out and candidate_count > len(workspace.totals)
        for index in range(start, stop):
            prefetch_upcoming_row(segment, table.by_user, users, index)
            query = Query(to_int64(users[index]), target, leave_one_out, leave_one_out * true_ratings[index])
            summary = summaries[query.user]
            if has_item_scores and index == start:
                context = prepare_query(similarity, table, query, summary)
                score_all_items(similarity, table, workspace.totals, query, context, workspace.item_scores)
            _predict_query(
                similarity, table, plan, workspace, query, summary, has_item_scores, predictions, neighbor_counts, index
            )
        if visited_count:
            clear_totals_row(table, workspace.totals, target, visited_count)
        start = stop
