"""The protocol of a distributed rating predictor, and the error sums that its implementations share."""

from collections.abc import Sequence
from functools import partial
from typing import Protocol

import numpy as np
import polars as pl
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from mdistance.algorithms import Algorithm
from mdistance.algorithms.predictor import PredictionChunk, PredictionQueries, Predictor
from mdistance.evaluation.knn_gain import NoNeighborErrors
from mdistance.evaluation.rating_evaluator import ERROR_SUM_COUNT, compute_chunk_sums
from mdistance.spark.blocks import Blocks
from mdistance.spark.columns import get_id_types
from mdistance.spark.frames import Schema, map_batches
from mdistance.utils.arrays import Float64Array


class SparkPredictor(Protocol):
    """One way to distribute rating predictions. `SparkJob.build_predictor` chooses it from the algorithm."""

    def sum_leave_one_out_errors(self, algorithms: Sequence[Algorithm]) -> Float64Array:
        """Return the error sums of one config group, of shape (algorithms, ERROR_SUM_COUNT)."""

    def predict_leave_one_out(self, algorithm: Algorithm) -> DataFrame:
        """Return user, item, rating, prediction and neighbors for every rating."""

    def predict_pairs(self, algorithm: Algorithm, pairs: DataFrame) -> DataFrame:
        """Return user, item, prediction, neighbors and fallback for each row of `pairs`."""


def get_leave_one_out_schema(blocks: Blocks) -> Schema:
    return blocks.rating_schema | {"prediction": "double", "neighbors": "bigint"}


def get_prediction_schema(pairs: DataFrame) -> Schema:
    return get_id_types(pairs) | {"prediction": "double", "neighbors": "bigint", "fallback": "string"}


def sum_predictor_errors(predictor: Predictor, queries: PredictionQueries | None = None) -> Float64Array:
    """Return a local predictor's error sums on `queries`, or by default on leave-one-out of its whole matrix."""
    algorithms = predictor.algorithms
    query_count = len(predictor.matrix.get_values() if queries is None else queries.users)
    sum_chunk = partial(compute_chunk_sums, range(len(algorithms)), NoNeighborErrors(algorithms, query_count))
    return sum(predictor.stream_predictions(queries, sum_chunk), np.zeros((len(algorithms), ERROR_SUM_COUNT)))


def sum_table_errors(algorithms: Sequence[Algorithm], predictions: Sequence[DataFrame]) -> Float64Array:
    """Return the error sums from a table for each algorithm, with the columns of `predict_leave_one_out`.

    The tables are joined, because the gain of a C-kNN needs both models' predictions of each rating.
    """
    joined = predictions[0].select("user", "item", "rating")
    for index, table in enumerate(predictions):
        prediction = F.col("prediction").alias(f"prediction_{index}")
        neighbors = F.coalesce("neighbors", F.lit(0)).alias(f"neighbors_{index}")
        joined = joined.join(table.select("user", "item", prediction, neighbors), ["user", "item"])
    sums = np.zeros((len(algorithms), ERROR_SUM_COUNT))
    for row in map_batches(joined, partial(_sum_batch_errors, algorithms), {"sums": "binary"}).collect():
        sums += np.frombuffer(row.sums).reshape(sums.shape)
    return sums


def _sum_batch_errors(algorithms: Sequence[Algorithm], batch: pl.DataFrame) -> pl.DataFrame:
    indices = range(len(algorithms))
    unused_indices = np.zeros(len(batch), np.uint32)  # The sums do not depend on the users and the items.
    chunk = PredictionChunk(
        users=unused_indices,
        items=unused_indices,
        true_ratings=np.array(batch["rating"]),
        values=np.array([batch[f"prediction_{index}"] for index in indices]),
        neighbor_counts=np.array([batch[f"neighbors_{index}"] for index in indices]).astype(np.uint32),
        query_indices=None,
        span=slice(None),
    )
    sums = compute_chunk_sums(indices, NoNeighborErrors(algorithms, len(batch)), chunk)
    return pl.DataFrame({"sums": [sums.tobytes()]})
