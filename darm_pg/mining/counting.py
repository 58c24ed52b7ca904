"""DARM's step: count the tracked itemsets in the changed baskets alone, then subtract and add."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from darm_pg.mining.baskets import Baskets
from darm_pg.mining.tracked import LEVELS, Forest, Tracked, home_scratch, max_depth, tree_scratch
from darm_pg.native import compiled
from darm_pg.native.arrays import Int32s, Int64s, even_ranges, offsets_of
from darm_pg.native.threads import in_parallel, parts_for


class Inconsistent(Exception):
    """More was taken away than there was, so some change escaped capture."""


@dataclass(frozen=True)
class Counts:
    items: Int64s
    nodes: Int32s
    untracked: Int32s
    """For each home, the largest count of an itemset that the forest lacks."""


def count(forest: Forest, baskets: Baskets, item_count: int, probe_length: int | None = 1) -> Counts:
    """Count a forest in sorted baskets, looking for untracked itemsets of up to `probe_length` items."""
    item_counts = baskets.item_counts(item_count)
    counts = Counts(item_counts, np.zeros(len(forest), np.int32), np.zeros(item_count, np.int32))
    node_offsets = offsets_of(np.bincount(forest.home, minlength=item_count))
    partners = np.bincount(forest.home[forest.depth == 1], minlength=item_count)
    wanted = (item_counts > 0) & ((partners > 0) | (probe_length != 1))
    holders = baskets.holders(item_counts, wanted)
    words = (partners + LEVELS) * ((item_counts + 63) // 64)

    def count_range(bounds: tuple[int, int]) -> None:
        part = slice(*bounds)
        homes = (np.flatnonzero(wanted[part]) + part.start).astype(np.int32)
        compiled.homes.count_homes(
            baskets.offsets,
            baskets.items,
            holders.offsets,
            holders.items,
            homes,
            node_offsets,
            forest.depth,
            forest.item,
            max_depth(probe_length),
            *home_scratch(item_count),
            tree_scratch(partners[part].max()),
            np.empty(words[part].max() + item_count, np.uint64),
            counts.nodes,
            counts.untracked,
        )

    work = holders.offsets + node_offsets
    in_parallel(count_range, even_ranges(work, parts_for(work[-1], per_core=4)) if len(holders.items) else [])
    return counts


def apply_changes(
    tracked: Tracked, deleted: Baskets, inserted: Baskets, max_length: int | None
) -> tuple[Tracked, Counts]:
    """The counts and bounds after the changes, and the counts in the decrement."""
    item_count = len(tracked.item_counts)
    lost = count(tracked.forest, deleted, item_count)
    gained = count(tracked.forest, inserted, item_count, max_length)
    baskets = tracked.baskets - len(deleted) + len(inserted)
    item_counts = tracked.item_counts - lost.items + gained.items
    forest = replace(tracked.forest, count=tracked.forest.count - lost.nodes + gained.nodes)
    ceiling = np.minimum(item_counts[forest.home], item_counts[forest.item])
    if (
        item_counts.min(initial=0) < 0
        or item_counts.max(initial=0) > baskets
        or ((forest.count < 0) | (forest.count > ceiling)).any()
    ):
        raise Inconsistent
    bounds = np.minimum(tracked.bounds + gained.untracked, item_counts)
    return Tracked(baskets, item_counts, bounds, forest), lost
