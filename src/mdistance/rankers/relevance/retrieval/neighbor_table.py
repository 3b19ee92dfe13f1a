"""The neighbour table: all channels merged into one wide `SparseRows`, so that one pass over a row reads them all.

An entry links a source item to a target item, and holds a float32 in each of several *lanes*. `RETRIEVAL_LANE` is
the link's weight in the retrieval score. Channel c of the model has lane `FIRST_CHANNEL_LANE + c`.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from mdistance.neighborhood.co_ratings import NeighborWorkspace
from mdistance.rankers.data import RankingData
from mdistance.sparse.rows import get_row
from mdistance.sparse.top_k import TieBreaker, prefilter_top_k, select_top_k
from mdistance.utils import thread_pool
from mdistance.utils.arrays import Float32Array, Float64Array, IndexArray, Int64Array, SparseRows, build_csr
from mdistance.utils.jit import jit_function, jit_kernel, optimize_for_size, to_int64, to_uint64

RETRIEVAL_LANE = 0
FIRST_CHANNEL_LANE = 1
VECTOR_WIDTH = 4
"""The number of lanes that one SIMD instruction adds. A link has at least this many."""
_MAX_LINKS = 256
"""A source keeps the links with the largest sums of absolute channel values, up to this number."""
_MERGE_NS_PER_ENTRY = 2000.0


def count_lanes(channel_count: int) -> int:
    return max(FIRST_CHANNEL_LANE + channel_count, VECTOR_WIDTH)


def compute_table_scale(table: SparseRows, user_counts: Float64Array) -> float:
    """Return the mean of the rows' positive maxima, each weighted by its source's `user_counts`; or 1 if it is 0."""
    sources = np.flatnonzero(table.get_lengths())
    maxima = np.maximum.reduceat(table.value, table.start[sources])
    weights = user_counts[sources] * (maxima > 1e-9)
    return float((maxima * weights).sum() / max(weights.sum(), 1)) or 1.0


@jit_function
def find_marked_links(targets: IndexArray, slot_by_item: IndexArray, out: IndexArray) -> int:
    """List in `out` the indices of the `targets` whose slot is not 0, and return their number.

    It has no branch, because one would often be mispredicted.
    """
    match_count = 0
    for link in range(len(targets)):
        out[to_uint64(match_count)] = link
        match_count += slot_by_item[targets[link]] != 0
    return match_count


@jit_function
def assign_slots(items: IndexArray, slot_by_item: IndexArray) -> None:
    """Number `items` from 1 in `slot_by_item`."""
    optimize_for_size()
    for index in range(len(items)):
        slot_by_item[items[index]] = index + 1


@jit_function
def mark_items(items: IndexArray, mark: int, marks: IndexArray) -> None:
    optimize_for_size()
    for item in items:
        marks[item] = mark


class _MergeWorkspace(NamedTuple):
    """`slot_by_item` and `lanes` are all zeros between sources."""

    slot_by_item: IndexArray
    """Each target's index in `targets`, plus 1."""
    targets: IndexArray
    shortlist: IndexArray
    """A copy of `targets` for the top-k selection to reorder."""
    lanes: Float64Array
    """A row for each of `targets`."""


@jit_function
def _add_channel_row(
    items: IndexArray, values: Float64Array, lane: int, weight: float, workspace: _MergeWorkspace, target_count: int
) -> int:
    """Add one channel's row to the `target_count` targets in `workspace`, and return their new number."""
    slot_by_item, targets, _, lanes = workspace
    for entry in range(len(items)):
        item = items[entry]
        is_new = slot_by_item[item] == 0
        targets[to_uint64(target_count)] = item
        target_count += is_new
        slot = target_count if is_new else to_int64(slot_by_item[item])
        slot_by_item[item] = slot
        lanes[to_uint64(slot - 1), lane] = values[entry]
        lanes[to_uint64(slot - 1), RETRIEVAL_LANE] += weight * max(values[entry], 0.0)
    return target_count


