"""The stack's predictions, and their decomposition by member."""

from collections.abc import Callable, Iterator

import numpy as np

from mdistance.algorithms.base import Algorithm
from mdistance.algorithms.engine import PredictionExplanation, Predictions
from mdistance.algorithms.predictor import PredictionChunk, PredictionQueries, Predictor, ResultT
from mdistance.algorithms.stack.features import (
    ESTIMATE_TERMS,
    FEATURE_TERMS,
    GATE_COUNT,
    StackFeatureExtractor,
    StackInputs,
)
from mdistance.algorithms.trained import FittedParameters, LiveData
from mdistance.data.axis import AxisRow
from mdistance.data.matrix import MatrixUpdate
from mdistance.utils import thread_pool
from mdistance.utils.arrays import Float64Array, IndexArray

_MAX_BATCH_SIZE = 2_000_000
"""In queries. It bounds the memory of the feature matrix."""
_CACHING_MEMBER_COUNT = 3
"""The three variants of `fused` each have a row cache."""


class StackPredictor(Predictor):
    """It combines its members' predictors. Its `engine` is that of `fused`, and is used only for warming up."""

    def __init__(self, algorithm: Algorithm, data: LiveData, parameters: FittedParameters) -> None:
        self._extractor = StackFeatureExtractor(data, parameters)
        self._weights = parameters.arrays["weights"].reshape(len(FEATURE_TERMS), GATE_COUNT)
        super().__init__(data.matrix, [algorithm], self._extractor.predictors["fused"].engine)

    def apply_update(self, update: MatrixUpdate) -> None:
        self._extractor.apply_update(update)

    def limit_cache(self, budget_bytes: int) -> None:
        for predictor in self._extractor.predictors.values():
            predictor.limit_cache(budget_bytes // _CACHING_MEMBER_COUNT)

    def _predict_from_inputs(self, inputs: StackInputs) -> Predictions:
        values = inputs.fused + np.einsum("qf,qf->q", inputs.features, inputs.gates @ self._weights.T)
        return Predictions.from_values(np.clip(values, *self.matrix.scale))

    def _compute_query_inputs(self, user: int, item: int, at: float | None) -> StackInputs:
        times = None if at is None else np.array([at])
        return self._extractor.compute_inputs(np.array([user], np.uint32), np.array([item], np.uint32), times)

    def predict(self, users: IndexArray, items: IndexArray, at: Float64Array | None = None) -> Predictions:
        values = np.empty(len(users))
        for span in thread_pool.split_range(len(users), _MAX_BATCH_SIZE):
            inputs = self._extractor.compute_inputs(users[span], items[span], None if at is None else at[span])
            values[span] = self._predict_from_inputs(inputs).values[0]
        return Predictions.from_values(values)

    def predict_one(self, user: int, item: int, at: float | None = None) -> tuple[float, int]:
        return self._predict_from_inputs(self._compute_query_inputs(user, item, at)).values.item(), 0

    def predict_anonymous(self, user_row: AxisRow, items: IndexArray) -> Predictions:
        return self._predict_from_inputs(self._extractor.compute_anonymous_inputs(user_row, items))

    def stream_predictions(
        self, queries: PredictionQueries | None, consume: Callable[[PredictionChunk], ResultT]
    ) -> Iterator[ResultT]:
        assert queries is not None
        assert not queries.leave_one_out
        predictions = self.predict(queries.users, queries.items, queries.time)
        query_indices = np.arange(len(queries.users), dtype=np.uint32)
        span = slice(0, len(query_indices))
        yield consume(
            PredictionChunk(queries.users, queries.items, queries.true_ratings, *predictions, query_indices, span)
        )

    def explain(self, user: int, item: int, at: float | None = None) -> PredictionExplanation:
        """A feature `estimate - fused` with weight w adds `w * estimate` to its term, and `-w * fused` to 'fused'."""
        inputs = self._compute_query_inputs(user, item, at)
        fused = inputs.fused.item()
        weights = self._weights @ inputs.gates[0]
        terms = {"fused": fused}
        for term, feature, weight in zip(FEATURE_TERMS, inputs.features[0].tolist(), weights.tolist(), strict=True):
            transferred = weight * fused if term in ESTIMATE_TERMS else 0.0
            terms["fused"] -= transferred
            terms[term] = terms.get(term, 0.0) + weight * feature + transferred
        members = self._extractor.predictors
        return PredictionExplanation.from_base_terms(
            {term: value for term, value in terms.items() if value or term in members}
        )
