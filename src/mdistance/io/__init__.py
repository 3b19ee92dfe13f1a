"""Loads events, pairs, titles and catalogues from any supported input. Data passes through these steps in order:

1. `readers/` detects the format, and produces a `RawTable` of text cells or a set of named columns.
2. `schema/` finds the header and the role of each column, and produces a `Table`.
3. `event_parsing.py` converts the `Table` to `Ratings`, and `item_tables.py` converts it to titles or a catalogue.

`loading.py` has the functions that other packages call.
"""
