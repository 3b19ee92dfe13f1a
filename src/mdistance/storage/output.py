"""Writing an output file atomically, and never over an input or a store."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import BinaryIO

from mdistance.errors import StorageError
from mdistance.storage.backends import belongs_to_store
from mdistance.utils.files import PathLike, replace_atomically, to_local_path


def check_output(path: PathLike, inputs: Iterable[PathLike] = ()) -> Path:
    """Return `path` as a local path, or raise an error if it is a directory, one of `inputs`, or part of a store."""
    target = to_local_path(path)
    if target.is_dir():
        raise StorageError(f"{target} is a directory. Give the name of a file to write.")
    if not target.parent.is_dir():
        raise StorageError(f"Cannot write {target}: there is no directory {target.parent}.")
    if target.is_file():
        for input_name in inputs:
            input_path = Path(os.path.expanduser(input_name))  # noqa: PTH111  See `to_local_path`.
            if input_path.exists() and target.samefile(input_path):
                raise StorageError(f"{target} is an input, and writing would destroy it. Choose another name.")
    if belongs_to_store(target):
        raise StorageError(f"{target} belongs to a store, and writing would destroy it. Choose another name.")
    return target


@contextmanager
def write_atomically(path: PathLike, inputs: Iterable[PathLike] = (), is_private: bool = False) -> Iterator[BinaryIO]:
    """Yield a binary file that replaces `path` if the block succeeds.

    `inputs` are as for `check_output`, and `is_private` as for `replace_atomically`.
    """
    target = check_output(path, inputs)
    is_device = target.exists() and not target.is_file()  # Such as /dev/null, which must not be replaced.
    try:
        with (
            nullcontext(target) if is_device else replace_atomically(target, is_private) as destination,
            destination.open("wb") as file,
        ):
            yield file
    except OSError as error:
        raise StorageError(f"Cannot write {path}: {error.strerror or error}.") from error
