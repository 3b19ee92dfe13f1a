"""RP3beta: a three-step random walk, with a discount on popular items."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from mdistance.rankers.parameters import ModelParameters
from mdistance.rankers.weights import ItemWeightRanker
from mdistance.utils.settings import K_HELP, parameter

if TYPE_CHECKING:
    from mdistance.rankers.partitions import PartitionedDataset, UserPartition


class RP3Beta(ItemWeightRanker):
    """A random walk from a liked item j to a user who likes it, and on to another item i that this user likes.

    With x the feedback weight, and n the sum of a user's or an item's x:

        walk(j, i) = sum over users v of (x_vj / n_j)^alpha (x_vi / n_v)^alpha / n_i^beta
        W_ji       = walk(j, i) / the sum of j's k largest walks, if it is one of them
        score_ui   = the sum of x_uj W_ji over the k items j with the largest W_ji

    The normalisation and the second truncation are as in the benchmarks that made it a standard baseline.

    Paudel, Christoffel, Newell and Bernstein, "Updatable, accurate, diverse, and scalable recommendations for
    interactive applications", 2016. Cost: the sum of the users' squared numbers of likes.
    """

    name = "rp3beta"

    k: int = parameter(200, help=K_HELP, minimum=1)
    alpha: float = parameter(0.5, help="The power of each step's probability.", above=0)
    beta: float = parameter(0.1, help="The power of the discount on popular items.", minimum=0)

    def get_search_space(self) -> dict[str, Sequence[Any]]:
        return {"alpha": (0.4, 0.7, 1.0), "beta": (0, 0.1, 0.3, 0.5)}

    def fit_partitioned(self, dataset: PartitionedDataset) -> ModelParameters:
        import numpy as np

        from mdistance.data.axis import compact_rows
        from mdistance.rankers.neighbors import SimilarityNorms
        from mdistance.rankers.weights import products

        data = dataset.data
        interactions = dataset.get_positive_interactions()

        def build_walk_products(partition: UserPartition) -> products.CooccurrenceProducts:
            rows = partition.rows
            users = rows.get_row_indices()
            user_to_item_probabilities = rows.value / np.bincount(users, rows.value)[users]
            source_rows = rows._replace(value=rows.value**self.alpha)
            target_rows = rows._replace(value=user_to_item_probabilities**self.alpha)
            return products.CooccurrenceProducts(data, source_rows, target_rows)

        item_totals = interactions.sum_by_item(lambda rows: rows.value)
        # The exponents are doubled because the similarity takes the square root of the norms.
        norms = SimilarityNorms(item_totals ** (2 * self.alpha), item_totals ** (2 * self.beta))
        limits = products.get_neighbor_limits(self.k, data)
        walks = compact_rows(interactions.compute_top_k_neighbors(build_walk_products, limits, norms))
        sources = walks.get_row_indices()
        weights = walks._replace(value=walks.value / np.bincount(sources, walks.value)[sources])
        return {"weights": products.truncate_rows(data, products.group_by_target(data, weights), self.k)}
