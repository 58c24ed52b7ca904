"""Test cases from held-out baskets: one item is hidden, and others of its basket are the cart."""

from __future__ import annotations

import random
import zlib
from itertools import cycle, islice
from typing import Literal, NamedTuple, TypeAlias

import numpy as np

from darm_pg.mining.baskets import Baskets
from darm_pg.reading.naming import Items

Kind: TypeAlias = Literal["page", "cart"]
CART_SIZES: dict[Kind, int] = {"page": 1, "cart": 10}


class Case(NamedTuple):
    segment: str | None
    hidden: str
    others: tuple[str, ...]

    def cart(self, kind: Kind) -> tuple[str, ...]:
        return self.others[: CART_SIZES[kind]]


def draw_cases(baskets: Baskets, items: Items, count: int, *, reuse: bool = False) -> list[Case]:
    """Cases from random baskets of two or more items. Only with `reuse` does a basket give more than one.

    They depend on the baskets' contents alone, not on the order in which the server sent them or on items' codes.
    """
    baskets = baskets.take(baskets.sizes > 1)
    if not len(baskets):
        return []
    segments = [items.segment_names[code] for code in items.segments.tolist()]
    hashes = np.array([zlib.crc32(((s or "") + n).encode()) for s, n in zip(segments, items.names, strict=True)], "u8")
    fingerprints = np.add.reduceat(hashes[baskets.items] ** 2, baskets.offsets[:-1])
    rng = random.Random(0)
    chosen = baskets.take(np.argsort(fingerprints)[rng.sample(range(len(baskets)), len(baskets))[:count]])
    cases = []
    for basket in islice(cycle(chosen.to_lists()), count if reuse else len(chosen)):
        names = sorted(items.names[code] for code in basket)
        hidden, *others = rng.sample(names, min(len(names), 1 + CART_SIZES["cart"]))
        cases.append(Case(segments[basket[0]], hidden, tuple(others)))
    return cases
