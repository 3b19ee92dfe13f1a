"""A ridge regression of each item on its nearest neighbours."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from mdistance.rankers.base import PENALTY_HELP
from mdistance.rankers.parameters import ModelParameters
from mdistance.rankers.weights import ItemWeightRanker
from mdistance.utils.settings import K_HELP, parameter

if TYPE_CHECKING:
    from mdistance.rankers.partitions import PartitionedDataset


class Ridge(ItemWeightRanker):
    """Predicts each item from its nearest items, by a small ridge regression for each.

    With x a rating normalised to 0..1 (0 where there is none), and w_u = 1 / (n_u + 1):

        near(i, j) = sum of w over shared raters / sqrt((sum of w over i's raters + 0.5) (the same for j + 0.5))
        G_jk       = sum over users of x_j x_k
        solve        (G + diag(G) + penalty I) b = G_.i    over the min(k, 5 n_i) items nearest to i
        score_ui   = n_i / (n_i + 1) sum(b_j x_uj)

    The last factor keeps a single rater from putting an item first. Bots, with over 10,000 items, are excluded.
    Cost: twice the sum of the users' squared numbers of ratings, and k^3 for each item.
    """

    name = "ridge"
    uses_all_ratings = True

    k: int = parameter(100, help=K_HELP, minimum=1)
    penalty: float = parameter(100.0, help=PENALTY_HELP, above=0)

    def get_search_space(self) -> dict[str, Sequence[Any]]:
        return {"k": (50, 100, 200), "penalty": (10, 100, 1000)}

    def fit_partitioned(self, dataset: PartitionedDataset) -> ModelParameters:
        from mdistance.rankers.partitions import UserPartition
        from mdistance.rankers.ridge.regression import fit_regression_weights
        from mdistance.rankers.weights.products import sort_sources_by_id

        max_length = dataset.compute_bot_threshold()
        partitions = dataset.partitions.map_partitions(
            lambda data: UserPartition(data.get_rows_without_bots(max_length))
        )
        weights = fit_regression_weights(dataset.build_interactions(partitions), self.k, self.penalty)
        return {"weights": sort_sources_by_id(dataset.data, weights)}
