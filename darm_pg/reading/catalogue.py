"""Gives keys and items integer codes that are equal exactly when their column's type says so."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from functools import cache

import numpy as np
from psycopg import sql

from darm_pg.db.connection import Connection, scalar
from darm_pg.mining.values import Values
from darm_pg.models.source import ValueType
from darm_pg.native.arrays import Int32s, Int64s

_BYTES_PER_NAME = 150


class Distinct:
    """Numbers the spellings as they are met."""

    def __init__(self) -> None:
        self.values = Values.concatenate([])

    def codes(self, spellings: Values) -> Int32s:
        seen, both = len(self.values), Values.concatenate([self.values, spellings])
        positions, firsts = both.factorize()
        self.values = both.take(firsts)
        return positions[seen:]


class Catalogue:
    """Names by code, for the values that are met. `known` is asked only if equal values can differ in spelling."""

    def __init__(
        self,
        conn: Connection,
        kind: ValueType,
        known: Callable[[], Iterable[str]] = tuple,
        excluded: Sequence[str] = (),
    ) -> None:
        self._conn, self._type, self._known = conn, kind, cache(lambda: list(known()))
        self._seen, self._seen_codes = Distinct(), np.empty(0, np.int32)
        self.names: list[str] = []
        self._codes = dict.fromkeys(excluded, -1)

    @property
    def size(self) -> int:
        """About the bytes that it holds."""
        return 4 * len(self._seen.values.data) + _BYTES_PER_NAME * len(self._seen.values)

    def codes(self, spellings: Values) -> Int32s:
        """Each spelling's code, or -1 if it is excluded. New values get the next codes."""
        if not len(spellings):
            return np.empty(0, np.int32)
        positions, seen = self._seen.codes(spellings), self._seen.values
        names = seen.take(np.arange(len(self._seen_codes), len(seen))).texts(integers=self._type.form == "integer")
        self._seen_codes = np.append(self._seen_codes, self.codes_of_names(names))
        return self._seen_codes[positions]

    def codes_of_names(self, names: Sequence[str]) -> Int32s:
        """A value keeps the spelling under which it is known, or else was first met."""
        new = sorted(set(names).difference(self._codes))
        if new and self._type.form == "loose":
            candidates = [*self._codes, *self._known(), *new]
            equals = [candidates[i] for i in first_equals(self._conn, self._type, candidates)[-len(new) :]]
            self._add([name for name in dict.fromkeys(equals) if name not in self._codes])
            self._codes.update(zip(new, map(self._codes.__getitem__, equals), strict=True))
        else:
            self._add(new)
        return np.fromiter(map(self._codes.__getitem__, names), np.int32, len(names))

    def _add(self, names: list[str]) -> None:
        self._codes.update(zip(names, range(len(self.names), len(self.names) + len(names)), strict=True))
        self.names += names


def first_equals(conn: Connection | None, value_type: ValueType, spellings: list[str]) -> Int32s:
    """For each spelling, the position of the first one that is an equal value."""
    return _for_each(conn, "min(position) OVER (PARTITION BY {}) - 1", value_type, spellings)


def _for_each(conn: Connection | None, expression: str, value_type: ValueType, spellings: list[str]) -> Int32s:
    """Have PostgreSQL compute an integer from each value of a type that only it understands."""
    assert conn is not None
    value = value_type.cast(sql.Identifier("spelling")).as_string(conn).replace("%", "%%")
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
        codes, firsts = combined(per_column)
    return codes, len(firsts)


def combined(columns: Sequence[Int32s]) -> tuple[Int32s, Int32s]:
    """A code for each row of some columns of codes, and where each code first occurs."""
    offsets = np.arange(len(columns[0]) + 1) * len(columns)
    return Values.from_segments(offsets, np.column_stack(columns).ravel()).factorize()
