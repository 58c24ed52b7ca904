"""A capture's decrement and increment tables."""

from __future__ import annotations

from collections.abc import Iterable

from psycopg import sql

from darm_pg.db.connection import Connection, joined, scalar

_SHRINK_ABOVE_BYTES = 64 << 20


def decrement(capture: int) -> sql.Identifier:
    return sql.Identifier("darm", f"decrement_{capture}")


def increment(capture: int) -> sql.Identifier:
    return sql.Identifier("darm", f"increment_{capture}")


def consume(conn: Connection, captures: Iterable[int]) -> None:
    """Delete just what the snapshot sees. Rows that commit later stay for the next run."""
    statement = sql.SQL("DELETE FROM {}; DELETE FROM {}; DELETE FROM darm.marker WHERE capture_id = {}")
    conn.execute(joined([statement.format(decrement(c), increment(c), c) for c in captures], ";"))


def vacuum(conn: Connection, captures: Iterable[int]) -> None:
    """Make the consumed rows' space reusable. A worker that does not own the logs leaves it to autovacuum."""
    for log in (table(capture) for capture in captures for table in (decrement, increment)):
        query = """SELECT pg_table_size(oid) FROM pg_class
                   WHERE oid = to_regclass(%s) AND pg_relation_size(oid) > 0 AND pg_has_role(relowner, 'USAGE')"""
        if size := scalar(conn, query, [log.as_string()]):
            # Giving space back needs a lock that writers would feel, so that is for a log that grew large.
            shrink = size > _SHRINK_ABOVE_BYTES
            conn.execute(sql.SQL("VACUUM (SKIP_LOCKED, TRUNCATE {}) {}").format(shrink, log))
