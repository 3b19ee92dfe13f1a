"""Extraction of titles from the column of item names in an event log."""

import polars as pl

from mdistance.data.ids import Id, normalize_id
from mdistance.io.schema.column_names import is_generic_title_name
from mdistance.io.schema.export_detection import find_known_export
from mdistance.io.table import Table
from mdistance.utils.arrays import IndexArray

_MIN_AGREEMENT = 0.8
"""The fraction of an item's further rows that must repeat its name, for a generic column to describe the item."""


def has_explicit_titles(table: Table) -> bool:
    """Return whether the header says that the title column names the item, and not the customer or the review."""
    return find_known_export(table.header) is not None or not is_generic_title_name(table.column_names["title"])


def extract_titles(table: Table, item_labels: pl.Series, item_indices: IndexArray) -> dict[Id, str]:
    """Remove the title column of `table`, and return each item's most frequent name; of equals, the latest.

    A column with a generic name, such as `name`, gives titles only if its values follow the items.
    """
    column = table.columns.pop("title")()
    if column.dtype.is_nested() or column.dtype in (pl.Object, pl.Binary):
        return {}
    counts = (
        pl.LazyFrame({"item": item_indices, "title": column})
        .with_row_index("row")
        .group_by("item", "title")
        .agg(pl.len(), pl.col("row").max())
        .with_columns(pl.col("title").cast(pl.String).str.strip_chars().str.normalize("NFC"))
        .filter(pl.col("title") != "")
        .sort("item", "len", "row")
        .collect()
    )
    titles = counts.unique("item", keep="last", maintain_order=True)
    if not has_explicit_titles(table):
        repeat_count = int(counts["len"].sum()) - len(titles)
        agreeing_count = int(titles["len"].sum()) - len(titles)
        is_distinctive = 2 * titles["title"].n_unique() > len(titles)
        if not (is_distinctive and agreeing_count >= _MIN_AGREEMENT * repeat_count > 0):
            del table.report.facts["title column"]
            return {}
    return dict(zip(map(normalize_id, item_labels.gather(titles["item"])), titles["title"], strict=True))
