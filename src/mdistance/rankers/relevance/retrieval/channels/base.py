"""The definition of a channel, and the constants that channels share."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from mdistance.rankers.partitions import PartitionedInteractions
from mdistance.rankers.relevance.capabilities import Requirement
from mdistance.utils.arrays import IndexArray, SparseRows

DAMPING = 3.0
"""Added to an item's count in the denominator of a similarity, so that a single co-occurrence scores low."""
_MAX_NEIGHBORS = 100
_MAX_NEIGHBORS_PER_USER = 20


class Channel(NamedTuple):
    """A similarity from a source item to a target item. Models refer to it by `name`."""

    name: str
    reason: str
    """One of `REASONS`."""
    requirement: Requirement
    fit_table: Callable[[PartitionedInteractions], SparseRows]
    """Returns a row of targets for each source."""
    retrieval_weight: float = 1.0
    """The weight of its positive values in the retrieval score."""
    has_second_hop: bool = False
    """Whether the neighbours of a query's best candidates give a further feature."""


def get_neighbor_counts(interactions: PartitionedInteractions) -> IndexArray:
    """Return how many targets each source keeps. A source with few users keeps fewer, as its similarities are noisy."""
    user_counts = interactions.data.matrix.items.counts
    return np.minimum(_MAX_NEIGHBORS_PER_USER * user_counts, _MAX_NEIGHBORS).astype(np.uint32)
