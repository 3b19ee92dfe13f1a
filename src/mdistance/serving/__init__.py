"""What runs between a store and the HTTP layer: ingestion, snapshots, replicas and maintenance.

Everything here works through `storage.EventStore`, so it is the same for every backend.
"""
