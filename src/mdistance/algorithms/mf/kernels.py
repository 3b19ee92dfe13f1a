"""Coordinate updates of one row's factors, given the factors of the opposite axis.

A *row* is a user or an item, and its *partners* are the items that it rated or the users who rated it. Column 0 of
every factor array is the bias. Ratings are standardised by `Hyperparameters.rating_mean` and `rating_deviation`.
"""

from typing import NamedTuple

import numpy as np

from mdistance.sparse.rows import compute_dot, get_row
from mdistance.utils.arrays import BoolArray, Float64Array, IndexArray, SparseRows
from mdistance.utils.jit import jit_function, jit_kernel

FOLD_IN_PASSES = 10
"""The number of coordinate descent passes over a row's factors."""


class Hyperparameters(NamedTuple):
    prior_means: Float64Array
    """By factor."""
    prior_precisions: Float64Array
    """By factor."""
    noise_precision: float
    """The precision of a standardised rating."""
    rating_mean: float
    rating_deviation: float


class RowWorkspace(NamedTuple):
    """Per-thread buffers for one row."""

    design: Float64Array
    """The transposed design matrix, indexed by factor and partner. An extra last row holds the residuals."""
    square_sums: Float64Array
    """By factor: the sum of the partners' squared values."""
    variance_sums: Float64Array
    """By factor: the sum of the partners' variances. Zero while sampling."""


def allocate_row_workspace(factor_count: int, max_row_length: int) -> RowWorkspace:
    design = np.empty((factor_count + 1, max_row_length + 8))
    return RowWorkspace(design, np.empty(factor_count), np.zeros(factor_count))


@jit_function
def _subtract_scaled(residuals: Float64Array, multiplier: float, values: Float64Array, length: int) -> None:
    for entry in range(length):
        residuals[entry] -= multiplier * values[entry]


@jit_function
def _build_design(
    rows: SparseRows,
    row: int,
    partner_factors: Float64Array,
    is_partner_known: BoolArray,
    hyperparameters: Hyperparameters,
    row_factors: Float64Array,
    workspace: RowWorkspace,
) -> int:
    """Fill `workspace.design` and `square_sums` from the row's known partners, and return their number.

    The copy makes each factor contiguous, so that the updates use vector instructions.
    """
    partners, ratings = get_row(rows, row)
    design = workspace.design
    factor_count = len(row_factors)
    partner_count = 0
    for entry in range(len(partners)):
        factors = partner_factors[partners[entry]]
        for factor in range(1, factor_count):
            design[factor, partner_count] = factors[factor]
        design[0, partner_count] = 1.0
        standardized_rating = (ratings[entry] - hyperparameters.rating_mean) / hyperparameters.rating_deviation
        design[factor_count, partner_count] = standardized_rating - factors[0]
        partner_count += is_partner_known[partners[entry]]  # The next partner overwrites an unknown one.
    for factor in range(factor_count):
        workspace.square_sums[factor] = compute_dot(design[factor], design[factor], partner_count)
        _subtract_scaled(design[factor_count], row_factors[factor], design[factor], partner_count)
    return partner_count


@jit_function
def _compute_conditional(
    factor: int,
    partner_count: int,
    hyperparameters: Hyperparameters,
    row_factors: Float64Array,
    workspace: RowWorkspace,
) -> tuple[float, float]:
    """Return the mean and variance of one factor, conditional on all the others."""
    residuals = workspace.design[len(row_factors)]
    square_sum = workspace.square_sums[factor]
    data_term = compute_dot(workspace.design[factor], residuals, partner_count) + square_sum * row_factors[factor]
    prior_precision = hyperparameters.prior_precisions[factor]
    noise_precision = hyperparameters.noise_precision
    variance = 1 / (prior_precision + noise_precision * (square_sum + workspace.variance_sums[factor]))
    mean = (prior_precision * hyperparameters.prior_means[factor] + noise_precision * data_term) * variance
    return mean, variance


@jit_function
def _set_factor(
    factor: int, value: float, partner_count: int, row_factors: Float64Array, workspace: RowWorkspace
) -> None:
    """Set one factor, and update the residuals to match."""
    residuals = workspace.design[len(row_factors)]
    _subtract_scaled(residuals, value - row_factors[factor], workspace.design[factor], partner_count)
    row_factors[factor] = value


@jit_kernel
def sample_rows(
    rows: SparseRows,
    start_row: int,
    stop_row: int,
    partner_factors: Float64Array,
    is_partner_known: BoolArray,
    hyperparameters: Hyperparameters,
    normal_draws: Float64Array,
    factors: Float64Array,
    mean_sums: Float64Array,
    squared_errors: Float64Array,
    workspace: RowWorkspace,
) -> None:
    """Resample `factors` for a range of rows, from standard `normal_draws` of shape (rows in the range, factors).

    Add the conditional means to `mean_sums`, and write each row's sum of squared residuals to `squared_errors`.
    """
    for row in range(start_row, stop_row):
        row_factors = factors[row]
        partner_count = _build_design(
            rows, row, partner_factors, is_partner_known, hyperparameters, row_factors, workspace
        )
        for factor in range(factors.shape[1]):
            mean, variance = _compute_conditional(factor, partner_count, hyperparameters, row_factors, workspace)
            value = mean + normal_draws[row - start_row, factor] * np.sqrt(variance)
            _set_factor(factor, value, partner_count, row_factors, workspace)
            mean_sums[row, factor] += mean
        residuals = workspace.design[factors.shape[1]]
        squared_errors[row] = compute_dot(residuals, residuals, partner_count)


@jit_kernel
def fold_in_rows(
    rows: SparseRows,
    row_indices: IndexArray,
    partner_factors: Float64Array,
    partner_variances: Float64Array,
    is_partner_known: BoolArray,
    hyperparameters: Hyperparameters,
    factors: Float64Array,
    workspace: RowWorkspace,
) -> None:
    """Write to `factors[index]` the posterior mode for row `row_indices[index]`, by coordinate descent."""
    for index, row in enumerate(row_indices):
        row_factors = factors[index]
        for factor in range(len(row_factors)):
            row_factors[factor] = hyperparameters.prior_means[factor]
            workspace.variance_sums[factor] = 0.0
        for partner in get_row(rows, row)[0]:
            for factor in range(1, len(row_factors)):
                workspace.variance_sums[factor] += partner_variances[partner, factor]
        partner_count = _build_design(
            rows, row, partner_factors, is_partner_known, hyperparameters, row_factors, workspace
        )
        for _ in range(FOLD_IN_PASSES):
            for factor in range(len(row_factors)):
                mean = _compute_conditional(factor, partner_count, hyperparameters, row_factors, workspace)[0]
                _set_factor(factor, mean, partner_count, row_factors, workspace)


@jit_kernel
def sum_segment_predictions(
    user_factors: Float64Array, item_factors: Float64Array, users: IndexArray, items: IndexArray, sums: Float64Array
) -> None:
    """Write each query's b_u + b_i + p_u . q_i, summed over segments. Factors have shape (segments, rows, factors)."""
    for query in range(len(users)):
        total = 0.0
        for segment in range(len(user_factors)):
            user = user_factors[segment, users[query]]
            item = item_factors[segment, items[query]]
            total += user[0] + item[0] + compute_dot(user[1:], item[1:], len(user) - 1)
        sums[query] = total
