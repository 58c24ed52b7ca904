"""Reads rows of names from the server, and numbers the items that they name."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from psycopg import sql

from darm_pg.db.connection import Connection
from darm_pg.mining.baskets import Baskets
from darm_pg.mining.values import Values
from darm_pg.models.source import Source
from darm_pg.native.arrays import Int64s, offsets_of
from darm_pg.reading.catalogue import Catalogue
from darm_pg.reading.naming import Items

_BATCH_BYTES, _MOST_ROWS = 4 << 20, 50_000


def column_batches(conn: Connection, query: sql.Composable) -> Iterator[list[tuple[Any, ...]]]:
    """A query's result, some megabytes at a time, by column. The first column must be the largest, and a bytea."""
    conn.execute("SET LOCAL cursor_tuple_fraction = 1; SET LOCAL work_mem = '64MB'")
    with conn.cursor("darm_verify", binary=True) as cursor:
        cursor.execute(sql.Composed([query]))
        size = 10
        while rows := cursor.fetchmany(size):
            columns = list(zip(*rows, strict=True))
            yield columns
            size = max(1, min(4 * size, _MOST_ROWS, size * _BATCH_BYTES // sum(map(len, columns[0]))))


class Speller:
    """An item's key is its segment's code in the high half and its name's in the low. Equal values have one code."""

    def __init__(self, conn: Connection, source: Source) -> None:
        self._names = Catalogue(conn, source.item_type)
        self._segments = Catalogue(conn, source.segment.type) if source.segment else None

    @property
    def segment_names(self) -> list[str | None]:
        return list(self._segments.names) if self._segments else [None]

    def segment_codes(self, segments: Sequence[str]) -> Int64s:
        codes = self._segments.codes_of_names(segments) if self._segments else np.zeros(len(segments))
        return codes.astype(np.int64)

    def keys(self, segments: Sequence[str], names: Sequence[str]) -> Int64s:
        return self.segment_codes(segments) << 32 | self._names.codes_of_names(names)

    def sets(self, segments: Sequence[str], arrays: Sequence[bytes]) -> tuple[Baskets, Int64s]:
        """What `array_send` gave for arrays of names, as sets of places in a sorted list of keys, and that list."""
        spellings, sizes = Values.from_arrays(b"".join(arrays))
        positions, firsts = spellings.factorize(mostly_distinct=False)
        names = self._names.codes_of_names(spellings.take(firsts).texts())[positions]
        each = np.repeat(self.segment_codes(segments), sizes) << 32 | names
        places, firsts = Values.from_integers(each).factorize(mostly_distinct=False)
        keys, order = np.unique(each[firsts], return_inverse=True)
        lists = Baskets(offsets_of(sizes), places)
        lists.recode(order.astype(np.int32))
        is_first = np.diff(lists.items, prepend=-1) != 0
        is_first[lists.offsets[:-1][sizes > 0]] = True
        return lists.keeping(is_first), keys

    def items(self, keys: Int64s) -> Items:
        names = [self._names.names[code] for code in (keys & 0xFFFFFFFF).tolist()]
        return Items(names, (keys >> 32).astype(np.int32), self.segment_names)

    def describe(self, keys: Int64s) -> str:
        items = self.items(keys)
        segment = items.segment_names[items.segments[0]] if len(keys) else None
        return f"{sorted(items.names)}" + (f" in {segment!r}" if segment is not None else "")
