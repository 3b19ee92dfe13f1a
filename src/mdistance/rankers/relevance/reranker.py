"""The reranker: a network with one hidden layer, from a candidate's features to its score.

Each feature is scaled and expanded into two *basis values*. Each *unit* is an affine function of all basis values. Two
units are linear, and the others pass through a ReLU. The score is a weighted sum of the units, and a second set of
output weights is added for a consumed item.
"""

from typing import Any, NamedTuple

import numpy as np

from mdistance.utils.arrays import BoolArray, Float64Array, Int64Array
from mdistance.utils.jit import jit_fastmath, jit_inline, jit_kernel, optimize_for_size

TILE_SIZE = 128
"""The number of candidates that are scored together, with vector instructions."""
_TILE_ALIGNMENT = 32
"""A multiple of the step of an unrolled vector loop, so that no candidate is left to the scalar remainder loop."""
BASIS_SIZE = 2
ROOT_BASIS = 0
LOG_BASIS = 1
HEAD_COUNT = 2
"""The number of output weights of a unit. The first `HEAD_COUNT` units are linear, and each feeds one head."""
SHARED_HEAD = 0
CONSUMED_HEAD = 1


class RerankerWeights(NamedTuple):
    """The number of units is even."""

    feature_scales: Float64Array
    """Shape (features,). A feature is multiplied by its scale before the basis expansion."""
    basis_means: Float64Array
    """Shape (features, BASIS_SIZE): the means over the training candidates, from which contributions are measured."""
    input_weights: Float64Array
    """Shape (features, BASIS_SIZE, units)."""
    biases: Float64Array
    """Shape (units,)."""
    output_weights: Float64Array
    """Shape (units, HEAD_COUNT)."""


class RerankerOutput(NamedTuple):
    scores: Float64Array
    preactivations: Float64Array
    """A row for each unit, and a column for each candidate, followed by padding."""


def build_linear_reranker(feature_weights: Float64Array) -> RerankerWeights:
    """Return the reranker whose score is the sum of `feature_weights` times the features' signed square roots."""
    feature_count = len(feature_weights)
    input_weights = np.zeros((feature_count, BASIS_SIZE, HEAD_COUNT))
    input_weights[:, ROOT_BASIS, SHARED_HEAD] = feature_weights
    return RerankerWeights(
        feature_scales=np.ones(feature_count),
        basis_means=np.zeros((feature_count, BASIS_SIZE)),
        input_weights=input_weights,
        biases=np.zeros(HEAD_COUNT),
        output_weights=np.eye(HEAD_COUNT),
    )


def validate_reranker(weights: RerankerWeights, feature_count: int) -> None:
    """Raise ValueError unless the kernels can read `weights`, which may come from a file."""
    unit_count = weights.biases.size
    if unit_count == 0 or unit_count % 2:
        raise ValueError(f"the reranker has {unit_count} units, and needs a positive even number")
    expected_shapes = {
        "feature_scales": (feature_count,),
        "basis_means": (feature_count, BASIS_SIZE),
        "input_weights": (feature_count, BASIS_SIZE, unit_count),
        "biases": (unit_count,),
        "output_weights": (unit_count, HEAD_COUNT),
    }
    for name, array in weights._asdict().items():
        if array.shape != expected_shapes[name]:
            raise ValueError(f"the reranker's {name} have the shape {array.shape}, not {expected_shapes[name]}")


