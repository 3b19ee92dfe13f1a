"""`TokenizedBlock`: tokenizes one block of text, and extracts its fields as Python strings or Polars columns."""

import re
from typing import Any

import numpy as np
import polars as pl

from mdistance.io.readers.tokenizer.interning import intern_fields
from mdistance.io.readers.tokenizer.kernels import (
    BACKSLASH_ESCAPED,
    DECIMAL,
    ESCAPED,
    INTEGER,
    Tokens,
    allocate_tokens,
    copy_fields,
    split_fields,
)
from mdistance.utils.arrays import BoolArray, Int64Array


class TokenizedBlock:
    """The records of a block. Fields are numbered consecutively through the whole block.

    `is_final` and `table_width` are as for `split_fields`. If `buffers` is large enough, it receives the tokens, and
    this object is valid only until the buffers are used again. The columns that it returns are copies.
    """

    def __init__(
        self, data: bytes, separator: str, is_final: bool, buffers: Tokens | None = None, table_width: int = 0
    ) -> None:
        self._data = data if data.endswith(b"\n") or not data else data + b"\n"
        self._text = np.frombuffer(self._data, np.uint8)
        if buffers is None or len(buffers.start) <= len(data) + 2:
            buffers = allocate_tokens(len(self._data))
        self._tokens = buffers
        record_count, line_count, byte_count = split_fields(
            self._text, ord(separator[0]), len(separator) > 1, table_width, is_final, buffers
        )
        self.line_count = line_count
        self.field_count = int(buffers.first_field[record_count])
        self.remainder = data[byte_count:] if byte_count < len(self._data) else b""
        """A last record that has an open quote, and must be tokenized again with the next block."""

        # These have an entry for each record.
        self.line_offsets = buffers.line_offset[:record_count]
        self.first_fields = buffers.first_field[:record_count]
        self.widths = buffers.first_field[1 : record_count + 1] - self.first_fields

    def decode_record(self, record: int) -> list[str]:
        first_field = int(self.first_fields[record])
        return [self._decode_field(field) for field in range(first_field, first_field + int(self.widths[record]))]

    def decode_first_fields(self, count: int) -> list[str]:
        """Decode the fields up to `count`. For many fields, this is faster than `decode_record`."""
        starts = self._tokens.start[:count].tolist()
        stops = self._tokens.stop[:count].tolist()
        field_types = self._tokens.field_type[:count].tolist()
        return [
            self._decode_field(field) if field_type >= ESCAPED else self._data[start:stop].decode()
            for field, (start, stop, field_type) in enumerate(zip(starts, stops, field_types, strict=True))
        ]

    def is_empty(self, fields: Any) -> BoolArray:
        is_empty: BoolArray = self._tokens.start[fields] == self._tokens.stop[fields]
        return is_empty

    def extract_numbers(self, fields: Any, number_type: type) -> pl.Series | None:
        """Return `fields` (indices or a slice) as numbers, or None if that would lose information.

        For `float`, each field must be an unsigned number. For any other type, it must be a canonical integer.
        """
        field_types = self._tokens.field_type[fields]
        if not len(field_types) or field_types.max() > (DECIMAL if number_type is float else INTEGER):
            return None
        values = np.array(self._tokens.value[fields])
        if number_type is float:
            return pl.Series(values)
        return pl.Series(values.astype(np.uint32 if values.max() < 2**32 else np.int64))

    def extract_strings(self, fields: Int64Array) -> pl.Series:
        """Return `fields` as strings. An empty field and the index -1 become null."""
        lines = np.empty(len(self._data) + len(fields) + 1, np.uint8)
        lines[0] = ord("\n")  # Polars would decompress the buffer if the first field resembled a zlib header.
        size, empty_count = copy_fields(self._text, self._tokens, fields, lines[1:])
        strings = pl.read_lines(lines[: size + 1].tobytes()).to_series()[1:]
        if not empty_count:
            return strings
        escaped_rows = np.flatnonzero((self._tokens.field_type[fields] >= ESCAPED) & (fields >= 0))
        if len(escaped_rows):
            strings = strings.scatter(escaped_rows, list(map(self._decode_field, fields[escaped_rows])))
        return strings.replace("", None)

    def extract_categorical(self, fields: Int64Array, categories: pl.Categories) -> pl.Series:
        """Like `extract_strings`, but faster and smaller for a column whose values repeat."""
        representatives, indices = intern_fields(self._data, self._tokens, fields)
        return self.extract_strings(representatives).cast(pl.Categorical(categories)).gather(indices)

    def _decode_field(self, field: int) -> str:
        text = self._data[self._tokens.start[field] : self._tokens.stop[field]].decode()
        field_type = self._tokens.field_type[field]
        if field_type == BACKSLASH_ESCAPED:
            return re.sub(r'\\(["\\])', r"\1", text)
        return text.replace('""', '"') if field_type == ESCAPED else text
