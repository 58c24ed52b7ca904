"""darm.item_page: each item's count and value, and the id of the itemset that holds just that item."""

from __future__ import annotations

import decimal
from collections.abc import Sequence
from decimal import Decimal

import numpy as np

from darm_pg.db.connection import Connection
from darm_pg.native.arrays import Int32s, Int64s, Integers, offsets_of, spans
from darm_pg.results.wire import batches, exchange, packed, unpacked

ITEMS_PER_PAGE = 256
# A page with this many unused ids hands them out again.
_ROOM = 32
EXACT = decimal.Context(prec=decimal.MAX_PREC, Emax=decimal.MAX_EMAX, Emin=decimal.MIN_EMIN)
_PAGE_COUNT = (
    "SELECT coalesce((SELECT page + 1 FROM darm.item_page WHERE model_id = %(model)s ORDER BY page DESC LIMIT 1), 0)"
)


def vacant_ids(conn: Connection, model_id: int, wanted: int) -> Int64s:
    """At least this many ids that no stored item has."""
    ((page_count, pages, counts),) = exchange(
        conn,
        f"""SELECT ({_PAGE_COUNT}), string_agg(int4send(page), ''), string_agg(counts, '')
            FROM (SELECT * FROM darm.item_page WHERE model_id = %(model)s AND has_room
                  ORDER BY page LIMIT %(pages)s) roomy""",
        model=model_id,
        pages=-(-wanted // _ROOM),
    )
    ids = spans(unpacked(pages) * ITEMS_PER_PAGE, np.full(len(unpacked(pages)), ITEMS_PER_PAGE))
    return np.append(ids[unpacked(counts) == 0], page_count * ITEMS_PER_PAGE + np.arange(wanted))


class ItemPages:
    """The pages that hold some items. `counts` and `singles` are indexed by `places(ids)`."""

    def __init__(self, conn: Connection, model_id: int, ids: Integers | None) -> None:
        """Without `ids`, all pages."""
        self._conn, self._model_id = conn, model_id
        ((page_count,),) = exchange(conn, _PAGE_COUNT, model=model_id)
        pages = np.arange(page_count) if ids is None else np.unique(ids // ITEMS_PER_PAGE)
        # Pages are numbered without gaps, so that a view can join them into one string.
        self._stored = pages[pages < page_count]
        self.pages = np.append(self._stored, np.arange(page_count, pages.max(initial=-1) + 1))
        rows = exchange(
            conn,
            """SELECT p.* FROM unnest(%(pages)s) WITH ORDINALITY wanted (number, place), LATERAL (
                   SELECT counts, singles, sums FROM darm.item_page
                   WHERE (model_id, page) = (%(model)s, number) OFFSET 0) p
               ORDER BY place""",
            model=model_id,
            pages=self._stored,
        )
        self._before = np.zeros((2, len(self.pages) * ITEMS_PER_PAGE), np.int32)
        for column in range(2):
            self._before[column, : len(rows) * ITEMS_PER_PAGE] = unpacked(b"".join(row[column] for row in rows))
        self.counts: Int32s = self._before[0].copy()
        self.singles: Int32s = self._before[1].copy()
        self._sums: list[str | None] = [row[2] for row in rows] + [None] * (len(self.pages) - len(rows))
        self._must_save = np.arange(len(self.pages)) >= len(rows)

    def places(self, ids: Integers) -> Int64s:
        return np.searchsorted(self.pages, ids // ITEMS_PER_PAGE) * ITEMS_PER_PAGE + ids % ITEMS_PER_PAGE

    def values(self, ids: Integers) -> list[Decimal] | None:
        """None in a model without --value."""
        if not any(self._sums):
            return None
        sums = [text for page in range(len(self.pages)) for text in self._split(page)]
        return [Decimal(sums[place] or 0) for place in self.places(ids).tolist()]

    def add_values(self, ids: Integers, changes: Sequence[Decimal]) -> None:
        """Call it after setting the counts: an erased item's value goes with it."""
        split: dict[int, list[str]] = {}
        places = self.places(ids)
        for place, count, change in zip(places.tolist(), self.counts[places].tolist(), changes, strict=True):
            page, slot = divmod(place, ITEMS_PER_PAGE)
            sums = split.get(page) or split.setdefault(page, self._split(page))
            sums[slot] = format(EXACT.add(Decimal(sums[slot] or 0), change), "f") if count else ""
        for page, sums in split.items():
            if (text := ",".join(sums)) != self._sums[page]:
                self._sums[page], self._must_save[page] = text, True

    def save(self) -> None:
        counts, singles = (column.reshape(-1, ITEMS_PER_PAGE) for column in (self.counts, self.singles))
        differs = (self.counts != self._before[0]) | (self.singles != self._before[1])
        changed = np.flatnonzero(self._must_save | differs.reshape(counts.shape).any(axis=1))
        for batch in batches(len(changed)):
            rows = changed[batch]
            sums = [self._sums[row] or "" for row in rows.tolist()]
            ends = offsets_of(np.fromiter(map(len, sums), np.int64))
            exchange(
                self._conn,
                """INSERT INTO darm.item_page (model_id, page, has_room, counts, singles, sums)
                   SELECT %(model)s, page, has_room = 1, substr(%(counts)s, place::integer * 1024 - 1023, 1024),
                          substr(%(singles)s, place::integer * 1024 - 1023, 1024),
                          nullif(convert_from(substr(%(sums)s, start + 1, length), 'SQL_ASCII'), '')
                   FROM unnest(%(pages)s, %(has_room)s, %(starts)s, %(lengths)s)
                        WITH ORDINALITY p (page, has_room, start, length, place)
                   ON CONFLICT (model_id, page) DO UPDATE SET (has_room, counts, singles, sums)
                       = (excluded.has_room, excluded.counts, excluded.singles, excluded.sums)""",
                model=self._model_id,
                pages=self.pages[rows],
                has_room=(counts[rows] == 0).sum(axis=1) >= _ROOM,
                counts=packed(counts[rows]),
                singles=packed(singles[rows]),
                sums="".join(sums).encode(),
                starts=ends[:-1],
                lengths=np.diff(ends),
            )

    def _split(self, page: int) -> list[str]:
        return (self._sums[page] or "," * (ITEMS_PER_PAGE - 1)).split(",")
