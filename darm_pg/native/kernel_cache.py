"""Where compiled kernels are kept between processes."""

from __future__ import annotations

import functools
import hashlib
import os
from pathlib import Path

_PACKAGE = Path(__file__).parent

# The kernel modules that every run with work to do needs.
WORKER_KERNELS = ("values", "baskets", "homes", "publishing")
_compiled_here: set[str] = set()


def cache_folder() -> Path:
    if folder := os.environ.get("DARM_CACHE_DIR"):
        return Path(folder)
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")) / "darm-pg"


@functools.cache
def source_key(module: str) -> str:
    files = (f"kernels/{module}.py", "kernels/common.py", "compiler.py")
    return f"{module}-{digest(b''.join((_PACKAGE / file).read_bytes() for file in files))}"


def digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:16]


def uncompiled() -> list[str]:
    """The worker's kernel modules that neither the cache nor this process has. Nearly free."""
    candidates = (module for module in WORKER_KERNELS if module not in _compiled_here)
    return [module for module in candidates if not any(cache_folder().glob(f"{source_key(module)}-*.json"))]


def compile_worker_kernels() -> None:
    """Do any compiling now, so that it does not happen under a lock."""
    for module in uncompiled():
        from darm_pg.native import compiled

        compiled.load(module)
        _compiled_here.add(module)
