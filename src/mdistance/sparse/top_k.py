"""Top-k selection, with one tie-breaking rule for neighbours and for recommendations.

Scores are compared after rounding to 1e-9. Ties go to the larger `support`, then to the lower `rank`.
"""

from typing import NamedTuple

import numpy as np

from mdistance.utils.arrays import Float64Array, IndexArray
from mdistance.utils.intrinsics import LANES, count_bits, count_trailing_zeros, mask_greater
from mdistance.utils.jit import jit_fastmath, jit_function, jit_inline, to_int64, to_uint32, to_uint64

NO_SCORE = -np.inf
PADDING = 64
"""Scores are read in blocks of this size, so their buffers need this many spare elements."""
_QUANTIZATION_SCALE = 1e9
# Slightly over a half, so that a value exactly between two steps, such as 1/1024, always rounds the same way.
_ROUNDING_OFFSET = 0.5001
SMALLEST_POSITIVE = (1 - _ROUNDING_OFFSET) / _QUANTIZATION_SCALE
"""The smallest score that does not round to 0."""
TIE_MARGIN = 2 / _QUANTIZATION_SCALE
"""Two scores that differ by more than this cannot tie."""
_MAX_BUCKETS = 256
# The bisection of `prefilter_top_k` stops after this many steps, or with this many scores between its bounds.
_MAX_BISECTIONS = 12
_MAX_UNDECIDED = 12


class TopKBuffer(NamedTuple):
    """The workspace of `select_top_k`. Afterwards, `entry` starts with the selected indices into the scores."""

    entry: IndexArray
    key: Float64Array
    tie: Float64Array
    sorted_entry: IndexArray
    bucket_maxima: Float64Array


def allocate_top_k_buffer(max_length: int) -> TopKBuffer:
    capacity = max_length + 2 * PADDING
    entries = np.zeros((2, capacity), np.uint32)
    return TopKBuffer(entries[0], np.zeros(capacity), np.zeros(capacity), entries[1], np.zeros(_MAX_BUCKETS))


@jit_inline
def quantize_scores(scores: Float64Array) -> Float64Array:
    """Return the keys by which scores are compared. Takes an array or a single score."""
    return np.floor(scores * _QUANTIZATION_SCALE + _ROUNDING_OFFSET)


class TieBreaker(NamedTuple):
    """The arrays that order equal scores, by user or item index."""

    support: Float64Array
    """A two-dimensional array whose first column is a count."""
    support_weight: float
    """0 to ignore `support`, and otherwise greater than any rank."""
    rank: IndexArray


@jit_inline
def _subtract_margin(value: float, margin: float) -> float:
    """Subtract `margin`, or one unit in the last place if `value` is so large that `margin` would be rounded away."""
    return value - max(margin, abs(value) * 2.3e-16)


