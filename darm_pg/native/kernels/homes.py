"""Mining and counting, one home at a time.

Baskets hold ranks in ascending order. For a home, only the baskets that hold it matter, and of those
only the items before it, its partners. Each partner worth keeping gets a slot and a bitmap over those
baskets. A home's itemsets form a tree, listed in pre-order: a node at depth d adds one partner to its
parent and has d + 1 items, and its children add the partners of its earlier siblings.
"""

from __future__ import annotations

import numpy as np

from darm_pg.native.arrays import Int32s, Int64s, Words
from darm_pg.native.kernels.common import bits_set, cast_int, helper, kernel, prefetch, sort, unsigned

# Reaching depth d takes 2^d nodes, so no tree comes near this.
LEVELS = 64
# What `mine_homes` reports through `outcome`.
NEED_WORDS, NEED_NODES, REQUIRED = 0, 1, 2


@helper
def _basket_start(offsets: Int64s, items: Int32s, holders: Int32s, i: int) -> int:
    if i + 48 < len(holders):
        prefetch(offsets, holders[i + 48])
        prefetch(items, offsets[holders[i + 24]])
        prefetch(items, offsets[holders[i + 24]] + 8)
    return cast_int(offsets[holders[i]])


@helper
def _tally_partners(offsets: Int64s, items: Int32s, holders: Int32s, home: int, tally: Int32s, seen: Int32s) -> int:
    """Count the home's partners and list them in `seen`; return how many there are."""
    seen_count, list_later = 0, len(tally) < 8 * len(holders)
    for i in range(len(holders)):
        for item in items[_basket_start(offsets, items, holders, i) :]:
            if item == home:
                break
            if not list_later:
                seen[seen_count] = item
                seen_count += tally[unsigned(item)] == 0
            tally[unsigned(item)] += 1
    for item in range(len(tally) if list_later else 0):
        seen[seen_count] = item
        seen_count += tally[item] != 0
    return seen_count


@helper
def _fill_bitmaps(
    offsets: Int64s,
    items: Int32s,
    holders: Int32s,
    home: int,
    slot_of: Int32s,
    slots: int,
    found: Int32s,
    bitmaps: Words,
    pairs: Int32s,
) -> int:
    """Set each slot's bits, and count pairs of slots unless `pairs` is empty; return the words used."""
    stride, column = (len(holders) + 63) // 64, 0
    bitmaps[: slots * stride] = 0
    pairs[:] = 0
    for i in range(len(holders)):
        size = 0
        for item in items[_basket_start(offsets, items, holders, i) :]:
            if item == home:
                break
            slot = slot_of[unsigned(item)]
            found[unsigned(size)] = slot
            size += slot >= 0
        if size < 2:
            continue  # The tally has already said all that this basket can.
        word, bit = column >> 6, np.uint64(1) << np.uint64(column & 63)
        column += 1
        for j in range(size):
            bitmaps[found[j] * stride + word] |= bit
            if len(pairs):
                row = pairs[found[j] * slots :]
                for k in range(j):
                    row[unsigned(found[k])] += 1
    return (column + 63) // 64


@helper
def _intersect(bitmaps: Words, stride: int, words: int, first: int, second: int, target: int) -> int:
    left, right, both = bitmaps[first * stride :], bitmaps[second * stride :], bitmaps[target * stride :]
    count = 0
    for word in range(words):
        both[word] = left[word] & right[word]
        count += bits_set(both, word)
    return count


@helper
def _grow_tree(
    partners: Int32s,
    tally: Int32s,
    bitmaps: Words,
    stride: int,
    words: int,
    pairs: Int32s,
    floor: int,
    max_depth: int,
    scratch: Int32s,
    nodes: Int32s,
) -> tuple[int, int]:
    """Write (depth, item, count) down to `floor`; return how many, -1 if too many, and the bound."""
    slots, size, bound = len(partners), 0, 0
    sibling_count, tried, siblings = scratch[:LEVELS], scratch[LEVELS:], scratch[2 * LEVELS :]
    # At depth 0 the candidates are all partners; deeper, the open node's earlier siblings.
    depth, first = 0, 0
    sibling_count[0], tried[0], sibling_count[1] = slots + 1, 0, 0
    while depth >= 0:
        if tried[depth] >= sibling_count[depth] - 1:
            depth -= 1
            continue
        slot = siblings[depth * slots + tried[depth]] if depth else tried[0]
        tried[depth] += 1
        if depth == 0:
            count, first = tally[partners[slot]], slot
        elif depth == 1 and len(pairs) and pairs[first * slots + slot] < floor:
            count = pairs[first * slots + slot]
        else:
            parent = first if depth == 1 else slots + depth
            count = _intersect(bitmaps, stride, words, parent, slot, slots + depth + 1)
        if count < floor:
            bound = max(bound, count)
            continue
        if size + 3 > len(nodes):
            return -1, 0
        nodes[size], nodes[size + 1], nodes[size + 2] = depth + 1, partners[slot], count
        size += 3
        siblings[(depth + 1) * slots + sibling_count[depth + 1]] = slot
        sibling_count[depth + 1] += 1
        if depth + 1 < max_depth:
            depth += 1
            tried[depth], sibling_count[depth + 1] = 0, 0
    return size // 3, bound


