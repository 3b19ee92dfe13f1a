"""The adapter between a user-defined `RatingPredictor` and the library.

The plug-in addresses items by their column in its training data, whereas item indices change when a model is saved.
`FittedParameters.item_table`, which is realigned then, therefore holds each item's column plus 1, or 0 if it has none.
"""

from collections.abc import Callable, Iterator

import numpy as np
from numpy.typing import ArrayLike

from mdistance.algorithms.baseline.engine import BaselineEngine
from mdistance.algorithms.engine import ChunkPredictor, Engine, PredictionExplanation, Predictions, QueryChunk
from mdistance.algorithms.plugin.queries import RatingQueries
from mdistance.algorithms.trained import FittedParameters
from mdistance.data.axis import AxisRow
from mdistance.data.matrix import RatingMatrix
from mdistance.data.ratings import Ratings
from mdistance.data.training_data import (
    ItemVocabulary,
    Parameters,
    TrainingData,
    build_rating_matrix,
    normalize_parameters,
    to_numeric_array,
)
from mdistance.errors import SettingError
from mdistance.utils.arrays import Float64Array, IndexArray, Int64Array, SparseRows, mark_run_starts

_MAX_BATCH_QUERIES = 1 << 16
_MAX_BATCH_CELLS = 1 << 23
"""The limit on a batch's users times items, so that a plug-in can afford a dense array of that shape."""


def fit_plugin(name: str, fit_parameters: Callable[[TrainingData], Parameters], ratings: Ratings) -> FittedParameters:
    """Call `fit_parameters`, unless there are no ratings. An item that is only in the catalogue gets no column."""
    column_count = len(ratings.items)
    item_table = np.zeros((column_count + 1, 1))
    rated_items = np.flatnonzero(np.bincount(ratings.rows.index))
    item_table[rated_items, 0] = rated_items + 1
    parameters = normalize_parameters(fit_parameters(TrainingData.from_ratings(ratings)), name) if len(ratings) else {}
    return FittedParameters(ratings.items, item_table, {"column_count": np.array(float(column_count))}, parameters)


class PluginEngine(Engine):
    """It passes to the plug-in only the queries that it can answer, and predicts the baseline for the others.

    The plug-in can answer if the item was in its training data and still has ratings, and the user has rated at least
    one item of the training data.
    """

    def __init__(
        self,
        matrix: RatingMatrix,
        parameters: FittedParameters,
        name: str,
        predict_ratings: Callable[[Parameters, RatingQueries], ArrayLike],
    ) -> None:
        super().__init__(matrix, "item")
        self.group_axis = self.users
        self._name = name
        self._predict_ratings = predict_ratings
        self._parameters = dict(parameters.plugin_parameters)
        self._baseline = BaselineEngine(matrix)
        column_count = int(parameters.arrays["column_count"].item())
        columns = parameters.align_item_table(self.items.ids, len(self.items.ids) + 1)[:, 0] - 1
        if not (columns.min() >= -1 and columns.max() < column_count):
            raise ValueError("an item's column is out of range")
        columns[-1] = -1  # For the unknown index, and every item that is added later.
        self._vocabulary = ItemVocabulary(columns.astype(np.int64), column_count)

    def _run_plugin(self, by_user: SparseRows, users: IndexArray, items: IndexArray) -> Float64Array:
        """Return the plug-in's predictions, with NaN where it has none. `users` index `by_user`."""
        values = np.full(len(users), np.nan)
        columns = self._vocabulary.get_columns(items)
        query_indices = np.flatnonzero((columns >= 0) & (self.items.counts[items] > 0))
        query_indices = query_indices[np.argsort(users[query_indices], kind="stable")]
        for span in self._split_into_batches(users[query_indices]):
            batch = query_indices[span]
            distinct_users, rows = np.unique(users[batch], return_inverse=True)
            ratings = build_rating_matrix(by_user, distinct_users, self._vocabulary)
            has_ratings = np.diff(ratings.indptr) > 0
            if not has_ratings.all():
                ratings = ratings[has_ratings]
                batch = batch[has_ratings[rows]]
                rows = np.unique(users[batch], return_inverse=True)[1]
            if len(batch):
                values[batch] = self._predict_batch(RatingQueries(ratings, rows, columns[batch]))
        return values

    def _split_into_batches(self, sorted_users: IndexArray) -> Iterator[slice]:
        max_user_count = max(_MAX_BATCH_CELLS // max(self._vocabulary.size, 1), 1)
        user_numbers: Int64Array = mark_run_starts(sorted_users).cumsum()
        start = 0
        while start < len(sorted_users):
            stop = min(int(user_numbers.searchsorted(user_numbers[start] + max_user_count)), start + _MAX_BATCH_QUERIES)
            yield slice(start, stop)
            start = stop

    def _predict_batch(self, queries: RatingQueries) -> Float64Array:
        result = self._predict_ratings(self._parameters, queries)
        values = to_numeric_array(result)
        if values is None or np.iscomplexobj(values):
            actual_type = type(result).__name__ if values is None else values.dtype
            raise SettingError(f"predict_ratings of {self._name} must return real numbers, not {actual_type}.")
        if values.shape != (len(queries),):
            raise SettingError(
                f"predict_ratings of {self._name} returned shape {values.shape}. "
                f"It must return one rating for each query: shape ({len(queries)},)."
            )
        return values

    def _predict_with_fallback(self, by_user: SparseRows, users: IndexArray, items: IndexArray) -> Predictions:
        values = self._run_plugin(by_user, users, items)
        missing = np.flatnonzero(np.isnan(values))
        if len(missing):
            chunk = QueryChunk(users[missing], items[missing], np.zeros(len(missing)), 0.0)
            values[missing] = self._baseline.predict_chunk(chunk, by_user).values[0]
        return Predictions.from_values(values)

    def build_chunk_predictor(self, group_indices: IndexArray, member_indices: IndexArray) -> ChunkPredictor:
        def predict_chunk(chunk: QueryChunk) -> Predictions:
            assert not chunk.leave_one_out  # The fitted parameters would contain the held-out rating.
            return self.predict_online(chunk.group_indices, chunk.member_indices)

        return predict_chunk

    def predict_online(self, users: IndexArray, items: IndexArray) -> Predictions:
        return self._predict_with_fallback(self.users.rows, users, items)

    def predict_one(self, user: int, item: int) -> tuple[float, int]:
        return self.predict_online(np.array([user], np.uint32), np.array([item], np.uint32)).values.item(), 0

    def predict_anonymous(self, user_row: AxisRow, items: IndexArray) -> Predictions:
        return self._predict_with_fallback(user_row.to_sparse_rows(), np.zeros(len(items), np.uint32), items)

    def explain(self, user: int, item: int) -> PredictionExplanation:
        value = self._run_plugin(self.users.rows, np.array([user], np.uint32), np.array([item], np.uint32)).item()
        if np.isnan(value):
            return self._baseline.explain(user, item)
        return PredictionExplanation.from_base_terms({self._name: value})
