"""The ids of items and published itemsets. They depend on no ranking, so they survive a rebuild."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from darm_pg.mining.baskets import Baskets, inverse
from darm_pg.mining.tracked import LEVELS
from darm_pg.native import compiled
from darm_pg.native.arrays import Flags, Int32s, Int64s, even_ranges, hash_table, offsets_of
from darm_pg.native.threads import in_parallel, parts_for


class Ids:
    """By id: `parent` (all but the last item in name order) and `last` (that item), which is -1 if the id is free.

    `seen` is the last version in which the itemset was published, or -1 if it has no row.
    """

    def __init__(self, parent: Int32s, last: Int32s, seen: Int32s) -> None:
        self.parent, self.last, self.seen = parent.copy(), last.copy(), seen.copy()

    @classmethod
    def empty(cls) -> Ids:
        return cls(*np.empty((3, 0), np.int32))

    def add_items(self, count: int) -> Int32s:
        ids = self._free(count)
        self.last[ids] = ids
        return ids

    def assign(self, itemsets: Baskets) -> Int32s:
        """The id of each itemset in a family that holds every subset of its members."""
        free = self._free(len(itemsets))
        self._table = hash_table(int(np.count_nonzero(self.parent >= 0)) + len(itemsets))
        compiled.publishing.index_itemsets(self._table, self.parent, self.last)
        ids = np.empty(len(itemsets), np.int32)
        compiled.publishing.assign_ids(itemsets.offsets, itemsets.items, self._table, self.parent, self.last, free, ids)
        return ids

    def rules(self, itemsets: Baskets, max_consequent: int | str) -> tuple[Baskets, Baskets]:
        """For each itemset, the ids of its rules' antecedents and of their consequents. Call `assign` first."""
        offsets = offsets_of(rule_counts(itemsets, max_consequent))
        antecedents, consequents = np.empty((2, offsets[-1]), np.int32)

        def split(part: tuple[int, int]) -> None:
            start, end = part
            compiled.publishing.split_itemsets(
                itemsets.offsets[start : end + 1],
                itemsets.items,
                self._table,
                self.parent,
                self.last,
                _widest(max_consequent),
                np.empty(LEVELS + 1, np.int32),
                antecedents[offsets[start] :],
                consequents[offsets[start] :],
            )

        in_parallel(split, even_ranges(offsets, parts_for(offsets[-1])))
        return Baskets(offsets, antecedents), Baskets(offsets, consequents)

    def release(self, items: Int32s, seen_before: int) -> Int64s:
        """Free these items, the itemsets that hold them and those not seen lately; return the rows to delete."""
        gone: Flags = np.zeros(len(self.last) + 1, bool)  # One more, for the -1 of a missing parent.
        gone[items] = True
        while len(items) and (spread := (gone[self.parent] | gone[self.last]) & ~gone[:-1]).any():
            gone[:-1] |= spread
        rows = (self.seen >= 0) & ((self.seen < seen_before) | gone[:-1])
        freed = gone[:-1] | (rows & (self.parent >= 0))
        self.seen[rows] = self.parent[freed] = self.last[freed] = -1
        size = np.flatnonzero(self.last >= 0).max(initial=-1) + 1
        self.parent, self.last, self.seen = self.parent[:size], self.last[:size], self.seen[:size]
        return np.flatnonzero(rows)

    def _free(self, count: int) -> Int32s:
        padding = (0, max(0, count - int(np.count_nonzero(self.last < 0))))
        self.parent, self.last, self.seen = (
            np.pad(array, padding, constant_values=-1) for array in (self.parent, self.last, self.seen)
        )
        return np.flatnonzero(self.last < 0)[:count].astype(np.int32)


def sort_by_name(itemsets: Baskets, names: Sequence[str]) -> Int32s:
    """Recode itemsets to their items' places in name order, in place; return the old code of each place."""
    used = np.flatnonzero(itemsets.item_counts(len(names))).tolist()
    order = np.array(sorted(used, key=names.__getitem__), np.int32)  # Code points sort as COLLATE "C" does.
    itemsets.recode(inverse(order, len(names)))
    return order


def rule_counts(itemsets: Baskets, max_consequent: int | str) -> Int64s:
    sizes = range(itemsets.sizes.max(initial=0) + 1)
    per_size = [sum(math.comb(n, width) for width in range(1, min(_widest(max_consequent) + 1, n))) for n in sizes]
    return np.array(per_size, np.int64)[itemsets.sizes]


def _widest(max_consequent: int | str) -> int:
    return max_consequent if isinstance(max_consequent, int) else LEVELS
