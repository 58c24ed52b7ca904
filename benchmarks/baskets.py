"""Baskets in memory, and the FIMI repository's file format."""

from __future__ import annotations

import gzip
from collections.abc import Iterable, Sequence
from itertools import chain, pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray


class Baskets(NamedTuple):
    """Basket `b` holds `items[offsets[b]:offsets[b + 1]]`, ascending and without repeats."""

    offsets: NDArray[np.int64]
    items: NDArray[np.int32]

    @classmethod
    def of(cls, baskets: Sequence[Iterable[int]]) -> Baskets:
        lists = [sorted(set(basket)) for basket in baskets]
        return cls(offsets_of([len(basket) for basket in lists]), np.fromiter(chain(*lists), np.int32))

    @classmethod
    def join(cls, parts: Sequence[Baskets]) -> Baskets:
        return cls(offsets_of(np.concatenate([p.lengths for p in parts])), np.concatenate([p.items for p in parts]))

    @property
    def size(self) -> int:
        """The number of baskets."""
        return len(self.offsets) - 1

    @property
    def lengths(self) -> NDArray[np.int64]:
        return np.diff(self.offsets)

    def part(self, start: int, stop: int) -> Baskets:
        offsets = self.offsets[start : stop + 1]
        return Baskets(offsets - offsets[0], self.items[offsets[0] : offsets[-1]])

    def chosen(self, mask: NDArray[np.bool_]) -> Baskets:
        return Baskets(offsets_of(self.lengths[mask]), self.items[np.repeat(mask, self.lengths)])

    def lists(self) -> list[list[int]]:
        items = self.items.tolist()
        return [items[start:stop] for start, stop in pairwise(self.offsets.tolist())]


def offsets_of(lengths: Sequence[int] | NDArray[np.integer]) -> NDArray[np.int64]:
    offsets = np.zeros(len(lengths) + 1, np.int64)
    np.cumsum(lengths, out=offsets[1:])
    return offsets


def read_fimi(path: str | Path) -> Baskets:
    """A `.dat` or `.dat.gz` file: a basket per line, items as numbers between spaces."""
    with (gzip.open if Path(path).suffix == ".gz" else open)(path, "rt") as lines:
        return Baskets.of([map(int, line.split()) for line in lines if line.strip()])
