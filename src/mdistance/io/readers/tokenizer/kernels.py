"""The compiled loops that split a block of delimited text into records and fields.

Spaces before a field are dropped, and a line may end in LF, CRLF or CR. Plain numbers are parsed in the same pass,
because most fields of a large file are numbers and never need to become strings.

A quote at the start of a field opens a quoted field only if that field closes properly and swallows no row of the
table. Quotes inside it are doubled (RFC 4180) or follow a backslash (as Spark writes them). Any other quote is an
ordinary character.

Every `text` must end in LF. That byte is the sentinel that stops each scan, since kernels check no bounds.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from mdistance.utils.arrays import Float64Array, IndexArray, Int64Array
from mdistance.utils.jit import jit_function, jit_inline, jit_kernel, to_int64, to_uint64

ByteArray = NDArray[np.uint8]

# Field types. Their order matters: types up to DECIMAL have a value, and types from ESCAPED on need decoding in Python.
INTEGER = 0
"""An integer in canonical form, such as `12`."""
DECIMAL = 1
"""Any other unsigned number, such as `3.5` or `007`."""
TEXT = 2
ESCAPED = 3
"""A quoted field that contains a doubled quote or a line terminator."""
BACKSLASH_ESCAPED = 4
"""A quoted field in which a backslash escapes quotes."""
_INCOMPLETE = -1
"""A quoted field that is still open at the end of the text."""

_ZERO = ord("0")
_POINT = ord(".")
_QUOTE = ord('"')
_BACKSLASH = ord("\\")
_SPACE = ord(" ")
_CR = ord("\r")
_LF = ord("\n")

_MAX_EXACT_DIGITS = 15
"""Up to this length, a number's digits divided by a power of ten is its correctly rounded value."""
_MASK_BITS = 60
"""The number of fields that the bit masks of a `_LineProfile` cover."""


class Tokens(NamedTuple):
    """The output of `split_fields`. The first four arrays are indexed by field, and the last two by record."""

    start: IndexArray
    stop: IndexArray
    """A field's content is `text[start:stop]`, without its enclosing quotes."""
    field_type: ByteArray
    value: Float64Array
    """Set only for the types INTEGER and DECIMAL."""
    first_field: IndexArray
    """One more entry follows the last record, and holds the number of fields."""
    line_offset: IndexArray
    """The number of lines in the text before the record."""


class _OpeningQuote(NamedTuple):
    """A quote at the start of a field."""

    offset: int
    record_start: int
    column: int
    table_width: int
    """The number of fields that a record is expected to have, or 0 if that is unknown."""


class _LineProfile(NamedTuple):
    """The structure of one line, if quotes are ignored."""

    separator_count: int
    spaced_separator_count: int
    """The separators that a space follows, as it follows the commas in prose."""
    numeric_mask: int
    empty_mask: int
    """Bit i of the masks tells whether field i is a number, or is empty."""


def allocate_tokens(byte_count: int) -> Tokens:
    """Allocate for the worst case of `byte_count` bytes. Pages that are never written take no physical memory."""
    capacity = byte_count + 2
    start, stop, first_field, line_offset = np.empty((4, capacity), np.uint32)
    return Tokens(start, stop, np.empty(capacity, np.uint8), np.empty(capacity), first_field, line_offset)


@jit_inline
def _is_line_end(byte: int) -> bool:
    return (byte == _LF) | (byte == _CR)


@jit_inline
def _is_field_end(text: ByteArray, offset: int, separator: int, is_separator_doubled: bool) -> bool:
    byte = text[offset]
    if byte == separator:
        return not is_separator_doubled or bool(text[offset + to_uint64(1)] == separator)
    return bool(byte <= _CR and _is_line_end(byte))


