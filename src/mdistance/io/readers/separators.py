"""Selects the separator of delimited text: the one that splits the header, or else the first row of the table."""

from collections import Counter
from collections.abc import Mapping
from typing import NamedTuple

from mdistance.errors import SettingError, quote_value
from mdistance.io.options import ReadOptions
from mdistance.io.raw_table import Row, is_number
from mdistance.io.schema.column_names import Roles
from mdistance.io.schema.header_detection import count_named_roles, is_commented_out
from mdistance.messages import Option

SEPARATOR_NAMES = {"\t": "tab", "::": "::", ";": "semicolon", "|": "|", ",": "comma", " ": "spaces"}
"""In order of preference: a character that is rare in ids and in prose is more likely to be the separator."""
_SEPARATORS_BY_ALIAS = {name: separator for separator, name in SEPARATOR_NAMES.items()} | {
    r"\t": "\t",
    "pipe": "|",
    "space": " ",
}
_SPACES = " "
_HEADER_SEARCH_ROWS = 20
"""The table must start within this many non-empty rows of the top for its first row to count as evidence."""


class _SeparatorScore(NamedTuple):
    """The evidence for a separator, from the strongest to the weakest. Scores are compared as tuples."""

    has_named_header: bool
    splits_first_row: bool
    has_first_row_width: bool
    splits_most_rows: bool
    has_rating_cell: bool
    has_consistent_width: bool


def parse_separator(value: object) -> str:
    """Convert the option `separator` to the text between two fields."""
    separator = _SEPARATORS_BY_ALIAS.get(str(value).lower(), str(value))
    is_character = len(separator) == 1 and separator.isascii() and not separator.isalnum()
    if separator in SEPARATOR_NAMES or (is_character and separator not in '"\\\r\n\0+-.'):
        return separator
    raise SettingError(
        Option("separator", is_subject=True),
        f" must be tab, spaces, :: or one ASCII character that is no quote or part of a number, such as ';'. "
        f"Got {quote_value(value)}.",
        parameter="separator",
    )


def select_table_separator(heads: Mapping[str, list[Row]], roles: Roles, options: ReadOptions) -> str:
    """Return the best key of `heads`, which has the first rows as each candidate splits them. The first wins a tie."""
    rows_by_separator = {separator: [row for row in head if any(row.cells)] for separator, head in heads.items()}
    starts = {separator: _list_table_starts(rows, separator) for separator, rows in rows_by_separator.items()}
    # Spaces split every title too, so they are no evidence of where the table starts.
    first_lines = [rows[0].line for separator, rows in starts.items() if rows and separator != _SPACES]
    first_line = min(first_lines, default=float("inf"))

    def compute_score(separator: str) -> _SeparatorScore:
        rows = _sample_data_rows(rows_by_separator[separator])
        split_rows = [row for row in rows if len(row.cells) > 1]
        width_counts = Counter(len(row.cells) for row in split_rows)
        modal_width = max(width_counts, key=lambda width: (width_counts[width], width), default=1)

        first_rows = [row for row in starts[separator] if row.line <= first_line]
        headers = first_rows if separator == _SPACES else starts[separator]
        splits_most_rows = 2 * len(split_rows) >= len(rows) > 0
        expects_rating_cell = splits_most_rows and "rating" in roles and modal_width > 2
        return _SeparatorScore(
            has_named_header=any(count_named_roles(row, roles, options) > 1 for row in headers),
            splits_first_row=bool(first_rows),
            has_first_row_width=any(len(row.cells) == modal_width for row in first_rows),
            splits_most_rows=splits_most_rows,
            has_rating_cell=expects_rating_cell and any(is_number(cell) for row in split_rows for cell in row.cells),
            has_consistent_width=2 * width_counts[modal_width] >= len(rows),
        )

    return max(heads, key=compute_score) if len(heads) > 1 else next(iter(heads))


def select_list_separator(heads: Mapping[str, list[Row]], has_user_cell: bool) -> str:
    """Like `select_table_separator`, for rows of any length. Without a user's cell, most rows may have one cell."""

    def splits_enough_rows(separator: str) -> bool:
        rows = _sample_data_rows([row for row in heads[separator] if any(row.cells)])
        split_count = sum(len(row.non_empty_cells) > 1 for row in rows)
        return split_count > 0 and (2 if has_user_cell else 10) * split_count >= len(rows)

    return max(heads, key=splits_enough_rows)


def _list_table_starts(rows: list[Row], separator: str) -> list[Row]:
    """Return those of the first non-empty `rows` that can start a table: the next row and most later ones fit them.

    A row may omit its last cells, or have one more for a row name or a trailing separator. Not so with spaces, which
    split any prose into rows of about the same width.
    """
    widths = [(len(row.cells), is_commented_out(row)) for row in rows]
    starts = []
    for index, (width, is_comment) in enumerate(widths[:_HEADER_SEARCH_ROWS]):
        if width < 2 or is_comment:
            continue
        allowed_widths = range(width, width + 1) if separator == _SPACES else range(2, width + 2)
        # A row that starts like a comment is data if it fits, such as the order "#1001".
        fits = [
            later_width in allowed_widths
            for later_width, is_later_comment in widths[index + 1 :]
            if later_width == width or not is_later_comment
        ]
        if fits and fits[0] and 2 * sum(fits) >= len(fits):
            starts.append(rows[index])
    return starts


def _sample_data_rows(rows: list[Row]) -> list[Row]:
    """Return the second half of the non-empty `rows`, without comments. The first half may include titles."""
    second_half = rows[len(rows) // 2 :]
    data_rows = [row for row in rows if not is_commented_out(row)]
    return data_rows[len(data_rows) // 2 :] if len(data_rows) > 1 else second_half