@jit_kernel
def _merge_rows(
    stacked: SparseRows,
    retrieval_weights: Float64Array,
    ties: TieBreaker,
    selection: NeighborWorkspace,
    workspace: _MergeWorkspace,
    out_lengths: Int64Array,
    out_targets: IndexArray,
    out_lanes: Float32Array,
) -> None:
    """Merge the rows of `len(out_lengths)` sources. `stacked` has those sources' rows of each channel in turn."""
    optimize_for_size()
    slot_by_item, targets, shortlist, lanes = workspace
    scores = selection.scores
    top_k = selection.top_k
    link = 0
    for source in range(len(out_lengths)):
        target_count = to_int64(0)
        for channel, weight in enumerate(retrieval_weights):
            items, values = get_row(stacked, channel * len(out_lengths) + source)
            target_count = _add_channel_row(
                items, values, FIRST_CHANNEL_LANE + channel, weight, workspace, target_count
            )
        link_count = target_count
        for row in range(target_count):
            shortlist[row] = targets[row]
            top_k.entry[row] = row
        if target_count > _MAX_LINKS:
            for row in range(target_count):
                scores[row] = 0.0
                for lane in range(FIRST_CHANNEL_LANE, lanes.shape[1]):
                    scores[row] += abs(lanes[row, lane])
            shortlist_size = prefilter_top_k(scores, shortlist, target_count, _MAX_LINKS)[0]
            link_count = select_top_k(scores, shortlist, 0, shortlist_size, _MAX_LINKS, _MAX_LINKS, ties, top_k)
        for entry in top_k.entry[:link_count]:
            out_targets[link] = shortlist[entry]
            link_lanes = lanes[slot_by_item[shortlist[entry]] - 1]
            for lane in range(len(link_lanes)):
                out_lanes[link, lane] = link_lanes[lane]
            link += 1
        out_lengths[source] = link_count
        for row in range(target_count):
            slot_by_item[targets[row]] = 0
            for lane in range(lanes.shape[1]):
                lanes[row, lane] = 0.0


def merge_channel_tables(
    data: RankingData, tables: Sequence[SparseRows], scales: Float64Array, retrieval_weights: Float64Array
) -> SparseRows:
    """Return the neighbour table of `tables`, each divided by its element of `scales`.

    A link's retrieval lane is the sum of its positive channel values times their `retrieval_weights`.
    """
    lane_count = count_lanes(len(tables))
    ties = TieBreaker(np.zeros((data.item_capacity, 1)), 0.0, data.matrix.items.ids.sort_ranks)
    entry_counts = np.sum([table.get_lengths() for table in tables], axis=0)

    def merge_sources(sources: slice) -> tuple[Int64Array, IndexArray, Float32Array]:
        max_targets = min(entry_counts[sources].max(), data.item_capacity)
        workspace = _MergeWorkspace(
            slot_by_item=np.zeros(data.item_capacity, np.uint32),
            targets=np.empty(max_targets + 1, np.uint32),
            shortlist=np.empty(max_targets + 1, np.uint32),
            lanes=np.zeros((max_targets, lane_count)),
        )
        lengths = entry_counts[sources].clip(max=_MAX_LINKS)
        targets = np.empty(lengths.sum(), np.uint32)
        lanes = np.empty((lengths.sum(), lane_count), np.float32)
        selection, _ = data.workspace.get_value()
        stacked = _stack_rows(tables, scales, sources)
        _merge_rows(stacked, retrieval_weights, ties, selection, workspace, lengths, targets, lanes)
        return lengths, targets[: lengths.sum()], lanes[: lengths.sum()]

    # Pages that are never written take no memory, whereas concatenating the jobs' results would take twice as much.
    link_capacity = entry_counts.clip(max=_MAX_LINKS).sum()
    all_lengths = np.empty_like(entry_counts)
    all_targets = np.empty(link_capacity, np.uint32)
    all_lanes = np.empty((link_capacity, lane_count), np.float32)
    link_count = 0
    jobs = thread_pool.split_by_cost(_MERGE_NS_PER_ENTRY * entry_counts + 1)
    for sources, (lengths, targets, lanes) in zip(jobs, thread_pool.stream_jobs(merge_sources, jobs), strict=True):
        links = slice(link_count, link_count + len(targets))
        all_lengths[sources] = lengths
        all_targets[links] = targets
        all_lanes[links] = lanes
        link_count = links.stop
    return build_csr(all_lengths, all_targets[:link_count], all_lanes[:link_count])


def _stack_rows(tables: Sequence[SparseRows], scales: Float64Array, sources: slice) -> SparseRows:
    """Concatenate the rows `sources` of each table, divided by the table's scale."""
    blocks = []
    entry_count = 0
    for table, scale in zip(tables, scales, strict=True):
        entries = slice(table.start[sources.start], table.stop[sources.stop - 1])
        shift = entry_count - entries.start
        start = table.start[sources] + shift
        stop = table.stop[sources] + shift
        blocks.append((start, stop, table.index[entries], table.value[entries] / scale))
        entry_count += entries.stop - entries.start
    return SparseRows(*map(np.concatenate, zip(*blocks, strict=True)))
