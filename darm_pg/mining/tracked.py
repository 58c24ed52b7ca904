"""The tracked itemsets with their exact counts, and each item's bound on the untracked ones."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from darm_pg.mining.baskets import Baskets
from darm_pg.native import compiled
from darm_pg.native.arrays import Flags, Int32s, Int64s, concatenated, even_ranges, offsets_of
from darm_pg.native.threads import in_parallel, parts_for

LEVELS = 64


@dataclass(frozen=True)
class Forest:
    """Itemsets of two or more items: for each home, in ascending order, its tree in pre-order.

    A node adds `item` to the last node before it at a lower `depth`, or at depth 1 to its `home`.
    With an itemset, the forest holds each of its subsets that has the same home.
    """

    home: Int32s
    depth: Int32s
    item: Int32s
    count: Int32s

    @classmethod
    def merge(cls, forests: Sequence[Forest]) -> Forest:
        """Join forests that have no home in common."""
        merged = cls(*(concatenated([vars(f)[name] for f in forests], np.int32) for name in cls.__match_args__))
        if (merged.home[1:] >= merged.home[:-1]).all():
            return merged
        return merged.select(np.argsort(merged.home, kind="stable"))

    def __len__(self) -> int:
        return len(self.home)

    def offsets(self, item_count: int) -> Int64s:
        """Where each home's tree starts, and where the last one ends."""
        return np.searchsorted(self.home, np.arange(item_count + 1, dtype=np.int32))

    def select(self, chosen: Flags | Int64s) -> Forest:
        if chosen.dtype == bool and chosen.all():
            return self
        return Forest(self.home[chosen], self.depth[chosen], self.item[chosen], self.count[chosen])

    def spelled_out(self, nodes: Int64s, home_items: Int32s) -> Baskets:
        """The items of some ascending nodes, with each home replaced by its entry in `home_items`."""
        offsets = offsets_of(self.depth.take(nodes) + 1)
        items, path = np.empty(offsets[-1], np.int32), np.empty(LEVELS, np.int32)
        compiled.baskets.spell_out_some(nodes, home_items, self.home, self.depth, self.item, path, items)
        return Baskets(offsets, items)

    def itemsets(self, singles: Sequence[int] | Int64s = ()) -> Baskets:
        """Each of `singles` by itself, and then each node's items."""
        offsets = offsets_of(np.concatenate([np.ones(len(singles), np.int32), self.depth + 1]))
        items, starts = np.empty(offsets[-1], np.int32), offsets[len(singles) :]
        items[: len(singles)] = singles
        roots = np.append(np.flatnonzero(self.depth == 1), len(self))

        def spell_out(part: tuple[int, int]) -> None:
            nodes, path = slice(roots[part[0]], roots[part[1]]), np.empty(LEVELS, np.int32)
            target = items[starts[nodes.start] : starts[nodes.stop]]
            compiled.baskets.spell_out(self.home[nodes], self.depth[nodes], self.item[nodes], path, target)

        in_parallel(spell_out, even_ranges(starts[roots], parts_for(len(self) // 5)))
        return Baskets(offsets, items)


@dataclass(frozen=True)
class Tracked:
    """Items are ranks. No untracked itemset has a count above the bound of its home, its last item."""

    baskets: int
    item_counts: Int64s
    bounds: Int64s
    forest: Forest

    def count_reaching(self, line: int) -> int:
        return int(np.count_nonzero(self.item_counts >= line) + np.count_nonzero(self.forest.count >= line))

    def reaching(self, line: int) -> tuple[Baskets, Int64s]:
        """The itemsets with at least this count, single items first, and their counts."""
        items = np.flatnonzero(self.item_counts >= line)
        forest = self.forest.select(self.forest.count >= line)
        return forest.itemsets(items), np.concatenate([self.item_counts[items], forest.count])

    def with_homes(self, homes: Flags, forest: Forest, bounds: Int64s) -> Tracked:
        """Replace these homes' trees and bounds with freshly mined ones."""
        others = self.forest.select(~homes[self.forest.home])
        return replace(self, bounds=np.where(homes, bounds, self.bounds), forest=Forest.merge([others, forest]))


def max_depth(max_length: int | None) -> int:
    return min(max_length or LEVELS, LEVELS - 2) - 1


def home_scratch(item_count: int) -> tuple[Int32s, Int32s, Int32s]:
    """What the kernels need for a home's partners: their tally, their slots and a list of them."""
    return (
        np.zeros(item_count, np.int32),
        np.full(item_count, -1, np.int32),
        np.empty(item_count + 1, np.int32),
    )


def tree_scratch(most_partners: int) -> Int32s:
    return np.empty(LEVELS * (most_partners + 3), np.int32)
