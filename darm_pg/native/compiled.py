"""The kernels as cached machine code: `compiled.homes.mine_homes(...)` runs `kernels.homes.mine_homes`.

Importing Numba and waking its own cache takes longer than all the rest of a normal run. So Numba
compiles each kernel once, and later processes load the result with llvmlite alone.
"""

from __future__ import annotations

import ctypes
import functools
import importlib
import os
import threading
from collections.abc import Callable
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

import llvmlite.binding as llvm
import numpy as np

from darm_pg.native.kernel_cache import machine_code
from darm_pg.native.processors import UNREACHABLE_SYMBOLS, best_level

if TYPE_CHECKING:
    from darm_pg.native.kernels import baskets as baskets
    from darm_pg.native.kernels import hiding as hiding
    from darm_pg.native.kernels import hiding_programs as hiding_programs
    from darm_pg.native.kernels import hiding_removals as hiding_removals
    from darm_pg.native.kernels import homes as homes
    from darm_pg.native.kernels import lengths as lengths
    from darm_pg.native.kernels import lists as lists
    from darm_pg.native.kernels import occurrences as occurrences
    from darm_pg.native.kernels import pages as pages
    from darm_pg.native.kernels import publishing as publishing
    from darm_pg.native.kernels import values as values

_lock = threading.Lock()


def __getattr__(module: str) -> Any:
    if module.startswith("_"):
        raise AttributeError(module)
    return load(module)


def load(module: str) -> Any:
    if os.environ.get("NUMBA_DISABLE_JIT") == "1":
        return importlib.import_module(f"darm_pg.native.kernels.{module}")
    with _lock:
        return _load(module)


@functools.cache
def _load(module: str) -> SimpleNamespace:
    kernels, level = machine_code(module), best_level()
    for symbol in UNREACHABLE_SYMBOLS:
        llvm.add_symbol(f"darm_{symbol}", ctypes.cast(ctypes.CDLL(None).abort, ctypes.c_void_p).value)
    engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), level.target_machine())
    for kernel in kernels.values():
        engine.add_object_file(llvm.ObjectFileRef.from_data(kernel["code"][level.cpu]))
    engine.finalize_object()
    functions = {
        name: _python_function(engine.get_function_address(kernel["symbol"]), kernel["dtypes"])
        for name, kernel in kernels.items()
    }
    return SimpleNamespace(_engine=engine, **functions)


def _python_function(address: int, dtype_names: list[str | None]) -> Callable[..., int]:
    dtypes = [name and np.dtype(name) for name in dtype_names]
    c_types = [t for name in dtype_names for t in ([ctypes.c_void_p] if name else []) + [ctypes.c_int64]]
    function = ctypes.CFUNCTYPE(ctypes.c_int64, *c_types)(address)

    def call(*arguments: Any) -> int:
        flat = []
        for dtype, argument in zip(dtypes, arguments, strict=True):
            if dtype is None:
                flat.append(int(argument))
            elif argument.dtype == dtype and argument.ndim == 1 and argument.flags.c_contiguous:
                flat += [argument.ctypes.data, len(argument)]
            else:
                raise TypeError(f"expected a contiguous {dtype} vector, got {argument.dtype}{argument.shape}")
        return int(function(*flat))

    return call
