"""Gives keys and items integer codes that are equal exactly when their column's type says so."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from psycopg import sql

from darm_pg.db.connection import Connection, scalar
from darm_pg.mining.values import Values
from darm_pg.models.source import Source, ValueType
from darm_pg.native.arrays import Int32s, Int64s
from darm_pg.reading.queries import typed


class Catalogue:
    """Item names by code. An item keeps the spelling under which it was first seen."""

    def __init__(self, conn: Connection, source: Source, names: Sequence[str] = ()) -> None:
        self._conn, self._type = conn, source.item_type
        self._seen, self._seen_codes = Values.concatenate([]), np.empty(0, np.int32)
        self.names = list(names)
        self._codes = dict(zip(self.names, range(len(self.names)), strict=True)) | dict.fromkeys(source.excluded, -1)

    def codes(self, spellings: Values) -> Int32s:
        """Each spelling's code, or -1 if it is excluded. New items get the next codes."""
        seen, both = len(self._seen), Values.concatenate([self._seen, spellings])
        positions, firsts = both.factorize()
        names = both.take(firsts[seen:]).texts(integers=self._type.form == "integer")
        self._seen, self._seen_codes = both.take(firsts), np.append(self._seen_codes, self.codes_of_names(names))
        return self._seen_codes[positions[seen:]]

    def codes_of_names(self, names: Sequence[str]) -> Int32s:
        new = sorted({name for name in names if name not in self._codes})
        equals = new
        if new and self._type.form == "loose":
            candidates = [*self._codes, *new]
            equals = [candidates[i] for i in first_equals(self._conn, self._type, candidates)[len(self._codes) :]]
        for name, equal in zip(new, equals, strict=True):
            self._codes[name] = len(self.names) if name == equal else self._codes[equal]
            if name == equal:
                self.names.append(name)
        return np.array([self._codes[name] for name in names], np.int32)


def first_equals(conn: Connection | None, value_type: ValueType, spellings: list[str]) -> Int32s:
    """For each spelling, the position of the first one that is an equal value."""
    return _for_each(conn, "min(position) OVER (PARTITION BY {}) - 1", value_type, spellings)


def _for_each(conn: Connection | None, expression: str, value_type: ValueType, spellings: list[str]) -> Int32s:
    """Have PostgreSQL compute an integer from each value of a type that only it understands."""
    assert conn is not None
    value = typed(sql.Identifier("spelling"), value_type).as_string(conn).replace("%", "%%")
    query = f"""SELECT string_agg(int4send(result::integer), '' ORDER BY position)
                FROM (SELECT position, {expression.format(value)} AS result
                      FROM unnest(%b::text[]) WITH ORDINALITY AS s (spelling, position)) computed"""
    return np.frombuffer(scalar(conn, query, [spellings]) or b"", ">i4").astype(np.int32)


def key_hashes(conn: Connection | None, key_types: Sequence[ValueType], columns: Sequence[Values]) -> Int64s:
    """A hash of each key, the same in every process and for every spelling."""
    hashes = np.zeros(len(columns[0]), np.int64)
    for key_type, column in zip(key_types, columns, strict=True):
        hashes *= 31
        if key_type.form == "loose":
            hashes += _for_each(conn, "hash_record(ROW({}))", key_type, column.texts())
        else:
            hashes += column.hashes()
    return hashes


def key_codes(conn: Connection | None, key_types: Sequence[ValueType], columns: Sequence[Values]) -> tuple[Int32s, int]:
    """A code for each key, and a number that all codes are below."""
    per_column = []
    for key_type, column in zip(key_types, columns, strict=True):
        codes, firsts = column.factorize()
        if key_type.form == "loose":
            codes = first_equals(conn, key_type, column.take(firsts).texts())[codes]
        per_column.append(codes)
    if len(per_column) > 1:
        offsets = np.arange(len(codes) + 1) * len(per_column)
        codes, firsts = Values.from_segments(offsets, np.column_stack(per_column).ravel()).factorize()
    return codes, len(firsts)
