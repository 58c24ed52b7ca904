"""Mines once, at the lowest support that is affordable, and reads every higher one from the result."""

from __future__ import annotations

from bisect import bisect_left
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cached_property
from itertools import islice
from typing import NamedTuple

import numpy as np

from darm_pg.mining.baskets import Baskets
from darm_pg.mining.lengths import EFFORT, Longest, longest_length
from darm_pg.mining.levels import Level, levels_of, spelled
from darm_pg.mining.miner import Explosion, Goal, mine, mine_homes
from darm_pg.mining.tracked import Tracked
from darm_pg.models.settings import Settings, bounded_ratio
from darm_pg.native.arrays import Flags, Int32s, Int64s
from darm_pg.suggesting.trial import Trial

_PERCENTS = "100 95 90 80 70 50 30 20 10 5 2 1 0.5 0.2 0.1 0.05 0.02 0.01 0.005 0.002 0.001"
_ROUND_COUNTS = [digit * 10**power for power in range(8, 0, -1) for digit in (5, 2, 1)]
# In fewer baskets than this, a rule is too likely to be chance.
EVIDENCE = 10
# A rule says something if it has this lift, and is four standard deviations beyond chance.
INFORMATIVE_LIFT, INFORMATIVE_CHI_SQUARED = 1.1, 16
_SAMPLE_STEP = 32


class Reach(NamedTuple):
    """How far down a ladder goes."""

    room: int
    """The most itemsets to recommend."""
    most_itemsets: int
    """Counting stops at this many frequent and semi-frequent itemsets."""
    last_counts: tuple[int, ...] = ()
    """The rungs below EVIDENCE."""


@dataclass(frozen=True)
class Shop:
    """Ranked baskets, and what they do not tell about their segments."""

    baskets: Baskets
    segments: Int32s
    """By item."""
    without_items: Int64s
    """By segment, its baskets that hold no item."""

    @property
    def item_count(self) -> int:
        return len(self.segments)

    @cached_property
    def segment_sizes(self) -> Int64s:
        with_items = np.bincount(self.segments[self.baskets.first_items], minlength=len(self.without_items))
        return with_items + self.without_items

    def up_to(self, basket_size: int) -> Shop:
        return replace(self, baskets=self.baskets.take(self.baskets.sizes <= basket_size))


def percent(share: Fraction) -> str:
    """A share written so that it reads back exactly."""
    text = f"{np.format_float_positional(float(100 * share), trim='-')}%"
    return text if Fraction(text[:-1]) == 100 * share else str(share)


