"""Itemsets level by level, as Apriori-like miners need them: to join, to filter and to verify."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from darm_pg.mining.baskets import Baskets, inverse
from darm_pg.mining.counting import count
from darm_pg.mining.tracked import Forest, Tracked
from darm_pg.native.arrays import Flags, Int32s, Int64s, even_ranges, offsets_of

# How many itemsets a join forms at a time, before filtration.
_JOIN_BATCH = 200_000


@dataclass(frozen=True)
class Level:
    """Itemsets of one length in lexicographic order, each with its items descending, so its home first."""

    subsets: Int32s
    """Column c: where the itemset without its c-th item stands in the level below."""
    item: Int32s
    """The last item."""
    count: Int64s

    @classmethod
    def concatenate(cls, parts: Sequence[Level]) -> Level:
        return cls(*(np.concatenate([getattr(part, name) for part in parts]) for name in cls.__match_args__))

    def __len__(self) -> int:
        return len(self.item)

    @property
    def parent(self) -> Int32s:
        return self.subsets[:, -1]

    @cached_property
    def _keys(self) -> Int64s:
        return np.append(self.parent.astype(np.int64) << 32 | self.item, np.iinfo(np.int64).max)

    def find(self, parent: Int32s, item: Int32s) -> Int32s:
        """Where each parent's extension by an item stands, or -1."""
        keys = parent.astype(np.int64) << 32 | item
        positions = np.searchsorted(self._keys, keys)
        return np.where(self._keys[positions] == keys, positions, -1).astype(np.int32)

    def select(self, chosen: Flags) -> Level:
        return Level(self.subsets[chosen], self.item[chosen], self.count[chosen])

    def joined(self) -> Iterator[Level]:
        """The candidates one item longer, in at least one batch, with counts of 0.

        Joining unites two itemsets that differ in their last item. Filtration drops the result if
        any of its subsets is missing here, and so known to be infrequent.
        """
        first_sibling = np.searchsorted(self.parent, self.parent).astype(np.int32)
        earlier = np.arange(len(self)) - first_sibling
        offsets = offsets_of(earlier)
        for start, end in even_ranges(offsets, 1 + offsets[-1] // _JOIN_BATCH) or [(0, 0)]:
            left = np.repeat(np.arange(start, end, dtype=np.int32), earlier[start:end])
            right = (np.arange(offsets[start], offsets[end]) - offsets[left] + first_sibling[left]).astype(np.int32)
            columns = [right, left]
            for column in reversed(range(self.subsets.shape[1] - 1)):
                found = self.find(self.subsets[columns[-1], column], self.item[columns[-2]])
                columns = [found, *columns]
                if not (present := found >= 0).all():
                    columns = [positions[present] for positions in columns]
            yield Level(np.column_stack(columns), self.item[columns[-2]], np.zeros(len(columns[0]), np.int64))


def levels_of(tracked: Tracked, floor: int) -> list[Level]:
    """The itemsets that reach a floor down to which `tracked` is complete, single items first."""
    items = np.flatnonzero(tracked.item_counts >= floor).astype(np.int32)
    levels = [Level(np.zeros((len(items), 1), np.int32), items, tracked.item_counts[items])]
    forest = tracked.forest.select(tracked.forest.count >= floor)
    above = np.empty(0, np.int64)
    for depth in range(1, forest.depth.max(initial=0) + 1):
        nodes, below = np.flatnonzero(forest.depth == depth), levels[-1]
        parent = np.searchsorted(above, nodes) - 1 if depth > 1 else np.searchsorted(items, forest.home[nodes])
        item, above = forest.item[nodes], nodes
        others = [below.find(subset, item) for subset in below.subsets[parent].T]
        subsets = np.column_stack([*others, parent.astype(np.int32)])
        levels.append(Level(subsets, item, forest.count[nodes].astype(np.int64)))
    return levels


def selected(levels: Sequence[Level], chosen: Sequence[Flags]) -> list[Level]:
    """The chosen itemsets, which must include their subsets, without the levels that this empties."""
    kept = [levels[0].select(chosen[0])]
    for level, own, below in zip(levels[1:], chosen[1:], chosen, strict=False):
        if own.any():
            part = level.select(own)
            kept.append(Level(inverse(np.flatnonzero(below), len(below))[part.subsets], part.item, part.count))
    return kept


def reaching(levels: Sequence[Level], floor: int) -> list[Level]:
    return selected(levels, [level.count >= floor for level in levels])


def spelled(levels: Sequence[Level]) -> Iterator[Int32s]:
    """For each level, a row of items per itemset."""
    rows = np.empty((1, 0), np.int32)
    for level in levels:
        rows = np.column_stack([rows[level.parent], level.item])
        yield rows


def forest_of(levels: Sequence[Level], wanted: Sequence[Flags]) -> tuple[Forest, list[Int64s]]:
    """A forest with the wanted itemsets and what counting them takes, and each wanted one's place in it."""
    # Bottom up, the size of each subtree. The counting kernel needs every pair of a home that it visits.
    sizes: list[Int64s] = []
    under = np.zeros(len(levels[-1]), np.int64)
    for depth in range(len(levels) - 1, 0, -1):
        parent, needed = levels[depth].parent, wanted[depth] | (under > 0)
        if depth == 1:
            needed = np.isin(parent, parent[needed], kind="table")
        sizes.insert(0, under + needed)
        under = np.bincount(parent, sizes[0], len(levels[depth - 1])).astype(np.int64)

    home = np.repeat(levels[0].item, under)
    forest = Forest(home, *np.empty((3, len(home)), np.int32))
    places = [np.empty(0, np.int64)]
    first_child = offsets_of(under)[:-1]
    for depth, (level, size) in enumerate(zip(levels[1:], sizes, strict=True), 1):
        place = offsets_of(size)[:-1] + (first_child - offsets_of(under)[:-1])[level.parent]
        present = size > 0
        at = place[present]
        forest.depth[at], forest.item[at], forest.count[at] = depth, level.item[present], level.count[present]
        places.append(place[wanted[depth]])
        first_child, under = place + 1, size - present
    return forest, places


def from_length(levels: Sequence[Level], length: int) -> list[Flags]:
    """Marks the itemsets with at least this many items."""
    return [np.full(len(level), own >= length) for own, level in enumerate(levels, 1)]


def verify(levels: Sequence[Level], wanted: Sequence[Flags], baskets: Baskets, item_count: int) -> None:
    """Set the wanted itemsets' counts, by intersecting TID sets in one pass over the baskets."""
    forest, places = forest_of(levels, wanted)
    counts = count(forest, baskets, item_count)
    levels[0].count[wanted[0]] = counts.items[levels[0].item[wanted[0]]]
    for level, own, place in zip(levels[1:], wanted[1:], places[1:], strict=True):
        level.count[own] = counts.nodes[place]
