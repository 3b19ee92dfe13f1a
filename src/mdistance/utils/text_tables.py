"""Formats a frame as an aligned, Markdown or LaTeX table. Each format escapes users' text."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING, Any

from mdistance.sanitizing import escape_control_characters

if TYPE_CHECKING:
    import polars as pl

_DEFAULT_DECIMALS = 4
_DECIMALS_BY_COLUMN = {"seconds": 3, "prediction": 2, "rating": None, "radius": None, "shrinkage": None, "novelty": 2}
"""None prints a value without trailing zeros."""
_LATEX_ESCAPES = str.maketrans(
    {character: rf"\{character}" for character in "&%$#_{}"}
    # After a row terminator, LaTeX would read the first three as its arguments.
    | {character: f"{{{character}}}" for character in "[]*`"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}"}
)
LATEX_END = "\\bottomrule\n\\end{tabular}\n"


def _format_cell(value: Any, decimals: int | None) -> str:
    if isinstance(value, float):
        return f"{value:g}" if decimals is None else f"{value:.{decimals}f}"
    return "" if value is None else escape_control_characters(str(value))


def _format_column(column: pl.Series) -> list[str]:
    """Return the header cell, and then a cell for each value."""
    decimals = _DECIMALS_BY_COLUMN.get(column.name, _DEFAULT_DECIMALS)
    return [escape_control_characters(column.name), *(_format_cell(value, decimals) for value in column.to_list())]


def _format_rows(frame: pl.DataFrame) -> list[tuple[str, ...]]:
    return list(zip(*map(_format_column, frame), strict=True))


def _align_column(column: pl.Series) -> list[str]:
    """Return the header, a rule and the values, padded to one display width. Numbers are aligned right."""
    from rich.cells import cell_len

    cells = _format_column(column)
    widths = [len(cell) if cell.isascii() else cell_len(cell) for cell in cells]
    max_width = max(widths)
    if column.dtype.is_numeric():
        padded = [" " * (max_width - width) + cell for cell, width in zip(cells, widths, strict=True)]
    else:
        padded = [cell + " " * (max_width - width) for cell, width in zip(cells, widths, strict=True)]
    return [padded[0], "-" * max_width, *padded[1:]]


def format_aligned_table(frame: pl.DataFrame) -> str:
    """Return a table for a terminal. Cells are never truncated or wrapped, so they can be searched and copied."""
    return "".join("  ".join(row).rstrip() + "\n" for row in zip(*map(_align_column, frame), strict=True))


def escape_markdown(text: str) -> str:
    """Escape Markdown's special characters. An underscore inside a word is not one."""
    return re.sub(r"[\\`*\[\]<>|&~$]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", text)


def escape_latex(text: str) -> str:
    return text.translate(_LATEX_ESCAPES)


def format_markdown_table(frame: pl.DataFrame, with_header: bool) -> str:
    header, *rows = (f"| {' | '.join(map(escape_markdown, row))} |\n" for row in _format_rows(frame))
    rule = "|" + "".join("---:|" if column.dtype.is_numeric() else "---|" for column in frame) + "\n"
    return "".join([header, rule, *rows] if with_header else rows)


def format_latex_table(frame: pl.DataFrame, with_header: bool) -> str:
    """Return rows for the booktabs package. The caller writes `LATEX_END` after the last rows."""
    header, *rows = (" & ".join(map(escape_latex, row)) + " \\\\\n" for row in _format_rows(frame))
    alignments = "".join("r" if column.dtype.is_numeric() else "l" for column in frame)
    opening = f"\\begin{{tabular}}{{{alignments}}}\n\\toprule\n{header}\\midrule\n"
    return "".join([opening, *rows] if with_header else rows)
