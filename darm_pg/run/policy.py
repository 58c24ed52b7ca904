"""How deep to mine and what to refresh. These choices affect speed, never results."""

from __future__ import annotations

import math
from fractions import Fraction

import numpy as np

from darm_pg.mining.miner import Goal
from darm_pg.mining.tracked import Tracked
from darm_pg.models.settings import Settings
from darm_pg.native.arrays import Flags, Int64s

# A bound this close to the semi-frequent line will soon reach it.
_NEARLY = 0.85
# With fewer, each home's even share of the reserve is large enough.
_MANY_HOMES = 200


def goal(settings: Settings, baskets: int, item_counts: Int64s, in_reserve: int = 0) -> Goal:
    """Mine to half the frequent line where that is affordable, and try hardest for DARM's own guarantee."""
    line, required = settings.line(baskets), settings.lines(baskets).semi_frequent
    guarantee = (1 - settings.decrement) ** 2
    growth_at = {min(share, guarantee): 4 for share in (Fraction(1, 2), Fraction(3, 4))} | {guarantee: 8}
    reserves = {max(1, math.floor(line * share)): growth for share, growth in growth_at.items()}
    affordable = tuple(sorted((floor, growth) for floor, growth in reserves.items() if floor < required))
    homes = max(1, int(np.count_nonzero(item_counts >= required // 2)))
    budget = min(settings.max_itemsets // 4, 200_000)
    slack, spare = max(16, budget // homes), budget // 2 - in_reserve
    return Goal(required, settings.max_itemsets, settings.max_length, affordable, slack, spare * (homes >= _MANY_HOMES))


def forgettable(settings: Settings, baskets: int) -> int:
    """The count at or below which an itemset is not worth tracking. Forgetting sooner makes bounds rise faster."""
    return settings.lines(baskets).semi_frequent // 4


def homes_to_refresh(tracked: Tracked, line: int, most_baskets: float) -> Flags | None:
    """The exhausted homes and as many nearly exhausted ones as are cheap; None if a rebuild is better."""
    exhausted, holders = tracked.bounds >= line, tracked.item_counts
    nearly = np.flatnonzero(tracked.bounds >= _NEARLY * line)
    if holders[exhausted].sum() > most_baskets or holders[nearly].sum() > 4 * most_baskets:
        return None
    nearly = nearly[np.argsort(-tracked.bounds[nearly], kind="stable")]
    exhausted[nearly[np.cumsum(holders[nearly]) <= most_baskets / 2]] = True
    return exhausted
