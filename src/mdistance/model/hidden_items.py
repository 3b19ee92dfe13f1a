"""`Model.hidden`: the set of items that are excluded from every list."""

from collections.abc import Callable, Iterable
from collections.abc import Set as AbstractSet
from typing import Any, NamedTuple

import numpy as np

from mdistance.data.axis import MatrixAxis
from mdistance.data.ids import Id, normalize_id, normalize_ids
from mdistance.errors import DataError
from mdistance.utils.arrays import BoolArray

_ELEMENT_METHODS = ("add", "discard", "remove")
_MUTATING_METHODS = (
    *_ELEMENT_METHODS,
    *("pop", "clear", "update", "difference_update", "intersection_update", "symmetric_difference_update"),
    *("__ior__", "__isub__", "__iand__", "__ixor__"),
)
_READING_METHODS = (
    *("union", "difference", "intersection", "symmetric_difference", "isdisjoint", "issubset", "issuperset"),
    *("__or__", "__sub__", "__and__", "__xor__", "__le__", "__lt__", "__ge__", "__gt__"),
)


class _CachedMask(NamedTuple):
    version: object
    items: MatrixAxis
    hidden_ids: frozenset[Id]
    item_count: int
    """The number of items that `is_visible` was computed for. The rest of the array is spare capacity."""
    is_visible: BoolArray


class HiddenItems(set[Id]):
    """A set of item ids that any thread may modify. It caches a mask by item index until it is modified.

    Every method normalizes the ids that it receives, so `7` and `"7"` are one element.
    """

    def __init__(self, items: Iterable[Id] = (), as_text: bool = False) -> None:
        """With `as_text`, the elements are strings even if they are canonical integers."""
        self.as_text = as_text
        super().__init__(self.to_elements(items))
        self._version = object()  # Replaced after each modification.
        self._cache: _CachedMask | None = None

    def __contains__(self, item: object) -> bool:
        try:
            return super().__contains__(self.to_element(item))
        except DataError:
            return False

    def to_element(self, item: object) -> Id:
        label = normalize_id(item)
        return str(label) if self.as_text else label

    def to_elements(self, items: Iterable[Id]) -> set[Id]:
        labels = normalize_ids(tuple(items) if isinstance(items, AbstractSet) else items)
        return set(map(str, labels) if self.as_text else labels)

    def get_ids(self) -> frozenset[Id]:
        # `tuple` copies in one step, so another thread cannot modify the set during the iteration.
        return frozenset(map(normalize_id, tuple(self)))

    def get_visible_mask(self, items: MatrixAxis) -> BoolArray:
        """Return whether each item index is not hidden. Each item added since the last call costs one lookup."""
        version = self._version
        cache = self._cache
        item_count = items.ids.unknown_index
        capacity = len(items.counts)
        if cache and cache.version is version and cache.items is items and len(cache.is_visible) == capacity:
            hidden_ids = cache.hidden_ids
            is_visible = cache.is_visible
            for index in range(cache.item_count, item_count):
                is_visible[index] = items.ids.get_label(index) not in hidden_ids
        else:
            hidden_ids = self.get_ids()
            is_visible = np.ones(capacity, np.bool_)
            is_visible[[index for index in map(items.ids.get_index, hidden_ids) if index < item_count]] = False
        self._cache = _CachedMask(version, items, hidden_ids, item_count, is_visible)
        return is_visible

    def __reduce__(self) -> tuple[Any, ...]:
        return HiddenItems, (tuple(self), self.as_text)


def _wrap_set_method(name: str) -> Callable[..., Any]:
    """Return the `set` method `name`, with normalized arguments. A mutating one also invalidates the cached mask."""
    method = getattr(set, name)
    normalize = HiddenItems.to_element if name in _ELEMENT_METHODS else HiddenItems.to_elements
    is_mutating = name in _MUTATING_METHODS

    def call_method(self: HiddenItems, *arguments: Any) -> Any:
        try:
            return method(self, *(normalize(self, argument) for argument in arguments))
        finally:
            if is_mutating:
                self._version = object()

    return call_method


for _name in (*_MUTATING_METHODS, *_READING_METHODS):
    setattr(HiddenItems, _name, _wrap_set_method(_name))
