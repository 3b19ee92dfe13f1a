"""The item-item product of two user-item matrices, computed one row at a time, and operations on weight matrices."""

from functools import cached_property

import numpy as np

from mdistance.data.axis import transpose_rows
from mdistance.neighborhood.co_ratings import NeighborWorkspace
from mdistance.neighborhood.item_statistics import count_visited_entries
from mdistance.rankers.data import RankingData
from mdistance.rankers.neighbors import (
    MIN_PAIR_TOTAL,
    SimilarityNorms,
    build_neighbor_rows,
    collect_candidate,
    select_top_neighbors,
)
from mdistance.sparse.rows import get_row, search_sorted_row
from mdistance.sparse.top_k import TieBreaker, select_top_k
from mdistance.utils import thread_pool
from mdistance.utils.arrays import BoolArray, Float64Array, IndexArray, SparseRows, build_csr
from mdistance.utils.intrinsics import prefetch_element
from mdistance.utils.jit import jit_function, jit_inline, jit_kernel, to_int64

_PREFETCH_ROW_DISTANCE = 4
_PREFETCHED_ENTRIES = 96
_INDICES_PER_CACHE_LINE = 16


@jit_inline
def _get_row_with_prefetch(by_user: SparseRows, users: IndexArray, rater: int) -> tuple[IndexArray, Float64Array]:
    """Return the row of `users[rater]`. Rows are short and scattered in memory, so later ones are prefetched."""
    distant_user = users[min(rater + 2 * _PREFETCH_ROW_DISTANCE, len(users) - 1)]
    prefetch_element(by_user.start, distant_user)
    prefetch_element(by_user.stop, distant_user)
    upcoming_start = by_user.start[users[min(rater + _PREFETCH_ROW_DISTANCE, len(users) - 1)]]
    for offset in range(0, _PREFETCHED_ENTRIES, _INDICES_PER_CACHE_LINE):
        prefetch_element(by_user.index, upcoming_start + offset)
        if len(by_user.value):
            prefetch_element(by_user.value, upcoming_start + offset // 2)
    return get_row(by_user, users[rater])


@jit_function
def add_products(
    by_item: SparseRows, by_user: SparseRows, source: int, is_triangular: bool, totals: Float64Array
) -> int:
    """Add row `source` of the product `by_item @ by_user` to `totals`, and return the number of entries read.

    With `is_triangular`, targets after `source` are skipped. If `by_user.value` is empty, all its values are 1.
    """
    users, source_values = get_row(by_item, source)
    entry_count = 0
    for rater in range(len(users)):
        targets, target_values = _get_row_with_prefetch(by_user, users, rater)
        source_value = source_values[rater]
        size = search_sorted_row(targets, source) + 1 if is_triangular else len(targets)
        entry_count += size
        if len(target_values):
            for entry in range(size):
                totals[targets[entry]] += source_value * target_values[entry]
        else:
            for entry in range(size):
                totals[targets[entry]] += source_value
    return entry_count


@jit_kernel
def _add_product_rows(
    by_item: SparseRows, by_user: SparseRows, sources: IndexArray, is_triangular: bool, totals: Float64Array
) -> None:
    for row in range(len(sources)):
        add_products(by_item, by_user, to_int64(sources[row]), is_triangular, totals[row])


@jit_kernel
def _write_top_neighbors(
    by_item: SparseRows,
    by_user: SparseRows,
    targets: IndexArray,
    is_target: BoolArray,
    norms: SimilarityNorms,
    sources: IndexArray,
    item_ranks: IndexArray,
    scratch: NeighborWorkspace,
    candidates: IndexArray,
    neighbors: SparseRows,
) -> None:
    scores = scratch.scores
    totals = scratch.item_scores
    for row in range(len(sources)):
        source = to_int64(sources[row])
        size = to_int64(0)
        entry_count = add_products(by_item, by_user, source, False, totals)
        totals[source] = 0.0
        # Collect the non-zero totals by scanning all targets or by revisiting the entries, whichever is shorter.
        if entry_count > len(targets):
            for item in targets:
                size = collect_candidate(totals, is_target, MIN_PAIR_TOTAL, item, candidates, scores, size)
        else:
            for user in get_row(by_item, source)[0]:
                for item in get_row(by_user, user)[0]:
                    size = collect_candidate(totals, is_target, MIN_PAIR_TOTAL, item, candidates, scores, size)
        select_top_neighbors(norms, source, candidates, size, item_ranks, scratch, neighbors, source)


class CooccurrenceProducts:
    """`CooccurrenceSums` whose total for (j, i) is the sum over users u of `source_rows[u, j] * target_rows[u, i]`.

    by_item: the transpose of `source_rows`.
    by_user: `target_rows`, without its values if all are 1, as in most logs. Reading them would dominate the time.
    """

    def __init__(
        self, data: RankingData, source_rows: SparseRows, target_rows: SparseRows, is_triangular: bool = False
    ) -> None:
        """With `is_triangular`, `add_totals` may skip the targets whose index is greater than their source's."""
        self.data = data
        self.by_item = transpose_rows(source_rows, data.item_capacity)
        self.by_user = target_rows._replace(value=np.empty(0)) if (target_rows.value == 1).all() else target_rows
        self._is_triangular = is_triangular

    @cached_property
    def entry_counts(self) -> Float64Array:
        """For each source, the number of entries of `by_user` that its totals are summed from."""
        return count_visited_entries(self.by_item, self.by_user.get_lengths().astype(float))

    def add_totals(self, sources: IndexArray, totals: Float64Array) -> None:
        _add_product_rows(self.by_item, self.by_user, sources, self._is_triangular, totals)

    def compute_top_k_neighbors(self, limits: IndexArray, norms: SimilarityNorms) -> SparseRows:
        is_target = np.zeros(len(limits), np.bool_)
        is_target[self.by_user.index] = True
        targets = np.flatnonzero(is_target).astype(np.uint32)
        item_ranks = self.data.matrix.items.ids.sort_ranks

        def fill_rows(sources: IndexArray, rows: SparseRows) -> None:
            scratch, candidates = self.data.workspace.get_value()
            _write_top_neighbors(
                self.by_item, self.by_user, targets, is_target, norms, sources, item_ranks, scratch, candidates, rows
            )

        return build_neighbor_rows(fill_rows, limits, self.entry_counts)


def compute_rater_weights(rows: SparseRows) -> Float64Array:
    """For each entry of the packed `rows`, return 1 / (1 + the length of its row)."""
    lengths = rows.get_lengths()
    return np.repeat(1 / (lengths + 1.0), lengths)


def build_audience_products(data: RankingData, rows: SparseRows, min_rating: float = -np.inf) -> CooccurrenceProducts:
    """Return the pair totals of `AudienceSimilarity`: the rater weights of users who give both items `min_rating`."""
    indicators = (rows.value >= min_rating).astype(float)
    source_rows = rows._replace(value=compute_rater_weights(rows) * indicators)
    return CooccurrenceProducts(data, source_rows, rows._replace(value=indicators))


def get_neighbor_limits(k: int, data: RankingData) -> IndexArray:
    """Return a limit of `k` neighbours for every item."""
    return np.full(data.item_capacity, min(k, data.item_capacity), np.uint32)


def group_by_target(data: RankingData, by_source: SparseRows) -> SparseRows:
    """Transpose `by_source`. Sources come in id order, so sums over them do not depend on when items were added."""
    ids = data.matrix.items.ids
    id_order = np.argsort(ids.sort_ranks[: ids.unknown_index]).astype(np.uint32)
    return transpose_rows(by_source, data.item_capacity, id_order)


def sort_sources_by_id(data: RankingData, by_target: SparseRows) -> SparseRows:
    """Reorder each row from index order to id order. The two differ only after a write has added an item."""
    ids = data.matrix.items.ids
    if (np.diff(ids.sort_ranks[: ids.unknown_index]) == 1).all():
        return by_target
    return group_by_target(data, transpose_rows(by_target, data.item_capacity))


@jit_kernel
def _mark_largest_entries(
    weights: SparseRows,
    k: int,
    item_ranks: IndexArray,
    scratch: NeighborWorkspace,
    rows: IndexArray,
    is_kept: BoolArray,
) -> None:
    totals, scores, _, top_k = scratch
    for row in rows:
        items, values = get_row(weights, row)
        for entry in range(len(values)):
            scores[entry] = values[entry]
        size = select_top_k(scores, items, 0, len(values), k, k, TieBreaker(totals, 0.0, item_ranks), top_k)
        for rank in range(size):
            is_kept[weights.start[row] + top_k.entry[rank]] = True


def truncate_rows(data: RankingData, weights: SparseRows, k: int) -> SparseRows:
    """Keep the `k` largest entries of each of the packed rows `weights`, in their original order."""
    k = min(k, data.item_capacity)
    lengths = weights.get_lengths()
    item_ranks = data.matrix.items.ids.sort_ranks
    long_rows = np.flatnonzero(lengths > k).astype(np.uint32)
    is_kept = np.repeat(lengths <= k, lengths)

    def run_job(job: slice) -> None:
        _mark_largest_entries(weights, k, item_ranks, data.workspace.get_value().scratch, long_rows[job], is_kept)

    thread_pool.run_jobs(run_job, thread_pool.split_by_cost(50.0 * lengths[long_rows]))
    return build_csr(np.minimum(lengths, k), weights.index[is_kept], weights.value[is_kept])
