"""`Predictor` runs an engine on user and item indices: it schedules the queries, applies the fallback, and clips."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, TypeVar

import numpy as np

from mdistance.algorithms.base import Algorithm
from mdistance.algorithms.baseline.engine import BaselineEngine
from mdistance.algorithms.engine import Engine, PredictionExplanation, Predictions, QueryChunk
from mdistance.algorithms.fallback import BASELINE, FALLBACK_NAMES, MIDPOINT, finalize_prediction, finalize_predictions
from mdistance.algorithms.scheduling import QueryGroups, group_all_ratings, group_queries, split_into_chunks
from mdistance.algorithms.trained import LiveData, TrainedAlgorithm
from mdistance.data.axis import AxisRow
from mdistance.data.matrix import MatrixUpdate, RatingMatrix
from mdistance.data.mutable_log import MutableEventLog
from mdistance.data.ratings import Ratings
from mdistance.utils import thread_pool
from mdistance.utils.arrays import Float64Array, IndexArray

ResultT = TypeVar("ResultT")

MAX_ONLINE_QUERIES = 64
"""Up to this many queries are predicted online, which precomputes nothing and uses the row cache."""


class PredictionQueries(NamedTuple):
    users: IndexArray
    items: IndexArray
    true_ratings: Float64Array
    leave_one_out: float = 0.0
    """1 if these are ratings of the matrix, each to be excluded from its own prediction; otherwise 0."""
    time: Float64Array | None = None
    """The time of each rating, for the algorithms that use it."""


class PredictionChunk(NamedTuple):
    """A chunk of queries and their final predictions, which have shape (configurations, queries)."""

    users: IndexArray
    items: IndexArray
    true_ratings: Float64Array
    values: Float64Array
    neighbor_counts: IndexArray
    query_indices: IndexArray | None
    """Each query's index in the input; None for leave-one-out of the entire matrix."""
    span: slice
    """The chunk's range in processing order, which is the same for all engines with the same `group_axis`."""

    def copy_into(self, predictions: Predictions) -> None:
        predictions.values[:, self.query_indices] = self.values
        predictions.neighbor_counts[:, self.query_indices] = self.neighbor_counts


