"""Takes items out of baskets until some itemsets are rare, sparing as many other itemsets as it can."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from darm_pg.mining.baskets import Baskets, inverse
from darm_pg.mining.occurrences import copies_in, counts_in
from darm_pg.native import compiled
from darm_pg.native.arrays import Flags, Floats, Int32s, Int64s, offsets_of
from darm_pg.native.threads import in_parallel

# For each line of each copy of a watched itemset.
BYTES_PER_WATCHED_LINE = 24

# These bound the search for a cheap choice. Every choice hides all that it must.
INNOCENT_LINES = 10_000_000
_MOST_ROUNDS, _USES_IN_ALL_ROUNDS = 40, 50_000_000
_STEPS_PER_USE, _MOST_STEPS = 500, 40_000_000
# Heat, in percent of a lost itemset, and softness. The first suits a low frequent line, the second a high one.
_ANNEALINGS = ((30, 0), (1, 3))
# In percent of the cheapest price: a large search takes more lines at each sweep.
_LEAST_TOLERANCE, _MOST_TOLERANCE, _USES_PER_PERCENT = 5, 100, 200_000
# As shares of the frequent line. Which does better depends on the data, so both are tried.
_PATIENCES = (0.06, 0.1)


class TooManyLines(Exception):
    """The copies of the sensitive itemsets have more lines than may be watched."""

    def __init__(self, lines: int) -> None:
        self.lines = lines


def thinned(
    baskets: Baskets,
    item_count: int,
    sensitive: Baskets,
    ceiling: int,
    innocent: Baskets,
    counts: Int64s,
    line: int,
    most_lines: int,
) -> Baskets:
    """The baskets, with no sensitive itemset in more than `ceiling`. The `innocent` ones are to stay at `line`."""
    if not ceiling:  # A secret item must then leave every basket, so there is nothing to choose.
        is_secret = sensitive.take(sensitive.sizes == 1).item_counts(item_count) > 0
        baskets = baskets.keeping(~is_secret[baskets.items])
    held = counts_in(baskets, item_count, sensitive)
    sensitive, held = sensitive.take(held > ceiling), held[held > ceiling]
    if not len(sensitive):
        return baskets
    if (needed := int(held @ sensitive.sizes)) > most_lines:
        raise TooManyLines(needed)
    excess = held - _targets(len(held), ceiling)
    exposed = copies_in(baskets, item_count, sensitive, held)
    is_exposed = np.zeros(len(baskets.items), bool)
    is_exposed[exposed.items] = True
    is_involved = baskets.sums(is_exposed) > 0
    involved, lines = baskets.take(is_involved), np.flatnonzero(np.repeat(is_involved, baskets.sizes))
    exposed.items[:] = inverse(lines, len(baskets.items))[exposed.items]

    # An innocent itemset loses at most a basket for each removal of one of its items.
    slack = counts - line
    most_removals = np.bincount(sensitive.items, np.repeat(excess, sensitive.sizes), item_count).astype(np.int64)
    at_risk = innocent.sums(most_removals[innocent.items]) > slack
    innocent, slack = innocent.take(at_risk), slack[at_risk]
    counts = counts_in(involved, item_count, innocent)
    watched = np.flatnonzero(counts > slack)
    allowed = min(max(INNOCENT_LINES, needed), most_lines - needed)
    watched = _sample(watched, (counts * innocent.sizes)[watched], allowed)

    search = _Search(
        Baskets.drain([exposed, copies_in(involved, item_count, innocent.take(watched), counts[watched])]),
        *(np.append(held, counts[watched]), excess, slack[watched], is_exposed[lines]),
    )
    kept = np.ones(len(baskets.items), bool)
    kept[lines[search.best(line).lines]] = False
    return baskets.keeping(kept)


def _targets(count: int, ceiling: int) -> Int64s:
    """Secrets that all fell to one count would stand out by it. There is no seed, which would give the draw away."""
    return np.random.default_rng().integers(ceiling // 2, ceiling, count, endpoint=True)


def _sample(itemsets: Int64s, lines: Int64s, most_lines: int) -> Int64s:
    """Some of the itemsets, the same each time, that together have at most so many lines."""
    order = np.random.default_rng(0).permutation(len(itemsets))
    return itemsets[np.sort(order[np.cumsum(lines[order]) <= most_lines])]


class _Choice(NamedTuple):
    lines: Int32s
    room: Int64s
    missing: Int32s


class _Search:
    """Some greedy choices, each of which learns from the last, and then annealing from the best of them."""

    def __init__(self, copies: Baskets, counts: Int64s, excess: Int64s, slack: Int64s, is_candidate: Flags) -> None:
        self._copies, self._copy_offsets = copies, offsets_of(counts)
        self._sensitive, self._room = len(excess), np.append(excess, slack)
        self._candidates = np.flatnonzero(is_candidate).astype(np.int32)
        self._uses = copies.holders(copies.item_counts(len(is_candidate)), is_candidate)
        itemset_of_copy = np.repeat(np.arange(len(counts), dtype=np.int32), counts)
        self._watch = (self._sensitive, itemset_of_copy, self._uses.offsets, self._uses.items)

    def best(self, line: int) -> _Choice:
        first = self._greedy(np.ones(len(self._room)))
        learned = min(in_parallel(lambda share: self._learned(first, share * line), _PATIENCES), key=self._harm)
        return min(in_parallel(lambda way: self._annealed(learned, *way), _ANNEALINGS), key=self._harm)

    def _learned(self, choice: _Choice, patience: float) -> _Choice:
        """Guard harder what the last round lost by less than `patience` baskets; less, what had room or no hope."""
        weights, best = np.ones(len(self._room)), choice
        for _ in range(min(_MOST_ROUNDS, _USES_IN_ALL_ROUNDS // len(self._uses.items))):
            if not self._harm(best)[0]:
                break
            hope = np.sqrt(patience / np.maximum(-choice.room, 1)).clip(0.3, 1.4)
            weights *= np.select([choice.room < 0, choice.room > 0], [hope, 0.8], 1)
            choice = self._greedy(weights)
            best = min(best, choice, key=self._harm)
        return best

    def _harm(self, choice: _Choice) -> tuple[int, int]:
        return int(np.count_nonzero(choice.room[self._sensitive :] < 0)), len(choice.lines)

    def _greedy(self, weights: Floats) -> _Choice:
        room, missing, chosen = self._room.copy(), np.zeros(len(self._copies), np.int32), self._candidates.copy()
        tolerance = min(_LEAST_TOLERANCE + len(self._uses.items) // _USES_PER_PERCENT, _MOST_TOLERANCE)
        count = compiled.hiding_removals.choose_greedily(
            *self._watch, room, missing, chosen, weights, self._candidates.copy(), np.zeros(len(chosen)), tolerance
        )
        return _Choice(chosen[:count], room, missing)

    def _annealed(self, start: _Choice, heat: int, softness: int) -> _Choice:
        if len(self._uses.items) > _MOST_STEPS:  # Too few of the lines would get a turn.
            return start
        room, missing = start.room.copy(), start.missing.copy()
        chosen = np.resize(start.lines, len(self._candidates) + 1)
        steps = min(_STEPS_PER_USE * len(self._uses.items), _MOST_STEPS)
        count = compiled.hiding_removals.anneal(
            *(*self._watch, room, missing, chosen, len(start.lines)),
            *(self._copy_offsets, self._copies.offsets, self._copies.items, steps, heat, softness),
        )
        return min(start, _Choice(chosen[:count], room, missing), key=self._harm)
