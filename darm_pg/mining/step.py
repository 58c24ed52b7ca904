"""A run's step, from the homes before to the homes after. Each function is pure.

Counting the changed baskets keeps every tracked count exact, but lets the bounds rise. A home whose bound
reaches its line is recounted in the recent baskets. If that does not bring the bound down, it is refreshed.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from darm_pg.mining.baskets import Baskets
from darm_pg.mining.counting import Counts, Inconsistent, apply_changes, count
from darm_pg.mining.homes import Homes, Places
from darm_pg.mining.miner import Goal, mine_homes
from darm_pg.mining.tracked import Tracked
from darm_pg.native.arrays import Flags, Int64s


def marked(homes: Homes, start: int, stop: int) -> Homes:
    """Start afresh from the bound where that loses nothing, or where the baskets since the mark are gone.

    The remembered baskets have the positions from `start` up to `stop`.
    """
    afresh = (homes.bounds <= homes.bases) | (homes.marks < start)
    return replace(homes, bases=np.where(afresh, homes.bounds, homes.bases), marks=np.where(afresh, stop, homes.marks))


def counted(
    homes: Homes, deleted: Baskets, inserted: Baskets, baskets: int, lines: Int64s, max_length: int | None
) -> tuple[Homes, Counts]:
    """DARM's step, and the counts in the decrement. The baskets' items are rows of `homes`."""
    tracked, lost = apply_changes(homes.as_tracked(baskets), deleted, inserted, max_length, lines)
    forest = replace(homes.forest, count=tracked.forest.count)
    return replace(homes, counts=tracked.item_counts, bounds=tracked.bounds, forest=forest), lost


def recounted(homes: Homes, chosen: Flags, recent: Baskets, positions: Int64s, max_length: int | None) -> Homes:
    """Tighten some bounds with the recent baskets, which stand at these `positions`.

    A bound adds up each run's most common untracked itemset, although that is a different one each time.
    The most common one over all those runs is much rarer than their sum.
    """
    some = homes.select(chosen)
    occurs = np.zeros(max(recent.items.max(initial=0), some.items.max()) + 1, bool)
    occurs[recent.items] = True
    occurs[some.items] = False
    items = np.append(some.items, np.flatnonzero(occurs).astype(np.int32))
    places = Places(items)
    first_basket = np.append(np.searchsorted(positions, some.marks), np.full(len(items) - len(some), len(recent)))
    forest = replace(some.forest, item=places.of(some.forest.item))
    found = count(forest, Baskets(recent.offsets, places.of(recent.items)), len(items), max_length, first_basket)
    bounds = homes.bounds.copy()
    bounds[chosen] = np.minimum(some.bounds, some.bases + found.untracked[: len(some)])
    return replace(homes, bounds=bounds)


def refreshed(homes: Homes, chosen: Flags, partners: Homes, baskets: Baskets, goal: Goal, mark: int) -> Homes:
    """Mine some homes afresh from the baskets that hold them, whose items are rows of `partners`, as the homes are.

    Baskets of one item may be left out, and so may a basket's items that are ranked after those homes.
    """
    if ((partners.counts == 0) & (homes.places.of(partners.items) < 0)).any():
        raise Inconsistent
    rows, wanted = partners.places.of(homes.items[chosen]), np.zeros(len(partners), bool)
    counts, wanted[rows] = baskets.item_counts(len(partners)), True
    forest, bounds = mine_homes(baskets, counts, wanted, goal)
    counts[rows] = homes.counts[chosen]
    tracked = Tracked(len(baskets), counts, bounds, forest)
    return Homes.mined(tracked, partners.items, partners.segments, partners.ranks, mark).select(wanted)
