"""Kernels that choose which lines, an item in a basket each, to remove.

A *watched* itemset is sensitive (those come first) or innocent. Each basket that holds it has a *copy* of it, made
of some lines. Its `room` is its count less the count that it is to fall to, or not to fall under: a sensitive
itemset is hidden at 0, and an innocent one is lost below 0.
"""

from __future__ import annotations

import math
from typing import NamedTuple

from darm_pg.native.arrays import Floats, Int32s, Int64s
from darm_pg.native.kernels.common import cast_int, helper, kernel, scrambled

# What a removal costs by itself, where the loss of an innocent itemset costs 1.
_FEE = 0.001
# An innocent itemset that is already lost keeps this share of its weight, since it may yet be saved.
_REGRET = 0.1


class _Watch(NamedTuple):
    sensitive: int
    itemset_of_copy: Int32s
    use_offsets: Int64s
    uses: Int32s
    """For each line, the copies that it is part of, in ascending order."""
    room: Int64s
    missing: Int32s
    """For each copy, how many of its lines have been removed."""


@helper
def _change(watch: _Watch, line: int, removal: int, softness: int = 0) -> float:
    """Remove a line (1) or put it back (-1); return what that costs.

    An innocent itemset that is d baskets short costs d / (d + softness): if that is not 0, a step to saving it pays.
    """
    lost = 0.0
    for copy in watch.uses[watch.use_offsets[line] : watch.use_offsets[line + 1]]:
        watch.missing[copy] += removal
        if watch.missing[copy] == (removal > 0):
            itemset = watch.itemset_of_copy[copy]
            watch.room[itemset] -= removal
            short = (removal < 0) - watch.room[itemset]
            if itemset >= watch.sensitive and short > 0:
                lost += softness / ((short + softness) * (short - 1 + softness)) if softness else short == 1
    return removal * (lost + _FEE)


@helper
def _price(watch: _Watch, weights: Floats, line: int) -> float:
    """The harm of removing a line for each sensitive copy that it destroys, or -1 if it destroys none that must go."""
    gain, harm = 0, _FEE
    for copy in watch.uses[watch.use_offsets[line] : watch.use_offsets[line + 1]]:
        itemset = watch.itemset_of_copy[copy]
        if itemset < watch.sensitive:
            gain += watch.missing[copy] == 0 and watch.room[itemset] > 0
        elif not gain:
            break
        elif watch.missing[copy] == 0:
            room = watch.room[itemset]
            harm += weights[itemset] * (1 / (1 + room) if room >= 0 else _REGRET)
    return harm / gain if gain else -1.0


@helper
def _put_back_needless(watch: _Watch, chosen: Int32s) -> int:
    kept = 0
    for line in chosen:
        for copy in watch.uses[watch.use_offsets[line] : watch.use_offsets[line + 1]]:
            itemset = watch.itemset_of_copy[copy]
            if itemset < watch.sensitive and watch.missing[copy] == 1 and watch.room[itemset] >= 0:
                chosen[kept] = line
                kept += 1
                break
        else:
            _change(watch, line, -1)
    return kept


@kernel
def choose_greedily(
    sensitive: int,
    itemset_of_copy: Int32s,
    use_offsets: Int64s,
    uses: Int32s,
    room: Int64s,
    missing: Int32s,
    chosen: Int32s,
    weights: Floats,
    queue: Int32s,
    prices: Floats,
    tolerance: int,
) -> int:
    """Remove the cheapest lines of the queue until every sensitive itemset is hidden; return how many are `chosen`.

    Each sweep takes those within `tolerance` percent of the cheapest. Unlike a heap, it reads memory in order.
    """
    watch = _Watch(sensitive, itemset_of_copy, use_offsets, uses, room, missing)
    waiting, count, offer = len(queue), 0, 0.0  # Prices start at zero, so the first sweep only sets them.
    while waiting:
        kept, cheapest = 0, math.inf
        for at in range(waiting):
            line, price = queue[at], prices[at]
            if price <= offer:
                price = _price(watch, weights, line)
            if price > offer:
                queue[kept], prices[kept], cheapest = line, price, min(cheapest, price)
                kept += 1
            elif price > 0:
                _change(watch, line, 1)
                chosen[count] = line
                count += 1
        waiting, offer = kept, cheapest * (1 + tolerance / 100)
    return _put_back_needless(watch, chosen[:count])


@kernel
def anneal(
    sensitive: int,
    itemset_of_copy: Int32s,
    use_offsets: Int64s,
    uses: Int32s,
    room: Int64s,
    missing: Int32s,
    chosen: Int32s,
    count: int,
    copy_offsets: Int64s,
    line_offsets: Int64s,
    lines: Int32s,
    steps: int,
    heat: int,
    softness: int,
) -> int:
    """Improve a choice: put a line back, hide again with random others, and keep that unless it is much worse."""
    watch = _Watch(sensitive, itemset_of_copy, use_offsets, uses, room, missing)
    step = 0
    while step < steps:
        at = scrambled(step := step + 1) % count
        back, end = chosen[at], count
        cost = _change(watch, back, -1, softness)
        step += use_offsets[back + 1] - use_offsets[back]
        for revived in uses[use_offsets[back] : use_offsets[back + 1]]:
            itemset = itemset_of_copy[revived]
            if itemset >= sensitive:
                break
            while room[itemset] > 0:
                copy = cast_int(revived)
                if scrambled(step := step + 1) & 1:  # Another basket, or else another item of the same one.
                    copies = copy_offsets[itemset + 1] - copy_offsets[itemset]
                    copy = copy_offsets[itemset] + scrambled(step := step + 1) % copies
                if missing[copy] == 0:
                    own = lines[line_offsets[copy] : line_offsets[copy + 1]]
                    chosen[end] = line = own[scrambled(step := step + 1) % len(own)]
                    cost += _change(watch, line, 1, softness)
                    end, step = end + 1, step + use_offsets[line + 1] - use_offsets[line]
        temperature = heat / 100 * max(0.0, 1 - step / steps) ** 2
        if cost <= temperature * math.log(2**32 / (1 + scrambled(step := step + 1))):
            count = end - 1
            chosen[at] = chosen[count]
        else:
            for line in chosen[count:end]:
                _change(watch, line, -1)
            _change(watch, back, 1)
    return _put_back_needless(watch, chosen[:count])
