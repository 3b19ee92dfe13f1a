"""Distributes the algorithms that need co-rating statistics, such as `knn` and `fused`.

Target items are assigned to groups (see `item_groups`). Each group's task receives the rows of the users who rated one
of its items or are queried about one, and runs the local engine on them with the global item statistics.
"""

from __future__ import annotations

import pickle
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
import polars as pl
from pyspark.sql import DataFrame

from mdistance.algorithms import Algorithm
from mdistance.algorithms.neighborhood_engine import NeighborhoodEngine
from mdistance.algorithms.predictor import PredictionQueries, Predictor
from mdistance.data.encoding import encode_ids
from mdistance.data.events import EventLog
from mdistance.data.id_map import IdMap
from mdistance.data.ratings import Ratings
from mdistance.errors import SettingError
from mdistance.evaluation.rating_evaluator import predict_leave_one_out
from mdistance.model.prediction import predict_pairs
from mdistance.rankers.partitions import UserPartition, concatenate_partitions
from mdistance.spark.blocks import Block, Blocks, ItemTotals
from mdistance.spark.item_groups import ItemGroups, compute_item_loads
from mdistance.spark.partitions import KeyedValues, SparkPartitions
from mdistance.spark.predictor import (
    SparkPredictor,
    get_leave_one_out_schema,
    get_prediction_schema,
    sum_predictor_errors,
)
from mdistance.utils.arrays import Float64Array, IndexArray, Int64Array, SparseRows, allocate_aligned_zeros


class PairPredictor(SparkPredictor):
    def __init__(self, blocks: Blocks) -> None:
        self._blocks = blocks

    def sum_leave_one_out_errors(self, algorithms: Sequence[Algorithm]) -> Float64Array:
        sums: Float64Array = self._shuffle_to_groups(algorithms).sum_partitions(
            lambda batches: sum(sum_predictor_errors(batch.predictor, batch.build_queries()) for batch in batches)
        )
        return sums

    def predict_leave_one_out(self, algorithm: Algorithm) -> DataFrame:
        return self._shuffle_to_groups([algorithm]).map_to_frame(
            lambda batches: (predict_leave_one_out(batch.predictor, batch.build_queries()) for batch in batches),
            get_leave_one_out_schema(self._blocks),
        )

    def predict_pairs(self, algorithm: Algorithm, pairs: DataFrame) -> DataFrame:
        def predict_group(batches: Iterator[_Batch]) -> Iterator[pl.DataFrame]:
            for batch in batches:
                if batch.pairs is not None:
                    yield predict_pairs(batch.predictor, batch.pairs["user"], batch.pairs["item"])

        return self._shuffle_to_groups([algorithm], pairs).map_to_frame(predict_group, get_prediction_schema(pairs))

    def _shuffle_to_groups(
        self, algorithms: Sequence[Algorithm], pairs: DataFrame | None = None
    ) -> SparkPartitions[Iterator[_Batch]]:
        """Return the batches of each item group, for `pairs` or, by default, for leave-one-out of all ratings."""
        blocks = self._blocks
        context = _SharedContext(algorithms, blocks.item_totals, blocks.template)
        _, empty_engine = context.build_predictor(blocks.template)
        partitions = blocks.get_partitions(pairs)
        if pairs is not None:
            partitions.cache_rows()  # The join is read twice.
        statistics = partitions.reduce_partitions(context.compute_statistics, _Statistics.merge_statistics)

        loads = statistics.item_loads * (statistics.query_counts > 0)  # An item without queries needs no group.
        groups = ItemGroups(loads, empty_engine.term_count, blocks.budget, blocks.core_count)
        moments = [empty_engine.matrix.get_moments()[0], *statistics.additive_moments.tolist()]
        shards = partitions.shuffle_by_key(partial(context.emit_shards, groups), groups.group_count)
        return shards.map_lazily(partial(context.iter_batches, groups, statistics.item_sums, moments))


class _Statistics(NamedTuple):
    """The sums over blocks that are needed before the shuffle."""

    item_loads: Float64Array
    query_counts: Int64Array
    """By item."""
    item_sums: Float64Array
    """As `NeighborhoodEngine.item_sums`."""
    additive_moments: Float64Array
    """`RatingMatrix.get_moments` without its first element, which depends only on the scale."""

    def merge_statistics(self, other: _Statistics) -> _Statistics:
        return _Statistics._make(map(np.add, self, other))


class _Shard(NamedTuple):
    """What one block sends to one item group."""

    partition: UserPartition
    user_labels: pl.Series
    """As text, one for each row of `partition`."""
    pairs: pl.DataFrame | None
    """The pairs to predict, if there are any."""

    def count_entries(self) -> int:
        return len(self.partition.rows.index) + (0 if self.pairs is None else len(self.pairs))


class _Batch(NamedTuple):
    """Some users of an item group, with a predictor that is exact for the group's items."""

    predictor: Predictor
    target_items: IndexArray
    pairs: pl.DataFrame | None

    def build_queries(self) -> PredictionQueries:
        """Return a leave-one-out query for each of these users' ratings of the target items."""
        rows = self.predictor.matrix.users.rows
        entries = np.flatnonzero(np.isin(rows.index, self.target_items, kind="table"))
        users = rows.get_row_indices()[entries]
        return PredictionQueries(users, rows.index[entries], rows.value[entries], leave_one_out=1.0)


