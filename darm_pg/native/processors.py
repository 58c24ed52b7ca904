"""Kernels are compiled for a few levels of what processors can do, so that one cache serves every machine."""

from __future__ import annotations

import os
from typing import Any, NamedTuple, TypeAlias, TypedDict


class ProcessorLevel(NamedTuple):
    cpu: str
    features: tuple[str, ...]
    """What a processor needs beyond the architecture's baseline, in LLVM's words."""

    def target_machine(self) -> Any:
        import llvmlite.binding as llvm

        llvm.initialize_native_target()
        llvm.initialize_native_asmprinter()
        features = ",".join(f"+{feature}" for feature in self.features)
        target = llvm.Target.from_default_triple()
        return target.create_target_machine(self.cpu, features, opt=3, codemodel="jitdefault", jit=True)


_V3 = ("popcnt", "sse4.2", "avx", "avx2", "bmi", "bmi2", "f16c", "fma", "lzcnt", "movbe")
_V4 = (*_V3, "avx512f", "avx512bw", "avx512cd", "avx512dq", "avx512vl", "avx512vpopcntdq")
_X86_LEVELS = [ProcessorLevel("x86-64-v4", _V4), ProcessorLevel("x86-64-v3", _V3), ProcessorLevel("x86-64", ())]

# The best first. Any processor of the architecture has the last.
LEVELS = _X86_LEVELS if os.uname().machine == "x86_64" else [ProcessorLevel("generic", ())]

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


class CompiledKernel(TypedDict):
    symbol: str
    dtypes: list[str | None]
    """Of its parameters; None for an integer."""
    code: dict[str, bytes]
    """An object file for each level's `cpu`."""


MachineCode: TypeAlias = dict[str, CompiledKernel]


def best_level() -> ProcessorLevel:
    import llvmlite.binding as llvm

    llvm.initialize_native_target()
    present = llvm.get_host_cpu_features()
    return next(level for level in LEVELS if all(map(present.get, level.features)))
