"""The kernel that applies returns, and ends dislikes, within the events of each pair."""

from mdistance.utils.arrays import Float64Array, Int64Array
from mdistance.utils.jit import jit_function, jit_kernel

NO_QUANTITY = -1.0
"""The units of an event without a quantity. As positive feedback it is one unit; as a return it reverses one event."""
_RELATIVE_TOLERANCE = 1e-9
"""A remainder below this fraction of the returned units is rounding error, as in 0.1 + 0.2 - 0.3 kg."""


@jit_function
def _apply_return(values: Float64Array, groups: Int64Array, units: Float64Array, start: int, event: int) -> None:
    """Subtract the units of the return `event` from the positive events in `start:event`, latest first.

    If any of those is in the return's own group, the other groups are left unchanged.
    """
    has_same_group = False
    for earlier in range(start, event):
        has_same_group |= values[earlier] > 0 and units[earlier] != 0 and groups[earlier] == groups[event]
    units_to_return = units[event]
    for earlier in range(event - 1, start - 1, -1):
        if values[earlier] > 0 and units[earlier] != 0 and (groups[earlier] == groups[event] or not has_same_group):
            if units_to_return < 0:  # NO_QUANTITY
                units[earlier] = 0.0
                break
            returned_units = min(units_to_return, abs(units[earlier]))
            remaining_units = abs(units[earlier]) - returned_units
            units[earlier] = remaining_units if remaining_units > _RELATIVE_TOLERANCE * returned_units else 0.0
            units_to_return -= returned_units
            if units_to_return <= 0:
                break
    units[event] = 0.0


@jit_kernel
def apply_returns(
    starts: Int64Array, stops: Int64Array, values: Float64Array, groups: Int64Array, units: Float64Array
) -> None:
    """Set `units` to 0 for each return, and for each event that a later one reverses.

    A pair's events are `starts[pair]:stops[pair]`, oldest first. `units` holds each event's absolute quantity, or
    `NO_QUANTITY`. A negative event lasts until the next negative event, or a positive one of at least its magnitude.
    """
    for pair in range(len(starts)):
        active_dislike = -1
        for event in range(starts[pair], stops[pair]):
            if values[event] == 0:
                _apply_return(values, groups, units, starts[pair], event)
                continue
            if active_dislike >= 0 and (values[event] < 0 or values[event] >= -values[active_dislike]):
                units[active_dislike] = 0.0
                active_dislike = -1
            if values[event] < 0:
                active_dislike = event