@jit_inline
def _find_closing_quote(text: ByteArray, opening: int, escape: int) -> tuple[int, int, bool]:
    """Return the closing quote's offset or `len(text)`, the line ends before it, and whether `escape` was used."""
    offset = opening + 1
    line_count = 0
    has_escape = False
    while offset < len(text):
        if text[offset] == escape and (text[offset + 1] == _QUOTE or text[offset + 1] == escape):
            offset += 1
            has_escape = True
        elif text[offset] == _QUOTE:
            break
        line_count += int(text[offset] == _LF or (text[offset] == _CR and text[offset + 1] != _LF))
        offset += 1
    return offset, line_count, has_escape


@jit_function
def _build_line_profile(text: ByteArray, start: int, separator: int, masked_field_count: int) -> _LineProfile:
    """Profile the line at the offset `start`. The masks cover only its first `masked_field_count` fields."""
    offset = start
    separator_count = spaced_separator_count = numeric_mask = empty_mask = 0
    digit_count = non_digit_count = 0
    while True:
        byte = text[offset]
        if byte == separator or _is_line_end(byte):
            if separator_count < min(masked_field_count, _MASK_BITS) and not non_digit_count:
                if digit_count:
                    numeric_mask |= 1 << separator_count
                else:
                    empty_mask |= 1 << separator_count
            if byte != separator:
                return _LineProfile(separator_count, spaced_separator_count, numeric_mask, empty_mask)
            separator_count += 1
            spaced_separator_count += int(text[offset + 1] == _SPACE)
            digit_count = non_digit_count = 0
        elif 0 <= to_int64(byte) - _ZERO <= 9:
            digit_count += 1
        else:
            non_digit_count += int(byte != _POINT and byte != _SPACE)
        offset += 1


@jit_function
def _contains_table_row(text: ByteArray, quote: _OpeningQuote, closing: int, separator: int) -> bool:
    """Return whether the second line of a multi-line quoted field has the structure of the record that it is in."""
    offset = quote.offset
    while not _is_line_end(text[offset]):
        offset += 1
    while offset < closing and _is_line_end(text[offset]):
        offset += 1
    if offset == closing:
        return False

    first = _build_line_profile(text, quote.record_start, separator, quote.column)
    second = _build_line_profile(text, offset, separator, quote.column)
    # An empty field matches anything, because a row may lack its rating.
    if (first.numeric_mask ^ second.numeric_mask) & ~(first.empty_mask | second.empty_mask):
        return False
    # Prose does not start with a number and then match the record's pattern of numeric fields.
    if second.numeric_mask & 1 and quote.column > 1:
        return second.separator_count >= quote.column - 1
    has_table_width = 0 < second.separator_count == first.separator_count == quote.table_width - 1
    is_spaced_like_prose = (
        second.spaced_separator_count == second.separator_count and first.spaced_separator_count < first.separator_count
    )
    return has_table_width and not is_spaced_like_prose


@jit_function
def _scan_quoted_field(
    text: ByteArray, quote: _OpeningQuote, separator: int, is_final: bool
) -> tuple[int, int, int, int]:
    """Return the field's type, the offsets of its closing quote and of its end, and the line ends inside it.

    The closing offset is 0 if the quote is an ordinary character. The type is `_INCOMPLETE` if more text is needed.
    """
    for escape in (_QUOTE, _BACKSLASH):
        closing, line_count, has_escape = _find_closing_quote(text, quote.offset, escape)
        if line_count and _contains_table_row(text, quote, closing, separator):
            continue
        if closing == len(text):
            if is_final:
                continue
            return _INCOMPLETE, 0, 0, 0
        field_end = closing + 1
        while text[field_end] == _SPACE and separator != _SPACE:
            field_end += 1
        if text[field_end] == separator or _is_line_end(text[field_end]):
            if escape == _BACKSLASH:
                return BACKSLASH_ESCAPED, closing, field_end, line_count
            return ESCAPED if has_escape or line_count else TEXT, closing, field_end, line_count
    return TEXT, 0, 0, 0


