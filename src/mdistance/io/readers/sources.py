"""Byte streams from files, pipes, compressed data and archive members, with limits on their decompressed size."""

from __future__ import annotations

import bz2
import gzip
import io
import lzma
import re
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import Any
from xml.parsers.expat import ExpatError

from mdistance.errors import DataError
from mdistance.io.options import ALLOWED_DECOMPRESSED_BYTES, MAX_COMPRESSION_RATIO, MAX_INPUT_BYTES

BLOCK_BYTES = 4 << 20
_HEAD_BYTES = 4096
_DECOMPRESSORS_BY_MAGIC_PATTERN: dict[bytes, Callable[[Any], Any]] = {
    rb"\x1f\x8b": gzip.open,
    rb"BZh[1-9](1AY|\x17rE)": bz2.open,
    rb"\xfd7zXZ": lzma.open,
}
_READ_ERRORS = (
    OSError,
    EOFError,
    RuntimeError,  # zipfile raises this for an encrypted member or an unknown compression method.
    ValueError,
    zlib.error,
    lzma.LZMAError,
    zipfile.BadZipFile,
    tarfile.TarError,
    ExpatError,
)


@contextmanager
def convert_read_errors(name: str) -> Iterator[None]:
    """Convert an error of the file system, a decompressor or the XML parser to a `DataError` about the input `name`."""
    try:
        yield
    except DataError:  # A subclass of ValueError.
        raise
    except _READ_ERRORS as error:
        reason = getattr(error, "strerror", None) or f"it is damaged or cut short ({error})"
        raise DataError(f"Cannot read {name}: {reason}.") from error


class ByteSource:
    """A binary stream that is read once. `head` holds its first bytes, which `read` still returns.

    `path` is set only if the stream is a regular file that can be opened again. `get_compressed_size` is set only if
    the stream is the output of a decompressor, and limits its expansion.
    """

    def __init__(
        self, name: str, stream: Any, path: Path | None = None, get_compressed_size: Callable[[], int] | None = None
    ) -> None:
        self.name = name
        self.path = path
        self._stream = stream
        self._get_compressed_size = get_compressed_size
        with convert_read_errors(name):
            self.head: bytes = stream.read(_HEAD_BYTES)
        self._unread_head = self.head
        self._bytes_read = 0
        self.is_exhausted = False
        """Whether the last `read` reached the end of the stream."""

    def read(self, size: int) -> bytes:
        data: bytes = self._unread_head[:size]
        self._unread_head = self._unread_head[size:]
        with convert_read_errors(self.name):
            stream_data: bytes = self._stream.read(size - len(data))
        data += stream_data
        self._bytes_read += len(data)
        self.is_exhausted = len(data) < size
        compressed_size = self._get_compressed_size() if self._get_compressed_size else None
        check_size(self.name, self._bytes_read, compressed_size)
        return data

    def iter_blocks(self) -> Iterator[bytes]:
        return iter(partial(self.read, BLOCK_BYTES), b"")

    def get_path_or_bytes(self) -> Path | bytes:
        """For formats that need random access: return the path of a regular file, or else read all bytes."""
        return self.path or b"".join(self.iter_blocks())

    def open_decompressed(self) -> ByteSource:
        """Return a source of the decompressed bytes if this is gzip, bzip2 or xz, and otherwise this source."""
        for magic_pattern, open_decompressor in _DECOMPRESSORS_BY_MAGIC_PATTERN.items():
            if re.match(magic_pattern, self.head):
                return ByteSource(self.name, open_decompressor(self), get_compressed_size=self.get_stored_size)
        return self

    def get_stored_size(self) -> int:
        """Return the size before decompression. It counts only the bytes read so far, to stop a zip bomb early."""
        return self._get_compressed_size() if self._get_compressed_size else self._bytes_read


MemberOpeners = Mapping[str, Callable[[], ByteSource]]
"""For each file of a directory or an archive, a function that opens it. Each key starts with the container's name."""


def check_size(name: str, size: int, compressed_size: int | None) -> None:
    """Raise an error if `size` bytes exceed the limit for any input, or for an expansion of `compressed_size`."""
    limit = MAX_INPUT_BYTES
    if compressed_size is not None:
        limit = min(limit, max(ALLOWED_DECOMPRESSED_BYTES, MAX_COMPRESSION_RATIO * compressed_size))
    if size > limit:
        remedy = "Save it as Parquet." if compressed_size is None else "If it really is ratings, unpack it first."
        raise DataError(f"{name} expands to more than the limit of {limit >> 20:,} MB. {remedy}")


def open_file(path: Path, stack: ExitStack) -> ByteSource:
    """Open a regular file or a named pipe. `stack` closes it."""
    with convert_read_errors(str(path)):
        stream = stack.enter_context(path.open("rb"))
        return ByteSource(str(path), stream, path if path.is_file() else None)


def to_seekable(content: Path | bytes) -> Path | io.BytesIO:
    return content if isinstance(content, Path) else io.BytesIO(content)


def list_directory_members(directory: Path, stack: ExitStack) -> MemberOpeners:
    """Opening a member closes the previous one, because the Netflix Prize has more files than a process may open."""
    member_stack = stack.enter_context(ExitStack())

    def open_member(path: Path) -> ByteSource:
        member_stack.close()
        return open_file(path, member_stack)

    with convert_read_errors(str(directory)):
        return {str(path): partial(open_member, path) for path in _iter_files(directory, is_root=True)}


def _iter_files(directory: Path, is_root: bool) -> Iterator[Path]:
    """Descend into every subdirectory of the root, and below that only into partitions such as `year=2024`."""
    for path in directory.iterdir():
        if path.is_file():
            yield path
        elif path.is_dir() and (is_root or ("=" in path.name and not path.is_symlink())):
            yield from _iter_files(path, is_root=False)


def list_zip_members(name: str, archive: zipfile.ZipFile) -> MemberOpeners:
    def open_member(member: zipfile.ZipInfo) -> ByteSource:
        check_size(name, member.file_size, member.compress_size)
        with convert_read_errors(name):
            stream = archive.open(member)
            return ByteSource(f"{name}/{member.filename}", stream, get_compressed_size=lambda: member.compress_size)

    # `ZipInfo.is_dir` raises IndexError for an empty name in Python 3.11.
    files = [member for member in archive.infolist() if not member.filename.endswith("/")]
    return {f"{name}/{member.filename}": partial(open_member, member) for member in files}


def list_tar_members(source: ByteSource, stack: ExitStack) -> MemberOpeners:
    with convert_read_errors(source.name):
        content = source.get_path_or_bytes()
        file = stack.enter_context(content.open("rb")) if isinstance(content, Path) else io.BytesIO(content)
        stored_size = source.path.stat().st_size if source.path else source.get_stored_size()
        archive = stack.enter_context(tarfile.TarFile(fileobj=file))
        files = [member for member in archive.getmembers() if member.isfile()]

    def open_member(member: tarfile.TarInfo) -> ByteSource:
        stream = archive.extractfile(member)
        return ByteSource(f"{source.name}/{member.name}", stream, get_compressed_size=lambda: stored_size)

    return {f"{source.name}/{member.name}": partial(open_member, member) for member in files}
