"""Events as cached *blocks*. A block is a `Ratings` that holds all the events of some users.

Spark may split one user's rows over several Arrow batches, so the rows are shuffled by user once, and each block is
then validated and stored as one value.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
import polars as pl
import pyarrow as pa
from pyspark import TaskContext
from pyspark.sql import Column, DataFrame, SparkSession, is_remote
from pyspark.sql import functions as F

from mdistance.data.encoding import encode_ids
from mdistance.data.event_types import EventTypeWeights
from mdistance.data.events import MISSING, EventLog
from mdistance.data.id_map import IdMap
from mdistance.data.matrix import RatingMatrix, compute_split_constant
from mdistance.data.ratings import Ratings
from mdistance.data.scale import Scale, parse_scale
from mdistance.errors import DataError, MDistanceError, SettingError
from mdistance.io.options import ReadOptions
from mdistance.io.rating_checks import resolve_scale
from mdistance.io.table import Table
from mdistance.messages import Message, Option
from mdistance.spark.block_parsing import BlockSummary, parse_block
from mdistance.spark.columns import SOURCE_NAME, get_id_types
from mdistance.spark.frames import FrameCache, Schema, format_ddl, map_arrow_partitions, to_arrow, to_polars
from mdistance.spark.memory import MemoryBudget
from mdistance.spark.partitions import (
    KEYED_SCHEMA,
    SparkPartitions,
    build_keyed_row,
    deserialize_value,
    serialize_value,
)
from mdistance.sparse.rows import split_value
from mdistance.utils.arrays import BoolArray, Float64Array, build_csr

TestMask = Callable[[Ratings], BoolArray]
"""Returns a mask of the events of a block that a split holds out."""

_BLOCK_SCHEMA: Schema = KEYED_SCHEMA | {"summary": "binary"}
_SCALE_SAMPLE_SIZE = 200_000
_ASSUMED_REMOTE_CORE_COUNT = 16
"""Spark Connect does not report its parallelism."""
_JOIN_PARTITIONS_PER_BLOCK = 4


class Block(NamedTuple):
    train: Ratings
    test: Ratings | None
    """The held-out events, if the blocks are split."""
    joined_rows: pl.DataFrame | None
    """The rows of this block's users in another table, if one was joined."""


class ItemTotals(NamedTuple):
    """Each item's number and sum of ratings over all blocks, in id order. The arrays end with the unknown index."""

    labels: pl.Series
    counts: Float64Array
    totals: Float64Array

    def build_matrix(self, block: Ratings, moments: list[float] | None = None) -> RatingMatrix:
        """Return a matrix of the block's users and all items, which has the global item totals and `moments`."""
        pairs = replace(block, log=EventLog(block.rows, implicit=block.implicit))
        matrix = RatingMatrix(reindex_items(pairs, IdMap(self.labels)))
        matrix.set_global_item_totals(self.counts, self.totals, moments)
        return matrix


def reindex_items(block: Ratings, items: IdMap) -> Ratings:
    """Return `block` with the id map `items`, which must include all its items."""
    rows = block.log.rows
    rows = rows._replace(index=items.get_indices(block.items.labels)[rows.index])
    return replace(block, items=items, log=replace(block.log, rows=rows))


