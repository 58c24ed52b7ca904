"""Keeps the kernels' machine code between processes. It loads neither NumPy nor LLVM, so asking is nearly free."""

from __future__ import annotations

import functools
import hashlib
import marshal
import os
import tempfile
from contextlib import suppress
from pathlib import Path

from darm_pg.errors import DarmError
from darm_pg.native.processors import MachineCode
from darm_pg.progress import step

_PACKAGE = Path(__file__).parent
_CHECKSUM_BYTES = 32

# The kernel modules that every run with work to do needs, and those that any run may need.
WORKER_KERNELS = ("values", "baskets", "homes", "pages", "publishing", "lists")
_POSSIBLE_IN_A_RUN = (*WORKER_KERNELS, "lengths")

_in_this_process: dict[str, MachineCode] = {}


def cache_folder() -> Path:
    if folder := os.environ.get("DARM_CACHE_DIR"):
        return Path(folder)
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")) / "darm-pg"


def machine_code(module: str) -> MachineCode:
    """A module of kernels, from the cache, or compiled now if the cache has no intact copy."""
    if not _is_compiled(module):
        from darm_pg.native.compiler import compile_module

        step("Compiling kernels, once")
        _in_this_process[module] = compile_module(module)
        with suppress(OSError):  # On a read-only file system every process compiles for itself.
            _save(module)
    return _in_this_process[module]


def uncompiled() -> list[str]:
    """The kernel modules that a run may need, and that neither the cache nor this process has."""
    return [module for module in _POSSIBLE_IN_A_RUN if not _is_compiled(module)]


def compile_worker_kernels() -> None:
    """Do any compiling now, so that it does not happen under a lock."""
    for module in uncompiled():
        machine_code(module)


def compile_all() -> Path:
    """Fill the kernel cache, with no database, and return its folder. Use it when building an image."""
    modules = {file.stem for file in (_PACKAGE / "kernels").glob("[a-z]*.py")} - {"common"}
    try:
        cache_folder().mkdir(parents=True, exist_ok=True)
        for module in sorted(module for module in modules if _read(module) is None):
            machine_code(module)
            _save(module)
    except OSError as error:
        raise DarmError(
            f"The kernel cache in {cache_folder()} cannot be written: {error.strerror}. "
            "Point DARM_CACHE_DIR at a writable folder."
        ) from error
    return cache_folder()


def _is_compiled(module: str) -> bool:
    if module not in _in_this_process and (code := _read(module)):
        _in_this_process[module] = code
    return module in _in_this_process


def _read(module: str) -> MachineCode | None:
    """Damaged machine code could miscount rather than crash, so nothing is used without its checksum."""
    try:
        stored = (cache_folder() / _file_name(module)).read_bytes()
    except OSError:
        return None
    checksum, content = stored[:_CHECKSUM_BYTES], stored[_CHECKSUM_BYTES:]
    return marshal.loads(content) if checksum == _checksum(module, content) else None


def _save(module: str) -> None:
    content = marshal.dumps(_in_this_process[module], 4)
    cache_folder().mkdir(parents=True, exist_ok=True)
    with tempfile.NamedTemporaryFile(dir=cache_folder(), delete=False) as file:
        file.write(_checksum(module, content) + content)
    os.chmod(file.name, 0o644)
    os.replace(file.name, cache_folder() / _file_name(module))


def _checksum(module: str, content: bytes) -> bytes:
    return hashlib.sha256(_file_name(module).encode() + content).digest()


@functools.cache
def _file_name(module: str) -> str:
    files = (f"kernels/{module}.py", "kernels/common.py", "compiler.py", "processors.py")
    system = (os.uname().sysname, os.uname().machine, os.environ.get("NUMBA_BOUNDSCHECK"))
    inputs = b"".join((_PACKAGE / file).read_bytes() for file in files) + repr(system).encode()
    return f"{module}-{hashlib.sha256(inputs).hexdigest()[:16]}.kernels"