@jit_kernel
def split_fields(
    text: ByteArray, separator: int, is_separator_doubled: bool, table_width: int, is_final: bool, out: Tokens
) -> tuple[int, int, int]:
    """Tokenize `text` into `out`. Returns the number of complete records, and the lines and bytes that they span.

    Unless `is_final`, it stops before a record that has an open quote at the end of `text`. If `table_width` is 0, the
    width of the previous record is used. A doubled separator, such as MovieLens's `::`, disables quoting, because
    titles in those files may start with a quote.
    """
    # Offsets are unsigned, which spares the test for a negative index. Adding a signed literal would make them signed.
    step = to_uint64(1)
    offset = to_uint64(0)
    field = to_uint64(0)
    record = line = 0
    while offset < to_uint64(len(text)):
        out.first_field[record] = field
        out.line_offset[record] = line
        record_start = offset
        while True:
            while text[offset] == _SPACE:
                offset += step

            # Parse as many bytes as possible as a number.
            start = offset
            mantissa = 0
            divisor = 1.0
            field_type = INTEGER
            while 0 <= to_int64(text[offset]) - _ZERO <= 9:
                mantissa = 10 * mantissa + to_int64(text[offset]) - _ZERO
                offset += step
            if text[offset] == _POINT and offset > start:
                offset += step
                field_type = DECIMAL
                while 0 <= to_int64(text[offset]) - _ZERO <= 9:
                    mantissa = 10 * mantissa + to_int64(text[offset]) - _ZERO
                    divisor = 10 * divisor
                    offset += step
            stop = offset

            if (
                offset > start
                and offset - start <= _MAX_EXACT_DIGITS
                and _is_field_end(text, offset, separator, is_separator_doubled)
            ):
                out.value[field] = mantissa if field_type == INTEGER else mantissa / divisor
                field_type = DECIMAL if text[start] == _ZERO and offset - start > step else field_type
            else:
                field_type = TEXT
                is_quoted = False
                if text[start] == _QUOTE and not is_separator_doubled:
                    first_field = to_int64(out.first_field[record])
                    width = table_width or (record and first_field - to_int64(out.first_field[record - 1]))
                    quote = _OpeningQuote(to_int64(start), to_int64(record_start), to_int64(field) - first_field, width)
                    field_type, closing, field_end, line_count = _scan_quoted_field(text, quote, separator, is_final)
                    if field_type == _INCOMPLETE:
                        return record, to_int64(out.line_offset[record]), to_int64(record_start)
                    if closing:
                        is_quoted = True
                        start += step
                        stop = to_uint64(closing)
                        offset = to_uint64(field_end)
                        line += line_count
                while not _is_field_end(text, offset, separator, is_separator_doubled):
                    offset += step
                stop = stop if is_quoted else offset

            out.start[field] = start
            out.stop[field] = stop
            out.field_type[field] = field_type
            field += step

            # A run of spaces is one separator, and at the end of a line it is none.
            while (
                separator == _SPACE
                and text[offset] == _SPACE
                and (text[offset + step] == _SPACE or _is_line_end(text[offset + step]))
            ):
                offset += step
            if text[offset] != separator:
                break
            offset += step + to_uint64(is_separator_doubled)
        offset += step + to_uint64(text[offset] == _CR and text[offset + step] == _LF)
        record += 1
        line += 1
    out.first_field[record] = field
    return record, line, len(text)


@jit_kernel
def copy_fields(text: ByteArray, tokens: Tokens, fields: Int64Array, out: ByteArray) -> tuple[int, int]:
    """Copy each of `fields` to a line of `out`. Returns the number of bytes written, and of empty lines.

    The index -1 and a field that needs unescaping also produce an empty line.
    """
    size = to_uint64(0)
    empty_count = 0
    for field in fields:
        offset = stop = to_uint64(0)
        if field >= 0 and tokens.field_type[to_uint64(field)] < ESCAPED:
            offset = to_uint64(tokens.start[to_uint64(field)])
            stop = to_uint64(tokens.stop[to_uint64(field)])
        empty_count += offset == stop
        while offset < stop:
            out[size] = text[offset]
            size += to_uint64(1)
            offset += to_uint64(1)
        out[size] = _LF
        size += to_uint64(1)
    return to_int64(size), empty_count
