"""The length of the longest frequent itemset, by binary search. It works where listing them all cannot."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from darm_pg.mining.baskets import Baskets
from darm_pg.native import compiled

# In items visited: a fraction of a second for each length tried.
EFFORT = 100_000_000


class Longest(NamedTuple):
    length: int
    """Some frequent itemset has this many items."""
    exact: bool
    """False if the search gave up before ruling out a longer one."""

    def __str__(self) -> str:
        return f"{'' if self.exact else 'at least '}{self.length}"

    def itemsets(self, max_length: int | None = None) -> int:
        """How many frequent itemsets this proves: every subset of one is frequent too."""
        return sum(math.comb(self.length, size) for size in range(1, min(self.length, max_length or self.length) + 1))


def length_ceiling(baskets: Baskets, item_count: int, floor: int) -> int:
    """No frequent itemset is longer: it takes `floor` baskets with that many frequent items."""
    return _ceiling(_frequent_holders(baskets, item_count, floor), len(baskets), floor)


def longest_length(baskets: Baskets, item_count: int, floor: int, effort: int = EFFORT) -> Longest:
    """The most items that `floor` of the ranked baskets share."""
    holders = _frequent_holders(baskets, item_count, floor)
    low = int(len(holders.items) > 0)
    high = ceiling = max(low, _ceiling(holders, len(baskets), floor))
    scratch = np.zeros(item_count, np.int32), np.empty(2 * item_count + 4_000_000, np.int32)
    frames = np.empty((3, high + 1), np.int64)
    frequent = np.flatnonzero(holders.sizes).astype(np.int32)
    arrays = baskets.offsets, baskets.items, holders.offsets, holders.items

    def probe(length: int) -> int:
        homes = frequent[length - 1 :]
        # Long itemsets turn up soonest among common items in dense data, and among rare ones in sparse data.
        for order in (homes, homes[::-1].copy()):
            if (found := compiled.lengths.probe(*arrays, order, floor, length, effort // 2, *scratch, *frames)) >= 0:
                break
        return found

    while low < high:
        middle = (low + high + 1) // 2
        if (found := probe(middle)) > 0:
            low = found
        else:
            high = middle - 1
            ceiling = high if found == 0 else ceiling
    return Longest(low, exact=low == ceiling)


def _frequent_holders(baskets: Baskets, item_count: int, floor: int) -> Baskets:
    item_counts = baskets.item_counts(item_count)
    return baskets.holders(item_counts, item_counts >= floor)


def _ceiling(holders: Baskets, basket_count: int, floor: int) -> int:
    return int(np.partition(holders.item_counts(basket_count), -floor)[-floor]) if floor <= basket_count else 0
