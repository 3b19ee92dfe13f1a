"""The `Model` facade. This package converts between users' ids and the indices that algorithms and rankers work on."""

from mdistance.model.explanation import Explanation
from mdistance.model.model import Model, load
from mdistance.model.prediction import Prediction

__all__ = ["Explanation", "Model", "Prediction", "load"]
