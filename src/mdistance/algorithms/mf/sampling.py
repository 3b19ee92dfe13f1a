"""The Gibbs sampler of `MF`. Each block of rows has its own random stream, so the thread count changes no result."""

from typing import NamedTuple

import numpy as np

from mdistance.algorithms.mf.kernels import Hyperparameters, allocate_row_workspace, sample_rows
from mdistance.algorithms.trained import FittedParameters
from mdistance.data.axis import transpose_rows
from mdistance.data.ratings import Ratings
from mdistance.errors import require_count
from mdistance.utils import thread_pool
from mdistance.utils.arrays import Float64Array, SparseRows
from mdistance.utils.locks import ThreadLocalValue

_MAX_RANK = 1000
_MAX_SEGMENTS = 4
_BURN_IN_FRACTION = 0.1
_INITIAL_DEVIATION = 0.5
_HYPERPRIOR_VARIANCE = 0.1
_HYPERPRIOR_ROWS = 2.0
"""The hyperprior on a factor's variance is equivalent to this many rows with `_HYPERPRIOR_VARIANCE`."""
_RATINGS_PER_BLOCK = 40_000
_ROW_OVERHEAD = 15
"""The fixed cost of a row, in ratings."""


class _Block(NamedTuple):
    start_row: int
    stop_row: int
    generator: np.random.Generator


class _AxisState:
    """The state of the Markov chain for the users or for the items."""

    def __init__(self, rows: SparseRows, factor_count: int, generator: np.random.Generator) -> None:
        self._rows = rows
        lengths = rows.get_lengths()
        self.is_known = lengths > 0
        self.factors = np.zeros((len(lengths), factor_count))
        self.factors[self.is_known] = generator.normal(0, _INITIAL_DEVIATION, (self.is_known.sum(), factor_count))
        self.mean_sums = np.zeros_like(self.factors)
        self.squared_errors = np.zeros(len(lengths))
        self.prior_means = np.zeros(factor_count)
        self.prior_precisions = np.full(factor_count, 1 / _HYPERPRIOR_VARIANCE)
        block_by_row = (lengths + _ROW_OVERHEAD).cumsum() // _RATINGS_PER_BLOCK
        boundaries = [*np.flatnonzero(np.diff(block_by_row, prepend=-1)).tolist(), len(lengths)]
        self._blocks = list(map(_Block, boundaries, boundaries[1:], generator.spawn(len(boundaries))))
        self._workspace = ThreadLocalValue(lambda: allocate_row_workspace(factor_count, int(lengths.max())))

    def sample_axis(self, partners: "_AxisState", shared: Hyperparameters, generator: np.random.Generator) -> None:
        """Resample all rows' factors, and then this axis's priors. The priors in `shared` are ignored."""
        hyperparameters = shared._replace(prior_means=self.prior_means, prior_precisions=self.prior_precisions)

        def sample_block(block: _Block) -> Float64Array:
            """Return the sum and the sum of squares of each factor over the block's known rows."""
            start, stop, block_generator = block
            draws = block_generator.standard_normal((stop - start, len(self.prior_means)))
            sample_rows(
                self._rows,
                start,
                stop,
                partners.factors,
                partners.is_known,
                hyperparameters,
                draws,
                self.factors,
                self.mean_sums,
                self.squared_errors,
                self._workspace.get_value(),
            )
            factors = self.factors[start:stop][self.is_known[start:stop]]
            return np.array([np.einsum("rf->f", factors), np.einsum("rf,rf->f", factors, factors)])

        sums, square_sums = np.sum(thread_pool.run_jobs(sample_block, self._blocks), axis=0)
        row_count = np.count_nonzero(self.is_known)
        means = sums / (row_count + 1)
        scatter = square_sums - means * sums + _HYPERPRIOR_ROWS * _HYPERPRIOR_VARIANCE
        self.prior_precisions = generator.gamma((row_count + _HYPERPRIOR_ROWS) / 2, 2 / scatter)
        self.prior_means = generator.normal(means, ((row_count + 1) * self.prior_precisions) ** -0.5)


def run_gibbs_sampler(ratings: Ratings, rank: int, sweep_count: int, seed: int) -> FittedParameters:
    """Train `MF`. With F = `rank` + 1 factors and S segments, the result holds:

    item_table: by item, 1 if it has ratings; F posterior variances; and F posterior means for each segment.
    arrays["priors"]: shape (S, 2, 2, F), by segment, axis (users, items), statistic (mean, precision) and factor.
    arrays["ratings"]: the noise precision, and the mean and standard deviation that standardise the ratings.
    """
    factor_count = require_count("rank", rank, maximum=_MAX_RANK) + 1
    generator = np.random.default_rng(seed)
    rows = ratings.rows
    rating_mean = float(rows.value.mean()) if len(ratings) else ratings.scale.midpoint
    rating_deviation = max(float(rows.value.std()) if len(ratings) else 0.0, 1e-6 * ratings.scale.unit)
    shared = Hyperparameters(np.empty(0), np.empty(0), 1.0, rating_mean, rating_deviation)
    users = _AxisState(rows, factor_count, generator)
    items = _AxisState(transpose_rows(rows, len(ratings.items) + 1), factor_count, generator)

    burn_in_count = int(_BURN_IN_FRACTION * sweep_count)
    sample_count = sweep_count - burn_in_count
    segments = np.array_split(np.arange(burn_in_count, sweep_count), min(_MAX_SEGMENTS, sample_count))
    segment_by_sweep = {int(sweep): segment for segment, sweeps in enumerate(segments) for sweep in sweeps}
    item_means = np.zeros((len(segments), *items.factors.shape))
    item_variances = np.zeros(items.factors.shape)
    priors = np.zeros((len(segments), 2, 2, factor_count))
    noise_precision = 0.0

    for sweep in thread_pool.track_progress(range(sweep_count), "sweeps"):
        users.sample_axis(items, shared, generator)
        items.sample_axis(users, shared, generator)
        noise_sample = generator.gamma(len(ratings) / 2 + 1, 2 / (items.squared_errors.sum() + 1))
        shared = shared._replace(noise_precision=noise_sample)
        if sweep + 1 == burn_in_count:
            items.mean_sums[:] = 0.0
        if sweep < burn_in_count:
            continue
        segment = segment_by_sweep[sweep]
        segment_length = len(segments[segment])
        sampled_priors = np.array([[axis.prior_means, axis.prior_precisions] for axis in (users, items)])
        priors[segment] += sampled_priors / segment_length
        noise_precision += noise_sample / sample_count
        item_variances += np.square(items.factors) / sample_count
        if sweep == segments[segment][-1]:
            item_means[segment] = items.mean_sums / segment_length
            items.mean_sums[:] = 0.0
            item_variances -= np.square(item_means[segment]) * (segment_length / sample_count)

    item_table = np.hstack([np.ones((len(item_variances), 1)), np.maximum(item_variances, 0), *item_means])
    arrays = {"priors": priors, "ratings": np.array([noise_precision, rating_mean, rating_deviation])}
    return FittedParameters(ratings.items, item_table * items.is_known[:, None], arrays)
