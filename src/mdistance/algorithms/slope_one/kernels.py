"""Weighted Slope One as a similarity: every item that shares a rater with the target is a neighbour."""

from typing import Any, NamedTuple

from mdistance.neighborhood import similarities
from mdistance.neighborhood.similarities import RatingTable, SimilarityProvider
from mdistance.neighborhood.terms import Terms
from mdistance.utils.arrays import Float64Array


class SlopeOneSimilarity(NamedTuple):
    unused: float = 1.0
    """A placeholder, so that the tuple is not empty."""


@similarities.compute_pair_terms.register
def _compute_pair_terms(
    _: SlopeOneSimilarity, target_rating: float, candidate_rating: float, user_mean: float, user_count: float
) -> Terms:
    return 1.0, target_rating - candidate_rating


@similarities.weight_neighbor.register
def _weight_neighbor(
    _: SlopeOneSimilarity,
    table: RatingTable,
    context: Any,
    pair_totals: Terms,
    neighbor: int,
    rating: float,
    score: float,
    aggregation: int,
) -> tuple[float, float]:
    shared_count, difference_sum = pair_totals
    return shared_count * rating + difference_sum, shared_count


class SlopeOneProvider(SimilarityProvider):
    def build_similarity(self) -> SlopeOneSimilarity:
        return SlopeOneSimilarity()

    def build_score_columns(self, scores: Float64Array) -> dict[str, Float64Array]:
        return {}
