"""Compares and cancels baskets by what they hold. The baskets must be sorted."""

from __future__ import annotations

import numpy as np

from darm_pg.mining.baskets import Baskets
from darm_pg.mining.values import Values
from darm_pg.native.arrays import Int32s


def content_codes(first: Baskets, second: Baskets) -> tuple[Int32s, Int32s]:
    """A code for each basket of either side, equal for baskets that hold the same items."""
    both = Baskets.concatenate([first, second])
    codes, _ = Values.from_segments(both.offsets, both.items).factorize()
    return codes[: len(first)], codes[len(first) :]


def cancel(first: Baskets, second: Baskets) -> tuple[Baskets, Baskets]:
    """What is left of each side, as a multiset, once equal baskets have cancelled."""
    if not len(first) or not len(second):
        return first, second
    codes = content_codes(first, second)
    size = len(first) + len(second)
    net = np.bincount(codes[0], minlength=size) - np.bincount(codes[1], minlength=size)

    def surplus(baskets: Baskets, own_codes: Int32s, sign: int) -> Baskets:
        example = np.zeros(size, np.int64)
        example[own_codes] = np.arange(len(baskets))
        return baskets.take(np.repeat(example, np.maximum(sign * net, 0)))

    return surplus(first, codes[0], 1), surplus(second, codes[1], -1)
