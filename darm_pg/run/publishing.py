"""Works out what the step changed among the published itemsets, and has that written."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from decimal import MAX_PREC, Decimal, localcontext
from typing import NamedTuple

import numpy as np

from darm_pg.capture.snapshot import Snapshot
from darm_pg.mining.baskets import Baskets
from darm_pg.mining.counting import Inconsistent
from darm_pg.mining.homes import Homes, Places
from darm_pg.native.arrays import Flags, Int32s, Int64s
from darm_pg.results import writing
from darm_pg.results.difference import Difference, Entered, ItemCounts, Recounted, SegmentCounts
from darm_pg.results.names import Names
from darm_pg.results.segments import Segments
from darm_pg.results.sides import Family
from darm_pg.results.stored import Published


class Revision(NamedTuple):
    """The same homes before and after the step, and new trees for those that were refreshed."""

    before: Homes
    after: Homes
    refreshed: Homes

    @property
    def kept(self) -> Flags:
        """The rows of `after` that were not refreshed."""
        return self.refreshed.places.of(self.after.items) < 0


def publish_revision(
    snapshot: Snapshot, names: Names, segments: Segments, revision: Revision, values: Sequence[Decimal] | None
) -> Revision:
    """The revision, with the id of each itemset that is published now. `values` are changes, by row."""
    before, after, refreshed = revision
    belongs, was = _belonging(snapshot, segments, after), before.published >= 0
    changed = np.flatnonzero(was & (~belongs | (before.forest.count != after.forest.count)))
    entering = np.flatnonzero(belongs & ~was)
    kept, staying = revision.kept, np.flatnonzero(belongs & was)
    entering = entering[kept[after.forest.home[entering]]]

    # A refreshed tree has the old one's published itemsets at other places.
    moving, found = (
        staying[~kept[after.forest.home[staying]]],
        np.flatnonzero(_belonging(snapshot, segments, refreshed)),
    )
    old = Family(after.itemsets(moving)).positions(refreshed.itemsets(found))
    matched, moved, new = found[old >= 0], moving[old[old >= 0]], found[old < 0]
    if len(moved) < len(moving) or (refreshed.forest.count[matched] != after.forest.count[moved]).any():
        raise Inconsistent

    def known(itemsets: Baskets) -> Int32s:
        # What enters was in an inserted basket, or lies between two lines. So these homes include its items.
        forest, items = after.forest, Places(itemsets.items)
        nodes = staying[(items.of(after.items) >= 0)[forest.home[staying]]]
        nodes = nodes[(items.of(forest.item[nodes]) >= 0) & (forest.depth[nodes] < itemsets.sizes.max(initial=0))]
        return _ids_in(Family(after.itemsets(nodes)), after.published[nodes], itemsets)

    counts = after.forest.count[changed] * belongs[changed]
    difference = Difference(
        SegmentCounts(segments.id, segments.baskets),
        ItemCounts(after.items, after.segments, after.counts, values),
        Recounted(after.segments[after.forest.home[changed]], before.published[changed], counts),
        _entered([(after, entering), (refreshed, new)]),
        known,
    )
    ids = writing.write(snapshot.conn, snapshot.model, names, difference)
    published, refreshed_ids = before.published.copy(), refreshed.published.copy()
    published[changed[counts == 0]], published[entering] = -1, ids[: len(entering)]
    refreshed_ids[matched], refreshed_ids[new] = before.published[moved], ids[len(entering) :]
    return Revision(before, replace(after, published=published), replace(refreshed, published=refreshed_ids))


def publish_all(
    snapshot: Snapshot, names: Names, segments: Segments, old: Published, homes: Homes, values: Sequence[Decimal] | None
) -> Homes:
    """Replace what is published by what a build found. Itemsets that stay keep their ids and their history."""
    nodes = np.flatnonzero(_belonging(snapshot, segments, homes))
    itemsets, counts = homes.itemsets(nodes), homes.forest.count[nodes]
    old.itemsets.itemsets.sort()
    family, new_counts = Family(old.itemsets.itemsets), np.zeros_like(old.itemsets.count)
    positions = family.positions(itemsets)
    stays = positions >= 0
    new_counts[positions[stays]] = counts[stays]
    changed = (old.itemsets.itemsets.sizes > 1) & (new_counts != old.itemsets.count)
    difference = Difference(
        SegmentCounts(segments.id, segments.baskets),
        _all_items(old, homes, values),
        Recounted(old.itemsets.segment[changed], old.itemsets.id[changed], new_counts[changed]),
        Entered(homes.segments[homes.forest.home[nodes[~stays]]], itemsets.take(~stays), counts[~stays]),
        lambda wanted: _ids_in(family, old.itemsets.id, wanted),
    )
    published = homes.published.copy()
    published[nodes[stays]] = old.itemsets.id[positions[stays]]
    published[nodes[~stays]] = writing.write(snapshot.conn, snapshot.model, names, difference)
    return replace(homes, published=published)


def lines_of(segments: Segments, homes: Homes) -> Int64s:
    """Each home's semi-frequent line."""
    return segments.semi_frequent_line[segments.rows_of(homes.segments)].astype(np.int64)


def _all_items(old: Published, homes: Homes, values: Sequence[Decimal] | None) -> ItemCounts:
    """The homes' items, and then those that are gone."""
    gone = homes.places.of(old.items.id) < 0
    ids = np.append(homes.items, old.items.id[gone])
    changes = None
    if values is not None:
        before = dict(zip(old.items.id.tolist(), old.items.value or [], strict=False))
        after = [*values, *[Decimal(0)] * int(gone.sum())]
        with localcontext(prec=MAX_PREC):
            changes = [value - before.get(item, 0) for item, value in zip(ids.tolist(), after, strict=True)]
    counts = np.pad(homes.counts, (0, int(gone.sum())))
    return ItemCounts(ids, np.append(homes.segments, old.items.segment[gone]), counts, changes)


def _ids_in(family: Family, ids: Int32s, wanted: Baskets) -> Int32s:
    found: Int32s = np.append(ids, np.int32(-1))[family.positions(wanted)]
    return found


def _belonging(snapshot: Snapshot, segments: Segments, homes: Homes) -> Flags:
    """The nodes that are to be published. A tree may be deeper than a --max-length that was lowered since."""
    reaching, longest = homes.reaching(lines_of(segments, homes)), snapshot.model.settings.max_length
    return reaching & (homes.forest.depth < longest) if longest else reaching


def _entered(parts: Sequence[tuple[Homes, Int64s]]) -> Entered:
    return Entered(
        np.concatenate([homes.segments[homes.forest.home[nodes]] for homes, nodes in parts]),
        Baskets.concatenate([homes.itemsets(nodes) for homes, nodes in parts]),
        np.concatenate([homes.forest.count[nodes] for homes, nodes in parts]),
    )
