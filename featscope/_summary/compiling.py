"""How the kernel is compiled, and the two instructions that numba has no spelling for."""

from __future__ import annotations

from typing import Any, Callable

import numba
from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic


def inner(*fastmath: str) -> Callable[[Any], Any]:
    """For a function that only compiled code calls. Python's wrappers would slow compiling."""
    return numba.njit(
        error_model="numpy", fastmath=set(fastmath), no_cpython_wrapper=True, no_cfunc_wrapper=True
    )


inlined = numba.njit(forceinline=True, no_cpython_wrapper=True, no_cfunc_wrapper=True)


def compile_entry(function: Any, dtype: str) -> Any:
    """Compile the kernel's entry for one dtype, or load it from numba's cache."""
    types = numba.types
    numbers = types.Array(getattr(types, dtype), 1, "C", readonly=True)
    tallies, counts = types.float64[:, ::1], types.int64[:, ::1]
    signature = types.void(numbers, types.int64[::1], tallies, counts, types.int64)
    try:
        return numba.njit(signature, nogil=True, cache=True)(function)
    except Exception:  # no folder takes a cache, the disk is full, or the cache is damaged
        return numba.njit(signature, nogil=True)(function)


def _extreme(name: str) -> Any:
    """For floats that are not NaN. numba's `min` and `max` look for one, and do not vectorise."""

    def emit(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        kind = arguments[0].type
        function = builder.module.declare_intrinsic(name, [kind], ir.FunctionType(kind, [kind] * 2))
        return builder.call(function, arguments, fastmath=("nnan", "nsz"))

    return intrinsic(lambda _, first, second: (first(first, first), emit))


lesser, greater = _extreme("llvm.minnum"), _extreme("llvm.maxnum")


@intrinsic
def prefetch(_: Any, array: Any, index: Any) -> Any:
    """Start loading an element into the cache. An index past the end does no harm."""

    def emit(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        data = context.make_array(array)(context, builder, arguments[0]).data
        address = builder.bitcast(builder.gep(data, [arguments[1]]), cgutils.voidptr_t)
        # The three settings say: for reading, into the nearest cache, and as data.
        operands = [address, *map(cgutils.int32_t, (0, 3, 1))]
        kind = ir.FunctionType(ir.VoidType(), [one.type for one in operands])
        function = builder.module.declare_intrinsic("llvm.prefetch", [address.type], kind)
        builder.call(function, operands)
        return context.get_dummy_value()

    return numba.types.void(array, index), emit
