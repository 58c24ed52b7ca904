"""The SQL that reads a source. It only selects and packs; the worker does the joining and netting.

Each query gives rows of (is_header, before, after, the columns that `wire` packs). The two
weights say how often each of those source rows counts in the state before the changes and after
them: rows now, less increments, plus decrements, are the rows before.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from psycopg import sql

from darm_pg.capture import log
from darm_pg.capture.snapshot import Snapshot
from darm_pg.capture.survey import Survey, SurveyedTable
from darm_pg.db.connection import joined, scalar, trusted
from darm_pg.models.source import Column, ValueType
from darm_pg.models.window import Window
from darm_pg.reading import wire

Query = sql.Composable

_TRUE = sql.SQL("true")
_UNION = " UNION ALL "
_SLICE_BYTES = 8 << 20
_TYPICAL_ROW_BYTES = 50


class Slice(NamedTuple):
    query: Query
    size: int
    """Bytes on disk."""


class Backlog(NamedTuple):
    """How many rows of one side have changed, and roughly how many there are."""

    deleted: int
    inserted: int
    table_rows: int
    logged: int
    """All rows in the logs, including those of tables that the model has not adopted."""


class SideQueries:
    def __init__(self, snapshot: Snapshot, survey: Survey) -> None:
        self._conn, self._source = snapshot.conn, snapshot.model.source
        self._survey, self._side = survey, survey.side
        self._is_header = survey is not snapshot.surveys[0]
        self._keys = [sql.Identifier(key) for key in self._side.keys]
        self._item = sql.Identifier(self._source.item)

    def slices(
        self, window: Window | None, *, at_last_run: bool = False, holding: Sequence[str] | None = None
    ) -> list[Slice]:
        """All rows that count, in ranges of pages. The logs can take them back to the last run."""
        relations: list[tuple[Query, Query, int]] = [(_only(table), _TRUE, 1) for table in self._survey.members]
        wanted = [self._within(window), self._holds(holding) if holding else _TRUE]
        parts = [
            (self._rows(relation, in_range, condition, *wanted), weight, size)
            for relation, condition, weight in relations + (self._change_tables() if at_last_run else [])
            for in_range, size in self._ranges(relation, _SLICE_BYTES)
        ]
        if at_last_run:
            parts += [(self._rows(relation, *wanted), 1, size) for relation, size in self._bulk_slices()]
        return [Slice(self._packed(rows, 0, weight), size) for rows, weight, size in parts]

    def _bulk_slices(self) -> list[tuple[Query, int]]:
        query = sql.SQL("SELECT ctid::text, darm_rows FROM {} WHERE darm_rows > 0 AND {}")
        found = self._conn.execute(query.format(log.decrement(self._survey.capture), self._is_adopted()))
        step = _SLICE_BYTES // _TYPICAL_ROW_BYTES
        return [
            (
                self._bulk_deletions(trusted(f"ctid = '{place}'"), f"[{start + 1}:{start + step}]"),
                min(step, rows - start) * _TYPICAL_ROW_BYTES,
            )
            for place, rows in found.fetchall()
            for start in range(0, rows, step)
        ]

    def _ranges(self, relation: Query, most_bytes: int, fewest: int = 1) -> list[tuple[Query, int]]:
        """Conditions that split a table into ranges of pages, and each range's bytes on disk."""
        ((size, size_with_toast, page_size),) = self._conn.execute(
            """SELECT pg_relation_size(t), pg_table_size(t), current_setting('block_size')::integer
               FROM CAST(%s AS regclass) t""",
            [relation.as_string(self._conn).removeprefix("ONLY ")],
        ).fetchall()
        pages = size // page_size
        step = max(1, min(most_bytes * pages // max(1, size_with_toast), -(-pages // fewest)))
        return [
            (
                trusted(f"ctid >= '({start},0)' AND ctid < '({start + step},0)'"),
                size_with_toast * min(step, pages - start) // pages,
            )
            for start in range(0, pages, step)
        ]

    def logged(self, old: Window | None) -> list[Query]:
        """The decrements and increments, including whole partitions that left or joined."""
        return [
            self._packed(self._rows(relation, condition, self._within(old)), weight, 0)
            for relation, condition, weight in self._change_relations()
        ]

    def changed_keys(self, old: Window | None, new: Window | None) -> list[Query]:
        changed = [self._rows(relation, condition) for relation, condition, _ in self._change_relations()]
        return [self._select_keys(rows) for rows in changed + self._crossing_rows(old, new)]

    def crossing(self, old: Window | None, new: Window | None) -> list[Query]:
        """Rows that entered or left the window."""
        return [self._packed_by_window(rows, old, new) for rows in self._crossing_rows(old, new)]

    def keys_within(self, window: Window | None, holding: Sequence[str] | None = None) -> list[Query]:
        tests = self._holds(holding) if holding else _TRUE, self._within(window)
        return [self._select_keys(self._rows(_only(table), *tests)) for table in self._survey.members]

    def planned_rows(self, window: Window | None) -> tuple[int, int]:
        """The planner's guesses of how many rows count, and of how many there are."""
        everything = [sql.SQL("SELECT FROM {}").format(_only(table)) for table in self._survey.members]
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
        probed = [self._rows(_only(table)) for table in self._survey.members if table.oid in indexed]
        scanned = [
            self._rows(_only(table), in_range)
            for table in self._survey.members
            if table.oid not in indexed
            for in_range, _ in self._ranges(_only(table), 2**62, scans)
        ]
        return [
            *(query([listing], probe, probed) for listing in listings if probed),
            *(query(listings, scan, scanned[part::scans]) for part in range(min(scans, len(scanned)))),
        ]

    def is_indexed(self) -> bool:
        """Whether a basket's rows can be found without a scan."""
        return not self._keys or len(self._probeable()) == len(self._survey.members)

    def _probeable(self) -> set[int]:
        """No index serves a key that must be converted to the other side's type, such as integer to numeric."""
        is_converted = any(
            column.base_type != key_type.name
            and key_type.form != "integer"
            and {column.base_type, key_type.name} != {"text", "character varying"}
            for column, key_type in self._typed_keys()
        )
        return set() if is_converted else self.indexed(self._side.keys)

    def _typed_keys(self) -> list[tuple[Column, ValueType]]:
        return list(zip(map(self._side.column, self._side.keys), self._source.key_types, strict=True))

    def indexed(self, columns: Sequence[str]) -> set[int]:
        """The members that have a full index whose leading columns find the rows with given values."""
        query = """
            SELECT i.indrelid FROM pg_index i JOIN pg_class c ON c.oid = i.indexrelid
            WHERE i.indrelid = ANY (%(tables)s::oid[]) AND i.indisvalid AND i.indpred IS NULL
              AND c.relam IN (SELECT oid FROM pg_am WHERE amname IN ('btree', 'hash'))
              AND (SELECT count(DISTINCT a.attnum) FROM generate_series(0, least(i.indnkeyatts, %(count)s) - 1) n
                   JOIN pg_attribute a ON (a.attrelid, a.attnum) = (i.indrelid, i.indkey[n])
                   WHERE a.attname = ANY (%(columns)s) AND a.attcollation = i.indcollation[n]) = %(count)s"""
        tables = [table.oid for table in self._survey.members]
        parameters = {"tables": tables, "columns": list(columns), "count": len(set(columns))}
        return {oid for (oid,) in self._conn.execute(query, parameters)}

    def backlog(self, old: Window | None, new: Window | None) -> Backlog:
        capture, adopted = self._survey.capture, self._is_adopted()
        changed = {1: 0, -1: 0}
        counts = sql.SQL("SELECT coalesce(sum(coalesce(darm_rows, 1)) FILTER (WHERE {}), 0), count(*) FROM {}")
        logged = 0
        for table, weight in ((log.decrement(capture), 1), (log.increment(capture), -1)):
            ((changed[weight], rows),) = self._conn.execute(counts.format(adopted, table)).fetchall()
            logged += rows
        for rows in self._crossing_rows(old, new):
            query = sql.SQL("SELECT count(*) FILTER (WHERE {}), count(*) FROM {}")
            ((left, both),) = self._conn.execute(query.format(self._within(old), _named(rows))).fetchall()
            changed[1] += left
            changed[-1] += both - left
        return Backlog(
            changed[1] + self._estimated_rows(self._survey.departed),
            changed[-1] + self._estimated_rows(self._survey.joined),
            self._estimated_rows(self._survey.members),
            logged,
        )

    def _estimated_rows(self, tables: list[SurveyedTable]) -> int:
        unanalyzed = [table.oid for table in tables if table.rows < 0]
        query = "SELECT sum(pg_relation_size(t))::bigint / %s FROM unnest(%s::oid[]) t"
        guessed = scalar(self._conn, query, [_TYPICAL_ROW_BYTES, unanalyzed]) if unanalyzed else 0
        return int(guessed + sum(max(0, table.rows) for table in tables))

    def _change_relations(self) -> list[tuple[Query, Query, int]]:
        is_packable = not any(column.base_type.endswith("[]") for column in self._side.columns)
        return self._change_tables() + [(self._bulk_deletions(self._is_adopted()), _TRUE, 1)] * is_packable

    def _bulk_deletions(self, condition: Query, subscript: str = "") -> Query:
        """The rows that the decrement holds in arrays."""
        columns = [
            trusted(f"unnest(darm_packed_{place}{subscript}) AS ") + sql.Identifier(column.name)
            for place, column in enumerate(self._side.columns, 1)
        ]
        query = sql.SQL("(SELECT {} FROM {} WHERE darm_rows > 0 AND {}) bulk")
        return query.format(joined(columns), log.decrement(self._survey.capture), condition)

    def _change_tables(self) -> list[tuple[Query, Query, int]]:
        capture, adopted = self._survey.capture, self._is_adopted()
        return [
            (log.decrement(capture), sql.SQL("darm_rows IS NULL AND ") + adopted, 1),
            (log.increment(capture), adopted, -1),
            *((_only(table), _TRUE, 1) for table in self._survey.departed),
            *((_only(table), _TRUE, -1) for table in self._survey.joined),
        ]

    def _is_adopted(self) -> Query:
        return sql.SQL("darm_table = ANY ({}::oid[])").format("{" + ",".join(map(str, self._survey.adopted)) + "}")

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
        return [self._rows(_only(table), crossing) for table in self._survey.members]

    def _within(self, window: Window | None) -> Query:
        if not (self._side.time and window):
            return _TRUE
        time = sql.Identifier(self._side.time)
        return sql.SQL("{} BETWEEN {} AND {}").format(time, window.edge(window.start), window.edge(window.end))

    def _rows(self, relation: Query, *conditions: Query) -> Query:
        """The rows of a relation that have a key and pass the model's filter."""
        required = self._keys + [self._item] * (self._source.is_array and not self._is_header)
        tests = [*conditions, *(sql.SQL("{} IS DISTINCT FROM NULL").format(column) for column in required)]
        if self._side.filter:
            tests.append(trusted(f"({self._side.filter})"))
        # A domain over an enum has no equality operator until it is cast.
        columns = joined(
            [
                sql.SQL("{0}::{1} AS {0}").format(sql.Identifier(c.name), trusted(c.base_type))
                for c in self._side.columns
            ]
        )
        return sql.SQL("SELECT {} FROM {} WHERE {}").format(columns, relation, joined(tests, " AND "))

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
    return [SideQueries(snapshot, survey) for survey in snapshot.surveys]


def typed(value: Query, value_type: ValueType, brackets: str = "") -> Query:
    collation = f" COLLATE {value_type.collation}" if value_type.collation else ""
    return sql.SQL("{}::{}").format(value, trusted(value_type.name + brackets + collation))


def _equality(key: Column, key_type: ValueType) -> Query:
    """The start of a comparison. Where the two sides' collations differ, the column's own keeps its index usable."""
    collation = f" COLLATE {key.collation}" if key.collation not in (None, key_type.collation) else ""
    return sql.SQL("source.{}{} {}").format(sql.Identifier(key.name), trusted(collation), trusted(key_type.equals))


def _only(table: SurveyedTable) -> Query:
    return trusted(f"ONLY {table.name}")


def _named(rows: Query) -> Query:
    return sql.SQL("({}) selected").format(rows)
