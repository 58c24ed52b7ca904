"""Brings the lists that darm.recommend reads up to date with what a run has just published."""

from __future__ import annotations

import numpy as np

from darm_pg.models.model import Model
from darm_pg.native.arrays import Flags, Int32s, Int64s
from darm_pg.results import partners, stored
from darm_pg.results.counts import CountPages
from darm_pg.results.difference import ItemCounts
from darm_pg.results.items import ItemPages
from darm_pg.results.itemsets import ItemsetPages, Itemsets
from darm_pg.results.leaders import Entries
from darm_pg.results.names import Names


class ListUpdate:
    """Works with the pages that the run has read anyway. Make it before they are saved, and `save` it afterwards."""

    def __init__(self, counts: CountPages, pages: ItemsetPages, changed: Int64s, added: Itemsets) -> None:
        self._counts, self._pages, self._conn = counts, pages, counts.conn
        self._added = self._pairs_among(added)
        self._changed = self._pairs_among(pages.at(changed[counts.before[changed] > 0]))

    def save(self, model: Model, names: Names, items: ItemCounts, published_before: Int32s) -> None:
        self._names, touched = names, self._counts.segments
        columns = (touched.id.tolist(), names.of_segments(self._conn, touched.id), touched.baskets.tolist())
        change = partners.ListChange(
            list(map(partners.Segment, *columns)),
            Entries(*(column.astype(np.int32) for column in (items.segment, items.id, items.count))),
            published_before,
            Entries.both_ways(*np.hstack([self._changed, self._added])),
        )
        partners.write(self._conn, model.id, model.name, change, self)

    def names(self, items: Int32s) -> list[str]:
        return self._names.of_items(self._conn, items)

    def segments_of(self, items: Int32s) -> Int32s:
        return self._names.segments_of_items(self._conn, items)

    def counts(self, items: Int32s) -> Int32s:
        pages = ItemPages(self._conn, self._counts.model_id, items)
        return pages.counts[pages.places(items)]

    def partners_of(self, items: Int32s) -> Entries:
        self._counts.read(holding := self._pages.pages_with_any(items, size=2))
        found = self._pages.on(holding)
        # What has just entered may or may not be on these pages, depending on when they were read.
        is_wanted = found.items.sums(np.isin(found.items.items, items)) > 0
        pairs = np.hstack([self._pairs_among(found, is_wanted & (self._counts.before[found.places] > 0)), self._added])
        entries = Entries.both_ways(*pairs[:, np.isin(pairs[:2], items).any(axis=0) & (pairs[2] > 0)])
        return entries.take(np.isin(entries.owner, items))

    def items_of(self, segments: Int32s) -> Entries:
        items = stored.items_in(self._conn, self._counts.model_id, segments)
        return Entries(items.segment, items.id, items.count)

    def _pairs_among(self, itemsets: Itemsets, chosen: Flags | bool = True) -> Int32s:
        """Three rows: each pair's items, and its new count, or 0 if it is not frequent."""
        at = np.flatnonzero((itemsets.items.sizes == 2) & chosen)
        places, firsts = itemsets.places[at], itemsets.items.offsets[at]
        new = self._counts.after[places]
        is_frequent = new >= self._counts.segments.frequent_line[self._counts.rows_of(places)]
        return np.stack([itemsets.items.items[firsts], itemsets.items.items[firsts + 1], new * is_frequent])
