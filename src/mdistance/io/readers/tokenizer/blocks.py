"""Tokenizes a file block by block on the thread pool, and converts each block to a data frame."""

from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import NamedTuple

import numpy as np
import polars as pl

from mdistance.errors import DataError, quote_value
from mdistance.io.options import MAX_LINE_BYTES
from mdistance.io.raw_table import IdType, Row, RowSchema, is_comment_row
from mdistance.io.readers.line_reader import LineReader, find_line_offset
from mdistance.io.readers.sources import BLOCK_BYTES
from mdistance.io.readers.tokenizer.kernels import allocate_tokens
from mdistance.io.readers.tokenizer.tokenized_block import TokenizedBlock
from mdistance.utils import thread_pool
from mdistance.utils.arrays import Int64Array
from mdistance.utils.locks import ThreadLocalValue

_MAX_UNINTERNED_ROWS = 100
"""In a block of up to this many rows, deduplicating the ids gains nothing."""


class _RecordError(Exception):
    """A malformed record. A worker knows only its line within the block, so the consumer builds the `DataError`."""

    def __init__(self, line_offset: int, problem: str) -> None:
        super().__init__(problem)
        self.line_offset = line_offset


class _ParsedBlock(NamedTuple):
    frame: pl.DataFrame
    """Its first column, `line`, counts from 0 at the start of the block."""
    line_count: int
    remainder: bytes


_BlockResult = _ParsedBlock | _RecordError | UnicodeDecodeError


def tokenize_head(sample: bytes, separator: str, max_rows: int) -> list[Row]:
    """Return the first rows of `sample`, for detecting the separator and the header. No row is an error here."""
    block = TokenizedBlock(sample, separator, is_final=True)
    line_offsets = block.line_offsets[:max_rows].tolist()
    first_fields = block.first_fields[:max_rows].tolist()
    widths = block.widths[:max_rows].tolist()
    cells = list(map(str.strip, block.decode_first_fields(sum(widths))))
    return [
        Row(line_offset + 1, cells[first_field : first_field + width])
        for line_offset, first_field, width in zip(line_offsets, first_fields, widths, strict=True)
    ]


def iter_row_blocks(lines: LineReader, separator: str, first_line: int, schema: RowSchema) -> Iterator[pl.DataFrame]:
    """Implements `RawTable.read_rows`."""
    categories = {
        column: pl.Categories.random() for column, column_type in schema.column_types.items() if column_type is IdType
    }
    build_frame = partial(_build_row_frame, separator=separator, schema=schema, categories=categories)
    return _iter_frames(lines, separator, first_line, build_frame, schema.width)


def iter_cell_blocks(lines: LineReader, separator: str, first_line: int) -> Iterator[pl.DataFrame]:
    """Implements `RawTable.read_cells`, for a file whose rows may have any length."""
    return _iter_frames(lines, separator, first_line, _build_cell_frame)


def _iter_frames(
    lines: LineReader,
    separator: str,
    first_line: int,
    build_frame: Callable[[TokenizedBlock], pl.DataFrame],
    table_width: int = 0,
) -> Iterator[pl.DataFrame]:
    """Parse blocks in parallel, on the assumption that each starts at a record boundary.

    A block that turns out to start inside a quoted field is parsed again, after the remainder of the previous block.
    Workers therefore return their errors instead of raising them: an error may result from the wrong assumption.
    """
    thread_buffers = ThreadLocalValue(lambda: allocate_tokens(2 * BLOCK_BYTES))

    def parse_block(data: bytes, is_final: bool = False) -> tuple[bytes, _BlockResult]:
        try:
            if not data.isascii():
                data.decode()  # Validates the encoding.
            buffers = thread_buffers.get_value() if len(data) > BLOCK_BYTES // 2 else None
            block = TokenizedBlock(data, separator, is_final, buffers, table_width)
            return data, _ParsedBlock(build_frame(block), block.line_count, block.remainder)
        except (_RecordError, UnicodeDecodeError) as error:
            return data, error

    remainder = b""
    for data, result in thread_pool.map_with_prefetch(parse_block, _skip_to_line(lines, first_line)):
        if remainder:
            # A quote that has stayed open for longer than any valid line is an ordinary character.
            data, result = parse_block(remainder + data, is_final=len(remainder) > MAX_LINE_BYTES)
        parsed = _unwrap_result(lines, data, result)
        remainder = parsed.remainder
        yield _assign_line_numbers(lines, parsed)
    if remainder:
        data, result = parse_block(remainder, is_final=True)
        yield _assign_line_numbers(lines, _unwrap_result(lines, data, result))


def _skip_to_line(lines: LineReader, first_line: int) -> Iterator[bytes]:
    """Yield the blocks of `lines` from `first_line` on, which must lie in the first block."""
    for data in lines:
        if lines.line_number < first_line:
            data = data[find_line_offset(data, first_line - lines.line_number) :]
            lines.line_number = first_line
        yield data