@kernel
def mine_homes(
    offsets: Int64s,
    items: Int32s,
    holder_offsets: Int64s,
    all_holders: Int32s,
    homes: Int32s,
    all_floors: Int64s,
    growth: Int64s,
    slack: int,
    max_depth: int,
    limit: int,
    tally: Int32s,
    slot_of: Int32s,
    seen: Int32s,
    partners: Int32s,
    scratch: Int32s,
    pair_space: Int32s,
    bitmaps: Words,
    nodes: Int32s,
    sizes: Int32s,
    bounds: Int32s,
    outcome: Int64s,
) -> int:
    """Mine homes in turn; return how many were finished before space ran out or `limit` was passed.

    Each home has as many ascending floors as `growth` has entries. The last is required, and
    outcome[REQUIRED] sums the itemsets that reach it.
    A home goes down to the lowest floor at which it has at most growth × as many, plus slack.
    """
    written = 0
    outcome[:] = 0
    for index in range(len(homes)):
        home, floors = homes[index], all_floors[index * len(growth) :][: len(growth)]
        holders = all_holders[holder_offsets[home] : holder_offsets[home + 1]]
        seen_count = _tally_partners(offsets, items, holders, home, tally, seen)
        slots = mass = pair_bound = 0
        for item in seen[:seen_count]:
            if tally[item] >= floors[0]:
                partners[slots] = item
                slots, mass = slots + 1, mass + tally[item]
            else:
                pair_bound = max(pair_bound, tally[item])
        kept, stride, words, pairs = partners[:slots], (len(holders) + 63) // 64, 0, pair_space[:0]
        sort(kept)
        if slots > 1 and max_depth > 1:
            if (slots + LEVELS) * stride > len(bitmaps):
                outcome[NEED_WORDS] = (slots + LEVELS) * stride
            else:
                # On sparse data, counting the pairs in each basket beats intersecting every two bitmaps.
                sparse = 4.0 * mass * mass / len(holders) < 1.0 * slots * slots * (stride + 16)
                pairs = pair_space[: slots * slots if sparse and slots * slots <= len(pair_space) else 0]
                for slot in range(slots):
                    slot_of[kept[slot]] = slot
                words = _fill_bitmaps(offsets, items, holders, home, slot_of, slots, scratch, bitmaps, pairs)

        size, bound, required = -1, 0, 0
        attempt, free = -1, (len(nodes) - written) // 3
        while size < 0 and not outcome[NEED_WORDS]:
            # First the required floor, to learn the budget; then the others, lowest first.
            allowed = limit - outcome[REQUIRED] if attempt < 0 else growth[attempt] * required + slack
            space = nodes[written : written + 3 * min(allowed, free)]
            size, bound = _grow_tree(
                kept, tally, bitmaps, stride, words, pairs, floors[attempt], max_depth, scratch, space
            )
            if size < 0 and free < allowed:
                outcome[NEED_NODES] = 1
                break
            if attempt < 0:
                if size < 0:
                    outcome[REQUIRED] = limit + 1
                    break
                required, size = size, size if floors[0] == floors[-1] else -1
            attempt += 1
            while attempt + 1 < len(floors) and floors[attempt] == floors[attempt + 1]:
                attempt += 1

        for item in seen[:seen_count]:
            tally[item], slot_of[item] = 0, -1
        if size < 0:
            return index
        sizes[index], bounds[index] = size, max(bound, pair_bound)
        written += 3 * size
        outcome[REQUIRED] += required
    return len(homes)


