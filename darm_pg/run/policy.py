"""How deep to mine, what to remember and what to refresh. These choices affect speed, never results."""

from __future__ import annotations

import math
from fractions import Fraction

import numpy as np

from darm_pg.mining.homes import Homes
from darm_pg.mining.miner import Goal
from darm_pg.models.model import State
from darm_pg.models.settings import Settings
from darm_pg.native.arrays import Flags, Int64s
from darm_pg.run.costs import most_remembered_lines

# A bound this close to the semi-frequent line will soon reach it.
_NEARLY = 0.85
# With fewer, each home's even share of the reserve is large enough.
_MANY_HOMES = 200
_GROWTH = (4, 4, 8)
_LOW_LINE, _FEWEST_RECENT_BASKETS = 200, 10_000


def goal(settings: Settings, baskets: Int64s | int, homes: int) -> Goal:
    """Mine to half the frequent line where that is affordable, and try hardest for DARM's own guarantee.

    `baskets` is N, or each item's N. About `homes` items share the reserve's budget.
    """
    sizes = np.unique(baskets)
    floors = np.array([_floors(settings, size) for size in sizes.tolist() or [0]], np.int64)
    budget = min(settings.max_itemsets // 4, 200_000)
    slack, spare = max(16, budget // max(1, homes)), budget // 2 * (homes >= _MANY_HOMES)
    *reserves, required = floors[0].tolist()
    own_floors = floors[np.searchsorted(sizes, baskets)] if len(sizes) > 1 else None
    ladder = tuple(zip(reserves, _GROWTH, strict=True))
    return Goal(required, settings.max_itemsets, settings.max_length, ladder, slack, spare, own_floors)


def _floors(settings: Settings, baskets: int) -> list[int]:
    line, required = settings.line(baskets), settings.lines(baskets).semi_frequent
    guarantee = (1 - settings.decrement) ** 2
    shares = (min(Fraction(1, 2), guarantee), min(Fraction(3, 4), guarantee), guarantee)
    return [*(min(required, max(1, math.floor(line * share))) for share in shares), required]


def common_items(settings: Settings, baskets: Int64s, item_counts: Int64s) -> int:
    """How many items may have a reserve. `baskets` is each item's N."""
    return int(np.count_nonzero(item_counts >= goal(settings, baskets, 1).required(len(item_counts)) // 2))


def worth_tracking(homes: Homes, lines: Int64s) -> Flags:
    """All nodes but the rare ones that the bounds cover. Forgetting sooner would make bounds rise faster."""
    return homes.reaching(1 + np.minimum(np.minimum(homes.bounds, homes.bases), lines // 4))


def has_low_lines(lines: Int64s, item_counts: Int64s) -> bool:
    """Under a low line, itemsets reach it from far below every day. Such a model should remember all its baskets."""
    return bool(2 * item_counts[lines < _LOW_LINE].sum() > item_counts.sum())


def most_remembered(state: State, memory: int | None) -> int:
    """How many positions to keep. Those of deleted baskets count, but take little room."""
    fitting = most_remembered_lines(memory) * state.baskets // max(1, state.occurrences)
    if state.remembered.is_all and state.baskets <= fitting:
        return max(4 * state.baskets, _FEWEST_RECENT_BASKETS)
    return min(max(state.baskets // 2, _FEWEST_RECENT_BASKETS), fitting // 4)


def nearly_exhausted(homes: Homes, lines: Int64s) -> Flags:
    return homes.bounds >= _NEARLY * lines


def homes_to_refresh(homes: Homes, lines: Int64s, most_baskets: float, *, must_scan: bool) -> Flags | None:
    """The exhausted homes; None if a rebuild is better. To save scans, cheap nearly exhausted ones go along."""
    exhausted, holders = homes.bounds >= lines, homes.counts
    if holders[exhausted].sum() > most_baskets:
        return None
    if must_scan:
        nearly = np.flatnonzero(nearly_exhausted(homes, lines))
        if holders[nearly].sum() > 4 * most_baskets:
            return None
        nearly = nearly[np.argsort(-homes.bounds[nearly] / lines[nearly], kind="stable")]
        exhausted[nearly[np.cumsum(holders[nearly]) <= most_baskets / 2]] = True
    return exhausted