class Ladder:
    """Falling supports on ranked baskets, under the limits on length and basket size in `settings`."""

    def __init__(self, shop: Shop, settings: Settings, reach: Reach) -> None:
        self._shop, self.settings, self._reach = shop, settings, reach
        self._baskets, self._item_count = shop.baskets, shop.item_count
        supports = [replace(settings, min_support=Fraction(text) / 100) for text in _PERCENTS.split()]
        if settings.segment:
            # A support that suits a large segment would make every itemset of a small one frequent.
            counts = [count for count in _ROUND_COUNTS if count <= shop.segment_sizes.max()]
            supports = [replace(settings, min_count=count) for count in (*counts, EVIDENCE)]
        rungs = [rung for rung in supports if self._line(rung) > EVIDENCE]
        if len(rungs) < len(supports):
            rungs += [replace(settings, min_count=count) for count in (EVIDENCE, *reach.last_counts)]
        self._rungs = list({self._line(rung): rung for rung in rungs}.values())
        self._counted, self._next_explodes, self._levels = self._mine()

    def trials(self, confidence: Fraction) -> list[Trial]:
        """Each rung that was counted, and the next if it is known to have too many itemsets."""
        rules, informative = self._rules(confidence)
        trials = []
        for rung in self._rungs[: self._counted]:
            line = self._line(rung)
            by_length = [int(np.count_nonzero(level.count >= line)) for level in self._levels]
            trial = replace(
                self._trial(rung, confidence, Longest(sum(map(bool, by_length)), exact=True)),
                itemsets=sum(by_length),
                rules=rules.reaching(line),
                in_rules=rules.share_of_items(line),
                recommending=self._pairs.share_of_items(line),
                informative=informative.reaching(line),
                in_informative=informative.share_of_items(line),
            )
            trials.append(trial)
        if self._next_explodes:
            trials.append(self._trial(self._rungs[self._counted], confidence, self._longest))
        return trials

    def _line(self, rung: Settings) -> int:
        return rung.lines(len(self._baskets)).frequent

    def _trial(self, rung: Settings, confidence: Fraction, longest: Longest) -> Trial:
        support = percent(rung.min_support) if rung.min_support else None
        return Trial(support, self._line(rung), rung.max_length, rung.max_basket_size, percent(confidence), *longest)

    def _goal(self, rung: Settings) -> Goal:
        """Down to the semi-frequent line, as `create` must go."""
        return Goal(rung.lines(len(self._baskets)).semi_frequent, self._reach.most_itemsets, rung.max_length)

    def _mine(self) -> tuple[int, bool, list[Level]]:
        """How many rungs were counted, whether the next has too many itemsets, and the itemsets of the last."""
        tracked: Tracked | None = None
        low, high, middle = 0, len(self._rungs), self._likely_depth()
        while low < high:
            try:
                tracked = mine(self._baskets, self._item_count, self._goal(self._rungs[middle - 1]))
                low = middle
                if tracked.count_reaching(self._line(self._rungs[low - 1])) > self._reach.room:
                    break  # No lower rung could be recommended.
            except Explosion:
                high = middle - 1
            middle = (low + high + 1) // 2
        levels = levels_of(tracked, self._line(self._rungs[low - 1])) if tracked else []
        return low, low == high < len(self._rungs), levels

    def _likely_depth(self) -> int:
        """How many rungs seem to fit, going by a sample of the homes. A wrong guess only costs time."""
        item_counts = self._baskets.item_counts(self._item_count)
        sample = np.arange(self._item_count) % _SAMPLE_STEP == _SAMPLE_STEP // 2

        def explodes(rung: Settings) -> bool:
            goal = self._goal(rung)
            try:
                mine_homes(self._baskets, item_counts, sample, replace(goal, limit=goal.limit // _SAMPLE_STEP))
            except Explosion:
                return True
            return False

        return max(1, bisect_left(self._rungs, True, key=explodes))

    @cached_property
    def _longest(self) -> Longest:
        """On the first rung that does not fit."""
        line, max_length = self._line(self._rungs[self._counted]), self.settings.max_length
        if max_length and len(self._levels) == max_length:
            return Longest(max_length, exact=True)
        length, exact = longest_length(self._baskets, self._item_count, line, effort=EFFORT // 2)
        if max_length and length >= max_length:
            return Longest(max_length, exact=True)
        return Longest(max(length, len(self._levels)), exact)

    def _rules(self, confidence: Fraction) -> tuple[_Tally, _Tally]:
        """All rules, and the informative ones."""
        numerator, denominator = bounded_ratio(confidence).as_integer_ratio()
        rules, informative = _Tally(self._item_count), _Tally(self._item_count)
        members, item_counts = list(spelled(self._levels)), self._baskets.item_counts(self._item_count)
        for below, level, items in zip(self._levels, self._levels[1:], members[1:], strict=False):
            both, left = level.count[:, None], below.count[level.subsets]
            holds = both * denominator >= left * numerator
            rules.add(items, level.count, holds.sum(axis=1))
            n = self._shop.segment_sizes[self._shop.segments[items[:, :1]]]
            holds &= _is_informative(n, left, item_counts[items], both)
            informative.add(items, level.count, holds.sum(axis=1))
        return rules, informative

    @cached_property
    def _pairs(self) -> _Tally:
        pairs = _Tally(self._item_count)
        for level, items in islice(zip(self._levels, spelled(self._levels), strict=True), 1, 2):
            pairs.add(items, level.count, np.ones(len(level), np.int64))
        return pairs


class _Tally:
    """Some rules or itemsets, to be counted at any line."""

    def __init__(self, item_count: int) -> None:
        self._counts = np.empty(0, np.int64)
        self._best_of_item = np.zeros(item_count, np.int64)

    def add(self, itemsets: Int32s, counts: Int64s, how_many: Int64s) -> None:
        self._counts = np.append(self._counts, np.repeat(counts, how_many))
        for column in itemsets.T:
            np.maximum.at(self._best_of_item, column, counts * (how_many > 0))

    def reaching(self, line: int) -> int:
        return int(np.count_nonzero(self._counts >= line))

    def share_of_items(self, line: int) -> float:
        return float(np.mean(self._best_of_item >= line))


def _is_informative(n: Int64s, x: Int64s, y: Int64s, z: Int64s) -> Flags:
    """Of n baskets, x hold a rule's antecedent, y its consequent and z both."""
    excess, variance = (n * z - x * y).astype(float), (x * y).astype(float) * ((n - x) * (n - y))
    is_beyond_chance: Flags = n * excess**2 >= INFORMATIVE_CHI_SQUARED * variance
    is_lifted: Flags = n * z / (x * y) >= INFORMATIVE_LIFT
    return is_beyond_chance & is_lifted
