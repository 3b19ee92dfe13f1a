"""Vector and bit operations that the compiler does not generate by itself. LLVM maps them to any processor.

Each intrinsic has a *fallback* in plain Python, which defines its behaviour and replaces it when the JIT is off or
bounds are checked. `python -m benchmarks intrinsics` measures each against its compiled fallback.
"""

from collections.abc import Callable
from typing import Any, cast

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from mdistance.utils.arrays import Float64Array
from mdistance.utils.jit import IS_BOUNDS_CHECK_ENABLED, IS_JIT_ENABLED, Function, jit_inline

LANES = 8
"""The number of values that `mask_greater` compares at once."""
STACK_BLOCK_SIZE = 512
FALLBACKS: dict[str, Callable[..., Any]] = {}


def _with_intrinsic(definition: Callable[..., Any]) -> Callable[[Function], Function]:
    """Decorate a fallback with the `definition` of its intrinsic, in the form that `numba.extending` documents."""

    def select_implementation(fallback: Function) -> Function:
        FALLBACKS[fallback.__name__] = jit_inline(fallback)
        return cast(Function, intrinsic(definition)) if IS_JIT_ENABLED and not IS_BOUNDS_CHECK_ENABLED else fallback

    return select_implementation


def _get_vector_pointer(context: Any, builder: Any, array_type: Any, array: Any, offset: Any, lanes: int) -> Any:
    data = context.make_array(array_type)(context, builder, array).data
    return builder.bitcast(builder.gep(data, [offset]), ir.VectorType(ir.DoubleType(), lanes).as_pointer())


def _load_vector(builder: Any, pointer: Any, lanes: int) -> Any:
    return builder.load(pointer, align=8, typ=ir.VectorType(ir.DoubleType(), lanes))


def _build_vector(builder: Any, values: list[Any]) -> Any:
    vector = ir.Constant(ir.VectorType(ir.DoubleType(), len(values)), ir.Undefined)
    for lane, value in enumerate(values):
        vector = builder.insert_element(vector, value, ir.IntType(32)(lane))
    return vector


def _add_vector_to_row(context: Any, builder: Any, table_type: Any, table: Any, row: Any, vector: Any) -> None:
    lanes = vector.type.count
    offset = builder.mul(row, ir.IntType(64)(lanes))
    pointer = _get_vector_pointer(context, builder, table_type, table, offset, lanes)
    builder.store(builder.fadd(_load_vector(builder, pointer, lanes), vector), pointer, align=8)


def _define_add_to_row(typing_context: Any, table: Any, row: Any, terms: Any) -> Any:
    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        vector = _build_vector(builder, cgutils.unpack_tuple(builder, arguments[2]))
        _add_vector_to_row(context, builder, table, arguments[0], arguments[1], vector)

    return types.none(table, types.int64, terms), generate_code


@_with_intrinsic(_define_add_to_row)
def add_to_row(table: Float64Array, row: int, terms: tuple[float, ...]) -> None:
    """Add `terms` to `table[row]`. `table` must be C-ordered, with `len(terms)` columns."""
    for term in range(len(terms)):
        table[row, term] += terms[term]


def _define_add_affine_to_row(typing_context: Any, table: Any, row: Any, terms: Any, slopes: Any, factor: Any) -> Any:
    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        term_vector = _build_vector(builder, cgutils.unpack_tuple(builder, arguments[2]))
        slope_vector = _build_vector(builder, cgutils.unpack_tuple(builder, arguments[3]))
        factor_vector = _build_vector(builder, [arguments[4]] * terms.count)
        vector = builder.fadd(term_vector, builder.fmul(slope_vector, factor_vector))
        _add_vector_to_row(context, builder, table, arguments[0], arguments[1], vector)

    return types.none(table, types.int64, terms, terms, types.float64), generate_code


@_with_intrinsic(_define_add_affine_to_row)
def add_affine_to_row(
    table: Float64Array, row: int, terms: tuple[float, ...], slopes: tuple[float, ...], factor: float
) -> None:
    """Add `terms + slopes * factor` to `table[row]`, with `table` as for `add_to_row`."""
    for term in range(len(terms)):
        table[row, term] += terms[term] + slopes[term] * factor


def _define_mask_greater(typing_context: Any, values: Any, start: Any, threshold: Any) -> Any:
    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pointer = _get_vector_pointer(context, builder, values, arguments[0], arguments[1], LANES)
        vector = _load_vector(builder, pointer, LANES)
        flags = builder.fcmp_ordered(">", vector, _build_vector(builder, [arguments[2]] * LANES))
        return builder.zext(builder.bitcast(flags, ir.IntType(LANES)), ir.IntType(64))

    return types.int64(values, types.int64, types.float64), generate_code


@_with_intrinsic(_define_mask_greater)
def mask_greater(values: Float64Array, start: int, threshold: float) -> int:
    """Return a mask of `LANES` bits, in which bit i says whether `values[start + i] > threshold`."""
    mask = 0
    for lane in range(LANES):
        mask |= int(values[start + lane] > threshold) << lane
    return mask


def _define_allocate_stack_block(typing_context: Any, destination: Any) -> Any:
    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return cgutils.alloca_once(builder, ir.DoubleType(), size=STACK_BLOCK_SIZE)

    return types.CPointer(types.float64)(destination), generate_code


@_with_intrinsic(_define_allocate_stack_block)
def allocate_stack_block(destination: Float64Array) -> Float64Array:
    """Return a buffer of `STACK_BLOCK_SIZE` values, which the caller fills and then copies to `destination`.

    The intrinsic allocates it on the stack. A loop that writes only there cannot alias its inputs, so it is vectorised.
    """
    return destination


def _define_prefetch_element(typing_context: Any, array: Any, index: Any) -> Any:
    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        data = context.make_array(array)(context, builder, arguments[0]).data
        address = builder.bitcast(builder.gep(data, [arguments[1]]), cgutils.voidptr_t)
        int32 = ir.IntType(32)
        function_type = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, int32, int32, int32])
        function = cgutils.get_or_insert_function(builder.module, function_type, "llvm.prefetch.p0")
        builder.call(function, [address, int32(0), int32(3), int32(1)])  # For reading, highest locality, data cache.

    return types.none(array, types.int64), generate_code


@_with_intrinsic(_define_prefetch_element)
def prefetch_element(array: Any, index: int) -> None:
    """Start loading `array[index]` into the CPU cache. It has no other effect, and `index` may be out of bounds."""


def _define_count_bits(typing_context: Any, word: Any) -> Any:
    return types.int64(types.int64), lambda context, builder, signature, arguments: builder.ctpop(arguments[0])


@_with_intrinsic(_define_count_bits)
def count_bits(word: int) -> int:
    """Return the number of set bits in a 64-bit `word`."""
    count = 0
    for bit in range(64):
        count += (word >> bit) & 1
    return int(count)


def _define_count_trailing_zeros(typing_context: Any, word: Any) -> Any:
    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.cttz(arguments[0], cgutils.true_bit)

    return types.int64(types.int64), generate_code


@_with_intrinsic(_define_count_trailing_zeros)
def count_trailing_zeros(word: int) -> int:
    """Return the index of the lowest set bit of `word`, which must not be 0."""
    count = 0
    while not (word >> count) & 1:
        count += 1
    return count
