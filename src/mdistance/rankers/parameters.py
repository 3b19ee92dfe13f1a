"""The types in which a fitted ranker is handed to the model file."""

from typing import Any, NamedTuple

ModelParameters = dict[str, Any]
"""A ranker's fitted state as the model file stores it, by name. Each value is one of:

- `SparseRows` from item to item, with one or several values in each entry;
- a float array whose every axis is indexed by item (with no axis, it is a scalar);
- an `UnindexedArray`.

The first two are reindexed when item indices change, as they do when a model that has taken writes is saved.
"""


class UnindexedArray(NamedTuple):
    """A model parameter that is saved and restored unchanged: a dense array, a sparse array or a tuple of strings."""

    values: Any
