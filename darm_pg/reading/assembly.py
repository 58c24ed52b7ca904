"""Nets weighted lines into whole baskets."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from darm_pg.mining.baskets import Baskets, inverse
from darm_pg.mining.counting import Inconsistent
from darm_pg.mining.netting import cancel, content_codes
from darm_pg.mining.values import Values
from darm_pg.models.settings import MAX_BASKETS
from darm_pg.native import compiled
from darm_pg.native.arrays import Flags, Int32s, Int64s, offsets_of
from darm_pg.reading.amounts import Amounts
from darm_pg.reading.catalogue import combined
from darm_pg.reading.heads import Keyed
from darm_pg.reading.rows import Rows


@dataclass(frozen=True)
class Terms:
    """What forming baskets takes besides the rows."""

    is_array: bool
    max_basket_size: int | None
    name_count: int
    segment_count: int
    lookups: tuple[Baskets, ...] = ()
    """For each value that a lookup goes by and then for NULL, its items. If they have changed, the old come first."""


class Tally(NamedTuple):
    """Some baskets, and what they add up to."""

    baskets: Baskets
    segment_baskets: Int64s
    values: Amounts | None


class _Lines(NamedTuple):
    runs: Baskets
    amounts: Amounts | None


class Assembly:
    """Rows that hold every line of each basket that they touch.

    An item is a segment and a name. Its code here is its place in `pairs`, which has segment × name_count + name.
    """

    def __init__(self, terms: Terms, keyed: Keyed) -> None:
        self._terms, rows = terms, keyed.lines
        self._before, self._after = rows.before.astype(np.int32), rows.after.astype(np.int32)
        states = [_looked_up(rows, lookup) for lookup in terms.lookups or [None]]
        self.pairs: Int64s = np.arange(terms.name_count)
        if rows.segments is not None:
            self.pairs, states = _paired(states, rows.segments, terms.name_count)
        self._old, self._new = states[0], states[-1]
        self._keys, key_count = keyed.keys, keyed.key_count
        if terms.is_array:
            self._keys, key_count = np.arange(len(rows.sizes), dtype=np.int32), len(rows.sizes)
        elif rows.segments is not None:
            self._keys, firsts = combined([self._keys, rows.segments])
            key_count = len(firsts)
        self._runs = Baskets.grouping(self._keys, key_count)
        self._segments = np.zeros(key_count, np.int32)
        if rows.segments is not None:
            self._segments[self._keys] = rows.segments

    def whole(self) -> Tally:
        """The baskets that the `after` weights give, with their items in no order."""
        baskets, copies = self._net(self._new, self._after)
        values = self._values(self._new, self._after, copies)
        return Tally(baskets if (copies == 1).all() else _repeated(baskets, copies), self._by_segment(copies), values)

    def changes(self) -> tuple[Baskets, Tally]:
        """The deleted baskets, and the inserted ones with the changes in the totals. A changed basket is in both."""
        before, after = self._before, self._after
        if self._terms.is_array:
            before, after = np.maximum(before - after, 0), np.maximum(after - before, 0)
        (old, old_copies), (new, new_copies) = self._net(self._old, before), self._net(self._new, after)
        values = None
        if (lost := self._values(self._old, -before, old_copies)) and (
            won := self._values(self._new, after, new_copies)
        ):
            values = Amounts(lost.digits + won.digits, won.lowest)
        segment_baskets = self._by_segment(new_copies - old_copies)
        for baskets in (old, new):
            baskets.sort()
        if self._terms.is_array:
            old, new = cancel(_repeated(old, old_copies), _repeated(new, new_copies))
        else:
            changed, both = np.ones(len(old), bool), (old_copies > 0) & (new_copies > 0)
            changed[both] = np.not_equal(*content_codes(old.take(both), new.take(both)))
            old, new = old.take((old_copies > 0) & changed), new.take((new_copies > 0) & changed)
        return old, Tally(new, segment_baskets, values)

    def _net(self, lines: _Lines, weights: Int32s) -> tuple[Baskets, Int32s]:
        """A basket for each key, or for each array, and how often it counts."""
        runs = self._runs
        sizes, items = np.empty(len(runs), np.int32), np.empty(len(lines.runs.items), np.int32)
        net = np.zeros(len(self.pairs) + 1, np.int64)
        written = compiled.baskets.net_lines(
            runs.offsets, runs.items, lines.runs.offsets, lines.runs.items, weights, net, sizes, items
        )
        if written < 0:
            raise Inconsistent
        exists: Int32s | Flags = weights if self._terms.is_array else sizes >= 0
        copies = (exists * (sizes <= (self._terms.max_basket_size or MAX_BASKETS))).astype(np.int32)
        return Baskets(offsets_of(np.maximum(sizes, 0)), items[:written]), copies

    def _by_segment(self, copies: Int32s) -> Int64s:
        return np.bincount(self._segments, copies, self._terms.segment_count).astype(np.int64)

    def _values(self, lines: _Lines, weights: Int32s, copies: Int32s) -> Amounts | None:
        if lines.amounts is None:
            return None
        line_weights = np.repeat((weights * (copies > 0)[self._keys]).astype(np.float64), lines.runs.sizes)
        sums = lines.amounts.summed(lines.runs.items + 1, len(self.pairs) + 1, line_weights)
        return Amounts(sums.digits[1:], sums.lowest)


def _repeated(baskets: Baskets, copies: Int32s) -> Baskets:
    return baskets.take(np.repeat(np.arange(len(baskets)), copies))


def _looked_up(rows: Rows, lookup: Baskets | None) -> _Lines:
    """A line becomes as many lines as its value has items, which may be none."""
    offsets = offsets_of(rows.sizes)
    if lookup is None:
        return _Lines(Baskets(offsets, rows.items), rows.amounts)
    found = lookup.take(np.where(rows.items < 0, len(lookup) - 1, rows.items))
    amounts = rows.amounts and rows.amounts.take(np.repeat(np.arange(len(found)), found.sizes))
    return _Lines(Baskets(found.offsets[offsets], found.items), amounts)


def _paired(states: list[_Lines], segments: Int32s, name_count: int) -> tuple[Int64s, list[_Lines]]:
    """The sorted pairs of a segment and a name that occur, and the lines in their codes."""
    names = np.concatenate([state.runs.items for state in states])
    pairs = np.concatenate([np.repeat(segments.astype(np.int64) * name_count, s.runs.sizes) for s in states]) + names
    values = Values.from_segments(np.arange(len(pairs) + 1), pairs)
    values.lengths[names < 0] = -1
    positions, firsts = values.factorize()
    order = np.argsort(pairs[firsts])
    codes = np.append(inverse(order, len(order)), np.int32(-1))[positions]
    own_codes = np.split(codes, [len(states[0].runs.items)])
    paired = [
        state._replace(runs=Baskets(state.runs.offsets, own)) for state, own in zip(states, own_codes, strict=False)
    ]
    return pairs[firsts[order]], paired
