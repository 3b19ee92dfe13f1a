"""The tuple arithmetic of the kernels."""

import numba
import numpy as np
import pytest

from mdistance.neighborhood import terms


@pytest.mark.parametrize("length", [1, 4])
def test_compiled_term_arithmetic_equals_numpy(length):
    def combine_terms(table, first, second):
        return terms.subtract_from_row(table, 1, terms.add_terms(terms.scale_terms(first, 3.0), second))

    table = np.random.default_rng(0).normal(size=(3, length))
    result = numba.njit(combine_terms)(table, tuple(table[0].tolist()), tuple(table[2].tolist()))
    assert result == tuple(table[1] - (3.0 * table[0] + table[2]))
