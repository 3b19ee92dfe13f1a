"""The interface between a neighbourhood algorithm and the shared kernels.

A *similarity* is a NamedTuple of constants. Its class selects, at compile time, an implementation of each function
below; an algorithm registers those that differ from the defaults. Formulas are item-based: a user's rating of the
*target* item is predicted from that user's ratings of the *candidate* items. Over the k best-scoring candidates,

    prediction = base + sum(numerator) / (sum(weight) + damping)

where `weight_neighbor` returns each numerator and weight, and `compute_base` the base and the damping.
"""

from functools import singledispatch
from typing import Any, NamedTuple

from mdistance.data.matrix import MatrixUpdate
from mdistance.neighborhood.terms import Terms, scale_terms
from mdistance.utils.arrays import Float64Array, IndexArray, SparseRows
from mdistance.utils.intrinsics import add_to_row
from mdistance.utils.jit import jit_dispatch


class RatingTable(NamedTuple):
    """A `RatingMatrix` as the plain arrays that a kernel can take."""

    by_item: SparseRows
    by_user: SparseRows
    user_counts: Float64Array
    user_means: Float64Array
    item_counts: Float64Array
    item_totals: Float64Array
    item_means: Float64Array
    item_sums: Float64Array
    """Shape (items, terms): `compute_item_terms` summed over each item's raters."""
    item_rank: IndexArray
    """Each item's rank in id order, which breaks ties."""


class Query(NamedTuple):
    user: int
    item: int
    leave_one_out: float
    """1 if the totals include the user's rating of `item`, which must then be subtracted; otherwise 0."""
    held_out_rating: float
    """That rating under leave-one-out; otherwise 0."""


@jit_dispatch
@singledispatch
def compute_pair_terms(
    similarity: Any, target_rating: float, candidate_rating: float, user_mean: float, user_count: float
) -> Terms:
    """Return one user's contribution to the totals of two items. The first term counts the shared raters."""
    return (1.0,)


@jit_dispatch
@singledispatch
def add_pair_terms(
    similarity: Any,
    totals: Float64Array,
    candidate: int,
    target_rating: float,
    candidate_rating: float,
    user_mean: float,
    user_count: float,
    sign: float,
) -> None:
    """Add `sign * compute_pair_terms(...)` to `totals[candidate]`. Override it only to speed up this innermost loop."""
    terms = compute_pair_terms(similarity, target_rating, candidate_rating, user_mean, user_count)
    add_to_row(totals, candidate, scale_terms(terms, sign))


@jit_dispatch
@singledispatch
def compute_item_terms(similarity: Any, rating: float, user_mean: float, user_count: float) -> Terms:
    """Return one user's contribution to an item's row of `RatingTable.item_sums`."""
    return (1.0,)


@jit_dispatch
@singledispatch
def summarize_user(similarity: Any, table: RatingTable, user: int, summary: Float64Array) -> None:
    """Write to `summary` whatever needs a pass over the user's ratings. All of that user's queries share it."""


@jit_dispatch
@singledispatch
def prepare_query(similarity: Any, table: RatingTable, query: Query, summary: Float64Array) -> Any:
    """Return the per-query `context` of `compute_similarity`, `weight_neighbor` and `compute_base`.

    The default is the target's rating count and mean, without the held-out rating.
    """
    rater_count = table.item_counts[query.item] - query.leave_one_out
    return rater_count, (table.item_totals[query.item] - query.held_out_rating) / rater_count


@jit_dispatch
@singledispatch
def compute_similarity(similarity: Any, table: RatingTable, context: Any, pair_totals: Terms, candidate: int) -> float:
    """Return a score that is higher for a nearer candidate, or `NO_SCORE` to exclude it. By default, all tie."""
    return 0.0


@jit_dispatch
@singledispatch
def get_min_shared(similarity: Any) -> float:
    """Return the minimum number of raters that a candidate must share with the target."""
    return 1.0


@jit_dispatch
@singledispatch
def weight_neighbor(
    similarity: Any,
    table: RatingTable,
    context: Any,
    pair_totals: Terms,
    neighbor: int,
    rating: float,
    score: float,
    aggregation: int,
) -> tuple[float, float]:
    """Return a neighbour's numerator and weight. `aggregation` is a setting that does not affect their selection."""
    return rating, 1.0


@jit_dispatch
@singledispatch
def compute_base(similarity: Any, context: Any, aggregation: int) -> tuple[float, float]:
    """Return the base and the damping."""
    return 0.0, 0.0


class SimilarityProvider:
    """The Python side of a similarity: it builds the NamedTuple, whose constants may depend on the ratings."""

    summary_size = 0
    """The number of values that `summarize_user` writes."""
    uses_item_sums = False
    """Whether the similarity defines `compute_item_terms`."""
    breaks_ties_by_support = False
    """Whether the candidate with more shared raters wins a tie. Id order decides the remaining ties."""

    def build_similarity(self) -> Any:
        """Return the NamedTuple for the current ratings. The engine calls this again after each update."""
        raise NotImplementedError

    def build_score_columns(self, scores: Float64Array) -> dict[str, Float64Array]:
        """Return the neighbours' scores as the columns that an explanation shows."""
        return {"similarity": scores}

    def apply_update(self, update: MatrixUpdate) -> None:
        """Update any state that is derived from the matrix."""
