"""Deduplicates the fields of an id column with a hash table, so that only the distinct ids become strings.

Without this step, casting every field to a Polars categorical makes the benchmark with text ids 1.2 times slower.
"""

import numpy as np
from numpy.typing import NDArray

from mdistance.io.readers.tokenizer.kernels import ESCAPED, Tokens
from mdistance.utils.arrays import IndexArray, Int64Array
from mdistance.utils.jit import jit_inline, jit_kernel, to_int64, to_uint64

WordArray = NDArray[np.uint64]

_HASH_MULTIPLIER = 0x9E3779B97F4A7C15
_WORD_MASK = 0xFFFFFFFFFFFFFFFF
_PREFIX_BYTES = 16
"""A key holds a field's first two words, which is all of most ids, and its length."""
_MAX_PROBES = 16
"""A field that is not found within this many slots counts as distinct. That costs time, but changes no result."""


def intern_fields(data: bytes, tokens: Tokens, fields: Int64Array) -> tuple[Int64Array, IndexArray]:
    """Return `representatives` and `indices`: `fields[i]` has the same text as the field `representatives[indices[i]]`.

    Two representatives may have the same text, because deduplication is best-effort.
    """
    # Overlapping words: words[i] holds the eight bytes that start at offset i.
    words = np.ndarray(max(len(data) - 7, 0), np.uint64, data, strides=(1,))
    slot_bits = len(fields).bit_length()
    slots = np.zeros(1 << slot_bits, np.uint32)
    keys = np.empty((len(fields), 3), np.uint64)
    representatives = np.empty(len(fields), np.int64)
    indices = np.empty(len(fields), np.uint32)
    count = _find_representatives(words, tokens, fields, slot_bits, slots, keys, representatives, indices)
    return representatives[:count], indices


@jit_inline
def _load_word(words: WordArray, offset: int, stop: int) -> int:
    """Return the eight bytes at `offset`, with zeros in place of those from `stop` on."""
    half_shift = to_uint64(4 * (8 - min(max(stop - offset, 0), 8)))  # A single shift by 64 bits would be undefined.
    return to_uint64(words[to_uint64(offset)]) & (to_uint64(_WORD_MASK) >> half_shift >> half_shift)


@jit_inline
def _update_hash(hash_value: int, word: int) -> int:
    return ((hash_value >> to_uint64(29)) ^ hash_value ^ word) * to_uint64(_HASH_MULTIPLIER) & to_uint64(_WORD_MASK)


@jit_inline
def _has_equal_suffix(words: WordArray, start: int, stop: int, other_start: int) -> bool:
    """Compare two fields of equal length after their first `_PREFIX_BYTES` bytes."""
    distance = other_start - start
    is_equal = True
    for offset in range(start + _PREFIX_BYTES, stop, 8):
        is_equal &= _load_word(words, offset, stop) == _load_word(words, offset + distance, stop + distance)
    return is_equal


@jit_kernel
def _find_representatives(
    words: WordArray,
    tokens: Tokens,
    fields: Int64Array,
    slot_bits: int,
    slots: IndexArray,
    keys: WordArray,
    representatives: Int64Array,
    indices: IndexArray,
) -> int:
    """Fill `representatives` and `indices`, and return the number of representatives.

    `slots` is a hash table with linear probing. A slot holds 0, or 1 + an index into `representatives` and `keys`.
    """
    count = 0
    for row in range(len(fields)):
        index = count
        field = to_uint64(max(fields[row], 0))
        start = to_int64(tokens.start[field])
        stop = to_int64(tokens.stop[field])
        # A field near the end of the block is not looked up, because its words would extend past the buffer.
        if fields[row] >= 0 and stop + 8 < len(words) and tokens.field_type[field] < ESCAPED:
            first_word = _load_word(words, start, stop)
            second_word = _load_word(words, start + 8, stop)
            length = to_uint64(stop - start)
            hash_value = _update_hash(_update_hash(length, first_word), second_word)
            for offset in range(start + _PREFIX_BYTES, stop, 8):
                hash_value = _update_hash(hash_value, _load_word(words, offset, stop))

            for probe in range(_MAX_PROBES):
                slot = ((hash_value >> to_uint64(64 - slot_bits)) + to_uint64(probe)) & to_uint64(len(slots) - 1)
                if not slots[slot]:
                    slots[slot] = count + 1
                    keys[count, 0] = first_word
                    keys[count, 1] = second_word
                    keys[count, 2] = length
                    break
                entry = to_uint64(slots[slot]) - to_uint64(1)
                has_equal_key = (
                    (keys[entry, 0] == first_word) & (keys[entry, 1] == second_word) & (keys[entry, 2] == length)
                )
                if has_equal_key and (
                    length <= _PREFIX_BYTES
                    or _has_equal_suffix(words, start, stop, to_int64(tokens.start[representatives[entry]]))
                ):
                    index = to_int64(entry)
                    break
        representatives[to_uint64(count)] = fields[row]  # The next row overwrites this unless `count` advances.
        indices[row] = index
        count += index == count
    return count