@helper
def _count_tree(
    depth_of: Int32s,
    item_of: Int32s,
    tally: Int32s,
    slot_of: Int32s,
    slots: int,
    bitmaps: Words,
    stride: int,
    words: int,
    probe_depth: int,
    untracked: int,
    scratch: Int32s,
    counts: Int32s,
) -> int:
    """Count each node; return the largest count of a missing child of a node above `probe_depth`."""
    sibling_count, open_count, siblings = scratch[:LEVELS], scratch[LEVELS:], scratch[2 * LEVELS :]
    depth = first = sibling_count[1] = 0
    for node in range(len(depth_of) + 1):
        next_depth = depth_of[node] if node < len(depth_of) else 1
        while depth >= next_depth:
            if depth < probe_depth and open_count[depth] > untracked:
                child, row = 0, first if depth == 1 else slots + depth
                for slot in siblings[depth * slots :][: sibling_count[depth] - 1]:
                    if child < sibling_count[depth + 1] and siblings[(depth + 1) * slots + child] == slot:
                        child += 1
                    else:
                        untracked = max(untracked, _intersect(bitmaps, stride, words, row, slot, slots))
            depth -= 1
        if node == len(depth_of):
            break
        depth, item = next_depth, item_of[node]
        slot, count = (cast_int(slot_of[item]), cast_int(tally[item])) if item >= 0 else (-1, 0)
        if depth == 1:
            first = slot
        elif count and open_count[depth - 1]:
            parent = first if depth == 2 else slots + depth - 1
            count = _intersect(bitmaps, stride, words, parent, slot, slots + depth)
        else:
            count = 0
        counts[node], open_count[depth], sibling_count[depth + 1] = count, count, 0
        if count:  # Nothing that adds this partner here can occur, so it need not be probed.
            siblings[depth * slots + sibling_count[depth]] = slot
            sibling_count[depth] += 1
    return untracked


@helper
def _mark_partners(
    offsets: Int64s, items: Int32s, holders: Int32s, home: int, partners: Int32s, tally: Int32s, bitmaps: Words
) -> None:
    """The partners' bitmaps and tallies in one pass, where no other item's tally is wanted.

    The end of `bitmaps` has a word for each item, which gathers 64 baskets without a look-up or a branch.
    """
    stride, marks = (len(holders) + 63) // 64, bitmaps[len(bitmaps) - len(tally) :]
    for word in range(stride):
        for item in partners:
            marks[np.uint32(item)] = 0
        for i in range(64 * word, min(64 * word + 64, len(holders))):
            bit = np.uint64(1) << np.uint64(i & 63)
            for item in items[_basket_start(offsets, items, holders, i) :]:
                if item == home:
                    break
                marks[np.uint32(item)] |= bit
        for slot in range(len(partners)):
            bitmaps[slot * stride + word] = marks[partners[slot]]
            tally[partners[slot]] += bits_set(marks, partners[slot])


@kernel
def count_homes(
    offsets: Int64s,
    items: Int32s,
    holder_offsets: Int64s,
    all_holders: Int32s,
    homes: Int32s,
    first_basket: Int64s,
    node_offsets: Int64s,
    depth_of: Int32s,
    item_of: Int32s,
    probe_depth: int,
    tally: Int32s,
    slot_of: Int32s,
    seen: Int32s,
    scratch: Int32s,
    bitmaps: Words,
    counts: Int32s,
    untracked: Int32s,
) -> int:
    """Count the homes' trees in the baskets, and for each home its most common untracked itemset.

    Itemsets deeper than `probe_depth` do not count as untracked. A node's item is -1 if no basket has it.
    """
    for home in homes:
        holders = all_holders[holder_offsets[home] : holder_offsets[home + 1]]
        while len(holders) and holders[0] < first_basket[home]:
            holders = holders[1:]
        start, end = node_offsets[home], node_offsets[home + 1]
        seen_count = _tally_partners(offsets, items, holders, home, tally, seen) if probe_depth else 0
        slots = largest = words = 0
        for node in range(start, end):
            if depth_of[node] == 1 and item_of[node] >= 0 and (tally[item_of[node]] or not probe_depth):
                slot_of[item_of[node]] = slots
                if not probe_depth:
                    seen[slots] = item_of[node]
                slots += 1
        if not probe_depth:
            seen_count, words = slots, (len(holders) + 63) // 64
            _mark_partners(offsets, items, holders, home, seen[:slots], tally, bitmaps)
        else:
            for item in seen[:seen_count]:
                if slot_of[item] < 0:
                    largest = max(largest, tally[item])
            if slots > 1:
                words = _fill_bitmaps(offsets, items, holders, home, slot_of, slots, scratch, bitmaps, seen[:0])
        untracked[home] = _count_tree(
            depth_of[start:end],
            item_of[start:end],
            tally,
            slot_of,
            slots,
            bitmaps,
            (len(holders) + 63) // 64,
            words,
            probe_depth,
            largest,
            scratch,
            counts[start:end],
        )
        for item in seen[:seen_count]:
            tally[item], slot_of[item] = 0, -1
    return 0
