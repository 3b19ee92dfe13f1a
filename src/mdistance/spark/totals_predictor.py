"""Distributes the algorithms that need only each item's count and total, such as `mbr` and `baseline`."""

from collections.abc import Sequence

import polars as pl
from pyspark.sql import DataFrame

from mdistance.algorithms import Algorithm
from mdistance.algorithms.predictor import Predictor
from mdistance.evaluation.rating_evaluator import predict_leave_one_out
from mdistance.model.prediction import predict_pairs
from mdistance.spark.blocks import Block, Blocks
from mdistance.spark.predictor import (
    SparkPredictor,
    get_leave_one_out_schema,
    get_prediction_schema,
    sum_predictor_errors,
)
from mdistance.utils.arrays import Float64Array


class TotalsPredictor(SparkPredictor):
    """Sends the global item totals to every block, which then predicts for its own users."""

    def __init__(self, blocks: Blocks) -> None:
        self._blocks = blocks

    def sum_leave_one_out_errors(self, algorithms: Sequence[Algorithm]) -> Float64Array:
        totals = self._blocks.item_totals
        sums: Float64Array = self._blocks.train_partitions.sum_partitions(
            lambda block: sum_predictor_errors(Predictor(totals.build_matrix(block), algorithms))
        )
        return sums

    def predict_leave_one_out(self, algorithm: Algorithm) -> DataFrame:
        totals = self._blocks.item_totals
        return self._blocks.map_to_frame(
            lambda block: predict_leave_one_out(Predictor(totals.build_matrix(block), [algorithm])),
            get_leave_one_out_schema(self._blocks),
        )

    def predict_pairs(self, algorithm: Algorithm, pairs: DataFrame) -> DataFrame:
        totals = self._blocks.item_totals

        def predict_block(block: Block) -> list[pl.DataFrame]:
            assert block.joined_rows is not None
            predictor = Predictor(totals.build_matrix(block.train), [algorithm])
            return [predict_pairs(predictor, block.joined_rows["user"], block.joined_rows["item"])]

        return self._blocks.get_partitions(pairs).map_to_frame(predict_block, get_prediction_schema(pairs))
