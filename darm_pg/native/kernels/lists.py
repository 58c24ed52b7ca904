"""Kernels for results/leaders.py. An entry is one number, which sorts by falling count and then by name."""

from __future__ import annotations

from darm_pg.native.arrays import Int32s, Int64s
from darm_pg.native.kernels.common import cast_int, helper, kernel


@helper
def _entry(count: int, name_rank: int, tag: int) -> int:
    return -cast_int(count) << 32 | cast_int(name_rank) << 1 | tag


@helper
def _insert(entries: Int64s, length: int, entry: int) -> int:
    """Into the first `length` entries, which are in order. If they fill the array, the last one falls out."""
    if length == len(entries):
        if entry > entries[length - 1]:
            return length
        length -= 1
    place = length
    while place and entries[place - 1] > entry:
        entries[place] = entries[place - 1]
        place -= 1
    entries[place] = entry
    return length + 1


@kernel
def merge(
    offsets: Int64s,
    members: Int32s,
    counts: Int32s,
    changed_offsets: Int64s,
    changed_members: Int32s,
    changed_counts: Int32s,
    name_ranks: Int32s,
    in_name_order: Int32s,
    changed_in: Int32s,
    entries: Int64s,
    cutoffs: Int32s,
    new_offsets: Int64s,
    new_members: Int32s,
    new_counts: Int32s,
) -> int:
    """`entries` has room for one more than a list may keep. `changed_in` is zeros, by member."""
    for row in range(len(cutoffs)):
        length = 0
        for at in range(changed_offsets[row], changed_offsets[row + 1]):
            changed_in[changed_members[at]] = row + 1
        for at in range(offsets[row], offsets[row + 1]):
            if changed_in[members[at]] != row + 1:
                length = _insert(entries, length, _entry(counts[at], name_ranks[members[at]], 0))
        for at in range(changed_offsets[row], changed_offsets[row + 1]):
            if changed_counts[at] > 0:
                # A member that was left out may come before this one.
                is_in_doubt = 1 if changed_counts[at] <= cutoffs[row] else 0
                entry = _entry(changed_counts[at], name_ranks[changed_members[at]], is_in_doubt)
                length = _insert(entries, length, entry)

        kept = length
        while kept and entries[kept - 1] & 1:
            kept -= 1
        kept = min(kept, len(entries) - 1)
        if kept < length:
            cutoffs[row] = max(cutoffs[row], -(entries[kept] >> 32))
        start = new_offsets[row]
        for place in range(kept):
            new_members[start + place] = in_name_order[(entries[place] & 0xFFFFFFFF) >> 1]
            new_counts[start + place] = -(entries[place] >> 32)
        new_offsets[row + 1] = start + kept
    return 0


@kernel
def order_by_weight(offsets: Int64s, weights: Int32s, name_ranks: Int32s, order: Int64s) -> int:
    """For each list, its entries' positions by falling weight and then by name."""
    for row in range(len(offsets) - 1):
        for at in range(offsets[row], offsets[row + 1]):
            place, entry = at, _entry(weights[at], name_ranks[at], 0)
            while place > offsets[row] and _entry(weights[order[place - 1]], name_ranks[order[place - 1]], 0) > entry:
                order[place] = order[place - 1]
                place -= 1
            order[place] = at
    return 0
