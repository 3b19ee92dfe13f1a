"""Durable storage of events: the `EventStore` protocol, and its backends.

Other packages open a store by its path or URL, and use it through `storage.protocols` and `storage.records`. They
never import a backend. Importing this package loads neither NumPy nor Polars.
"""

from mdistance.storage.backends import (
    belongs_to_store,
    detect_database_format,
    is_database,
    is_same_store,
    is_store,
    open_store,
    open_store_reader,
    restore_store,
)
from mdistance.storage.protocols import EventStore, StoreLocation, StoreReader

__all__ = [
    "EventStore",
    "StoreLocation",
    "StoreReader",
    "belongs_to_store",
    "detect_database_format",
    "is_database",
    "is_same_store",
    "is_store",
    "open_store",
    "open_store_reader",
    "restore_store",
]
