"""Mines the itemsets at home in some items. A full build is this for every item."""

from __future__ import annotations

import threading
from dataclasses import dataclass
from functools import partial

import numpy as np

from darm_pg.mining.baskets import Baskets
from darm_pg.mining.tracked import Forest, Tracked, home_scratch, max_depth, tree_scratch
from darm_pg.native import compiled
from darm_pg.native.arrays import Flags, Int32s, Int64s, even_ranges, offsets_of
from darm_pg.native.threads import core_count, in_parallel

_MOST_ROUNDS, _HOLDERS_WORTH_A_ROUND = 4, 3_000_000
_GENEROSITY = 16
_RESERVE_STEPS_PER_LINE = 50


class Explosion(Exception):
    """More itemsets reach the required floor than the limit allows."""


@dataclass(frozen=True)
class Goal:
    """Every itemset that reaches `floor` is wanted, up to `limit` of them; going lower is a bonus.

    `reserves` are (floor, growth) pairs, lowest first. A home is mined down to the first floor at
    which it has at most `growth` times as many itemsets as at the required one, plus `slack`.
    A few homes with shallow reserves cause most refreshes, so the slack is generous until `spare`
    itemsets under the required floor have been found.
    """

    floor: int
    limit: int
    max_length: int | None = None
    reserves: tuple[tuple[int, int], ...] = ()
    slack: int = 0
    spare: int = 0
    own_floors: Int64s | None = None
    """Where items differ, as those of different segments do: each item's row of `floors`."""

    def floors(self, item_count: int) -> Int64s:
        """A row for each item: the reserves' floors, and then the required one."""
        if self.own_floors is not None:
            return self.own_floors[:item_count]
        shared = np.array([*(floor for floor, _ in self.reserves), self.floor], np.int64)
        return np.broadcast_to(shared, (item_count, len(shared)))

    def required(self, item_count: int) -> Int64s:
        return self.floors(item_count)[:, -1]


def mine(baskets: Baskets, item_count: int, goal: Goal) -> Tracked:
    """Mine ranked baskets from scratch."""
    item_counts = baskets.item_counts(item_count)
    singles = int(np.count_nonzero(item_counts >= goal.required(item_count)))
    forest, bounds = mine_homes(baskets, item_counts, np.ones(item_count, bool), goal, already=singles)
    return Tracked(len(baskets), item_counts, bounds, forest)


