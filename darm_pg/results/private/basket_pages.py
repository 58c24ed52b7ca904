"""The baskets that a model remembers, as item ids without their keys: the recent ones, or all of them.

Each has a position, counted from the last full build. A basket that is deleted leaves an empty place.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from darm_pg.db.connection import Connection
from darm_pg.mining.baskets import Baskets
from darm_pg.mining.counting import Inconsistent
from darm_pg.mining.netting import content_codes
from darm_pg.mining.values import Values
from darm_pg.models.model import Remembered
from darm_pg.native.arrays import Flags, Int32s, Int64s, concatenated, offsets_of

_PAGE, _PAGES_AT_ONCE = 256, 512


class BasketPage(NamedTuple):
    sizes: bytes
    items: bytes


@dataclass
class Held:
    """What is stored, and what is in memory of it."""

    stored: Remembered
    pages: dict[int, BasketPage] = field(default_factory=dict)
    hashes: Int32s | None = None
    """One for each position, to find a basket without reading all of them."""


class BasketPages:
    def __init__(self, conn: Connection, model_id: int, held: Held) -> None:
        self._conn, self._model_id, self._held = conn, model_id, held
        self._changed: set[int] = set()

    @property
    def stored(self) -> Remembered:
        return self._held.stored

    def holding(self, items: Int32s, since: int = 0) -> tuple[Baskets, Int64s]:
        """The baskets that hold any of these items, each cut off after the last of them, and their positions."""
        wanted = np.zeros(items.max() + 2, np.uint8)
        wanted[items] = 1
        pages = range(max(since, self.stored.start) // _PAGE, -(-self.stored.stop // _PAGE))
        parts, positions = [], []
        for first in pages[::_PAGES_AT_ONCE]:
            found, places = self.read(range(first, min(first + _PAGES_AT_ONCE, pages.stop))).up_to_last(wanted)
            parts.append(found)
            positions.append(first * _PAGE + places)
        return Baskets.drain(parts), concatenated(positions, np.int64)

    def read(self, wanted: Sequence[int]) -> Baskets:
        """The baskets on these pages."""
        pages = self._held.pages
        if missing := [page for page in wanted if page not in pages]:
            query = """SELECT page, sizes, items FROM darm.basket_page
                       WHERE model_id = %s AND page = ANY (%b::bigint[])"""
            found = self._conn.execute(query, [self._model_id, missing], binary=True).fetchall()
            pages |= {page: BasketPage(sizes, items) for page, sizes, items in found}
        sizes, items = (b"".join([pages[page][column] for page in wanted]) for column in (0, 1))
        return Baskets(offsets_of(_integers(sizes).astype(np.int64)), _integers(items))

    def apply(self, deleted: Baskets, inserted: Baskets) -> None:
        deleted, inserted = (_worth_keeping(baskets) for baskets in (deleted, inserted))
        erased = self._erase(deleted) if len(deleted) and self.stored.stop else 0
        if self.stored.is_all and erased < len(deleted):
            raise Inconsistent
        if len(inserted):
            self._append(inserted)

    def replace_all(self, baskets: Baskets | None) -> None:
        """Start afresh, with all of the model's baskets or with none."""
        self._conn.execute("DELETE FROM darm.basket_page WHERE model_id = %s", [self._model_id])
        self._held.stored, self._held.pages, self._held.hashes = Remembered(0, 0, baskets is not None), {}, None
        if baskets:
            self._append(_worth_keeping(baskets))
        self.save(self.stored.stop)

    def save(self, most: int) -> None:
        """Keep about the latest `most` positions, and write what changed."""
        held, old = self._held, self.stored
        first = max(old.start, old.stop - most) // _PAGE
        if first * _PAGE > old.start:
            held.stored = Remembered(first * _PAGE, old.stop, is_all=False)
            held.pages = {number: page for number, page in held.pages.items() if number >= first}
            held.hashes = None if held.hashes is None else held.hashes[first * _PAGE - old.start :]
            query = "DELETE FROM darm.basket_page WHERE model_id = %s AND page < %s"
            self._conn.execute(query, [self._model_id, first])
        if changed := sorted(page for page in self._changed if page >= first):
            query = "DELETE FROM darm.basket_page WHERE model_id = %s AND page = ANY (%b::bigint[])"
            self._conn.execute(query, [self._model_id, changed])
            with self._conn.cursor().copy("COPY darm.basket_page FROM STDIN (FORMAT binary)") as copy:
                copy.set_types(["int4", "int8", "bytea", "bytea", "bytea"])
                for start in range(0, len(changed), _PAGES_AT_ONCE):
                    hashes = _hashes(self.read(batch := changed[start : start + _PAGES_AT_ONCE]))
                    for index, page in enumerate(batch):
                        copy.write_row(
                            (self._model_id, page, _bytes(hashes[index * _PAGE :][:_PAGE]), *held.pages[page])
                        )

    def _put(self, pages: Sequence[int], baskets: Baskets) -> None:
        sizes, edges = baskets.sizes, [*baskets.offsets[:-1:_PAGE].tolist(), len(baskets.items)]
        for index, page in enumerate(pages):
            items = baskets.items[edges[index] : edges[index + 1]]
            self._held.pages[page] = BasketPage(_bytes(sizes[index * _PAGE :][:_PAGE]), _bytes(items))
        self._changed.update(pages)

    def _append(self, inserted: Baskets) -> None:
        held, (first, filled) = self._held, divmod(self.stored.stop, _PAGE)
        tail = Baskets.concatenate([self.read([first]), inserted]) if filled else inserted
        self._put(range(first, first - (-len(tail) // _PAGE)), tail)
        held.hashes = None if held.hashes is None else np.append(held.hashes, _hashes(inserted))
        held.stored = held.stored._replace(stop=held.stored.stop + len(inserted))

    def _erase(self, deleted: Baskets) -> int:
        """For each deleted basket, empty the place of the earliest equal one; return how many there were."""
        hashes, start, wanted = self._all_hashes(), self.stored.start, _hashes(deleted)
        sieve = np.zeros(1 << (256 * len(deleted)).bit_length(), bool)
        sieve[wanted & len(sieve) - 1] = True
        passed = np.flatnonzero(sieve.take(hashes & len(sieve) - 1))
        # A common basket is on every page. The others with its hash are read only if the first ones differ from it.
        for choose in (_matched, np.isin):
            candidates = passed[choose(hashes[passed], wanted)]
            pages, page_of = np.unique((candidates + start) // _PAGE, return_inverse=True)
            baskets, places = self.read(pages.tolist()), page_of * _PAGE + candidates % _PAGE
            if (is_equal := _matched(*content_codes(baskets.take(places), deleted))).all():
                break
        if is_equal.any():
            sizes, is_kept = baskets.sizes, np.ones(len(baskets), bool)
            is_kept[places[is_equal]] = False
            self._put(pages.tolist(), Baskets(offsets_of(sizes * is_kept), baskets.items[np.repeat(is_kept, sizes)]))
            self._changed -= set(np.setdiff1d(pages, pages[page_of[is_equal]]).tolist())
            hashes[candidates[is_equal]] = 0
        return int(is_equal.sum())

    def _all_hashes(self) -> Int32s:
        if self._held.hashes is None:
            query = "SELECT string_agg(hashes, '' ORDER BY page) FROM darm.basket_page WHERE model_id = %s"
            ((data,),) = self._conn.execute(query, [self._model_id], binary=True).fetchall()
            self._held.hashes = _integers(data).copy()
        return self._held.hashes


def _worth_keeping(baskets: Baskets) -> Baskets:
    """A basket of one item is in the count of no pair."""
    return baskets.take(baskets.sizes > 1)


def _matched(values: Int32s, wanted: Int32s) -> Flags:
    """Of each value, as many of the first occurrences as `wanted` has."""
    order, wanted = np.argsort(values, kind="stable"), np.sort(wanted)
    ordered, is_matched = values[order], np.empty(len(values), bool)
    repeats = np.arange(len(values)) - np.searchsorted(ordered, ordered)
    is_matched[order] = repeats < np.searchsorted(wanted, ordered, "right") - np.searchsorted(wanted, ordered)
    return is_matched


def _hashes(baskets: Baskets) -> Int32s:
    hashes = Values.from_segments(baskets.offsets, baskets.items.astype("<i4", copy=False)).hashes()
    return (hashes * (baskets.sizes > 0)).astype(np.int32)


def _bytes(numbers: Int32s | Int64s) -> bytes:
    return numbers.astype("<i4", copy=False).tobytes()


def _integers(data: bytes) -> Int32s:
    return np.frombuffer(data, "<i4").astype(np.int32, copy=False)
