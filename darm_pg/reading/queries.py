"""The queries for a whole source under one snapshot. Nothing here needs NumPy, so they can run while it loads."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from psycopg import sql

from darm_pg.budget import working_bytes
from darm_pg.capture.snapshot import Snapshot
from darm_pg.db.connection import Quoted, joined
from darm_pg.models.source import Expression
from darm_pg.models.window import Window
from darm_pg.reading import wire
from darm_pg.reading.fetching import Readers, Sent
from darm_pg.reading.parts import PartQueries, selected
from darm_pg.reading.shape import shape_of
from darm_pg.reading.tables import Query, TableQueries, is_among, numbered, union

# A value that a lookup is asked about is held as a name, in a dictionary and in a query.
_BYTES_PER_LOOKUP_ROW = 1000
_LISTS_PER_CONNECTION = 3


class Keys(NamedTuple):
    """Distinct keys in a few sorted lists, each of them a query."""

    lists: list[Query]
    sizes: list[int]

    @property
    def total(self) -> int:
        return sum(self.sizes)


class SourceQueries:
    def __init__(self, snapshot: Snapshot) -> None:
        source = snapshot.model.source
        self.snapshot = snapshot
        is_joined = len(source.tables) > 1
        rows = {name: feed.backlog.table_rows if is_joined else 0 for name, feed in snapshot.feeds.items()}
        shape = self.shape = shape_of(source, rows, working_bytes(snapshot.database.memory) // _BYTES_PER_LOOKUP_ROW)
        tables = shape.named_lines.tables + (shape.heads.tables if shape.heads else ())
        self.tables = {table.alias: TableQueries(table, snapshot.feeds[table.name]) for table in tables}
        self.lines = PartQueries(shape.lines, self.tables)
        self.heads = shape.heads and PartQueries(shape.heads, self.tables)
        self.lookup = shape.lookup and PartQueries(shape.lookup, self.tables)
        self.named_lines = PartQueries(shape.named_lines, self.tables)
        self.parts = [self.lines, self.heads] if self.heads else [self.lines]
        has_segment = shape.lines.segment and shape.lines.keys and not shape.heads
        self.key = [Quoted("segment")] * bool(has_segment) + self.lines.keys
        """The columns by which the rows of a basket, or of a head, are found. Arrays without heads need none."""

    @property
    def has_lookup_changed(self) -> bool:
        return bool(self.lookup and any(self.tables[t.alias].has_changed for t in self.lookup.part.tables[1:]))

    def listed(self, readers: Readers, keys: Sequence[Query]) -> Keys:
        return self.keys_from(readers.run(self.listing(keys, readers.count)))

    def listing(self, keys: Sequence[Query], connections: int) -> Query:
        """A row has a list's length and an array's text for each column."""
        names = numbered("key", len(self.key))
        return sql.SQL(
            """SELECT count(*), {arrays} FROM (
                   SELECT *, ntile({lists}) OVER (ORDER BY {names}) AS list
                   FROM (SELECT DISTINCT * FROM ({keys}) given ({names})) different) numbered
               GROUP BY list"""
        ).format(
            arrays=joined([sql.SQL("array_agg({})::text").format(name) for name in names]),
            lists=1 if connections == 1 else connections * _LISTS_PER_CONNECTION,
            names=joined(names),
            keys=union(keys),
        )

    def keys_from(self, listed: Sent) -> Keys:
        columns = self.lines.named(self.key)
        return Keys([literal_rows(columns, arrays) for _, *arrays in listed], [size for size, *_ in listed])

    def counting_keys(
        self, keys: Keys, old: Window | None, new: Window | None, also: Sequence[Query], segments: Sequence[str] = ()
    ) -> list[Query]:
        """The keys of all heads that count and share a basket with one of these keys, or with a head in `also`."""
        heads = self.heads
        assert heads
        found = [heads.either(rows, old, new) for rows in heads.with_keys(self.key, keys.lists)]
        if segments and heads.part.segment:
            column = heads.named([Quoted("segment")])
            found = [selected(rows, is_among(column, literal_rows(column, [array_text(segments)]))) for rows in found]
        if heads.basket and (found or also):
            basket = [Quoted("segment")] * bool(heads.part.segment) + heads.basket
            baskets = heads.values(basket, union([*found, *also]))
            found = [heads.either(rows, old, new) for rows in heads.with_keys(basket, [baskets])]
        return [heads.values(self.key, rows) for rows in (*found, *also)]

    def present_rows(self, readers: Readers, keys: Keys, old: Window | None, new: Window | None) -> Sent:
        queries = [
            wire.packed_by_window(part, rows, old, new)
            for part in self.parts
            for rows in part.with_keys(self.key, keys.lists, readers.count)
        ]
        return [row for sent in readers.results(queries) for row in sent]


def literal_rows(columns: Sequence[Expression], arrays: Sequence[str]) -> Query:
    """The rows that some arrays make side by side, given each array's text."""
    typed = [column.type.cast(sql.Literal(array), array=True) for column, array in zip(columns, arrays, strict=True)]
    return sql.SQL("SELECT {}").format(joined([sql.SQL("unnest({})").format(array) for array in typed]))


def array_text(names: Sequence[str]) -> str:
    return "{" + ",".join('"' + name.replace("\\", "\\\\").replace('"', '\\"') + '"' for name in names) + "}"
