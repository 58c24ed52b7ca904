"""What an update is given, and what it took."""

from __future__ import annotations

import math
import time
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from fractions import Fraction

import numpy as np

from benchmarks.paper.itemsets import Itemsets
from darm_pg.mining import miner
from darm_pg.mining.baskets import Baskets
from darm_pg.native.arrays import Int32s, Int64s

NO_LIMIT = 10**8


@dataclass(frozen=True)
class Deletion:
    """The paper's DB, db, DB − db and s. Items are ranks."""

    original: Baskets
    decrement: Baskets
    remaining: Baskets
    item_count: int
    support: Fraction

    @classmethod
    def of(cls, original: Baskets, deleted: Int64s, item_count: int, support: Fraction) -> Deletion:
        gone = np.isin(np.arange(len(original)), deleted)
        return cls(original, original.take(gone), original.take(~gone), item_count, support)

    def line(self, baskets: int | Fraction) -> int:
        return max(1, math.ceil(self.support * baskets))

    @property
    def old_line(self) -> int:
        return self.line(len(self.original))

    @property
    def new_line(self) -> int:
        return self.line(len(self.remaining))

    def mined(self, baskets: Baskets, line: int, max_length: int | None = None) -> Itemsets:
        """Wherever a paper says "find the frequent itemsets", the product's fastest miner does it."""
        return Itemsets.reaching(miner.mine(baskets, self.item_count, miner.Goal(line, NO_LIMIT, max_length)), line)


@dataclass
class Work:
    """CPU seconds by step, and the itemsets counted by length."""

    seconds: defaultdict[str, float] = field(default_factory=lambda: defaultdict(float))
    candidates: defaultdict[str, Counter[int]] = field(default_factory=lambda: defaultdict(Counter))

    @contextmanager
    def timing(self, step: str) -> Iterator[None]:
        start = time.process_time()
        yield
        self.seconds[step] += time.process_time() - start

    def counted(self, *sizes: Int32s | Int64s, step: str = "update") -> None:
        by_length = np.bincount(np.concatenate(sizes))
        self.candidates[step] += Counter(dict(enumerate(by_length.tolist())))
