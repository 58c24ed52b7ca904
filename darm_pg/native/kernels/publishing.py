"""Kernels that look itemsets up, split them into rules, and write rows in COPY's binary form."""

from __future__ import annotations

from darm_pg.native.arrays import Bytes, Int32s, Int64s
from darm_pg.native.kernels.common import cast_int, helper, kernel, scrambled


@helper
def _slot_of(offsets: Int64s, items: Int32s, table: Int32s, wanted: Int32s) -> int:
    """Where the table has this itemset's position, or the empty slot where it would."""
    code = 0
    for item in wanted:
        code = scrambled(code << 31 | cast_int(item))
    slot = code & len(table) - 1
    while table[slot] >= 0:
        start, same = offsets[table[slot]], 0
        if offsets[table[slot] + 1] - start == len(wanted):
            while same < len(wanted) and items[start + same] == wanted[same]:
                same += 1
            if same == len(wanted):
                break
        slot = slot + 1 & len(table) - 1
    return slot


@kernel
def index_family(offsets: Int64s, items: Int32s, table: Int32s) -> int:
    for itemset in range(len(offsets) - 1):
        table[_slot_of(offsets, items, table, items[offsets[itemset] : offsets[itemset + 1]])] = itemset
    return 0


@kernel
def find_all(
    offsets: Int64s, items: Int32s, table: Int32s, wanted_offsets: Int64s, wanted_items: Int32s, found: Int32s
) -> int:
    for wanted in range(len(wanted_offsets) - 1):
        held = wanted_items[wanted_offsets[wanted] : wanted_offsets[wanted + 1]]
        found[wanted] = table[_slot_of(offsets, items, table, held)]
    return 0


@kernel
def spell_sides(offsets: Int64s, items: Int32s, max_consequent: int, side_offsets: Int64s, side_items: Int32s) -> int:
    sides = written = 0
    for itemset in range(len(offsets) - 1):
        held = items[offsets[itemset] : offsets[itemset + 1]]
        for width in range(1, max(1, min(max_consequent, len(held) - 1)) + 1):
            chosen = (1 << width) - 1
            while chosen < 1 << len(held):
                for is_consequent in range(2):
                    for i in range(len(held)):
                        if chosen >> i & 1 == is_consequent:
                            side_items[written] = held[i]
                            written += 1
                    sides += 1
                    side_offsets[sides] = written
                # The next larger number with as many bits set.
                lowest = chosen & -chosen
                chosen = (((chosen + lowest) ^ chosen) >> 2) // lowest | (chosen + lowest)
    return 0


@kernel
def list_page_items(
    ends: Int64s, members: Int32s, seen_at: Int32s, item_ends: Int64s, items: Int32s, positions: Int32s
) -> int:
    """List each page's distinct items, and give each member its position there, from 1. `seen_at` starts as zeros."""
    listed = 0
    for page in range(len(ends) - 1):
        for member in range(ends[page], ends[page + 1]):
            item = members[member]
            if seen_at[item] <= item_ends[page]:
                items[listed] = item
                listed += 1
                seen_at[item] = listed
            positions[member] = seen_at[item] - item_ends[page]
        item_ends[page + 1] = listed
    return 0


@kernel
def find_above(
    pages: Int64s, rows: Int64s, bases: Int64s, offsets: Int64s, sides: Int32s, is_wanted: Int32s, found: Int64s
) -> int:
    """List the places on these pages of 64 that have a split with a wanted antecedent; return how many."""
    count = 0
    for page in range(len(pages)):
        for slot in range(64):
            itemset = rows[page] * 64 + slot
            for side in range(offsets[itemset], offsets[itemset + 1], 2):
                if is_wanted[bases[page] + sides[side]]:
                    found[count] = pages[page] * 64 + slot
                    count += 1
                    break
    return count


@kernel
def judge_splits(
    places: Int64s,
    bases: Int64s,
    offsets: Int64s,
    sides: Int32s,
    before: Int32s,
    lines_before: Int32s,
    after: Int32s,
    lines_after: Int32s,
    numerator: int,
    denominator: int,
    low: Int32s,
    high: Int32s,
    verdicts: Bytes,
) -> int:
    """A verdict is 1 if the split was a rule, plus 2 if it is one now."""
    for itemset in range(len(places)):
        z_before, z = cast_int(before[places[itemset]]), cast_int(after[places[itemset]])
        limit_before, limit = (
            _largest_antecedent(z_before, numerator, denominator),
            _largest_antecedent(z, numerator, denominator),
        )
        for split in range(offsets[itemset] // 2, offsets[itemset + 1] // 2):
            verdicts[split] = 0
            if not sides[2 * split]:
                continue
            antecedent = bases[itemset] + sides[2 * split]
            if z_before and z_before >= lines_before[itemset] and before[antecedent] <= limit_before:
                verdicts[split] = 1
            if not z:
                continue
            # A range is narrowed by a quarter more than it must be, so that this happens seldom.
            x = cast_int(after[antecedent])
            if x <= limit:
                verdicts[split] += 2 * (z >= lines_after[itemset])
                if high[antecedent] > limit:
                    high[antecedent] = limit - (limit - x) // 4
            elif low[antecedent] <= limit:
                low[antecedent] = limit + 1 + (x - limit - 1) // 4
    return 0


@helper
def _largest_antecedent(count: int, numerator: int, denominator: int) -> int:
    """The confidence test: a rule with this count passes while its antecedent's count is at most this."""
    return count * denominator // numerator if numerator else 1 << 31


@helper
def _put(buffer: Bytes, at: int, value: int) -> int:
    field = buffer[at:]
    for byte in range(4):
        field[byte] = value >> (24 - 8 * byte) & 255
    return at + 4


@kernel
def put_arrays(
    buffer: Bytes,
    cursors: Int64s,
    element_type: int,
    offsets: Int64s,
    elements: Int32s,
    data: Bytes,
    starts: Int64s,
    lengths: Int32s,
) -> int:
    """Append an array field to each row. Its elements are positions among values that are encoded already."""
    for row in range(len(cursors)):
        at = cursors[row] + 4
        for header in (1, 0, element_type, offsets[row + 1] - offsets[row], 1):
            at = _put(buffer, at, header)
        for element in elements[offsets[row] : offsets[row + 1]]:
            for byte in data[starts[element] : starts[element] + lengths[element]]:
                buffer[at] = byte
                at += 1
        _put(buffer, cursors[row], at - cursors[row] - 4)
        cursors[row] = at
    return 0
