"""Lists of the commonest members, kept exact from the counts that changed. Arrays in, arrays out.

An item owns a list of its partners, and a segment one of its best-sellers. A list holds the members with the highest
counts, and among equals those with the first names. It holds more than are shown, so that it can lose some before it
has to be read afresh.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from darm_pg.mining.baskets import Baskets, inverse
from darm_pg.native import compiled
from darm_pg.native.arrays import Flags, Int32s, Int64s, offsets_of, spans, sparse_zeros


@dataclass(frozen=True)
class Entries:
    owner: Int32s
    member: Int32s
    count: Int32s

    @classmethod
    def both_ways(cls, first: Int32s, second: Int32s, count: Int32s) -> Entries:
        return cls(np.append(first, second), np.append(second, first), np.tile(count, 2))

    def take(self, chosen: NDArray[Any]) -> Entries:
        return Entries(self.owner[chosen], self.member[chosen], self.count[chosen])


class NameOrder(NamedTuple):
    ids: Int32s
    """In the order of their names."""
    ranks: Int32s
    """By id: its place there."""

    @classmethod
    def of(cls, ids: Int32s, names: Sequence[str]) -> NameOrder:
        in_order = ids[sorted(range(len(ids)), key=names.__getitem__)]  # Code points sort as COLLATE "C" does.
        return cls(in_order, inverse(in_order, ids.max(initial=-1) + 1))


class Lists(NamedTuple):
    """The list of `owners[i]` is `members[offsets[i]:offsets[i + 1]]`."""

    owners: Int32s
    cutoffs: Int32s
    """By owner: no member that is left out has a higher count. It is 0 if none is left out."""
    offsets: Int64s
    members: Int32s
    counts: Int32s

    @classmethod
    def empty(cls, owners: Int32s) -> Lists:
        return cls(owners, np.zeros_like(owners), np.zeros(len(owners) + 1, np.int64), owners[:0], owners[:0])

    @property
    def sizes(self) -> Int64s:
        return np.diff(self.offsets)

    def take(self, chosen: Flags) -> Lists:
        if chosen.all():
            return self
        sizes, stays = self.sizes[chosen], chosen.repeat(self.sizes)
        return Lists(
            self.owners[chosen], self.cutoffs[chosen], offsets_of(sizes), self.members[stays], self.counts[stays]
        )

    def part(self, start: int, end: int) -> Lists:
        own, offsets = slice(self.offsets[start], self.offsets[end]), self.offsets[start : end + 1]
        return Lists(
            self.owners[start:end], self.cutoffs[start:end], offsets - offsets[0], self.members[own], self.counts[own]
        )

    def leading(self, length: int) -> tuple[Int64s, Int64s]:
        """How many of each list's members are among its first `length`, and where all those stand."""
        sizes = np.minimum(self.sizes, length)
        return sizes, spans(self.offsets[:-1], sizes)

    def merged(self, changed: Entries, order: NameOrder, most: int) -> Lists:
        """With these new counts, of which 0 removes a member; in order, and as long as is certain, up to `most`."""
        rows = inverse(self.owners, self.owners.max(initial=-1) + 1)[changed.owner]
        by_row = Baskets.grouping(rows, len(self.owners))
        members, counts = np.empty((2, np.minimum(self.sizes + by_row.sizes, most).sum()), np.int32)
        cutoffs, offsets = self.cutoffs.copy(), np.zeros_like(self.offsets)
        changed_in = sparse_zeros(max(self.members.max(initial=0), changed.member.max(initial=0)) + 1)
        compiled.lists.merge(
            self.offsets,
            self.members,
            self.counts,
            by_row.offsets,
            changed.member[by_row.items],
            changed.count[by_row.items],
            order.ranks,
            order.ids,
            changed_in,
            np.empty(most + 1, np.int64),
            cutoffs,
            offsets,
            members,
            counts,
        )
        return Lists(self.owners, cutoffs, offsets, members[: offsets[-1]], counts[: offsets[-1]])
