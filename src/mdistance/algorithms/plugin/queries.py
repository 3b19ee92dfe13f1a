"""The batch of queries that a user-defined rating predictor receives. This module does not import NumPy."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from scipy.sparse import csr_array

    from mdistance.utils.arrays import Int64Array


@dataclass(frozen=True, eq=False)
class RatingQueries:
    """What `predict_ratings` receives. Query q asks how the user in row `rows[q]` would rate the item `items[q]`."""

    ratings: csr_array
    """The batch's distinct users x the columns of `TrainingData.ratings`: their current ratings. No row is empty."""
    rows: Int64Array
    """By query: the user's row in `ratings`. It is not a row of the training data."""
    items: Int64Array
    """By query: the item's column."""

    def __len__(self) -> int:
        return len(self.items)
