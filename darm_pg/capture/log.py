"""What a log holds that one feed has not seen yet. sql/10_logs.sql describes its layout."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from psycopg import sql
from psycopg.rows import class_row

from darm_pg.db.connection import Connection, Database, Quoted, joined, scalar

_SHRINK_ABOVE_BYTES = 64 << 20


class Marker(NamedTuple):
    xid: str
    member: int
    kind: str
    details: list[str]


class Log(NamedTuple):
    id: int
    columns: dict[str, str]
    """How each column is stored, in the log's order."""
    seen: str
    """The snapshot of the feed's last run."""
    is_intact: bool
    is_current: bool
    """Whether the triggers should append to this one."""
    has_columns: bool
    """Whether it has all of the feed's columns, with the types that they have now."""

    @property
    def table(self) -> Quoted:
        return _table(self.id)

    @property
    def is_unseen(self) -> sql.Composable:
        return sql.SQL("NOT pg_visible_in_snapshot(xid, {})").format(self.seen)

    def fields(self, prefix: str, names: Iterable[str]) -> list[sql.Identifier]:
        """The log's columns that hold the `old`, `new` or `packed` values of these."""
        return [sql.Identifier(f"{prefix}_{list(self.columns).index(name) + 1}") for name in names]

    def is_change(self, kind: str, names: Sequence[str]) -> sql.Composable:
        """Whether a row is of this kind, or is an UPDATE that changed one of these columns."""
        if len(names) == len(self.columns):
            return sql.SQL("kind IN ({}, 'U')").format(kind)
        condition = sql.SQL("(kind = {} OR kind = 'U' AND NOT record_image_eq(ROW({}), ROW({})))")
        return condition.format(kind, joined(self.fields("old", names)), joined(self.fields("new", names)))


class Unseen(NamedTuple):
    """The rows of a log that are new to a feed. The counts are of the tables that the feed has adopted."""

    log: Log
    pages: range
    rows: int
    deleted: int
    """Not counting the packed ones."""
    packed: int
    inserted: int
    has_deletes: bool
    """Whether any came from a DELETE, as opposed to an UPDATE."""
    markers: list[Marker]


def logs_of(conn: Connection, feed: int) -> list[Log]:
    query = """SELECT l.id, l.columns, seen::text, l.print = darm.log_print(l.id) IS TRUE AS is_intact,
                      l.id = darm.current_log(c.id) IS TRUE AS is_current,
                      l.columns @> darm.stored_columns(c.table_name, f.columns) IS TRUE AS has_columns
               FROM darm.feed_log JOIN darm.log l ON l.id = log_id JOIN darm.feed f ON f.id = feed_log.feed_id
               JOIN darm.capture c ON c.id = f.capture_id WHERE f.id = %s ORDER BY l.id"""
    return conn.cursor(row_factory=class_row(Log)).execute(query, [feed]).fetchall()


def unseen(conn: Connection, log: Log, names: Sequence[str], adopted: Iterable[int]) -> Unseen | None:
    is_deleted, is_inserted = (log.is_change(kind, names) if log.has_columns else False for kind in "DI")
    query = sql.SQL(
        """SELECT (min(ctid)::text::point)[0]::bigint, (max(ctid)::text::point)[0]::bigint,
                  count(*) FILTER (WHERE is_adopted), count(*) FILTER (WHERE is_adopted AND {is_deleted}),
                  coalesce(sum(packed) FILTER (WHERE is_adopted), 0),
                  count(*) FILTER (WHERE is_adopted AND {is_inserted}), bool_or(is_adopted AND kind IN ('D', 'P')),
                  array_agg(DISTINCT jsonb_build_array(
                      CASE marker[1] WHEN 'dropped' THEN xid::text END, member::bigint, marker))
                  FILTER (WHERE kind = 'M')
           FROM {table}, LATERAL (SELECT {is_adopted}) a (is_adopted)
           WHERE xid BETWEEN pg_snapshot_xmin({seen}) AND pg_snapshot_xmax(pg_current_snapshot()) AND {is_unseen}"""
    ).format(
        table=log.table,
        seen=log.seen,
        is_unseen=log.is_unseen,
        is_adopted=is_among(adopted),
        is_deleted=is_deleted,
        is_inserted=is_inserted,
    )
    ((first, last, *counts, markers),) = conn.execute(query).fetchall()
    if first is None:
        return None
    found = [Marker(xid, member, kind, details) for xid, member, (kind, *details) in markers or []]
    return Unseen._make([log, range(first, last + 1), *counts, found])


def is_among(members: Iterable[int]) -> sql.Composable:
    return sql.SQL("member = ANY ({}::oid[])").format("{" + ",".join(map(str, members)) + "}")


def clear(database: Database, captures: Sequence[int]) -> None:
    """Delete the rows that every feed has seen, and make their space reusable.

    A worker that does not own the logs leaves the second to autovacuum.
    """
    clearing = sql.SQL("SET LOCAL synchronous_commit = off; SELECT darm.clear_logs({}::integer[])")
    for (log_id,) in database.at_once(clearing.format(list(captures))):
        query = "SELECT pg_table_size(oid) FROM pg_class WHERE oid = to_regclass(%s) AND pg_has_role(relowner, 'USAGE')"
        if size := scalar(database.connection, query, [str(_table(log_id))]):
            # Giving space back needs a lock that writers would feel, so that is for a log that grew large.
            shrink = size > _SHRINK_ABOVE_BYTES
            database.connection.execute(sql.SQL("VACUUM (SKIP_LOCKED, TRUNCATE {}) {}").format(shrink, _table(log_id)))


def _table(log_id: int) -> Quoted:
    return Quoted(sql.Identifier("darm", f"log_{log_id}").as_string())
