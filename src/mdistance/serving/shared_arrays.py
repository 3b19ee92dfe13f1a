"""Sharing between workers the large arrays that each of them derives from a snapshot."""

from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mdistance.model.serialization import map_file
from mdistance.utils.files import replace_atomically

_MIN_SHARED_BYTES = 1 << 20


class FileBackedAllocator:
    """Replaces arrays with copy-on-write mappings of files in a snapshot's directory.

    Every worker derives the same arrays in the same order, so a file is named by its position in that order. The first
    worker writes it. The others map it only after comparing it with their own array, so no file is trusted.
    """

    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self._file_numbers = count()

    def __call__(self, array: NDArray[Any], spare: int = 0) -> NDArray[Any]:
        """Return the 1-D `array` followed by `spare` zeros, in shared memory if that is possible and saves any."""
        path = self._directory / f"{next(self._file_numbers)}.array"
        if not spare and not _has_private_memory(array):
            return array
        if array.nbytes >= _MIN_SHARED_BYTES:
            shared = _map_if_equal(path, array, spare)
            if shared is None:
                _write_array(path, array, spare)
                shared = _map_if_equal(path, array, spare)
            if shared is not None:
                return shared
        return np.append(array, np.zeros(spare, array.dtype)) if spare else array


def _has_private_memory(array: NDArray[Any]) -> bool:
    """Return False for a view of a mapped file, and for one value that is broadcast."""
    owner = array
    while isinstance(owner.base, np.ndarray):
        owner = owner.base
    return not isinstance(owner.base, memoryview) and array.strides[0] != 0


def _write_array(path: Path, array: NDArray[Any], spare: int) -> None:
    # The disk may be full, or the snapshot may just have been replaced. The array then stays private.
    with suppress(OSError, ValueError), replace_atomically(path) as temporary_path, temporary_path.open("wb") as file:
        array.tofile(file)
        file.truncate(array.nbytes + spare * array.itemsize)


def _map_if_equal(path: Path, array: NDArray[Any], spare: int) -> NDArray[Any] | None:
    with suppress(OSError, ValueError):
        with path.open("rb") as file:
            mapped = map_file(file).view(array.dtype)
        if len(mapped) == len(array) + spare and np.array_equal(mapped[: len(array)], array):
            return mapped
    return None
