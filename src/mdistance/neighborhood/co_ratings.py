"""Computing a target's totals row, shape (items, terms), in one pass over the rows of its raters."""

from typing import Any, NamedTuple

import numpy as np

from mdistance.neighborhood.clusters import RowSegment
from mdistance.neighborhood.similarities import RatingTable, add_pair_terms
from mdistance.sparse.rows import get_row
from mdistance.sparse.top_k import PADDING, TopKBuffer, allocate_top_k_buffer
from mdistance.utils.arrays import Float64Array, IndexArray, SparseRows, allocate_aligned_zeros
from mdistance.utils.intrinsics import prefetch_element
from mdistance.utils.jit import jit_function, jit_inline, jit_kernel, to_int64

_BLOCK_SIZE = 16
"""The number of entries whose indices fill one CPU cache line. Their values fill two."""
_PREFETCH_ROWS = 3
_PREFETCH_ENTRIES = 192
"""Prefetch distances: in rows, and in entries within a row."""
_MAX_CPU_CACHED_ENTRIES = 500_000
"""Up to this many entries fit the CPU cache, where prefetching far ahead costs more than it saves."""


class NeighborWorkspace(NamedTuple):
    """Per-thread buffers for scoring candidates and selecting the best."""

    totals: Float64Array
    """One totals row. It must be all zeros between targets."""
    scores: Float64Array
    """Indexed by entry of a candidate list."""
    item_scores: Float64Array
    """Indexed by item."""
    top_k: TopKBuffer


def allocate_workspace(item_capacity: int, term_count: int) -> NeighborWorkspace:
    return NeighborWorkspace(
        totals=allocate_aligned_zeros(item_capacity, term_count),
        scores=np.zeros(item_capacity + PADDING),
        item_scores=np.zeros(item_capacity),
        top_k=allocate_top_k_buffer(item_capacity),
    )


@jit_inline
def _get_segment_bounds(segment: RowSegment, rows: SparseRows, row: int) -> tuple[int, int]:
    start = rows.start[row]
    if segment.start_column == segment.stop_column:
        return start, rows.stop[row]
    return start + segment.boundaries[row, segment.start_column], start + segment.boundaries[row, segment.stop_column]


@jit_inline
def _is_larger_than_cpu_cache(rows: SparseRows) -> bool:
    return len(rows.index) > _MAX_CPU_CACHED_ENTRIES


@jit_inline
def _prefetch_block(rows: SparseRows, start: int) -> None:
    prefetch_element(rows.index, start)
    prefetch_element(rows.value, start)
    prefetch_element(rows.value, start + _BLOCK_SIZE // 2)


@jit_inline
def prefetch_upcoming_row(segment: RowSegment, rows: SparseRows, row_indices: IndexArray, current: int) -> None:
    """Prefetch the first entries of a row that follows `row_indices[current]`. Rows are short and scattered."""
    upcoming_row = row_indices[min(current + _PREFETCH_ROWS, len(row_indices) - 1)]
    start, stop = _get_segment_bounds(segment, rows, upcoming_row)
    _prefetch_block(rows, start)
    _prefetch_block(rows, start + _BLOCK_SIZE)
    if _is_larger_than_cpu_cache(rows):
        prefetch_stop = min(stop + _BLOCK_SIZE // 2, start + _PREFETCH_ENTRIES)
        for block_start in range(start + 2 * _BLOCK_SIZE, prefetch_stop, _BLOCK_SIZE):
            _prefetch_block(rows, block_start)
        distant_row = row_indices[min(current + 4 * _PREFETCH_ROWS, len(row_indices) - 1)]
        prefetch_element(rows.start, distant_row)
        prefetch_element(rows.stop, distant_row)
        prefetch_element(segment.boundaries, distant_row * segment.boundaries.shape[1] + segment.start_column)


@jit_inline
def add_rater_terms(
    similarity: Any,
    totals: Float64Array,
    target_rating: float,
    items: IndexArray,
    ratings: Float64Array,
    entry_count: int,
    user_mean: float,
    user_count: float,
    sign: float,
) -> None:
    """Add to `totals` one rater's terms, times `sign`, for the first `entry_count` of their `items`."""
    for entry in range(entry_count):
        add_pair_terms(similarity, totals, items[entry], target_rating, ratings[entry], user_mean, user_count, sign)


@jit_kernel
def accumulate_co_ratings(
    similarity: Any, table: RatingTable, totals: Float64Array, target: int, segment: RowSegment
) -> int:
    """Add to `totals` the target's totals with the items in `segment`. Return the summed length of its raters' rows."""
    raters, target_ratings = get_row(table.by_item, target)
    rows = table.by_user
    visited_count = 0
    for rater_index in range(len(raters)):
        prefetch_upcoming_row(segment, rows, raters, rater_index)
        user = raters[rater_index]
        rating = target_ratings[rater_index]
        start, stop = _get_segment_bounds(segment, rows, user)
        mean = table.user_means[user]
        count = table.user_counts[user]
        while _is_larger_than_cpu_cache(rows) and start + _PREFETCH_ENTRIES < stop:
            _prefetch_block(rows, start + _PREFETCH_ENTRIES)
            add_rater_terms(
                similarity, totals, rating, rows.index[start:], rows.value[start:], _BLOCK_SIZE, mean, count, 1.0
            )
            start += _BLOCK_SIZE
        add_rater_terms(
            similarity, totals, rating, rows.index[start:], rows.value[start:], stop - start, mean, count, 1.0
        )
        visited_count += int(count)
    return visited_count


@jit_kernel
def accumulate_for_targets(
    similarity: Any, table: RatingTable, totals: Float64Array, targets: IndexArray, segment: RowSegment
) -> None:
    """Run `accumulate_co_ratings` for each target. `totals` has shape (targets, items, terms)."""
    for index in range(len(targets)):
        accumulate_co_ratings(similarity, table, totals[index], to_int64(targets[index]), segment)


@jit_inline
def clear_pair_totals(totals: Float64Array, item: int) -> None:
    for term in range(totals.shape[1]):
        totals[item, term] = 0.0


@jit_function
def clear_totals_row(table: RatingTable, totals: Float64Array, target: int, visited_count: int) -> None:
    """Reset `totals` after `accumulate_co_ratings`: all of it or only the visited items, whichever is cheaper."""
    if 4 * visited_count > len(totals):
        for cell in range(totals.size):
            totals.flat[cell] = 0.0
        return
    for user in get_row(table.by_item, target)[0]:
        for item in get_row(table.by_user, user)[0]:
            clear_pair_totals(totals, item)
