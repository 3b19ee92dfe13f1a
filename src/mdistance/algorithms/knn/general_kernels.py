"""kNN with any metric, including a custom function, and with `shrinkage` and `min_shared`.

One similarity class keeps every total that any metric needs and selects the metric at run time, so that the kernels
are compiled only once. `kernels.py` has faster versions of the basic metrics.
"""

import itertools
from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from mdistance.algorithms.knn.kernels import Cosine, Jaccard, Pearson, get_base_and_damping, weight_rating
from mdistance.algorithms.knn.metrics import METRICS, Pair
from mdistance.data.matrix import RatingMatrix
from mdistance.neighborhood import similarities
from mdistance.neighborhood.similarities import RatingTable, SimilarityProvider
from mdistance.neighborhood.terms import Terms
from mdistance.sparse.top_k import NO_SCORE, SMALLEST_POSITIVE
from mdistance.utils.arrays import THRESHOLD_TOLERANCE, Float64Array
from mdistance.utils.jit import compile_user_function, jit_inline

MANHATTAN, MSD, COSINE, PEARSON, JACCARD, ADJUSTED_COSINE, MANHATTAN_SUM, MANHATTAN_ALL = range(len(METRICS))
CUSTOM = len(METRICS)
_MAX_WEIGHT = 1e100
"""A custom metric's result is rejected from here up, so that sums of weights cannot overflow."""

_custom_class_numbers = itertools.count()


class GeneralMetric(NamedTuple):
    code: int
    """An index into `METRICS`, or `CUSTOM`."""
    shrinkage: float
    min_shared: float
    origin: float
    """Ratings are taken relative to this."""
    unit: float
    """For a distance without shrinkage, the score is `-distance / unit`. Otherwise 0, and the score is the weight."""
    tolerance: float
    """As in `Cosine`."""
    unrated_value: float
    """The value of "not rated" in `manhattan-all`."""


@similarities.compute_pair_terms.register
def _compute_pair_terms(
    metric: GeneralMetric, target_rating: float, candidate_rating: float, user_mean: float, user_count: float
) -> Terms:
    """The terms of `Cosine` and `Pearson` are prefixes of these."""
    origin = user_mean if metric.code == ADJUSTED_COSINE else metric.origin
    x = target_rating - origin
    y = candidate_rating - origin
    return 1.0, x * y, x * x, y * y, x, y, abs(x - y)


@similarities.get_min_shared.register
def _get_min_shared(metric: GeneralMetric) -> float:
    return metric.min_shared


@jit_inline
def _compute_distance(
    metric: GeneralMetric, table: RatingTable, context: Any, pair_totals: Terms, candidate: int
) -> float:
    n, xy, xx, yy, x, y, difference = pair_totals
    if metric.code == MANHATTAN_ALL:  # A user who rated only one of the items adds its distance from "not rated".
        target_count, target_mean = context
        unshared_sum = target_count * target_mean + table.item_totals[candidate] - (x + y + 2 * n * metric.origin)
        unshared_count = target_count + table.item_counts[candidate] - 2 * n
        return float(difference + unshared_sum - metric.unrated_value * unshared_count)
    if metric.code == MANHATTAN_SUM:
        return difference
    return (xx + yy - 2 * xy if metric.code == MSD else difference) / n


@jit_inline
def _apply_shrinkage(metric: GeneralMetric, weight: float, shared_count: float) -> float:
    shrunk_weight = weight * shared_count / (shared_count + metric.shrinkage) if metric.shrinkage else weight
    return shrunk_weight if SMALLEST_POSITIVE <= shrunk_weight < _MAX_WEIGHT else NO_SCORE


