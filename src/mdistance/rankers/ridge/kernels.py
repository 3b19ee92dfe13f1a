"""Building and solving the linear system of each item's ridge regression.

A target's *members* are its neighbours and itself, sorted by item index. Its *system* is the packed lower triangle of
the members' Gram matrix, followed by one more row for the right-hand side. All systems lie end to end in one buffer.
"""

import numpy as np

from mdistance.rankers.weights.products import add_products
from mdistance.sparse.rows import compute_dot, get_row
from mdistance.utils.arrays import Float64Array, Int64Array, SparseRows
from mdistance.utils.intrinsics import prefetch_element
from mdistance.utils.jit import jit_function, jit_inline, jit_kernel, to_int64, to_uint64

_PREFETCH_DISTANCE = 4
_FLOATS_PER_CACHE_LINE = 8
_SEQUENTIAL_SPEEDUP = 16
"""About how many consecutive elements can be zeroed in the time of one scattered element."""


@jit_inline
def get_triangle_offset(row: int) -> int:
    """Return where `row` starts in a packed lower triangle. Takes an integer or an array."""
    return row * (row + 1) >> 1


@jit_function
def _clear_totals(by_item: SparseRows, by_user: SparseRows, item: int, entry_count: int, totals: Float64Array) -> None:
    """Undo `add_products`, by zeroing all totals up to `item` or by revisiting its entries, whichever is cheaper."""
    if _SEQUENTIAL_SPEEDUP * entry_count > item:
        for target in range(to_uint64(item + 1)):
            totals[target] = 0.0
    else:
        for user in get_row(by_item, item)[0]:
            for target in get_row(by_user, user)[0]:
                totals[target] = 0.0


@jit_kernel
def gather_systems(
    by_item: SparseRows,
    by_user: SparseRows,
    members: SparseRows,
    memberships: SparseRows,
    first_item: int,
    last_item: int,
    system_offsets: Int64Array,
    totals: Float64Array,
    systems: Float64Array,
) -> None:
    """Write the Gram row of each item in `first_item:last_item` to every system that has the item as a member.

    A row of `memberships` holds those systems' targets, with the item's index among the members as the value.
    """
    for item in range(first_item, last_item):
        targets, member_indices = get_row(memberships, item)
        if not len(targets):
            continue
        entry_count = add_products(by_item, by_user, item, True, totals)
        for entry in range(len(targets)):
            upcoming = min(entry + _PREFETCH_DISTANCE, len(targets) - 1)
            upcoming_target = targets[upcoming]
            upcoming_row = to_int64(member_indices[upcoming])
            for offset in range(0, upcoming_row + _FLOATS_PER_CACHE_LINE, _FLOATS_PER_CACHE_LINE):
                prefetch_element(systems, system_offsets[upcoming_target] + get_triangle_offset(upcoming_row) + offset)
                prefetch_element(members.index, members.start[upcoming_target] + offset)
            row = to_int64(member_indices[entry])
            member_items = get_row(members, targets[entry])[0]
            gram_row = systems[system_offsets[targets[entry]] + get_triangle_offset(row) :]
            for column in range(row + 1):
                gram_row[column] = totals[member_items[column]]
        _clear_totals(by_item, by_user, item, entry_count, totals)


@jit_function
def _extract_right_hand_side(system: Float64Array, size: int, target_index: int) -> None:
    """Move the target's row and column to the right-hand side. The zeros left behind give the target a weight of 0."""
    right_hand_side = system[get_triangle_offset(size) :]
    for member in range(size):
        cell = get_triangle_offset(max(member, target_index)) + min(member, target_index)
        right_hand_side[member] = system[cell] * (member != target_index)
        system[cell] = 0.0


@jit_function
def _solve_cholesky(system: Float64Array, penalty: float, solution: Float64Array) -> None:
    """Factorise `system` in place, and write its `solution`.

    The right-hand side is stored as one more row, so the factorisation also performs the forward substitution.
    """
    size = len(solution)
    for column in range(size):  # Column by column, because the entries of one column are independent of each other.
        pivot_row = system[get_triangle_offset(column) :]
        # The regulariser is `penalty` plus the diagonal itself, hence the factor 2.
        pivot_squared = 2.0 * pivot_row[column] + penalty - compute_dot(pivot_row, pivot_row, column)
        inverse_pivot = 1.0 / np.sqrt(pivot_squared)
        pivot_row[column] = inverse_pivot
        for row in range(column + 1, size + 1):
            factor_row = system[get_triangle_offset(row) :]
            factor_row[column] = (factor_row[column] - compute_dot(factor_row, pivot_row, column)) * inverse_pivot
    right_hand_side = system[get_triangle_offset(size) :]
    for row in range(size - 1, -1, -1):
        factor_row = system[get_triangle_offset(row) :]
        weight = right_hand_side[row] * factor_row[row]
        solution[row] = weight
        for column in range(row):
            right_hand_side[column] -= factor_row[column] * weight


@jit_kernel
def solve_systems(
    members: SparseRows,
    system_offsets: Int64Array,
    systems: Float64Array,
    penalty: float,
    first_target: int,
    last_target: int,
) -> None:
    """Solve the systems of `first_target:last_target`, and write the weights to `members.value`."""
    for target in range(first_target, last_target):
        member_items, weights = get_row(members, target)
        system = systems[system_offsets[target] :]
        target_index = 0
        for member in member_items:
            target_index += member < target
        _extract_right_hand_side(system, len(member_items), target_index)
        _solve_cholesky(system, penalty, weights)
