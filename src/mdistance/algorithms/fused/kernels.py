"""The formula of `Fused`, rearranged so that it can be computed from running totals.

The formula centres ratings on means, which change with every write and every held-out rating. The totals are therefore
uncentred, and the means are applied when a pair is scored. With d = a rating minus its user's mean, they are:

    for a pair of items, over their shared raters:  the count, sum(d_i), sum(d_j) and sum(d_i d_j)
    for an item, over its raters:                   sum(d), and two sums that give its bias b_i for any mu
    for a user, over their items:                   eight sums that give their baseline (`_summarize_user`)

An item's *mean deviation* is the mean of d over its raters, so z = d - mean deviation. Its *popularity* is
ln(1 + its rater count).

Holding out one of a user's ratings changes that user's mean, and so their d for every other item. Each d changes by
the same amount, so `mean_shift` and `bias_shift` correct the sums of all those items without a pass over raters.
"""

from typing import NamedTuple

import numpy as np

from mdistance.algorithms.baseline.kernels import compute_global_mean
from mdistance.data.matrix import MatrixUpdate, RatingMatrix
from mdistance.neighborhood import similarities
from mdistance.neighborhood.similarities import Query, RatingTable, SimilarityProvider
from mdistance.neighborhood.terms import Terms
from mdistance.sparse.rows import get_row
from mdistance.sparse.top_k import NO_SCORE, SMALLEST_POSITIVE
from mdistance.utils.arrays import THRESHOLD_TOLERANCE, Float64Array
from mdistance.utils.intrinsics import add_affine_to_row
from mdistance.utils.jit import jit_inline

# The constants of the formula in the docstring of `Fused`. The ablations in benchmarks/accuracy.py override them.
RATER_DAMPING = 25.0  # In b_i
ITEM_DAMPING = 3.0
USER_DAMPING = 5.0  # In base_uj
SLOPE_DAMPING = 100.0
OVERLAP_DAMPING = 25.0  # In h
AUDIENCE = 18.0  # In a
CONTRAST = 10.0
CONTRAST_DAMPING = 20.0
TASTE = 1.0  # In sim
M_DISTANCE = 0.5
RESIDUAL_WEIGHT = 1.25  # In e_j
OFFSET_DAMPING = 2.0
CAUTION = 6.0  # In the denominator of the prediction
BASE_RATERS = 25.0
BASE_WEIGHT = 0.25

_DEVIATION_SUM, _BIAS_OFFSET, _BIAS_SLOPE = range(3)
"""The indices of the item terms, and so the columns of `RatingTable.item_sums`."""
_SUMMARY_SIZE = 8


class FusedSimilarity(NamedTuple):
    """The global statistics that the formula needs."""

    rating_count: float
    origin: float
    """A value near the mean. Ratings are taken relative to it, so that a scale far from zero loses no precision."""
    shifted_sum: float
    """The sum of (rating - origin)."""
    shifted_square_sum: float
    """The sum of (rating - origin)^2."""
    midpoint: float
    min_variance: float
    """A variance up to this is rounding error, and counts as zero."""
    popularity: Float64Array
    """By item."""


class _QueryContext(NamedTuple):
    """The per-query values, all without the held-out rating."""

    mean: float
    """The formula's mu."""
    standard_deviation: float
    """The formula's s."""
    mean_shift: float
    """The correction to the deviation sum of each of the user's other items."""
    bias_shift: float
    """The correction to the numerator of the bias of each of the user's other items."""
    target_count: float
    target_deviation: float
    target_bias: float
    intercept: float
    slope: float
    """The user's baseline for an item is `intercept + its bias + slope * its popularity`."""
    target_popularity: float


@similarities.compute_pair_terms.register
def _compute_pair_terms(
    _: FusedSimilarity, target_rating: float, candidate_rating: float, user_mean: float, user_count: float
) -> Terms:
    target_deviation = target_rating - user_mean
    candidate_deviation = candidate_rating - user_mean
    return 1.0, target_deviation, candidate_deviation, target_deviation * candidate_deviation


@similarities.add_pair_terms.register
def _add_pair_terms(
    _: FusedSimilarity,
    totals: Float64Array,
    candidate: int,
    target_rating: float,
    candidate_rating: float,
    user_mean: float,
    user_count: float,
    sign: float,
) -> None:
    """Within one user's row only the candidate's d varies, and the terms are affine in it: one vector multiply-add."""
    signed_deviation = sign * (target_rating - user_mean)
    intercepts = (sign, signed_deviation, 0.0, 0.0)
    slopes = (0.0, 0.0, sign, signed_deviation)
    add_affine_to_row(totals, candidate, intercepts, slopes, candidate_rating - user_mean)


