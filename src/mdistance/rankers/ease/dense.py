"""Fitting EASE's dense item-to-item weight matrix, and producing lists from it."""

import numpy as np

from mdistance.errors import SettingError
from mdistance.rankers.data import RankingData
from mdistance.rankers.lists import CandidateFilter, RankedLists
from mdistance.rankers.queries import QueryBatch
from mdistance.rankers.scorer import Scorer, build_candidate_rows
from mdistance.rankers.weights.products import CooccurrenceProducts
from mdistance.rankers.weights.scorer import HistoryWeighting, compute_history_weight, get_feedback_weighting
from mdistance.sparse.rows import get_row
from mdistance.sparse.top_k import NO_SCORE, SMALLEST_POSITIVE
from mdistance.utils import thread_pool
from mdistance.utils.arrays import Float64Array, IndexArray, SparseRows
from mdistance.utils.jit import jit_kernel, to_int64
from mdistance.utils.resource_limits import get_available_memory

_BYTES_PER_PAIR = 32
"""The inversion holds four items x items arrays of floats at once."""
_GRAM_ROWS_PER_JOB = 64
_SCORES_PER_JOB = 200_000


def _require_memory(item_count: int) -> None:
    required_bytes = _BYTES_PER_PAIR * item_count**2
    available_bytes = get_available_memory()
    if required_bytes > available_bytes:
        raise SettingError(
            f"ease needs {required_bytes / 1e9:,.1f} GB for {item_count:,} items, and {available_bytes / 1e9:,.1f} GB "
            "is free. Use ridge, which is the same idea on each item's nearest items alone."
        )


def fit_ease_weights(data: RankingData, penalty: float) -> Float64Array:
    """Return the weights by source and target. The last row and column belong to the unknown index."""
    item_count = data.matrix.items.ids.unknown_index
    _require_memory(item_count)
    size = item_count + 1
    rows = data.get_positive_rows()
    products = CooccurrenceProducts(data, rows, rows)
    items = np.arange(size, dtype=np.uint32)
    gram = np.zeros((size, size))
    jobs = thread_pool.split_range(size, _GRAM_ROWS_PER_JOB)
    thread_pool.run_jobs(lambda job: products.add_totals(items[job], gram[job]), jobs, "ease")
    gram[items, items] += penalty
    weights = np.linalg.inv(gram).astype(np.float64, copy=False)
    weights /= -weights.diagonal().copy()
    np.fill_diagonal(weights, 0.0)
    return weights


@jit_kernel
def _compute_scores(
    histories: SparseRows, users: IndexArray, weighting: HistoryWeighting, weights: Float64Array, scores: Float64Array
) -> None:
    """Fill `scores`, which must be zeroed, with a row for each of `users`. Non-positive scores become `NO_SCORE`."""
    for query in range(len(users)):
        history, ratings = get_row(histories, users[query])
        query_scores = scores[query]
        for entry in range(len(history)):
            history_weight = compute_history_weight(weighting, ratings[entry])
            if history_weight and history[entry] < len(weights):  # Items added since the fit have no row.
                source_weights = weights[history[entry]]
                for item in range(len(query_scores)):
                    query_scores[item] += history_weight * source_weights[item]
        for item in range(len(query_scores)):
            query_scores[item] = query_scores[item] if query_scores[item] >= SMALLEST_POSITIVE else NO_SCORE


@jit_kernel
def _write_top_sources(
    histories: SparseRows,
    users: IndexArray,
    first_query: int,
    last_query: int,
    weighting: HistoryWeighting,
    weights: Float64Array,
    lists: RankedLists,
) -> None:
    """Fill in `because`: the history item that contributes most to each score."""
    for query in range(first_query, last_query):
        history, ratings = get_row(histories, users[query])
        for rank in range(lists.size[query]):
            top_contribution = 0.0
            for entry in range(len(history)):
                if history[entry] < len(weights):
                    weight = weights[history[entry], lists.item[query, rank]]
                    contribution = compute_history_weight(weighting, ratings[entry]) * weight
                    if contribution > top_contribution + SMALLEST_POSITIVE:
                        lists.because[query, rank] = to_int64(history[entry])
                        top_contribution = contribution


class DenseWeightScorer(Scorer):
    def __init__(self, data: RankingData, weights: Float64Array) -> None:
        super().__init__(data)
        self._weights = weights
        self._items = np.arange(weights.shape[1], dtype=np.uint32)

    def rank_items(self, queries: QueryBatch, candidate_filter: CandidateFilter, lists: RankedLists) -> None:
        weighting = get_feedback_weighting(self.data)

        def run_job(job: slice) -> None:
            scores = np.zeros((job.stop - job.start, len(self._items)))
            _compute_scores(queries.rows, queries.users[job], weighting, self._weights, scores)
            self.rank_candidates(queries, job.start, build_candidate_rows(self._items, scores), candidate_filter, lists)
            _write_top_sources(queries.rows, queries.users, job.start, job.stop, weighting, self._weights, lists)

        queries_per_job = _SCORES_PER_JOB // len(self._items) + 1
        thread_pool.run_jobs(run_job, thread_pool.split_range(len(queries), queries_per_job))
