"""Features that sum a channel's similarities from some source items to the candidate.

value(candidate) = sum over sources j of weight(j) * channel(j, candidate)

The sources are the history items, weighted by each decay in turn, or the seeds of the second hop.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from mdistance.rankers.relevance.features.base import (
    Candidates,
    Feature,
    FeatureColumn,
    FeatureContext,
    FeatureExtractor,
    FeatureParameters,
    QueryHistories,
    RetrievalConfig,
)
from mdistance.rankers.relevance.retrieval.channels.base import Channel
from mdistance.rankers.relevance.retrieval.histories import EPSILON
from mdistance.rankers.relevance.retrieval.neighbor_table import (
    FIRST_CHANNEL_LANE,
    VECTOR_WIDTH,
    assign_slots,
    find_marked_links,
    mark_items,
)
from mdistance.sparse.rows import get_row
from mdistance.utils.arrays import Float64Array, IndexArray, Int64Array, SparseRows
from mdistance.utils.intrinsics import add_affine_to_row
from mdistance.utils.jit import jit_function, jit_inline, jit_kernel, optimize_for_size, to_int64, to_uint64
from mdistance.utils.locks import ThreadLocalValue

_NEGATIVE_ZEROS = (-0.0,) * VECTOR_WIDTH
"""The compiler may omit an addition of -0.0, and may not omit one of 0.0."""


class NeighborFeatures(Feature):
    """A column for each channel and history decay."""

    name = "neighbors"

    def get_columns(self, config: RetrievalConfig) -> list[FeatureColumn]:
        weight = 0.6 * (1 / len(config.history_decays))
        return [
            FeatureColumn(decay.format_feature_name(channel.name), channel.reason, weight, channel=channel.name)
            for channel in config.channels
            for decay in config.history_decays
        ]

    def build_extractor(self, context: FeatureContext, parameters: FeatureParameters) -> FeatureExtractor:
        return _NeighborExtractor(context, context.config.channels, lambda candidates: candidates.history.sources)


class SecondHopFeatures(Feature):
    """A column for each channel that has a second hop."""

    name = "second hop"

    def get_columns(self, config: RetrievalConfig) -> list[FeatureColumn]:
        channels = _get_second_hop_channels(config)
        return [FeatureColumn(f"{channel.name}, two hops", channel.reason, 0.1) for channel in channels]

    def build_extractor(self, context: FeatureContext, parameters: FeatureParameters) -> FeatureExtractor:
        channels = _get_second_hop_channels(context.config)
        return _NeighborExtractor(context, channels, lambda candidates: candidates.seeds)


def _get_second_hop_channels(config: RetrievalConfig) -> list[Channel]:
    return [channel for channel in config.channels if channel.has_second_hop]


class _Workspace(NamedTuple):
    slot_by_item: IndexArray
    """Each candidate's index within its query, plus 1. It is all zeros between queries."""
    links: IndexArray


def _allocate_workspace(item_capacity: int) -> _Workspace:
    return _Workspace(np.zeros(item_capacity, np.uint32), np.zeros(item_capacity + 1, np.uint32))


class _NeighborExtractor(FeatureExtractor):
    """Writes a row for each of `channels` and, within it, for each column of the sources' weights."""

    def __init__(
        self, context: FeatureContext, channels: Sequence[Channel], get_sources: Callable[[Candidates], SparseRows]
    ) -> None:
        self._neighbors = context.neighbors
        self._get_sources = get_sources
        self._channels = np.array([context.config.channels.index(channel) for channel in channels], np.int64)
        self._vector_count = int(self._channels.max()) // VECTOR_WIDTH + 1
        self._workspace = ThreadLocalValue(partial(_allocate_workspace, context.data.item_capacity))

    def compute_features(self, queries: QueryHistories, candidates: Candidates, out: Float64Array) -> None:
        sources = self._get_sources(candidates)
        sums = np.empty((sources.value.shape[1], self._vector_count, candidates.max_per_query, VECTOR_WIDTH))
        workspace = self._workspace.get_value()
        _sum_similarities(
            self._neighbors, self._channels, sources, candidates.offsets, candidates.item, workspace, sums, out
        )


@jit_inline
def _get_first_lane(vector: int, lane_count: int) -> int:
    """Return the lane at which a SIMD vector of channels starts. The last vector may overlap the previous one."""
    return min(FIRST_CHANNEL_LANE + vector * VECTOR_WIDTH, lane_count - VECTOR_WIDTH)


@jit_function
def _add_links(
    targets: IndexArray,
    lanes: Float64Array,
    links: IndexArray,
    slot_by_item: IndexArray,
    weight: float,
    sums: Float64Array,
) -> None:
    """Add `weight` times the channel values of `links` to their targets' `sums`: by vector, candidate and lane."""
    optimize_for_size()
    for vector in range(len(sums) * (weight > EPSILON)):
        vector_sums = sums[vector]
        first_lane = to_uint64(_get_first_lane(vector, lanes.shape[1]))
        for link in links:
            values = lanes[link, first_lane:]
            doubles = (np.float64(values[0]), np.float64(values[1]), np.float64(values[2]), np.float64(values[3]))
            add_affine_to_row(vector_sums, slot_by_item[targets[link]] - 1, _NEGATIVE_ZEROS, doubles, weight)


@jit_function
def _clear_sums(sums: Float64Array, candidate_count: int) -> None:
    """Zero the sums of the first `candidate_count` candidates."""
    for weighting in range(sums.shape[0]):
        for vector in range(sums.shape[1]):
            used = sums[weighting, vector, :candidate_count]
            for index in range(used.size):
                used.flat[index] = 0.0


@jit_function
def _copy_channel(sums: Float64Array, channel: int, lane_count: int, out: Float64Array) -> None:
    optimize_for_size()
    vector = channel // VECTOR_WIDTH
    vector_sums = sums[vector]
    offset = to_uint64(FIRST_CHANNEL_LANE + channel - _get_first_lane(vector, lane_count))
    for candidate in range(len(out)):
        out[candidate] = vector_sums[candidate, offset]


@jit_kernel
def _sum_similarities(
    neighbors: SparseRows,
    channels: Int64Array,
    sources: SparseRows,
    candidate_offsets: Int64Array,
    candidate_items: IndexArray,
    workspace: _Workspace,
    sums: Float64Array,
    out: Float64Array,
) -> None:
    """`sums` is a buffer by weighting, vector, candidate and lane."""
    optimize_for_size()
    slot_by_item, link_buffer = workspace
    weighting_count = len(sums)
    for query in range(len(candidate_offsets) - 1):
        start = candidate_offsets[query]
        stop = candidate_offsets[query + 1]
        _clear_sums(sums, stop - start)
        assign_slots(candidate_items[start:stop], slot_by_item)
        for entry in range(sources.start[query], sources.stop[query]):
            source = to_int64(sources.index[entry])
            if source >= len(neighbors.start):
                continue  # The item was added after the fit.
            targets, lanes = get_row(neighbors, source)
            links = link_buffer[: find_marked_links(targets, slot_by_item, link_buffer)]
            for weighting in range(weighting_count):
                _add_links(targets, lanes, links, slot_by_item, sources.value[entry, weighting], sums[weighting])
        mark_items(candidate_items[start:stop], 0, slot_by_item)
        for index, channel in enumerate(channels):
            for weighting in range(weighting_count):
                row = index * weighting_count + weighting
                _copy_channel(sums[weighting], channel, neighbors.value.shape[1], out[row, start:stop])
