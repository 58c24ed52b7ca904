"""The SQL that reads a source. It only selects and packs; the worker does the joining and netting.

Each query gives rows of (is_header, before, after, the columns that `wire` packs). The two
weights say how often each of those source rows counts in the state before the changes and after
them: rows now, less increments, plus decrements, are the rows before.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from psycopg import sql

from darm_pg.capture.feed import Backlog, Rows
from darm_pg.capture.snapshot import Snapshot
from darm_pg.db.connection import joined, scalar, trusted
from darm_pg.models.source import Column, Side, ValueType
from darm_pg.models.window import Window
from darm_pg.reading import wire

Query = sql.Composable

_TRUE = sql.SQL("true")
_UNION = " UNION ALL "
_SLICE_BYTES = 8 << 20


class Slice(NamedTuple):
    query: Query
    size: int
    """Bytes on disk."""


class SideQueries:
    def __init__(self, snapshot: Snapshot, side: Side) -> None:
        self._conn, self._source = snapshot.conn, snapshot.model.source
        self._feed, self._side = snapshot.feeds[side.table], side
        self._is_header = side is not self._source.lines
        self._keys = [sql.Identifier(key) for key in self._side.keys]
        self._item = sql.Identifier(self._source.item)

    def slices(
        self, window: Window | None, *, at_last_run: bool = False, holding: Sequence[str] | None = None
    ) -> list[Slice]:
        """All rows that count, in ranges of pages. The logs can take them back to the last run."""
        wanted = [self._within(window), self._holds(holding) if holding else _TRUE]
        parts = [(rows, 1) for rows in self._feed.present(_SLICE_BYTES)]
        parts += self._changes(_SLICE_BYTES) if at_last_run else []
        return [Slice(self._packed(self._rows(rows, *wanted), 0, weight), rows.size) for rows, weight in parts]

    def logged(self, old: Window | None) -> list[Query]:
        """The decrements and increments, including whole partitions that left or joined."""
        return [self._packed(self._rows(rows, self._within(old)), weight, 0) for rows, weight in self._changes()]

    def changed_keys(self, old: Window | None, new: Window | None) -> list[Query]:
        changed = [self._rows(rows) for rows, _ in self._changes()] or [self._rows(Rows(self._feed.union([])))]
        return [self._select_keys(rows) for rows in changed + self._crossing_rows(old, new)]

    def crossing(self, old: Window | None, new: Window | None) -> list[Query]:
        """Rows that entered or left the window."""
        return [self._packed_by_window(rows, old, new) for rows in self._crossing_rows(old, new)]

    def keys_within(self, window: Window | None, holding: Sequence[str] | None = None) -> list[Query]:
        tests = self._holds(holding) if holding else _TRUE, self._within(window)
        return [self._select_keys(self._rows(rows, *tests)) for rows in self._feed.present()]

    def planned_rows(self, window: Window | None) -> tuple[int, int]:
        """The planner's guesses of how many rows count, and of how many there are."""
        everything = [rows.relation for rows in self._feed.present()]
        counting, total = (
            scalar(self._conn, sql.SQL("EXPLAIN (FORMAT JSON) ") + joined(queries, _UNION))[0]["Plan"]["Plan Rows"]
            for queries in (self.keys_within(window), everything)
        )
        return counting, total

    def _holds(self, names: Sequence[str]) -> Query:
        item_type = self._source.item_type
        wanted = sql.SQL("{}::text[]::{}[]").format(list(names), trusted(item_type.name))
        if self._source.is_array:
            return sql.SQL("{}::{}[] && {}").format(self._item, trusted(item_type.name), wanted)
        return sql.SQL("{} {} ANY ({})").format(typed(self._item, item_type), trusted(item_type.equals), wanted)

    def with_keys(self, lists: list[list[Query]], old: Window | None, new: Window | None, scans: int) -> list[Query]:
        """The present rows of some baskets. Each of the disjoint `lists` has an array for each key column."""
        if not lists:
            return []
        names = [sql.Identifier(f"key{i}") for i in range(len(self._keys))]
        tests = [_equality(column, key_type) for column, key_type in self._typed_keys()]
        match = joined([sql.SQL("{} touched.{}").format(*pair) for pair in zip(tests, names, strict=True)], " AND ")
        listings = [sql.SQL("SELECT unnest(") + joined(arrays, "), unnest(") + sql.SQL(")") for arrays in lists]

        def query(keys: Sequence[Query], plan: str, sources: list[Query]) -> Query:
            touched = sql.SQL("WITH touched ({}) AS MATERIALIZED ({}) ").format(joined(names), joined(keys, _UNION))
            rows = joined([sql.SQL(plan).format(source, match, tests[0]) for source in sources], _UNION)
            return touched + self._packed_by_window(rows, old, new)

        # The plans are spelled out: probes where there is an index, else one scan against a hash of the keys.
        probe = "SELECT source.* FROM touched, LATERAL (SELECT * FROM ({0}) source WHERE {1} OFFSET 0) source"
        if len(names) == 1:  # One index scan for all keys is quicker.
            probe = "SELECT * FROM ({0}) source WHERE {2} ANY (ARRAY(TABLE touched))"
        scan = "SELECT * FROM ({0}) source WHERE EXISTS (SELECT FROM touched WHERE {1})"
        indexed = self._probeable()
        probed = [self._rows(rows) for rows in self._feed.present() if rows.member in indexed]
        ranges = self._feed.present(2**62, scans) if len(probed) < len(self._feed.members) else []
        scanned = [self._rows(rows) for rows in ranges if rows.member not in indexed]
        return [
            *(query([listing], probe, probed) for listing in listings if probed),
            *(query(listings, scan, scanned[part::scans]) for part in range(min(scans, len(scanned)))),
        ]

    def is_indexed(self) -> bool:
        """Whether a basket's rows can be found without a scan."""
        return not self._keys or len(self._probeable()) == len(self._feed.members)

    def _probeable(self) -> set[int]:
        """No index serves a key that must be converted to the other side's type, such as integer to numeric."""
        is_converted = any(
            column.base_type != key_type.name
            and key_type.form != "integer"
            and {column.base_type, key_type.name} != {"text", "character varying"}
            for column, key_type in self._typed_keys()
        )
        return set() if is_converted else self._feed.indexed(self._side.keys)

    def _typed_keys(self) -> list[tuple[Column, ValueType]]:
        return list(zip(map(self._side.column, self._side.keys), self._source.key_types, strict=True))

    def backlog(self, old: Window | None, new: Window | None) -> Backlog:
        deleted, inserted, table_rows = self._feed.backlog
        for rows in self._crossing_rows(old, new):
            query = sql.SQL("SELECT count(*) FILTER (WHERE {}), count(*) FROM {}")
            ((left, both),) = self._conn.execute(query.format(self._within(old), _named(rows))).fetchall()
            deleted, inserted = deleted + left, inserted + both - left
        return Backlog(deleted, inserted, table_rows)

    def _changes(self, slice_bytes: int | None = None) -> list[tuple[Rows, int]]:
        deleted, inserted = self._feed.deleted(slice_bytes), self._feed.inserted(slice_bytes)
        return [(rows, 1) for rows in deleted] + [(rows, -1) for rows in inserted]

    def _crossing_rows(self, old: Window | None, new: Window | None) -> list[Query]:
        if not (self._side.time and old and new) or old == new:
            return []
        # The two ranges are there for an index to use; either edge may have moved either way.
        crossing = sql.SQL(
            """({0} BETWEEN least({1}, {2}) AND greatest({1}, {2})
                OR {0} BETWEEN least({3}, {4}) AND greatest({3}, {4})) AND ({5}) <> ({6})"""
        ).format(
            sql.Identifier(self._side.time),
            *(old.edge(old.start), new.edge(new.start), old.edge(old.end), new.edge(new.end)),
            *(self._within(old), self._within(new)),
        )
        return [self._rows(rows, crossing) for rows in self._feed.present()]

    def _within(self, window: Window | None) -> Query:
        if not (self._side.time and window):
            return _TRUE
        time = sql.Identifier(self._side.time)
        return sql.SQL("{} BETWEEN {} AND {}").format(time, window.edge(window.start), window.edge(window.end))

    def _rows(self, rows: Rows, *conditions: Query) -> Query:
        """The rows of a relation that have a key and pass the model's filter."""
        required = self._keys + [self._item] * (self._source.is_array and not self._is_header)
        tests = [*conditions, *(sql.SQL("{} IS DISTINCT FROM NULL").format(column) for column in required)]
        if self._side.filter:
            tests.append(trusted(f"({self._side.filter})"))
        return sql.SQL("SELECT * FROM {} source WHERE {}").format(rows.relation, joined(tests or [_TRUE], " AND "))

    def _select_keys(self, rows: Query) -> Query:
        keys = [typed(*pair) for pair in zip(self._keys, self._source.key_types, strict=True)]
        return sql.SQL("SELECT {} FROM {}").format(joined(keys), _named(rows))

    def _packed_by_window(self, rows: Query, old: Window | None, new: Window | None) -> Query:
        if not self._side.time:
            return self._packed(rows, 1, 1)
        before, after = (sql.SQL("({})::integer").format(self._within(window)) for window in (old, new))
        return self._packed(rows, before, after) + sql.SQL(" WHERE {} + {} > 0 GROUP BY 2, 3").format(before, after)

    def _packed(self, rows: Query, before: Query | int, after: Query | int) -> Query:
        columns = wire.aggregates(self._source, self._side.keys, is_header=self._is_header)
        return sql.SQL("SELECT {}, {}, {}, {} FROM {}").format(self._is_header, before, after, columns, _named(rows))


def sides_of(snapshot: Snapshot) -> list[SideQueries]:
    return [SideQueries(snapshot, side) for side in snapshot.model.source.sides]


def typed(value: Query, value_type: ValueType, brackets: str = "") -> Query:
    collation = f" COLLATE {value_type.collation}" if value_type.collation else ""
    return sql.SQL("{}::{}").format(value, trusted(value_type.name + brackets + collation))


def _equality(key: Column, key_type: ValueType) -> Query:
    """The start of a comparison. Where the two sides' collations differ, the column's own keeps its index usable."""
    collation = f" COLLATE {key.collation}" if key.collation not in (None, key_type.collation) else ""
    return sql.SQL("source.{}{} {}").format(sql.Identifier(key.name), trusted(collation), trusted(key_type.equals))


def _named(rows: Query) -> Query:
    return sql.SQL("({}) selected").format(rows)
