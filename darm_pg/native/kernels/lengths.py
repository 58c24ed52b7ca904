"""Looks for one frequent itemset of a given length, depth first, without listing the shorter ones."""

from __future__ import annotations

from darm_pg.native.arrays import Int32s, Int64s
from darm_pg.native.kernels.common import helper, kernel, sort


@helper
def _extensions(
    offsets: Int64s, items: Int32s, tids: Int32s, last: int, need: int, floor: int, tally: Int32s, found: Int32s
) -> tuple[int, int, int, int]:
    """List the items before `last` that `floor` of the baskets hold, among baskets with `need` such items.

    Those baskets move to the front of `tids`. Returns how many there are, how many items were found,
    the position of the last item that all of the baskets hold (or -1), and the work done.
    """
    kept = seen = work = 0
    for i in range(len(tids)):
        basket = items[offsets[tids[i]] : offsets[tids[i] + 1]]
        work += 8
        if len(basket) < need or basket[need - 1] >= last:
            continue
        tids[kept], tids[i] = tids[i], tids[kept]
        kept += 1
        for item in basket:
            if item >= last:
                break
            found[seen] = item
            seen += tally[item] == 0
            tally[item] += 1
            work += 1
    size, everywhere = 0, -1
    for item in found[:seen]:
        if tally[item] == kept:
            everywhere = max(everywhere, item)
        found[size] = item
        size += tally[item] >= floor
        tally[item] = 0
    sort(found[:size])
    position = size - 1
    while position >= 0 and found[position] > everywhere:
        position -= 1
    return kept, size, position, work + seen + 8 * size


@helper
def _holders_first(offsets: Int64s, items: Int32s, tids: Int32s, wanted: int) -> int:
    kept = 0
    for i in range(len(tids)):
        low, high = offsets[tids[i]], offsets[tids[i] + 1] - 1
        while low < high:
            middle = (low + high) >> 1
            if items[middle] < wanted:
                low = middle + 1
            else:
                high = middle
        if items[low] == wanted:
            tids[kept], tids[i] = tids[i], tids[kept]
            kept += 1
    return kept


@kernel
def probe(
    offsets: Int64s,
    items: Int32s,
    holder_offsets: Int64s,
    holders: Int32s,
    homes: Int32s,
    floor: int,
    length: int,
    effort: int,
    tally: Int32s,
    stack: Int32s,
    size: Int64s,
    cursor: Int64s,
    end: Int64s,
) -> int:
    """The length of a frequent itemset of at least `length` >= 2 items; 0 if there is none; -1 if unsure.

    Tries the `homes` in turn. At each depth, the first size[depth] of a home's holders hold the items chosen
    so far, and stack[cursor[depth]:end[depth]] are the items still to try. Reorders each item's holders.
    """
    end[0] = 0
    for home in homes:
        tids = holders[holder_offsets[home] : holder_offsets[home + 1]]
        depth, last, held = 1, home, len(tids)
        while held >= floor:
            start, need = end[depth - 1], length - depth
            if effort < 0 or start + len(tally) >= len(stack):
                return -1
            kept, found, everywhere, work = _extensions(
                offsets, items, tids[:held], last, need, floor, tally, stack[start:]
            )
            if found >= need and (kept == floor or need == 1):
                return depth + found if kept == floor else length
            # An itemset that ends before an item which all these baskets hold is outdone by adding that item.
            size[depth], cursor[depth], end[depth] = kept, start + max(need - 1, everywhere), start + found
            while depth and cursor[depth] >= end[depth]:
                depth -= 1
            effort -= work
            if not depth:
                break
            last = stack[cursor[depth]]
            cursor[depth] += 1
            held = _holders_first(offsets, items, tids[: size[depth]], last)
            effort -= 12 * size[depth]
            depth += 1
    return 0