class Predictor:
    """Final predictions for `algorithms`, which have equal group keys and so share one engine."""

    def __init__(self, matrix: RatingMatrix, algorithms: Sequence[Algorithm], engine: Engine | None = None) -> None:
        self.matrix = matrix
        self.algorithms = algorithms
        self.engine = engine or type(algorithms[0]).build_engine(matrix, algorithms)
        self.is_user_based = self.engine.users is matrix.items
        self._is_grouped_by_user = self.engine.group_axis is matrix.users
        self._baseline = BaselineEngine(matrix)
        self._fallbacks = np.array([FALLBACK_NAMES.index(algorithm.fallback_name) for algorithm in algorithms])
        self._first_fallback = int(self._fallbacks[0])
        self._needs_baseline = BASELINE in self._fallbacks

    def apply_update(self, update: MatrixUpdate) -> None:
        self.engine.apply_update(update)

    def limit_cache(self, budget_bytes: int) -> None:
        self.engine.limit_cache(budget_bytes)

    def warm_cache(self, items: IndexArray) -> None:
        """Prepare for many online queries on `items`, which are in descending order of priority."""
        if not self.is_user_based:
            self.engine.warm_cache(items)

    def predict_one(self, user: int, item: int, at: float | None = None) -> tuple[float, int]:
        """Return the first algorithm's prediction and neighbour count. `at` is the time of the rating."""
        if self.is_user_based:
            value, neighbor_count = self.engine.predict_one(item, user)
        else:
            value, neighbor_count = self.engine.predict_one(user, item)
        baseline = self._baseline.predict_one(user, item)[0] if self._needs_baseline and not neighbor_count else 0.0
        low, high = self.matrix.scale
        return finalize_prediction(value, neighbor_count, self._first_fallback, baseline, low, high), neighbor_count

    def explain(self, user: int, item: int, at: float | None = None) -> PredictionExplanation:
        explanation = self.engine.explain(item, user) if self.is_user_based else self.engine.explain(user, item)
        if len(explanation.neighbors):
            return explanation
        if self._first_fallback == BASELINE:
            return self._baseline.explain(user, item)
        if self._first_fallback == MIDPOINT:
            return explanation._replace(base=self.matrix.scale.midpoint)
        return explanation

    def predict(self, users: IndexArray, items: IndexArray, at: Float64Array | None = None) -> Predictions:
        """Predict each pair of `users` and `items`: online if there are few, and otherwise as a batch."""
        if len(users) > MAX_ONLINE_QUERIES:
            return self.predict_in_bulk(users, items)
        if self.is_user_based:
            predictions = self.engine.predict_online(items, users)
        else:
            predictions = self.engine.predict_online(users, items)
        self._apply_fallbacks_and_clip(predictions, PredictionQueries(users, items, np.zeros(len(users))))
        return predictions

    def predict_in_bulk(self, users: IndexArray, items: IndexArray) -> Predictions:
        return self.predict_queries(PredictionQueries(users, items, np.zeros(len(users))))

    def predict_anonymous(self, user_row: AxisRow, items: IndexArray) -> Predictions:
        """Predict `items` for a user who is not in the matrix, and whose ratings are `user_row`."""
        predictions = self.engine.predict_anonymous(user_row, items)
        # If no fallback reads the baseline, any array of the right length will do.
        baseline = self._baseline.predict_anonymous(user_row, items) if self._needs_baseline else predictions
        finalize_predictions(*predictions, self._fallbacks, baseline.values[0], *self.matrix.scale)
        return predictions

    def predict_queries(self, queries: PredictionQueries) -> Predictions:
        """Predict `queries` as a batch, and return the results in input order."""
        predictions = Predictions.allocate_empty(len(self.algorithms), len(queries.users))
        list(self.stream_predictions(queries, lambda chunk: chunk.copy_into(predictions)))
        return predictions

    def stream_predictions(
        self, queries: PredictionQueries | None, consume: Callable[[PredictionChunk], ResultT]
    ) -> Iterator[ResultT]:
        """Predict in chunks on the thread pool, and yield `consume(chunk)`, which also runs there.

        If `queries` is None, predict every rating of the matrix by leave-one-out.
        """
        groups = self._group_queries(queries)
        predict_chunk = self.engine.build_chunk_predictor(groups.group_indices, groups.member_indices)

        def process_span(span: slice) -> ResultT:
            chunk = groups.slice_chunk(span)
            if self._is_grouped_by_user:
                users, items = chunk.group_indices, chunk.member_indices
            else:
                items, users = chunk.group_indices, chunk.member_indices
            predictions = predict_chunk(chunk)
            self._apply_fallbacks_and_clip(
                predictions, PredictionQueries(users, items, chunk.true_ratings, chunk.leave_one_out)
            )
            query_indices = None if groups.query_indices is None else groups.query_indices[span]
            return consume(PredictionChunk(users, items, chunk.true_ratings, *predictions, query_indices, span))

        spans = split_into_chunks(groups, self.engine, len(self.algorithms))
        return thread_pool.stream_jobs(process_span, spans, self.algorithms[0].name)

    def _group_queries(self, queries: PredictionQueries | None) -> QueryGroups:
        axis = self.engine.group_axis
        if queries is None:
            return group_all_ratings(axis)
        if self._is_grouped_by_user:
            return group_queries(axis, queries.users, queries.items, queries.true_ratings, queries.leave_one_out)
        return group_queries(axis, queries.items, queries.users, queries.true_ratings, queries.leave_one_out)

    def _apply_fallbacks_and_clip(self, predictions: Predictions, queries: PredictionQueries) -> None:
        baselines = np.empty(len(queries.users))
        if self._needs_baseline and not predictions.neighbor_counts.all():
            indices = np.flatnonzero((predictions.neighbor_counts == 0).any(axis=0))
            indices = indices[np.argsort(queries.users[indices], kind="stable")]  # The baseline groups by user.
            chunk = QueryChunk(
                queries.users[indices], queries.items[indices], queries.true_ratings[indices], queries.leave_one_out
            )
            baselines[indices] = self._baseline.predict_chunk(chunk).values[0]
        finalize_predictions(*predictions, self._fallbacks, baselines, *self.matrix.scale)


def group_algorithms(algorithms: Sequence[Algorithm]) -> list[list[int]]:
    """Partition the indices of `algorithms` by group key. Each group can share one `Predictor`."""
    indices_by_key: dict[object, list[int]] = {}
    for index, algorithm in enumerate(algorithms):
        indices_by_key.setdefault(algorithm.get_group_key(), []).append(index)
    return list(indices_by_key.values())


def fit_predictor(ratings: Ratings, matrix: RatingMatrix, algorithms: Sequence[Algorithm]) -> Predictor:
    """Return a predictor for one group of algorithms, trained if it needs that. `matrix` holds `ratings` unedited."""
    algorithm = algorithms[0]
    if not isinstance(algorithm, TrainedAlgorithm):
        return Predictor(matrix, algorithms)
    data = LiveData(matrix, MutableEventLog(ratings.log), lambda: ratings.catalog)
    predictor: Predictor = algorithm.build_predictor(data, algorithm.train_model(ratings))
    return predictor
