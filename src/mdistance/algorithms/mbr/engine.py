"""The engine of `MBR`, for any number of radii."""

from collections.abc import Callable, Sequence

import numpy as np

from mdistance.algorithms.engine import ChunkPredictor, Engine, PredictionExplanation, Predictions, QueryChunk
from mdistance.algorithms.mbr.kernels import (
    ItemStatistics,
    LevelIndex,
    WindowWorkspace,
    fill_level_index,
    predict_batch,
    scan_neighbors,
)
from mdistance.data.axis import AxisRow
from mdistance.data.matrix import RatingMatrix
from mdistance.data.scale import Scale
from mdistance.sparse.bitset import allocate_bitset
from mdistance.utils.arrays import THRESHOLD_TOLERANCE, Float64Array, IndexArray
from mdistance.utils.locks import ThreadLocalValue

_GRID_CELLS_PER_LEVEL = 32
_MAX_GRID_CELLS = 1 << 22
_MAX_CACHED_WINDOWS = 120_000
"""The limit on slots times radii, which keeps the window cache within one core's CPU cache."""
_QUERIES_PER_CACHE_SLOT = 16

RadiusResolver = Callable[[Scale], float]
"""The default radius depends on the scale, and an inferred scale changes with the ratings."""


class MBREngine(Engine):
    def __init__(self, matrix: RatingMatrix, by: str, radius_resolvers: Sequence[RadiusResolver]) -> None:
        super().__init__(matrix, by)
        self.group_axis = self.users
        self._radius_resolvers = radius_resolvers

    def _compute_effective_radius(self, resolve_radius: RadiusResolver) -> float:
        """Subtract the tolerance, so that an item at exactly the radius is excluded however its mean was rounded."""
        scale = self.matrix.scale
        return max(resolve_radius(scale) - THRESHOLD_TOLERANCE * scale.width, 0.0)

    def _build_level_index(self) -> tuple[LevelIndex, ItemStatistics]:
        items = self.items
        distinct_means = np.unique(items.means[items.counts > 0]) if self.matrix.size else np.zeros(1)
        cell_count = min(_GRID_CELLS_PER_LEVEL * len(distinct_means), _MAX_GRID_CELLS)
        cells_per_unit = cell_count / max(distinct_means[-1] - distinct_means[0], 1e-100)
        level_index = LevelIndex(distinct_means, np.zeros(cell_count + 1, np.uint32), cells_per_unit)
        item_levels = np.empty(len(items.means), np.uint32)
        fill_level_index(level_index, items.means, item_levels)
        return level_index, ItemStatistics(items.counts, items.totals, items.means, item_levels)

    def build_chunk_predictor(self, group_indices: IndexArray, member_indices: IndexArray) -> ChunkPredictor:
        by_user = self.users.rows
        level_index, items = self._build_level_index()
        radii = np.array([self._compute_effective_radius(resolver) for resolver in self._radius_resolvers])
        row_capacity = int(self.users.counts.max()) + 1
        min_slot_count = min(len(member_indices) // _QUERIES_PER_CACHE_SLOT, _MAX_CACHED_WINDOWS // len(radii))
        slot_count = 1 << min_slot_count.bit_length()

        def allocate_workspace() -> WindowWorkspace:
            return WindowWorkspace(
                level_bitset=allocate_bitset(len(level_index.means)),
                prefix_sums=np.empty((row_capacity, 2)),
                neighbor_entries=np.empty(row_capacity, np.uint32),
                cached_centers=np.full(slot_count, np.nan),
                cached_windows=np.empty((slot_count, len(radii), 2), np.uint32),
            )

        workspaces = ThreadLocalValue(allocate_workspace)

        def predict_chunk(chunk: QueryChunk) -> Predictions:
            predictions = Predictions.allocate_empty(len(radii), len(chunk.group_indices))
            predict_batch(by_user, items, level_index, radii, workspaces.get_value(), *chunk, *predictions)
            return predictions

        return predict_chunk

    def _get_item_mean(self, item: int) -> float | None:
        return self.items.means[item] if self.items.counts[item] else None

    def _find_neighbors(
        self, items: IndexArray, ratings: Float64Array, target: int, target_mean: float | None
    ) -> tuple[IndexArray, float]:
        """Return the neighbours' entries in a user's row, and their mean rating. A target with no mean has none."""
        entries = np.empty(len(items), np.uint32)
        radius = 0.0 if target_mean is None else self._compute_effective_radius(self._radius_resolvers[0])
        count, total = scan_neighbors(items, ratings, self.items.means, target, target_mean or 0.0, radius, entries)
        return entries[:count], total / max(count, 1)

    def predict_one(self, user: int, item: int) -> tuple[float, int]:
        rated_items, ratings = self.users.rows.get_row(user)
        entries, mean_rating = self._find_neighbors(rated_items, ratings, item, self._get_item_mean(item))
        return mean_rating, len(entries)

    def predict_anonymous(self, user_row: AxisRow, items: IndexArray) -> Predictions:
        predictions = Predictions.allocate_empty(1, len(items))
        user_mean = user_row.mean if len(user_row.index) else None
        for query, item in enumerate(items.tolist()):
            if self.by == "item":
                entries, value = self._find_neighbors(user_row.index, user_row.value, item, self._get_item_mean(item))
            else:  # The anonymous user is the target, and the item's raters are the candidates.
                raters, ratings = self.users.rows.get_row(item)
                entries, value = self._find_neighbors(raters, ratings, user_row.row_index, user_mean)
            predictions.set_prediction(query, value, len(entries))
        return predictions

    def explain(self, user: int, item: int) -> PredictionExplanation:
        rated_items, ratings = self.users.rows.get_row(user)
        entries, _ = self._find_neighbors(rated_items, ratings, item, self._get_item_mean(item))
        neighbors = rated_items[entries]
        weights = np.full(len(entries), 1 / max(len(entries), 1))
        distances = np.abs(self.items.means[neighbors] - self.items.means[item])
        return PredictionExplanation(
            0.0, neighbors, ratings[entries], weights, weights * ratings[entries], {"distance": distances}
        )
