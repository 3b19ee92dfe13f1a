"""The base class of all rating predictors. The command line imports it, so it must not import NumPy or Numba."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, Self

import mdistance
from mdistance.utils.settings import Settings

if TYPE_CHECKING:
    from mdistance.algorithms.engine import Engine
    from mdistance.data.matrix import RatingMatrix
    from mdistance.data.scale import Scale
    from mdistance.io.options import Data

BY_HELP = "Compare items with items, or users with users."
BY_CHOICES = ("item", "user")
FALLBACK_HELP = "What to predict when there are no neighbours."
FALLBACK_CHOICES = ("midpoint", "baseline")


class Algorithm(Settings):
    """The immutable settings of a rating predictor. To write your own, subclass `RatingPredictor`.

    A built-in predictor that needs no training overrides `build_engine`; the others subclass `TrainedAlgorithm`.
    """

    has_neighbors: ClassVar[bool] = True
    """Whether results report a neighbour count."""
    has_leave_one_out: ClassVar[bool] = True
    """Whether the engine can exclude a rating from its own prediction, with the same result as a refit."""
    needs_co_ratings: ClassVar[bool] = True
    """False if one user's ratings and the item totals suffice, so that Spark need not shuffle the ratings."""
    default_fallback: ClassVar[str] = "base"
    """The `fallback_name` of a predictor that has no `fallback` setting."""

    @property
    def fallback_name(self) -> str:
        """What is predicted when there are no neighbours: 'midpoint', 'baseline', or the engine's own 'base'."""
        return str(self.settings.get("fallback", self.default_fallback))

    def fit(
        self,
        ratings: Data,
        *,
        ranker: mdistance.Ranker | str | None = None,
        liked: float | None = None,
        **read_options: Any,
    ) -> mdistance.Model:
        """Return a model that predicts with this algorithm. It is short for `md.Model(self, ratings, ...)`.

        ratings: anything that `read_ratings` takes.
        ranker: the ranker that orders the model's lists; by default, relevance.
        liked: the lowest rating that is positive feedback; by default, 70% of the way up the scale.
        read_options: keywords of `read_ratings`, such as `catalog` or `user_column`.
        """
        return mdistance.Model(self, ratings, ranker=ranker, liked=liked, **read_options)

    def with_scale_defaults(self, scale: Scale) -> Self:
        """Return these settings with every default that depends on `scale` made explicit."""
        return self

    def get_search_space(self, scale: Scale) -> dict[str, Sequence[Any]]:
        """Return the values of each setting that `tune` tries by default."""
        return {}

    def get_group_key(self) -> Hashable:
        """Return a key that is equal for algorithms that can share one engine. By default, only equal ones can."""
        return self

    @classmethod
    def build_engine(cls, matrix: RatingMatrix, algorithms: Sequence[Self]) -> Engine:
        """Return one engine for `algorithms`, which have equal group keys."""
        raise NotImplementedError
