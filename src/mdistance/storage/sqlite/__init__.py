"""The SQLite backend: a store in one local file. docs/storage.md describes its tables."""
