"""Reads JSON Lines, and JSON documents in any orientation that pandas writes."""

import io
import json
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any

import numpy as np
import polars as pl

from mdistance.data.ratings import LoadReport
from mdistance.errors import DataError
from mdistance.io.options import MAX_COLUMNS, MAX_JSON_BYTES, MAX_SHEET_CELLS, ReadOptions
from mdistance.io.raw_table import COMMENT_PREFIXES
from mdistance.io.readers.columnar import build_head_sample, read_named_columns
from mdistance.io.readers.line_reader import LineReader
from mdistance.io.readers.nested import Field, infer_fields
from mdistance.io.readers.objects import read_object
from mdistance.io.readers.part_files import PartitionValues
from mdistance.io.schema.baskets_layout import is_basket_collection, read_baskets_object
from mdistance.io.schema.column_names import TITLE_ROLES, Roles, find_named_columns
from mdistance.io.schema.lists_layout import read_lists_object
from mdistance.io.schema.role_inference import assign_roles
from mdistance.io.series import to_series
from mdistance.io.table import Table

_BATCH_SIZE = 1 << 16
_MAX_DENSE_COLUMNS = 1000
"""A table with more columns is assumed to be sparse: each record has few of the keys."""
_JSON_START_PATTERN = re.compile(r'\ufeff?(\s*+(#|//|```)[^\r\n]*+[\r\n])*+\s*+((\[\s*+)?\{\s*"|\[\s*\[)')
"""Any comment lines, and then the start of an object, of an array of objects, or of an array of arrays."""

_Record = dict[str, Any]


def is_json(text: str) -> bool:
    return _JSON_START_PATTERN.match(text) is not None


def read_json(lines: LineReader, partition_values: PartitionValues, roles: Roles, options: ReadOptions) -> Table:
    read_table = _read_json_lines if _is_json_lines(lines.head_text) else _read_document
    table = read_table(lines, partition_values, roles, options)
    table.is_untyped_text = True
    table.report.facts["format"] = "JSON"
    return table


def _is_json_lines(text: str) -> bool:
    """Return whether the first line is a comment, or is a complete object that another record follows."""
    first_line, following_text = [*re.split(r"[\r\n]", text.strip(), maxsplit=1), ""][:2]
    has_next_record = following_text.lstrip()[:1] not in ("", ",", "]")
    return first_line.startswith(COMMENT_PREFIXES) or (first_line.rstrip().endswith("}") and has_next_record)


def _parse_json(text: str, name: str, first_line: int) -> Any:
    """Numbers stay strings, so that no id is rounded to a float."""
    try:
        return json.loads(text, parse_int=str, parse_float=str, parse_constant=str)
    except (ValueError, RecursionError) as error:
        line = first_line + getattr(error, "lineno", 1) - 1
        raise DataError(f"{name}, line {line}: this is not valid JSON. Correct or remove it.") from error


def _read_document(lines: LineReader, partition_values: PartitionValues, roles: Roles, options: ReadOptions) -> Table:
    content = bytearray()
    for block in lines:
        content += block
        if len(content) > MAX_JSON_BYTES:
            raise DataError(f"{lines.name} is past the limit of {MAX_JSON_BYTES >> 20} MB. Save it as JSON Lines.")
    data = _parse_json(lines.decode_block(bytes(content)), lines.name, 1)
    if isinstance(data, dict):
        data = _unwrap_rows(data, partition_values, roles, options)
    if options.layout == "lists":
        return read_lists_object(data, lines.name)
    if options.layout == "baskets" and is_basket_collection(data):
        return read_baskets_object(data, lines.name)
    return read_object(data, roles, options, lines.name)


def _unwrap_rows(document: _Record, partition_values: PartitionValues, roles: Roles, options: ReadOptions) -> Any:
    """Return the rows that a top-level object holds, or the object itself if it maps columns or ids to collections."""
    row_arrays = [
        value for value in document.values() if isinstance(value, list) and value and isinstance(value[0], dict | list)
    ]
    if len(row_arrays) == 1:
        (rows,) = row_arrays
        if isinstance(document.get("columns"), list) and rows is document.get("data"):  # pandas' orient="split".
            names = list(map(str, document["columns"]))
            return [dict(zip(names, row, strict=False)) if isinstance(row, list) else row for row in rows]
        if options.layout != "lists":  # The envelope of an API response, or pandas' orient="table".
            return rows
    if any(isinstance(value, dict | list) for value in document.values()):
        return document
    # An object of scalars maps items to titles, or is a JSON Lines file with one record.
    if roles == TITLE_ROLES and not any(find_named_columns(role, list(document), options) for role in roles):
        return list(document.items())
    return [{**partition_values, **document}]


