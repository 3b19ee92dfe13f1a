"""The M-distance based recommender (MBR)."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import TYPE_CHECKING, Any, Self

from mdistance.algorithms.base import BY_CHOICES, BY_HELP, FALLBACK_CHOICES, FALLBACK_HELP, Algorithm
from mdistance.utils.settings import parameter

if TYPE_CHECKING:
    from mdistance.algorithms.engine import Engine
    from mdistance.data.matrix import RatingMatrix
    from mdistance.data.scale import Scale

# Radii, as fractions of the scale's width
_DEFAULT_RADIUS_FRACTION = 0.075
_SEARCH_RADIUS_FRACTIONS = (0.025, 0.05, 0.075, 0.1, 0.125, 0.175, 0.25, 0.5)


class MBR(Algorithm):
    """The mean of the user's ratings of the items whose mean rating is near the target's. With item means m:

        predict = the mean of r_uj over u's other items j with |m_j - m_i| < radius

    Zheng, Min, Zhang and Chen, "Fast recommendations with the M-distance", IEEE Access 4, 2016.
    Cost: constant for each prediction and radius, after one pass over the ratings.
    """

    name = "mbr"
    needs_co_ratings = False

    radius: float | None = parameter(
        None, help="In rating units; by default 0.075 of the scale's width.", above=0, value_type=float
    )
    by: str = parameter("item", help=BY_HELP, choices=BY_CHOICES)
    fallback: str = parameter("midpoint", help=FALLBACK_HELP, choices=FALLBACK_CHOICES)

    def resolve_radius(self, scale: Scale) -> float:
        """Return `radius`, or its default on `scale`."""
        return self.radius or _compute_radius(scale, _DEFAULT_RADIUS_FRACTION)

    def with_scale_defaults(self, scale: Scale) -> Self:
        return self.with_settings(radius=self.resolve_radius(scale))

    def get_search_space(self, scale: Scale) -> dict[str, Sequence[Any]]:
        radii = [_compute_radius(scale, fraction) for fraction in _SEARCH_RADIUS_FRACTIONS]
        return {"radius": radii, "by": BY_CHOICES, "fallback": FALLBACK_CHOICES}

    def get_group_key(self) -> Hashable:
        return self.name, self.by

    @classmethod
    def build_engine(cls, matrix: RatingMatrix, algorithms: Sequence[Self]) -> Engine:
        from mdistance.algorithms.mbr.engine import MBREngine

        return MBREngine(matrix, algorithms[0].by, [algorithm.resolve_radius for algorithm in algorithms])


def _compute_radius(scale: Scale, fraction: float) -> float:
    """Return a fraction of the scale's width, or 1 if that is 0. Rounding makes 0.7000000000000001 print as 0.7."""
    return float(f"{fraction * scale.width:.15g}") or 1.0
