"""Compiles a module of kernels to self-contained machine code."""

from __future__ import annotations

import importlib
import typing
from collections.abc import Callable
from typing import Any

import llvmlite.binding as llvm
import numba
import numpy as np

from darm_pg.errors import DarmError
from darm_pg.native.compiled import UNREACHABLE_SYMBOLS


def compile_module(name: str, machine: Any) -> dict[str, dict[str, Any]]:
    """For each kernel: its symbol, its parameters' dtypes (None for an integer) and its object code."""
    module = importlib.import_module(f"darm_pg.native.kernels.{name}")
    return {
        kernel_name: _compile_kernel(kernel, machine)
        for kernel_name, kernel in vars(module).items()
        if hasattr(kernel, "entry_point")
    }


def _compile_kernel(kernel: Any, machine: Any) -> dict[str, Any]:
    hints = typing.get_type_hints(kernel.entry_point)
    del hints["return"]
    dtypes = [None if hint is int else _dtype_of(hint) for hint in hints.values()]
    function = _c_function(kernel, dtypes)
    code = llvm.parse_assembly(function.inspect_llvm())
    for symbol in [*code.functions, *code.global_variables]:
        if not symbol.is_declaration and symbol.name != function.native_name:
            symbol.linkage = "internal"  # Kernels share helpers, and their copies must not clash.
        elif symbol.name.startswith(("numba_", "NRT_")) and symbol.name not in UNREACHABLE_SYMBOLS:
            raise DarmError(
                f"The kernel {kernel.__name__} needs {symbol.name} from Numba {numba.__version__}'s runtime, "
                "which darm-pg does not load. Install another version of Numba or of darm-pg."
            )
    return {"symbol": function.native_name, "dtypes": dtypes, "code": machine.emit_object(code).hex()}


def _dtype_of(hint: Any) -> str:
    scalar = typing.get_args(hint)[-1]
    return str(np.dtype(typing.get_args(scalar)[0] if typing.get_args(scalar) else scalar))


def _c_function(kernel: Callable[..., int], dtypes: list[str | None]) -> Any:
    """Wrap a kernel in a C function that takes each array as a pointer and a length."""
    types, parameters, arguments = [], [], []
    for i, dtype in enumerate(dtypes):
        if dtype is None:
            types += [numba.int64]
            parameters += [f"value{i}"]
            arguments += [f"value{i}"]
        else:
            types += [numba.types.CPointer(numba.from_dtype(np.dtype(dtype))), numba.int64]
            parameters += [f"data{i}", f"size{i}"]
            arguments += [f"carray(data{i}, size{i})"]
    scope = {"kernel": kernel, "carray": numba.carray, "__name__": kernel.__name__}
    wrapper = eval(f"lambda {', '.join(parameters)}: kernel({', '.join(arguments)})", scope)
    return numba.cfunc(numba.int64(*types), error_model="numpy")(wrapper)
