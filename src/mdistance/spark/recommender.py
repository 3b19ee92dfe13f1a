"""Top-N lists. A ranker is fitted once, its parameters are sent to every block, and each block ranks its own users."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np
import polars as pl
from pyspark.sql import DataFrame

from mdistance.algorithms import Algorithm
from mdistance.algorithms.engine import Predictions
from mdistance.data.ids import Id, build_id_column, normalize_ids
from mdistance.data.ratings import Ratings
from mdistance.model.artifact import ModelArtifact, restore_state
from mdistance.model.recommendation import RecommendationBatches, recommend_for_users
from mdistance.model.request import ListRequest
from mdistance.model.state import ModelState
from mdistance.rankers import ByPrediction, Ranker
from mdistance.rankers.base import PartitionedRanker
from mdistance.rankers.data import ITEM_SUMS_KEY, RatingSource
from mdistance.rankers.parameters import UnindexedArray
from mdistance.spark.blocks import Block
from mdistance.spark.dataset import SparkDataset, align_block
from mdistance.spark.frames import from_polars, infer_schema
from mdistance.spark.partitions import SparkPartitions
from mdistance.utils.arrays import Float64Array, IndexArray


class BlockModel(NamedTuple):
    """A block, aligned with all items, and a model that has its users and the global parameters."""

    state: ModelState
    block: Block


class PrecomputedPredictions(RatingSource):
    """Implements `RatingSource` for one block, from a table of user, item and prediction. Other pairs get 0."""

    def __init__(self, ratings: Ratings, predictions: pl.DataFrame | None) -> None:
        self._values = np.zeros((ratings.users.unknown_index + 1, ratings.items.unknown_index + 1))
        if predictions is not None:
            _, users = ratings.users.resolve_ids(predictions["user"], "user")
            _, items = ratings.items.resolve_ids(predictions["item"], "item")
            self._values[users, items] = predictions["prediction"]

    def predict(self, users: IndexArray, items: IndexArray) -> Predictions:
        return Predictions(self._values[users, items][None], np.empty(0, np.uint32))


class SparkRecommender:
    """A ranker, fitted on `dataset` by the constructor. `predict_pairs` is called only if predictions are needed."""

    def __init__(
        self, dataset: SparkDataset, algorithm: Algorithm, ranker: Ranker,
        predict_pairs: Callable[[Algorithm, DataFrame], DataFrame],
    ) -> None:  # fmt: skip
        assert isinstance(ranker, PartitionedRanker)
        self._dataset = dataset
        self._blocks = dataset.blocks
        self._predict_pairs = predict_pairs
        ranker.validate_data(dataset.data)
        parameters = ranker.fit_partitioned(dataset) | {ITEM_SUMS_KEY: UnindexedArray(dataset.item_sums)}
        self.artifact = ModelArtifact(
            algorithm, ranker, dataset.template, dataset.liked, parameters, hidden=(), algorithm_parameters=None
        )
        # A scorer may keep sums by item over all users. Each block has only its own users, so the sums are added up.
        if _get_scorer_sums(self._build_empty_model()).shape[1]:
            scorer_sums = self.get_block_models().sum_partitions(_get_scorer_sums)
            item_sums = UnindexedArray(np.hstack([dataset.item_sums, scorer_sums]))
            self.artifact = self.artifact._replace(ranker_parameters=parameters | {ITEM_SUMS_KEY: item_sums})

    def get_block_models(self, requested_users: pl.Series | None = None) -> SparkPartitions[BlockModel]:
        """Return a model for each block, which can rank the block's `requested_users`, or by default all its users."""
        predictions = None
        if isinstance(self.artifact.ranker, ByPrediction):
            predictions = self._compute_predictions(self._build_all_pairs(requested_users))
        return self._blocks.get_partitions(predictions).map_lazily(partial(_build_block_model, self.artifact))

    def recommend(self, users: Iterable[Id] | Id | None, request: ListRequest) -> DataFrame:
        requested_users = None
        if users is not None:
            requested_users = build_id_column(normalize_ids(users), self._blocks.id_types["user"] == "string")

        # Unknown users are in no block, so the driver ranks them. Even without rows, this gives the result's schema.
        unknown_users = self._find_unknown_users(requested_users)
        cold_start_lists = recommend_for_users(self._build_empty_model().state, unknown_users, request)
        cold_start_lists = cold_start_lists.cast({"user": unknown_users.dtype})

        def recommend_block(model: BlockModel) -> Iterator[pl.DataFrame]:
            block_users = None if requested_users is None else _select_users(model.block.train, requested_users)
            batches = RecommendationBatches(model.state, block_users, request)
            return (batches.build_frame(model.state, batch) for batch in batches.iter_slices())

        lists = self.get_block_models(requested_users).map_to_frame(recommend_block, infer_schema(cold_start_lists))
        if len(cold_start_lists):
            lists = lists.union(from_polars(self._blocks.session, cold_start_lists))
        return self._add_predictions(lists) if request.predictions and not self._blocks.implicit else lists

    def _build_empty_model(self) -> BlockModel:
        return _build_block_model(self.artifact, Block(self._blocks.template, None, None))

    def _compute_predictions(self, pairs: DataFrame) -> DataFrame:
        return self._predict_pairs(self.artifact.algorithm, pairs).select("user", "item", "prediction")

    def _build_all_pairs(self, requested_users: pl.Series | None) -> DataFrame:
        """Return the cross product of the users with the items that have ratings."""
        has_ratings = self._dataset.data.matrix.items.counts[:-1] > 0
        items = self._dataset.template.items.labels.filter(has_ratings).to_frame("item")
        return self._blocks.map_to_frame(
            lambda block: _select_users(block, requested_users).unique().to_frame("user").join(items, how="cross"),
            self._blocks.id_types | infer_schema(items),
        )

    def _find_unknown_users(self, requested_users: pl.Series | None) -> pl.Series:
        if requested_users is None:
            return pl.Series(dtype=self._blocks.template.users.dtype)
        known_users = self._blocks.train_partitions.reduce_partitions(
            lambda block: _select_users(block, requested_users), pl.Series.append
        )
        return requested_users.filter(~requested_users.is_in(known_users.implode()))

    def _add_predictions(self, lists: DataFrame) -> DataFrame:
        lists = self._blocks.cache.cache_frame(lists)
        predictions = self._compute_predictions(lists.select("user", "item").distinct())
        columns = list(lists.columns)
        columns.insert(columns.index("score") + 1, "prediction")
        return lists.join(predictions, ["user", "item"]).select(*columns)


def _build_block_model(artifact: ModelArtifact, block: Block) -> BlockModel:
    ratings = align_block(artifact.ratings, block.train)
    is_by_prediction = isinstance(artifact.ranker, ByPrediction)
    predictor = PrecomputedPredictions(ratings, block.joined_rows) if is_by_prediction else None
    state = restore_state(artifact._replace(ratings=ratings), predictor=predictor)
    return BlockModel(state, block._replace(train=ratings))


def _get_scorer_sums(model: BlockModel) -> Float64Array:
    engine = model.state.ranking
    return engine.ensure_fitted(engine.default_ranker).scorer.get_item_sums()


def _select_users(block: Ratings, requested_users: pl.Series | None) -> pl.Series:
    """Return those of `requested_users` who are in `block`, or by default all its users except guests."""
    labels = block.users.labels
    if requested_users is None:
        return labels.drop_nulls()
    return requested_users.filter(requested_users.is_in(labels.cast(requested_users.dtype).implode()))
