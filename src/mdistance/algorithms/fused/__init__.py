"""Fused, the default predictor: item-based kNN on the residuals of a baseline."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import TYPE_CHECKING, Any, Self

from mdistance.algorithms.base import Algorithm
from mdistance.utils.settings import K_HELP, parameter

if TYPE_CHECKING:
    from mdistance.algorithms.engine import Engine
    from mdistance.data.matrix import RatingMatrix
    from mdistance.data.scale import Scale


class Fused(Algorithm):
    """A baseline, corrected by neighbours whose similarity fuses covariance, rater overlap and the M-distance.

    With mu and s the mean and population deviation of all ratings, n a count of ratings, and d_ui = r_ui - u's mean:

        b_i     = sum over raters v of (r_vi - mu - (v's mean - mu) n_v / (n_v + 25)) / (n_i + 3)
        y_j     = r_uj - mu - b_j, and X_j = ln(n_j + 1) minus its mean over u's items
        base_uj = mu + b_j + sum(y) / (n_u + 5) + X_j sum(X y) / (sum(X^2) + 100)

    Over the c raters that items i and j share, with z_ui = d_ui minus its mean over i's raters:

        h       = c / (n_j + 25)
        a       = 18 + 10 |n_i - n_j| / (n_i + n_j + 20)
        sim     = h (sum(z_i z_j) / s^2 + a / (1 + |b_i - b_j| / (2 s)))
        e_j     = 1.25 (r_uj - base_uj) + sum(z_i - z_j) / (c + 2)
        predict = base_ui + sum(sim^2 e_j) / (sum(sim^2 + 6 c h^3) + (n_i + 25) / 4)

    The last sums run over u's `k` other items with the largest positive sim. Id order breaks ties.
    Cost: the sum of the users' squared rating counts.
    """

    name = "fused"

    k: int = parameter(30, help=K_HELP, minimum=1)

    def get_search_space(self, scale: Scale) -> dict[str, Sequence[Any]]:
        return {"k": (10, 15, 20, 30, 40, 60, 100)}

    def get_group_key(self) -> Hashable:
        return self.name

    @classmethod
    def build_engine(cls, matrix: RatingMatrix, algorithms: Sequence[Self]) -> Engine:
        from mdistance.algorithms.fused.kernels import FusedProvider
        from mdistance.algorithms.neighborhood_engine import NeighborhoodEngine
        from mdistance.neighborhood.sweep_plan import NeighborConfig

        configs = [NeighborConfig(k=algorithm.k) for algorithm in algorithms]
        return NeighborhoodEngine(matrix, "item", FusedProvider(matrix), configs)
