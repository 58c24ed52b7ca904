"""Lists of the commonest members, kept exact from the counts that changed. Arrays in, arrays out.

An item owns a list of its partners, and a segment one of its best-sellers. Members are in order of falling count, and
then of name. A list holds more members than are shown, so that it can lose some before it has to be read afresh.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from darm_pg.mining.baskets import inverse
from darm_pg.native.arrays import Flags, Int32s, Int64s, offsets_of

_LOW_HALF = 2**32 - 1


@dataclass(frozen=True)
class Entries:
    owner: Int32s
    member: Int32s
    count: Int32s

    @classmethod
    def both_ways(cls, first: Int32s, second: Int32s, count: Int32s) -> Entries:
        return cls(first, second, count) + cls(second, first, count)

    def __add__(self, other: Entries) -> Entries:
        return Entries(*map(np.concatenate, zip(vars(self).values(), vars(other).values(), strict=True)))

    def take(self, chosen: NDArray[Any]) -> Entries:
        return Entries(self.owner[chosen], self.member[chosen], self.count[chosen])

    @property
    def keys(self) -> Int64s:
        return self.owner.astype(np.int64) << 32 | self.member


class Lists(NamedTuple):
    """The lists of some owners. Each is the beginning of the list of all its owner's members."""

    owners: Int32s
    """Ascending."""
    cutoffs: Int32s
    """By owner: no member that is left out has a higher count. It is 0 if none is left out."""
    entries: Entries

    @property
    def rows(self) -> Int32s:
        """The place in `owners` of each entry's owner."""
        row_of = np.zeros(self.owners.max(initial=0) + 1, np.int32)
        row_of[self.owners] = np.arange(len(self.owners))
        return row_of[self.entries.owner]

    @property
    def sizes(self) -> Int64s:
        return np.bincount(self.rows, minlength=len(self.owners))


class Length(NamedTuple):
    shown: int
    stored: int


class Draft(NamedTuple):
    """Lists whose entries are in no order yet."""

    lists: Lists
    is_sure: Flags
    """By entry: it is known to come before every member that is left out."""

    def cut(self, by_name: Int32s, most: int) -> Lists:
        """Sort each list, and end it at its last sure member or after `most`. `by_name` is a name order, by member."""
        owners, cutoffs, entries = self.lists
        rows = self.lists.rows
        order = in_order(rows, entries.count, by_name[entries.member])
        rows = rows[order]
        place = places(rows)
        lengths = np.zeros(len(owners), np.int64)
        np.maximum.at(lengths, rows, (place + 1) * self.is_sure[order])
        ends = np.minimum(lengths, most)[rows]
        cutoffs, first_out = cutoffs.copy(), place == ends
        np.maximum.at(cutoffs, rows[first_out], entries.count[order[first_out]])
        return Lists(owners, cutoffs, entries.take(order[place < ends]))


def merged(lists: Lists, changed: Entries, length: Length, all_members: Callable[[Int32s], Entries]) -> Draft:
    """The lists with these new counts, of which 0 removes a member. Those that run short are read afresh."""
    unchanged = lists.entries
    if len(unchanged.owner):
        unchanged = unchanged.take(~np.isin(unchanged.keys, changed.keys, assume_unique=True))
    lists = lists._replace(entries=unchanged + changed.take(changed.count > 0))
    rows = lists.rows
    is_sure = lists.entries.count > lists.cutoffs[rows]
    is_sure[: len(unchanged.owner)] = True

    is_short = (lists.cutoffs > 0) & (np.bincount(rows[is_sure], minlength=len(lists.owners)) < length.shown)
    if is_short.any():
        fresh, stays = all_members(lists.owners[is_short]), ~is_short[rows]
        lists = Lists(lists.owners, lists.cutoffs * ~is_short, lists.entries.take(stays) + fresh)
        is_sure = np.concatenate([is_sure[stays], np.ones(len(fresh.owner), bool)])
    return _contenders(Draft(lists, is_sure), length.stored)


def _contenders(draft: Draft, most: int) -> Draft:
    """Without the members that are too far down whatever their names, which then need not be looked up."""
    (owners, cutoffs, entries), sizes = draft.lists, draft.lists.sizes
    if not len(too_long := np.flatnonzero(sizes > most)):
        return draft
    rows, ends = draft.lists.rows.astype(np.int64), sizes.cumsum()
    ascending = np.sort(rows << 32 | entries.count)
    least = np.zeros(len(owners), np.int64)
    least[too_long] = ascending[ends[too_long] - most] & _LOW_HALF
    stays, cutoffs = entries.count >= least[rows], cutoffs.copy()
    np.maximum.at(cutoffs, rows[~stays], entries.count[~stays])
    return Draft(Lists(owners, cutoffs, entries.take(stays)), draft.is_sure[stays])


def in_order(owner: NDArray[Any], count: NDArray[Any], by_name: NDArray[Any]) -> Int64s:
    """The order by owner, falling count and name. Two sorts of one key each are quicker than np.lexsort."""
    by_count = np.argsort(-count.astype(np.int64) << 32 | by_name)
    by_owner = np.sort(owner[by_count].astype(np.int64) << 32 | np.arange(len(owner)))
    return by_count.take(by_owner & _LOW_HALF)


def name_order(names: Sequence[str]) -> Int32s:
    """Each name's place among them. Code points sort as COLLATE "C" does."""
    return inverse(np.array(sorted(range(len(names)), key=names.__getitem__), np.int32), len(names))


def places(owners: NDArray[Any]) -> Int64s:
    """For ascending owners, how many entries of the same owner come before each."""
    sizes = np.bincount(owners)
    return np.arange(len(owners), dtype=np.int64) - offsets_of(sizes)[:-1].repeat(sizes)
