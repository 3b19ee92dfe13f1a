"""The five basic metrics of `knn` and `cknn`, each with only the totals that it needs, and the three aggregations.

They use the default query context, which is the target's rating count and mean.
"""

from typing import Any, NamedTuple

import numpy as np

from mdistance.algorithms.knn.metrics import CENTERED, MEAN
from mdistance.data.matrix import RatingMatrix
from mdistance.neighborhood import similarities
from mdistance.neighborhood.similarities import RatingTable, SimilarityProvider
from mdistance.neighborhood.terms import Terms
from mdistance.sparse.top_k import NO_SCORE, SMALLEST_POSITIVE
from mdistance.utils.arrays import THRESHOLD_TOLERANCE, Float64Array
from mdistance.utils.jit import jit_inline


class Manhattan(NamedTuple):
    unit: float
    """The score is `-distance / unit`, so that its rounding does not depend on the scale."""


class MeanSquaredDifference(NamedTuple):
    unit: float


class Cosine(NamedTuple):
    tolerance: float
    """A mean square up to this is rounding error, and counts as zero."""


class Pearson(NamedTuple):
    tolerance: float
    origin: float
    """Ratings are taken relative to this, so that a scale far from zero loses no precision."""


class Jaccard(NamedTuple):
    unused: float = 1.0
    """A placeholder, so that the tuple is not empty."""


@similarities.compute_pair_terms.register
def _compute_manhattan_terms(
    _: Manhattan, target_rating: float, candidate_rating: float, user_mean: float, user_count: float
) -> Terms:
    return 1.0, abs(target_rating - candidate_rating)


@similarities.compute_pair_terms.register
def _compute_squared_difference_terms(
    _: MeanSquaredDifference, target_rating: float, candidate_rating: float, user_mean: float, user_count: float
) -> Terms:
    difference = target_rating - candidate_rating
    return 1.0, difference * difference


@similarities.compute_pair_terms.register
def _compute_cosine_terms(
    _: Cosine, target_rating: float, candidate_rating: float, user_mean: float, user_count: float
) -> Terms:
    return 1.0, target_rating * candidate_rating, target_rating * target_rating, candidate_rating * candidate_rating


@similarities.compute_pair_terms.register
def _compute_pearson_terms(
    metric: Pearson, target_rating: float, candidate_rating: float, user_mean: float, user_count: float
) -> Terms:
    x = target_rating - metric.origin
    y = candidate_rating - metric.origin
    return 1.0, x * y, x * x, y * y, x, y


@similarities.compute_similarity.register
def _compute_negative_distance(
    metric: Manhattan | MeanSquaredDifference, table: RatingTable, context: Any, pair_totals: Terms, candidate: int
) -> float:
    shared_count, distance_sum = pair_totals
    return -distance_sum / (shared_count * metric.unit)


@jit_inline
def _compute_correlation(xy: float, xx: float, yy: float, tolerance: float, is_unit_magnitude: bool) -> float:
    """Return `xy / sqrt(xx * yy)`, or `NO_SCORE` unless it is positive and `xx` and `yy` exceed `tolerance`."""
    score = xy / np.sqrt(xx * yy)
    if is_unit_magnitude:  # Make it exactly 1 or -1, however the subtraction of a held-out rating was rounded.
        score = np.rint(score)
    return score if (xx > tolerance) & (yy > tolerance) & (score >= SMALLEST_POSITIVE) else NO_SCORE


@similarities.compute_similarity.register
def _compute_cosine(metric: Cosine, table: RatingTable, context: Any, pair_totals: Terms, candidate: int) -> float:
    n, xy, xx, yy = pair_totals[:4]
    return _compute_correlation(xy, xx, yy, metric.tolerance * n, n == 1)


@similarities.compute_similarity.register
def _compute_pearson(metric: Pearson, table: RatingTable, context: Any, pair_totals: Terms, candidate: int) -> float:
    n, xy, xx, yy, x, y = pair_totals[:6]
    return _compute_correlation(n * xy - x * y, n * xx - x * x, n * yy - y * y, metric.tolerance * n * n, n == 2)


@similarities.compute_similarity.register
def _compute_jaccard(_: Jaccard, table: RatingTable, context: Any, pair_totals: Terms, candidate: int) -> float:
    shared_count = pair_totals[0]
    target_count, _target_mean = context
    return float(shared_count / (target_count + table.item_counts[candidate] - shared_count))


@jit_inline
def weight_rating(
    table: RatingTable, neighbor: int, rating: float, weight: float, aggregation: int
) -> tuple[float, float]:
    """Return a neighbour's numerator and weight under one of the `AGGREGATIONS`."""
    if aggregation == MEAN:
        return rating, 1.0
    return weight * (rating - table.item_means[neighbor] if aggregation == CENTERED else rating), weight


@jit_inline
def get_base_and_damping(context: Any, aggregation: int) -> tuple[float, float]:
    _target_count, target_mean = context
    return target_mean if aggregation == CENTERED else 0.0, 0.0


@similarities.weight_neighbor.register
def _weight_by_distance(
    metric: Manhattan | MeanSquaredDifference,
    table: RatingTable,
    context: Any,
    pair_totals: Terms,
    neighbor: int,
    rating: float,
    score: float,
    aggregation: int,
) -> tuple[float, float]:
    return weight_rating(table, neighbor, rating, 1.0 / (1.0 - score * metric.unit), aggregation)


@similarities.weight_neighbor.register
def _weight_by_similarity(
    metric: Cosine | Pearson | Jaccard,
    table: RatingTable,
    context: Any,
    pair_totals: Terms,
    neighbor: int,
    rating: float,
    score: float,
    aggregation: int,
) -> tuple[float, float]:
    return weight_rating(table, neighbor, rating, score, aggregation)


@similarities.compute_base.register
def _compute_base(
    metric: Manhattan | MeanSquaredDifference | Cosine | Pearson | Jaccard, context: Any, aggregation: int
) -> tuple[float, float]:
    return get_base_and_damping(context, aggregation)


class BasicMetricProvider(SimilarityProvider):
    breaks_ties_by_support = True

    def __init__(self, matrix: RatingMatrix, metric: str) -> None:
        self._matrix = matrix
        self._metric = metric
        self._origin = matrix.scale.midpoint  # Cached totals depend on it, so it does not follow an inferred scale.

    def build_similarity(self) -> Any:
        scale = self._matrix.scale
        match self._metric:
            case "manhattan":
                return Manhattan(scale.unit)
            case "msd":
                return MeanSquaredDifference(scale.unit**2)
            case "cosine":
                return Cosine(THRESHOLD_TOLERANCE * max(scale.low**2, scale.high**2))
            case "pearson":
                return Pearson(THRESHOLD_TOLERANCE * scale.unit**2, self._origin)
        return Jaccard()

    def build_score_columns(self, scores: Float64Array) -> dict[str, Float64Array]:
        if self._metric in ("manhattan", "msd"):
            return {"distance": np.abs(scores) * self.build_similarity().unit}
        return super().build_score_columns(scores)
