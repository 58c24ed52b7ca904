"""Sets of item codes, packed end to end. Itemsets are held in the same form."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import chain, pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from darm_pg.native import compiled
from darm_pg.native.arrays import Bytes, Flags, Int32s, Int64s, even_ranges, offsets_of, return_freed_memory
from darm_pg.native.threads import in_parallel, parts_for

_WORTH_RETURNING = 1 << 18


@dataclass(frozen=True)
class Baskets:
    """Basket i holds items[offsets[i]:offsets[i + 1]], each item once."""

    offsets: Int64s
    items: Int32s

    @classmethod
    def from_lists(cls, baskets: Iterable[Iterable[int]]) -> Baskets:
        lists = [sorted(set(basket)) for basket in baskets]
        return cls(offsets_of(np.fromiter(map(len, lists), np.int64)), np.fromiter(chain(*lists), np.int32))

    @classmethod
    def from_rows(cls, rows: Int32s) -> Baskets:
        """A basket for each row of a matrix."""
        return cls(np.arange(len(rows) + 1) * rows.shape[1], rows.ravel())

    @classmethod
    def concatenate(cls, parts: Sequence[Baskets]) -> Baskets:
        return cls.drain(list(parts))

    @classmethod
    def drain(cls, parts: list[Baskets]) -> Baskets:
        """Concatenate, emptying the list on the way so that each part can be freed once it is copied."""
        offsets = np.zeros(sum(map(len, parts)) + 1, np.int64)
        items = np.empty(sum(len(part.items) for part in parts), np.int32)
        done = 0
        while parts:
            part, start = parts.pop(0), offsets[done]
            items[start : start + len(part.items)] = part.items
            offsets[done : done + len(part) + 1] = part.offsets + start
            done += len(part)
            if len(part.items) > _WORTH_RETURNING:
                del part
                return_freed_memory()
        return cls(offsets, items)

    def __len__(self) -> int:
        return len(self.offsets) - 1

    @property
    def sizes(self) -> Int64s:
        return np.diff(self.offsets)

    @property
    def first_items(self) -> Int32s:
        """Of the baskets that are not empty."""
        return self.items[self.offsets[:-1][self.sizes > 0]]

    def sums(self, values: NDArray[Any]) -> Int64s:
        """The sum over each basket of `values`, which has one for each entry of `items`."""
        return np.diff(offsets_of(values)[self.offsets])

    def keeping(self, entries: Flags) -> Baskets:
        """The same baskets, with only these entries of `items`."""
        return Baskets(offsets_of(entries)[self.offsets], self.items[entries])

    def to_lists(self) -> list[list[int]]:
        items = self.items.tolist()
        return [items[start:end] for start, end in pairwise(self.offsets.tolist())]

    def item_counts(self, item_count: int) -> Int64s:
        counts = np.zeros(item_count, np.int64)
        compiled.baskets.tally(self.items, counts)
        return counts

    @classmethod
    def grouping(cls, groups: Int32s, group_count: int) -> Baskets:
        """For each group, the positions at which `groups` names it."""
        singles = cls(np.arange(len(groups) + 1), groups)
        return singles.holders(singles.item_counts(group_count))

    def take(self, chosen: NDArray[Any]) -> Baskets:
        """The baskets at these positions, or where this mask is true."""
        positions = np.flatnonzero(chosen) if chosen.dtype == bool else chosen.astype(np.int64, copy=False)
        offsets = offsets_of(self.offsets[positions + 1] - self.offsets[positions])
        items = np.empty(offsets[-1], np.int32)
        compiled.baskets.take(self.offsets, self.items, positions, items)
        return Baskets(offsets, items)

    def up_to_last(self, wanted: Bytes) -> tuple[Baskets, Int64s]:
        """The baskets that hold a wanted item, each cut off after the last one, and their positions."""
        positions, offsets = np.empty(len(self), np.int64), np.zeros(len(self) + 1, np.int64)
        items = np.empty(len(self.items), np.int32)
        found = compiled.baskets.up_to_last(self.offsets, self.items, wanted, positions, offsets, items)
        return Baskets(offsets[: found + 1], items[: offsets[found]].copy()), positions[:found]

    def recode(self, mapping: Int32s) -> None:
        """Replace each item by its entry in `mapping` and sort each basket, in place."""
        in_parallel(
            lambda part: compiled.baskets.recode(self.offsets[part[0] : part[1] + 1], self.items, mapping),
            even_ranges(self.offsets, parts_for(len(self.items))),
        )

    def sort(self) -> None:
        """Sort each basket, in place."""
        self.recode(np.empty(0, np.int32))

    def rank(self, item_count: int) -> Int32s:
        """Recode items to their ranks, most frequent first; return the old code of each that occurs."""
        order = ranking(self.item_counts(item_count))
        self.recode(inverse(order, item_count))
        return order

    def holders(self, item_counts: Int64s, wanted: Flags | None = None) -> Baskets:
        """For each item, the baskets that hold it: its TID set. An item that is not wanted gets none."""
        sizes = item_counts if wanted is None else item_counts * wanted
        offsets = offsets_of(sizes)
        holders = np.empty(offsets[-1], np.int32)
        # Each part needs a cursor for every item, so many items are not worth splitting for.
        ranges = even_ranges(self.offsets, parts_for(len(self.items) // 10 - len(sizes) * 4))
        cursors, parts = offsets[:-1].copy(), []
        for start, stop in ranges:
            parts.append((start, stop, np.where(sizes, cursors, -1)))
            if stop < len(self):
                compiled.baskets.tally(self.items[self.offsets[start] : self.offsets[stop]], cursors)
        in_parallel(lambda part: compiled.baskets.list_holders(self.offsets, self.items, *part, holders), parts)
        return Baskets(offsets, holders)


def ranking(item_counts: Int64s) -> Int32s:
    """The items that occur, most frequent first."""
    return np.argsort(-item_counts, kind="stable")[: np.count_nonzero(item_counts)].astype(np.int32)


def inverse(order: NDArray[Any], size: int) -> Int32s:
    """Where each code stands in `order`, or -1."""
    positions = np.full(size, -1, np.int32)
    positions[order] = np.arange(len(order))
    return positions
