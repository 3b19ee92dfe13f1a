"""Arithmetic on *terms*: the short tuples of floats in which kernels pass co-rating statistics.

The length of a tuple is part of its Numba type, so the compiler unrolls these loops and keeps the terms in registers.
"""

from typing import Any

from numba import types
from numba.extending import intrinsic

from mdistance.utils.arrays import Float64Array
from mdistance.utils.jit import IS_JIT_ENABLED, jit_inline

Terms = tuple[float, ...]


def _replace_term_in_python(terms: Terms, index: int, value: float) -> Terms:
    """Return a copy of `terms` with `value` at `index`."""
    return (*terms[:index], value, *terms[index + 1 :])


def _define_replace_term(typing_context: Any, terms_type: Any, index_type: Any, value_type: Any) -> Any:
    """Define the compiled form of `_replace_term_in_python`, because Numba cannot slice a tuple at a variable index."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        terms, index, value = arguments
        for term_index in range(len(terms_type)):
            is_replaced = builder.icmp_signed("==", index, index.type(term_index))
            term = builder.select(is_replaced, value, builder.extract_value(terms, term_index))
            terms = builder.insert_value(terms, term, term_index)
        return terms

    return terms_type(terms_type, types.int64, types.float64), generate_code


_replace_term: Any = intrinsic(_define_replace_term) if IS_JIT_ENABLED else _replace_term_in_python


@jit_inline
def scale_terms(terms: Terms, factor: float) -> Terms:
    for index in range(len(terms)):
        terms = _replace_term(terms, index, terms[index] * factor)
    return terms


@jit_inline
def add_terms(terms: Terms, addends: Terms) -> Terms:
    for index in range(len(terms)):
        terms = _replace_term(terms, index, terms[index] + addends[index])
    return terms


@jit_inline
def subtract_from_row(table: Float64Array, row: int, terms: Terms) -> Terms:
    """Return `table[row] - terms`. `table` is C-ordered, has `len(terms)` columns, and is not modified."""
    for index in range(len(terms)):
        terms = _replace_term(terms, index, table.flat[row * len(terms) + index] - terms[index])
    return terms