def _read_json_lines(lines: LineReader, partition_values: PartitionValues, roles: Roles, options: ReadOptions) -> Table:
    """The first batch of records determines the columns. Only those with a role are kept: reviews can be very large."""
    line_report = LoadReport()
    records = _iter_records(lines, partition_values, line_report)
    first_batch = list(islice(records, _BATCH_SIZE))
    fields = infer_fields(first_batch, roles)
    header = [field.name for field in fields]
    if len(header) > MAX_COLUMNS:
        raise DataError(
            f"{lines.name} has more than the limit of {MAX_COLUMNS:,} keys. Give each record the same ones."
        )
    chunks_by_column: dict[int, list[pl.Series]] = {}

    def load_column(column: int, row_limit: int | None) -> pl.Series:
        if row_limit is None:
            return _concat_chunks(chunks_by_column[column])
        if column in chunks_by_column:  # A later row may have a list, which determines the type.
            return _concat_chunks([chunk[:row_limit] for chunk in chunks_by_column[column]])[:row_limit]
        return to_series(fields[column].extract_values(first_batch[:row_limit]))

    used_columns: Iterable[int] = range(len(header))
    if options.layout == "long":
        used_columns = assign_roles(build_head_sample(lines.name, header, load_column), roles, options).values()
    chunks_by_column.update({column: [] for column in used_columns})
    used_fields = [fields[column] for column in chunks_by_column]
    batch = first_batch
    row_count = 0
    while batch:
        row_count += len(batch)
        if len(used_fields) <= _MAX_DENSE_COLUMNS:
            columns = [to_series(field.extract_values(batch)) for field in used_fields]
        elif len(used_fields) * row_count <= MAX_SHEET_CELLS:
            columns = _extract_sparse_columns(batch, used_fields)
        else:
            raise DataError(
                f"{lines.name} has {len(used_fields):,} keys in {row_count:,} records, which is past the limit of "
                f"{MAX_SHEET_CELLS:,} cells. Give each record the same keys."
            )
        for chunks, chunk in zip(chunks_by_column.values(), columns, strict=True):
            chunks.append(chunk)
        batch = list(islice(records, _BATCH_SIZE))

    table = read_named_columns(lines.name, "JSON", header, load_column, roles, options)
    table.report.skipped |= line_report.skipped
    return table


def _extract_sparse_columns(records: list[_Record], fields: list[Field]) -> list[pl.Series]:
    """Visit each record only for the keys that it has."""
    rows_by_key = defaultdict(list)
    for row, record in enumerate(records):
        for key in record:
            rows_by_key[key].append(row)
    columns = []
    for field in fields:
        rows = sorted({row for path in (field.path, field.list_path) if path for row in rows_by_key[path[0]]})
        values = to_series([*field.extract_values([records[row] for row in rows]), None])
        indices = np.full(len(records), len(rows), np.uint32)
        indices[rows] = np.arange(len(rows))
        columns.append(values.gather(indices))
    return columns


def _iter_records(lines: LineReader, partition_values: PartitionValues, report: LoadReport) -> Iterator[_Record]:
    """Yield the object on each line. Blank lines and comments are counted in `report`."""
    for block in lines:
        for line in io.StringIO(lines.decode_block(block), newline=""):
            if not line.strip():
                report.record_skipped("blank", 1)
            elif line.startswith(COMMENT_PREFIXES):
                report.record_skipped("title or note", 1)
            else:
                record = _parse_json(line.rstrip(), lines.name, lines.line_number)
                if not isinstance(record, dict):
                    raise DataError(
                        f'{lines.name}, line {lines.line_number}: expected an object, such as {{"user": 1, ...}}.'
                    )
                yield {**partition_values, **record} if partition_values else record
            lines.line_number += 1


def _concat_chunks(chunks: list[pl.Series]) -> pl.Series:
    """Concatenate as strings, or as lists of strings if any chunk has lists."""
    if any(chunk.dtype == pl.List for chunk in chunks):
        return pl.concat(
            [chunk if chunk.dtype == pl.List else chunk.cast(pl.String).str.split("|") for chunk in chunks]
        )
    return pl.concat([chunk.cast(pl.String) for chunk in chunks])
