"""MBR in constant time for each prediction.

If a user's ratings are ordered by item mean, the neighbours of any target are one contiguous range, the *window*.
With prefix sums over that order, the window's count and total are two subtractions.

The ends of the window are found with neither a sort nor a full binary search:

1. The distinct item means are numbered in ascending order. The number of an item's mean is its *level*.
2. A fine grid over the means gives the number of levels below any value (`_count_levels_below`).
3. The user's levels are stored in a bitset. The rank of a level in it is the index into the user's prefix sums.
"""

from typing import NamedTuple

from mdistance.sparse import bitset
from mdistance.sparse.rows import find_entry, find_run_end, get_row
from mdistance.utils.arrays import Float64Array, IndexArray, Int64Array, SparseRows
from mdistance.utils.intrinsics import add_to_row, prefetch_element
from mdistance.utils.jit import jit_function, jit_inline, jit_kernel, to_uint32

_MAX_CPU_CACHED_ITEMS = 30_000
"""The statistics of more items than this exceed one core's CPU cache, and are prefetched."""
_ITEM_PREFETCH_QUERIES = 16
_WINDOW_PREFETCH_QUERIES = 6
"""Prefetch distances, in queries."""


class LevelIndex(NamedTuple):
    means: Float64Array
    """The distinct item means, ascending."""
    cell_offsets: IndexArray
    """For each cell of the grid, the number of levels in lower cells; and then the number of levels."""
    cells_per_unit: float


class ItemStatistics(NamedTuple):
    counts: Float64Array
    totals: Float64Array
    means: Float64Array
    levels: IndexArray


class WindowWorkspace(NamedTuple):
    """Per-thread buffers."""

    level_bitset: Int64Array
    """The levels of the current user's items."""
    prefix_sums: Float64Array
    """By rank in `level_bitset`: the count and the sum of the user's ratings at lower levels."""
    neighbor_entries: IndexArray
    cached_centers: Float64Array
    """The keys of a direct-mapped cache of windows; NaN in an empty slot. The length is a power of two."""
    cached_windows: IndexArray
    """Shape (slots, radii, 2): the start and stop level of each window around the slot's centre."""


@jit_inline
def _compute_cell(level_index: LevelIndex, mean: float) -> int:
    cell = (mean - level_index.means[0]) * level_index.cells_per_unit
    return to_uint32(min(max(cell, 0.0), len(level_index.cell_offsets) - 2.0))


@jit_inline
def _count_levels_below(level_index: LevelIndex, mean: float) -> int:
    cell = _compute_cell(level_index, mean)
    low = level_index.cell_offsets[cell]
    high = level_index.cell_offsets[cell + 1]
    while low < high:  # A binary search within the cell. Most cells are empty.
        middle = to_uint32((low + high) >> 1)
        if level_index.means[middle] < mean:
            low = to_uint32(middle + 1)
        else:
            high = middle
    return low  # type: ignore[no-any-return]


@jit_kernel
def fill_level_index(level_index: LevelIndex, item_means: Float64Array, item_levels: IndexArray) -> None:
    """Fill `level_index.cell_offsets`, which must start as zeros, and `item_levels`."""
    for mean in level_index.means:
        level_index.cell_offsets[_compute_cell(level_index, mean) + 1] += 1
    for cell in range(1, len(level_index.cell_offsets)):
        level_index.cell_offsets[cell] += level_index.cell_offsets[cell - 1]
    for item in range(len(item_means)):
        item_levels[item] = _count_levels_below(level_index, item_means[item])


@jit_inline
def _hash_to_slot(target: int, held_out_rating: float, workspace: WindowWorkspace) -> int:
    return to_uint32((11 * target + int(2 * held_out_rating)) & (len(workspace.cached_centers) - 1))


@jit_inline
def _cache_windows(
    center: float, slot: int, level_index: LevelIndex, radii: Float64Array, workspace: WindowWorkspace
) -> None:
    """Ensure that `workspace.cached_windows[slot]` holds the windows around `center`.

    The centre is the target's mean without the held-out rating, so all users who gave it the same rating share it.
    """
    if workspace.cached_centers[slot] != center:
        workspace.cached_centers[slot] = center
        for config in range(len(radii)):
            workspace.cached_windows[slot, config, 0] = _count_levels_below(level_index, center - radii[config])
            workspace.cached_windows[slot, config, 1] = _count_levels_below(level_index, center + radii[config])


