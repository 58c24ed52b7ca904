"""Apriori, DUA and EDUA, from the descriptions in the DARM paper. What those leave open goes the rival's way."""

from __future__ import annotations

from fractions import Fraction

import numba
import numpy as np
from numpy.typing import NDArray

from benchmarks.paper.itemsets import Itemsets
from benchmarks.paper.work import NO_LIMIT, Deletion, Work
from darm_pg.mining import miner
from darm_pg.mining.binary_search import Search
from darm_pg.mining.counting import count
from darm_pg.mining.levels import Level, from_length, levels_of, verify
from darm_pg.mining.tracked import Forest, Tracked
from darm_pg.native.arrays import Int32s, Int64s

# DUA is at its fastest with a sample in which its lowered support is about this count.
_LINE_IN_SAMPLE = 5


class LevelWise(Search):
    """Apriori: join, prune and count, a length at a time."""

    def next_length(self, low: int, high: int) -> int:
        return low + 1


class Apriori:
    def __init__(self, first: Deletion) -> None:
        """It keeps nothing."""

    def update(self, deletion: Deletion, work: Work) -> Itemsets:
        search = LevelWise(deletion.remaining, deletion.item_count, miner.Goal(deletion.new_line, NO_LIMIT))
        with work.timing("mine"):
            levels = search.run()
        work.candidates["update"].update(dict(enumerate(search.candidates, 1)))
        return Itemsets.in_levels(levels)


class Dua:
    """Mines the decrement under a lowered support, and a random sample of the original for itemsets that may rise.

    Both use s × (D − d) / D, the lowest support from which an itemset can become frequent. The result holds
    every suspect from the sample: no scan checks them, and counts that the two minings did not give are estimates.
    """

    def __init__(self, first: Deletion, sample_size: int | None = None) -> None:
        self._frequent = first.mined(first.original, first.old_line).in_key_order()
        size = len(first.original)
        sample_size = sample_size or min(size, int(_LINE_IN_SAMPLE * size / (first.support * len(first.remaining))))
        self._sample = np.sort(np.random.default_rng(0).choice(size, sample_size, replace=False))

    def update(self, deletion: Deletion, work: Work) -> Itemsets:
        old, share = self._frequent, Fraction(len(deletion.remaining), len(deletion.original))
        with work.timing("mine"):
            in_decrement = deletion.mined(deletion.decrement, deletion.line(len(deletion.decrement) * share))
            in_sample = deletion.mined(deletion.original.take(self._sample), deletion.line(len(self._sample) * share))
        with work.timing("match"):
            left = old.counts - in_decrement.count_of(old.keys)
            new = in_sample.select(old.count_of(in_sample.keys) == 0)
            # Infrequent in the original and frequent in the decrement is class C, which stays infrequent.
            suspects = in_decrement.count_of(new.keys) < deletion.line(len(deletion.decrement))
            estimates = new.counts * len(deletion.remaining) // len(self._sample)
            found = old.select(left >= deletion.new_line, left) + new.select(suspects, estimates)
        work.counted(in_decrement.members.sizes, in_sample.members.sizes)
        return found


class Edua:
    """Keeps every pair's count. Joins the frequent pairs into candidates of all lengths, and scans DB − db once."""

    def __init__(self, first: Deletion) -> None:
        self._stored = miner.mine(first.original, first.item_count, miner.Goal(1, NO_LIMIT, 2))

    def update(self, deletion: Deletion, work: Work) -> Itemsets:
        with work.timing("scan"):
            items_and_pairs = self._subtracted(deletion)
        with work.timing("match"):
            levels = levels_of(items_and_pairs, deletion.new_line)
            while len(levels) > 1 and len(joined := Level.concatenate(list(levels[-1].joined()))):
                levels.append(joined)
        if len(levels) > 2:
            with work.timing("scan"):
                verify(levels, from_length(levels, 3), deletion.remaining, deletion.item_count)
        longer = {length: len(level) for length, level in enumerate(levels[2:], 3)}
        work.candidates["update"].update({1: deletion.item_count, 2: len(self._stored.forest), **longer})
        return Itemsets.in_levels(levels, [level.count >= deletion.new_line for level in levels])

    def _subtracted(self, deletion: Deletion) -> Tracked:
        stored = self._stored
        lost = count(stored.forest, deletion.decrement, deletion.item_count)
        pairs = Forest(stored.forest.home, stored.forest.depth, stored.forest.item, stored.forest.count - lost.nodes)
        return Tracked(len(deletion.remaining), stored.item_counts - lost.items, stored.bounds, pairs)


class MatrixEdua(Edua):
    """EDUA with a kernel of its own for the pairs: a dense matrix, which only a small catalogue allows."""

    def __init__(self, first: Deletion) -> None:
        super().__init__(first)
        self._original = np.zeros((first.item_count, first.item_count), np.int32)
        self._original[self._stored.forest.home, self._stored.forest.item] = self._stored.forest.count

    def update(self, deletion: Deletion, work: Work) -> Itemsets:
        self._matrix = self._original.copy()  # Only so that the update can be timed again.
        return super().update(deletion, work)

    def _subtracted(self, deletion: Deletion) -> Tracked:
        _subtract_pairs(deletion.decrement.offsets, deletion.decrement.items, self._matrix)
        item_counts = self._stored.item_counts - deletion.decrement.item_counts(deletion.item_count)
        cells = np.flatnonzero(self._matrix >= deletion.new_line)
        home, item = np.divmod(cells.astype(np.int32), deletion.item_count)
        pairs = Forest(home, np.ones_like(home), item, self._matrix.ravel()[cells])
        return Tracked(len(deletion.remaining), item_counts, self._stored.bounds, pairs)


@numba.njit(cache=True)  # type: ignore[untyped-decorator]
def _subtract_pairs(offsets: Int64s, items: Int32s, matrix: NDArray[np.int32]) -> None:
    for basket in range(len(offsets) - 1):
        held = items[offsets[basket] : offsets[basket + 1]]
        for position, home in enumerate(held):
            for item in held[:position]:
                matrix[home, item] -= 1
