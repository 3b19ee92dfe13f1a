"""`RawTable`: rows of text cells whose header and column roles are still unknown.

The predicates at the end classify cells and rows, so that schema inference can locate the table in a file.
"""

import re
import unicodedata
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self

import polars as pl

from mdistance.data.ids import NULL_TOKENS

HEAD_ROW_COUNT = 200
"""The rows that inference samples: enough to get past any title, and few enough to try every separator on."""
COMMENT_PREFIXES = ("#", "%", "//", "```")

_NUMBER_PATTERN = re.compile(r"[-+−]?(\d++[.,]?\d*+|\.\d++)(e[-+]?\d++)?", re.IGNORECASE)
_UNSPLIT_ROW_PATTERN = re.compile(r"[^\s,;|:]+([,;|\t ]|::)[^\s,;|:]*\d([,;|\t ]|::)[-\d.,]+")
"""A user, an item and a rating in one cell, as in a row that has a different separator from the rest of the file."""


class Row(NamedTuple):
    line: int
    """The 1-based number of the line on which the row starts, or of the row in a sheet."""
    cells: list[str]

    @property
    def non_empty_cells(self) -> list[str]:
        return list(filter(None, self.cells))

    def get_cell(self, column: int) -> str:
        """Return the cell at index `column`, or "" if the row is shorter."""
        return self.cells[column] if column < len(self.cells) else ""


class IdType:
    """Marks a column of ids in `RowSchema.column_types`. It may be returned as integers, strings or categories."""


class RowSchema(NamedTuple):
    """The expected number of fields in a row, and the columns to read."""

    width: int
    min_width: int
    """A row with fewer fields is an error, unless it is blank or a comment."""
    column_types: Mapping[int, type]
    """`str`, `int`, `float` or `IdType` by column index. A block has numbers only if their conversion is lossless."""


RowReader = Callable[[int, RowSchema], Iterator[pl.DataFrame]]
"""Yields blocks of rows, from a line number on. The columns are `line`, which is null for a comment row, and those of
`RowSchema.column_types`, named by their index."""
CellReader = Callable[[int], Iterator[pl.DataFrame]]
"""Yields blocks with a row for each cell, from a line number on. The columns are `line`, `opens` (whether the cell is
the first of its row) and `cell`."""


@dataclass
class RawTable:
    """A delimited file or a sheet. A file is a stream, so call only one of `read_rows` and `read_cells`, once."""

    name: str
    unit: str
    """What messages call a row: "line" or "row"."""
    head: list[Row]
    """Up to `HEAD_ROW_COUNT` rows, with surrounding whitespace stripped from their cells."""
    read_rows: RowReader
    read_cells: CellReader
    separator: str | None = None
    facts: dict[str, str] = field(default_factory=dict)
    """Entries for `LoadReport.facts`."""

    def format_location(self, line: int) -> str:
        return f"{self.name}, {self.unit} {line}"

    def with_constant_columns(self, constants: Mapping[str, str | None], header: Row | None, width: int) -> Self:
        """Return a copy that has a column for each name and value in `constants`, after its own `width` columns."""

        def extend_row(row: Row) -> Row:
            if len(row.non_empty_cells) <= 1:
                return row
            extra_cells = list(constants) if row is header else [value or "" for value in constants.values()]
            return Row(row.line, [*map(row.get_cell, range(width)), *extra_cells])

        def read_rows(first_line: int, schema: RowSchema) -> Iterator[pl.DataFrame]:
            stored_types = {index: column_type for index, column_type in schema.column_types.items() if index < width}
            literals = {str(index): pl.lit(value, pl.String) for index, value in enumerate(constants.values(), width)}
            blocks = self.read_rows(first_line, RowSchema(width, min(schema.min_width, width), stored_types))
            return (block.with_columns(**literals) for block in blocks)

        return replace(self, head=list(map(extend_row, self.head)), read_rows=read_rows)


def is_number(cell: str) -> bool:
    """Return whether `cell` is a number, with a decimal point or a decimal comma."""
    return _NUMBER_PATTERN.fullmatch(cell) is not None


def parse_number(cell: str) -> float:
    """Parse a `cell` for which `is_number` is true."""
    return float(unicodedata.normalize("NFKC", cell).replace(",", ".").replace("−", "-"))


def is_rating_like(cell: str) -> bool:
    """Return whether `cell` is a null token or starts like a number.

    A mistyped number such as `4O` counts, so that its row is reported as an error and not skipped as a header.
    """
    return cell.lower() in NULL_TOKENS or re.match(r"[-+−.]*\d", cell) is not None


def is_comment_row(non_empty_cells: list[str]) -> bool:
    """Return whether a row that lacks the table's width is a comment or a title, as opposed to a malformed row."""
    text = non_empty_cells[0]
    if text.startswith(COMMENT_PREFIXES):
        return True
    if len(non_empty_cells) > 1 or is_number(text) or _UNSPLIT_ROW_PATTERN.fullmatch(text):
        return False
    return " " in text or not any(map(str.isdigit, text))
