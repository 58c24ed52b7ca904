"""The product's corrected DARM, as a run applies it but without the database; and its miner, for comparison."""

from __future__ import annotations

from fractions import Fraction

import numpy as np

from benchmarks.paper.itemsets import Itemsets
from benchmarks.paper.work import NO_LIMIT, Deletion, Work
from darm_pg.mining import miner
from darm_pg.mining.baskets import Baskets
from darm_pg.mining.counting import apply_changes
from darm_pg.models.settings import Settings
from darm_pg.run import policy


class CorrectedDarm:
    """A model whose --decrement is d / D. After an update it is complete down to the next semi-frequent line."""

    def __init__(self, first: Deletion) -> None:
        decrement = Fraction(len(first.decrement), len(first.original))
        self._settings = Settings(min_support=first.support, decrement=decrement)
        goal = policy.goal(self._settings, len(first.original), first.item_count)
        self.tracked = miner.mine(first.original, first.item_count, goal)

    def update(self, deletion: Deletion, work: Work) -> Itemsets:
        nothing = Baskets.from_lists([])
        with work.timing("scan"):
            tracked, _ = apply_changes(self.tracked, deletion.decrement, nothing, None)
            exhausted = tracked.bounds >= self._settings.lines(tracked.baskets).semi_frequent
        if exhausted.any():
            with work.timing("refresh"):
                goal = policy.goal(self._settings, tracked.baskets, len(tracked.item_counts))
                fresh = miner.mine_homes(deletion.remaining, tracked.item_counts, exhausted, goal)
                tracked = tracked.with_homes(exhausted, *fresh)
        work.counted(np.ones(deletion.item_count, np.int32), self.tracked.forest.depth + 1)
        self._next = tracked
        return Itemsets.reaching(tracked, deletion.new_line)

    def advance(self) -> None:
        """Start the next update from the last one's result."""
        self.tracked = self._next


class Remining:
    def __init__(self, first: Deletion) -> None:
        """It keeps nothing."""

    def update(self, deletion: Deletion, work: Work) -> Itemsets:
        with work.timing("mine"):
            tracked = miner.mine(deletion.remaining, deletion.item_count, miner.Goal(deletion.new_line, NO_LIMIT))
        return Itemsets.reaching(tracked, deletion.new_line)
