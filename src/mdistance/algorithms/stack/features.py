"""The stack's member predictors, and the features and gates that correct `fused`. Features are in rating units."""

from typing import NamedTuple

import numpy as np

from mdistance.algorithms.baseline import Baseline
from mdistance.algorithms.fused import Fused
from mdistance.algorithms.fused.kernels import FusedProvider
from mdistance.algorithms.mf import MF
from mdistance.algorithms.neighborhood_engine import NeighborhoodEngine
from mdistance.algorithms.predictor import Predictor
from mdistance.algorithms.stack.kernels import (
    TIME_BANDWIDTHS,
    UserHistories,
    compute_attribute_residuals,
    compute_time_residuals,
)
from mdistance.algorithms.trained import FittedParameters, LiveData
from mdistance.data.axis import AxisRow
from mdistance.data.events import MISSING, EffectiveEvents
from mdistance.data.item_features import ItemFeatureIndex
from mdistance.data.matrix import MatrixUpdate
from mdistance.neighborhood.sweep_plan import NeighborConfig
from mdistance.utils import thread_pool
from mdistance.utils.arrays import (
    Float64Array,
    IndexArray,
    Int64Array,
    SparseRows,
    compute_offsets,
    concatenate_ranges,
    pad_rows,
)

ESTIMATE_TERMS = ("fused", "fused by user", "baseline", "mf", "means", "means", "means")
"""The first features are estimates minus that of `fused`: by `fused` with a small k, by the other members, and the
global, user and item means."""
FEATURE_TERMS = (*ESTIMATE_TERMS, *["offset"] * 3, *["time"] * (len(TIME_BANDWIDTHS) + 1), *["attributes"] * 3)
"""For each feature, the term of an explanation to which it contributes. Saved weights depend on this order."""
GATE_COUNT = 6
KNOT_COUNT = 12
"""An item's trend is piecewise linear in time, with knots at evenly spaced quantiles of the rating times."""

_ATTRIBUTE_BIAS_COLUMN = FEATURE_TERMS.index("attributes")
_ATTRIBUTE_RESIDUAL_COLUMNS = slice(_ATTRIBUTE_BIAS_COLUMN + 1, None)
_TREND_COLUMN = _ATTRIBUTE_BIAS_COLUMN - 1
_TIME_RESIDUAL_COLUMNS = slice(FEATURE_TERMS.index("time"), _TREND_COLUMN)
_MEAN_DAMPING = 4.0
_ATTRIBUTE_VALUE_DAMPING = 2.0
_SMALL_K = 8


class StackInputs(NamedTuple):
    """The inputs of the stack's formula, with a row for each query."""

    fused: Float64Array
    features: Float64Array
    gates: Float64Array


class _AttributeStatistics(NamedTuple):
    item_vectors: SparseRows
    value_count: int
    """The number of attribute values, which are the columns of `item_vectors`."""
    item_biases: Float64Array
    """By item: the mean bias of the other items that share its attribute values."""


