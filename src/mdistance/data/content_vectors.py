"""The content vectors of a catalogue's rows, whose dot products are the items' attribute similarities.

A feature is a value, a word or a numeric knot that at least two items have. Its weight is the inverse document
frequency, ln((items + 1) / items that have it). Each vector has an L2 norm of 1.
"""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import polars as pl

from mdistance.data.attribute_types import is_code_name
from mdistance.utils.arrays import BoolArray, Float64Array, SparseRows, build_csr

_MAX_INTERVAL_COUNT = 10
"""The knots of a numeric attribute, such as a price, are the quantiles that divide it into this many intervals."""
_MIN_VALUES_PER_INTERVAL = 3
_MAX_CATEGORY_COUNT = 20
"""A numeric attribute with this few distinct values, which repeat, has a knot at each repeated value."""
_MAX_MEAN_WORDS_PER_CATEGORY = 6
"""A text attribute with more words in a cell, on average, is free text. It is split into words, as the title is."""
_ENTRY_SCHEMA = {"row": pl.UInt32, "feature": pl.UInt32, "weight": pl.Float64}


@dataclass(frozen=True)
class _Tokenizer:
    """Converts the cells of one attribute to weighted tokens."""

    is_free_text: bool = False
    knots: Float64Array | None = None
    """If set, a number is shared between the two knots around it by distance, so near numbers have similar vectors."""
    sorted_numbers: Float64Array | None = None
    """If set, a number's token is its quantile among these."""

    @classmethod
    def from_column(cls, column: pl.Series, interpolates_numbers: bool) -> _Tokenizer:
        if column.dtype == pl.String:
            is_title = column.name == "title"
            mean_word_count: Any = 0 if is_title else column.str.count_matches(r"\w+").mean() or 0
            return cls(is_free_text=is_title or mean_word_count > _MAX_MEAN_WORDS_PER_CATEGORY)
        is_code = column.dtype == pl.Int64 and is_code_name(column.name)
        if is_code or not (column.dtype.is_numeric() or column.dtype.is_temporal()):
            return cls()
        numbers = _to_floats(column.drop_nulls())
        values, counts = np.unique(numbers, return_counts=True)
        distinct_count = len(values)
        if not interpolates_numbers and distinct_count > _MAX_CATEGORY_COUNT:
            return cls(sorted_numbers=np.sort(numbers))
        if not interpolates_numbers or distinct_count < 2:
            return cls()
        if distinct_count <= min(_MAX_CATEGORY_COUNT, len(numbers) / 2):
            return cls(knots=np.union1d(values[counts > 1], values[[0, -1]]))
        interval_count = min(max(distinct_count // _MIN_VALUES_PER_INTERVAL, 1), _MAX_INTERVAL_COUNT)
        quantiles = np.quantile(numbers, np.linspace(0, 1, interval_count + 1))
        return cls(knots=np.unique(quantiles))

    def tokenize_column(self, column: pl.Series) -> pl.DataFrame:
        """Return the columns row, value and share. The shares of one number add up to 1."""
        if self.is_free_text:
            column = column.str.to_lowercase().str.extract_all(r"\w+")
        entries = list_cell_values(column)
        if self.sorted_numbers is not None:
            ranks = self.sorted_numbers.searchsorted(_to_floats(entries["value"])) + 1
            entries = entries.with_columns(value=ranks * _MAX_INTERVAL_COUNT // (len(self.sorted_numbers) + 1))
        if self.knots is None:
            return entries.with_columns(share=pl.lit(1.0))
        positions = np.interp(_to_floats(entries["value"]), self.knots, np.arange(len(self.knots)))
        lower_knots = positions.astype(np.int64)
        upper_shares = positions - lower_knots
        tokens = {
            "row": np.tile(entries["row"].to_numpy(), 2),
            "value": np.concatenate([lower_knots, lower_knots + 1]),
            "share": np.concatenate([1 - upper_shares, upper_shares]),
        }
        return pl.DataFrame(tokens).filter(pl.col("share") > 0)


@dataclass(frozen=True)
class ContentVectors:
    rows: SparseRows
    """Packed, with a row for each item of the catalogue."""
    feature_count: int
    _encoders: dict[str, tuple[_Tokenizer, pl.DataFrame]]
    """For each attribute, its tokenizer and its vocabulary: the columns value, feature and idf."""
    _is_knot: BoolArray
    """Whether each feature is a knot of a numeric attribute."""
    category_version: object = field(default_factory=object)
    """Shared by versions that have the same rows and differ only in numbers, as after a stock or price update."""

    @classmethod
    def from_attributes(cls, attributes: pl.DataFrame, item_count: int, interpolates_numbers: bool) -> ContentVectors:
        encoders = {}
        blocks = []
        feature_count = 0
        for column in attributes:
            tokenizer = _Tokenizer.from_column(column, interpolates_numbers)
            tokens = tokenizer.tokenize_column(column)
            totals = tokens.group_by("value", maintain_order=True).agg(pl.len(), pl.col("share").sum())
            idf = ((item_count + 1) / pl.col("share").clip(lower_bound=1)).log()
            vocabulary = totals.filter(pl.col("len") > 1).sort("value").select("value", idf=idf)
            vocabulary = vocabulary.with_row_index("feature", feature_count)
            feature_count += len(vocabulary)
            encoders[column.name] = tokenizer, vocabulary
            blocks.append(_look_up_features(tokens, vocabulary))
        is_knot = np.repeat(
            np.array([tokenizer.knots is not None for tokenizer, _ in encoders.values()], bool),
            np.array([len(vocabulary) for _, vocabulary in encoders.values()], np.int64),
        )
        return cls(_build_unit_vectors(blocks, item_count), feature_count, encoders, is_knot)

    def encode_rows(self, frame: pl.DataFrame) -> SparseRows:
        """Return the vectors of the rows of `frame` in the existing features. Other values are ignored."""
        blocks = [
            _look_up_features(tokenizer.tokenize_column(frame[name]), vocabulary)
            for name, (tokenizer, vocabulary) in self._encoders.items()
        ]
        return _build_unit_vectors(blocks, len(frame))

    def splice_rows(self, edits: list[tuple[int, int, int | None]], new_rows: SparseRows) -> ContentVectors:
        """Apply sorted `edits`: each replaces the rows from a start to a stop by one of `new_rows`, or by none."""
        rows = self.rows
        has_same_categories = all(
            stop > start
            and new_row is not None
            and self._list_categories(rows, start) == self._list_categories(new_rows, new_row)
            for start, stop, new_row in edits
        )
        ranges = []
        next_row = 0
        for start, stop, new_row in edits:
            ranges.append((rows, next_row, start))
            if new_row is not None:
                ranges.append((new_rows, new_row, new_row + 1))
            next_row = stop
        ranges.append((rows, next_row, len(rows.start)))
        parts = []
        for source, start, stop in ranges:
            entries = slice(source.start[start], source.stop[stop - 1]) if stop > start else slice(0)
            lengths = source.stop[start:stop] - source.start[start:stop]
            parts.append((lengths, source.index[entries], source.value[entries]))
        rows = build_csr(*map(np.concatenate, zip(*parts, strict=True)))
        return replace(self, rows=rows, category_version=self.category_version if has_same_categories else object())

    def _list_categories(self, rows: SparseRows, row: int) -> list[int]:
        features, _ = rows.get_row(row)
        return [feature for feature in features.tolist() if not self._is_knot[feature]]


def list_cell_values(column: pl.Series) -> pl.DataFrame:
    """Return the columns row and value, for each distinct value in each cell."""
    entries = column.to_frame("value").with_row_index("row")
    if column.dtype == pl.List:
        entries = entries.explode("value").unique(maintain_order=True)
    return entries.drop_nulls()


def _to_floats(column: pl.Series) -> Float64Array:
    return column.to_physical().cast(pl.Float64).to_numpy()


def _look_up_features(tokens: pl.DataFrame, vocabulary: pl.DataFrame) -> pl.DataFrame:
    entries = tokens.join(vocabulary, "value")
    return entries.select("row", "feature", weight=pl.col("idf") * pl.col("share").sqrt())


def _build_unit_vectors(blocks: list[pl.DataFrame], row_count: int) -> SparseRows:
    entries = pl.concat([pl.DataFrame(schema=_ENTRY_SCHEMA), *blocks]).sort("row", "feature")
    rows = entries["row"].to_numpy(writable=True)
    weights = entries["weight"].to_numpy(writable=True)
    weights /= np.sqrt(np.bincount(rows, weights**2)[rows])
    return build_csr(np.bincount(rows, minlength=row_count), entries["feature"].to_numpy(writable=True), weights)
