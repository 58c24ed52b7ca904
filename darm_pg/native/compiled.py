"""The kernels as cached machine code: `compiled.homes.mine_homes(...)` runs `kernels.homes.mine_homes`.

Importing Numba and waking its own cache takes longer than all the rest of a normal run. So Numba
compiles each kernel once, and later processes load the result with llvmlite alone.
"""

from __future__ import annotations

import ctypes
import functools
import importlib
import json
import os
import tempfile
import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

import llvmlite.binding as llvm
import numpy as np

from darm_pg.native.kernel_cache import cache_folder, digest, source_key
from darm_pg.progress import step

if TYPE_CHECKING:
    from darm_pg.native.kernels import baskets as baskets
    from darm_pg.native.kernels import hiding as hiding
    from darm_pg.native.kernels import hiding_removals as hiding_removals
    from darm_pg.native.kernels import homes as homes
    from darm_pg.native.kernels import lengths as lengths
    from darm_pg.native.kernels import publishing as publishing
    from darm_pg.native.kernels import values as values

# Numba's code refers to these for reporting an exception and for freeing an array. Kernels do neither.
UNREACHABLE_SYMBOLS = (
    "numba_gil_ensure",
    "numba_gil_release",
    "numba_do_raise",
    "numba_unpickle",
    "numba_runtime_build_excinfo_struct",
    "NRT_Free",
    "NRT_MemInfo_call_dtor",
)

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
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    processor = {"cpu": llvm.get_host_cpu_name(), "features": llvm.get_host_cpu_features().flatten()}
    target = llvm.Target.from_default_triple()
    machine = target.create_target_machine(**processor, opt=3, codemodel="jitdefault", jit=True)
    path = cache_folder() / f"{source_key(module)}-{digest(repr((target.triple, processor)).encode())}.json"
    try:
        kernels = json.loads(path.read_bytes())
    except (OSError, ValueError):
        from darm_pg.native.compiler import compile_module

        step("Compiling kernels, once")
        kernels = compile_module(module, machine)
        _save(path, json.dumps(kernels))

    for symbol in UNREACHABLE_SYMBOLS:
        if not llvm.address_of_symbol(symbol):
            llvm.add_symbol(symbol, ctypes.cast(ctypes.CDLL(None).abort, ctypes.c_void_p).value)
    engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), machine)
    for kernel in kernels.values():
        engine.add_object_file(llvm.ObjectFileRef.from_data(bytes.fromhex(kernel["code"])))
    engine.finalize_object()
    functions = {
        name: _python_function(engine.get_function_address(kernel["symbol"]), kernel["dtypes"])
        for name, kernel in kernels.items()
    }
    return SimpleNamespace(_engine=engine, **functions)


def _save(path: Path, text: str) -> None:
    # On a read-only file system every process compiles for itself.
    with suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile("w", dir=path.parent, delete=False) as file:
            file.write(text)
        os.chmod(file.name, 0o644)
        os.replace(file.name, path)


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
