"""How rows travel: each column as one byte string, in the form that costs the server least.

A query sends rows of `Packed`. The two weights say how often each of those source rows counts before the changes
and after them. The server pays for each value that it sends, so an integer key and item go as one value.
"""

from __future__ import annotations

from typing import Any, NamedTuple

from psycopg import sql

from darm_pg.db.connection import Quoted, joined
from darm_pg.errors import DatabaseError
from darm_pg.models.source import ValueType
from darm_pg.models.window import Window
from darm_pg.reading.parts import PartQueries
from darm_pg.reading.shape import Part
from darm_pg.reading.tables import Query

LONGEST_NAME = 65_536
"""Of an item or a segment, in bytes."""

# Eight bytes if both fit in 31 bits. Else a flag, which says whether the item is NULL, and eight bytes each.
_PAIRS = r"""
    string_agg(CASE WHEN (key_0::bigint | item::bigint) >> 31 = 0
                    THEN int8send(key_0::bigint * 4294967296 + item::bigint)
                    ELSE coalesce('\xfe' || int8send(key_0::bigint) || int8send(item::bigint),
                                  '\xff' || int8send(key_0::bigint) || int8send(0)) END, NULL)"""
# No text holds a zero byte, and no UTF-8 holds \xfe or \xff.
_TEXTS = r"string_agg(coalesce(textsend({}::{}::text), '\xff'), '\x00') || '\x00'"
# One that is too long is not even decompressed.
_LIMITED_TEXTS = r"""
    string_agg(CASE WHEN octet_length({0}) <= {1} THEN textsend({0}::text) WHEN {0} IS NULL THEN '\xff' ELSE '\xfe' END,
               '\x00') || '\x00'"""
_TEXT_TYPES = ("text", "character varying", "bpchar")
_NUMBERS = "string_agg(numeric_send(coalesce(value::numeric, 0)), NULL)"
_NUMBER_FOR_EACH_ITEM = f"""
    string_agg((SELECT {_NUMBERS} FROM unnest(item, value) WITH ORDINALITY AS one (item, value, place)
                WHERE place <= cardinality(selected.item)), NULL)"""


class BadRow(DatabaseError):
    """A row has a value that is past a stated limit."""


class Packed(NamedTuple):
    is_heads: bool
    before: int
    after: int
    items: bytes | None
    """Or the pairs."""
    values: bytes | None
    segments: bytes | None
    keys: list[bytes]
    """The columns of the key, and then those of the basket."""

    @classmethod
    def of(cls, row: tuple[Any, ...]) -> Packed:
        return cls._make([*row[:6], list(row[6:])])


def sends_pairs(part: Part) -> bool:
    forms = [one.type.form for one in (*part.keys, part.item) if one]
    return bool(part.item) and not part.is_array and forms == ["integer"] * 2


def key_is_text(key_type: ValueType) -> bool:
    return key_type.form == "loose" or key_type.name in _TEXT_TYPES


def packed(queries: PartQueries, rows: Query, before: int, after: int, window: Window | None = None) -> Query:
    """The rows that lie in the window, with the same weights for all."""
    query = sql.SQL("SELECT {}, {}, {}, {} FROM ({}) selected WHERE {}")
    return query.format(not queries.part.item, before, after, _columns(queries), rows, queries.within(window))


def packed_by_window(queries: PartQueries, rows: Query, old: Window | None, new: Window | None) -> Query:
    """Present rows, which counted before if they lie in the old window, and count now if they lie in the new."""
    if old == new or not queries.part.time:
        return packed(queries, rows, 1, 1, new)
    return sql.SQL(
        """SELECT {is_heads}, ({was_in})::integer, ({is_in})::integer, {columns} FROM ({rows}) selected
           WHERE {was_in} OR {is_in} GROUP BY 2, 3"""
    ).format(
        is_heads=not queries.part.item,
        was_in=queries.within(old),
        is_in=queries.within(new),
        columns=_columns(queries),
        rows=rows,
    )


def _columns(queries: PartQueries) -> Query:
    part, nothing = queries.part, Quoted("NULL::bytea")
    items: Query = nothing
    if sends_pairs(part):
        items = Quoted(_PAIRS)
    elif part.item and part.is_array:
        element = part.item.type.name if part.item.type.form == "integer" else Quoted("text")
        items = sql.SQL("string_agg(array_send(item::{}[]), NULL)").format(element)
    elif part.item:
        items = named_values(Quoted("item"), part.item.type)
    values = Quoted(_NUMBER_FOR_EACH_ITEM if part.value.is_array else _NUMBERS) if part.value else nothing
    segments = named_values(Quoted("segment"), part.segment.type) if part.segment else nothing
    keys = [_key(name, queries.columns[name].type) for name in queries.keys + queries.basket if not sends_pairs(part)]
    return joined([items, values, segments, *keys])


def named_values(column: Quoted, kind: ValueType) -> Query:
    if kind.name in _TEXT_TYPES:
        return sql.SQL(_LIMITED_TEXTS).format(column, LONGEST_NAME)
    return _array(column, kind.name) if kind.form == "integer" else sql.SQL(_TEXTS).format(column, kind.name)


def _key(column: Quoted, kind: ValueType) -> Query:
    if key_is_text(kind):
        return sql.SQL(_TEXTS).format(column, kind.name)
    return _array(column, Quoted("bigint") if kind.form == "integer" else kind.name)


def _array(column: Quoted, type_name: Quoted) -> Query:
    return sql.SQL("array_send(array_agg({}::{}))").format(column, type_name)
