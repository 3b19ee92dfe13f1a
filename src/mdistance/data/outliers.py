"""Detection of outlier ratings, such as a typing error or a sentinel value for "not rated".

An inferred scale runs from the smallest rating to the largest, and the threshold of positive feedback depends on it.
One outlier would move that threshold for every user, so it is an error.
"""

import numpy as np

from mdistance.data.ids import RowLocator
from mdistance.data.scale import Scale, compute_value_range
from mdistance.errors import DataError
from mdistance.messages import Message, Option, Placeholder
from mdistance.utils.arrays import Float64Array

_MIN_SAMPLE_SIZE = 20
"""With fewer ratings, any gap may be due to chance."""
_RARE_FRACTION = 0.01
_MIN_GAP = 5.0
_MIN_GAP_RATIO = 1.25
"""A gap must reach both `_MIN_GAP` and this multiple of the bulk's width. A rare 1 among 5s is then no outlier."""
_COMMON_MAXIMA = (5.0, 10.0, 100.0)
_MAX_FRACTION_ABOVE_MAXIMUM = 0.05
_MIN_FREQUENCY_DROP = 3
"""A common maximum ends the scale if this many times as many ratings are equal to it as are above it."""
_MIN_JUMP_RATIO = 1.4
"""It also does if the ratings above it start at this multiple of it, as 7 does above 5."""
_SENTINEL_VALUES = (9.0, 99.0, 999.0, 9999.0)
_MIN_DISTINCT_VALUES = 3
"""With fewer other values, such as only -1 and 1, a sentinel cannot be distinguished from a rating."""


def check_ratings(
    values: Float64Array, locate_row: RowLocator, declared: Scale | None, existing_values: Float64Array | None = None
) -> None:
    """Raise an error for the first of `values` that is outside the `declared` scale or, without one, is an outlier.

    `existing_values` are the ratings of the model or store that `values` are being added to, if any.
    """
    value_range = compute_value_range(values)
    if declared:
        allowed = declared
    elif existing_values is None:
        allowed = compute_inlier_range(values, value_range)
    else:
        allowed = _compute_allowed_range(existing_values, values, value_range)
    if not len(values) or allowed.low <= value_range.low <= value_range.high <= allowed.high:
        return

    row = int(np.argmax((values < allowed.low) | (values > allowed.high)))
    rating = float(values[row])
    subject = f"{locate_row(row)}: the rating {rating:g}"
    if declared:
        raise DataError(
            f"{subject} is outside the scale {declared}. Correct it, or widen ",
            Option("scale"),
            ".",
            parameter="rating",
        )
    missing_hint = Message()
    if existing_values is None:
        marker = int(rating) if rating.is_integer() else rating
        missing_hint = Message("pass ", Option("missing", marker), " if it means 'not rated', ")
    raise DataError(
        f"{subject} is outside the range of the others ({allowed}). Correct it, ",
        missing_hint,
        "or declare a ",
        Option("scale", (Placeholder("low"), Placeholder("high"))),
        " that includes it.",
        parameter="rating",
    )


def _compute_allowed_range(existing_values: Float64Array, new_values: Float64Array, new_range: Scale) -> Scale:
    """Return the range that `new_values` may have. It always includes the range of `existing_values`."""
    if len(existing_values) >= _MIN_SAMPLE_SIZE:
        new_values = np.unique(new_range)  # Only the extremes count, so that repetition cannot make an outlier normal.
    sample = np.append(existing_values, new_values)
    inlier_range = compute_inlier_range(sample, compute_value_range(sample))
    existing_range = compute_value_range(existing_values)
    return Scale(min(existing_range.low, inlier_range.low), max(existing_range.high, inlier_range.high))


def compute_inlier_range(values: Float64Array, value_range: Scale) -> Scale:
    """Return the range of `values` without their outliers. `value_range` is their range with them."""
    is_within_five_stars = value_range.low >= 0 and value_range.high <= _COMMON_MAXIMA[0]
    if len(values) < _MIN_SAMPLE_SIZE or is_within_five_stars:
        return value_range
    ranges = [
        _trim_at_gaps(values, value_range),
        _trim_at_common_maximum(values, value_range),
        _trim_sentinels(values, value_range),
    ]
    return Scale(max(low for low, _ in ranges), min(high for _, high in ranges))


def _trim_at_gaps(values: Float64Array, value_range: Scale) -> Scale:
    """Exclude rare values at either end that a wide gap separates from the bulk."""
    if value_range.width < _MIN_GAP:
        return value_range
    tail_size = max(1, int(_RARE_FRACTION * len(values)))
    bulk_ranks = [tail_size, len(values) - 1 - tail_size]
    bulk_low, bulk_high = np.partition(values, bulk_ranks)[bulk_ranks]
    min_gap = max(_MIN_GAP, _MIN_GAP_RATIO * (bulk_high - bulk_low))

    def extend_to_gap(bound: float, tail: Float64Array) -> float:
        """Return the last value before the first wide gap above `bound`."""
        distinct_values = np.unique(np.append(tail, bound))
        precedes_gap = np.append(np.diff(distinct_values) >= min_gap, True)
        return float(distinct_values[np.argmax(precedes_gap)])

    low = -extend_to_gap(-bulk_low, -values[values < bulk_low])
    high = extend_to_gap(bulk_high, values[values > bulk_high])
    return Scale(low, high)


def _trim_at_common_maximum(values: Float64Array, value_range: Scale) -> Scale:
    """Exclude a few values above 5, 10 or 100 if the distribution ends abruptly there, which play counts do not."""
    for maximum in _COMMON_MAXIMA:
        if maximum >= value_range.high:
            break
        is_above = values > maximum
        count_above = int(np.count_nonzero(is_above))
        if count_above > _MAX_FRACTION_ABOVE_MAXIMUM * len(values):
            continue
        count_at_maximum = int(np.count_nonzero(values == maximum))
        inlier_high = float(values[~is_above].max())
        has_frequency_drop = count_at_maximum >= max(_MIN_FREQUENCY_DROP * count_above, _RARE_FRACTION * len(values))
        has_value_jump = inlier_high > maximum / 2 and values[is_above].min() >= _MIN_JUMP_RATIO * maximum
        if has_frequency_drop or has_value_jump:
            return Scale(value_range.low, inlier_high)
    return value_range


def _trim_sentinels(values: Float64Array, value_range: Scale) -> Scale:
    """Exclude, however frequent it is, the only negative value, or one of `_SENTINEL_VALUES` far above the rest."""
    low, high = value_range
    if low < 0 < high and low != -high:
        higher_values = np.unique(values[values > low])
        if len(higher_values) >= _MIN_DISTINCT_VALUES and higher_values[0] >= 0:
            low = float(higher_values[0])
    if high in _SENTINEL_VALUES:
        lower_values = np.unique(values[values < high])
        if len(lower_values) >= _MIN_DISTINCT_VALUES and _MIN_JUMP_RATIO * lower_values[-1] < high:
            high = float(lower_values[-1])
    return Scale(low, high)