def _unwrap_result(lines: LineReader, data: bytes, result: _BlockResult) -> _ParsedBlock:
    """Return `result`, or raise its error with the line number in the file. `data` is the next block of `lines`."""
    if isinstance(result, _RecordError):
        raise DataError(f"{lines.name}, line {lines.line_number + result.line_offset}: {result}")
    if isinstance(result, UnicodeDecodeError):
        raise lines.build_decode_error(data, result)
    return result


def _assign_line_numbers(lines: LineReader, parsed: _ParsedBlock) -> pl.DataFrame:
    """Convert the frame's line offsets to line numbers in the file, and advance `lines` past the block."""
    offsets = parsed.frame["line"]
    if offsets.has_nulls():
        line_numbers = offsets + lines.line_number
    else:  # NumPy adds at once, whereas Polars would queue the addition behind the workers' jobs.
        line_numbers = pl.Series(offsets.to_numpy() + np.uint32(lines.line_number))
    lines.line_number += parsed.line_count
    return parsed.frame.replace_column(0, line_numbers.alias("line"))


def _build_cell_frame(block: TokenizedBlock) -> pl.DataFrame:
    fields = np.arange(block.field_count)
    opens_row = np.zeros(block.field_count, np.bool_)
    opens_row[block.first_fields] = True
    numbers = block.extract_numbers(fields, int)
    cells = block.extract_strings(fields) if numbers is None else numbers
    return pl.DataFrame({"line": block.line_offsets.repeat(block.widths), "opens": opens_row, "cell": cells})


def _build_row_frame(
    block: TokenizedBlock, separator: str, schema: RowSchema, categories: Mapping[int, pl.Categories]
) -> pl.DataFrame:
    line_offsets = pl.Series("line", block.line_offsets.copy())
    row_count = len(line_offsets)
    widths = block.widths
    is_rectangular = bool((widths == schema.width).all())
    if not is_rectangular:
        comments = _find_comment_records(block, separator, schema)
        line_offsets = line_offsets.scatter(comments, None)
        widths = widths.copy()
        widths[comments] = 0

    def get_fields(column: int) -> Int64Array:
        """Return the index of each record's field in `column`, or -1 if the record is too short."""
        if is_rectangular:
            return np.arange(column, block.field_count, schema.width)
        return np.where(column < widths, block.first_fields.astype(np.int64) + column, -1)

    columns: dict[int, pl.Series] = {}
    for column, column_type in schema.column_types.items():
        numbers = None
        if column_type is not str and (is_rectangular or widths.min() > column):
            fields = slice(column, block.field_count, schema.width) if is_rectangular else get_fields(column)
            numbers = block.extract_numbers(fields, column_type)
        if numbers is not None:
            columns[column] = numbers
        elif column in categories and row_count > _MAX_UNINTERNED_ROWS:
            columns[column] = block.extract_categorical(get_fields(column), categories[column])

    # One extraction serves all the remaining columns, of which a wide table has thousands.
    if string_columns := [column for column in schema.column_types if column not in columns]:
        strings = block.extract_strings(np.concatenate([get_fields(column) for column in string_columns]))
        for index, column in enumerate(string_columns):
            columns[column] = strings.slice(index * row_count, row_count)
    return pl.DataFrame([line_offsets, *(columns[column].alias(str(column)) for column in schema.column_types)])


def _find_comment_records(block: TokenizedBlock, separator: str, schema: RowSchema) -> list[int]:
    """Return the indices of the records that are comments or titles.

    Raises `_RecordError` for any other record that is not blank, and is too short or has content past the last column.
    """
    # Vectorized tests first rule out the common cases: blank lines, and one trailing separator.
    is_blank_line = (block.widths == 1) & block.is_empty(block.first_fields)
    needs_check = (block.widths < schema.min_width) & ~is_blank_line
    long_records = np.flatnonzero(block.widths > schema.width)
    has_one_extra_field = block.widths[long_records] == schema.width + 1
    is_extra_field_empty = block.is_empty(block.first_fields[long_records] + schema.width)
    needs_check[long_records[~(has_one_extra_field & is_extra_field_empty)]] = True

    comments = []
    for record in np.flatnonzero(needs_check).tolist():
        cells = block.decode_record(record)
        non_empty_cells = [cell.strip() for cell in cells if cell.strip()]
        has_extra_content = bool("".join(cells[schema.width :]).strip())
        if non_empty_cells and (len(cells) < schema.min_width or has_extra_content):
            if not is_comment_row(non_empty_cells):
                problem = _describe_wrong_width(cells, schema.width, separator)
                raise _RecordError(int(block.line_offsets[record]), problem)
            comments.append(record)
    return comments


def _describe_wrong_width(cells: list[str], width: int, separator: str) -> str:
    if any(cell.startswith('"') for cell in cells):
        remedy = "A quote is not closed properly: put the separator straight after the closing one."
    elif len(cells) < width:
        remedy = "Complete or remove the line."
    else:
        remedy = "Put quotes around a value that holds the separator."
        if separator == ",":
            remedy += " If ratings have decimal commas (3,5), write 3.5 or save the file with semicolons."
    return f"{quote_value(separator.join(cells))} has {len(cells)} fields, not {width}. {remedy}"
