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
from darm_pg.native.processors import LEVELS, UNREACHABLE_SYMBOLS, CompiledKernel, MachineCode


def compile_module(name: str) -> MachineCode:
    module = importlib.import_module(f"darm_pg.native.kernels.{name}")
    return {
        kernel_name: _compile_kernel(kernel)
        for kernel_name, kernel in vars(module).items()
        if hasattr(kernel, "entry_point")
    }


def _compile_kernel(kernel: Any) -> CompiledKernel:
    hints = typing.get_type_hints(kernel.entry_point)
    del hints["return"]
    dtypes = [None if hint is int else _dtype_of(hint) for hint in hints.values()]
    function = _c_function(kernel, dtypes)
    code = llvm.parse_assembly(function.inspect_llvm())
    for symbol in [*code.functions, *code.global_variables]:
        if not symbol.is_declaration and symbol.name != function.native_name:
            symbol.linkage = "internal"  # Kernels share helpers, and their copies must not clash.
        elif symbol.name in UNREACHABLE_SYMBOLS:
            symbol.name = f"darm_{symbol.name}"  # It aborts, whether or not Numba's own is loaded.
        elif symbol.name.startswith(("numba_", "NRT_")):
            raise DarmError(
                f"The kernel {kernel.__name__} needs {symbol.name} from Numba {numba.__version__}'s runtime, "
                "which darm-pg does not load. Install another version of Numba or of darm-pg."
            )
    # Numba's optimized code is still portable. Emitting changes a module, so each level gets a copy.
    objects = {level.cpu: level.target_machine().emit_object(code.clone()) for level in LEVELS}
    return {"symbol": function.native_name, "dtypes": dtypes, "code": objects}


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