class StackFeatureExtractor:
    """It owns the member `predictors`, and keeps them up to date."""

    def __init__(self, data: LiveData, parameters: FittedParameters) -> None:
        self._data = data
        self._matrix = matrix = data.matrix
        self.predictors = {
            "fused": Predictor(matrix, [Fused()]),
            "baseline": Predictor(matrix, [Baseline()]),
            "fused with small k": Predictor(matrix, [Fused(k=_SMALL_K)]),
            "mf": MF().build_predictor(data, parameters),
        }
        if parameters.arrays["by_user"].item():
            engine = NeighborhoodEngine(matrix, "user", FusedProvider(matrix, "user"), [NeighborConfig(k=Fused().k)])
            self.predictors["fused by user"] = Predictor(matrix, [Fused()], engine)
        item_capacity = len(matrix.items.counts)
        self._knots = parameters.arrays["knots"]
        self._item_trends = parameters.align_item_table(matrix.items.ids, item_capacity)[:, -KNOT_COUNT:].copy()
        if self._knots.shape not in ((0,), (KNOT_COUNT,)) or self._item_trends.shape[1] != KNOT_COUNT:
            raise ValueError("the item trends have the wrong shape")
        self._item_features = ItemFeatureIndex(data.get_catalog(), matrix.items.ids, item_capacity)
        self._attribute_statistics: _AttributeStatistics | None = None

    def apply_update(self, update: MatrixUpdate) -> None:
        for predictor in self.predictors.values():
            predictor.apply_update(update)
        self._attribute_statistics = None
        catalog = self._data.get_catalog()
        if update.needs_recount or self._item_features.catalog is not catalog:
            items = self._matrix.items
            self._item_trends = pad_rows(self._item_trends, len(items.counts))
            self._item_features = ItemFeatureIndex(catalog, items.ids, len(items.counts))

    def compute_inputs(self, users: IndexArray, items: IndexArray, times: Float64Array | None) -> StackInputs:
        """Return the inputs for stored users. A missing time defaults to the training data's reference time."""
        estimates = {name: predictor.predict(users, items).values[0] for name, predictor in self.predictors.items()}
        distinct_users, history_indices = np.unique(users, return_inverse=True)
        user_statistics = _compute_user_statistics(self._matrix.users.rows, distinct_users)[:, history_indices]
        inputs = self._build_inputs(estimates, user_statistics, items)
        has_catalog = self._item_features.catalog is not None
        if not (has_catalog or len(self._knots)):
            return inputs
        events = self._data.log.get_effective_events(distinct_users)
        mf_predictions = self.predictors["mf"].predict(distinct_users[events.user], events.item).values[0]
        histories = self._build_histories(events, mf_predictions, len(distinct_users))
        if has_catalog:
            self._fill_attribute_features(inputs.features, histories, history_indices, items)
        if len(self._knots):
            times = np.full(len(users), MISSING) if times is None else times
            times = np.where(times > MISSING, times, self._knots[-1])
            self._fill_time_features(inputs.features, histories, history_indices, items, times)
        return inputs

    def compute_anonymous_inputs(self, user_row: AxisRow, items: IndexArray) -> StackInputs:
        """Return the inputs for an anonymous user, who has no user-based prediction and no rating times."""
        estimates = {
            name: predictor.predict_anonymous(user_row, items).values[0]
            for name, predictor in self.predictors.items()
            if name != "fused by user"
        }
        user_statistics = _compute_user_statistics(user_row.to_sparse_rows(), np.zeros(1, np.uint32))
        inputs = self._build_inputs(estimates, user_statistics.repeat(len(items), axis=1), items)
        if self._item_features.catalog is not None:
            missing = np.full(len(user_row.index), MISSING)
            event_users = np.zeros(len(user_row.index), np.uint32)
            events = EffectiveEvents(event_users, user_row.index, user_row.value, missing, missing, missing)
            mf_predictions = self.predictors["mf"].predict_anonymous(user_row, user_row.index).values[0]
            histories = self._build_histories(events, mf_predictions, 1)
            self._fill_attribute_features(inputs.features, histories, np.zeros(len(items), np.int64), items)
        return inputs

    @property
    def _global_mean(self) -> float:
        return self._matrix.total / self._matrix.size if self._matrix.size else self._matrix.scale.midpoint

    def _compute_item_means(self, items: IndexArray) -> Float64Array:
        axis = self._matrix.items
        return (axis.totals[items] + _MEAN_DAMPING * self._global_mean) / (axis.counts[items] + _MEAN_DAMPING)

    def _build_inputs(
        self, estimates: dict[str, Float64Array], user_statistics: Float64Array, items: IndexArray
    ) -> StackInputs:
        """Return inputs whose time and attribute features are zero. So is the feature of a missing member."""
        fused = estimates["fused"]
        global_mean = self._global_mean
        scale_width = self._matrix.scale.unit
        user_counts, user_totals, user_scatter = user_statistics
        user_means = (user_totals + _MEAN_DAMPING * global_mean) / (user_counts + _MEAN_DAMPING)
        columns = [
            estimates["fused with small k"] - fused,
            estimates.get("fused by user", fused) - fused,
            estimates["baseline"] - fused,
            estimates["mf"] - fused,
            global_mean - fused,
            user_means - fused,
            self._compute_item_means(items) - fused,
            np.full(len(items), scale_width),
            (fused - global_mean) ** 2 / scale_width,
            (fused - user_means) ** 2 / scale_width,
        ]
        features = np.zeros((len(items), len(FEATURE_TERMS)))
        features[:, : len(columns)] = np.column_stack(columns)
        return StackInputs(fused, features, self._compute_gates(user_counts, user_scatter, items))

    def _compute_gates(self, user_counts: Float64Array, user_scatter: Float64Array, items: IndexArray) -> Float64Array:
        """Return an array of shape (queries, `GATE_COUNT`). The constants keep each gate's magnitude near 1."""
        matrix = self._matrix
        _, shifted_sum, shifted_square_sum = matrix.get_moments()
        rating_count = max(matrix.size, 1)
        variance = max(
            shifted_square_sum / rating_count - (shifted_sum / rating_count) ** 2, 1e-6 * matrix.scale.unit**2
        )
        relative_deviations = np.sqrt((user_scatter / variance + _MEAN_DAMPING) / (user_counts + _MEAN_DAMPING))
        counts = np.column_stack([user_counts, matrix.items.counts[items]])
        return np.column_stack(
            [np.ones(len(items)), np.log1p(counts) / 4 - 1, 3 / (counts + 3), 2 * (relative_deviations - 0.9)]
        )

    def _build_histories(
        self, events: EffectiveEvents, mf_predictions: Float64Array, history_count: int
    ) -> UserHistories:
        """`events.user` is the index of each event's history."""
        order = np.argsort(events.user, kind="stable")
        events = events.select_rows(order)
        return UserHistories(
            offsets=compute_offsets(np.bincount(events.user, minlength=history_count)),
            items=events.item,
            times=events.time,
            mf_residuals=subtract_group_means(events.value - mf_predictions[order], events.user),
            mean_residuals=subtract_group_means(events.value - self._compute_item_means(events.item), events.user),
        )

    def _fill_time_features(
        self,
        features: Float64Array,
        histories: UserHistories,
        history_indices: Int64Array,
        items: IndexArray,
        times: Float64Array,
    ) -> None:
        def fill_span(span: slice) -> None:
            residuals = np.empty((span.stop - span.start, len(TIME_BANDWIDTHS)))
            compute_time_residuals(histories, history_indices[span], times[span], residuals)
            features[span, _TIME_RESIDUAL_COLUMNS] = residuals

        costs_ns = 5.0 * np.diff(histories.offsets)[history_indices] + 100
        thread_pool.run_jobs(fill_span, thread_pool.split_by_cost(costs_ns))
        left_knots, fractions = locate_between_knots(self._knots, times)
        left_trends = self._item_trends[items, left_knots]
        right_trends = self._item_trends[items, left_knots + 1]
        features[:, _TREND_COLUMN] = left_trends * (1 - fractions) + right_trends * fractions

    def _fill_attribute_features(
        self, features: Float64Array, histories: UserHistories, history_indices: Int64Array, items: IndexArray
    ) -> None:
        if self._attribute_statistics is None:
            self._attribute_statistics = self._compute_attribute_statistics()
        item_vectors, value_count, item_biases = self._attribute_statistics

        def fill_span(span: slice) -> None:
            residuals = np.empty((span.stop - span.start, 2))
            target_vector = np.zeros(value_count)
            compute_attribute_residuals(
                histories, history_indices[span], items[span], item_vectors, target_vector, residuals
            )
            features[span, _ATTRIBUTE_RESIDUAL_COLUMNS] = residuals

        costs_ns = 10.0 * np.diff(histories.offsets)[history_indices] + 100
        thread_pool.run_jobs(fill_span, thread_pool.split_by_cost(costs_ns))
        features[:, _ATTRIBUTE_BIAS_COLUMN] = item_biases[items]

    def _compute_attribute_statistics(self) -> _AttributeStatistics:
        item_vectors, value_count = self._item_features.get_feature_vectors()
        item_counts = self._matrix.items.counts

        # These arrays have one element for each attribute value of each item.
        entries = concatenate_ranges(item_vectors.start, item_vectors.stop)
        items = item_vectors.get_row_indices()
        values = item_vectors.index[entries]
        weights = item_vectors.value[entries] ** 2
        biases = self._compute_item_means(items) - self._global_mean
        confidences = (item_counts / (item_counts + _MEAN_DAMPING))[items]
        peer_bias_sums = np.bincount(values, biases, value_count)[values] - biases
        peer_confidence_sums = np.bincount(values, confidences, value_count)[values] - confidences
        peer_biases = peer_bias_sums / (peer_confidence_sums + _ATTRIBUTE_VALUE_DAMPING)

        item_biases = np.bincount(items, weights * peer_biases, len(item_counts)).astype(float)
        return _AttributeStatistics(item_vectors, value_count, item_biases)


