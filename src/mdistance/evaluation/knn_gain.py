"""C-kNN's gain over kNN: on all ratings, and on those for which both models found neighbours.

The published fallback is a constant, and its errors alone can decide the comparison. The second gain excludes them.
C-kNN's candidate neighbours are a subset of kNN's, so both models have neighbours wherever C-kNN has.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import polars as pl

from mdistance.algorithms import CKNN, KNN
from mdistance.algorithms.predictor import PredictionChunk
from mdistance.evaluation.rating_metrics import ABSOLUTE_ERROR, SQUARED_ERROR
from mdistance.utils.arrays import BoolArray, Float64Array

GAIN_SUM_COUNT = 4
"""A C-kNN has four sums over the ratings for which it found no neighbours: of its own absolute and squared errors,
and then of its kNN counterpart's."""
_CKNN_SUMS = slice(0, 2)
_KNN_SUMS = slice(2, 4)

_GAIN_COLUMNS = ("mae_gain", "rmse_gain", "mae_gain_both", "rmse_gain_both")
_GAIN_EXPONENTS = (1, 0.5, 1, 0.5)
"""Each turns a ratio of error sums into a ratio of the metric."""
_MIN_ERROR_SUM = 1e-9
"""The gain is null unless kNN's error sum exceeds this."""


def to_knn(model: CKNN) -> KNN:
    """Return the kNN that has the same settings as `model`, apart from the clusters."""
    return KNN(**{name: getattr(model, name) for name in KNN.get_parameter_specs()})


def find_knn_counterparts(models: Sequence[Any]) -> dict[int, int]:
    """Map the index of each C-kNN to that of the kNN with the same settings, where `models` has one."""
    knn_indices = {model: index for index, model in enumerate(models) if type(model) is KNN}
    knn_by_index = {index: to_knn(model) for index, model in enumerate(models) if type(model) is CKNN}
    return {index: knn_indices[knn] for index, knn in knn_by_index.items() if knn in knn_indices}


class NoNeighborErrors:
    """Sums errors over the queries for which a C-kNN found no neighbours.

    One instance serves one set of queries. Each C-kNN must predict a chunk before its kNN counterpart does.
    """

    def __init__(self, models: Sequence[Any], query_count: int) -> None:
        self._model_count = len(models)
        self._counterparts = find_knn_counterparts(models)
        self._no_neighbor_masks: dict[int, BoolArray] = {}
        # Whether a query has neighbours depends neither on k nor on how they are combined, so models share masks.
        shared_masks: dict[object, BoolArray] = {}
        for index in self._counterparts:
            key = models[index].get_group_key(), models[index].clusters
            self._no_neighbor_masks[index] = shared_masks.setdefault(key, np.zeros(query_count, bool))

    def compute_sums(self, model_indices: Sequence[int], chunk: PredictionChunk) -> Float64Array:
        """Return an array of shape (all models, GAIN_SUM_COUNT). `chunk` has a row for each of `model_indices`."""
        sums = np.zeros((self._model_count, GAIN_SUM_COUNT))
        chunk_rows = {model_index: row for row, model_index in enumerate(model_indices)}
        for cknn_index, knn_index in self._counterparts.items():
            mask = self._no_neighbor_masks[cknn_index][chunk.span]
            if cknn_index in chunk_rows:
                mask[:] = chunk.neighbor_counts[chunk_rows[cknn_index]] == 0
            for model_index, columns in (cknn_index, _CKNN_SUMS), (knn_index, _KNN_SUMS):
                if model_index in chunk_rows:
                    errors = chunk.values[chunk_rows[model_index]][mask] - chunk.true_ratings[mask]
                    sums[cknn_index, columns] = np.abs(errors).sum(), np.square(errors).sum()
        return sums


def build_gain_columns(models: Sequence[Any], sums: Float64Array) -> dict[str, pl.Series]:
    """Return the gains in percent, or no columns if no C-kNN has a counterpart.

    `sums` has a row for each model: the sums of `rating_metrics`, and then the GAIN_SUM_COUNT sums.
    """
    counterparts = find_knn_counterparts(models)
    if not counterparts:
        return {}
    error_sums = sums[:, [ABSOLUTE_ERROR, SQUARED_ERROR]]
    gains = np.full((len(models), len(_GAIN_COLUMNS)), np.nan)
    for cknn_index, knn_index in counterparts.items():
        no_neighbor_sums = sums[cknn_index, -GAIN_SUM_COUNT:]
        cknn_errors = np.append(error_sums[cknn_index], error_sums[cknn_index] - no_neighbor_sums[_CKNN_SUMS])
        knn_errors = np.append(error_sums[knn_index], error_sums[knn_index] - no_neighbor_sums[_KNN_SUMS])
        ratios = np.maximum(cknn_errors, 0) / np.where(knn_errors > _MIN_ERROR_SUM, knn_errors, np.nan)
        gains[cknn_index] = 100 * (1 - ratios**_GAIN_EXPONENTS)
    return {name: pl.Series(column).fill_nan(None) for name, column in zip(_GAIN_COLUMNS, gains.T, strict=True)}