@dataclass(frozen=True, eq=False)
class Blocks:
    """A data set in blocks, as `build_blocks` returns it."""

    frame: DataFrame
    """A row of KEYED_SCHEMA for each non-empty block."""
    block_count: int
    id_types: Schema
    template: Ratings
    """A block without events. It has what all blocks share: the scale, the event columns and the types of the ids."""
    event_count: int
    has_repeats: bool
    core_count: int
    budget: MemoryBudget
    cache: FrameCache
    test_mask: TestMask | None = None
    """If this is set, `event_count` and `has_repeats` still describe all events, and the rest only the training set."""

    @property
    def scale(self) -> Scale:
        return self.template.scale

    @property
    def implicit(self) -> bool:
        return self.template.implicit

    @property
    def session(self) -> SparkSession:
        return self.frame.sparkSession

    @property
    def rating_schema(self) -> Schema:
        return self.id_types | {"rating": "double"}

    def get_partitions(self, joined: DataFrame | None = None) -> SparkPartitions[Block]:
        """Return the blocks, each with its users' rows of `joined`, which has a column user."""
        template = self.template
        test_mask = self.test_mask
        has_joined_rows = joined is not None

        def load_block(key: int, values: Iterator[Any]) -> Block:
            value = next(values)
            ratings, joined_rows = value if has_joined_rows else (value, None)
            ratings = _apply_template(template, ratings)
            if test_mask is None:
                return Block(ratings, None, joined_rows)
            is_test = test_mask(ratings) if ratings.n_events else np.zeros(0, np.bool_)
            return Block(ratings.of_events(~is_test), ratings.of_events(is_test), joined_rows)

        frame = self.frame if joined is None else self._join_by_user(joined)
        return SparkPartitions(frame, self.block_count, load_block, self.cache)

    def _join_by_user(self, joined: DataFrame) -> DataFrame:
        """Return a frame of KEYED_SCHEMA whose values are (a block, its users' rows of `joined`)."""
        template = self.template

        def join_block(key: tuple[pa.Scalar, ...], block_row: pa.Table, rows: pa.Table) -> pa.Table:
            ratings = deserialize_value(block_row["data"][0].as_buffer()) if len(block_row) else template
            return to_arrow(build_keyed_row(key[0].as_py(), (ratings, pl.DataFrame(rows).drop("key"))), KEYED_SCHEMA)

        partition_count = _JOIN_PARTITIONS_PER_BLOCK * self.block_count
        joined = joined.withColumn("key", _hash_users(self.id_types["user"], self.block_count))
        blocks_by_key = self.frame.repartition(partition_count, "key").groupBy("key")
        rows_by_key = joined.repartition(partition_count, "key").groupBy("key")
        return blocks_by_key.cogroup(rows_by_key).applyInArrow(join_block, format_ddl(KEYED_SCHEMA))

    @property
    def train_partitions(self) -> SparkPartitions[Ratings]:
        return self.get_partitions().map_lazily(lambda block: block.train)

    def map_to_frame(self, function: Callable[[Ratings], pl.DataFrame], schema: Schema) -> DataFrame:
        """Return a lazy DataFrame of the rows that `function` returns for each non-empty training block."""
        return self.train_partitions.map_to_frame(lambda block: [function(block)] if len(block) else [], schema)

    @cached_property
    def item_totals(self) -> ItemTotals:
        # Each total is split into a coarse and a fine part, whose sums do not depend on the order of addition.
        split_constant = compute_split_constant(self.scale)

        def compute_block_totals(block: Ratings) -> pl.DataFrame:
            items = RatingMatrix(block).items
            coarse, fine = split_value(items.totals[:-1], split_constant)  # type: ignore[arg-type]
            return pl.DataFrame(
                {"item": block.items.labels, "count": items.counts[:-1], "coarse": coarse, "fine": fine}
            )

        schema = {"item": self.id_types["item"], "count": "double", "coarse": "double", "fine": "double"}
        by_item = self.map_to_frame(compute_block_totals, schema).groupBy("item")
        table = to_polars(by_item.agg(F.sum("count").alias("count"), (F.sum("coarse") + F.sum("fine")).alias("total")))
        labels, indices = encode_ids(table["item"], str)
        counts = np.zeros(len(labels) + 1)
        totals = np.zeros(len(labels) + 1)
        counts[indices] = table["count"]
        totals[indices] = table["total"]
        return ItemTotals(labels, counts, totals)


