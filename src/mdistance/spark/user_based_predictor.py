"""Distributes a user-based algorithm, by running its item-based form on the transposed events."""

from collections.abc import Callable, Sequence
from typing import Any

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from mdistance.algorithms import Algorithm, Baseline
from mdistance.model.prediction import FALLBACK_REASONS
from mdistance.spark.columns import swap_users_and_items
from mdistance.spark.frames import FrameCache
from mdistance.spark.predictor import SparkPredictor, sum_table_errors
from mdistance.utils.arrays import Float64Array

_UNKNOWN_USER, _UNKNOWN_ITEM = FALLBACK_REASONS[1:3]


class UserBasedPredictor(SparkPredictor):
    """Wraps a predictor on the transposed events.

    The baseline is not symmetric in users and items. Where it is the fallback, it is computed on the original events
    and joined in. `build_baseline_predictor` is called only then, since it shuffles the events a second time.
    """

    def __init__(
        self, transposed: SparkPredictor, build_baseline_predictor: Callable[[], SparkPredictor], cache: FrameCache
    ) -> None:
        self._transposed = transposed
        self._build_baseline_predictor = build_baseline_predictor
        self._cache = cache

    def sum_leave_one_out_errors(self, algorithms: Sequence[Algorithm]) -> Float64Array:
        if any(map(_has_baseline_fallback, algorithms)):
            predictions = [self._cache.cache_frame(self.predict_leave_one_out(algorithm)) for algorithm in algorithms]
            return sum_table_errors(algorithms, predictions)
        return self._transposed.sum_leave_one_out_errors(list(map(_to_item_based, algorithms)))

    def predict_leave_one_out(self, algorithm: Algorithm) -> DataFrame:
        predictions = swap_users_and_items(self._transposed.predict_leave_one_out(_to_item_based(algorithm)))
        if not _has_baseline_fallback(algorithm):
            return predictions
        return _apply_fallback(predictions, self._build_baseline_predictor().predict_leave_one_out(Baseline()))

    def predict_pairs(self, algorithm: Algorithm, pairs: DataFrame) -> DataFrame:
        predictions = self._transposed.predict_pairs(_to_item_based(algorithm), swap_users_and_items(pairs))
        swapped_reasons: dict[Any, Any] = {_UNKNOWN_USER: _UNKNOWN_ITEM, _UNKNOWN_ITEM: _UNKNOWN_USER}
        predictions = swap_users_and_items(predictions).replace(swapped_reasons, subset=["fallback"])
        if not _has_baseline_fallback(algorithm):
            return predictions
        return _apply_fallback(
            predictions, self._build_baseline_predictor().predict_pairs(Baseline(), pairs.distinct())
        )


def _has_baseline_fallback(algorithm: Algorithm) -> bool:
    return algorithm.fallback_name == "baseline"


def _to_item_based(algorithm: Algorithm) -> Algorithm:
    return algorithm.with_settings(by="item", fallback="midpoint")


def _apply_fallback(predictions: DataFrame, fallbacks: DataFrame) -> DataFrame:
    """Replace each prediction that has no neighbours with the prediction of the same pair in `fallbacks`."""
    joined = predictions.join(fallbacks.select("user", "item", F.col("prediction").alias("baseline")), ["user", "item"])
    prediction = F.when(F.col("neighbors") == 0, F.col("baseline")).otherwise(F.col("prediction"))
    return joined.withColumn("prediction", prediction).drop("baseline")
