"""Reads a text source as UTF-8 blocks that end at line boundaries."""

import codecs
import re
from collections.abc import Iterator
from itertools import chain, islice

import webencodings

from mdistance.errors import DataError
from mdistance.io.options import MAX_LINE_BYTES
from mdistance.io.readers.sources import ByteSource
from mdistance.messages import Option

_HEAD_TEXT_BYTES = 1 << 16
"""The size of the sample for format detection. It holds the first rows of any ordinary table."""
_ALLOWED_LINE_COUNT = 1_000_000
_MAX_LINES_PER_STORED_BYTE = 20
"""Past `_ALLOWED_LINE_COUNT`, only filler such as blank lines compresses better, and each line takes time to skip."""


class LineReader:
    """An iterable of blocks of complete lines, which can be consumed once.

    The encoding is `encoding` if that is set, else that of a byte-order mark, else `default_encoding`. Blocks are
    bytes, because the tokenizer takes bytes. Input in UTF-8 is not validated until `decode_block` is called.
    """

    def __init__(
        self,
        source: ByteSource,
        encoding: str | None,
        default_encoding: str = "utf-8",
        max_line_bytes: int = MAX_LINE_BYTES,
    ) -> None:
        self.name = source.name
        self.line_number = 1
        """The number of the next line. The consumer advances it, since it has to count lines anyway."""
        self._max_line_bytes = max_line_bytes
        self._encoding: str = encoding or webencodings.decode(source.head[:4], default_encoding)[1].codec_info.name

        blocks = self._iter_line_blocks(source)
        first_block = next(blocks, b"").removeprefix(codecs.BOM_UTF8)
        self._blocks = chain([first_block], blocks)
        head_end = first_block.find(b"\n", _HEAD_TEXT_BYTES) + 1 or len(first_block)
        self.head_text = self.decode_block(first_block[:head_end])
        """The first lines: some hundreds of ordinary ones, or a few very long ones."""

    def __iter__(self) -> Iterator[bytes]:
        return self._blocks

    def decode_block(self, block: bytes) -> str:
        """Decode a block that starts at `line_number`, or raise an error that names the invalid line."""
        try:
            return block.decode()
        except UnicodeDecodeError as error:
            raise self.build_decode_error(block, error) from None

    def build_decode_error(self, block: bytes, error: UnicodeDecodeError) -> DataError:
        """Convert the `error` from decoding a `block` that starts at `line_number`."""
        line = self.line_number + block.count(b"\n", 0, error.start)
        return self._build_encoding_error(f"{self.name}, line {line}")

    def _build_encoding_error(self, location: str) -> DataError:
        return DataError(
            f"{location}: this is not {self._encoding} text. Name its encoding with ", Option("encoding"), ", such as ",
            Option("encoding", "cp1252"), ", latin-1, gb18030 or utf-16.",
            parameter="encoding",
        )  # fmt: skip

    def _iter_line_blocks(self, source: ByteSource) -> Iterator[bytes]:
        chunks = _iter_limited_blocks(source)
        if codecs.lookup(self._encoding).name != "utf-8":
            chunks = (text.encode() for text in codecs.iterdecode(chunks, self._encoding))
        partial_line = b""
        try:
            for chunk in chunks:
                self._check_line_length(partial_line, chunk)
                end = len(chunk) if source.is_exhausted else _find_last_line_end(chunk)
                if end:
                    yield partial_line + memoryview(chunk)[:end]
                    partial_line = chunk[end:]
                else:
                    partial_line += chunk
        except UnicodeError:
            raise self._build_encoding_error(self.name) from None
        if partial_line:
            yield partial_line

    def _check_line_length(self, partial_line: bytes, chunk: bytes) -> None:
        """Check the line that starts with `partial_line` and continues in `chunk`."""
        line_end = re.search(rb"[\r\n]", chunk)
        length = len(partial_line) + (line_end.start() if line_end else len(chunk))
        if length > self._max_line_bytes:
            raise DataError(
                f"{self.name} has a line longer than the limit of {self._max_line_bytes >> 20} MB. Is it a table, "
                "with a line for each rating?"
            )


def _iter_limited_blocks(source: ByteSource) -> Iterator[bytes]:
    """Yield the blocks of `source`, or raise an error if it expands to too many lines."""
    byte_count = 0
    line_count = 0
    for block in source.iter_blocks():
        byte_count += len(block)
        limit = max(_ALLOWED_LINE_COUNT, _MAX_LINES_PER_STORED_BYTE * source.get_stored_size())
        if byte_count > limit:  # Ordinary files never pay for the count.
            line_count += max(block.count(b"\n"), block.count(b"\r"))
            if line_count > limit:
                raise DataError(
                    f"{source.name} expands to more than the limit of {limit:,} lines. If it really is ratings, "
                    "unpack it first."
                )
        yield block


def find_line_offset(data: bytes, line_count: int) -> int:
    """Return the offset after the first `line_count` lines, or `len(data)` if there are fewer. `line_count` >= 1."""
    line_ends = islice(re.finditer(rb"\r\n?|\n|$", data), line_count)
    return max(line_end.end() for line_end in line_ends)


def _find_last_line_end(chunk: bytes) -> int:
    """Return the offset after the last line terminator, or 0. A final CR is excluded: it may be half of a CRLF."""
    return chunk.rfind(b"\n") + 1 or chunk.rfind(b"\r", 0, -1) + 1