def build_blocks(events: DataFrame, options: ReadOptions, budget: MemoryBudget, cache: FrameCache) -> Blocks:
    """Shuffle `events`, a result of `select_columns`, into blocks, and validate and cache them."""
    implicit = "rating" not in events.columns
    if options.events is not None and not (implicit and "event" in events.columns):
        raise SettingError(
            Option("events"), " needs implicit data with a column of event types. Name that with ",
            Option("event_column"), ".",
            parameter="events",
        )  # fmt: skip
    core_count = _ASSUMED_REMOTE_CORE_COUNT if is_remote() else events.sparkSession.sparkContext.defaultParallelism
    row_count = events.count()
    block_count = max(math.ceil(row_count / budget.block_size), core_count)
    block_options = ReadOptions(missing=options.missing, events=options.events)
    parse_rows = partial(parse_block, options=block_options, sample_stride=row_count // _SCALE_SAMPLE_SIZE + 1)

    frame, summaries = _parse_blocks(events, block_count, parse_rows, cache)
    time_error = next((summary.time_error for summary in summaries if summary.time_error), None)
    if time_error:  # As on one machine, a time column with any unreadable value is ignored in all rows.
        frame, summaries = _parse_blocks(events.drop("time"), block_count, parse_rows, cache)
    if not any(len(summary.value_sample) for summary in summaries):
        raise DataError(f"{SOURCE_NAME} holds no ratings.")

    id_types = get_id_types(events)
    return Blocks(
        frame=frame,
        block_count=block_count,
        id_types=id_types,
        template=_build_template(summaries, id_types, options, implicit, time_error),
        event_count=sum(summary.event_count for summary in summaries),
        has_repeats=any(summary.has_repeats for summary in summaries),
        core_count=core_count,
        budget=budget,
        cache=cache,
    )


def _hash_users(user_type: str, block_count: int) -> Column:
    """Return the block index of each row's user. The cast matches a text id in a joined table with an integer id."""
    return F.pmod(F.xxhash64(F.col("user").try_cast(user_type)), F.lit(block_count))


def _parse_blocks(
    events: DataFrame, block_count: int, parse_rows: Callable[[pl.DataFrame], tuple[Ratings, BlockSummary]],
    cache: FrameCache,
) -> tuple[DataFrame, list[BlockSummary]]:  # fmt: skip
    """Return the cached frame of blocks and their summaries. Raise the first error that any block had."""
    block_index = _hash_users(get_id_types(events)["user"], block_count)
    if "basket" in events.columns:  # Guests have no user id, and would all be in one block.
        basket_hash = F.pmod(F.xxhash64("basket"), F.lit(block_count))
        block_index = F.when(F.col("user").isNull(), basket_hash).otherwise(block_index)

    def parse_partition(batches: Iterable[pa.RecordBatch]) -> Iterator[pl.DataFrame]:
        nonempty_batches = [batch for batch in batches if len(batch)]
        if not nonempty_batches:
            return
        summary: BlockSummary | MDistanceError
        try:
            ratings, summary = parse_rows(pl.DataFrame(pa.Table.from_batches(nonempty_batches)))
        except MDistanceError as error:  # The driver raises it when it deserializes the summary.
            ratings = None
            summary = error
        task = TaskContext.get()
        assert task is not None
        yield build_keyed_row(task.partitionId(), ratings).with_columns(summary=pl.Series([serialize_value(summary)]))

    partitioned = events.repartitionById(block_count, block_index.cast("int"))  # Each Spark partition is one block.
    frame = cache.cache_frame(map_arrow_partitions(partitioned, parse_partition, _BLOCK_SCHEMA))
    return frame, [deserialize_value(row.summary) for row in frame.select("summary").collect()]


def _build_template(
    summaries: list[BlockSummary], id_types: Schema, options: ReadOptions, implicit: bool, time_error: Message | None
) -> Ratings:
    if implicit:
        scale = Scale(0.0, max(summary.max_event_value for summary in summaries))
    else:
        declared_scale = None if options.scale is None else parse_scale(options.scale)
        sample = np.concatenate([summary.value_sample for summary in summaries])
        scale = resolve_scale(Table(SOURCE_NAME, {}, lambda row: SOURCE_NAME), sample, declared_scale, options)

    empty_rows = build_csr(np.zeros(1, np.int64), np.empty(0, np.uint32), np.empty(0))
    details = {name: np.empty(0) for summary in summaries for name in summary.order_columns}
    log = EventLog(empty_rows, details, {}, implicit, EventTypeWeights.from_option(options.events))
    users = _build_empty_id_map(id_types["user"])
    items = _build_empty_id_map(id_types["item"])
    template = Ratings(users, items, log, scale, scale_declared=True, name=SOURCE_NAME)
    return replace(template, reading=replace(template.reading, time_error=time_error))


def _build_empty_id_map(spark_type: str) -> IdMap:
    return IdMap(pl.Series(dtype=pl.String if spark_type == "string" else pl.Int64))


def _apply_template(template: Ratings, block: Ratings) -> Ratings:
    """Return `block` on the global scale, and with a column time or event_order if any block has one."""
    missing_columns = template.log.details.keys() - block.log.details.keys()
    details = {**block.log.details, **{name: np.full(block.n_events, MISSING) for name in missing_columns}}
    return replace(block, log=replace(block.log, details=details), scale=template.scale, scale_declared=True)
