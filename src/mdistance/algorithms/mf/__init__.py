"""Bayesian matrix factorisation."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from mdistance.algorithms.trained import SEED_HELP, FittedParameters, LiveData, TrainedAlgorithm
from mdistance.utils.settings import parameter

if TYPE_CHECKING:
    from mdistance.algorithms.predictor import Predictor
    from mdistance.data.ratings import Ratings
    from mdistance.data.scale import Scale


class MF(TrainedAlgorithm):
    """Matrix factorisation by Gibbs sampling, which has no regularisation weight or learning rate to tune.

        r_ui = mu + b_u + b_i + p_u . q_i + noise

    Each factor and bias has a normal prior. Its mean and precision are sampled too, as is the precision of the noise.
    The first tenth of the `sweeps` is burn-in. The rest are split into up to four segments, and the item factors are
    averaged within each. A user's factors are folded in from their ratings on demand, once for each segment, and the
    segments' predictions are averaged.

    Salakhutdinov and Mnih, "Bayesian probabilistic matrix factorization using Markov chain Monte Carlo", ICML 2008;
    with biases, and sampling one factor at a time as in Rendle's libFM.
    Cost: ratings x `rank` for each sweep.
    """

    name = "mf"

    rank: int = parameter(20, help="The number of factors.", minimum=1)
    sweeps: int = parameter(100, help="How often every factor is sampled.", minimum=1)
    seed: int = parameter(0, help=SEED_HELP, minimum=0)

    def get_search_space(self, scale: Scale) -> dict[str, Sequence[Any]]:
        return {"rank": (5, 10, 20, 40)}

    def train_model(self, ratings: Ratings) -> FittedParameters:
        from mdistance.algorithms.mf.sampling import run_gibbs_sampler

        return run_gibbs_sampler(ratings, self.rank, self.sweeps, self.seed)

    def build_predictor(self, data: LiveData, parameters: FittedParameters) -> Predictor:
        from mdistance.algorithms.mf.engine import FactorEngine
        from mdistance.algorithms.predictor import Predictor

        return Predictor(data.matrix, [self], FactorEngine(data.matrix, parameters))
