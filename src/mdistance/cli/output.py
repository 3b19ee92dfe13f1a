"""Writes frames to standard output or to a file, in each output format. Batches are streamed."""

from __future__ import annotations

import os
import re
import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO

from mdistance.errors import SettingError, StorageError
from mdistance.io.options import FORMULA_PREFIX_PATTERN
from mdistance.sanitizing import escape_control_characters
from mdistance.storage.output import check_output, write_atomically
from mdistance.utils.files import PathLike
from mdistance.utils.text_tables import LATEX_END, format_aligned_table, format_latex_table, format_markdown_table

if TYPE_CHECKING:
    import polars as pl

    FrameWriter = Callable[[pl.DataFrame], None]

_FORMATS_BY_SUFFIX = {
    "": "csv",
    ".csv": "csv",
    ".tsv": "tsv",
    ".json": "json",
    ".jsonl": "jsonl",
    ".parquet": "parquet",
    ".pq": "parquet",
    ".md": "markdown",
    ".tex": "latex",
    ".txt": "table",
}
_BINARY_FORMAT_NAMES = {"parquet": "Parquet", "npz": "A matrix"}
_RAW_CONTROL_CHARACTER = re.compile(r"[\x7f-\x9f\u2028-\u202e\u2066-\u2069]")


class Output:
    """The destination and the format of a command's result. `path` is None for standard output."""

    def __init__(self, path: str | None = None, format: str | None = None) -> None:
        # `Path.expanduser` would corrupt a URL, which Spark accepts here.
        self.path = None if path is None or path == "-" else os.path.expanduser(path)  # noqa: PTH111
        self.format = format or self._infer_format()
        if self.format in _BINARY_FORMAT_NAMES and not self.path:
            raise SettingError(f"{_BINARY_FORMAT_NAMES[self.format]} needs a file. Add -o FILE.", parameter="output")

    @property
    def is_table(self) -> bool:
        """Whether the format is an aligned table for people to read."""
        return self.format == "table"

    def protect_inputs(self, inputs: Iterable[PathLike]) -> None:
        """Raise an error if the output would overwrite one of `inputs`. Call it before any slow work."""
        if self.path:
            check_output(self.path, inputs)

    def write_frames(self, frames: Iterable[pl.DataFrame], heading: Sequence[str] = (), footer: str = "") -> None:
        """Write `frames` as one table. `heading` and `footer` appear only in the format "table"."""
        with self.open_writer(heading, footer) as write_frame:
            for frame in frames:
                write_frame(frame)

    def write_binary(self, write_content: Callable[[BinaryIO], object]) -> None:
        """Call `write_content` with the open destination, for a result that is not a frame."""
        with self._open_file() as file:
            write_content(file)
            file.flush()

    @contextmanager
    def open_writer(self, heading: Sequence[str] = (), footer: str = "") -> Iterator[FrameWriter]:
        """Yield a function that appends a frame. A file appears only if the block completes."""
        with self._open_file() as file:
            writer: AbstractContextManager[FrameWriter]
            if self.is_table:
                writer = _open_table_writer(file, "utf-8" if self.path else sys.stdout.encoding, heading, footer)
            else:
                writer = _WRITERS_BY_FORMAT[self.format](file)
            with writer as write_frame:
                yield write_frame
            file.flush()

    def _infer_format(self) -> str:
        if not self.path:
            return "table"
        suffix = Path(self.path).suffix.lower()
        if suffix not in _FORMATS_BY_SUFFIX:
            suffixes = ", ".join(sorted(filter(None, _FORMATS_BY_SUFFIX)))
            raise SettingError(
                f"Cannot write a {suffix} file. End the name in one of {suffixes}; or choose a --format.",
                parameter="output",
            )
        return _FORMATS_BY_SUFFIX[suffix]

    def _open_file(self) -> AbstractContextManager[BinaryIO]:
        return write_atomically(self.path) if self.path else _open_standard_output()


@contextmanager
def _open_standard_output() -> Iterator[BinaryIO]:
    try:
        yield sys.stdout.buffer
    except BrokenPipeError:  # The reader closed the pipe, as `head` does. Click exits quietly.
        raise
    except OSError as error:
        raise StorageError(f"Cannot write to standard output: {error.strerror}.") from error


