"""Each intrinsic behaves as its plain-Python fallback."""

import numba
import numpy as np
import pytest

from mdistance.utils import intrinsics

VALUES = np.random.default_rng(0).integers(-3, 4, 24).astype(float)
CALLS = {
    "add_to_row": lambda function, values: function(values.reshape(6, 4), 2, (1.0, 2.0, 3.0, 4.0)),
    "add_affine_to_row": lambda function, values: function(
        values.reshape(6, 4), 5, (1.0, 2.0, 0.0, 0.0), (0.0, 0.0, 3.0, 4.0), 0.5
    ),
    "mask_greater": lambda function, values: function(values, 3, 1.0),
    "allocate_stack_block": lambda function, values: function(values),
    "prefetch_element": lambda function, values: function(values, 10**9),
    "count_bits": lambda function, _: (function(0), function(-1), function(0b1011 << 40)),
    "count_trailing_zeros": lambda function, _: (function(1), function(-(2**63)), function(0b1011 << 40)),
}


def make_caller(name, function):
    """Return a function that calls `function` and that Numba can compile. An intrinsic has no Python entry point."""

    def double_through_block(values):
        block = function(values[8:])
        for entry in range(8):
            block[entry] = 2 * values[8 + entry]
        for entry in range(8):
            values[8 + entry] = block[entry]

    return double_through_block if name == "allocate_stack_block" else lambda *arguments: function(*arguments)


@pytest.mark.parametrize("name", intrinsics.FALLBACKS)
def test_intrinsic_equals_its_fallback(name):
    actual_values = VALUES.copy()
    expected_values = VALUES.copy()
    actual = CALLS[name](numba.njit(make_caller(name, getattr(intrinsics, name))), actual_values)
    expected = CALLS[name](make_caller(name, intrinsics.FALLBACKS[name]), expected_values)
    assert actual == expected
    assert actual_values.tolist() == expected_values.tolist()
