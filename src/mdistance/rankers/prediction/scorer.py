"""Lists from the predicted rating of every allowed item."""

from functools import partial

import numpy as np

from mdistance.rankers.data import RankingData
from mdistance.rankers.lists import CandidateFilter, RankedLists
from mdistance.rankers.queries import QueryBatch
from mdistance.rankers.scorer import Scorer, build_candidate_rows
from mdistance.sparse.top_k import NO_SCORE
from mdistance.utils.arrays import IndexArray, SparseRows


class PredictionScorer(Scorer):
    def __init__(self, data: RankingData, min_ratings: int) -> None:
        super().__init__(data)
        self._min_ratings = min_ratings

    def rank_items(self, queries: QueryBatch, candidate_filter: CandidateFilter, lists: RankedLists) -> None:
        is_candidate = candidate_filter.allowed & (self.data.matrix.items.counts >= self._min_ratings)
        items = np.flatnonzero(is_candidate).astype(np.uint32)
        self.rank_in_batches(queries, partial(self._score_batch, items), len(items) + 1, candidate_filter, lists)
        lists.score[:] *= self.data.matrix.scale.unit

    def _score_batch(self, items: IndexArray, queries: QueryBatch) -> SparseRows:
        """Return predictions divided by the scale's width, so that ties do not depend on the unit of the ratings."""
        predictions = queries.predict_ratings(len(items), np.tile(items, len(queries)))
        scores = predictions.reshape(len(queries), len(items)) / self.data.matrix.scale.unit
        has_no_history = queries.rows.start[queries.users] == queries.rows.stop[queries.users]
        scores[has_no_history] = NO_SCORE  # Their lists are backfilled by popularity.
        return build_candidate_rows(items, scores)