class _SharedContext(NamedTuple):
    """The data that every task needs. Its methods run on the executors."""

    algorithms: Sequence[Algorithm]
    item_totals: ItemTotals
    template: Ratings

    def build_predictor(
        self, ratings: Ratings, moments: list[float] | None = None
    ) -> tuple[Predictor, NeighborhoodEngine]:
        predictor = Predictor(self.item_totals.build_matrix(ratings, moments), self.algorithms)
        if not isinstance(predictor.engine, NeighborhoodEngine):
            raise SettingError(
                f"{self.algorithms[0].name} needs all the ratings at once, so it does not run on Spark.",
                parameter="algorithm",
            )
        return predictor, predictor.engine

    def _index_block(self, block: Block) -> tuple[SparseRows, IndexArray, IndexArray]:
        """Return the block's rows, and the user and the item of each joined pair and then of each rating."""
        matrix = self.item_totals.build_matrix(block.train)
        rows = matrix.users.rows
        users = rows.get_row_indices()
        items = rows.index
        if block.joined_rows is not None:
            _, pair_users = matrix.users.ids.resolve_ids(block.joined_rows["user"], "user")
            _, pair_items = matrix.items.ids.resolve_ids(block.joined_rows["item"], "item")
            users = np.append(pair_users, users)
            items = np.append(pair_items, items)
        return rows, users, items

    def compute_statistics(self, block: Block) -> _Statistics:
        rows, users, items = self._index_block(block)
        _, engine = self.build_predictor(block.train)
        item_capacity = len(self.item_totals.counts)
        queried_items = items if block.joined_rows is None else items[: len(block.joined_rows)]
        return _Statistics(
            item_loads=compute_item_loads(rows, users, items, item_capacity),
            query_counts=np.bincount(queried_items, minlength=item_capacity),
            item_sums=engine.item_sums,
            additive_moments=np.array(engine.matrix.get_moments()[1:]),
        )

    def emit_shards(self, groups: ItemGroups, block: Block) -> Iterator[tuple[int, _Shard]]:
        rows, users, items = self._index_block(block)
        pairs_by_group = {}
        if block.joined_rows is not None:
            pairs = block.joined_rows.with_columns(group=groups.group_by_item[items[: len(block.joined_rows)]])
            pairs_by_group = pairs.partition_by("group", as_dict=True, include_key=False)
        labels = block.train.users.labels
        for group, group_users in groups.iter_group_users(users, items):
            known_users = group_users[group_users < len(labels)]
            partition = UserPartition(rows).select_users(known_users)
            yield group, _Shard(partition, labels.gather(known_users).cast(pl.String), pairs_by_group.get((group,)))

    def _merge_shards(self, shards: list[_Shard]) -> tuple[Ratings, pl.DataFrame | None]:
        """Return the shards' users as one data set, in id order, and their pairs."""
        labels, indices = encode_ids(pl.concat([shard.user_labels for shard in shards]), str)
        partition = concatenate_partitions([shard.partition for shard in shards]).select_users(np.argsort(indices))
        users = IdMap(labels.cast(pl.String) if self.template.users.dtype == pl.String else labels)
        ratings = replace(
            self.template, users=users, items=IdMap(self.item_totals.labels), log=EventLog(partition.rows)
        )
        pair_frames = [shard.pairs for shard in shards if shard.pairs is not None]
        return ratings, pl.concat(pair_frames) if pair_frames else None

    def iter_batches(
        self, groups: ItemGroups, item_sums: Float64Array, moments: list[float], keyed_shards: KeyedValues
    ) -> Iterator[_Batch]:
        """Yield the batches of one group.

        A prediction needs the pair totals over all the group's users. If there are several batches, the first pass
        therefore accumulates the totals and spills each batch to disk, and the second pass yields them.
        """
        group, shards = keyed_shards
        target_items = groups.get_items(group)

        def build_batch(ratings: Ratings, pairs: pl.DataFrame | None, totals: dict[int, Float64Array]) -> _Batch:
            predictor, engine = self.build_predictor(ratings, moments)
            engine.use_global_statistics(item_sums, totals)
            return _Batch(predictor, target_items, pairs)

        pair_totals = None
        spilled_count = 0
        with tempfile.TemporaryFile() as spill_file:
            for batch_shards, is_only_batch in groups.iter_batches(group, shards, _Shard.count_entries):
                ratings, pairs = self._merge_shards(batch_shards)
                if is_only_batch:
                    yield build_batch(ratings, pairs, {})
                    return
                _, engine = self.build_predictor(ratings, moments)
                if pair_totals is None:
                    item_capacity = len(self.item_totals.counts)
                    pair_totals = allocate_aligned_zeros(len(target_items), item_capacity, engine.term_count)
                engine.accumulate_totals(target_items, pair_totals)
                pickle.dump((ratings, pairs), spill_file)
                spilled_count += 1

            assert pair_totals is not None
            spill_file.seek(0)
            for _batch_index in range(spilled_count):
                ratings, pairs = pickle.load(spill_file)
                yield build_batch(ratings, pairs, dict(zip(target_items.tolist(), pair_totals, strict=True)))
