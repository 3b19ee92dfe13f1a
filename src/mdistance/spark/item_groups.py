"""Assigns items to *groups*, each of which is one task that computes the pair totals of its items.

A group's task receives the rows of only those users who have one of its items. An item's *load* is the number of row
entries that it causes to be sent. A *light* group's rows fit in memory together. A *heavy* group has so few items that
it can hold a total for each of them with every other item, and its rows are streamed in batches. An item that every
user has therefore needs no more memory than any other.
"""

import math
from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

import numpy as np

from mdistance.spark.memory import MemoryBudget
from mdistance.utils.arrays import Float64Array, IndexArray, Int64Array, SparseRows, mark_run_starts

Shard = TypeVar("Shard")
"""What one block sends to one group."""

_NO_GROUP = -1


def compute_item_loads(rows: SparseRows, users: IndexArray, items: IndexArray, item_capacity: int) -> Float64Array:
    """Return each item's load from the pairs (`users`, `items`): the lengths of those users' `rows`, each plus 1."""
    return np.bincount(items, rows.get_lengths()[users] + 1.0, item_capacity).astype(float)


class ItemGroups:
    """The assignment of items to groups. Heavy groups have the lowest indices, and an item without load has no group.

    term_count: the number of totals that are kept for each pair of items.
    """

    def __init__(self, loads: Float64Array, term_count: int, budget: MemoryBudget, core_count: int) -> None:
        self._batch_size = budget.batch_size
        max_heavy_group_size = max(budget.buffer_size // (term_count * len(loads)), 1)
        is_heavy = loads * max_heavy_group_size > budget.batch_size
        self.group_by_item: Int64Array = np.full(len(loads), _NO_GROUP)

        # Heavy items are assigned in snake order, by descending load, which balances the groups.
        heavy_items = np.argsort(-loads, kind="stable")[: np.count_nonzero(is_heavy)]
        groups_per_core = math.ceil(len(heavy_items) / max_heavy_group_size / core_count)
        self._heavy_group_count = min(groups_per_core * core_count, len(heavy_items))
        passes, offsets = np.divmod(np.arange(len(heavy_items)), max(self._heavy_group_count, 1))
        self.group_by_item[heavy_items] = np.where(passes % 2, self._heavy_group_count - 1 - offsets, offsets)

        # Light items are cut into runs of about equal load: at most a batch, and small enough to use every core.
        light_items = np.flatnonzero((loads > 0) & ~is_heavy)
        light_loads = loads[light_items]
        group_load = min(budget.batch_size, light_loads.sum() // core_count + 1)
        light_groups = mark_run_starts(light_loads.cumsum() // group_load).cumsum() - 1
        self.group_by_item[light_items] = self._heavy_group_count + light_groups
        self.group_count = int(self.group_by_item.max()) + 1

    def get_items(self, group: int) -> IndexArray:
        return np.flatnonzero(self.group_by_item == group).astype(np.uint32)

    def iter_group_users(self, users: IndexArray, items: IndexArray) -> Iterator[tuple[int, Int64Array]]:
        """Yield each group that has an item of the pairs (`users`, `items`), with the distinct users of those pairs."""
        keys = np.sort(self.group_by_item[items] << 32 | users)
        keys = keys[mark_run_starts(keys) & (keys >= 0)]
        group_starts = np.flatnonzero(mark_run_starts(keys >> 32))
        for group_keys in np.split(keys, group_starts)[1:]:
            yield int(group_keys[0] >> 32), group_keys & 0xFFFFFFFF

    def iter_batches(
        self, group: int, shards: Iterable[Shard], get_size: Callable[[Shard], int]
    ) -> Iterator[tuple[list[Shard], bool]]:
        """Yield the group's shards in batches, each with whether it is the only one. A light group has one batch."""
        max_size = self._batch_size if group < self._heavy_group_count else math.inf
        batch: list[Shard] = []
        batch_size = 0
        is_first_batch = True
        for shard in shards:
            if batch and batch_size + get_size(shard) > max_size:
                yield batch, False
                batch = []
                batch_size = 0
                is_first_batch = False
            batch.append(shard)
            batch_size += get_size(shard)
        yield batch, is_first_batch
