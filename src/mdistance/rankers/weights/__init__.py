"""The base class of rankers whose model is a sparse item-to-item weight matrix."""

from __future__ import annotations

from typing import TYPE_CHECKING, ClassVar

from mdistance.rankers.base import PartitionedRanker
from mdistance.rankers.parameters import ModelParameters
from mdistance.rankers.reasons import SIMILAR_AUDIENCE

if TYPE_CHECKING:
    from mdistance.rankers.data import RankingData
    from mdistance.rankers.scorer import Scorer


class ItemWeightRanker(PartitionedRanker):
    """A subclass fits one parameter, `weights`: a row for each target item, with its source items and their weights.

    A user's score for a target is the sum over its sources of the weight times the user's history weight x. Items with
    a positive score are ranked, and `because` is the liked source that contributes most.
    """

    reason = SIMILAR_AUDIENCE
    uses_all_ratings: ClassVar[bool] = False
    """Whether x is the rating normalised to 0..1. Otherwise it is the feedback weight: 0 for a rating below a like."""

    def validate_parameters(self, parameters: ModelParameters) -> None:
        if parameters["weights"].value.ndim != 1:
            raise ValueError("bad weights")

    def build_scorer(self, data: RankingData, parameters: ModelParameters) -> Scorer:
        from mdistance.rankers.weights.scorer import SparseWeightScorer

        return SparseWeightScorer(data, parameters["weights"], self.uses_all_ratings)