@jit_function
def _build_user_index(
    items: IndexArray,
    ratings: Float64Array,
    item_levels: IndexArray,
    level_bitset: Int64Array,
    prefix_sums: Float64Array,
) -> None:
    """Fill `level_bitset` and `prefix_sums` from one user's row."""
    bitset.clear_bits(level_bitset)
    for item in items:
        bitset.set_bit(level_bitset, item_levels[item])
    level_count = bitset.build_rank_index(level_bitset)
    for rank in range(level_count + 1):
        prefix_sums[rank, 0] = prefix_sums[rank, 1] = 0.0
    for entry in range(len(items)):
        add_to_row(prefix_sums, bitset.get_rank(level_bitset, item_levels[items[entry]]) + 1, (1.0, ratings[entry]))
    count = total = 0.0
    for rank in range(level_count + 1):
        count += prefix_sums[rank, 0]
        total += prefix_sums[rank, 1]
        prefix_sums[rank, 0] = count
        prefix_sums[rank, 1] = total


@jit_kernel
def scan_neighbors(
    items: IndexArray,
    ratings: Float64Array,
    item_means: Float64Array,
    target: int,
    center: float,
    radius: float,
    neighbor_entries: IndexArray,
) -> tuple[int, float]:
    """Find the neighbours by a linear scan: write their entries, and return their count and the sum of the ratings."""
    count = 0
    total = 0.0
    for entry in range(len(items)):
        mean = item_means[items[entry]]
        is_neighbor = (mean >= center - radius) & (mean < center + radius) & (items[entry] != target)
        neighbor_entries[count] = entry
        count += is_neighbor
        total += ratings[entry] * is_neighbor
    return count, total


@jit_kernel
def predict_batch(
    by_user: SparseRows,
    items: ItemStatistics,
    level_index: LevelIndex,
    radii: Float64Array,
    workspace: WindowWorkspace,
    users: IndexArray,
    targets: IndexArray,
    true_ratings: Float64Array,
    leave_one_out: float,
    predictions: Float64Array,
    neighbor_counts: IndexArray,
) -> None:
    """Fill `predictions` and `neighbor_counts`, both of shape (radii, queries).

    Adjacent queries of the same user share one index. If they are too few to repay building it, they are scanned.
    """
    level_bitset, prefix_sums, neighbor_entries = workspace[:3]
    start = 0
    while start < len(users):
        stop = find_run_end(users, start)
        rated_items, ratings = get_row(by_user, users[start])
        scan_cost = (stop - start) * len(radii) * len(rated_items)
        is_indexed = scan_cost > len(level_bitset) + 4 * len(rated_items)
        if is_indexed:
            _build_user_index(rated_items, ratings, items.levels, level_bitset, prefix_sums)
        for query in range(to_uint32(start), to_uint32(stop)):
            if len(items.counts) > _MAX_CPU_CACHED_ITEMS:
                upcoming_target = targets[min(query + _ITEM_PREFETCH_QUERIES, len(targets) - 1)]
                prefetch_element(items.counts, upcoming_target)
                prefetch_element(items.totals, upcoming_target)
                prefetch_element(items.means, upcoming_target)
                prefetch_element(items.levels, upcoming_target)
            target = targets[query]
            held_out_rating = leave_one_out * true_ratings[query]
            rater_count = items.counts[target] - leave_one_out
            center = (items.totals[target] - held_out_rating) / rater_count
            if is_indexed and rater_count > 0:
                # The prefix sums include the user's rating of the target, if any, and it is not its own neighbour.
                target_level = items.levels[target]
                is_target_rated = leave_one_out
                target_rating = held_out_rating
                if not leave_one_out and bitset.has_bit(level_bitset, target_level):
                    is_target_rated, target_rating = find_entry(rated_items, ratings, target)
                upcoming = to_uint32(min(query + _WINDOW_PREFETCH_QUERIES, len(targets) - 1))
                upcoming_slot = _hash_to_slot(targets[upcoming], leave_one_out * true_ratings[upcoming], workspace)
                slot = _hash_to_slot(target, held_out_rating, workspace)
                prefetch_element(workspace.cached_centers, upcoming_slot)
                prefetch_element(workspace.cached_windows, 2 * len(radii) * upcoming_slot)
                _cache_windows(center, slot, level_index, radii, workspace)
                for config in range(len(radii)):
                    start_level = workspace.cached_windows[slot, config, 0]
                    stop_level = workspace.cached_windows[slot, config, 1]
                    start_rank = bitset.get_rank(level_bitset, start_level)
                    stop_rank = bitset.get_rank(level_bitset, stop_level)
                    has_target = (target_level >= start_level) & (target_level < stop_level)
                    count = prefix_sums[stop_rank, 0] - prefix_sums[start_rank, 0] - has_target * is_target_rated
                    total = prefix_sums[stop_rank, 1] - prefix_sums[start_rank, 1] - has_target * target_rating
                    neighbor_counts[config, query] = count
                    predictions[config, query] = total / count
            else:
                for config in range(len(radii)):
                    neighbor_count = 0
                    total = 0.0
                    if rater_count > 0:
                        neighbor_count, total = scan_neighbors(
                            rated_items, ratings, items.means, target, center, radii[config], neighbor_entries
                        )
                    neighbor_counts[config, query] = neighbor_count
                    predictions[config, query] = total / max(neighbor_count, 1)
        start = stop
