"""The in-memory data model: ids, the event log, the rating scale, the catalogue and the rating matrix."""
