"""Channels of items that share users. With x an event's strength, and n a user's items or an item's users:

audience(j, i) = sum over users of x_j x_i / sqrt(n_u + 1), divided by sqrt((n_j + 3) (n_i + 3))
walk(j, i)     = sum over users of x_j x_i / (n_u + 1), divided by (n_j + 1) (n_i + 1)^0.3
"""

import numpy as np

from mdistance.rankers.neighbors import SimilarityNorms
from mdistance.rankers.partitions import PartitionedInteractions, UserPartition
from mdistance.rankers.reasons import SIMILAR_AUDIENCE
from mdistance.rankers.relevance.retrieval.channels.base import DAMPING, Channel, get_neighbor_counts
from mdistance.rankers.weights.products import CooccurrenceProducts
from mdistance.utils.arrays import SparseRows

_POPULARITY_EXPONENT = 0.3


def _fit_shared_users(
    interactions: PartitionedInteractions, user_exponent: float, norms: SimilarityNorms
) -> SparseRows:
    """Sum co-occurrences in which a user with n items has the weight `(n + 1) ** -user_exponent`."""
    data = interactions.data

    def build_products(partition: UserPartition) -> CooccurrenceProducts:
        rows = partition.rows._replace(value=data.normalize_ratings(partition.rows.value))
        lengths = rows.get_lengths()
        user_weights = np.repeat((lengths + 1.0) ** -user_exponent, lengths)
        return CooccurrenceProducts(data, rows._replace(value=rows.value * user_weights), rows)

    return interactions.compute_top_k_neighbors(build_products, get_neighbor_counts(interactions), norms)


def _fit_audience(interactions: PartitionedInteractions) -> SparseRows:
    user_counts = interactions.data.matrix.items.counts + DAMPING
    return _fit_shared_users(interactions, 0.5, SimilarityNorms(user_counts, user_counts))


def _fit_random_walk(interactions: PartitionedInteractions) -> SparseRows:
    user_counts = interactions.data.matrix.items.counts + 1
    # The exponents are doubled because a similarity is divided by the square root of its norms.
    norms = SimilarityNorms(user_counts**2, user_counts ** (2 * _POPULARITY_EXPONENT))
    return _fit_shared_users(interactions, 1.0, norms)


AUDIENCE = Channel("audience", SIMILAR_AUDIENCE, None, _fit_audience, has_second_hop=True)
WALK = Channel("walk", SIMILAR_AUDIENCE, "no order", _fit_random_walk)
