"""A bitset with rank queries, which gives each member's index in sorted order without sorting.

A bitset has one row for each 64 numbers. Column 0 holds their bits, and column 1 the number of members in earlier rows.
"""

import numpy as np

from mdistance.utils.arrays import Int64Array
from mdistance.utils.intrinsics import count_bits
from mdistance.utils.jit import jit_inline, to_int64, to_uint32


def allocate_bitset(max_number: int) -> Int64Array:
    """Return an uninitialised bitset for the numbers from 0 to `max_number`."""
    return np.empty((max_number // 64 + 1, 2), np.int64)


@jit_inline
def clear_bits(bitset: Int64Array) -> None:
    for word in range(len(bitset)):
        bitset[word, 0] = 0


@jit_inline
def set_bit(bitset: Int64Array, number: int) -> None:
    bitset[to_uint32(number >> 6), 0] |= np.int64(1) << to_int64(number & 63)


@jit_inline
def has_bit(bitset: Int64Array, number: int) -> bool:
    return bool(bitset[to_uint32(number >> 6), 0] >> to_int64(number & 63) & 1)


@jit_inline
def build_rank_index(bitset: Int64Array) -> int:
    """Fill column 1, and return the number of members. Call it after `set_bit` and before `get_rank`."""
    member_count = 0
    for word in range(len(bitset)):
        bitset[word, 1] = member_count
        member_count += count_bits(bitset[word, 0])
    return member_count


@jit_inline
def get_rank(bitset: Int64Array, number: int) -> int:
    """Return the number of members that are less than `number`."""
    word = to_uint32(number >> 6)
    lower_bits = bitset[word, 0] & ~(-1 << to_int64(number & 63))
    return to_uint32(bitset[word, 1] + count_bits(lower_bits))
