"""Item-based top-N recommendation by cosine similarity."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from mdistance.rankers.parameters import ModelParameters
from mdistance.rankers.weights import ItemWeightRanker
from mdistance.utils.settings import K_HELP, parameter

if TYPE_CHECKING:
    from mdistance.rankers.partitions import PartitionedDataset


class ItemKNN(ItemWeightRanker):
    """Each liked item adds to the scores of its `k` most similar items. With x the feedback weight, summed over users:

        sim(j, i) = sum(x_j x_i) / (sqrt(sum(x_j^2) sum(x_i^2)) + shrink)
        score_ui  = the sum of x_uj sim(j, i) over the items j that have i among their k most similar

    Deshpande and Karypis, "Item-based top-N recommendation algorithms", 2004.
    Cost: the sum of the users' squared numbers of likes.
    """

    name = "item-knn"

    k: int = parameter(100, help=K_HELP, minimum=1)
    shrink: float = parameter(0.0, help="Lowers the similarity of items that few users like.", minimum=0)

    def get_search_space(self) -> dict[str, Sequence[Any]]:
        return {"k": (20, 100, 500), "shrink": (0, 10, 100)}

    def fit_partitioned(self, dataset: PartitionedDataset) -> ModelParameters:
        from mdistance.rankers.neighbors import SimilarityNorms
        from mdistance.rankers.weights.products import CooccurrenceProducts, get_neighbor_limits, group_by_target

        data = dataset.data
        interactions = dataset.get_positive_interactions()
        squared_norms = interactions.sum_by_item(lambda rows: rows.value**2)
        neighbors = interactions.compute_top_k_neighbors(
            lambda partition: CooccurrenceProducts(data, partition.rows, partition.rows),
            get_neighbor_limits(self.k, data),
            SimilarityNorms(squared_norms, squared_norms, self.shrink),
        )
        return {"weights": group_by_target(data, neighbors)}
