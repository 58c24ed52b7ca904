"""Decorators and primitives for the kernels."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
import numpy as np
from llvmlite import ir
from numba.extending import intrinsic, overload

from darm_pg.native.arrays import Bytes, Int32s, Words

Function = TypeVar("Function", bound=Callable[..., Any])


def helper(function: Function) -> Function:
    """A function that only kernels call. Without Numba's runtime, arrays are bare pointers."""
    options = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True, "_nrt": False}
    return cast(Function, numba.njit(function, error_model="numpy", **options))


def kernel(function: Function) -> Function:
    """An entry point, compiled for the types in its annotations."""
    compiled = helper(function)
    setattr(compiled, "entry_point", function)  # noqa: B010
    return compiled


def _lowered_by(generate: Callable[..., Any]) -> Callable[[Function], Function]:
    """Compile calls of the decorated function to `generate`'s instructions; its body runs without the JIT."""

    def decorate(function: Function) -> Function:
        @intrinsic  # type: ignore[untyped-decorator]
        def instructions(_: Any, array: Any, index: Any) -> Any:
            return numba.int64(array, numba.int64), generate

        overload(function, jit_options={"_nrt": False})(
            lambda array, index: lambda array, index: instructions(array, index)
        )
        return function

    return decorate


def _address(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    array = context.make_array(signature.args[0])(context, builder, arguments[0])
    return builder.gep(array.data, [arguments[1]])


def _generate_popcount(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    return builder.ctpop(builder.load(_address(context, builder, signature, arguments)))


def _generate_prefetch(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    pointer, flag = ir.IntType(8).as_pointer(), ir.IntType(32)
    function_type = ir.FunctionType(ir.VoidType(), [pointer, flag, flag, flag])
    function = builder.module.declare_intrinsic("llvm.prefetch", [pointer], function_type)
    address = builder.bitcast(_address(context, builder, signature, arguments), pointer)
    builder.call(function, [address, flag(0), flag(3), flag(1)])  # read, keep in all caches, data
    return arguments[1]


@_lowered_by(_generate_popcount)
def bits_set(array: Words, index: int) -> int:
    return int(array[index]).bit_count()


@_lowered_by(_generate_prefetch)
def prefetch(array: Any, index: int) -> int:
    """Ask the processor to start loading array[index], which need not exist."""
    return index


@helper
def scrambled(value: int) -> int:
    """A 32-bit hash of a 64-bit value."""
    mixed = np.uint64(value) * np.uint64(0x9E3779B97F4A7C15)
    mixed = (mixed ^ (mixed >> np.uint64(32))) * np.uint64(0xD6E8FEB86659FD93)
    return cast_int(mixed >> np.uint64(32))


@helper
def cast_int(value: Any) -> int:
    return np.int64(value)  # type: ignore[return-value]


@helper
def unsigned(index: Any) -> int:
    """An index that Numba need not test for being negative."""
    return np.uint32(index)  # type: ignore[return-value]


@helper
def read_int32(data: Bytes, at: int) -> int:
    """The signed big-endian integer at `at`."""
    high = (cast_int(data[at]) << 8) | cast_int(data[at + 1])
    low = (cast_int(data[at + 2]) << 8) | cast_int(data[at + 3])
    return ((high ^ 0x8000) - 0x8000) << 16 | low


@helper
def sort(values: Int32s) -> None:
    """On a basket of ordinary size, an insertion sort that never branches on a value; else Shell sort."""
    if len(values) <= 32:
        for i in range(1, len(values)):
            carried = values[i]
            for j in range(i):
                values[j], carried = min(values[j], carried), max(values[j], carried)
            values[i] = carried
        return
    gap = 1
    while gap * 16 < len(values):
        gap = gap * 3 + 1
    while gap > 0:
        for i in range(gap, len(values)):
            value, j = values[i], i
            while j >= gap and values[j - gap] > value:
                values[j] = values[j - gap]
                j -= gap
            values[j] = value
        gap //= 3
