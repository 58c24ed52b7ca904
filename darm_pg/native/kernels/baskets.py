"""Kernels on baskets: basket i holds items[offsets[i]:offsets[i + 1]]."""

from __future__ import annotations

from darm_pg.native.arrays import Bytes, Int32s, Int64s
from darm_pg.native.kernels.common import kernel, sort, unsigned


@kernel
def tally(codes: Int32s, counts: Int64s) -> int:
    for code in codes:
        counts[code] += 1
    return 0


@kernel
def look_up(codes: Int32s, mapping: Int32s, mapped: Int32s) -> int:
    for i in range(len(codes)):
        mapped[i] = mapping[codes[i]]
    return 0


@kernel
def recode(offsets: Int64s, items: Int32s, mapping: Int32s) -> int:
    """Replace each item by its entry in `mapping`, unless that is empty, and sort each basket, in place."""
    for basket in range(len(offsets) - 1):
        held = items[offsets[basket] : offsets[basket + 1]]
        for i in range(len(held) if len(mapping) else 0):
            held[i] = mapping[held[i]]
        sort(held)
    return 0


@kernel
def list_holders(offsets: Int64s, items: Int32s, start: int, stop: int, cursors: Int64s, holders: Int32s) -> int:
    """Write each basket's number at the cursor of each of its items; a cursor of -1 skips the item."""
    for basket in range(start, stop):
        for item in items[offsets[basket] : offsets[basket + 1]]:
            at = cursors[item]
            if at >= 0:
                holders[at] = basket
                cursors[item] = at + 1
    return 0


@kernel
def net_lines(
    run_offsets: Int64s,
    runs: Int32s,
    line_offsets: Int64s,
    lines: Int32s,
    weights: Int32s,
    net: Int64s,
    sizes: Int32s,
    items: Int32s,
) -> int:
    """Form baskets from weighted runs of lines; basket i has runs[run_offsets[i]:run_offsets[i + 1]].

    A basket holds the items whose weights sum to more than zero. A line of -1 has no item, and only
    makes its basket exist. `sizes` gets -1 for a basket without lines. Returns the number of items
    written, or -1 if more lines were taken away than there were.
    """
    written = 0
    for basket in range(len(run_offsets) - 1):
        own_runs = runs[run_offsets[basket] : run_offsets[basket + 1]]
        for run in own_runs:
            for line in lines[line_offsets[run] : line_offsets[run + 1]]:
                net[line + 1] += weights[run]
        first, exists = written, False
        for run in own_runs:
            for line in lines[line_offsets[run] : line_offsets[run + 1]]:
                if net[line + 1] < 0:
                    return -1
                if net[line + 1] > 0:
                    net[line + 1], exists = 0, True
                    if line >= 0:
                        items[written] = line
                        written += 1
        sizes[basket] = written - first if exists else -1
    return written


@kernel
def take(offsets: Int64s, items: Int32s, chosen: Int64s, taken: Int32s) -> int:
    written = 0
    for basket in chosen:
        for item in items[offsets[basket] : offsets[basket + 1]]:
            taken[written] = item
            written += 1
    return written


@kernel
def up_to_last(offsets: Int64s, items: Int32s, wanted: Bytes, positions: Int64s, ends: Int64s, taken: Int32s) -> int:
    """Take the baskets that hold a wanted item, as far as the last one; return how many.

    The last entry of `wanted` stands for all further items.
    """
    found = written = basket = 0
    for at in range(len(items)):
        if wanted[unsigned(min(items[at], len(wanted) - 1))]:
            while offsets[basket + 1] <= at:
                basket += 1
            if not found or positions[found - 1] != basket:
                positions[found], ends[found + 1] = basket, written
                found += 1
            for item in items[offsets[basket] + written - ends[found - 1] : at + 1]:
                taken[written] = item
                written += 1
            ends[found] = written
    return found


@kernel
def spell_out(home: Int32s, depth: Int32s, item: Int32s, path: Int32s, items: Int32s) -> int:
    """List the items of each node of a forest in pre-order."""
    written = 0
    for node in range(len(home)):
        path[0], path[depth[node]] = home[node], item[node]
        target = items[written:]
        if depth[node] < 16 <= len(target):  # A fixed length needs no loop. Later nodes overwrite the excess.
            for level in range(16):
                target[level] = path[level]
        else:
            for level in range(depth[node] + 1):
                target[level] = path[level]
        written += depth[node] + 1
    return written


@kernel
def spell_out_some(
    nodes: Int64s, home_items: Int32s, home: Int32s, depth: Int32s, item: Int32s, path: Int32s, items: Int32s
) -> int:
    """Like `spell_out` for some ascending nodes, with each home replaced by its entry in `home_items`."""
    written, previous = 0, -1
    for node in nodes:
        path[0], level, at = home_items[home[node]], depth[node], node
        while level and at > previous:  # Any earlier ancestors are still on the path.
            if depth[at] == level:
                path[level] = item[at]
                level -= 1
            at -= 1
        for level in range(depth[node] + 1):
            items[written + level] = path[level]
        written, previous = written + depth[node] + 1, node
    return written


@kernel
def weigh_prefixes(offsets: Int64s, items: Int32s, weights: Int64s) -> int:
    for basket in range(len(offsets) - 1):
        held = items[offsets[basket] : offsets[basket + 1]]
        for i in range(len(held)):
            weights[held[i]] += i + 1
    return 0


@kernel
def project(offsets: Int64s, items: Int32s, start: int, stop: int, sizes: Int32s, projected: Int32s) -> int:
    """Cut sorted baskets off before `stop`, and keep those that still reach `start`; return how many."""
    kept = written = 0
    for basket in range(len(offsets) - 1):
        held, target = items[offsets[basket] : offsets[basket + 1]], projected[written:]
        size = reaching = 0
        for i in range(len(held)):
            target[i] = held[i]
            size += held[i] < stop
            reaching += start <= held[i] < stop
        sizes[kept] = size
        kept += reaching > 0
        written += size if reaching else 0
    return kept
