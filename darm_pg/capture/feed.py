"""One table's changes since a model's last run, as relations that SQL can select from.

The rows at the last run are the present rows, less the inserted ones, plus the deleted ones.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

from psycopg import sql

from darm_pg.capture import log
from darm_pg.capture.survey import Survey, SurveyedTable
from darm_pg.db.connection import Connection, Quoted, joined, scalar
from darm_pg.models.source import Column, Tracked

_TYPICAL_ROW_BYTES = 50
_TRUE = sql.SQL("true")


class Member(NamedTuple):
    """A table that holds some of the rows: the table itself, a partition or a child."""

    oid: int
    name: Quoted
    kind: str = "r"


class Rows(NamedTuple):
    relation: sql.Composable
    """A query in parentheses, which has the tracked columns under their own names."""
    size: int = 0
    """About its bytes on disk, if it is a slice."""
    member: int | None = None


class Backlog(NamedTuple):
    """How many rows have changed, and roughly how many there are."""

    deleted: int
    inserted: int
    table_rows: int


class Feed:
    """With `slice_bytes`, a method gives its rows in ranges of pages: at least `fewest` for each table."""

    def __init__(self, conn: Connection, tracked: Tracked, root: Member, members: list[Member]) -> None:
        self._conn, self.table, self.columns = conn, tracked.table, tracked.columns
        self.root, self.members = root, members

    @classmethod
    def unattached(cls, conn: Connection, tracked: Tracked) -> Feed:
        """The present rows of a table that has no model. The darm schema need not exist."""
        found = conn.execute(
            """WITH RECURSIVE member (oid, is_root) AS (
                   SELECT %s::regclass::oid, true
                   UNION SELECT inhrelid, false FROM pg_inherits JOIN member ON inhparent = member.oid
                   WHERE NOT inhdetachpending)
               SELECT oid, oid::regclass::text, relkind::text FROM member JOIN pg_class USING (oid)
               ORDER BY NOT is_root, member.oid""",
            [str(tracked.table)],
        )
        tables = [Member(oid, Quoted(name), kind) for oid, name, kind in found]
        return cls(conn, tracked, tables[0], [table for table in tables if table.kind == "r"])

    @property
    def tables(self) -> list[Quoted]:
        """Every table of the user's that the relations read."""
        return [member.name for member in self.members]

    @property
    def backlog(self) -> Backlog:
        return Backlog(0, 0, 0)

    def present(self, slice_bytes: int | None = None, fewest: int = 1) -> list[Rows]:
        return [
            rows._replace(member=member.oid)
            for member in self.members
            for rows in self._whole(member.name, slice_bytes, fewest)
        ]

    def deleted(self, slice_bytes: int | None = None, fewest: int = 1) -> list[Rows]:
        return []

    def inserted(self, slice_bytes: int | None = None, fewest: int = 1) -> list[Rows]:
        return []

    def union(self, parts: Sequence[Rows]) -> sql.Composable:
        """The parts as one relation."""
        if not parts:
            nothing = [_typed(sql.NULL, column) for column in self.columns]
            return sql.SQL("(SELECT {} WHERE false)").format(joined(nothing))
        return sql.SQL("({})").format(joined([part.relation for part in parts], " UNION ALL "))

    def indexed(self, columns: Sequence[str]) -> set[int]:
        """The members that have a full index whose leading columns find the rows with given values."""
        query = """
            SELECT i.indrelid FROM pg_index i JOIN pg_class c ON c.oid = i.indexrelid
            WHERE i.indrelid = ANY (%(tables)s::oid[]) AND i.indisvalid AND i.indpred IS NULL
              AND c.relam IN (SELECT oid FROM pg_am WHERE amname IN ('btree', 'hash'))
              AND (SELECT count(DISTINCT a.attnum) FROM generate_series(0, least(i.indnkeyatts, %(count)s) - 1) n
                   JOIN pg_attribute a ON (a.attrelid, a.attnum) = (i.indrelid, i.indkey[n])
                   WHERE a.attname = ANY (%(columns)s) AND a.attcollation = i.indcollation[n]) = %(count)s"""
        tables = [member.oid for member in self.members]
        parameters = {"tables": tables, "columns": list(columns), "count": len(set(columns))}
        return {oid for (oid,) in self._conn.execute(query, parameters)}

    def _whole(self, table: Quoted, slice_bytes: int | None, fewest: int) -> list[Rows]:
        values = [sql.Identifier(column.name) for column in self.columns]
        return [
            Rows(self._select(values, table, in_range), size)
            for in_range, size in self._ranges(table, slice_bytes, fewest)
        ]

    def _select(self, values: Sequence[sql.Composable], table: Quoted, *conditions: sql.Composable) -> sql.Composable:
        columns = [_typed(*pair) for pair in zip(values, self.columns, strict=True)]
        return sql.SQL("(SELECT {} FROM ONLY {} WHERE {})").format(joined(columns), table, joined(conditions, " AND "))

    def _ranges(self, table: Quoted, most_bytes: int | None, fewest: int) -> list[tuple[sql.Composable, int]]:
        """Conditions that split a table into ranges of pages, and each range's bytes on disk."""
        if most_bytes is None:
            return [(_TRUE, 0)]
        ((size, size_with_toast, page_size),) = self._conn.execute(
            """SELECT pg_relation_size(t), pg_table_size(t), current_setting('block_size')::integer
               FROM CAST(%s AS regclass) t""",
            [str(table)],
        ).fetchall()
        pages = size // page_size
        step = max(1, min(most_bytes * pages // max(1, size_with_toast), -(-pages // fewest)))
        return [
            (
                sql.SQL("ctid >= {} AND ctid < {}").format(f"({start},0)", f"({start + step},0)"),
                size_with_toast * min(step, pages - start) // pages,
            )
            for start in range(0, pages, step)
        ]


class CapturedFeed(Feed):
    def __init__(self, conn: Connection, survey: Survey) -> None:
        root = next(table for table in survey.tables if table.is_root)
        super().__init__(conn, survey.tracked, _member(root), list(map(_member, survey.members)))
        self._survey = survey
        self._decrement, self._increment = (
            Quoted(t(survey.capture).as_string()) for t in (log.decrement, log.increment)
        )

    @property
    def tables(self) -> list[Quoted]:
        return [Quoted(table.name) for table in self._survey.members + self._survey.departed]

    @property
    def has_news(self) -> bool:
        survey = self._survey
        return bool(self._logged[2] or survey.has_markers or survey.joined or survey.departed)

    @cached_property
    def backlog(self) -> Backlog:
        deleted, inserted, _ = self._logged
        return Backlog(
            deleted + self._estimated_rows(self._survey.departed),
            inserted + self._estimated_rows(self._survey.joined),
            self._estimated_rows(self._survey.members),
        )

    def deleted(self, slice_bytes: int | None = None, fewest: int = 1) -> list[Rows]:
        parts = self._whole_tables(self._survey.departed, slice_bytes, fewest)
        if self._logged[0]:
            parts += self._log_rows(self._decrement, slice_bytes, fewest) + self._packed_rows(slice_bytes)
        return parts

    def inserted(self, slice_bytes: int | None = None, fewest: int = 1) -> list[Rows]:
        parts = self._whole_tables(self._survey.joined, slice_bytes, fewest)
        return parts + (self._log_rows(self._increment, slice_bytes, fewest) if self._logged[1] else [])

    @cached_property
    def _logged(self) -> tuple[int, int, int]:
        counts = sql.SQL("SELECT coalesce(sum(coalesce(darm_rows, 1)) FILTER (WHERE {}), 0), count(*) FROM {}")
        (deleted, one), (inserted, other) = (
            self._conn.execute(counts.format(self._is_adopted, table)).fetchall()[0]
            for table in (self._decrement, self._increment)
        )
        return deleted, inserted, one + other

    @property
    def _is_adopted(self) -> sql.Composable:
        return sql.SQL("darm_table = ANY ({}::oid[])").format("{" + ",".join(map(str, self._survey.adopted)) + "}")

    def _whole_tables(self, tables: list[SurveyedTable], slice_bytes: int | None, fewest: int) -> list[Rows]:
        return [rows for table in tables for rows in self._whole(Quoted(table.name), slice_bytes, fewest)]

    def _log_rows(self, table: Quoted, slice_bytes: int | None, fewest: int) -> list[Rows]:
        values = [sql.Identifier(column.name) for column in self.columns]
        return [
            Rows(self._select(values, table, in_range, sql.SQL("darm_rows IS NULL"), self._is_adopted), size)
            for in_range, size in self._ranges(table, slice_bytes, fewest)
        ]

    def _packed_rows(self, slice_bytes: int | None) -> list[Rows]:
        """The rows that the decrement holds in arrays."""

        def unpacked(condition: sql.Composable, subscript: str = "") -> sql.Composable:
            values = [Quoted(f"unnest(darm_packed_{place}{subscript})") for place in range(1, len(self.columns) + 1)]
            return self._select(values, self._decrement, sql.SQL("darm_rows > 0"), condition)

        if any(column.base_type.endswith("[]") for column in self.columns):
            return []
        if slice_bytes is None:
            return [Rows(unpacked(self._is_adopted))]
        query = sql.SQL("SELECT ctid::text, darm_rows FROM {} WHERE darm_rows > 0 AND {}")
        step = max(1, slice_bytes // _TYPICAL_ROW_BYTES)
        return [
            Rows(
                unpacked(sql.SQL("ctid = {}").format(place), f"[{start + 1}:{start + step}]"),
                min(step, rows - start) * _TYPICAL_ROW_BYTES,
            )
            for place, rows in self._conn.execute(query.format(self._decrement, self._is_adopted)).fetchall()
            for start in range(0, rows, step)
        ]

    def _estimated_rows(self, tables: list[SurveyedTable]) -> int:
        unanalyzed = [table.oid for table in tables if table.rows < 0]
        query = "SELECT sum(pg_relation_size(t))::bigint / %s FROM unnest(%s::oid[]) t"
        guessed = scalar(self._conn, query, [_TYPICAL_ROW_BYTES, unanalyzed]) if unanalyzed else 0
        return int(guessed + sum(max(0, table.rows) for table in tables))


def _member(table: SurveyedTable) -> Member:
    return Member(table.oid, Quoted(table.name), table.kind)


def _typed(value: sql.Composable, column: Column) -> sql.Composable:
    # A domain over an enum has no equality operator until it is cast.
    return sql.SQL("{}::{} AS {}").format(value, Quoted(column.base_type), sql.Identifier(column.name))
