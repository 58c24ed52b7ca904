"""A kernel that finds given itemsets in baskets."""

from __future__ import annotations

import numpy as np

from darm_pg.native.arrays import Int32s, Int64s, Words
from darm_pg.native.kernels.common import bits_set, kernel, prefetch


@kernel
def find_copies(
    set_offsets: Int64s,
    set_items: Int32s,
    group_offsets: Int64s,
    grouped: Int32s,
    holder_offsets: Int64s,
    holders: Int32s,
    offsets: Int64s,
    items: Int32s,
    slot_of: Int32s,
    masks: Words,
    line_at: Int32s,
    cursors: Int64s,
    lines: Int32s,
    owners: Int64s,
    last_owners: Int64s,
) -> int:
    """Find each group's itemsets in the group's baskets, 64 at a time, advancing each one's cursor past its lines.

    `masks` says for each item's slot which of the 64 hold it, and `line_at` where. If `lines` is empty, only count.
    Given each basket's owner, in ascending order, a cursor counts the owners after the itemset's last one instead.
    """
    common = len(masks) - 1
    for group in range(len(group_offsets) - 1):
        for start in range(holder_offsets[group], holder_offsets[group + 1], 64):
            block = holders[start : min(start + 64, holder_offsets[group + 1])]
            for basket in block:
                prefetch(items, offsets[basket])
            for bit in range(len(block)):
                for line in range(offsets[block[bit]], offsets[block[bit] + 1]):
                    slot = slot_of[items[line]]
                    masks[slot] |= np.uint64(1) << np.uint64(bit)
                    line_at[64 * slot + bit] = line
            for itemset in grouped[group_offsets[group] : group_offsets[group + 1]]:
                own = set_items[set_offsets[itemset] : set_offsets[itemset + 1]]
                held = ~np.uint64(0)
                for item in own:
                    held &= masks[slot_of[item]]
                masks[common], at = held, cursors[itemset]
                if not len(owners):
                    cursors[itemset] += len(own) * bits_set(masks, common)
                while held and len(lines) + len(owners):
                    masks[common] = ~held & (held - np.uint64(1))
                    bit = bits_set(masks, common)
                    if len(owners):
                        cursors[itemset] += owners[block[bit]] != last_owners[itemset]
                        last_owners[itemset] = owners[block[bit]]
                    else:
                        for item in own:
                            lines[at] = line_at[64 * slot_of[item] + bit]
                            at += 1
                    held &= held - np.uint64(1)
            for basket in block:
                for item in items[offsets[basket] : offsets[basket + 1]]:
                    masks[slot_of[item]] = 0
    return 0
