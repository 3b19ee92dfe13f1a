"""A query's attribute profile: the weighted sum of the catalogue vectors of its history items."""

from typing import NamedTuple

import numpy as np

from mdistance.rankers.relevance.retrieval.histories import AggregatedHistories
from mdistance.sparse.rows import get_row
from mdistance.utils.arrays import BoolArray, Float64Array, IndexArray, SparseRows
from mdistance.utils.jit import jit_function, optimize_for_size


class AttributeProfile(NamedTuple):
    """A per-thread buffer. `weights` and `is_present` are indexed by attribute value, and are zero between queries."""

    weights: Float64Array
    """A column for each history decay."""
    is_present: BoolArray
    present_values: IndexArray


def allocate_profile(value_count: int, decay_count: int) -> AttributeProfile:
    return AttributeProfile(
        np.zeros((value_count, decay_count)), np.zeros(value_count, np.bool_), np.zeros(value_count + 1, np.uint32)
    )


@jit_function
def fill_profile(item_vectors: SparseRows, history: AggregatedHistories, query: int, profile: AttributeProfile) -> int:
    """Add the source items of `query` to `profile`, and return the number of `present_values`."""
    optimize_for_size()
    sources = history.sources
    value_count = 0
    for entry in range(sources.start[query], sources.stop[query]):
        values, weights = get_row(item_vectors, sources.index[entry])
        for index in range(len(values) * (history.retrieval_weight[entry] > 0)):
            value = values[index]
            profile.present_values[value_count] = value
            value_count += not profile.is_present[value]
            profile.is_present[value] = True
            for decay in range(profile.weights.shape[1]):
                profile.weights[value, decay] += sources.value[entry, decay] * weights[index]
    return value_count


@jit_function
def clear_profile(profile: AttributeProfile, value_count: int) -> None:
    optimize_for_size()
    for value in profile.present_values[:value_count]:
        profile.is_present[value] = False
        for decay in range(profile.weights.shape[1]):
            profile.weights[value, decay] = 0.0
