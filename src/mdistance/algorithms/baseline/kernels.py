"""The baseline, mu + b_u + b_i, from uncentred totals, so that one rating can be subtracted in constant time."""

from typing import NamedTuple

from mdistance.sparse.rows import get_row
from mdistance.utils.arrays import Float64Array, IndexArray, SparseRows
from mdistance.utils.jit import jit_inline, jit_kernel

ITEM_DAMPING = 4.0
USER_DAMPING = 5.0


class BaselineStatistics(NamedTuple):
    by_user: SparseRows
    item_counts: Float64Array
    item_totals: Float64Array
    rating_count: float
    rating_total: float
    midpoint: float


@jit_inline
def compute_global_mean(rating_count: float, rating_total: float, midpoint: float) -> float:
    return rating_total / rating_count if rating_count > 0 else midpoint


@jit_inline
def _summarize_user(statistics: BaselineStatistics, user: int) -> tuple[float, float, float]:
    """Return the user's rating count, `offset` and `slope`: their sum of (r - mu - b_i) is `offset - slope * mu`."""
    items, ratings = get_row(statistics.by_user, user)
    offset = slope = 0.0
    for entry in range(len(items)):
        shrinkage = 1.0 / (statistics.item_counts[items[entry]] + ITEM_DAMPING)
        offset += ratings[entry] - statistics.item_totals[items[entry]] * shrinkage
        slope += ITEM_DAMPING * shrinkage
    return float(len(items)), offset, slope


@jit_inline
def _compute_terms(
    statistics: BaselineStatistics,
    user_summary: tuple[float, float, float],
    item: int,
    leave_one_out: float,
    true_rating: float,
) -> tuple[float, float, float]:
    """Return mu, b_u and b_i. If `leave_one_out` is 1, they exclude the user's `true_rating` of `item`."""
    user_count, offset, slope = user_summary
    item_count = statistics.item_counts[item]
    item_total = statistics.item_totals[item]
    shrinkage = 1.0 / (item_count + ITEM_DAMPING)
    offset -= leave_one_out * (true_rating - item_total * shrinkage)
    slope -= leave_one_out * ITEM_DAMPING * shrinkage
    held_out_rating = leave_one_out * true_rating
    mean = compute_global_mean(
        statistics.rating_count - leave_one_out, statistics.rating_total - held_out_rating, statistics.midpoint
    )
    item_count -= leave_one_out
    user_bias = (offset - slope * mean) / (user_count - leave_one_out + USER_DAMPING)
    item_bias = (item_total - held_out_rating - item_count * mean) / (item_count + ITEM_DAMPING)
    return mean, user_bias, item_bias


@jit_kernel
def predict_batch(
    statistics: BaselineStatistics,
    users: IndexArray,
    items: IndexArray,
    true_ratings: Float64Array,
    leave_one_out: float,
    predictions: Float64Array,
) -> None:
    """Fill `predictions`. Adjacent queries of the same user share one pass over that user's ratings."""
    user_summary = (0.0, 0.0, 0.0)
    for query in range(len(users)):
        if query == 0 or users[query] != users[query - 1]:
            user_summary = _summarize_user(statistics, users[query])
        mean, user_bias, item_bias = _compute_terms(
            statistics, user_summary, items[query], leave_one_out, true_ratings[query]
        )
        predictions[query] = mean + user_bias + item_bias


@jit_kernel
def compute_baseline_terms(statistics: BaselineStatistics, user: int, item: int) -> tuple[float, float, float]:
    """Return the global mean, the user's bias and the item's bias."""
    return _compute_terms(statistics, _summarize_user(statistics, user), item, 0.0, 0.0)
