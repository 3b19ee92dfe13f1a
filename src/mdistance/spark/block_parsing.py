"""Parses and validates the rows of one block on an executor, by the rules of the local readers."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import polars as pl

from mdistance.data.ratings import Ratings
from mdistance.data.scale import Scale
from mdistance.errors import DataError
from mdistance.io.event_parsing import build_ratings
from mdistance.io.options import ReadOptions
from mdistance.io.table import Table
from mdistance.messages import Message
from mdistance.spark.columns import SOURCE_NAME
from mdistance.utils.arrays import Float64Array

_ORDER_COLUMNS = ("time", "event_order")


class BlockSummary(NamedTuple):
    """What the driver needs from each block to decide the properties of the complete data set."""

    event_count: int
    max_event_value: float
    value_sample: Float64Array
    """Some values of the block's pairs, with the minimum and the maximum. Empty only if the block has no pairs."""
    order_columns: list[str]
    """Those of time and event_order that the block has."""
    has_repeats: bool
    time_error: Message | None
    """Why the time column could not be parsed, if it could not."""


def parse_block(rows: pl.DataFrame, options: ReadOptions, sample_stride: int) -> tuple[Ratings, BlockSummary]:
    """Return the block's events, on a placeholder scale, and its summary with every `sample_stride`-th value."""
    ratings = _build_block_ratings(rows, options)
    if not ratings.implicit:
        skip_reasons = ratings.reading.skipped.keys()
        # Rows without a user were dropped before, so this happens only in a transposed table, whose users are items.
        if "no user" in skip_reasons:
            raise DataError(f"{SOURCE_NAME}, item: the id is empty. Every row needs one.", parameter="item")
        if skip_reasons & {"repeated user and item", "repeated event"}:
            _check_repeated_pairs(rows, ratings, options)

    # The sample includes the extremes, so the inferred scale is exact. Only the check for outliers is approximate.
    values = ratings.rows.value
    if sample_stride > 1 and len(values):
        values = np.append(values[::sample_stride], [values.min(), values.max()])
    log = ratings.log
    summary = BlockSummary(
        event_count=len(log),
        max_event_value=float(log.rows.value.max(initial=0)),
        value_sample=values,
        order_columns=[name for name in _ORDER_COLUMNS if name in log.details],
        has_repeats=log.has_repeats,
        time_error=ratings.reading.time_error,
    )
    return replace(ratings, log=replace(log)), summary  # The copy drops cached views, which would enlarge the pickle.


def _build_block_ratings(rows: pl.DataFrame, options: ReadOptions) -> Ratings:
    """Parse the rows. The scale and the meaning of null tokens depend on all blocks, and are decided elsewhere."""

    def locate_row(row: int) -> str:
        return f"{SOURCE_NAME}, at user {rows['user'][row]} and item {rows['item'][row]}"

    table = Table(SOURCE_NAME, {}, locate_row, scale=Scale(0, 1), has_null_markers=False)
    return build_ratings(table.add_columns(rows), options, allow_empty=True)


def _check_repeated_pairs(rows: pl.DataFrame, ratings: Ratings, options: ReadOptions) -> None:
    """Raise an error if the rating that is kept for a repeated pair depends on the row order, which Spark lacks."""
    if not any(name in rows for name in _ORDER_COLUMNS):
        pair = rows.filter(rows.select("user", "item").is_duplicated()).row(0, named=True)
        raise DataError(
            f"{SOURCE_NAME} has more than one rating of item {pair['item']} by user {pair['user']}. Rows have no order "
            "in Spark, so add a time column or drop the repeats."
        )
    # Of ratings with equal times the last row is kept, so the two sort orders keep the lowest and the highest.
    lowest = _build_block_ratings(rows.sort("rating", descending=True), options)
    highest = _build_block_ratings(rows.sort("rating"), options)
    ambiguous_entries = np.flatnonzero(lowest.rows.value != highest.rows.value)
    if len(ambiguous_entries):
        pair = ratings.to_frame().row(ambiguous_entries[0], named=True)
        raise DataError(
            f"{SOURCE_NAME} has different ratings of item {pair['item']} by user {pair['user']} at one time. Keep one."
        )
