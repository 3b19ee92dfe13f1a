"""Predicates that infer the type of a column from a sample of its cells, as text.

Unless its docstring says otherwise, a predicate ignores missing values, and is false if there is no other value.
"""

import re
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from mdistance.data.cell_parsing import FALSE_TOKENS, MISSING_VALUE_MARKERS, TRUE_TOKENS
from mdistance.io.raw_table import is_number, parse_number

Cells = Sequence[str]

MAX_STAR_RATING = 10
"""Columns whose values never exceed this are more likely to be ratings than ids."""

CLOCK_PATTERN = (
    r"(?:1899-12-3[01] )?(?P<hour>[012]?\d):(?P<minute>[0-5]\d)(?::(?P<second>[0-5]\d(?:\.\d+)?))?"
    r"\s?(?:(?P<half>[AaPp])\.?[Mm]\.?)?"
)
"""A time of day. A spreadsheet stores one as a time on its day 0."""
_ABSENT_FLAGS = r"|0|0\.0|false|f|no|n|\?"
ABSENT_FLAG_PATTERN = rf"(?i)^({_ABSENT_FLAGS})$"
FLAG_PATTERN = rf"(?i)^({_ABSENT_FLAGS}|1|1\.0|true|t|yes|y|x)$"
"""A cell of a one-hot table, which says whether a basket has an item."""

_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_DATE = re.compile(
    rf"""(?:
        (?:19|20)\d\d [-/.年] \d\d? [-/.月] \d\d? 日?    # 2024-01-31
        | \d\d? ([-/]) \d\d? \1 (?:19|20)?\d\d          # 31/01/24
        | \d\d? \. \d\d? \. (?:19|20)\d\d               # 31.01.2024
        | \d\d? [- ] {_MONTH} [- ,]+ \d{{2,4}}          # 31 Jan 2024
        | {_MONTH} [ ] \d\d? ,? [ ] \d{{4}}             # Jan 31, 2024
    ) (?:[T, ]+ \d\d?:\d\d .*)?""",
    re.IGNORECASE | re.VERBOSE,
)
_MIN_EPOCH_SECONDS = 6e8  # 1989
_MAX_EPOCH_SECONDS = 2.2e9  # 2039
_EPOCH_UNITS_PER_SECOND = (1, 10**3, 10**6, 10**9)
_MIN_EVIDENCE_ROWS = 3


class HeadSample(NamedTuple):
    """The header and the first rows of a table."""

    location: str
    """The start of an error message about the table."""
    header: Sequence[str] | None
    width: int
    get_cells: Callable[[int], Cells]
    """Returns the sampled cells of a column index, with "" for an empty cell."""


def _test_all_values(cells: Iterable[str], predicate: Callable[[str], object]) -> bool:
    values = (cell for cell in cells if cell.lower() not in MISSING_VALUE_MARKERS)
    first_value = next(values, None)  # It usually decides, which saves building the set.
    return first_value is not None and bool(predicate(first_value)) and all(map(predicate, set(values)))


def match_all_cells(cells: Cells, pattern: str) -> bool:
    return _test_all_values(cells, re.compile(pattern).fullmatch)


def is_date_column(cells: Cells) -> bool:
    return _test_all_values(cells, _DATE.fullmatch)


def is_clock_column(cells: Cells) -> bool:
    return match_all_cells(cells, CLOCK_PATTERN)


def is_day_column(cells: Cells) -> bool:
    """Return whether all values are dates without a time of day, or at midnight without a zone."""
    if match_all_cells(cells, r"(19|20)\d\d[01]\d[0-3]\d|[2-7]\d{4}(\.0+)?"):  # YYYYMMDD, or a serial date.
        return True
    return is_date_column(cells) and match_all_cells(cells, r"[^:]*([T ]00:00(:00(\.0+)?)?)?")


def is_empty_column(cells: Cells) -> bool:
    """Return whether all cells are missing values. This is true if there are no cells."""
    return all(cell.lower() in MISSING_VALUE_MARKERS for cell in cells)


def is_constant_column(cells: Cells) -> bool:
    """Return whether all cells, including the missing ones, are equal, with enough rows to show it."""
    return len(cells) >= _MIN_EVIDENCE_ROWS and len(set(cells)) == 1


def is_epoch_column(cells: Cells) -> bool:
    """Return whether all values are plausible Unix times in seconds, milliseconds, microseconds or nanoseconds."""
    return _test_all_values(cells, _is_epoch_time)


def _is_epoch_time(cell: str) -> bool:
    if not is_number(cell):
        return False
    number = parse_number(cell)
    return any(_MIN_EPOCH_SECONDS < number / units < _MAX_EPOCH_SECONDS for units in _EPOCH_UNITS_PER_SECOND)


def is_numeric_column(cells: Cells) -> bool:
    return _test_all_values(cells, is_number)


def has_only_small_numbers(cells: Iterable[str], max_magnitude: float = MAX_STAR_RATING) -> bool:
    return _test_all_values(cells, lambda cell: is_number(cell) and abs(parse_number(cell)) <= max_magnitude)


def is_label_column(cells: Cells) -> bool:
    """Return whether all values are numbers or Boolean tokens."""
    return _test_all_values(cells, lambda cell: is_number(cell) or cell.lower() in TRUE_TOKENS + FALSE_TOKENS)


def is_text_column(cells: Cells) -> bool:
    """Return whether more than half of all cells are neither empty nor numbers."""
    text_count = sum(bool(cell) and not is_number(cell) for cell in cells)
    return 2 * text_count > len(cells)


def is_row_number_column(cells: Cells) -> bool:
    """Return whether all cells are consecutive integers from 0 or from 1."""
    if len(cells) < _MIN_EVIDENCE_ROWS:
        return False
    return any(all(cell == str(number) for number, cell in enumerate(cells, start)) for start in (0, 1))


def is_determined_by(cells: Cells, keys: Cells) -> bool:
    """Return whether `cells` are a non-constant function of `keys`, with enough repeated keys to show it."""
    key_count = len(set(keys))
    if len(keys) - key_count < _MIN_EVIDENCE_ROWS or len(set(cells)) <= 1:
        return False
    return len(set(zip(keys, cells, strict=True))) == key_count