@jit_inline
def _find_lower_bound(scores: Float64Array, start: int, stop: int, k: int, maxima: Float64Array) -> float:
    """Return a score that at least k entries reach: the k-th largest maximum of about 2k round-robin buckets."""
    bucket_count = min((2 * k + LANES - 1) // LANES, (stop - start) // LANES, _MAX_BUCKETS // LANES) * LANES
    if bucket_count <= k:
        return NO_SCORE
    for bucket in range(bucket_count):
        maxima[bucket] = NO_SCORE
    bucket = 0
    for block in range(start, stop - LANES + 1, LANES):
        for lane in range(LANES):
            target = to_uint32(bucket + lane)
            maxima[target] = max(maxima[target], scores[to_uint32(block + lane)])
        bucket = bucket + LANES if bucket + LANES < bucket_count else 0
    bound = np.inf
    for bucket in range(bucket_count):
        greater_count = 0
        for block in range(0, bucket_count, LANES):
            greater_count += count_bits(mask_greater(maxima, block, maxima[bucket]))
        bound = min(bound, maxima[bucket] if greater_count < k else np.inf)
    return bound


@jit_function
def _sort_and_truncate(
    scores: Float64Array, indices: IndexArray, size: int, k: int, ties: TieBreaker, buffer: TopKBuffer
) -> int:
    """Sort the first `size` entries of `buffer`, keep the best k, and return their number.

    An entry's rank is the count of entries that beat it. That is quadratic, but vectorised and branch-free.
    """
    entry, key, tie, sorted_entry, _ = buffer
    for slot in range(size):
        index = indices[entry[slot]]
        key[slot] = quantize_scores(scores[entry[slot]])
        tie[slot] = ties.support[index, 0] * ties.support_weight - ties.rank[index]
    for slot in range(size, size + LANES):
        key[slot] = NO_SCORE
    for slot in range(size):
        rank = 0
        for block in range(0, size, LANES):
            wins_tie = mask_greater(key, block, _subtract_margin(key[slot], 0.5)) & mask_greater(tie, block, tie[slot])
            rank += count_bits(mask_greater(key, block, key[slot]) | wins_tie)
        sorted_entry[to_uint32(rank)] = entry[slot]
    for slot in range(min(size, k)):
        entry[slot] = sorted_entry[slot]
    return min(size, k)


@jit_function
def select_top_k(
    scores: Float64Array,
    indices: IndexArray,
    start: int,
    stop: int,
    k: int,
    sort_threshold: int,
    ties: TieBreaker,
    buffer: TopKBuffer,
) -> int:
    """Write the best k entries of `scores[start:stop]` to `buffer.entry`, and return their number.

    `indices` holds the user or item of each score. The result is sorted, best first, if it is longer than
    `sort_threshold`.
    """
    bound = _subtract_margin(_find_lower_bound(scores, start, stop, k, buffer.bucket_maxima), TIE_MARGIN)
    size = 0
    for block in range(start, stop, PADDING):
        mask = 0
        for lane in range(0, PADDING, LANES):
            mask |= mask_greater(scores, block + lane, bound) << lane
        if stop - block < PADDING:
            mask &= ~(-1 << to_int64(stop - block))
        while mask:
            buffer.entry[to_uint32(size)] = block + count_trailing_zeros(mask)
            size += 1
            mask &= mask - 1
        if size > 2 * k + 32:  # Many ties, or no bound. Sorting is quadratic, so the buffer is kept short.
            size = _sort_and_truncate(scores, indices, size, k, ties, buffer)
            bound = _subtract_margin(scores[buffer.entry[size - 1]], TIE_MARGIN)
    return _sort_and_truncate(scores, indices, size, k, ties, buffer) if size > min(k, sort_threshold) else size


@jit_fastmath
def prefilter_top_k(scores: Float64Array, indices: IndexArray, size: int, k: int) -> tuple[int, float]:
    """Move to the front the positive scores that may be among the best k, in linear time.

    It is for a large k, where `select_top_k` is quadratic. Returns the number of scores kept, and a threshold above
    which a score is certainly among the best k.
    """
    total = 0.0
    count_above_low = count_above_high = 0
    for entry in range(size):
        total += max(scores[entry], 0.0)
        count_above_low += scores[entry] > 0
    # Invariant: at most k scores exceed `high`, and more than k, or all the positive ones, exceed `low`.
    low = 0.0
    high = total / k if count_above_low > k else 0.0
    for _ in range(_MAX_BISECTIONS * (count_above_low > k)):
        if count_above_low - count_above_high <= _MAX_UNDECIDED:
            break
        middle = (low + high) / 2
        count = 0
        for entry in range(size):
            count += scores[entry] > middle
        if count > k:
            low, count_above_low = middle, count
        else:
            high, count_above_high = middle, count
    kept_count = to_int64(0)
    threshold = low - TIE_MARGIN
    for entry in range(size):
        score = scores[entry]
        indices[to_uint64(kept_count)], scores[to_uint64(kept_count)] = indices[entry], score
        kept_count += score > threshold
    return kept_count, high + TIE_MARGIN
