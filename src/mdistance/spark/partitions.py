"""Python objects on the executors, each pickled into one row of a DataFrame with the columns `key` and `data`.

Errors travel as values. A task that raises an `MDistanceError` writes it in place of its result, and deserializing
that row raises it again: in the next task, which forwards it, and at last on the driver. The caller therefore gets the
original error, with its `parameter`, and Spark does not retry the task. Only `map_to_frame` cannot forward an error,
because its rows are the result.
"""

from __future__ import annotations

import math
import pickle
from collections.abc import Callable, Iterable, Iterator
from functools import reduce
from itertools import groupby
from operator import itemgetter
from typing import Any

import polars as pl
import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from mdistance.errors import MDistanceError
from mdistance.rankers.partitions import Partitions, PartitionT, ResultT
from mdistance.spark.frames import FrameCache, Schema, map_arrow_partitions

KEYED_SCHEMA: Schema = {"key": "bigint", "data": "binary"}
KeyedValues = tuple[int, Iterator[Any]]
"""A key, and a stream of the values that were shuffled to it."""

_MAX_DRIVER_MERGES = 128
"""If there are more partitions than this, their results are first merged on the executors."""
_SIZE_PREFIX_BYTES = 8


def serialize_value(value: Any) -> bytes:
    """Return the size of the pickle, which LZ4 needs to decompress it, and then the compressed pickle."""
    pickled = pickle.dumps(value, protocol=5)
    return len(pickled).to_bytes(_SIZE_PREFIX_BYTES) + bytes(pa.compress(pickled, "lz4", asbytes=True))


def deserialize_value(data: Any) -> Any:
    """Invert `serialize_value`, and raise the value if it is an error. `data` must come from the same job."""
    view = memoryview(data)
    size = int.from_bytes(view[:_SIZE_PREFIX_BYTES])
    value = pickle.loads(pa.decompress(view[_SIZE_PREFIX_BYTES:], size, "lz4", asbytes=True))
    if isinstance(value, MDistanceError):
        raise value
    return value


def build_keyed_row(key: int, value: Any) -> pl.DataFrame:
    return pl.DataFrame({"key": [key], "data": [serialize_value(value)]})


class SparkPartitions(Partitions[PartitionT]):
    """Implements `Partitions` on a frame of KEYED_SCHEMA in which the rows of each key are adjacent.

    load_partition: builds a partition, on an executor, from a key and the values of its rows.
    """

    def __init__(
        self, frame: DataFrame, partition_count: int, load_partition: Callable[[int, Iterator[Any]], PartitionT],
        cache: FrameCache,
    ) -> None:  # fmt: skip
        self._frame = frame
        self._partition_count = partition_count
        self._load_partition = load_partition
        self._cache = cache

    def cache_rows(self) -> SparkPartitions[PartitionT]:
        """Persist the underlying rows until the job ends, and return this object."""
        self._cache.cache_frame(self._frame)
        return self

    def map_lazily(self, function: Callable[[PartitionT], ResultT]) -> SparkPartitions[ResultT]:
        """Return a view that applies `function` at every use. Its results are not stored, so they need not pickle."""
        load_partition = self._load_partition
        return SparkPartitions(
            self._frame, self._partition_count, lambda key, values: function(load_partition(key, values)), self._cache
        )

    def map_partitions(self, function: Callable[[PartitionT], ResultT]) -> SparkPartitions[ResultT]:
        results = self._compute_results(function)
        return SparkPartitions(results, self._partition_count, lambda _, values: next(values), self._cache).cache_rows()

    def map_to_frame(self, function: Callable[[PartitionT], Iterable[pl.DataFrame]], schema: Schema) -> DataFrame:
        """Return a lazy DataFrame of the rows that `function` yields for all partitions."""
        load_partition = self._load_partition
        return _map_keys(self._frame, lambda key, values: function(load_partition(key, values)), schema)

    def collect_results(self, function: Callable[[PartitionT], ResultT]) -> list[ResultT]:
        """Return the result of each partition, in the order of the keys."""
        keyed_results = sorted(_collect_rows(self._compute_results(function)), key=itemgetter(0))
        return [result for _, result in keyed_results]

    def reduce_partitions(
        self, function: Callable[[PartitionT], ResultT], merge: Callable[[ResultT, ResultT], ResultT]
    ) -> ResultT:
        results = self._compute_results(function)
        if self._partition_count > _MAX_DRIVER_MERGES:
            merge_task_count = math.isqrt(self._partition_count)
            grouped = self._group_by_key(results.withColumn("key", F.col("key") % merge_task_count), merge_task_count)
            results = grouped._compute_results(lambda group: reduce(merge, group[1]))
        values: Iterator[ResultT] = (value for _, value in _collect_rows(results))
        return reduce(merge, values)

    def shuffle_by_key(
        self, emit: Callable[[PartitionT], Iterable[tuple[int, Any]]], key_count: int
    ) -> SparkPartitions[KeyedValues]:
        """Return a partition for each key, below `key_count`, for which `emit` yields any (key, value)."""
        return self._group_by_key(self._emit_rows(lambda _, partition: emit(partition)), key_count)

    def _compute_results(self, function: Callable[[PartitionT], Any]) -> DataFrame:
        # A result is the task's output and not an accumulator, so a task that is retried counts once.
        return self._emit_rows(lambda key, partition: [(key, function(partition))])

    def _emit_rows(self, emit: Callable[[int, PartitionT], Iterable[tuple[int, Any]]]) -> DataFrame:
        """Return a frame of KEYED_SCHEMA with each (key, value) that `emit` yields, or with the error it raises."""
        load_partition = self._load_partition

        def iter_rows(key: int, values: Iterator[Any]) -> Iterator[pl.DataFrame]:
            try:
                for output_key, value in emit(key, load_partition(key, values)):
                    yield build_keyed_row(output_key, value)
            except MDistanceError as error:
                yield build_keyed_row(key, error)

        return _map_keys(self._frame, iter_rows, KEYED_SCHEMA)

    def _group_by_key(self, frame: DataFrame, key_count: int) -> SparkPartitions[KeyedValues]:
        # Each key gets its own Spark partition, which makes its rows adjacent without a sort.
        partitioned = frame.repartitionById(max(key_count, 1), F.col("key").cast("int"))
        return SparkPartitions(partitioned, key_count, lambda key, values: (key, values), self._cache)


def _map_keys(
    frame: DataFrame, function: Callable[[int, Iterator[Any]], Iterable[pl.DataFrame]], schema: Schema
) -> DataFrame:
    """Lazily apply `function` to each key and the stream of its deserialized values."""

    def iter_results(batches: Iterable[pa.RecordBatch]) -> Iterator[pl.DataFrame]:
        rows = (row for batch in batches for row in zip(batch["key"].to_pylist(), batch["data"], strict=True))
        for key, key_rows in groupby(rows, itemgetter(0)):
            yield from function(key, (deserialize_value(data.as_buffer()) for _, data in key_rows))

    return map_arrow_partitions(frame.select(*KEYED_SCHEMA), iter_results, schema)


def _collect_rows(frame: DataFrame) -> Iterator[tuple[int, Any]]:
    """Collect a frame of KEYED_SCHEMA. Values are deserialized one at a time, as they are consumed."""
    table = frame.toArrow()
    values = (deserialize_value(data.as_buffer()) for data in table["data"])
    return zip(table["key"].to_pylist(), values, strict=True)
