"""Kavitha's miner (2017): joining, filtration, a binary search over length, and verification on TID sets.

Apriori makes a pass for each length. This joins its way to the middle of the lengths still possible
and verifies there. Counting an itemset counts its prefixes too, so that pass also fills in the levels
that the search skipped. It trades passes for candidates; docs/papers.md has the figures.
"""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass, field

import numpy as np

from darm_pg.mining import miner
from darm_pg.mining.baskets import Baskets
from darm_pg.mining.lengths import EFFORT, length_ceiling, longest_length
from darm_pg.mining.levels import Level, forest_of, from_length, levels_of, reaching, verify
from darm_pg.mining.miner import Explosion, Goal
from darm_pg.mining.tracked import Tracked

# The most candidates that one pass verifies, give or take a batch of the join. This bounds memory.
_CANDIDATES_PER_PASS = 500_000
# A reserve is kept if it takes no more itemsets than this in all.
_CHEAP_RESERVE = 200_000


def mine(baskets: Baskets, item_count: int, goal: Goal) -> Tracked:
    """Mine ranked baskets from scratch, like `miner.mine`."""

    def down_to(floor: int, limit: int) -> Tracked:
        if longest_length(baskets, item_count, floor, EFFORT // 50).itemsets(goal.max_length) > limit:
            raise Explosion
        levels = Search(baskets, item_count, Goal(floor, limit, goal.max_length)).run()
        item_counts = baskets.item_counts(item_count)
        bounds = np.minimum(item_counts, 0 if goal.max_length == 1 else floor - 1)
        return Tracked(len(baskets), item_counts, bounds, forest_of(levels, from_length(levels, 2))[0])

    for floor, _ in goal.reserves:
        with suppress(Explosion):
            return down_to(floor, min(goal.limit, _CHEAP_RESERVE))
    return down_to(goal.floor, goal.limit)


@dataclass
class Search:
    """One search, and the work it took."""

    baskets: Baskets
    item_count: int
    goal: Goal
    passes: int = 0
    candidates: list[int] = field(default_factory=list)
    """By length, from 1."""

    def run(self) -> list[Level]:
        """The itemsets that reach the goal's floor."""
        levels = self._items_and_pairs()
        high = length_ceiling(self.baskets, self.item_count, self.goal.floor)
        high = min(high, self.goal.max_length or high)
        # Every level up to `low` is complete. One that comes out empty ends the search.
        low = 2
        while len(levels) == low < high:
            levels, low = self._probe(levels, self.next_length(low, high))
        return levels

    def next_length(self, low: int, high: int) -> int:
        return (low + high + 1) // 2

    def _items_and_pairs(self) -> list[Level]:
        """Filtration removes nothing from the join of single items, so pairs are tallied without being listed."""
        goal = self.goal
        pairs = Goal(goal.floor, goal.limit, min(2, goal.max_length or 2))
        tracked = miner.mine(self.baskets, self.item_count, pairs)
        levels = levels_of(tracked, goal.floor)
        joined = len(levels[0]) * (len(levels[0]) - 1) // 2 if goal.max_length != 1 else 0
        self.candidates = [int(np.count_nonzero(tracked.item_counts)), joined]
        self.passes = 2 if joined else 1
        return levels

    def _probe(self, known: list[Level], length: int) -> tuple[list[Level], int]:
        """The frequent levels up to `length`, or up to a shorter one if candidates abound; and that length."""
        levels, room = list(known), _CANDIDATES_PER_PASS
        while len(levels) < length and len(levels[-1]):
            batches = []
            for batch in levels[-1].joined():
                batches.append(batch)
                if (room := room - len(batch)) < 0:
                    break
            if room < 0:
                break
            levels.append(Level.concatenate(batches))
        if len(levels) == len(known):
            return self._next_level_in_batches(known), len(known) + 1
        self._verify(levels, len(known) + 1)
        return self._within_limit(reaching(levels, self.goal.floor)), len(levels)

    def _next_level_in_batches(self, known: list[Level]) -> list[Level]:
        frequent: list[Level] = []
        waiting: list[Level] = []

        def verify_waiting() -> None:
            level = Level.concatenate(waiting)
            waiting.clear()
            self._verify([*known, level], len(known) + 1)
            frequent.append(level.select(level.count >= self.goal.floor))
            self._within_limit(known + frequent)

        for batch in known[-1].joined():
            if sum(map(len, waiting)) >= _CANDIDATES_PER_PASS:
                verify_waiting()
            waiting.append(batch)
        verify_waiting()
        return [level for level in (*known, Level.concatenate(frequent)) if len(level)]

    def _verify(self, levels: list[Level], first_length: int) -> None:
        self.candidates += [0] * (len(levels) - len(self.candidates))
        for index in range(first_length - 1, len(levels)):
            self.candidates[index] += len(levels[index])
        if len(levels[first_length - 1]):
            self.passes += 1
            verify(levels, from_length(levels, first_length), self.baskets, self.item_count)

    def _within_limit(self, levels: list[Level]) -> list[Level]:
        if sum(map(len, levels)) > self.goal.limit:
            raise Explosion
        return levels
