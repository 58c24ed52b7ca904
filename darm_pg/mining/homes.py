"""The part of a model that a run touches: some homes, with their trees and bounds.

Here items are the model's lasting ids. A basket lists them in the order of their ranks.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from darm_pg.mining.baskets import Baskets
from darm_pg.mining.tracked import Forest, Tracked
from darm_pg.native.arrays import Flags, Int32s, Int64s, sparse_zeros

UNRANKED = 2**31 - 1
"""The rank of the items that are newer than the last full build. Their ids order them."""


class Places:
    """Where each id stands in a list of ids."""

    def __init__(self, ids: Int32s) -> None:
        self._table = sparse_zeros(ids.max(initial=0) + 2)
        self._table[ids] = np.arange(1, len(ids) + 1)

    def of(self, ids: Int32s) -> Int32s:
        """The places, or -1."""
        places: Int32s = self._table.take(ids, mode="clip")
        places -= 1
        return places


@dataclass(frozen=True)
class Homes:
    """A row for each item, in the order of their ranks. An itemset that is not in its home's tree has a count of

    - at most the home's `bound`, and
    - at most its `base`, plus its count among the recent baskets from position `mark` on.
    """

    items: Int32s
    segments: Int32s
    ranks: Int64s
    counts: Int64s
    bounds: Int64s
    bases: Int64s
    marks: Int64s
    forest: Forest
    """A node's home is a row, and its item is an id."""
    published: Int32s
    """Each node's id among the published itemsets, or -1."""

    @classmethod
    def mined(cls, tracked: Tracked, items: Int32s, segments: Int32s, ranks: Int64s, mark: int) -> Homes:
        """Homes that were mined just now, from baskets whose items were places in `items`."""
        forest = replace(tracked.forest, item=items.take(tracked.forest.item))
        marks, published = np.full(len(items), mark), np.full(len(forest), -1, np.int32)
        return cls(
            items, segments, ranks, tracked.item_counts, tracked.bounds, tracked.bounds, marks, forest, published
        )

    @classmethod
    def none(cls) -> Homes:
        ids, numbers = np.empty(0, np.int32), np.empty(0, np.int64)
        return cls(ids, ids, numbers, numbers, numbers, numbers, numbers, Forest(ids, ids, ids, ids), ids)

    def __len__(self) -> int:
        return len(self.items)

    @cached_property
    def places(self) -> Places:
        return Places(self.items)

    def as_tracked(self, baskets: int) -> Tracked:
        """With rows for items. A partner that is not among these homes becomes -1."""
        return Tracked(baskets, self.counts, self.bounds, replace(self.forest, item=self.places.of(self.forest.item)))

    def select(self, chosen: Flags) -> Homes:
        nodes = np.flatnonzero(chosen.take(self.forest.home))
        forest = self.forest.select(nodes)
        forest = replace(forest, home=(np.cumsum(chosen, dtype=np.int32) - 1).take(forest.home))
        rows = (self.items, self.segments), (self.ranks, self.counts, self.bounds, self.bases, self.marks)
        items, segments = (column[chosen] for column in rows[0])
        ranks, counts, bounds, bases, marks = (column[chosen] for column in rows[1])
        return Homes(items, segments, ranks, counts, bounds, bases, marks, forest, self.published[nodes])

    def keeping(self, nodes: Flags) -> Homes:
        return replace(self, forest=self.forest.select(nodes), published=self.published[nodes])

    def reaching(self, lines: Int64s) -> Flags:
        """The nodes whose counts reach their homes' lines."""
        return self.forest.count >= lines.astype(np.int32).take(self.forest.home)

    def itemsets(self, nodes: Int64s) -> Baskets:
        """The items of some ascending nodes, each in the order of their ids."""
        itemsets = self.forest.spelled_out(nodes, self.items)
        itemsets.sort()
        return itemsets
