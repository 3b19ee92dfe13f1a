"""The public base class of user-defined rating predictors. docs/plugins.md has an example."""

from __future__ import annotations

from typing import TYPE_CHECKING

from mdistance.algorithms.plugin.queries import RatingQueries
from mdistance.algorithms.trained import FittedParameters, LiveData, TrainedAlgorithm
from mdistance.errors import SettingError

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

    from mdistance.algorithms.predictor import Predictor
    from mdistance.data.ratings import Ratings
    from mdistance.data.training_data import Parameters, TrainingData


class RatingPredictor(TrainedAlgorithm):
    """The base class of your own rating predictor.

    A subclass has a `name`, settings that are declared with `md.parameter`, `fit_parameters` and `predict_ratings`.
    With `@md.register` it can be evaluated, tuned, saved, loaded and served. The library maps ids, predicts the
    baseline for the users and items that the model cannot know, and clips to the scale. There is no leave-one-out.
    """

    def fit_parameters(self, data: TrainingData) -> Parameters:
        """Train, and return NumPy arrays or SciPy sparse arrays of any shape, by name. They are saved with the model.

        It runs before the first prediction and at each `refresh`. `data.ratings` is a users x items CSR array, and
        has at least one rating. Store nothing by user, because a query describes its user only by their ratings.
        """
        return {}

    def predict_ratings(self, parameters: Parameters, queries: RatingQueries) -> ArrayLike:
        """Return one rating for each of `queries`, or NaN to fall back to the baseline.

        Several threads may call it at once, so it must not modify `parameters`. A query's result must not depend on
        the other queries of the batch.
        """
        raise NotImplementedError

    def train_model(self, ratings: Ratings) -> FittedParameters:
        from mdistance.algorithms.plugin.engine import fit_plugin

        if type(self).predict_ratings is RatingPredictor.predict_ratings:
            raise SettingError(f"{type(self).__name__} must define predict_ratings; see docs/plugins.md.")
        return fit_plugin(self.name, self.fit_parameters, ratings)

    def build_predictor(self, data: LiveData, parameters: FittedParameters) -> Predictor:
        from mdistance.algorithms.plugin.engine import PluginEngine
        from mdistance.algorithms.predictor import Predictor

        return Predictor(data.matrix, [self], PluginEngine(data.matrix, parameters, self.name, self.predict_ratings))
