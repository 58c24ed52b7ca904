"""Writes columns of arrays to a table with binary COPY."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray
from psycopg import sql

from darm_pg.db.connection import Connection, joined
from darm_pg.mining.baskets import Baskets
from darm_pg.native import compiled
from darm_pg.native.arrays import Bytes, Int32s, Int64s, even_ranges, offsets_of

_SIGNATURE = b"PGCOPY\n\xff\r\n\0" + bytes(8)
_NULL = b"\xff" * 4
_TEXT_OID = 25
_CHUNK_BYTES = 1 << 20


class Field(Protocol):
    """A column that knows its size in each row, and puts itself at each row's cursor, which it advances."""

    def sizes(self) -> Int64s: ...

    def put(self, buffer: Bytes, cursors: Int64s, rows: slice) -> None: ...


@dataclass(frozen=True)
class Encoded:
    """Each row's value in COPY's binary form, which starts with its length."""

    data: Bytes
    starts: Int64s
    lengths: Int32s

    def take(self, rows: NDArray[Any]) -> Encoded:
        return replace(self, starts=self.starts[rows], lengths=self.lengths[rows])

    def sizes(self) -> Int64s:
        return self.lengths.astype(np.int64)

    def put(self, buffer: Bytes, cursors: Int64s, rows: slice) -> None:
        compiled.values.copy_values(self.data, self.starts[rows], self.lengths[rows], buffer, cursors)
        cursors += self.lengths[rows]


def texts(values: Sequence[str | None]) -> Encoded:
    encoded = [_NULL if value is None else len(data := value.encode()).to_bytes(4) + data for value in values]
    lengths = np.fromiter(map(len, encoded), np.int32)
    return Encoded(np.frombuffer(b"".join(encoded), np.uint8), offsets_of(lengths)[:-1], lengths)


def numbers(values: NDArray[Any]) -> Encoded:
    """A column of integer, bigint or float8, as wide as the values are. NaN stands for NULL."""
    fields = np.empty(len(values), [("length", ">i4"), ("value", values.dtype.newbyteorder(">"))])
    fields["length"], fields["value"] = np.where(np.isnan(values), -1, values.itemsize), values
    lengths = np.where(np.isnan(values), 4, fields.itemsize).astype(np.int32)
    return Encoded(fields.view(np.uint8), fields.itemsize * np.arange(len(values)), lengths)


class TextArrays:
    """A column of text[]. The elements of `arrays` are positions in `values`."""

    def __init__(self, arrays: Baskets, values: Sequence[str]) -> None:
        self._arrays, self._texts = arrays, texts(values)

    def sizes(self) -> Int64s:
        return 24 + self._arrays.sums(self._texts.lengths[self._arrays.items])

    def put(self, buffer: Bytes, cursors: Int64s, rows: slice) -> None:
        offsets, own = self._arrays.offsets[rows.start : rows.stop + 1], self._texts
        compiled.publishing.put_arrays(
            buffer, cursors, _TEXT_OID, offsets, self._arrays.items, own.data, own.starts, own.lengths
        )


def copy_rows(conn: Connection, table: sql.Composable, row_count: int, **columns: Field) -> None:
    if not row_count:
        return
    fields = columns.values()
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
