"""Rating metrics, and the kernels that sum prediction errors. Sums over disjoint queries merge by addition."""

from typing import Any

import numpy as np

from mdistance.utils.arrays import Float64Array, IndexArray
from mdistance.utils.jit import jit_fastmath, jit_kernel

# The indices along the last axis of an array of error sums.
COUNT = 0
ABSOLUTE_ERROR = 1
SQUARED_ERROR = 2
NO_NEIGHBOR_COUNT = 3

BASE_SUM_COUNT = 4
GROUP_SUM_COUNT = 3
"""Sums by group omit NO_NEIGHBOR_COUNT."""


def compute_mae_and_rmse(sums: Float64Array) -> tuple[Any, Any]:
    """Return MAE and RMSE, each with the shape of `sums` without its last axis. They are NaN where the count is 0."""
    counts = np.where(sums[..., COUNT] > 0, sums[..., COUNT], np.nan)
    return sums[..., ABSOLUTE_ERROR] / counts, np.sqrt(sums[..., SQUARED_ERROR] / counts)


@jit_fastmath
def _sum_model_errors(
    predictions: Float64Array, neighbor_counts: IndexArray, true_ratings: Float64Array
) -> tuple[float, float, int]:
    absolute_sum = 0.0
    squared_sum = 0.0
    no_neighbor_count = 0
    for query in range(len(true_ratings)):
        error = predictions[query] - true_ratings[query]
        absolute_sum += abs(error)
        squared_sum += error * error
        no_neighbor_count += neighbor_counts[query] == 0
    return absolute_sum, squared_sum, no_neighbor_count


@jit_kernel
def sum_errors(
    predictions: Float64Array, neighbor_counts: IndexArray, true_ratings: Float64Array, sums: Float64Array
) -> None:
    """Fill `sums`, of shape (models, BASE_SUM_COUNT). `predictions` and `neighbor_counts` are (models, queries)."""
    for model in range(len(predictions)):
        absolute_sum, squared_sum, no_neighbor_count = _sum_model_errors(
            predictions[model], neighbor_counts[model], true_ratings
        )
        sums[model, COUNT] = len(true_ratings)
        sums[model, ABSOLUTE_ERROR] = absolute_sum
        sums[model, SQUARED_ERROR] = squared_sum
        sums[model, NO_NEIGHBOR_COUNT] = no_neighbor_count


@jit_kernel
def accumulate_group_errors(
    predictions: Float64Array, true_ratings: Float64Array, keys: IndexArray, group_by_key: IndexArray,
    sums: Float64Array,
) -> None:  # fmt: skip
    """Add each query's count, absolute error and squared error to `sums[model, group_by_key[keys[query]]]`."""
    for model in range(len(predictions)):
        for query in range(len(true_ratings)):
            error = predictions[model, query] - true_ratings[query]
            group = group_by_key[keys[query]]
            sums[model, group, COUNT] += 1.0
            sums[model, group, ABSOLUTE_ERROR] += abs(error)
            sums[model, group, SQUARED_ERROR] += error * error
