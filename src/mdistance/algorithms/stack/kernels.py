"""Weighted means of a user's residuals: over ratings given near a time, and over items similar to a target."""

from typing import NamedTuple

from mdistance.sparse.rows import get_row
from mdistance.utils.arrays import Float64Array, IndexArray, Int64Array, SparseRows
from mdistance.utils.durations import SECONDS_PER_DAY
from mdistance.utils.jit import jit_fastmath, jit_function, jit_kernel

TIME_BANDWIDTHS = (1.0, 60.0, 3600.0, 2.0 * SECONDS_PER_DAY, 60.0 * SECONDS_PER_DAY)
"""In seconds. A rating at this distance in time has half the weight."""
_TIME_DAMPING = 2.0
_ATTRIBUTE_DAMPING = 1.0


class UserHistories(NamedTuple):
    """History h has the ratings from `offsets[h]` up to `offsets[h + 1]`. Residuals are centred within a history."""

    offsets: Int64Array
    items: IndexArray
    times: Float64Array
    """Infinite for a rating that has no time, which then has weight 0."""
    mf_residuals: Float64Array
    """The rating minus the prediction of `mf`."""
    mean_residuals: Float64Array
    """The rating minus the item's damped mean."""


@jit_fastmath
def _compute_time_weighted_mean(
    times: Float64Array, residuals: Float64Array, query_time: float, inverse_bandwidth: float
) -> float:
    total = 0.0
    weight_sum = _TIME_DAMPING
    for entry in range(len(times)):
        distance = (times[entry] - query_time) * inverse_bandwidth
        weight = 1 / (1 + distance * distance)
        total += weight * residuals[entry]
        weight_sum += weight
    return total / weight_sum


@jit_kernel
def compute_time_residuals(
    histories: UserHistories, history_indices: Int64Array, query_times: Float64Array, output: Float64Array
) -> None:
    """Fill `output`, of shape (queries, `TIME_BANDWIDTHS`), with means of `mf_residuals` around each query's time."""
    for query, history in enumerate(history_indices):
        entries = slice(histories.offsets[history], histories.offsets[history + 1])
        for column, bandwidth in enumerate(TIME_BANDWIDTHS):
            output[query, column] = _compute_time_weighted_mean(
                histories.times[entries], histories.mf_residuals[entries], query_times[query], 1 / bandwidth
            )


@jit_function
def _write_dense_vector(item_vectors: SparseRows, item: int, multiplier: float, dense_vector: Float64Array) -> None:
    columns, weights = get_row(item_vectors, item)
    for entry in range(len(columns)):
        dense_vector[columns[entry]] = multiplier * weights[entry]


@jit_kernel
def compute_attribute_residuals(
    histories: UserHistories,
    history_indices: Int64Array,
    targets: IndexArray,
    item_vectors: SparseRows,
    target_vector: Float64Array,
    output: Float64Array,
) -> None:
    """Fill `output`, of shape (queries, 2), with weighted means of `mf_residuals` and `mean_residuals`.

    A rating's weight is the squared cosine between its item's attribute vector and the target's. `target_vector` is a
    buffer with an element for each attribute value, and is all zeros before and after.
    """
    for query, history in enumerate(history_indices):
        _write_dense_vector(item_vectors, targets[query], 1.0, target_vector)
        mf_residual_sum = mean_residual_sum = 0.0
        weight_sum = _ATTRIBUTE_DAMPING
        for event in range(histories.offsets[history], histories.offsets[history + 1]):
            columns, weights = get_row(item_vectors, histories.items[event])
            cosine = 0.0
            for entry in range(len(columns)):
                cosine += target_vector[columns[entry]] * weights[entry]
            mf_residual_sum += cosine * cosine * histories.mf_residuals[event]
            mean_residual_sum += cosine * cosine * histories.mean_residuals[event]
            weight_sum += cosine * cosine
        output[query, 0] = mf_residual_sum / weight_sum
        output[query, 1] = mean_residual_sum / weight_sum
        _write_dense_vector(item_vectors, targets[query], 0.0, target_vector)