def score_candidates(weights: RerankerWeights, features: Float64Array, is_consumed: BoolArray) -> RerankerOutput:
    """Score the candidates, which are the columns of `features`."""
    candidate_count = len(is_consumed)
    # Complete tiles, and an odd number of cache lines, so that few rows map to the same cache set.
    padded_count = (candidate_count // TILE_SIZE + 1) * TILE_SIZE + 8
    output = RerankerOutput(np.zeros(candidate_count), np.empty((len(weights.biases), padded_count)))
    _run_forward_pass(weights, features, is_consumed, np.zeros((BASIS_SIZE, TILE_SIZE)), output)
    return output


def compute_contributions(
    weights: RerankerWeights,
    features: Float64Array,
    is_consumed: BoolArray,
    output: RerankerOutput,
    candidates: Int64Array,
) -> Float64Array:
    """Return a row for each of `candidates`: what each feature adds to its score, relative to the mean candidate.

    Once the active units are known, the score is linear in the basis values, so the decomposition is exact.
    """
    contributions = np.empty((len(candidates), len(features)))
    unit_gradients = np.empty(len(weights.biases))
    _decompose_scores(weights, features, is_consumed, output.preactivations, candidates, unit_gradients, contributions)
    return contributions


@jit_inline
def expand_basis(value: Any) -> tuple[Any, Any]:
    """Return sqrt(x), and a cheaper curve that resembles ln(1 + 10 x). Both keep the sign. Takes a number or array."""
    root = np.sqrt(np.abs(value))
    log_like = np.sqrt(np.sqrt(np.sqrt(1 + 10 * np.abs(value)))) - 1
    return np.copysign(root, value), np.copysign(log_like, value)


@jit_inline
def is_unit_active(unit: int, preactivation: float) -> bool:
    return (unit < HEAD_COUNT) | (preactivation > 0)


@jit_fastmath
def add_feature_to_units(
    root_weights: Any, log_weights: Any, root_values: Any, log_values: Any, preactivations: Any, start: int
) -> None:
    """Add one feature's weighted basis values to each unit's `preactivations`, from the candidate `start` on."""
    for unit in range(0, len(preactivations), 2):  # Two units at a time halves the reads of the basis values.
        even_sums = preactivations[unit, start:]
        odd_sums = preactivations[unit + 1, start:]
        even_root_weight = root_weights[unit]
        even_log_weight = log_weights[unit]
        odd_root_weight = root_weights[unit + 1]
        odd_log_weight = log_weights[unit + 1]
        for candidate in range(len(root_values)):
            root_value = root_values[candidate]
            log_value = log_values[candidate]
            even_sums[candidate] += even_root_weight * root_value + even_log_weight * log_value
            odd_sums[candidate] += odd_root_weight * root_value + odd_log_weight * log_value


@jit_fastmath
def add_units_to_scores(output_weights: Any, preactivations: Any, is_consumed: Any, scores: Any) -> None:
    for unit in range(len(preactivations)):
        sums = preactivations[unit]
        shared_weight = output_weights[unit, SHARED_HEAD]
        consumed_weight = output_weights[unit, CONSUMED_HEAD]
        for candidate in range(len(scores)):
            activation = is_unit_active(unit, sums[candidate]) * sums[candidate]
            scores[candidate] += activation * (shared_weight + is_consumed[candidate] * consumed_weight)


@jit_kernel
def _run_forward_pass(
    weights: RerankerWeights, features: Float64Array, is_consumed: BoolArray, basis: Float64Array, out: RerankerOutput
) -> None:
    """The last tile is padded to `_TILE_ALIGNMENT`, so that rounding does not depend on a candidate's index."""
    for start in range(0, len(out.scores), TILE_SIZE):
        padded_width = (len(out.scores) - start + _TILE_ALIGNMENT - 1) // _TILE_ALIGNMENT * _TILE_ALIGNMENT
        root_values = basis[ROOT_BASIS, :padded_width]
        log_values = basis[LOG_BASIS, :padded_width]
        for unit, bias in enumerate(weights.biases):
            sums = out.preactivations[unit, start:]
            for candidate in range(len(root_values)):
                sums[candidate] = bias
        for feature, scale in enumerate(weights.feature_scales):
            values = features[feature, start : start + TILE_SIZE]
            nonzero_count = 0
            for candidate in range(len(values)):
                nonzero_count += values[candidate] != 0
            if nonzero_count:
                for candidate in range(len(values)):
                    root_values[candidate], log_values[candidate] = expand_basis(values[candidate] * scale)
                root_weights = weights.input_weights[feature, ROOT_BASIS]
                log_weights = weights.input_weights[feature, LOG_BASIS]
                add_feature_to_units(root_weights, log_weights, root_values, log_values, out.preactivations, start)
    add_units_to_scores(weights.output_weights, out.preactivations, is_consumed, out.scores)


@jit_fastmath
def _compute_basis_gradients(input_weights: Float64Array, unit_gradients: Float64Array) -> tuple[float, float]:
    """Return the gradient of a score with respect to one feature's root and log basis values."""
    root_gradient = 0.0
    log_gradient = 0.0
    for unit in range(len(unit_gradients)):
        root_gradient += input_weights[ROOT_BASIS, unit] * unit_gradients[unit]
        log_gradient += input_weights[LOG_BASIS, unit] * unit_gradients[unit]
    return root_gradient, log_gradient


@jit_kernel
def _decompose_scores(
    weights: RerankerWeights,
    features: Float64Array,
    is_consumed: BoolArray,
    preactivations: Float64Array,
    candidates: Int64Array,
    unit_gradients: Float64Array,
    out: Float64Array,
) -> None:
    optimize_for_size()
    for row, candidate in enumerate(candidates):
        for unit, heads in enumerate(weights.output_weights):
            output_weight = heads[SHARED_HEAD] + is_consumed[candidate] * heads[CONSUMED_HEAD]
            unit_gradients[unit] = output_weight * is_unit_active(unit, preactivations[unit, candidate])
        for feature in range(len(features)):
            root_value, log_value = expand_basis(features[feature, candidate] * weights.feature_scales[feature])
            root_gradient, log_gradient = _compute_basis_gradients(weights.input_weights[feature], unit_gradients)
            out[row, feature] = root_gradient * (root_value - weights.basis_means[feature, ROOT_BASIS])
            out[row, feature] += log_gradient * (log_value - weights.basis_means[feature, LOG_BASIS])