@contextmanager
def _open_table_writer(file: BinaryIO, encoding: str, heading: Sequence[str], footer: str) -> Iterator[FrameWriter]:
    pending_heading = "".join(f"{escape_control_characters(line)}\n" for line in heading)

    def write_text(text: str) -> None:
        file.write(text.encode(encoding, "backslashreplace"))

    def write_frame(frame: pl.DataFrame) -> None:
        nonlocal pending_heading
        separator = "\n" if heading else ""
        write_text(pending_heading + separator + format_aligned_table(frame))
        pending_heading = ""

    yield write_frame
    if footer:
        write_text(f"\n{footer}\n")


@contextmanager
def _open_text_writer(
    file: BinaryIO, format_frame: Callable[[pl.DataFrame, bool], str], ending: str = ""
) -> Iterator[FrameWriter]:
    """`format_frame` takes a frame, and whether it is the first one, which carries the header."""
    is_first = True

    def write_frame(frame: pl.DataFrame) -> None:
        nonlocal is_first
        file.write(format_frame(frame, is_first).encode())
        is_first = False

    yield write_frame
    file.write(ending.encode())


def _open_delimited_writer(file: BinaryIO, separator: str) -> AbstractContextManager[FrameWriter]:
    import polars as pl

    def format_frame(frame: pl.DataFrame, is_first: bool) -> str:
        # A leading apostrophe keeps a spreadsheet from evaluating the cell as a formula.
        escaped_frame = frame.with_columns(pl.col(pl.String).str.replace(f"^({FORMULA_PREFIX_PATTERN})", "'$1"))
        text = escaped_frame.write_csv(include_header=is_first, separator=separator)
        if not file.isatty():
            return text
        lines = (separator.join(map(escape_control_characters, line.split(separator))) for line in text.split("\n"))
        return "\n".join(lines)

    return _open_text_writer(file, format_frame)


def _format_json_lines(frame: pl.DataFrame) -> str:
    """Also escape the characters that JSON allows raw and that a terminal interprets, such as U+009B."""
    text = frame.write_ndjson()
    if text.isascii() and "\x7f" not in text:
        return text
    return _RAW_CONTROL_CHARACTER.sub(lambda match: f"\\u{ord(match[0]):04x}", text)


@contextmanager
def _open_json_writer(file: BinaryIO) -> Iterator[FrameWriter]:
    """Write one array, with an object on each line."""
    has_rows = False

    def write_frame(frame: pl.DataFrame) -> None:
        nonlocal has_rows
        if len(frame):
            objects = _format_json_lines(frame).encode().rstrip().replace(b"\n", b",\n")
            file.write((b",\n" if has_rows else b"[\n") + objects)
            has_rows = True

    yield write_frame
    file.write(b"\n]\n" if has_rows else b"[]\n")


@contextmanager
def _open_parquet_writer(file: BinaryIO) -> Iterator[FrameWriter]:
    """Polars cannot append to Parquet, so the batches are spooled to disk and then streamed into one file."""
    import polars as pl

    with tempfile.TemporaryDirectory() as directory:
        batch_paths: list[Path] = []

        def write_frame(frame: pl.DataFrame) -> None:
            batch_paths.append(Path(directory, str(len(batch_paths))))
            with _convert_polars_errors():
                frame.write_ipc(batch_paths[-1], compression="lz4")

        yield write_frame
        with _convert_polars_errors():
            pl.scan_ipc(batch_paths, glob=False).sink_parquet(file.name)


@contextmanager
def _convert_polars_errors() -> Iterator[None]:
    """Raise `OSError` in place of the error of its own with which Polars reports a full disk."""
    import polars as pl

    try:
        yield
    except pl.exceptions.PolarsError as error:
        raise OSError(str(error).splitlines()[0]) from error


_WRITERS_BY_FORMAT: dict[str, Callable[[BinaryIO], AbstractContextManager[FrameWriter]]] = {
    "csv": partial(_open_delimited_writer, separator=","),
    "tsv": partial(_open_delimited_writer, separator="\t"),
    "json": _open_json_writer,
    "jsonl": partial(_open_text_writer, format_frame=lambda frame, _: _format_json_lines(frame)),
    "parquet": _open_parquet_writer,
    "markdown": partial(_open_text_writer, format_frame=format_markdown_table),
    "latex": partial(_open_text_writer, format_frame=format_latex_table, ending=LATEX_END),
}
FORMATS = ("table", *_WRITERS_BY_FORMAT)