def mine_homes(
    baskets: Baskets, item_counts: Int64s, homes: Flags, goal: Goal, *, already: int = 0
) -> tuple[Forest, Int64s]:
    """The homes' trees, and bounds that hold for those homes.

    `baskets` are sorted and include all that hold any of the homes; `item_counts` are counts in them.
    `already` itemsets count towards the goal's limit.
    """
    if already > goal.limit:
        raise Explosion
    if goal.max_length == 1:
        return Forest.merge([]), np.zeros_like(item_counts)
    common = item_counts >= goal.floors(len(item_counts))[:, 0]
    mined = np.flatnonzero(_affordable(baskets, item_counts, homes & common, goal)).astype(np.int32)
    job = _Job(baskets, goal, min(goal.limit - already, 2**56), item_counts.copy(), int(common.sum()))
    held = offsets_of(item_counts[mined])
    # The holders of all homes at once would take as much memory as the baskets.
    rounds = even_ranges(held, min(_MOST_ROUNDS, 1 + held[-1] // _HOLDERS_WORTH_A_ROUND))
    forests = [forest for start, end in rounds for forest in job.mine_round(mined[start:end], item_counts)]
    return Forest.merge(forests), job.bounds


def _affordable(baskets: Baskets, item_counts: Int64s, homes: Flags, goal: Goal) -> Flags:
    """Huge baskets take quadratic time. Homes that are mined just for the reserve share a budget for it."""
    optional = homes & (item_counts < goal.required(len(homes)))
    if not optional.any() or baskets.sizes.max() <= _RESERVE_STEPS_PER_LINE:
        return homes
    steps = np.zeros(len(homes), np.int64)
    compiled.baskets.weigh_prefixes(baskets.offsets, baskets.items, steps)
    cheapest = np.flatnonzero(optional)[np.argsort(steps[optional], kind="stable")]
    homes = homes.copy()
    homes[cheapest[np.cumsum(steps[cheapest]) > _RESERVE_STEPS_PER_LINE * len(baskets.items)]] = False
    return homes


class _Job:
    """What the threads of one `mine_homes` share."""

    def __init__(self, baskets: Baskets, goal: Goal, limit: int, bounds: Int64s, most_partners: int) -> None:
        self.baskets, self.goal, self.bounds = baskets, goal, bounds
        self._remaining, self._spare, self._most_partners = limit, goal.spare, most_partners
        self._lock, self._local = threading.Lock(), threading.local()

    def mine_round(self, homes: Int32s, item_counts: Int64s) -> list[Forest]:
        wanted = np.zeros(len(item_counts), bool)
        wanted[homes] = True
        holders = self.baskets.holders(item_counts, wanted)
        # Many small batches, since a home's cost is hard to foresee; the last homes tend to cost the most.
        parts = min(16 * core_count(), 1 + len(self.baskets.items) // 2_000, 1 + len(holders.items) // 500)
        batches = even_ranges(np.append(holders.offsets[homes], len(holders.items)), parts)
        return in_parallel(partial(self._mine, holders), [homes[start:end] for start, end in reversed(batches)])[::-1]

    def _mine(self, holders: Baskets, homes: Int32s) -> Forest:
        goal, own = self.goal, self._local
        if not hasattr(own, "nodes"):
            own.nodes, own.bitmaps = np.empty(3 << 20, np.int32), np.empty(1 << 20, np.uint64)
            partners, pairs = np.empty(self._most_partners, np.int32), np.empty(1 << 21, np.int32)
            own.scratch = (*home_scratch(len(self.bounds)), partners, tree_scratch(len(partners)), pairs)
        tally, slot_of, seen, partners, scratch, pairs = own.scratch
        floors, growth = goal.floors(len(self.bounds)), np.array([*(g for _, g in goal.reserves), 1], np.int64)
        forests = []
        while len(homes):
            sizes, bounds = np.empty_like(homes), np.empty_like(homes)
            outcome = np.empty(3, np.int64)
            done = compiled.homes.mine_homes(
                self.baskets.offsets,
                self.baskets.items,
                holders.offsets,
                holders.items,
                homes,
                floors[homes].ravel(),
                growth,
                goal.slack * (_GENEROSITY if self._spare > 0 else 1),
                max_depth(goal.max_length),
                self._spend(0),
                tally,
                slot_of,
                seen,
                partners,
                scratch,
                pairs,
                own.bitmaps,
                own.nodes,
                sizes,
                bounds,
                outcome,
            )
            needed_words, out_of_nodes, required = outcome.tolist()
            found = int(sizes[:done].sum())
            self._spend(required, found - required)
            nodes = own.nodes[: 3 * found].reshape(-1, 3).T.copy()
            forests.append(Forest(np.repeat(homes[:done], sizes[:done]), *nodes))
            self.bounds[homes[:done]] = bounds[:done]
            homes = homes[done:]
            if needed_words:
                own.bitmaps = np.empty(2 * needed_words, np.uint64)
            if out_of_nodes and not done:
                own.nodes = np.empty(4 * len(own.nodes), np.int32)
        return forests[0] if len(forests) == 1 else Forest.merge(forests)

    def _spend(self, required: int, in_reserve: int = 0) -> int:
        with self._lock:
            self._remaining, self._spare = self._remaining - required, self._spare - in_reserve
            if self._remaining < 0:
                raise Explosion
            return self._remaining
