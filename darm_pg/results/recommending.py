"""Brings the lists that darm.recommend reads up to date with what a run has just published."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from darm_pg.db.connection import Connection
from darm_pg.models.model import Model
from darm_pg.native.arrays import Int32s, Int64s
from darm_pg.results import partners, stored
from darm_pg.results.counts import CountPages
from darm_pg.results.difference import ItemCounts
from darm_pg.results.items import ItemPages
from darm_pg.results.itemsets import ItemsetPages, Itemsets
from darm_pg.results.leaders import Entries
from darm_pg.results.names import Names
from darm_pg.results.segments import Segments


def changed_pairs(counts: CountPages, pages: ItemsetPages, changed: Int64s, added: Itemsets) -> Entries:
    """With their new counts, or 0 if they are not frequent. Call it before the pages are saved."""
    changed = changed[counts.before[changed] > 0]
    pairs = Itemsets.concatenate([own.take(own.items.sizes == 2) for own in (pages.at(changed), added)])
    new = counts.after[pairs.places]
    is_frequent = new >= counts.segments.frequent_line[counts.rows_of(pairs.places)]
    return Entries.both_ways(pairs.items.items[::2], pairs.items.items[1::2], new * is_frequent)


def update_lists(
    model: Model, names: Names, counts: CountPages, items: ItemCounts, published_before: Int32s, pairs: Entries
) -> None:
    """Call it after everything else is saved."""
    conn, touched = counts.conn, counts.segments
    columns = (touched.id.tolist(), names.of_segments(conn, touched.id), touched.baskets.tolist())
    segments = list(map(partners.Segment, *columns))
    new_counts = Entries(*(column.astype(np.int32) for column in (items.segment, items.id, items.count)))
    change = partners.Change(segments, new_counts, published_before, pairs)
    partners.write(conn, model.id, model.name, change, _Published(conn, model, names, touched))


class _Published(NamedTuple):
    conn: Connection
    model: Model
    names: Names
    segments: Segments

    def describe(self, items: Int32s) -> partners.Described:
        pages, names = ItemPages(self.conn, self.model.id, items), self.names.of_items(self.conn, items)
        return partners.Described(
            self.names.segments_of_items(self.conn, items), names, pages.counts[pages.places(items)]
        )

    def partners_of(self, items: Int32s) -> Entries:
        pairs = Entries.both_ways(*stored.pairs_with(self.conn, self.model, self.segments.id, items))
        pairs = pairs.take(np.isin(pairs.owner, items))
        owners, owner_of = np.unique(pairs.owner, return_inverse=True)
        lines = self.segments.frequent_line[self.segments.rows_of(self.names.segments_of_items(self.conn, owners))]
        return pairs.take(pairs.count >= lines[owner_of])

    def items_of(self, segments: Int32s) -> Entries:
        items = stored.items_in(self.conn, self.model.id, segments)
        return Entries(items.segment, items.id, items.count)