def _compute_user_statistics(rows: SparseRows, users: IndexArray) -> Float64Array:
    """Return shape (3, users): the count and sum of their ratings, and the sum of squared deviations from the mean."""
    starts = rows.start[users]
    stops = rows.stop[users]
    ratings = rows.value[concatenate_ranges(starts, stops)]
    groups = np.arange(len(users), dtype=np.uint32).repeat(stops - starts)
    squared_deviations = subtract_group_means(ratings, groups) ** 2
    return np.array(
        [np.bincount(groups, weights, len(users)) for weights in (None, ratings, squared_deviations)], float
    )


def subtract_group_means(values: Float64Array, groups: IndexArray) -> Float64Array:
    """Return each of `values` minus the mean of the values in its group."""
    group_means = np.bincount(groups, values) / np.maximum(np.bincount(groups), 1)
    return values - group_means[groups]


def locate_between_knots(knots: Float64Array, times: Float64Array) -> tuple[Int64Array, Float64Array]:
    """Return the index of the knot before each time, and the fraction of the way from it to the next knot."""
    fractional_indices = np.interp(times, knots, np.arange(KNOT_COUNT))
    left_knots = np.minimum(fractional_indices.astype(np.int64), KNOT_COUNT - 2)
    return left_knots, fractional_indices - left_knots
