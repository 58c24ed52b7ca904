"""The two sides of each rule that an itemset forms, and finding itemsets by their content."""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np

from darm_pg.mining.baskets import Baskets
from darm_pg.native import compiled
from darm_pg.native.arrays import Int32s, Int64s, Integers, even_ranges, hash_table, offsets_of
from darm_pg.native.threads import in_parallel, parts_for

_LONGEST = 64
# Sides are spelled out for this many rules at a time, which bounds the memory that they take.
_RULES_AT_ONCE = 1 << 17


class Family:
    """Itemsets that can be looked up. Each must list its items in one common order."""

    def __init__(self, itemsets: Baskets) -> None:
        self._itemsets, self._table = itemsets, hash_table(len(itemsets))
        compiled.publishing.index_family(itemsets.offsets, itemsets.items, self._table)

    def positions(self, wanted: Baskets) -> Int32s:
        """Where each of these stands in the family, or -1."""
        found, own = np.empty(len(wanted), np.int32), self._itemsets

        def find(part: tuple[int, int]) -> None:
            offsets = wanted.offsets[part[0] : part[1] + 1]
            compiled.publishing.find_all(own.offsets, own.items, self._table, offsets, wanted.items, found[part[0] :])

        in_parallel(find, even_ranges(wanted.offsets, parts_for(len(wanted) // 4)))
        return found


def split_counts(sizes: Integers, max_consequent: int | str) -> Int64s:
    """How many splits itemsets of these sizes have. A single item has one, whose antecedent is empty."""
    per_size = [
        sum(math.comb(size, width) for width in range(1, min(_widest(max_consequent) + 1, size))) or size
        for size in range(sizes.max(initial=0) + 1)
    ]
    return np.array(per_size, np.int64)[sizes]


def consequent_widths(sizes: Int64s, splits: Int64s) -> Int64s:
    """How many items the consequent has in split number so-and-so of an itemset of that size."""
    widths, wide, width = np.ones(len(sizes), np.int64), np.flatnonzero(splits >= sizes), 1
    while len(wide):
        widths[wide] = width = width + 1
        wide = wide[splits[wide] >= split_counts(sizes[wide], width)]
    return widths


def spelled_sides(itemsets: Baskets, max_consequent: int | str) -> Iterator[Baskets]:
    """Each split's antecedent and then its consequent, a batch at a time.

    An itemset's splits start with each of its items as the consequent, in order. Wider consequents follow.
    """
    sizes = itemsets.sizes
    splits = split_counts(sizes, max_consequent)
    ends = offsets_of(splits)
    for start, end in even_ranges(ends, 1 + ends[-1] // _RULES_AT_ONCE):
        offsets = np.zeros(2 * (ends[end] - ends[start]) + 1, np.int64)
        items = np.empty(splits[start:end] @ sizes[start:end], np.int32)
        wholes = itemsets.offsets[start : end + 1]
        compiled.publishing.spell_sides(wholes, itemsets.items, _widest(max_consequent), offsets, items)
        yield Baskets(offsets, items)


def _widest(max_consequent: int | str) -> int:
    return max_consequent if isinstance(max_consequent, int) else _LONGEST
