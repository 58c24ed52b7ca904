"""darm.count_page: each published itemset's count, and the range in which that count decides no rule."""

from __future__ import annotations

import numpy as np

from darm_pg.db.connection import Connection
from darm_pg.mining.baskets import Baskets
from darm_pg.native.arrays import Int32s, Int64s, Integers, offsets_of, spans, sparse_zeros
from darm_pg.results.cache import PageCaches, page_keys
from darm_pg.results.segments import Segments
from darm_pg.results.wire import batches, elements, exchange, packed, unpacked

PAGE = 64
"""Itemsets in a row. Fewer would slow a day's changes down, and more would inflate a single basket's WAL."""
NEVER = 2**31 - 1
# A page with this many free ids hands them out again.
_ROOM = 16


class CountPages:
    """Some segments' itemsets side by side. An itemset's *place* is its id plus its segment's base.

    Only the pages that were asked for are read, and the rest take no memory. While an itemset's count stays
    from `low` to `high`, no rule with it as the antecedent can cross the confidence threshold without a change
    to its own count. Where the count is 0, `low` is the version from which the id may be used again.
    """

    def __init__(
        self,
        conn: Connection,
        model_id: int,
        segments: Segments,
        growth: Integers | int = 0,
        caches: PageCaches | None = None,
    ) -> None:
        """`growth` is how many itemsets each segment may gain."""
        self.conn, self.model_id, self.segments = conn, model_id, segments
        self.caches, self._stored_pages = caches or PageCaches(), segments.pages.copy()
        # Pages are numbered from 1, like the rows of the array into which a view gathers them.
        self._first_pages = offsets_of(1 + segments.pages + -(-growth // PAGE))
        self.bases = self._first_pages[:-1] * PAGE
        self._is_read = np.zeros(self._first_pages[-1], bool)
        self.before, self.after, self.low, self.high = (sparse_zeros(len(self._is_read) * PAGE) for _ in range(4))

    def places(self, segment_ids: Integers, ids: Integers) -> Int64s:
        return self.bases[self.segments.rows_of(segment_ids)] + ids

    def rows_of(self, places: Integers) -> Int64s:
        """Each place's row in `segments`."""
        return np.searchsorted(self.bases, places, "right") - 1

    def ids_of(self, places: Integers) -> Int64s:
        return places - self.bases[self.rows_of(places)]

    def pages_of(self, places: Integers) -> Int64s:
        """The distinct pages, in order. Pages are counted across the segments, like places."""
        is_wanted = np.zeros(len(self._is_read), bool)
        is_wanted[places // PAGE] = True
        return np.flatnonzero(is_wanted)

    def all_pages(self, rows: Integers | slice = slice(None)) -> Int64s:
        """The stored pages of these segments."""
        return spans(self._first_pages[:-1][rows] + 1, self._stored_pages[rows])

    def keys(self, pages: Integers) -> dict[str, int | Integers]:
        """How the tables name these pages."""
        rows = self.rows_of(pages * PAGE)
        return {"model": self.model_id, "segments": self.segments.id[rows], "pages": pages - self._first_pages[rows]}

    def cache_keys(self, pages: Integers) -> Int64s:
        rows = self.rows_of(pages * PAGE)
        return page_keys(self.segments.id[rows], pages - self._first_pages[rows])

    def stored(self, pages: Integers) -> Integers:
        rows = self.rows_of(pages * PAGE)
        numbers = pages - self._first_pages[rows]
        return pages[(numbers > 0) & (numbers <= self._stored_pages[rows])]

    def read(self, pages: Integers) -> None:
        """`pages` are in order."""
        unread = self.stored(pages[~self._is_read[pages]])
        self._is_read[pages] = True
        missing = unread[self.caches.counts.rows(self.cache_keys(unread)) < 0]
        for batch in batches(len(missing)):
            ((counts, ranges),) = exchange(
                self.conn,
                """SELECT string_agg(darm.elements_send(counts), ''), string_agg(ranges, '')
                   FROM unnest(%(segments)s, %(pages)s) wanted (segment, number), LATERAL (
                       SELECT counts, ranges FROM darm.count_page
                       WHERE (model_id, segment_id, page) = (%(model)s, segment, number) OFFSET 0) p""",
                **self.keys(missing[batch]),
            )
            low, high = unpacked(ranges).reshape(-1, PAGE, 2).transpose(2, 0, 1)
            self._remember(missing[batch], np.stack([_paged(elements(counts)), low, high], axis=1))
        values = self._cached[self.caches.counts.rows(self.cache_keys(unread))]
        for column, part in ((self.before, 0), (self.after, 0), (self.low, 1), (self.high, 2)):
            _paged(column)[unread] = values[:, part]

    def differing(self, lines_before: Int32s) -> Int64s:
        """The places whose count has changed, or which the frequent line has passed."""
        moved = np.flatnonzero(lines_before != self.segments.frequent_line)
        self.read(self.all_pages(moved))
        pages = np.flatnonzero(self._is_read)
        before, after, rows = _paged(self.before)[pages], _paged(self.after)[pages], self.rows_of(pages * PAGE)
        differs = before != after
        if len(moved):
            differs |= (before >= lines_before[rows, None]) != (after >= self.segments.frequent_line[rows, None])
        found = np.flatnonzero(differs)
        return pages[found // PAGE] * PAGE + found % PAGE

    def allocate(self, wanted: Integers, version: int) -> Int64s:
        """This many free places in each segment, in order. The free ids of roomy pages go first."""
        rows = np.flatnonzero(wanted * self._stored_pages)
        query = """SELECT segment, page FROM unnest(%(segments)s, %(limits)s) wanted (segment, most), LATERAL (
                       SELECT page FROM darm.count_page
                       WHERE (model_id, segment_id) = (%(model)s, segment) AND opens <= %(version)s
                       ORDER BY opens LIMIT most) p"""
        limits = {"segments": self.segments.id[rows], "limits": -(-wanted[rows] // _ROOM), "version": version}
        found = np.array(exchange(self.conn, query, model=self.model_id, **limits) if len(rows) else [], np.int64)
        roomy = self.places(found.reshape(-1, 2)[:, 0], found.reshape(-1, 2)[:, 1] * PAGE) // PAGE
        added = spans(self._first_pages[:-1] + 1 + self._stored_pages, -(-wanted // PAGE))
        self.read(pages := np.sort(np.append(roomy, added)))
        slots = spans(pages * PAGE, np.full(len(pages), PAGE))
        free = slots[(self.before[slots] == 0) & (self.low[slots] <= version)]
        starts = np.searchsorted(free, self.bases)
        grown = np.flatnonzero(wanted)
        last_pages = (free[(starts + wanted - 1)[grown]] - self.bases[grown]) // PAGE
        self.segments.pages[grown] = np.maximum(self._stored_pages[grown], last_pages)
        return np.take(free, spans(starts, wanted))

    def open_ranges(self, places: Integers) -> None:
        """Forget these itemsets' ranges. Judging all rules with them as the antecedent narrows them again."""
        self.low[places], self.high[places] = 0, NEVER

    def save(self) -> None:
        read = np.flatnonzero(self._is_read)
        for batch in batches(len(read)):
            pages, rows = read[batch], self.caches.counts.rows(self.cache_keys(read[batch]))
            values = np.stack([_paged(column)[pages] for column in (self.after, self.low, self.high)], axis=1)
            is_new, is_changed = (rows < 0) & values.any(axis=(1, 2)), rows >= 0
            is_changed[is_changed] = (values[is_changed] != self._cached[rows[is_changed]]).any(axis=(1, 2))
            self._cached[rows[is_changed]] = values[is_changed]
            self._remember(pages[is_new], values[is_new])
            self._store(pages[is_new | is_changed], values[is_new | is_changed])
        self._stored_pages = self.segments.pages.copy()

    @property
    def _cached(self) -> Int32s:
        """For each of the cache's rows: the counts, the lows and the highs."""
        return self.caches.counts.column(0).items.reshape(-1, 3, PAGE)

    def _remember(self, pages: Integers, values: Int32s) -> None:
        if len(pages):
            self.caches.counts.put(self.cache_keys(pages), Baskets.from_rows(values.reshape(-1, 3 * PAGE)))

    def _store(self, pages: Integers, values: Int32s) -> None:
        if len(pages):
            counts, low = values[:, 0], values[:, 1]
            exchange(
                self.conn,
                """INSERT INTO darm.count_page (model_id, segment_id, page, opens, counts, ranges)
                   SELECT %(model)s, segment, page, nullif(opens, 2147483647), (%(counts)s)[place * 64 - 63:place * 64],
                          substr(%(ranges)s, place::integer * 512 - 511, 512)
                   FROM unnest(%(segments)s, %(pages)s, %(opens)s) WITH ORDINALITY p (segment, page, opens, place)
                   ON CONFLICT (model_id, segment_id, page) DO UPDATE
                   SET (opens, counts, ranges) = (excluded.opens, excluded.counts, excluded.ranges)""",
                **self.keys(pages),
                opens=np.partition(np.where(counts == 0, low, NEVER), _ROOM - 1)[:, _ROOM - 1],
                counts=counts,
                ranges=packed(values[:, 1:].transpose(0, 2, 1)),
            )


def _paged(column: Int32s) -> Int32s:
    return column.reshape(-1, PAGE)
