"""A reader for each input format. `dispatch.open_table` selects one, and every reader returns a `Table`."""
