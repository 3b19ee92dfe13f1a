"""Training the stack: first the weights, on ratings held out from the members, and then the members on all ratings."""

import logging
import math

import numpy as np

from mdistance.algorithms.mf import MF
from mdistance.algorithms.stack.features import (
    FEATURE_TERMS,
    GATE_COUNT,
    KNOT_COUNT,
    StackFeatureExtractor,
    locate_between_knots,
    subtract_group_means,
)
from mdistance.algorithms.trained import FittedParameters, LiveData
from mdistance.data.events import MISSING
from mdistance.data.matrix import RatingMatrix
from mdistance.data.mutable_log import MutableEventLog
from mdistance.data.ratings import Ratings
from mdistance.data.reference_time import compute_reference_time
from mdistance.utils import thread_pool
from mdistance.utils.arrays import BoolArray, Float64Array

_FOLD_COUNT = 10
_MAX_FOLD_SIZE = 200_000
_MAX_ROUNDS = 5
_TARGET_EXAMPLE_COUNT = 60_000
"""Each round holds out one fold, until there are this many examples."""
_RIDGE_PENALTY = 400.0
"""Each weight is shrunk towards 0 as if by this many examples."""
_TREND_DAMPING = 10.0
_AFFORDABLE_PAIRS = 2e9
_MAX_USER_TO_ITEM_COST_RATIO = 3
"""User-based `fused` is a member unless the pairs of ratings that it visits exceed both of these limits."""


def train_stack(ratings: Ratings, seed: int) -> FittedParameters:
    """Return the parameters of `mf`, with `KNOT_COUNT` trend columns appended to `item_table`, and these arrays:

    knots: the times of the trend columns, or empty if the ratings have no usable times.
    by_user: 1 if user-based `fused` is a member, and otherwise 0.
    weights: shape (features, gates).
    """
    has_user_based = _is_user_based_affordable(ratings)
    weights = _fit_weights(ratings, has_user_based, seed)
    _, parameters = _train_members(ratings, has_user_based, seed)
    return parameters._replace(arrays=parameters.arrays | {"weights": weights})


def _is_user_based_affordable(ratings: Ratings) -> bool:
    """Return whether to include user-based `fused`, and log a warning if not."""
    item_based_cost = np.square(ratings.rows.get_lengths(), dtype=float).sum()
    user_based_cost = np.square(ratings.item_counts(), dtype=float).sum()
    if user_based_cost <= max(_AFFORDABLE_PAIRS, _MAX_USER_TO_ITEM_COST_RATIO * item_based_cost):
        return True
    message = "stack leaves out fused by user, which would take %.0f times as long as by item on these ratings."
    logging.getLogger("mdistance").warning(message, user_based_cost / item_based_cost)
    return False


def _fit_weights(ratings: Ratings, has_user_based: bool, seed: int) -> Float64Array:
    """Solve the ridge regression of the residuals of `fused` on all products of a feature and a gate."""
    weight_count = len(FEATURE_TERMS) * GATE_COUNT
    gram = np.zeros((weight_count, weight_count))
    right_hand_side = np.zeros(weight_count)
    example_count = 0
    permutation = np.random.default_rng(seed).permutation(len(ratings))
    fold_size = min(len(ratings) // _FOLD_COUNT, _MAX_FOLD_SIZE)
    round_count = min(math.ceil(_TARGET_EXAMPLE_COUNT / fold_size), _MAX_ROUNDS) if fold_size else 0
    for fold in thread_pool.track_progress(range(round_count), "weights"):
        design, residuals = _build_examples(ratings, permutation // fold_size == fold, has_user_based, seed)
        gram += design.T @ design
        right_hand_side += design.T @ residuals
        example_count += len(residuals)
    # The first gate is 1 and the others are of that order, so all of a feature's weights share its mean square.
    mean_squares = np.diag(gram)[::GATE_COUNT].repeat(GATE_COUNT) / max(example_count, 1)
    penalties = _RIDGE_PENALTY * mean_squares + 1e-9 * ratings.scale.unit**2
    weights = np.linalg.solve(gram + np.diag(penalties), right_hand_side)
    return weights.reshape(len(FEATURE_TERMS), GATE_COUNT).astype(float)


def _build_examples(
    ratings: Ratings, is_held_out: BoolArray, has_user_based: bool, seed: int
) -> tuple[Float64Array, Float64Array]:
    """Train the members without the held-out ratings, and return their design matrix and residuals from `fused`."""
    data, parameters = _train_members(ratings.subset(~is_held_out).with_catalog_items(), has_user_based, seed)
    rows = ratings.rows
    users = data.matrix.users.ids.get_indices(ratings.users.labels)[rows.get_row_indices()[is_held_out]]
    items = data.matrix.items.ids.get_indices(ratings.items.labels)[rows.index[is_held_out]]
    times = ratings.log.compute_pair_times()[is_held_out]
    fused, features, gates = StackFeatureExtractor(data, parameters).compute_inputs(users, items, times)
    design = (features[:, :, None] * gates[:, None]).reshape(len(fused), -1)
    return design, rows.value[is_held_out] - fused


def _train_members(ratings: Ratings, has_user_based: bool, seed: int) -> tuple[LiveData, FittedParameters]:
    """Return the data that the members predict from, and all of the stack's parameters except the weights."""
    data = LiveData(RatingMatrix(ratings), MutableEventLog(ratings.log), lambda: ratings.catalog)
    mf_parameters = MF(seed=seed).train_model(ratings)
    knots, trends = _fit_item_trends(ratings, data, mf_parameters)
    arrays = mf_parameters.arrays | {"knots": knots, "by_user": np.array(float(has_user_based))}
    return data, FittedParameters(mf_parameters.items, np.hstack([mf_parameters.item_table, trends]), arrays)


def _fit_item_trends(
    ratings: Ratings, data: LiveData, mf_parameters: FittedParameters
) -> tuple[Float64Array, Float64Array]:
    """Return the knots, and for each item and knot the damped mean of the residuals of `mf` near that time.

    There are no knots unless most ratings have a time, and those times differ.
    """
    shape = (len(mf_parameters.item_table), KNOT_COUNT)
    times = ratings.log.compute_pair_times()
    entries = np.flatnonzero(times > MISSING)
    if 2 * len(entries) <= len(times):
        return np.empty(0), np.zeros(shape)
    reference_time = compute_reference_time(times) or 0.0
    times = times[entries]
    if reference_time <= times.min():
        return np.empty(0), np.zeros(shape)
    knots = np.quantile(np.minimum(times, reference_time), np.linspace(0, 1, KNOT_COUNT))

    users = ratings.rows.get_row_indices()[entries]
    items = ratings.rows.index[entries]
    predictions = MF().build_predictor(data, mf_parameters).predict(users, items).values[0]
    residuals = subtract_group_means(ratings.rows.value[entries] - predictions, items)

    # Each residual is split between the two knots around its time, by linear interpolation.
    left_knots, fractions = locate_between_knots(knots, times)
    left_cells = items.astype(np.int64) * KNOT_COUNT + left_knots
    cells = np.concatenate([left_cells, left_cells + 1])
    weights = np.concatenate([1 - fractions, fractions])
    residual_sums = np.bincount(cells, weights * np.tile(residuals, 2), math.prod(shape))
    weight_sums = np.bincount(cells, weights, math.prod(shape))
    return knots, (residual_sums / (weight_sums + _TREND_DAMPING)).reshape(shape)
