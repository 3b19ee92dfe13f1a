"""The interface of an *engine*, which computes an algorithm's raw predictions, before fallback and clipping."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from mdistance.data.axis import AxisRow, MatrixAxis
from mdistance.data.matrix import MatrixUpdate, RatingMatrix
from mdistance.utils.arrays import Float64Array, IndexArray, Int64Array


class QueryChunk(NamedTuple):
    """Queries in which those with equal `group_indices` are adjacent."""

    group_indices: IndexArray
    """Each query's index on the engine's `group_axis`."""
    member_indices: IndexArray
    """Each query's index on the opposite axis."""
    true_ratings: Float64Array
    leave_one_out: float
    """1 if each query's true rating is in the matrix and must be excluded; otherwise 0."""


class Predictions(NamedTuple):
    """Two arrays of shape (configurations, queries). A raw value with no neighbours may be arbitrary, even NaN."""

    values: Float64Array
    neighbor_counts: IndexArray

    @classmethod
    def allocate_empty(cls, config_count: int, query_count: int) -> "Predictions":
        shape = (config_count, query_count)
        return cls(np.empty(shape), np.empty(shape, np.uint32))

    @classmethod
    def from_values(cls, values: Float64Array) -> "Predictions":
        """Wrap the 1-D `values` of a single configuration that has no neighbours."""
        return cls(values[None], np.zeros((1, len(values)), np.uint32))

    def set_prediction(self, query: int, value: float, neighbor_count: int) -> None:
        """Set one query's result for the first configuration."""
        self.values[0, query] = value
        self.neighbor_counts[0, query] = neighbor_count


class PredictionExplanation(NamedTuple):
    """The unclipped prediction is `base + sum(contributions)`. Each array has one element for each neighbour."""

    base: float
    neighbors: IndexArray
    ratings: Float64Array
    weights: Float64Array
    contributions: Float64Array
    score_columns: dict[str, Float64Array]
    """The neighbours' 'distance' or 'similarity', if the engine has either."""
    base_terms: dict[str, float] | None = None
    """The named summands of `base`, if it has any."""

    @classmethod
    def from_base_terms(cls, base_terms: dict[str, float]) -> "PredictionExplanation":
        """Return an explanation that has no neighbours."""
        empty = np.empty(0)
        return cls(sum(base_terms.values()), np.empty(0, np.uint32), empty, empty, empty, {}, base_terms)


ChunkPredictor = Callable[[QueryChunk], Predictions]


class Engine(ABC):
    """Predicts for one or more configurations of an algorithm. Only batch prediction uses more than the first.

    Any number of threads may predict at once, but `apply_update` and `limit_cache` need exclusive access.
    Formulas are written for `by="item"`. With `by="user"`, `self.users` is the item axis and `self.items` the user
    axis, and the arguments of those names are swapped too.
    """

    group_axis: MatrixAxis
    """The axis by which batch queries are grouped, because queries with the same index on it share work."""

    def __init__(self, matrix: RatingMatrix, by: str) -> None:
        self.matrix = matrix
        self.by = by
        self.users, self.items = matrix.get_axes(by)

    def estimate_costs(
        self, group_indices: IndexArray, offsets: Int64Array, member_indices: IndexArray
    ) -> Float64Array:
        """Return approximate nanoseconds for each group. Group g has `member_indices[offsets[g]:offsets[g + 1]]`."""
        return 30.0 * np.diff(offsets) + 4.0 * self.group_axis.counts[group_indices]

    @abstractmethod
    def build_chunk_predictor(self, group_indices: IndexArray, member_indices: IndexArray) -> ChunkPredictor:
        """Precompute what these queries need. The result is thread-safe, and valid until the next update."""

    @abstractmethod
    def predict_one(self, user: int, item: int) -> tuple[float, int]:
        """Return a prediction and its neighbour count."""

    def predict_online(self, users: IndexArray, items: IndexArray) -> Predictions:
        """Predict a few queries, without the precomputation of a batch."""
        predictions = Predictions.allocate_empty(1, len(users))
        for query, (user, item) in enumerate(zip(users.tolist(), items.tolist(), strict=True)):
            predictions.set_prediction(query, *self.predict_one(user, item))
        return predictions

    @abstractmethod
    def predict_anonymous(self, user_row: AxisRow, items: IndexArray) -> Predictions:
        """Predict for a user whose ratings, `user_row`, are in no total. These arguments are not swapped by `by`."""

    @abstractmethod
    def explain(self, user: int, item: int) -> PredictionExplanation:
        """Return the summands of `predict_one`."""

    def limit_cache(self, budget_bytes: int) -> None:  # noqa: B027
        """Limit the memory of any cache for online queries."""

    def warm_cache(self, targets: IndexArray) -> None:  # noqa: B027
        """Cache now what repeated online queries on `targets` would eventually cache."""

    def warm_up(self) -> None:  # noqa: B027
        """Compile or load the kernels that queries on a tiny matrix do not reach."""

    def apply_update(self, update: MatrixUpdate) -> None:  # noqa: B027
        """Update any state that is derived from the matrix."""
