"""M-distance clusters: equal *bands* of the rating scale, to which items belong by their mean rating.

In a user's row that is sorted by item mean, each band is one contiguous range of entries.
"""

from typing import NamedTuple

import numpy as np

from mdistance.sparse.rows import get_row
from mdistance.utils.arrays import THRESHOLD_TOLERANCE, Float64Array, IndexArray, Int64Array, SparseRows
from mdistance.utils.jit import jit_function, jit_inline, jit_kernel


class Bands(NamedTuple):
    """The interval that is divided into bands: the lower end and the width of the scale."""

    low: float
    width: float


class RowSegment(NamedTuple):
    """The entries from `boundaries[user, start_column]` up to `boundaries[user, stop_column]` of each user's row.

    Equal columns select the full row.
    """

    boundaries: IndexArray
    start_column: int
    stop_column: int


FULL_ROWS = RowSegment(np.zeros((0, 0), np.uint32), 0, 0)


@jit_inline
def compute_band(bands: Bands, cluster_count: int, mean: Float64Array | float) -> Float64Array:
    """Return the band of `mean`, as a float. A boundary belongs to the upper band. Python callers may pass an array."""
    fraction = (mean - bands.low) / bands.width + THRESHOLD_TOLERANCE
    return np.minimum(np.maximum(np.floor(cluster_count * fraction), 0.0), cluster_count - 1.0)


@jit_function
def find_band_start(bands: Bands, cluster_count: int, band: int, items: IndexArray, item_means: Float64Array) -> int:
    """Return the index of the first of `items`, which are sorted by mean, in `band` or a higher one."""
    low = 0
    high = len(items)
    while low < high:
        middle = (low + high) >> 1
        if compute_band(bands, cluster_count, item_means[items[middle]]) < band:
            low = middle + 1
        else:
            high = middle
    return low


@jit_kernel
def compute_band_boundaries(
    rows: SparseRows,
    item_means: Float64Array,
    bands: Bands,
    cluster_counts: Int64Array,
    start_user: int,
    stop_user: int,
    boundaries: IndexArray,
) -> None:
    """Fill `boundaries[user]`: for each of `cluster_counts` in turn, the start of every band and the end of the row."""
    for user in range(start_user, stop_user):
        items = get_row(rows, user)[0]
        column = 0
        for cluster_count in cluster_counts:
            for band in range(cluster_count + 1):
                boundaries[user, column] = find_band_start(bands, cluster_count, band, items, item_means)
                column += 1
