"""The CPUs and the memory that this process may use: those of the host, within the limits of its cgroups.

A container's limits are cgroup files, in version 1 or 2. A limit on any ancestor of the process's cgroup applies too.
"""

import math
import os
from collections.abc import Iterator
from functools import cache
from pathlib import Path, PurePosixPath
from typing import NamedTuple

_MEMBERSHIP_PATH = Path("/proc/self/cgroup")
_MOUNT_DIRECTORY = Path("/sys/fs/cgroup")


class _MemoryFiles(NamedTuple):
    limit: str
    usage: str
    reclaimable_key: str
    """The entry of memory.stat for the page cache that counts as usage, and that the kernel frees on demand."""


_MEMORY_FILES = (
    _MemoryFiles("memory.max", "memory.current", "inactive_file"),
    _MemoryFiles("memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file"),
)
"""For cgroup versions 2 and 1."""


def get_cpu_count() -> int:
    """Return the number of cores that the process may run on, or its CPU quota rounded up if that is smaller."""
    core_count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min((core_count, *_read_cpu_quotas()))


def get_available_memory() -> int:
    """Return the number of bytes that the process can allocate without swapping or exceeding a limit."""
    import psutil  # `mdistance --help` imports this module, and does not need psutil.

    return min((psutil.virtual_memory().available, *_iter_remaining_memory()))


@cache
def _read_cpu_quotas() -> list[int]:
    """Return each quota as a number of cores. No quota is "max" in version 2, and -1 in version 1."""
    quotas = []
    for directory in _iter_cgroup_directories("cpu"):
        match _read_fields(directory / "cpu.max") or [
            *_read_fields(directory / "cpu.cfs_quota_us"),
            *_read_fields(directory / "cpu.cfs_period_us"),
        ]:
            case [quota, period] if quota.isdigit():
                quotas.append(math.ceil(int(quota) / int(period)))
    return quotas


def _iter_remaining_memory() -> Iterator[int]:
    for directory in _iter_cgroup_directories("memory"):
        for files in _MEMORY_FILES:
            match _read_fields(directory / files.limit), _read_fields(directory / files.usage):
                case [limit], [usage] if limit.isdigit():
                    fields = _read_fields(directory / "memory.stat")
                    statistics = dict(zip(fields[::2], fields[1::2], strict=True))
                    yield max(int(limit) - int(usage) + int(statistics.get(files.reclaimable_key, 0)), 0)


def _iter_cgroup_directories(controller: str) -> Iterator[Path]:
    """Yield the directories of the process's cgroup for `controller`, and of its ancestors.

    Some may not exist: a container can have its own cgroup mounted as the root, while its path is that on the host.
    """
    for line in _read_text(_MEMBERSHIP_PATH).splitlines():
        _, controllers, path = line.split(":", 2)
        is_version_2 = not controllers
        if is_version_2 or controller in controllers.split(","):
            root = _MOUNT_DIRECTORY if is_version_2 else _MOUNT_DIRECTORY / controller
            cgroup = PurePosixPath(path.lstrip("/"))
            yield from (root / ancestor for ancestor in (cgroup, *cgroup.parents))


def _read_fields(path: Path) -> list[str]:
    return _read_text(path).split()


def _read_text(path: Path) -> str:
    """Return "" for a file that is absent, as all are on systems other than Linux."""
    try:
        return os.fsdecode(path.read_bytes())
    except OSError:
        return ""
