"""Predicted ratings for pairs of ids, with the reason for each fallback."""

from typing import Any, NamedTuple

import numpy as np
import polars as pl

from mdistance.algorithms import Algorithm
from mdistance.algorithms.predictor import Predictor
from mdistance.data.events import MISSING
from mdistance.data.ids import Id
from mdistance.data.ratings import Ratings
from mdistance.errors import DataError
from mdistance.io.loading import read_columns
from mdistance.io.schema.time_parsing import TimeLike, parse_time_option, parse_times
from mdistance.io.series import to_series
from mdistance.model.state import ModelState
from mdistance.utils.arrays import Float64Array
from mdistance.utils.fork_safety import require_polars_threads

FALLBACK_REASONS = ("no neighbors", "unknown user", "unknown item", "unknown user and item")
"""Why a prediction is a fallback, indexed by `_get_fallback_code`."""


class Prediction(NamedTuple):
    user: Id
    item: Id
    prediction: float
    neighbors: int | None
    """None if the algorithm does not use neighbours."""
    fallback: str | None


def read_pairs(data: Any) -> tuple[pl.Series, pl.Series]:
    """Return the user and the item of each row of a table, in row order."""
    if isinstance(data, int | np.integer | pl.Series) or getattr(data, "ndim", None) == 1:
        raise DataError("Give `items` as well as `users`, or one table that has both columns.", parameter="items")
    pairs = data.to_frame(time=False) if isinstance(data, Ratings) else read_columns(data)
    return pairs["user"], pairs["item"]


def predict_pairs(predictor: Predictor, users: Any, items: Any, at: Any = None) -> pl.DataFrame:
    """Return a frame with the fields of `Prediction`. A single user, item or time is broadcast to all pairs."""
    require_polars_threads()
    matrix = predictor.matrix
    user_ids, user_indices = matrix.users.ids.resolve_ids(users, "user")
    item_ids, item_indices = matrix.items.ids.resolve_ids(items, "item")
    user_ids = matrix.users.ids.cast_column(user_ids)
    item_ids = matrix.items.ids.cast_column(item_ids)
    if len(user_ids) == 1:
        user_ids = user_ids.new_from_index(0, len(item_ids))
        user_indices = user_indices.repeat(len(item_ids))
    elif len(item_ids) == 1:
        item_ids = item_ids.new_from_index(0, len(user_ids))
        item_indices = item_indices.repeat(len(user_ids))
    elif len(user_ids) != len(item_ids):
        raise DataError(
            f"There are {len(user_ids):,} users but {len(item_ids):,} items. Give one of each for every pair."
        )
    times = None if at is None else _parse_pair_times(at, len(user_ids))
    predictions = predictor.predict(user_indices, item_indices, times)

    neighbor_counts = build_neighbor_column(predictor.algorithms[0], predictions.neighbor_counts[0])
    codes = pl.Series(_get_fallback_code(matrix.users.counts[user_indices], matrix.items.counts[item_indices]))
    is_regular = (codes == 0) & (neighbor_counts != 0).fill_null(True)
    fallbacks = pl.Series(FALLBACK_REASONS).gather(codes.set(is_regular, None))
    columns = (user_ids, item_ids, predictions.values[0], neighbor_counts, fallbacks)
    return pl.DataFrame(dict(zip(Prediction._fields, columns, strict=True)))


def predict_pair(state: ModelState, user: Id, item: Id, at: TimeLike = None) -> Prediction:
    """Return one row of `predict_pairs`. It builds no array or frame, which would take most of the time."""
    users = state.matrix.users
    items = state.matrix.items
    user_index = users.ids.get_index(user)
    item_index = items.ids.get_index(item)
    predictor = state.predictor.cached_value or state.predictor.get_value()
    time = None if at is None else parse_time_option("at", at)
    rating, neighbor_count = predictor.predict_one(user_index, item_index, time)
    user = users.ids.cast_label(user)
    item = items.ids.cast_label(item)
    if neighbor_count:
        return Prediction(user, item, rating, neighbor_count, None)
    code = _get_fallback_code(users.counts.item(user_index), items.counts.item(item_index))
    if state.algorithm.has_neighbors:
        return Prediction(user, item, rating, 0, FALLBACK_REASONS[code])
    return Prediction(user, item, rating, None, FALLBACK_REASONS[code] if code else None)


def build_neighbor_column(algorithm: Algorithm, neighbor_counts: np.ndarray) -> pl.Series:
    """Return the `neighbors` column, which is all null if `algorithm` does not use neighbours."""
    column = pl.Series(neighbor_counts).cast(pl.Int64)
    return column if algorithm.has_neighbors else column.clear(len(column))


def _get_fallback_code(user_rating_count: Any, item_rating_count: Any) -> Any:
    """Return an index into `FALLBACK_REASONS`, for scalars or for arrays."""
    return (user_rating_count == 0) + 2 * (item_rating_count == 0)


def _parse_pair_times(at: Any, pair_count: int) -> Float64Array:
    if isinstance(at, str) or not hasattr(at, "__len__"):
        return np.full(pair_count, parse_time_option("at", at))
    if len(at) != pair_count:
        raise DataError(
            f"There are {pair_count:,} pairs but {len(at):,} times. Give one time for all, or one for each.",
            parameter="at",
        )
    try:
        times = parse_times(to_series(at), lambda index: f"Time {index + 1}")
    except DataError as error:
        raise DataError(error.message, parameter="at") from None
    return times.fill_null(MISSING).to_numpy(writable=True)
