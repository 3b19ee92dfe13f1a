"""A stacked ensemble of rating predictors, with weights that are fitted on held-out ratings."""

from __future__ import annotations

from typing import TYPE_CHECKING

from mdistance.algorithms.trained import SEED_HELP, FittedParameters, LiveData, TrainedAlgorithm
from mdistance.utils.settings import parameter

if TYPE_CHECKING:
    from mdistance.algorithms.predictor import Predictor
    from mdistance.data.ratings import Ratings


class Stack(TrainedAlgorithm):
    """The most accurate predictor: `fused`, corrected by feature-weighted linear stacking.

        predict = fused + sum over features f and gates g of w_fg x_f z_g

    The features x are the differences from `fused` of user-based `fused`, the baseline, `mf` and some means; with
    times, the user's and the item's residuals around that time; and with a catalogue, the residuals of items with the
    same attributes. The gates z depend on the user's and the item's rating counts and the spread of the user's ratings.
    The weights w come from a ridge regression on tenths of the ratings that are held out from the members.
    Cost: that of the members, a few times over on small data. User-based `fused` is omitted where it would dominate.
    """

    name = "stack"

    seed: int = parameter(0, help=SEED_HELP, minimum=0)

    def train_model(self, ratings: Ratings) -> FittedParameters:
        from mdistance.algorithms.stack.training import train_stack

        return train_stack(ratings, self.seed)

    def build_predictor(self, data: LiveData, parameters: FittedParameters) -> Predictor:
        from mdistance.algorithms.stack.predictor import StackPredictor

        return StackPredictor(self, data, parameters)
