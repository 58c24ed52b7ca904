"""DARM's step: count the tracked itemsets in the changed baskets alone, then subtract and add."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from darm_pg.mining.baskets import Baskets
from darm_pg.mining.tracked import LEVELS, Forest, Tracked, home_scratch, max_depth, tree_scratch
from darm_pg.native import compiled
from darm_pg.native.arrays import Int32s, Int64s, even_ranges
from darm_pg.native.threads import in_parallel, parts_for


class Inconsistent(Exception):
    """More was taken away than there was, so some change escaped capture."""


@dataclass(frozen=True)
class Counts:
    items: Int64s
    nodes: Int32s
    untracked: Int32s
    """For each home, the largest count of an itemset that the forest lacks."""


def count(
    forest: Forest, baskets: Baskets, item_count: int, probe_length: int | None = 1, first_basket: Int64s | None = None
) -> Counts:
    """Count a forest in sorted baskets, looking for untracked itemsets of up to `probe_length` items.

    With `first_basket`, each home's itemsets are counted only from that position on.
    """
    item_counts = baskets.item_counts(item_count)
    counts = Counts(item_counts, np.zeros(len(forest), np.int32), np.zeros(item_count, np.int32))
    if not len(baskets.items):
        return counts
    firsts = np.zeros(item_count, np.int64) if first_basket is None else first_basket
    node_offsets = forest.offsets(item_count)
    partners = np.diff(np.searchsorted(np.flatnonzero(forest.depth == 1), node_offsets))
    wanted = (item_counts > 0) & (firsts < len(baskets)) & ((partners > 0) | (probe_length != 1))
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
            firsts,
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
    parts = parts_for(len(holders.items) + len(forest) // 16, per_core=4)  # Most nodes are only passed over.
    in_parallel(count_range, even_ranges(work, parts) if len(holders.items) else [])
    return counts


def apply_changes(
    tracked: Tracked, deleted: Baskets, inserted: Baskets, max_length: int | None, lines: Int64s | int = 0
) -> tuple[Tracked, Counts]:
    """The counts and bounds after the changes, and the counts in the decrement."""
    item_count = len(tracked.item_counts)
    lost = count(tracked.forest, deleted, item_count)
    added = inserted.item_counts(item_count)
    item_counts = tracked.item_counts - lost.items + added
    # An item under its line is in no published itemset. Searching its baskets, which may be huge, can wait.
    is_rare = (item_counts < lines) & (np.diff(tracked.forest.offsets(item_count)) == 0) & (max_length != 1)
    gained = count(tracked.forest, inserted, item_count, max_length, is_rare * len(inserted))
    bounds = np.minimum(tracked.bounds + np.where(is_rare, added, gained.untracked), item_counts)
    forest = replace(tracked.forest, count=tracked.forest.count - lost.nodes + gained.nodes)
    after = Tracked(tracked.baskets - len(deleted) + len(inserted), item_counts, bounds, forest)
    if not _is_possible(after):
        raise Inconsistent
    return after, lost


def _is_possible(tracked: Tracked) -> bool:
    forest, items = tracked.forest, tracked.item_counts
    if min(items.min(initial=0), forest.count.min(initial=0)) < 0 or items.max(initial=0) > tracked.baskets:
        return False
    ceilings = np.append(items, tracked.baskets).astype(np.int32)  # The last is for an item of -1.
    return not (forest.count > np.minimum(ceilings.take(forest.home), ceilings.take(forest.item))).any()
