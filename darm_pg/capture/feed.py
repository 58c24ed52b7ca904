"""One table's changes since a model's last run, as relations that SQL can select from.

The rows at the last run are the present rows, less the inserted ones, plus the deleted ones.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

from psycopg import sql

from darm_pg.capture.log import Unseen, is_among
from darm_pg.capture.survey import Survey
from darm_pg.capture.tables import SurveyedTable
from darm_pg.db.connection import Connection, Quoted, joined, scalar
from darm_pg.models.source import Column, TrackedTable

_TYPICAL_ROW_BYTES = 50
_TRUE, _NOTHING = sql.SQL("true"), sql.SQL("")


class Member(NamedTuple):
    """A table that holds some of the rows: the table itself, a partition or a child."""

    oid: int
    name: Quoted
    kind: str
    rows: int
    """The planner's estimate, or -1 if it has none."""


class FeedRows(NamedTuple):
    relation: sql.Composable
    """A query in parentheses, which has the tracked columns under their own names."""
    size: int = 0
    """About its bytes on disk, if it is a slice."""
    member: int | None = None


class FeedBacklog(NamedTuple):
    """How many rows have changed, and roughly how many there are."""

    deleted: int
    inserted: int
    table_rows: int


class Feed:
    """The rows that a table has now. Only a captured one also has changes."""

    def __init__(self, conn: Connection, tracked: TrackedTable, root: Member, members: list[Member]) -> None:
        self._conn, self.table, self.columns = conn, tracked.table, tracked.columns
        self.root, self.members = root, members

    @classmethod
    def unattached(cls, conn: Connection, tracked: TrackedTable) -> Feed:
        """The present rows of a table that has no model. The darm schema need not exist."""
        found = conn.execute(
            """WITH RECURSIVE member (oid, is_root) AS (
                   SELECT %s::regclass::oid, true
                   UNION SELECT inhrelid, false FROM pg_inherits JOIN member ON inhparent = member.oid
                   WHERE NOT inhdetachpending)
               SELECT oid, oid::regclass::text, relkind::text,
                      CASE WHEN relpages > 0 AND reltuples > 0 THEN reltuples::bigint ELSE -1 END
               FROM member JOIN pg_class USING (oid)
               ORDER BY NOT is_root, member.oid""",
            [str(tracked.table)],
        )
        tables = [Member(oid, Quoted(name), kind, rows) for oid, name, kind, rows in found]
        return cls(conn, tracked, tables[0], [table for table in tables if table.kind == "r"])

    @property
    def tables(self) -> list[Quoted]:
        """Every table of the user's that the relations read."""
        return [member.name for member in self.members]

    @cached_property
    def backlog(self) -> FeedBacklog:
        return FeedBacklog(0, 0, self._estimated_rows(self.members))

    def present(self, slice_bytes: int | None = None, fewest: int = 1) -> list[FeedRows]:
        """With `slice_bytes`, each member comes in ranges of pages, and in at least `fewest` of them."""
        if slice_bytes is None:
            return [FeedRows(self._rows_of(member.name), member=member.oid) for member in self.members]
        query = """SELECT pg_relation_size(t) / current_setting('block_size')::integer, pg_table_size(t)
                   FROM unnest(%s::oid[]) t"""
        sizes = self._conn.execute(query, [[member.oid for member in self.members]]).fetchall()
        return [
            FeedRows(self._rows_of(member.name, _on_pages(part)), size * len(part) // pages, member.oid)
            for member, (pages, size) in zip(self.members, sizes, strict=True)
            for part in _split(range(pages), min(slice_bytes * pages // max(1, size), -(-pages // fewest)))
        ]

    def deleted(self) -> list[FeedRows]:
        return []

    def inserted(self) -> list[FeedRows]:
        return []

    def union(self, parts: Sequence[FeedRows]) -> sql.Composable:
        """The parts as one relation."""
        if not parts:
            nothing = [_typed(sql.NULL, column, _collation(column)) for column in self.columns]
            return sql.SQL("(SELECT {} WHERE false)").format(joined(nothing))
        return sql.SQL("({})").format(joined([part.relation for part in parts], " UNION ALL "))

    def indexed(self, columns: Sequence[str]) -> set[int]:
        """The members that have a full index whose leading columns find the rows with given values."""
        wanted = set(columns)
        return {member for member, leading in self._indexes if set(leading[: len(wanted)]) == wanted}

    @cached_property
    def _indexes(self) -> list[tuple[int, list[str | None]]]:
        """Each index's member and columns. An expression, or a column under another collation, is None."""
        query = """
            SELECT indrelid, ARRAY(
                SELECT (SELECT attname::text FROM pg_attribute
                        WHERE (attrelid, attnum, attcollation) = (indrelid, indkey[n], indcollation[n]))
                FROM generate_series(0, indnkeyatts - 1) n)
            FROM pg_index WHERE indrelid = ANY (%s::oid[]) AND indisvalid AND indpred IS NULL
              AND (SELECT (SELECT amname FROM pg_am WHERE oid = relam) FROM pg_class WHERE oid = indexrelid)
                  IN ('btree', 'hash')"""
        return self._conn.execute(query, [[member.oid for member in self.members]]).fetchall()

    def _estimated_rows(self, tables: Sequence[Member | SurveyedTable]) -> int:
        unanalyzed = [table.oid for table in tables if table.rows < 0]
        query = "SELECT sum(pg_relation_size(t))::bigint / %s FROM unnest(%s::oid[]) t"
        guessed = scalar(self._conn, query, [_TYPICAL_ROW_BYTES, unanalyzed]) if unanalyzed else 0
        return int(guessed + sum(max(0, table.rows) for table in tables))

    def _rows_of(self, table: Quoted, condition: sql.Composable = _TRUE) -> sql.Composable:
        columns = joined([_typed(sql.Identifier(column.name), column) for column in self.columns])
        return sql.SQL("(SELECT {} FROM ONLY {} WHERE {})").format(columns, table, condition)


class CapturedFeed(Feed):
    def __init__(self, conn: Connection, survey: Survey) -> None:
        super().__init__(conn, survey.tracked, _member(survey.root), list(map(_member, survey.members)))
        self._survey, self._names = survey, [column.name for column in self.columns]

    @property
    def tables(self) -> list[Quoted]:
        return [Quoted(table.name) for table in self._survey.members + self._survey.departed]

    @cached_property
    def backlog(self) -> FeedBacklog:
        survey = self._survey
        return FeedBacklog(
            sum(one.deleted + one.packed for one in survey.unseen) + self._estimated_rows(survey.departed),
            sum(one.inserted for one in survey.unseen) + self._estimated_rows(survey.joined),
            self._estimated_rows(survey.members),
        )

    def deleted(self) -> list[FeedRows]:
        news = self._survey.unseen
        return [
            *(FeedRows(self._rows_of(Quoted(table.name))) for table in self._survey.departed),
            *(self._single_rows(one, "D", "old") for one in news if one.deleted),
            *(self._packed_rows(one) for one in news if one.packed and one.log.has_columns),
        ]

    def inserted(self) -> list[FeedRows]:
        return [
            *(FeedRows(self._rows_of(Quoted(table.name))) for table in self._survey.joined),
            *(self._single_rows(one, "I", "new") for one in self._survey.unseen if one.inserted),
        ]

    def _single_rows(self, unseen: Unseen, kind: str, side: str) -> FeedRows:
        return self._logged(unseen, unseen.log.fields(side, self._names), unseen.log.is_change(kind, self._names))

    def _packed_rows(self, unseen: Unseen) -> FeedRows:
        values = [sql.SQL("unnest({})").format(field) for field in unseen.log.fields("packed", self._names)]
        return self._logged(unseen, values, sql.SQL("kind = 'P'"))

    def _logged(self, unseen: Unseen, values: Sequence[sql.Composable], is_of_kind: sql.Composable) -> FeedRows:
        columns = [
            _typed(value, column, _collation(column)) for value, column in zip(values, self.columns, strict=True)
        ]
        condition = joined([_on_pages(unseen.pages), is_of_kind, self._counts(unseen)], " AND ")
        # OFFSET keeps a caller's filter, and our casts under it, away from the rows of other models and of markers.
        return FeedRows(
            sql.SQL("(SELECT {} FROM {} WHERE {} OFFSET 0)").format(joined(columns), unseen.log.table, condition)
        )

    def _counts(self, unseen: Unseen) -> sql.Composable:
        """Whether a logged row is a change to what the last run counted."""
        # A partition that darm.drop_partition copied is taken back as of that copy.
        copied = sql.SQL("(member <> {} OR xid = {} OR pg_visible_in_snapshot(xid, {}))")
        drops = [copied.format(m.member, m.xid, m.details[2]) for m in self._survey.markers if m.kind == "dropped"]
        return joined([unseen.log.is_unseen, is_among(self._survey.adopted), *drops], " AND ")


def _member(table: SurveyedTable) -> Member:
    return Member(table.oid, Quoted(table.name), table.kind, table.rows)


def _split(pages: range, step: int) -> list[range]:
    step = max(1, step)
    return [pages[start : start + step] for start in range(0, len(pages), step)]


def _on_pages(pages: range) -> sql.Composable:
    return sql.SQL("ctid >= {} AND ctid < {}").format(f"({pages.start},0)", f"({pages.stop},0)")


def _collation(column: Column) -> sql.Composable:
    return sql.SQL(" COLLATE {}").format(column.collation) if column.collation else _NOTHING


def _typed(value: sql.Composable, column: Column, collation: sql.Composable = _NOTHING) -> sql.Composable:
    # A domain over an enum has no equality operator until it is cast.
    return sql.SQL("{}::{}{} AS {}").format(value, column.base_type, collation, sql.Identifier(column.name))
