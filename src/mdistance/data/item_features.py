"""A catalogue's attributes by item index, for filters, diversity limits and content similarity."""

from __future__ import annotations

from typing import Any

import numpy as np

from mdistance.data.catalog import Catalog
from mdistance.data.conditions import Conditions
from mdistance.data.id_map import IdMap
from mdistance.errors import SettingError
from mdistance.messages import Option
from mdistance.utils.arrays import BoolArray, Int64Array, SparseRows, build_csr
from mdistance.utils.fork_safety import require_polars_threads

_MAX_CACHE_SIZE = 64


class ItemFeatureIndex:
    """Maps `catalog` to the indices of `item_ids`. Every result has `item_capacity` elements or rows.

    Results are cached without a lock. Two threads may compute the same entry, and their results are equal.
    """

    def __init__(self, catalog: Catalog | None, item_ids: IdMap, item_capacity: int) -> None:
        self.catalog = catalog
        self._item_ids = item_ids
        self._item_capacity = item_capacity
        self._catalog_rows: Int64Array | None = None
        self._feature_vectors: tuple[SparseRows, int] | None = None
        self._cache: dict[Conditions | str, Any] = {}

    def with_catalog(self, catalog: Catalog | None) -> ItemFeatureIndex:
        """Return the index of another version of the catalogue. If it has the same items, their lookup is reused."""
        index = ItemFeatureIndex(catalog, self._item_ids, self._item_capacity)
        if catalog is not None and self.catalog is not None and catalog.items.equals(self.catalog.items):
            index._catalog_rows = self._catalog_rows
        return index

    def get_category_version(self) -> object:
        """See `ContentVectors.category_version`."""
        return None if self.catalog is None else self.catalog.content_vectors.category_version

    def resolve_ids(self) -> ItemFeatureIndex:
        """Look up the catalogue's ids immediately and return `self`, which later writes to the ids do not affect."""
        self.get_catalog_rows()
        return self

    def get_catalog_rows(self) -> Int64Array:
        """Return each item's row in the catalogue, or -1."""
        catalog_rows = self._catalog_rows
        if catalog_rows is None:
            catalog_rows = np.full(self._item_capacity, -1)
            if self.catalog is not None:
                require_polars_threads()
                catalog_rows[self._item_ids.get_indices(self.catalog.items)] = np.arange(len(self.catalog))
            self._catalog_rows = catalog_rows
        return catalog_rows

    def get_feature_vectors(self) -> tuple[SparseRows, int]:
        """Return a sparse vector for each item, and the number of features. A dot product of two is their cosine."""
        if self._feature_vectors is None:
            if self.catalog is None:
                vectors = build_csr(np.empty(0, np.int64), np.empty(0, np.uint32), np.empty(0))
                feature_count = 0
            else:
                vectors = self.catalog.content_vectors.rows
                feature_count = self.catalog.content_vectors.feature_count
            self._feature_vectors = self._reindex_rows(vectors), feature_count
        return self._feature_vectors

    def match_conditions(self, conditions: Conditions) -> BoolArray:
        """Return a shared mask of the items that satisfy `conditions`. One without a row has only empty cells."""
        mask: BoolArray | None = self._cache.get(conditions)
        if mask is None:
            matches_empty_row = all(condition.operator == "not" for condition in conditions)
            row_mask = self._require_catalog("where").match_conditions(conditions)
            mask = np.append(row_mask, matches_empty_row)[self.get_catalog_rows()]
            self._cache_result(conditions, mask)
        return mask

    def get_attribute_values(self, attribute: str) -> SparseRows:
        """Return a row for each item, whose indices are the codes of its values of `attribute`."""
        values: SparseRows | None = self._cache.get(attribute)
        if values is None:
            values = self._reindex_rows(self._require_catalog("at_most").encode_attribute(attribute))
            self._cache_result(attribute, values)
        return values

    def _reindex_rows(self, rows: SparseRows) -> SparseRows:
        """Reorder `rows` from catalogue order to item indices. Index -1 selects an appended empty row."""
        catalog_rows = self.get_catalog_rows()
        return rows._replace(start=np.append(rows.start, 0)[catalog_rows], stop=np.append(rows.stop, 0)[catalog_rows])

    def _require_catalog(self, parameter: str) -> Catalog:
        if self.catalog is None:
            raise SettingError(
                Option(parameter),
                " needs the items' attributes. Give them with ",
                Option("catalog"),
                ".",
                parameter=parameter,
            )
        return self.catalog

    def _cache_result(self, key: Conditions | str, result: Any) -> None:
        """Add an entry, after emptying a full cache. The dict is replaced, because other threads may be reading it."""
        entries = self._cache if len(self._cache) < _MAX_CACHE_SIZE else {}
        self._cache = {**entries, key: result}
