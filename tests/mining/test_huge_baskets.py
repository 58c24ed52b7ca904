"""Items under the line cost no search of their baskets, which would take quadratic time in a huge one.

An item that was not searched has its own count as its bound.
"""

import numpy as np

from darm_pg.mining.baskets import Baskets
from darm_pg.mining.counting import apply_changes
from darm_pg.mining.miner import Goal, mine

SIZE = 3000


def test_the_reserve_stops_at_its_budget_of_time():
    held = np.random.default_rng(0).random((60, SIZE)) < 0.5
    tracked = mine(Baskets.from_lists(map(np.flatnonzero, held)), SIZE, Goal(50, 10**6, reserves=((25, 4),), slack=9))
    searched = np.flatnonzero(tracked.bounds < tracked.item_counts)
    assert 0 < len(searched) < SIZE / 4
    assert (tracked.bounds < 50).all()


def test_inserted_baskets_are_not_searched_for_items_under_the_line():
    tracked = mine(Baskets.from_lists([[0, 1]] * 10), SIZE, Goal(5, 100))
    inserted = Baskets.from_lists([range(SIZE), [SIZE - 1]])
    after, _ = apply_changes(tracked, Baskets.from_lists([]), inserted, None, 5)
    assert after.forest.count.tolist() == [11]
    assert after.bounds[-1] == after.item_counts[-1] == 2
