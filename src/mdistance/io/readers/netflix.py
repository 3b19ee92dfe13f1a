"""The reader of the Netflix Prize format, where a line `544:` names the item of the `user,rating,date` lines below."""

import re
from bisect import bisect
from collections.abc import Iterable

import polars as pl

from mdistance.data.ratings import LoadReport
from mdistance.errors import DataError, quote_value
from mdistance.io.options import ReadOptions
from mdistance.io.raw_table import RowSchema
from mdistance.io.readers.line_reader import LineReader
from mdistance.io.schema.long_layout import cast_integer_ids, concat_blocks
from mdistance.io.schema.number_parsing import parse_numbers
from mdistance.io.table import Table

FILE_NAME_PATTERN = re.compile(r"mv_\d+\.txt|combined_data_\d+\.txt", re.IGNORECASE)

_ROW_SCHEMA = RowSchema(width=3, min_width=1, column_types=dict.fromkeys(range(3), str))


def is_netflix_layout(text: str) -> bool:
    """Return whether `text` starts with an item heading."""
    return re.match(r"\s*\d+: *[\r\n]", text) is not None


def read_netflix_table(name: str, files: Iterable[LineReader], options: ReadOptions) -> Table:
    """Read `files` into one table. Each must start with an item heading."""
    from mdistance.io.readers.tokenizer import iter_row_blocks  # Imports Numba, which only text formats need.

    report = LoadReport({"format": "Netflix Prize blocks"})
    blocks = []
    file_names = []
    file_start_rows = []
    row_count = 0
    for reader in files:
        if not is_netflix_layout(reader.head_text):
            raise DataError(f"{reader.name}, line 1: expected an item's id and a colon, such as '544:'.")
        file_names.append(reader.name)
        file_start_rows.append(row_count)
        current_item = ""
        for raw_block in iter_row_blocks(reader, ",", 1, _ROW_SCHEMA):
            block, current_item = _parse_block(raw_block, current_item, reader.name, options, report)
            blocks.append(block)
            row_count += len(block)
    frame = concat_blocks(blocks)
    line_numbers = frame.drop_in_place("line")

    def locate_row(row: int) -> str:
        file_name = file_names[bisect(file_start_rows, row) - 1]
        return f"{file_name}, line {line_numbers[row]}"

    return Table(name, {}, locate_row, report, separator=",").add_columns(frame)


def _parse_block(
    block: pl.DataFrame, current_item: str, file_name: str, options: ReadOptions, report: LoadReport
) -> tuple[pl.DataFrame, str]:
    """Return the ratings in `block`, and the item of its last heading. Rows before any heading get `current_item`."""
    first_field = block["0"].str.strip_chars().replace("", None)
    has_no_rating = block["1"].fill_null("") == ""
    has_no_date = block["2"].fill_null("") == ""
    is_heading = (first_field.str.ends_with(":") & has_no_rating).fill_null(False)
    is_blank = first_field.is_null() & has_no_rating
    is_data = ~is_heading & ~is_blank
    is_truncated = is_data & has_no_rating & has_no_date
    if is_truncated.any():
        row = is_truncated.arg_true()[0]
        raise DataError(
            f"{file_name}, line {block['line'][row]}: {quote_value(first_field[row])} has no rating. "
            "Complete or remove it.",
            parameter="rating",
        )
    report.record_skipped("item heading", int(is_heading.sum()))
    report.record_skipped("blank", int(is_blank.sum()))

    items = first_field.set(~is_heading, None).str.strip_suffix(":").forward_fill().fill_null(current_item)
    rows = block.select("line", user=first_field, item=items, rating="1", time="2").filter(is_data)
    ratings = parse_numbers(rows["rating"], lambda row: f"{file_name}, line {rows['line'][row]}", options.missing)
    last_item = items[-1] if len(items) else current_item
    return cast_integer_ids(rows.with_columns(ratings)), last_item
