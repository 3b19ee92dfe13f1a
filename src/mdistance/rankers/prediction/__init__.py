"""Ranking by predicted rating."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from mdistance.errors import SettingError
from mdistance.rankers.base import PartitionedRanker
from mdistance.rankers.parameters import ModelParameters
from mdistance.utils.settings import parameter

if TYPE_CHECKING:
    from mdistance.rankers.data import RankingData
    from mdistance.rankers.scorer import Scorer


class ByPrediction(PartitionedRanker):
    """The model's predicted rating, for every item that has at least `min_ratings` ratings.

    It favours obscure items with a few high ratings, and usually scores below popularity.
    Cost: a prediction for each user and item.
    """

    name = "prediction"

    min_ratings: int = parameter(1, help="Rank only items with so many ratings.", minimum=1)

    def get_search_space(self) -> dict[str, Sequence[Any]]:
        return {"min_ratings": (1, 5, 20, 100)}

    def validate_data(self, data: RankingData) -> None:
        if data.implicit:
            raise SettingError(
                "Implicit data has no predictions to rank by. Use relevance or popularity.", parameter="rank_by"
            )

    def build_scorer(self, data: RankingData, parameters: ModelParameters) -> Scorer:
        from mdistance.rankers.prediction.scorer import PredictionScorer

        return PredictionScorer(data, self.min_ratings)
