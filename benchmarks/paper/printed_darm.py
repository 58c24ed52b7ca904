"""DARM as figures 1 and 2 of its paper print it."""

from __future__ import annotations

import math

import numpy as np

from benchmarks.paper.itemsets import ITEM_KEYS, Itemsets
from benchmarks.paper.work import NO_LIMIT, Deletion, Work
from darm_pg.mining import miner
from darm_pg.mining.baskets import Baskets
from darm_pg.mining.counting import count
from darm_pg.mining.levels import Level, levels_of, selected, verify
from darm_pg.native.arrays import Words


class PrintedDarm:
    """Holds L and SF.

    SF starts as in the paper's example: what Update_SF finds on the negative border. With `complete` it starts
    as every semi-frequent itemset. Update_SF's printed condition never holds, so it is read as the definition
    of semi-frequent; `literal` keeps the misprint.
    """

    def __init__(self, first: Deletion, *, complete: bool = False, literal: bool = False) -> None:
        self._literal = literal
        frequent = first.mined(first.original, first.old_line)
        if complete:
            both = first.mined(first.original, first.new_line)
            semi_frequent = both.select(both.counts < first.old_line)
        else:
            semi_frequent = _border(first, first.original, frequent, first.new_line, first.old_line, Work())
        self._store(frequent, semi_frequent)

    @property
    def semi_frequent(self) -> Itemsets:
        return self._stored.select(~self._in_l)

    def update(self, deletion: Deletion, work: Work) -> Itemsets:
        stored, in_l = self._stored, self._in_l
        with work.timing("mine"):  # Step 1.
            l_dec = deletion.mined(deletion.decrement, deletion.line(len(deletion.decrement)))
        with work.timing("match"):  # Steps 2 and 3: class A is settled, and class C leaves SF.
            lost = l_dec.count_of(stored.keys)
            scanned = lost == 0
        with work.timing("scan"):  # Step 4: classes B and D.
            counts = count(self._forest, deletion.decrement, deletion.item_count)
        with work.timing("match"):  # Step 5.
            lost[scanned] = np.append(counts.nodes, counts.items[::-1])[self._places[scanned]]
            left = stored.counts - lost
            is_frequent = (in_l & scanned) | ((in_l | scanned) & (left >= deletion.new_line))
            frequent = stored.select(is_frequent, left)
            semi_frequent = stored.select(scanned & ~is_frequent, left)
        work.counted(l_dec.members.sizes, stored.members.sizes[scanned])

        next_line = deletion.line(len(deletion.remaining) - len(deletion.decrement))
        low = deletion.new_line if self._literal else next_line
        found = _border(deletion, deletion.remaining, frequent, low, deletion.new_line, work)  # Step 6.
        self._next = frequent, semi_frequent + found.select(semi_frequent.count_of(found.keys) == 0)
        return frequent

    def advance(self) -> None:
        """Start the next update from the last one's result."""
        self._store(*self._next)

    def _store(self, frequent: Itemsets, semi_frequent: Itemsets) -> None:
        self._stored = (frequent + semi_frequent).in_key_order()
        self._in_l = frequent.count_of(self._stored.keys) > 0
        self._forest, self._places = self._stored.forest()


def _border(deletion: Deletion, baskets: Baskets, frequent: Itemsets, low: int, high: int, work: Work) -> Itemsets:
    """Update_SF: the itemsets on the negative border of `frequent` that have low <= count < high."""
    with work.timing("Update_SF"):
        # Nearly all of the border is pairs, which are quicker to tally than to list.
        levels = levels_of(miner.mine(baskets, deletion.item_count, miner.Goal(low, NO_LIMIT, 2)), low)
        keys = [ITEM_KEYS[levels[0].item]]
        inside = [frequent.count_of(keys[0]) > 0]
        found = Itemsets.in_levels(levels[:1], [~inside[0]])
        if len(levels) > 1:
            keys.append(keys[0][levels[1].parent] + ITEM_KEYS[levels[1].item])
            joinable = inside[0][levels[1].subsets].all(axis=1)
            inside.append(joinable & (frequent.count_of(keys[1]) > 0))
            found += Itemsets.in_levels(levels, [np.zeros_like(inside[0]), joinable & ~inside[1]])
        if len(levels := selected(levels, inside)) > 1:
            found += _longer_border(levels, keys[1][inside[1]], frequent, baskets, deletion.item_count)
        semi_frequent = found.select((low <= found.counts) & (found.counts < high))
    sizes, own = found.members.sizes, np.bincount(frequent.members.sizes, minlength=3).tolist()
    work.counted(sizes[sizes > 2], step="Update_SF")
    work.candidates["Update_SF"].update({1: deletion.item_count - own[1], 2: math.comb(own[1], 2) - own[2]})
    return semi_frequent


def _longer_border(levels: list[Level], keys: Words, frequent: Itemsets, baskets: Baskets, item_count: int) -> Itemsets:
    """The border above the frequent items and pairs in `levels`, counted in one scan. `keys` are the pairs'."""
    outside = [np.zeros(len(level), bool) for level in levels]
    joinable, places = levels[-1], np.arange(len(levels[-1]), dtype=np.int32)
    while len(candidates := Level.concatenate(list(joinable.joined()))):
        keys = keys[candidates.parent] + ITEM_KEYS[candidates.item]
        inside = frequent.count_of(keys) > 0
        levels.append(Level(places[candidates.subsets], candidates.item, candidates.count))
        outside.append(~inside)
        joinable, places, keys = candidates.select(inside), np.flatnonzero(inside).astype(np.int32), keys[inside]
    verify(levels, outside, baskets, item_count)
    return Itemsets.in_levels(levels, outside)
