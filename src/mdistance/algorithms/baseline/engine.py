"""The engine of `Baseline`, which is also the fallback of other algorithms."""

import numpy as np

from mdistance.algorithms.baseline.kernels import BaselineStatistics, compute_baseline_terms, predict_batch
from mdistance.algorithms.engine import ChunkPredictor, Engine, PredictionExplanation, Predictions, QueryChunk
from mdistance.data.axis import AxisRow
from mdistance.data.matrix import RatingMatrix
from mdistance.utils.arrays import IndexArray, SparseRows


class BaselineEngine(Engine):
    """It reads the matrix's totals at each query, so it has no state to update."""

    def __init__(self, matrix: RatingMatrix, config_count: int = 1) -> None:
        super().__init__(matrix, "item")
        self.group_axis = self.users
        self._config_count = config_count

    def _build_statistics(self, by_user: SparseRows) -> BaselineStatistics:
        matrix = self.matrix
        return BaselineStatistics(
            by_user, self.items.counts, self.items.totals, float(matrix.size), matrix.total, matrix.scale.midpoint
        )

    def build_chunk_predictor(self, group_indices: IndexArray, member_indices: IndexArray) -> ChunkPredictor:
        return self.predict_chunk

    def predict_chunk(self, chunk: QueryChunk, by_user: SparseRows | None = None) -> Predictions:
        """Predict queries that are grouped by user. They index `by_user`, which defaults to the matrix's rows."""
        statistics = self._build_statistics(self.users.rows if by_user is None else by_user)
        predictions = Predictions.allocate_empty(self._config_count, len(chunk.group_indices))
        predict_batch(statistics, *chunk, predictions.values[0])
        predictions.values[1:] = predictions.values[0]
        predictions.neighbor_counts[:] = 0
        return predictions

    def predict_anonymous(self, user_row: AxisRow, items: IndexArray) -> Predictions:
        chunk = QueryChunk(np.zeros(len(items), np.uint32), items, np.zeros(len(items)), 0.0)
        return self.predict_chunk(chunk, user_row.to_sparse_rows())

    def predict_one(self, user: int, item: int) -> tuple[float, int]:
        return sum(compute_baseline_terms(self._build_statistics(self.users.rows), user, item)), 0

    def explain(self, user: int, item: int) -> PredictionExplanation:
        mean, user_bias, item_bias = compute_baseline_terms(self._build_statistics(self.users.rows), user, item)
        return PredictionExplanation.from_base_terms({"mean": mean, "user bias": user_bias, "item bias": item_bias})
