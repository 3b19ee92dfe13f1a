"""The engine of `MF`. Trained items have sampled factors; users and new items are folded in from their ratings."""

import numpy as np

from mdistance.algorithms.engine import ChunkPredictor, Engine, PredictionExplanation, Predictions, QueryChunk
from mdistance.algorithms.mf.kernels import (
    Hyperparameters,
    allocate_row_workspace,
    fold_in_rows,
    sum_segment_predictions,
)
from mdistance.algorithms.trained import FittedParameters
from mdistance.data.axis import AxisRow
from mdistance.data.matrix import MatrixUpdate, RatingMatrix
from mdistance.utils import thread_pool
from mdistance.utils.arrays import BoolArray, Float64Array, IndexArray, SparseRows, concatenate_ranges, pad_rows

_USER_AXIS, _ITEM_AXIS = range(2)
_FOLD_IN_NS_PER_RATING = 1000.0
_FOLD_IN_NS_PER_ROW = 20_000


class FactorEngine(Engine):
    """Factor arrays have shape (segments, rows, factors). `run_gibbs_sampler` documents the fitted parameters.

    Folded-in factors are cached without a lock: two readers that compute the same row write the same values.
    """

    def __init__(self, matrix: RatingMatrix, parameters: FittedParameters) -> None:
        super().__init__(matrix, "item")
        self.group_axis = self.users
        self._priors = parameters.arrays["priors"]
        rating_statistics = parameters.arrays["ratings"].tolist()
        self._noise_precision, self._rating_mean, self._rating_deviation = rating_statistics
        segment_count, _, _, factor_count = self._priors.shape
        if self._priors.shape[1:3] != (2, 2) or not self._priors.size:
            raise ValueError("the priors have the wrong shape")
        if min(self._priors[:, :, 1].min(), self._noise_precision, self._rating_deviation) <= 0:
            raise ValueError("a precision or standard deviation is not positive")

        item_table = parameters.align_item_table(self.items.ids, len(self.items.counts))
        factor_columns = item_table[:, 1 : 1 + (segment_count + 1) * factor_count]
        factor_blocks = factor_columns.reshape(len(item_table), segment_count + 1, factor_count)
        self._is_item_trained = item_table[:, 0] > 0
        self._item_variances = np.abs(factor_blocks[:, 0])
        self._item_factors = np.ascontiguousarray(factor_blocks[:, 1:].swapaxes(0, 1))
        self._reset_folded_factors()

    def _reset_folded_factors(self) -> None:
        """Resize the arrays to the capacity of the axes, and discard all folded-in factors."""
        segment_count, _, factor_count = self._item_factors.shape
        user_capacity = len(self.users.counts)
        item_capacity = len(self.items.counts)
        self._is_item_trained = pad_rows(self._is_item_trained, item_capacity)
        self._item_variances = pad_rows(self._item_variances, item_capacity)
        self._item_factors = np.array([pad_rows(factors, item_capacity) for factors in self._item_factors])
        self._user_factors = np.zeros((segment_count, user_capacity, factor_count))
        self._has_user_factors = np.zeros(user_capacity, np.bool_)
        self._has_item_factors = self._is_item_trained.copy()

    def apply_update(self, update: MatrixUpdate) -> None:
        if update.needs_recount:
            self._reset_folded_factors()
        self._has_user_factors[[row.row_index for row in update.users]] = False
        self._has_item_factors[:] = self._is_item_trained

    def _fold_in_rows(
        self,
        axis: int,
        rows: SparseRows,
        row_indices: IndexArray,
        partner_factors: Float64Array,
        partner_variances: Float64Array,
        is_partner_known: BoolArray,
    ) -> Float64Array:
        segment_count, _, factor_count = partner_factors.shape
        factors = np.empty((segment_count, len(row_indices), factor_count))
        lengths = rows.stop[row_indices] - rows.start[row_indices]

        def fold_in_span(span: slice) -> None:
            workspace = allocate_row_workspace(factor_count, int(lengths[span].max()))
            for segment, priors in enumerate(self._priors):
                hyperparameters = Hyperparameters(
                    priors[axis, 0], priors[axis, 1], self._noise_precision, self._rating_mean, self._rating_deviation
                )
                fold_in_rows(
                    rows,
                    row_indices[span],
                    partner_factors[segment],
                    partner_variances,
                    is_partner_known,
                    hyperparameters,
                    factors[segment, span],
                    workspace,
                )

        if len(row_indices) == 1:
            spans = [slice(0, 1)]
        else:
            spans = thread_pool.split_by_cost(_FOLD_IN_NS_PER_RATING * lengths + _FOLD_IN_NS_PER_ROW)
        thread_pool.run_jobs(fold_in_span, spans)
        return factors

    def _fold_in_users(self, rows: SparseRows, users: IndexArray) -> Float64Array:
        return self._fold_in_rows(
            _USER_AXIS, rows, users, self._item_factors, self._item_variances, self._is_item_trained
        )

    def _ensure_factors(self, users: IndexArray, items: IndexArray) -> None:
        """Fold in those of `users` and `items` that have no factors. A new item needs the factors of its raters."""
        by_item = self.items.rows
        new_items = items[~self._has_item_factors[items]]
        if len(new_items):
            new_items = np.unique(new_items)
            raters = by_item.index[concatenate_ranges(by_item.start[new_items], by_item.stop[new_items])]
            users = np.append(users, raters)
        stale_users = users[~self._has_user_factors[users]]
        if len(stale_users):
            stale_users = np.unique(stale_users)
            self._user_factors[:, stale_users] = self._fold_in_users(self.users.rows, stale_users)
            self._has_user_factors[stale_users] = True
        if len(new_items):
            zero_variances = np.zeros(self._user_factors.shape[1:])
            self._item_factors[:, new_items] = self._fold_in_rows(
                _ITEM_AXIS, by_item, new_items, self._user_factors, zero_variances, self._has_user_factors
            )
            self._has_item_factors[new_items] = True

    def _predict_from_factors(self, user_factors: Float64Array, users: IndexArray, items: IndexArray) -> Predictions:
        sums = np.empty(len(users))
        sum_segment_predictions(user_factors, self._item_factors, users, items, sums)
        return Predictions.from_values(self._rating_mean + sums * (self._rating_deviation / len(user_factors)))

    def build_chunk_predictor(self, group_indices: IndexArray, member_indices: IndexArray) -> ChunkPredictor:
        def predict_chunk(chunk: QueryChunk) -> Predictions:
            return self._predict_from_factors(self._user_factors, chunk.group_indices, chunk.member_indices)

        self._ensure_factors(group_indices, member_indices)
        return predict_chunk

    def predict_online(self, users: IndexArray, items: IndexArray) -> Predictions:
        self._ensure_factors(users, items)
        return self._predict_from_factors(self._user_factors, users, items)

    def predict_one(self, user: int, item: int) -> tuple[float, int]:
        return self.predict_online(np.array([user], np.uint32), np.array([item], np.uint32)).values.item(), 0

    def predict_anonymous(self, user_row: AxisRow, items: IndexArray) -> Predictions:
        self._ensure_factors(np.empty(0, np.uint32), items)
        user_factors = self._fold_in_users(user_row.to_sparse_rows(), np.zeros(1, np.uint32))
        return self._predict_from_factors(user_factors, np.zeros(len(items), np.uint32), items)

    def explain(self, user: int, item: int) -> PredictionExplanation:
        prediction, _ = self.predict_one(user, item)
        terms = {
            "mean": self._rating_mean,
            "user bias": self._rating_deviation * float(self._user_factors[:, user, 0].mean()),
            "item bias": self._rating_deviation * float(self._item_factors[:, item, 0].mean()),
        }
        terms["factors"] = prediction - sum(terms.values())
        return PredictionExplanation.from_base_terms(terms)
