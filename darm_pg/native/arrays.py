"""Names for the one-dimensional arrays that kernels take, and a few operations on them."""

from __future__ import annotations

import ctypes
import mmap
from collections.abc import Sequence
from itertools import pairwise
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import DTypeLike, NDArray

Bytes: TypeAlias = NDArray[np.uint8]
Flags: TypeAlias = NDArray[np.bool_]
Floats: TypeAlias = NDArray[np.float64]
Int32s: TypeAlias = NDArray[np.int32]
Int64s: TypeAlias = NDArray[np.int64]
Integers: TypeAlias = NDArray[np.signedinteger[Any]]
Words: TypeAlias = NDArray[np.uint64]


def offsets_of(sizes: NDArray[Any]) -> Int64s:
    """Where each of some consecutive segments starts, and where the last one ends."""
    offsets = np.zeros(len(sizes) + 1, np.int64)
    np.cumsum(sizes, dtype=np.int64, out=offsets[1:])
    return offsets


def concatenated(arrays: Sequence[NDArray[Any]], dtype: DTypeLike) -> NDArray[Any]:
    """Like np.concatenate, but there may be no arrays at all."""
    return np.concatenate([np.empty(0, dtype), *arrays], dtype=dtype)


def distinct_ids(*ids: Integers) -> Int32s:
    """Like np.unique, which takes much longer for millions of small numbers."""
    occurs = np.zeros(max(own.max(initial=0) for own in ids) + 1, bool)
    for own in ids:
        occurs[own] = True
    return np.flatnonzero(occurs).astype(np.int32)


def return_freed_memory() -> None:
    """glibc keeps what each thread has freed for that thread, which would double a build's peak."""
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)


def hash_table(entries: int) -> Int32s:
    """An empty open-addressing table that `entries` entries fill to at most a half."""
    return np.full(1 << (2 * entries + 1).bit_length(), -1, np.int32)


def even_ranges(offsets: Int64s, parts: int) -> list[tuple[int, int]]:
    """Split segments into at most `parts` ranges of about equal total size."""
    cuts = np.searchsorted(offsets, np.linspace(offsets[0], offsets[-1], parts + 1)[1:-1])
    edges = sorted({0, *cuts.tolist(), len(offsets) - 1})
    return list(pairwise(edges))


def sparse_zeros(size: int) -> Int32s:
    """Zeros that take neither memory nor time except where they are used."""
    return np.frombuffer(mmap.mmap(-1, 4 * size + 4, mmap.MAP_PRIVATE), np.int32, size)


def spans(starts: Integers, sizes: Integers) -> Int64s:
    """The numbers from each start on, as many as its size, concatenated."""
    offsets = offsets_of(sizes)
    return np.arange(offsets[-1]) + np.repeat(starts - offsets[:-1], sizes)
