"""The channel of items whose rating residuals are correlated. With x a rating scaled to [0, 1]:

z           = x minus the user's mean, minus the item's damped mean of that difference (its sum over n + 3)
taste(j, i) = sum over users of z_j z_i, divided by sqrt((n_j + 25) (n_i + 25))

n is an item's number of raters.
"""

import numpy as np

from mdistance.rankers.neighbors import SimilarityNorms
from mdistance.rankers.partitions import PartitionedInteractions, UserPartition
from mdistance.rankers.reasons import SIMILAR_AUDIENCE
from mdistance.rankers.relevance.retrieval.channels.base import DAMPING, Channel, get_neighbor_counts
from mdistance.rankers.weights.products import CooccurrenceProducts
from mdistance.utils.arrays import Float64Array, SparseRows

_SHRINKAGE = 25.0


def _fit_taste(interactions: PartitionedInteractions) -> SparseRows:
    data = interactions.data
    rater_counts = data.matrix.items.counts

    def subtract_user_means(rows: SparseRows) -> Float64Array:
        users = rows.get_row_indices()
        ratings = data.normalize_ratings(rows.value)
        user_means = np.bincount(users, ratings, len(rows.start)) / np.maximum(rows.get_lengths(), 1)
        return ratings - user_means[users]

    item_biases = interactions.sum_by_item(subtract_user_means) / (rater_counts + DAMPING)

    def build_products(partition: UserPartition) -> CooccurrenceProducts:
        rows = partition.rows
        residuals = rows._replace(value=subtract_user_means(rows) - item_biases[rows.index])
        return CooccurrenceProducts(data, residuals, residuals)

    norms = SimilarityNorms(rater_counts + _SHRINKAGE, rater_counts + _SHRINKAGE)
    return interactions.compute_top_k_neighbors(build_products, get_neighbor_counts(interactions), norms)


TASTE = Channel("taste", SIMILAR_AUDIENCE, "ratings", _fit_taste, retrieval_weight=0.0)
