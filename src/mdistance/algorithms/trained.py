"""The base class of the predictors that need training. The command line imports it, so NumPy is imported lazily."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

from mdistance.algorithms.base import Algorithm

if TYPE_CHECKING:
    from mdistance.data.catalog import Catalog
    from mdistance.data.id_map import IdMap
    from mdistance.data.matrix import RatingMatrix
    from mdistance.data.mutable_log import MutableEventLog
    from mdistance.data.ratings import Ratings
    from mdistance.utils.arrays import Float64Array

SEED_HELP = "The seed of the random number generator."


class FittedParameters(NamedTuple):
    """The result of training. It is saved with the model, changes only on a refresh, and holds no per-user data."""

    items: IdMap
    item_table: Float64Array
    """One row for each of `items`, and a last row of zeros for the unknown index."""
    arrays: dict[str, Float64Array]
    """Arrays that are not indexed by `items`. The model file stores them unchanged, and checks that they are finite."""
    plugin_parameters: Mapping[str, Any] = {}
    """What a `RatingPredictor` returned from `fit_parameters`. The model file stores it unchanged."""

    def align_item_table(self, items: IdMap, row_count: int) -> Float64Array:
        """Return `row_count` rows of `item_table`, indexed by `items`. Items that training did not see get zeros."""
        import numpy as np

        source_rows = np.full(row_count, self.items.unknown_index)
        source_rows[: len(items)] = self.items.get_indices(items.get_all_labels())
        return self.item_table.take(source_rows, axis=0)


class LiveData(NamedTuple):
    """A model's current data, which later writes modify."""

    matrix: RatingMatrix
    log: MutableEventLog
    get_catalog: Callable[[], Catalog | None]


class TrainedAlgorithm(Algorithm):
    """A subclass overrides `train_model` and `build_predictor` in place of `build_engine`.

    One rating's influence cannot be removed from fitted parameters, so there is no leave-one-out.
    """

    has_neighbors = False
    has_leave_one_out = False

    def train_model(self, ratings: Ratings) -> FittedParameters:
        raise NotImplementedError

    def build_predictor(self, data: LiveData, parameters: FittedParameters) -> Any:
        """Return a `Predictor` on `data`. Raise ValueError or KeyError if `parameters`, from a file, are malformed.

        The return type is not annotated, because the module of `Predictor` imports this one.
        """
        raise NotImplementedError
