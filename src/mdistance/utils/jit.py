"""The decorators that compile and cache kernels.

A *kernel* is a loop over arrays that Numba compiles. Kernels are serial and release the GIL, and `thread_pool` runs
them on short chunks. They allocate nothing and check no bounds, so callers pass workspaces and validated indices. Set
NUMBA_DISABLE_JIT=1 to step through a kernel, and NUMBA_BOUNDSCHECK=1 to check its bounds.
"""

import inspect
import time
from collections.abc import Callable
from functools import wraps
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numba.core import errors
from numba.extending import lower_builtin, overload, register_jitable, type_callable

from mdistance.errors import SettingError
from mdistance.utils import compile_events, kernel_cache

Function = TypeVar("Function", bound=Callable[..., Any])

IS_JIT_ENABLED = not numba.config.DISABLE_JIT
IS_BOUNDS_CHECK_ENABLED = bool(numba.config.BOUNDSCHECK)

# An unsigned index skips Numba's test for negative values, and a fixed type keeps a kernel from compiling twice.
# Without the JIT these give Python integers, which cannot overflow.
to_int64 = cast(Callable[[Any], int], np.int64 if IS_JIT_ENABLED else int)
to_uint32 = cast(Callable[[Any], int], np.uint32 if IS_JIT_ENABLED else int)
to_uint64 = cast(Callable[[Any], int], np.uint64 if IS_JIT_ENABLED else int)

# Without Numba's runtime (_nrt), passing an array to a function costs no reference counting.
_OPTIONS = {"_nrt": False, "error_model": "numpy", "no_cfunc_wrapper": True}

compile_events.register_listeners()


def jit_kernel(function: Function) -> Function:
    """Decorate a kernel that Python calls. It is compiled on first use, and cached if the cache is writable."""
    if not IS_JIT_ENABLED:
        return _suppress_float_warnings(function)
    dispatcher = numba.njit(nogil=True, **_OPTIONS)(function)
    kernel_cache.enable_cache(dispatcher)
    return cast(Function, dispatcher)


def _suppress_float_warnings(function: Function) -> Function:
    """Kernels divide by zero and then discard the result. Compiled code is silent about that, and NumPy warns."""

    @wraps(function)
    def call_function(*arguments: Any) -> Any:
        with np.errstate(all="ignore"):
            return function(*arguments)

    return cast(Function, call_function)


def _register_function(function: Function, forceinline: bool = False, fastmath: set[str] | bool = False) -> Function:
    if IS_JIT_ENABLED:
        # Both options are always given, because an omitted one is inherited from the caller.
        register_jitable(forceinline=forceinline, fastmath=fastmath, no_cpython_wrapper=True, **_OPTIONS)(function)
    return function


def jit_function(function: Function) -> Function:
    """Decorate a function that kernels call. It stays plain Python for other callers."""
    return _register_function(function)


def jit_inline(function: Function) -> Function:
    """Like `jit_function`, and always inlined. For inner loops."""
    return _register_function(function, forceinline=True)


def jit_fastmath(function: Function) -> Function:
    """Like `jit_function`, and its sums may be reordered, which lets them use vector instructions."""
    return _register_function(function, fastmath={"reassoc", "contract"})


def jit_dispatch(function: Function) -> Function:
    """Let kernels call a `functools.singledispatch` function. The implementation is selected at compile time.

    Passing a function as an argument would do the same, but Numba cannot cache such kernels.
    """

    def select_implementation(*argument_types: Any) -> Any:
        return cast(Any, function).dispatch(argument_types[0].instance_class)

    overload(function, strict=False, jit_options={"forceinline": True, **_OPTIONS})(select_implementation)
    return function


def optimize_for_size() -> None:
    """Turn off loop unrolling in the calling function, which then compiles much faster. For short loops."""


@type_callable(optimize_for_size)  # type: ignore[untyped-decorator]
def _infer_optimize_for_size(context: Any) -> Any:
    return lambda: numba.types.none


@lower_builtin(optimize_for_size)  # type: ignore[untyped-decorator]
def _lower_optimize_for_size(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    builder.function.attributes.add("optsize")
    return context.get_dummy_value()


def compile_user_function(function: Function, example: Any) -> Function:
    """Compile a user's function for kernels to call. It takes one argument typed as `example`, and returns a number."""
    if not IS_JIT_ENABLED:
        return function
    _register_callees(function, {function})
    signature = numba.float64(numba.typeof(example))
    try:
        return cast(Function, numba.njit(signature, error_model="numpy")(function))
    except (errors.NumbaError, errors.UnsupportedBytecodeError, TypeError) as error:
        # Numba's report is a heading, the cause, and then a long trace.
        cause = next((line for line in str(error).splitlines() if line and not line.startswith("Failed in")), "")
        raise SettingError(
            f"{function.__name__} cannot be compiled. It may use arithmetic, if, math, NumPy and other such functions, "
            f"and must return a number. Numba says: {cause}"
        ) from error


def _register_callees(function: Any, visited: set[Any]) -> None:
    """Let compiled code call the functions of the same module that `function` refers to, recursively."""
    variables = inspect.getclosurevars(function)
    for callee in (*variables.globals.values(), *variables.nonlocals.values()):
        if inspect.isfunction(callee) and callee not in visited and callee.__module__ == function.__module__:
            visited.add(register_jitable(error_model="numpy")(callee))
            _register_callees(callee, visited)


def get_time_excluding_compilation() -> float:
    """Return the seconds on a monotonic clock that pauses while kernels are compiled or loaded."""
    return time.perf_counter() - compile_events.compile_timer.seconds
