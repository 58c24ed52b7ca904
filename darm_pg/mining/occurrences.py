"""Finds given itemsets in baskets, however rare or long they are. None may be empty."""

from __future__ import annotations

import numpy as np

from darm_pg.mining.baskets import Baskets
from darm_pg.native import compiled
from darm_pg.native.arrays import Int32s, Int64s, even_ranges, offsets_of
from darm_pg.native.threads import in_parallel, parts_for

_NO_LINES, _NO_OWNERS = np.empty(0, np.int32), np.empty(0, np.int64)


def counts_in(baskets: Baskets, item_count: int, itemsets: Baskets) -> Int64s:
    lines = np.zeros(len(itemsets), np.int64)
    _find_copies(baskets, item_count, itemsets, lines)
    return lines // itemsets.sizes


class OwnerTally:
    """For each itemset, how many owners have a basket with it. Baskets come in batches, ordered by owner."""

    def __init__(self, itemsets: Baskets, item_count: int) -> None:
        self._itemsets, self._item_count = itemsets, item_count
        self.counts, self._last_owners = np.zeros(len(itemsets), np.int64), np.full(len(itemsets), -1)

    def add(self, baskets: Baskets, owners: Int64s) -> None:
        """A basket may repeat an item."""
        if len(baskets):
            _find_copies(baskets, self._item_count, self._itemsets, self.counts, _NO_LINES, owners, self._last_owners)


def copies_in(baskets: Baskets, item_count: int, itemsets: Baskets, counts: Int64s) -> Baskets:
    """For each itemset and each basket that holds it, the positions of its items in `baskets.items`."""
    starts = offsets_of(counts * itemsets.sizes)
    lines = np.empty(starts[-1], np.int32)
    _find_copies(baskets, item_count, itemsets, starts[:-1], lines=lines)
    return Baskets(offsets_of(np.repeat(itemsets.sizes.astype(np.int32), counts)), lines)


def _find_copies(
    baskets: Baskets,
    item_count: int,
    itemsets: Baskets,
    cursors: Int64s,
    lines: Int32s = _NO_LINES,
    owners: Int64s = _NO_OWNERS,
    last_owners: Int64s = _NO_OWNERS,
) -> None:
    """Itemsets with the same rarest item are looked for together, among the baskets that hold it."""
    item_counts = baskets.item_counts(item_count)
    keys = item_counts[itemsets.items] << 32 | itemsets.items
    groups = Baskets.grouping(np.minimum.reduceat(keys, itemsets.offsets[:-1]).astype(np.int32), item_count)
    holders = baskets.holders(item_counts, groups.sizes > 0)
    # Slot 0 is for all items that no itemset has.
    is_wanted = itemsets.item_counts(item_count) > 0
    slot_of, slots = np.cumsum(is_wanted, dtype=np.int32) * is_wanted, int(is_wanted.sum()) + 1

    def find(part: tuple[int, int]) -> None:
        own = slice(part[0], part[1] + 1)
        compiled.occurrences.find_copies(
            *(itemsets.offsets, itemsets.items, groups.offsets[own], groups.items, holders.offsets[own], holders.items),
            *(baskets.offsets, baskets.items, slot_of, np.zeros(slots + 1, np.uint64), np.empty(64 * slots, np.int32)),
            *(cursors, lines, owners, last_owners),
        )

    in_parallel(find, even_ranges(holders.offsets, parts_for(len(holders.items), 4)))
