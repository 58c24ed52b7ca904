"""Lists of counted itemsets, with the set operations that the papers' pseudo-code takes for granted."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from darm_pg.mining.baskets import Baskets
from darm_pg.mining.levels import Level, spelled
from darm_pg.mining.tracked import Forest, Tracked
from darm_pg.native.arrays import Flags, Int64s, Words, offsets_of

# An itemset's key is the wrapping sum of its items' random keys. With 64 bits a clash is negligible.
ITEM_KEYS = np.random.default_rng(0).integers(2**64, size=100_000, dtype=np.uint64)


@dataclass(frozen=True)
class Itemsets:
    members: Baskets
    """Each itemset's items, descending."""
    counts: Int64s
    keys: Words

    @classmethod
    def of(cls, members: Baskets, counts: Int64s) -> Itemsets:
        return cls(members, counts, np.add.reduceat(ITEM_KEYS[members.items], members.offsets[:-1]))

    @classmethod
    def reaching(cls, tracked: Tracked, line: int) -> Itemsets:
        return cls.of(*tracked.reaching(line))

    @classmethod
    def in_levels(cls, levels: Sequence[Level], chosen: Sequence[Flags] | None = None) -> Itemsets:
        rows, counts = list(spelled(levels)), [level.count for level in levels]
        if chosen:
            rows = [own[mask] for own, mask in zip(rows, chosen, strict=True)]
            counts = [own[mask] for own, mask in zip(counts, chosen, strict=True)]
        sizes = np.repeat(np.arange(1, len(rows) + 1), list(map(len, rows)))
        return cls.of(Baskets(offsets_of(sizes), np.concatenate([own.ravel() for own in rows])), np.concatenate(counts))

    def __len__(self) -> int:
        return len(self.keys)

    def __add__(self, other: Itemsets) -> Itemsets:
        members = Baskets.concatenate([self.members, other.members])
        return Itemsets(members, np.append(self.counts, other.counts), np.append(self.keys, other.keys))

    def select(self, chosen: Flags | Int64s, counts: Int64s | None = None) -> Itemsets:
        return Itemsets(
            self.members.take(chosen), (self.counts if counts is None else counts)[chosen], self.keys[chosen]
        )

    def in_key_order(self) -> Itemsets:
        """Look-ups in this order are several times as fast."""
        return self.select(np.argsort(self.keys))

    def count_of(self, keys: Words) -> Int64s:
        """The count of each of these itemsets, or 0 if it is not listed."""
        if not len(self):
            return np.zeros(len(keys), np.int64)
        order = np.argsort(self.keys)
        at = order[np.searchsorted(self.keys[order], keys).clip(max=len(self) - 1)]
        return np.where(self.keys[at] == keys, self.counts[at], 0)

    def as_dict(self) -> dict[tuple[int, ...], int]:
        return dict(zip((tuple(sorted(items)) for items in self.members.to_lists()), self.counts.tolist(), strict=True))

    def forest(self) -> tuple[Forest, Int64s]:
        """A forest that counts these, and each one's place among its nodes; -1 - item for a single item."""
        sizes = self.members.sizes
        width = max(2, int(sizes.max(initial=0)))
        rows = np.full((len(self), width), -1, np.int32)
        rows[np.arange(width) < sizes[:, None]] = self.members.items
        # The kernel reaches an itemset through its prefixes, and needs each of its items paired with its home.
        needed = [rows[sizes > 1]]
        for column in range(1, width):
            prefixes = np.where(np.arange(width) <= column, rows[sizes > column], -1)
            pairs = np.where(np.arange(width) < 2, prefixes[:, [0, column, *range(2, width)]], -1)
            needed += [prefixes, pairs]
        as_bytes = (np.concatenate(needed) + 1).astype(">i4", order="C").view(f"V{4 * width}").ravel()
        distinct, node_of = np.unique(as_bytes, return_inverse=True)
        nodes = distinct.view(">i4").reshape(-1, width).astype(np.int32) - 1
        depth = (nodes[:, 1:] >= 0).sum(axis=1, dtype=np.int32)
        places = -1 - rows[:, 0].astype(np.int64)
        places[sizes > 1] = node_of[: len(needed[0])]
        return Forest(nodes[:, 0].copy(), depth, nodes[np.arange(len(nodes)), depth], np.zeros_like(depth)), places