@similarities.compute_similarity.register
def _compute_similarity(
    metric: GeneralMetric, table: RatingTable, context: Any, pair_totals: Terms, candidate: int
) -> float:
    target_count, _target_mean = context
    if target_count < 0.5:
        return NO_SCORE
    if metric.unit:
        return -_compute_distance(metric, table, context, pair_totals, candidate) / metric.unit
    if metric.code in (COSINE, ADJUSTED_COSINE):
        weight = similarities.compute_similarity(Cosine(metric.tolerance), table, context, pair_totals, candidate)
    elif metric.code == PEARSON:
        pearson = Pearson(metric.tolerance, metric.origin)
        weight = similarities.compute_similarity(pearson, table, context, pair_totals, candidate)
    elif metric.code == JACCARD:
        weight = similarities.compute_similarity(Jaccard(1.0), table, context, pair_totals, candidate)
    else:
        weight = 1 / (1 + _compute_distance(metric, table, context, pair_totals, candidate))
    return _apply_shrinkage(metric, weight, pair_totals[0])


@similarities.weight_neighbor.register
def _weight_neighbor(
    metric: GeneralMetric,
    table: RatingTable,
    context: Any,
    pair_totals: Terms,
    neighbor: int,
    rating: float,
    score: float,
    aggregation: int,
) -> tuple[float, float]:
    weight = 1 / (1 - score * metric.unit) if metric.unit else score
    return weight_rating(table, neighbor, rating, weight, aggregation)


@similarities.compute_base.register
def _compute_base(metric: GeneralMetric, context: Any, aggregation: int) -> tuple[float, float]:
    return get_base_and_damping(context, aggregation)


@cache
def _create_custom_metric_class(function: Callable[[Pair], float]) -> type[GeneralMetric]:
    """Return a subclass of `GeneralMetric` that scores with `function`, because kernels dispatch on the class.

    Numba distinguishes such classes by name, so each name is unique. The module is outside mdistance, which keeps
    these kernels out of the disk cache.
    """
    compiled_function = compile_user_function(function, Pair(*[2.0] * len(Pair._fields)))
    class_name = f"CustomMetric{next(_custom_class_numbers)}"
    metric_class = type(class_name, (GeneralMetric,), {"__module__": "custom_metric", "__slots__": ()})

    def compute_similarity(
        metric: GeneralMetric, table: RatingTable, context: Any, pair_totals: Terms, candidate: int
    ) -> float:
        n, xy, xx, yy, x, y, difference = pair_totals
        n_x, mean_x = context
        pair = Pair(
            n, x, y, xx, yy, xy, difference, n_x, table.item_counts[candidate], mean_x, table.item_means[candidate]
        )
        return _apply_shrinkage(metric, compiled_function(pair), n) if n > 0.5 else NO_SCORE

    similarities.compute_similarity.register(metric_class, compute_similarity)
    return metric_class


class GeneralMetricProvider(SimilarityProvider):
    breaks_ties_by_support = True

    def __init__(
        self, matrix: RatingMatrix, metric: str | Callable[[Pair], float], shrinkage: float, min_shared: int
    ) -> None:
        self._matrix = matrix
        self._metric_class = GeneralMetric if isinstance(metric, str) else _create_custom_metric_class(metric)
        self._code = METRICS.index(metric) if isinstance(metric, str) else CUSTOM
        self._shrinkage = shrinkage
        self._min_shared = float(min_shared if self._code == MANHATTAN_ALL else max(min_shared, 1))
        self._origin = 0.0 if self._code in (COSINE, CUSTOM) else matrix.scale.midpoint

    def build_similarity(self) -> GeneralMetric:
        scale = self._matrix.scale
        unit = 0.0
        if self._code in (MANHATTAN, MSD, MANHATTAN_SUM, MANHATTAN_ALL) and not self._shrinkage:
            unit = float(scale.unit**2 if self._code == MSD else scale.unit)
        magnitude = max(abs(scale.low), abs(scale.high)) if self._code == COSINE else scale.unit
        return self._metric_class(
            code=self._code,
            shrinkage=self._shrinkage,
            min_shared=self._min_shared,
            origin=self._origin,
            unit=unit,
            tolerance=THRESHOLD_TOLERANCE * magnitude**2,
            unrated_value=min(scale.low, 0.0),
        )

    def build_score_columns(self, scores: Float64Array) -> dict[str, Float64Array]:
        unit = self.build_similarity().unit
        return {"distance": np.abs(scores) * unit} if unit else super().build_score_columns(scores)
