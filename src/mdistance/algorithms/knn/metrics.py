"""The names of kNN's metrics and aggregations, and the argument of a custom metric. It does not import NumPy."""

from typing import NamedTuple

BASIC_METRICS = ("manhattan", "msd", "cosine", "pearson", "jaccard")
"""The metrics that have specialised kernels."""
METRICS = (*BASIC_METRICS, "adjusted-cosine", "manhattan-sum", "manhattan-all")

AGGREGATIONS = ("mean", "weighted", "centered")
"""The values of `combine`."""
MEAN, WEIGHTED, CENTERED = range(len(AGGREGATIONS))


class Pair(NamedTuple):
    """The argument of a custom `metric`: statistics of two items, without the rating that is being predicted.

    x is a rating of the target, and y a rating of the other item. With `by="user"`, swap "user" and "item".
    """

    n: float
    """The number of raters that the two items share. The next six fields are sums over those raters."""
    x: float
    y: float
    xx: float
    yy: float
    xy: float
    difference: float
    """The sum of |x - y|."""
    n_x: float
    """The target's rating count. This field and the next three cover all of an item's raters."""
    n_y: float
    mean_x: float
    mean_y: float
