"""The channel of item-to-item regression weights: the `Ridge` ranker with its default settings."""

from mdistance.data.axis import transpose_rows
from mdistance.rankers.partitions import PartitionedInteractions
from mdistance.rankers.reasons import SIMILAR_AUDIENCE
from mdistance.rankers.relevance.retrieval.channels.base import Channel
from mdistance.rankers.ridge import Ridge
from mdistance.rankers.ridge.regression import fit_regression_weights
from mdistance.utils.arrays import SparseRows


def _fit_ridge(interactions: PartitionedInteractions) -> SparseRows:
    defaults = Ridge()
    weights_by_target = fit_regression_weights(interactions, defaults.k, defaults.penalty)
    return transpose_rows(weights_by_target, interactions.data.item_capacity)


RIDGE = Channel("ridge", SIMILAR_AUDIENCE, None, _fit_ridge, retrieval_weight=2.0, has_second_hop=True)
