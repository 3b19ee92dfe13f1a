"""EASE: a linear autoencoder with a closed-form solution."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from mdistance.rankers.base import PENALTY_HELP, Ranker
from mdistance.rankers.parameters import ModelParameters
from mdistance.rankers.reasons import SIMILAR_AUDIENCE
from mdistance.utils.settings import parameter

if TYPE_CHECKING:
    from mdistance.rankers.data import RankingData
    from mdistance.rankers.scorer import Scorer


class EASE(Ranker):
    """Predicts each item from all the others. With X the users x items matrix of feedback weights:

        P        = (X'X + penalty I)^-1
        B_ji     = -P_ji / P_ii, and 0 where j = i
        score_ui = sum(x_uj B_ji)

    Steck, "Embarrassingly shallow autoencoders for sparse data", 2019.
    Cost: the cube of the number of items in time, and 32 bytes for each pair of items.
    """

    name = "ease"
    reason = SIMILAR_AUDIENCE

    penalty: float = parameter(400.0, help=PENALTY_HELP, above=0)

    def get_search_space(self) -> dict[str, Sequence[Any]]:
        return {"penalty": (30, 100, 400, 1500)}

    def fit_local(self, data: RankingData) -> ModelParameters:
        from mdistance.rankers.ease.dense import fit_ease_weights

        return {"weights": fit_ease_weights(data, self.penalty)}

    def validate_parameters(self, parameters: ModelParameters) -> None:
        if parameters["weights"].ndim != 2:
            raise ValueError("bad weights")

    def build_scorer(self, data: RankingData, parameters: ModelParameters) -> Scorer:
        from mdistance.rankers.ease.dense import DenseWeightScorer

        return DenseWeightScorer(data, parameters["weights"])
