"""Weighted Slope One."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Self

from mdistance.algorithms.base import Algorithm

if TYPE_CHECKING:
    from mdistance.algorithms.engine import Engine
    from mdistance.data.matrix import RatingMatrix


class SlopeOne(Algorithm):
    """The user's other ratings, each shifted by its item's mean difference from the target.

    With c_ij the number of raters that items i and j share, and dev_ij their mean of r_i - r_j:

        predict = sum(c_ij (r_uj + dev_ij)) / sum(c_ij)

    With no neighbours it predicts the baseline.
    Lemire and Maclachlan, "Slope One predictors for online rating-based collaborative filtering", 2005.
    Cost: the sum of the users' squared rating counts.
    """

    name = "slope-one"
    default_fallback = "baseline"

    @classmethod
    def build_engine(cls, matrix: RatingMatrix, algorithms: Sequence[Self]) -> Engine:
        from mdistance.algorithms.neighborhood_engine import NeighborhoodEngine
        from mdistance.algorithms.slope_one.kernels import SlopeOneProvider
        from mdistance.neighborhood.sweep_plan import NeighborConfig

        return NeighborhoodEngine(matrix, "item", SlopeOneProvider(), [NeighborConfig()] * len(algorithms))
