"""Whole arrays to and from the server, so that no row or number becomes a Python object.

A statement takes each column as one array. Where a row's value is itself an array or a byte string, the
statement cuts it out of a long one.
"""

from __future__ import annotations

from collections.abc import Iterator
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray
from psycopg import adapt, postgres, pq

from darm_pg.db.connection import Connection
from darm_pg.native.arrays import Int32s, Integers

_INTEGER = postgres.types["int4"]
# Bounds the memory that one statement takes, here and in the server.
_ROWS_PER_STATEMENT = 2048


class _IntegerArrayDumper(adapt.Dumper):
    format, oid = pq.Format.BINARY, _INTEGER.array_oid

    def dump(self, obj: Integers) -> bytes:
        sent = np.full(5 + 2 * obj.size, 4, ">i4")
        sent[:5], sent[6::2] = (1, 0, _INTEGER.oid, obj.size, 1), obj.ravel()
        return sent.tobytes()


def exchange(conn: Connection, statement: str, **parameters: Any) -> list[tuple[Any, ...]]:
    """Run a statement whose parameters may be NumPy arrays, which arrive as integer[]; return its rows."""
    cursor = conn.cursor(binary=True)
    cursor.adapters.register_dumper(np.ndarray, _IntegerArrayDumper)
    cursor.execute(statement, parameters)
    return cursor.fetchall() if cursor.description else []


def packed(numbers: NDArray[Any], dtype: str = ">i4") -> bytes:
    """As `int4send` writes them, and `darm.integer_at` reads them."""
    return numbers.astype(dtype, order="C").tobytes()


def unpacked(data: bytes | None, dtype: str = ">i4") -> Int32s:
    return np.frombuffer(data or b"", dtype).astype(np.int32)


def elements(data: bytes | None) -> Int32s:
    """The integers in what `darm.elements_send` returned, concatenated."""
    return np.frombuffer(data or b"", ">i4")[1::2].astype(np.int32)


def batches(rows: int) -> Iterator[slice]:
    return (slice(start, end) for start, end in pairwise([*range(0, rows, _ROWS_PER_STATEMENT), rows]))
