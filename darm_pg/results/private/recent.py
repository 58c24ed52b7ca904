"""The baskets that were inserted lately, as item ids without their keys. They serve to tighten bounds.

Each has a position, counted from the last full build. A basket that is deleted leaves an empty place.
"""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np

from darm_pg.db.connection import Connection
from darm_pg.mining.baskets import Baskets
from darm_pg.mining.netting import content_codes
from darm_pg.mining.values import Values
from darm_pg.native.arrays import Int32s, offsets_of

_PAGE = 256
_EMPTY = Baskets.from_lists([])


@dataclass
class Held:
    """The positions that are stored, and what is in memory of them."""

    positions: range = range(0)
    pages: dict[int, Baskets] = field(default_factory=dict)
    hashes: Int32s | None = None
    """One for each position, to find a basket without reading all of them."""


class Recent:
    def __init__(self, conn: Connection, model_id: int, held: Held) -> None:
        self._conn, self._model_id, self._held = conn, model_id, held
        self._changed: set[int] = set()

    @property
    def positions(self) -> range:
        return self._held.positions

    def since(self, position: int) -> tuple[Baskets, int]:
        """The baskets from a position on, or from a little earlier, and the position of the first."""
        first = position // _PAGE
        return Baskets.concatenate(self._pages(range(first, -(-self.positions.stop // _PAGE)))), first * _PAGE

    def apply(self, deleted: Baskets, inserted: Baskets) -> None:
        """A basket of one item adds to no itemset, so it is not kept."""
        deleted, inserted = (baskets.take(baskets.sizes > 1) for baskets in (deleted, inserted))
        if len(deleted) and self.positions:
            self._erase(deleted)
        if len(inserted):
            self._append(inserted)

    def save(self, most: int) -> None:
        """Keep about the latest `most` positions, and write what changed."""
        held, old = self._held, self.positions
        first = max(old.start, old.stop - most) // _PAGE
        if first * _PAGE > old.start:
            held.positions = range(first * _PAGE, old.stop)
            held.pages = {page: baskets for page, baskets in held.pages.items() if page >= first}
            held.hashes = None if held.hashes is None else held.hashes[held.positions.start - old.start :]
            query = "DELETE FROM darm.recent_page WHERE model_id = %s AND page < %s"
            self._conn.execute(query, [self._model_id, first])
        if changed := sorted(page for page in self._changed if page >= first):
            query = "DELETE FROM darm.recent_page WHERE model_id = %s AND page = ANY (%b::bigint[])"
            self._conn.execute(query, [self._model_id, changed])
            with self._conn.cursor().copy("COPY darm.recent_page FROM STDIN (FORMAT binary)") as copy:
                copy.set_types(["int4", "int8", "bytea", "bytea", "bytea"])
                for page in changed:
                    baskets = held.pages[page]
                    columns = (_hashes(baskets), baskets.sizes, baskets.items)
                    copy.write_row((self._model_id, page, *(column.astype("<i4").tobytes() for column in columns)))

    def clear(self) -> None:
        self._conn.execute("DELETE FROM darm.recent_page WHERE model_id = %s", [self._model_id])
        self._held.positions, self._held.pages, self._held.hashes = range(0), {}, None
        self._changed.clear()

    def _append(self, inserted: Baskets) -> None:
        held = self._held
        first, filled = divmod(self.positions.stop, _PAGE)
        tail = Baskets.concatenate([self._pages([first])[0] if filled else _EMPTY, inserted])
        for page, start in enumerate(range(0, len(tail), _PAGE), first):
            held.pages[page] = tail.take(np.arange(start, min(start + _PAGE, len(tail))))
            self._changed.add(page)
        held.hashes = None if held.hashes is None else np.append(held.hashes, _hashes(inserted))
        held.positions = range(self.positions.start, self.positions.stop + len(inserted))

    def _erase(self, deleted: Baskets) -> None:
        """For each deleted basket, empty the place of the latest equal one."""
        hashes, start = self._all_hashes(), self.positions.start
        wanted = _hashes(deleted)
        sieve = np.zeros(1 << (64 * len(deleted)).bit_length(), bool)
        sieve[wanted & len(sieve) - 1] = True
        passed = np.flatnonzero(sieve.take(hashes & len(sieve) - 1))
        if not len(positions := passed[np.isin(hashes[passed], wanted)] + start):
            return
        pages, page_of = np.unique(positions // _PAGE, return_inverse=True)
        found = Baskets.concatenate(self._pages(pages.tolist())).take(page_of * _PAGE + positions % _PAGE)
        erased = positions[_latest_equal(found, deleted)]
        hashes[erased - start] = 0
        for on_page in np.split(erased, np.flatnonzero(np.diff(erased // _PAGE)) + 1) if len(erased) else ():
            baskets = self._held.pages[page := int(on_page[0]) // _PAGE]
            sizes, is_kept = baskets.sizes, np.ones(len(baskets), bool)
            is_kept[on_page % _PAGE] = False
            self._held.pages[page] = Baskets(offsets_of(sizes * is_kept), baskets.items[np.repeat(is_kept, sizes)])
            self._changed.add(page)

    def _all_hashes(self) -> Int32s:
        if self._held.hashes is None:
            query = "SELECT string_agg(hashes, '' ORDER BY page) FROM darm.recent_page WHERE model_id = %s"
            ((data,),) = self._conn.execute(query, [self._model_id], binary=True).fetchall()
            self._held.hashes = _integers(data).copy()
        return self._held.hashes

    def _pages(self, wanted: range | list[int]) -> list[Baskets]:
        pages = self._held.pages
        if missing := [page for page in wanted if page not in pages]:
            query = """SELECT page, sizes, items FROM darm.recent_page
                       WHERE model_id = %s AND page = ANY (%b::bigint[])"""
            for page, sizes, items in self._conn.execute(query, [self._model_id, missing], binary=True):
                pages[page] = Baskets(offsets_of(_integers(sizes)), _integers(items))
        return [pages[page] for page in wanted]


def _latest_equal(found: Baskets, deleted: Baskets) -> Int32s:
    """The ascending places in `found` of one equal basket for each deleted one that has any, the latest first."""
    codes, deleted_codes = content_codes(found, deleted)
    order = np.argsort(codes, kind="stable").astype(np.int32)
    from_the_end = np.searchsorted(codes[order], codes[order], "right") - np.arange(len(order))
    return np.sort(order[from_the_end <= np.bincount(deleted_codes, minlength=len(found))[codes[order]]])


def _hashes(baskets: Baskets) -> Int32s:
    hashes = Values.from_segments(baskets.offsets, baskets.items.astype("<i4", copy=False)).hashes()
    return (hashes * (baskets.sizes > 0)).astype(np.int32)


def _integers(data: bytes) -> Int32s:
    return np.frombuffer(data, "<i4").astype(np.int32, copy=False)
