"""Reads delimited text. The separator is detected by tokenizing the first rows with each candidate."""

from collections.abc import Callable, Mapping
from functools import partial

from mdistance.errors import DataError
from mdistance.io.options import MAX_COLUMNS, ReadOptions
from mdistance.io.raw_table import HEAD_ROW_COUNT, RawTable, Row
from mdistance.io.readers import separators
from mdistance.io.readers.layouts import parse_raw_table
from mdistance.io.readers.line_reader import LineReader, find_line_offset
from mdistance.io.readers.part_files import PartitionValues
from mdistance.io.schema.column_names import Roles, find_named_columns
from mdistance.io.schema.header_detection import count_named_roles, get_nonempty_rows, infer_table_width
from mdistance.io.table import Table


def read_delimited(lines: LineReader, partition_values: PartitionValues, roles: Roles, options: ReadOptions) -> Table:
    if options.layout in ("lists", "baskets"):
        select_separator = partial(separators.select_list_separator, has_user_cell=options.layout == "lists")
        return parse_raw_table(_build_raw_table(lines, options, select_separator), roles, options)
    raw_table = _build_raw_table(
        lines, options, partial(separators.select_table_separator, roles=roles, options=options)
    )
    if any(len(row.cells) > MAX_COLUMNS for row in raw_table.head):
        raise DataError(
            f"{lines.name} has more than the limit of {MAX_COLUMNS:,} columns. Save it with a row per rating."
        )
    if partition_values:
        raw_table = _add_partition_columns(raw_table, partition_values, roles, options)
    return parse_raw_table(raw_table, roles, options)


def _build_raw_table(
    lines: LineReader, options: ReadOptions, select_separator: Callable[[Mapping[str, list[Row]]], str]
) -> RawTable:
    from mdistance.io.readers import tokenizer  # Imports Numba, which the other formats do not need.

    sample = lines.head_text.encode()
    sample = sample[: find_line_offset(sample, HEAD_ROW_COUNT)]
    if options.separator is None:
        candidates = [separator for separator in separators.SEPARATOR_NAMES if separator.encode() in sample] or [","]
    else:
        candidates = [separators.parse_separator(options.separator)]
    heads = {separator: tokenizer.tokenize_head(sample, separator, HEAD_ROW_COUNT) for separator in candidates}
    separator = select_separator(heads)
    return RawTable(
        name=lines.name,
        unit="line",
        head=heads[separator],
        read_rows=partial(tokenizer.iter_row_blocks, lines, separator),
        read_cells=partial(tokenizer.iter_cell_blocks, lines, separator),
        separator=separator,
        facts={"format": "delimited text", "separator": separators.SEPARATOR_NAMES.get(separator, separator)},
    )


def _add_partition_columns(
    raw_table: RawTable, partition_values: PartitionValues, roles: Roles, options: ReadOptions
) -> RawTable:
    rows = get_nonempty_rows(raw_table)
    header = rows[0] if count_named_roles(rows[0], roles, options) else None
    keys = list(partition_values)
    if header is None and any(find_named_columns(role, keys, options) for role in roles):
        raise DataError(f"{raw_table.name} has no header, so its columns cannot be matched with {', '.join(keys)}.")
    return raw_table.with_constant_columns(partition_values, header, infer_table_width(rows))
