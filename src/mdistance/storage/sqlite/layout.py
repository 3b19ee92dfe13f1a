"""The files of an SQLite store, and how they are recognized without opening a connection.

POSIX drops a process's locks on a file when it closes any descriptor of that file, including the locks that SQLite
holds. So the functions that read a signature must not be called on a store that this process has open for writing.
"""

from pathlib import Path

from mdistance.utils.files import has_prefix, read_prefix

SQLITE_MAGIC = b"SQLite format 3\0"
APPLICATION_ID = b"MDst"
_APPLICATION_ID_OFFSET = 68


def get_sibling_path(path: Path, suffix: str) -> Path:
    return Path(f"{path.resolve()}{suffix}")


def get_snapshot_root(path: Path) -> Path:
    """Return the directory of the store's snapshots, named locks and leases. All of it can be rebuilt."""
    return get_sibling_path(path, ".snapshots")


def has_wal(path: Path) -> bool:
    """Return whether the store has a write-ahead log that is not empty."""
    try:
        return get_sibling_path(path, "-wal").stat().st_size > 0
    except FileNotFoundError:
        return False


def remove_wal(path: Path) -> None:
    for suffix in "-wal", "-shm":
        get_sibling_path(path, suffix).unlink(missing_ok=True)


def has_store_signature(path: Path) -> bool:
    header = read_prefix(path, _APPLICATION_ID_OFFSET + len(APPLICATION_ID))
    return header.startswith(SQLITE_MAGIC) and header[_APPLICATION_ID_OFFSET:] == APPLICATION_ID


def belongs_to_database(path: Path) -> bool:
    database_name = path.name.removesuffix("-wal").removesuffix("-shm")
    return has_prefix(path.with_name(database_name), SQLITE_MAGIC)
