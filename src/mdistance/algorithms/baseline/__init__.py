"""The baseline predictor: the global mean plus damped user and item biases."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Self

from mdistance.algorithms.base import Algorithm

if TYPE_CHECKING:
    from mdistance.algorithms.engine import Engine
    from mdistance.data.matrix import RatingMatrix


class Baseline(Algorithm):
    """The global mean plus damped biases. With global mean mu, and n a count of ratings:

        b_i     = sum(r - mu) / (n_i + 4)
        b_u     = sum(r - mu - b_i) / (n_u + 5)
        predict = mu + b_u + b_i

    The bias of an unknown id is 0.
    Cost: one pass over the ratings.
    """

    name = "baseline"
    has_neighbors = False
    needs_co_ratings = False

    @classmethod
    def build_engine(cls, matrix: RatingMatrix, algorithms: Sequence[Self]) -> Engine:
        from mdistance.algorithms.baseline.engine import BaselineEngine

        return BaselineEngine(matrix, len(algorithms))
