"""The rating scale, and the thresholds on it that turn ratings into positive feedback."""

from __future__ import annotations

import math
from numbers import Real
from typing import Any, NamedTuple

from mdistance.errors import SettingError, make_setting_error
from mdistance.messages import Option
from mdistance.utils.arrays import THRESHOLD_TOLERANCE, Float64Array

MAX_RATING_MAGNITUDE = 1e15
DEFAULT_LIKED_FRACTION = 0.7
"""By default, a rating is positive feedback from this fraction of the scale upwards: 3.8 on a scale of 1 to 5."""


class Scale(NamedTuple):
    """The lowest and highest possible rating."""

    low: float
    high: float

    @property
    def width(self) -> float:
        return self.high - self.low

    @property
    def midpoint(self) -> float:
        return (self.low + self.high) / 2

    @property
    def unit(self) -> float:
        """The width, for use as a divisor: 1 if all ratings are equal."""
        return self.width or 1.0

    def __str__(self) -> str:
        return f"{self.low:g} to {self.high:g}"


def parse_scale(bounds: Any) -> Scale:
    """Parse the option `scale`: two numbers, or text such as "1,5"."""
    try:
        low, high = map(float, bounds.split(",") if isinstance(bounds, str) else bounds)
    except (TypeError, ValueError):
        low = high = math.nan
    if not -MAX_RATING_MAGNITUDE <= low < high <= MAX_RATING_MAGNITUDE:
        raise SettingError(
            "The scale must be two numbers with low < high, such as ",
            Option("scale", (1, 5)),
            f"; not {bounds!r}.",
            parameter="scale",
        )
    return Scale(low, high)


def compute_value_range(values: Float64Array) -> Scale:
    """Return the minimum and maximum of `values`, or (inf, -inf) if there are none."""
    return Scale(float(values.min(initial=math.inf)), float(values.max(initial=-math.inf)))


class FeedbackThresholds(NamedTuple):
    """The lowest value at which a pair is in each class. Each is lowered slightly to allow for rounding."""

    positive: float
    """Positive feedback, which rankers learn from: a high rating, or any pair of implicit data."""
    consumed: float
    """Excluded from recommendations: any rating, or an event of the largest weight. A viewed item is not consumed."""
    relevant: float
    """A hit in evaluation: a positive rating or, in implicit data, a consumed item."""

    @classmethod
    def from_scale(cls, scale: Scale, implicit: bool, liked: float | None) -> FeedbackThresholds:
        """`liked` is the lowest positive rating, or None for the default."""
        tolerance = THRESHOLD_TOLERANCE * scale.unit
        if implicit:
            return cls(positive=0.0, consumed=scale.high - tolerance, relevant=scale.high - tolerance)
        if liked is None:
            liked = scale.low + DEFAULT_LIKED_FRACTION * scale.width
        return cls(positive=liked - tolerance, consumed=-math.inf, relevant=liked - tolerance)


def validate_liked(liked: float | None, implicit: bool) -> float | None:
    """Return the option `liked` as a float or None, or raise an error."""
    if liked is None:
        return None
    if implicit:
        raise SettingError("Implicit data has no ratings, so ", Option("liked"), " does not apply.", parameter="liked")
    if not isinstance(liked, Real) or not math.isfinite(liked):
        raise make_setting_error("liked", f"must be a rating, the lowest that counts as a like, not {liked!r}.")
    return float(liked)