@jit_inline
def _compute_rater_terms(rating: float, user_mean: float, user_count: float) -> Terms:
    """Return one rater's item terms: d, `offset` and `slope`.

    The rater's term of b_i is r - mu - (their mean - mu) * shrinkage, which equals `offset - slope * mu` for any mu.
    """
    shrinkage = user_count / (user_count + RATER_DAMPING)
    return rating - user_mean, rating - user_mean * shrinkage, 1.0 - shrinkage


@similarities.compute_item_terms.register
def _compute_item_terms(_: FusedSimilarity, rating: float, user_mean: float, user_count: float) -> Terms:
    return _compute_rater_terms(rating, user_mean, user_count)


@similarities.summarize_user.register
def _summarize_user(similarity: FusedSimilarity, table: RatingTable, user: int, summary: Float64Array) -> None:
    """Write the sums from which `_prepare_query` fits the user's intercept and slope.

    Each residual y_j = r - mu - b_j equals a - b * mu - c * bias_shift, where a, b and c do not depend on the query.
    The summary holds the sums of a, b and c; the same three weighted by popularity; and the sums of popularity and
    of its square.
    """
    items, ratings = get_row(table.by_user, user)
    sum_a = sum_b = sum_c = weighted_a = weighted_b = weighted_c = popularity_sum = popularity_square_sum = 0.0
    for entry in range(len(items)):
        item = items[entry]
        popularity = similarity.popularity[item]
        c = 1.0 / (table.item_counts[item] + ITEM_DAMPING)
        a = ratings[entry] - table.item_sums[item, _BIAS_OFFSET] * c
        b = 1.0 - table.item_sums[item, _BIAS_SLOPE] * c
        sum_a += a
        sum_b += b
        sum_c += c
        weighted_a += popularity * a
        weighted_b += popularity * b
        weighted_c += popularity * c
        popularity_sum += popularity
        popularity_square_sum += popularity * popularity
    sums = (sum_a, sum_b, sum_c, weighted_a, weighted_b, weighted_c, popularity_sum, popularity_square_sum)
    for index, value in enumerate(sums):
        summary[index] = value


@jit_inline
def _compute_item_bias(table: RatingTable, item: int, mean: float, shift: float, rater_count: float) -> float:
    numerator = table.item_sums[item, _BIAS_OFFSET] - mean * table.item_sums[item, _BIAS_SLOPE] + shift
    return float(numerator / (rater_count + ITEM_DAMPING))


@similarities.prepare_query.register
def _prepare_query(
    similarity: FusedSimilarity, table: RatingTable, query: Query, summary: Float64Array
) -> _QueryContext:
    user, item, leave_one_out, rating = query

    # The global mean and standard deviation
    rating_count = similarity.rating_count - leave_one_out
    shifted_rating = leave_one_out * (rating - similarity.origin)
    shifted_sum = similarity.shifted_sum - shifted_rating
    shifted_square_sum = similarity.shifted_square_sum - shifted_rating * shifted_rating
    shifted_mean = compute_global_mean(rating_count, shifted_sum, similarity.midpoint - similarity.origin)
    variance = shifted_square_sum / rating_count - shifted_mean * shifted_mean if rating_count > 0 else 0.0
    mean = similarity.origin + shifted_mean
    standard_deviation = np.sqrt(variance) if variance > similarity.min_variance else 1.0

    # The user's item terms with the held-out rating (old) and without it (new)
    old_count = table.user_counts[user]
    old_mean = table.user_means[user]
    new_count = old_count - leave_one_out
    new_mean = old_mean + leave_one_out * (old_mean - rating) / max(new_count, 1.0)
    old_deviation, old_offset, old_slope = _compute_rater_terms(rating, old_mean, old_count)
    _, new_offset, new_slope = _compute_rater_terms(rating, new_mean, new_count)
    bias_shift = (new_offset - old_offset) - mean * (new_slope - old_slope)

    # The target item
    target_count = table.item_counts[item] - leave_one_out
    target_deviation = (table.item_sums[item, _DEVIATION_SUM] - leave_one_out * old_deviation) / max(target_count, 1.0)
    target_bias = _compute_item_bias(table, item, mean, -leave_one_out * (old_offset - mean * old_slope), target_count)
    target_popularity = np.log1p(target_count) if leave_one_out else similarity.popularity[item]

    # The user's baseline. The summary includes the held-out rating like any other, so subtract it in the same form.
    summarized_bias = _compute_item_bias(table, item, mean, bias_shift, table.item_counts[item])
    held_out_residual = leave_one_out * (rating - mean - summarized_bias)
    held_out_popularity = leave_one_out * similarity.popularity[item]
    residual_sum = summary[0] - summary[1] * mean - summary[2] * bias_shift - held_out_residual
    product_sum = summary[3] - summary[4] * mean - summary[5] * bias_shift - held_out_residual * held_out_popularity
    popularity_sum = summary[6] - held_out_popularity
    square_sum = summary[7] - held_out_popularity * held_out_popularity
    mean_popularity = popularity_sum / max(new_count, 1.0)
    slope = (product_sum - mean_popularity * residual_sum) / (
        square_sum - mean_popularity * popularity_sum + SLOPE_DAMPING
    )
    intercept = mean + residual_sum / (new_count + USER_DAMPING) - slope * mean_popularity

    return _QueryContext(
        mean,
        standard_deviation,
        old_mean - new_mean,
        bias_shift,
        target_count,
        target_deviation,
        target_bias,
        intercept,
        slope,
        target_popularity,
    )


