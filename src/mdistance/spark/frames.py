"""Conversions between Polars and Spark frames, and the lifetime of cached frames."""

import contextlib
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import polars as pl
import pyarrow as pa
from pyspark import StorageLevel
from pyspark.sql import DataFrame, SparkSession

from mdistance.utils import thread_pool

Schema = dict[str, str]
"""Maps column names to Spark SQL types."""

_ARROW_TYPES = {"bigint": pa.int64(), "double": pa.float64(), "string": pa.string(), "binary": pa.binary()}
_SPARK_TYPES: dict[Any, str] = {pl.Int64: "bigint", pl.Float64: "double", pl.String: "string"}
_MAX_BATCH_ROWS = 1 << 16


def format_ddl(schema: Schema) -> str:
    return ", ".join(f"`{name}` {spark_type}" for name, spark_type in schema.items())


def infer_schema(frame: pl.DataFrame) -> Schema:
    return {name: _SPARK_TYPES[dtype] for name, dtype in frame.schema.items()}


def to_arrow(frame: pl.DataFrame, schema: Schema) -> pa.Table:
    """Return the columns of `schema` with exactly its Arrow types. Spark rejects others, such as large strings."""
    columns = [frame[name].to_arrow().cast(_ARROW_TYPES[spark_type]) for name, spark_type in schema.items()]
    return pa.table(columns, names=list(schema))


def from_polars(session: SparkSession, frame: pl.DataFrame) -> DataFrame:
    return session.createDataFrame(to_arrow(frame, infer_schema(frame)))


def to_polars(df: DataFrame) -> pl.DataFrame:
    """Collect `df` on the driver."""
    return pl.DataFrame(df.toArrow())


def map_arrow_partitions(
    df: DataFrame, function: Callable[[Iterable[pa.RecordBatch]], Iterable[pl.DataFrame]], schema: Schema
) -> DataFrame:
    """Lazily apply `function` to each Spark partition of `df`, which it receives as a stream of Arrow batches."""

    def run_task(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        thread_pool.set_threads(1)  # Spark already runs a task on every core.
        for frame in function(batches):
            yield from to_arrow(frame, schema).to_batches(_MAX_BATCH_ROWS)

    return df.mapInArrow(run_task, format_ddl(schema))


def map_batches(df: DataFrame, function: Callable[[pl.DataFrame], pl.DataFrame], schema: Schema) -> DataFrame:
    """Lazily apply `function` to each batch of rows. Spark chooses the boundaries of the batches."""
    return map_arrow_partitions(df, lambda batches: (function(pl.DataFrame(batch)) for batch in batches), schema)


class FrameCache:
    """The frames that one job has persisted on the executors' disks."""

    def __init__(self) -> None:
        self._frames: list[DataFrame] = []

    def cache_frame(self, df: DataFrame) -> DataFrame:
        self._frames.append(df.persist(StorageLevel.DISK_ONLY))
        return df

    def release_frames(self) -> None:
        for df in reversed(self._frames):
            with contextlib.suppress(Exception):  # The session may have stopped already.
                df.unpersist()
