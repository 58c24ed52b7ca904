"""Writes columns of arrays to a table with binary COPY."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol, runtime_checkable

import numpy as np
from numpy.typing import NDArray
from psycopg import sql

from darm_pg.db.connection import Connection, joined
from darm_pg.mining.baskets import Baskets
from darm_pg.native import compiled
from darm_pg.native.arrays import Bytes, Int32s, Int64s, even_ranges, offsets_of

_SIGNATURE = b"PGCOPY\n\xff\r\n\0" + bytes(8)
_INTEGER_OID, _TEXT_OID = 23, 25
_CHUNK_BYTES = 1 << 20


@runtime_checkable
class Field(Protocol):
    """A column that knows its size in each row, and puts itself at each row's cursor, which it advances."""

    def sizes(self) -> Int64s: ...

    def put(self, buffer: Bytes, cursors: Int64s, rows: slice) -> None: ...


@dataclass(frozen=True)
class _Integers:
    values: Int32s

    def sizes(self) -> Int64s:
        return np.full(len(self.values), 8)

    def put(self, buffer: Bytes, cursors: Int64s, rows: slice) -> None:
        compiled.publishing.put_integers(buffer, cursors, self.values[rows])


class Arrays:
    """A column of integer[], or with `texts` of text[], whose elements are then positions in `texts`."""

    def __init__(self, arrays: Baskets, texts: Sequence[str] | None = None) -> None:
        self._arrays, self._type = arrays, _INTEGER_OID if texts is None else _TEXT_OID
        encoded = [text.encode() for text in texts or ()]
        self._text = np.frombuffer(b"".join(encoded), np.uint8)
        self._lengths = np.fromiter(map(len, encoded), np.int32)
        self._text_offsets = offsets_of(self._lengths)[: 0 if texts is None else None]

    def sizes(self) -> Int64s:
        if self._type == _INTEGER_OID:
            return 24 + 8 * self._arrays.sizes
        return 24 + self._arrays.sums(4 + self._lengths[self._arrays.items])

    def put(self, buffer: Bytes, cursors: Int64s, rows: slice) -> None:
        offsets = self._arrays.offsets[rows.start : rows.stop + 1]
        compiled.publishing.put_arrays(
            buffer, cursors, self._type, offsets, self._arrays.items, self._text, self._text_offsets
        )


def copy_rows(conn: Connection, table: sql.Composable, row_count: int, **columns: int | NDArray[Any] | Field) -> None:
    """Each keyword is a column: an integer for all rows, one for each row, or a field such as arrays."""
    if not row_count:
        return
    fields = [
        c if isinstance(c, Field) else _Integers(np.broadcast_to(c, row_count).astype(np.int32))
        for c in columns.values()
    ]
    offsets = offsets_of(sum((field.sizes() for field in fields), np.full(row_count, 2)))
    names = joined([sql.Identifier(name) for name in columns])
    with conn.cursor().copy(sql.SQL("COPY {} ({}) FROM STDIN (FORMAT binary)").format(table, names)) as copy:
        copy.write(_SIGNATURE)
        for start, end in even_ranges(offsets, 1 + offsets[-1] // _CHUNK_BYTES):
            buffer = np.zeros(offsets[end] - offsets[start], np.uint8)
            cursors = offsets[start:end] - offsets[start] + 2
            buffer[cursors - 1] = len(fields)
            for field in fields:
                field.put(buffer, cursors, slice(start, end))
            copy.write(buffer.data)
        copy.write(b"\xff\xff")