@jit_inline
def _compute_deviation_and_bias(table: RatingTable, context: _QueryContext, item: int) -> tuple[float, float]:
    """Return the mean deviation and the bias of an item that the query's user rated."""
    rater_count = table.item_counts[item]
    deviation = (table.item_sums[item, _DEVIATION_SUM] + context.mean_shift) / rater_count
    return deviation, _compute_item_bias(table, item, context.mean, context.bias_shift, rater_count)


@similarities.compute_similarity.register
def _compute_similarity(
    _: FusedSimilarity, table: RatingTable, context: _QueryContext, pair_totals: Terms, candidate: int
) -> float:
    shared_count, target_sum, candidate_sum, product_sum = pair_totals
    deviation, bias = _compute_deviation_and_bias(table, context, candidate)
    centered_target_sum = target_sum - shared_count * context.target_deviation
    centered_product_sum = product_sum - context.target_deviation * candidate_sum - deviation * centered_target_sum
    covariance_term = centered_product_sum * (TASTE / (context.standard_deviation * context.standard_deviation))
    rater_count = table.item_counts[candidate]
    contrast = abs(context.target_count - rater_count) / (context.target_count + rater_count + CONTRAST_DAMPING)
    m_distance = abs(context.target_bias - bias) * (M_DISTANCE / context.standard_deviation)
    audience_term = (AUDIENCE + CONTRAST * contrast) / (1.0 + m_distance)
    overlap = shared_count / (rater_count + OVERLAP_DAMPING)
    score = overlap * (covariance_term + audience_term)
    return float(score) if score >= SMALLEST_POSITIVE else NO_SCORE


@similarities.weight_neighbor.register
def _weight_neighbor(
    similarity: FusedSimilarity,
    table: RatingTable,
    context: _QueryContext,
    pair_totals: Terms,
    neighbor: int,
    rating: float,
    score: float,
    aggregation: int,
) -> tuple[float, float]:
    shared_count, target_sum, neighbor_sum = pair_totals[:3]
    deviation, bias = _compute_deviation_and_bias(table, context, neighbor)
    residual = rating - (context.intercept + bias + context.slope * similarity.popularity[neighbor])
    difference_sum = target_sum - neighbor_sum - shared_count * (context.target_deviation - deviation)
    offset = difference_sum / (shared_count + OFFSET_DAMPING)
    overlap = shared_count / (table.item_counts[neighbor] + OVERLAP_DAMPING)
    damping = CAUTION * shared_count * overlap * overlap * overlap
    return score * score * (RESIDUAL_WEIGHT * residual + offset), score * score + damping


@similarities.compute_base.register
def _compute_base(_: FusedSimilarity, context: _QueryContext, aggregation: int) -> tuple[float, float]:
    base = context.intercept + context.target_bias + context.slope * context.target_popularity
    return base, BASE_WEIGHT * (context.target_count + BASE_RATERS)


class FusedProvider(SimilarityProvider):
    summary_size = _SUMMARY_SIZE
    uses_item_sums = True

    def __init__(self, matrix: RatingMatrix, by: str = "item") -> None:
        self._matrix = matrix
        self._by = by
        self._items = matrix.get_axes(by)[1]
        self._popularity = np.log1p(self._items.counts)

    def build_similarity(self) -> FusedSimilarity:
        scale = self._matrix.scale
        origin, shifted_sum, shifted_square_sum = self._matrix.get_moments()
        min_variance = THRESHOLD_TOLERANCE * scale.unit**2
        return FusedSimilarity(
            float(self._matrix.size),
            origin,
            shifted_sum,
            shifted_square_sum,
            scale.midpoint,
            min_variance,
            self._popularity,
        )

    def apply_update(self, update: MatrixUpdate) -> None:
        counts = self._items.counts
        if update.needs_recount:
            self._popularity = np.log1p(counts)
        for row in update.items if self._by == "item" else update.users:
            self._popularity[row.row_index] = np.log1p(counts[row.row_index])
