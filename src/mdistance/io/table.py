"""`Table`: the result of every reader, with a column for each role such as user, item or rating."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Self

import numpy as np
import polars as pl

from mdistance.data.catalog import Catalog
from mdistance.data.encoding import EncodedIds, encode_ids
from mdistance.data.event_types import EventTypeWeights
from mdistance.data.ids import (
    ID_TOO_LONG_MESSAGE,
    MAX_EXACT_FLOAT,
    MAX_ID_LENGTH,
    Id,
    RowLocator,
    replace_null_tokens,
    strip_decimal_zeros,
)
from mdistance.data.ratings import LoadReport
from mdistance.data.scale import Scale
from mdistance.errors import DataError, quote_value
from mdistance.io.options import FORMULA_PREFIX_PATTERN

ColumnLoader = Callable[[], pl.Series]
EMPTY_RATINGS_FRAME = pl.DataFrame(schema={"user": pl.Int64, "item": pl.Int64, "rating": pl.Float64})

_SCIENTIFIC_NOTATION_PATTERN = r"^\d[.,](\d+E|\d{6,}e)\+\d\d$"
_SPREADSHEET_ERRORS = ["#REF!", "#VALUE!", "#NAME?", "#DIV/0!", "#NUM!", "#NULL!"]
_SPREADSHEET_SIGNIFICANT_DIGITS = 15
_ROUNDED_ID_MESSAGE = "was rounded by a spreadsheet, which can merge ids. Save the column as text."


@dataclass
class Table:
    """Unparsed columns by role, and what is known about their source."""

    name: str
    columns: dict[str, ColumnLoader]
    """Call each loader once. Loading on demand keeps the columns of a large file from being in memory together."""
    locate_row: RowLocator
    """Formats a row index for an error message, such as "ratings.csv, line 7"."""
    report: LoadReport = field(default_factory=LoadReport)
    titles: Mapping[Id, str] = field(default_factory=dict)
    catalog: Catalog | None = field(default=None, kw_only=True)
    column_names: dict[str, str] = field(default_factory=dict)
    """The header's name for each role. Empty if there is no header."""
    header: Sequence[str] = field(default=(), kw_only=True)
    """The names of all columns of the source, including those without a role."""
    typed_column_names: Sequence[str] = field(default=(), kw_only=True)
    """The columns whose dtype a Parquet or Arrow file declares."""
    id_dtypes: dict[str, pl.DataType] = field(default_factory=dict, kw_only=True)
    """The dtype in the source of each column that `encode_ids` has loaded."""
    is_untyped_text: bool = False
    """Whether numbers arrive as text that a spreadsheet may have reformatted, so that the id `12.0` means `12`."""
    separator: str | None = None
    """The field separator, if the source is delimited text."""
    is_positional: bool = False
    """Whether the rating column was assumed from its position, with no header or option to confirm it."""
    zeros_are_ratings: bool = False
    """Whether a rating of 0 is certainly not a code for "not rated", as in a sparse matrix."""
    has_null_markers: bool = True
    """Whether a token such as `NULL` may stand for a missing id."""
    is_validated: bool = False
    """Whether the events were parsed before: times are in seconds, and ids and ratings need no checks."""

    # Set only for a store or on Spark, where the ratings have been validated already.
    scale: Scale | None = None
    scale_declared: bool = False
    implicit: bool = False
    event_weights: EventTypeWeights = field(default_factory=EventTypeWeights)

    def add_columns(self, frame: pl.DataFrame) -> Self:
        """Add or replace a column for each column of `frame`, whose names are roles."""
        for column in frame:
            self.columns[column.name] = partial(pl.Series.alias, column, column.name)
        return self

    def load_column(self, role: str) -> pl.Series:
        """Return the column of `role`, and keep it in memory so that it can be loaded again."""
        column = self.columns[role]()
        self.add_columns(column.to_frame(role))
        return column

    def gather_rows(self, rows: pl.Series) -> None:
        """Replace the rows by those with the indices `rows`, which may repeat."""
        locate_original_row = self.locate_row
        self.locate_row = lambda row: locate_original_row(rows[row])
        self.columns = {role: partial(_load_gathered, load, rows) for role, load in self.columns.items()}

    def filter_rows(self, mask: pl.Series) -> None:
        """Keep the rows where `mask` is true. `locate_row` still refers to their locations in the source."""
        locate_original_row = self.locate_row
        original_rows = mask.arg_true()
        self.locate_row = lambda row: locate_original_row(original_rows[row])
        self.columns = {role: partial(_load_filtered, load, mask) for role, load in self.columns.items()}

    def set_header(self, index_by_role: Mapping[str, int], header: Sequence[str] | None) -> Self:
        self.column_names = {role: header[index] for role, index in index_by_role.items()} if header else {}
        self.header = header or ()
        return self

    def encode_ids(self, role: str, allow_missing: bool = False) -> EncodedIds:
        """Remove the column of `role`, and return its distinct labels and each row's index among them."""
        column = self.columns.pop(role)()
        self.id_dtypes[role] = column.dtype
        labels, indices = encode_ids(
            column,
            lambda row: f"{self.locate_row(row)}, {role}",
            self.normalize_id_text,
            allow_missing,
            parameter=role,
        )
        if not self.is_validated:
            for problem, is_invalid in self._iter_id_checks(labels, role):
                if is_invalid.any():
                    index = is_invalid.arg_true()[0]
                    location = self.locate_row(int(np.argmax(indices == index)))
                    raise DataError(f"{location}: the {role} {quote_value(labels[index])} {problem}", parameter=role)
        return labels, indices

    def normalize_id_text(self, text: pl.Series) -> pl.Series:
        """Undo what the source's format did to ids: null tokens, formula escapes and decimal zeros."""
        if self.has_null_markers:
            text = replace_null_tokens(text)
        if self.separator:
            text = text.str.replace(f"^'({FORMULA_PREFIX_PATTERN})", "$1")
        return strip_decimal_zeros(text) if self.is_untyped_text else text

    def _iter_id_checks(self, labels: pl.Series, role: str) -> Iterator[tuple[str, pl.Series]]:
        """Yield the end of an error message, and the mask of the `labels` that it applies to."""
        if self.report.facts.get("format") == "workbook":
            yield _ROUNDED_ID_MESSAGE, _mark_rounded_ids(labels.cast(pl.String))
        if labels.dtype != pl.String:
            return
        yield ID_TOO_LONG_MESSAGE, labels.str.len_chars() > MAX_ID_LENGTH
        if self.is_untyped_text and role != "basket":
            yield _ROUNDED_ID_MESSAGE, labels.str.contains(_SCIENTIFIC_NOTATION_PATTERN)
            yield "is a spreadsheet's error. Correct its formula.", labels.is_in(_SPREADSHEET_ERRORS)
        if self.separator and role != "basket":
            spans_rows = labels.str.contains(r"[\r\n]") & (labels.str.count_matches(self.separator, literal=True) > 1)
            yield "runs over several rows. A quote is left open: close it or remove it.", spans_rows


def _mark_rounded_ids(labels: pl.Series) -> pl.Series:
    """Return a mask of the integer ids of over 15 digits, if a spreadsheet appears to have stored them as numbers.

    Such ids are all exactly representable as floats, or all end in 0. Ids stored as text have arbitrary last digits.
    """
    is_long = labels.str.contains(rf"^[1-9]\d{{{_SPREADSHEET_SIGNIFICANT_DIGITS},{MAX_ID_LENGTH // 4}}}$")
    numbers = list(map(int, labels.filter(is_long)))
    exceeds_float_precision = any(number >= MAX_EXACT_FLOAT for number in numbers)
    are_floats = exceeds_float_precision and all(float(number) == number for number in numbers)
    are_truncated = len(numbers) > 2 and all(number % 10 == 0 for number in numbers)
    return is_long & (are_floats or are_truncated)


def _load_filtered(load: ColumnLoader, mask: pl.Series) -> pl.Series:
    return load().filter(mask)


def _load_gathered(load: ColumnLoader, rows: pl.Series) -> pl.Series:
    return load().gather(rows)
