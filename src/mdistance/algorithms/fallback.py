"""The last step of every prediction: apply the fallback if there are no neighbours, and clip to the scale."""

from mdistance.utils.arrays import Float64Array, IndexArray, Int64Array
from mdistance.utils.jit import jit_inline, jit_kernel

FALLBACK_NAMES = ("base", "midpoint", "baseline")
BASE, MIDPOINT, BASELINE = range(len(FALLBACK_NAMES))


@jit_inline
def finalize_prediction(
    value: float, neighbor_count: int, fallback: int, baseline: float, low: float, high: float
) -> float:
    if neighbor_count == 0 and fallback != BASE:
        value = baseline if fallback == BASELINE else (low + high) / 2
    return min(max(value, low), high)


@jit_kernel
def finalize_predictions(
    values: Float64Array,
    neighbor_counts: IndexArray,
    fallbacks: Int64Array,
    baselines: Float64Array,
    low: float,
    high: float,
) -> None:
    """Apply `finalize_prediction` in place to `values`, of shape (configurations, queries).

    `fallbacks` is by configuration. `baselines` is by query, and need be initialised only where it is the fallback.
    """
    for config in range(len(values)):
        config_values = values[config]
        counts = neighbor_counts[config]
        fallback = fallbacks[config]
        for query in range(len(config_values)):
            config_values[query] = finalize_prediction(
                config_values[query], counts[query], fallback, baselines[query], low, high
            )
