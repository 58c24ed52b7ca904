"""Gives a model its feeds, and takes them away. The first feed on a table starts its capture, and the last ends it."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from functools import partial

from psycopg import sql

from darm_pg.capture import log, triggers
from darm_pg.capture.snapshot import lock_model, model_lock
from darm_pg.capture.tables import owned_by_another
from darm_pg.db.connection import Connection, Database, scalar
from darm_pg.db.owner import as_owner
from darm_pg.db.publications import refuse_published
from darm_pg.errors import DatabaseError
from darm_pg.models.model import Model, lock_table
from darm_pg.models.source import Source

# Conditions on a row `f` of darm.feed.
ALL = sql.SQL("true")
UNBUILT = sql.SQL("NOT EXISTS (SELECT FROM darm.model_state s WHERE s.model_id = f.model_id)")
UNUSED = sql.SQL("f.id <> ALL (SELECT unnest(feeds) FROM darm.model)")


def feeds_for(conn: Connection, model: Model, source: Source) -> tuple[int, ...]:
    """The model's own feeds where they fit the source, and else new ones. The model's next run adds the triggers."""
    query = """SELECT f.id FROM darm.feed f JOIN darm.capture c ON c.id = f.capture_id
               WHERE f.id = ANY (%(feeds)s) AND table_name = %(table)s
                 AND columns @> %(names)s AND columns <@ %(names)s"""
    feeds = []
    # In the order of their names, since each locks its capture.
    for table, columns in sorted(source.tracked):
        names = [column.name for column in columns]
        own = scalar(conn, query, {"feeds": list(model.feeds), "table": str(table), "names": names})
        feeds.append(own or _add_feed(conn, model.id, str(table), names))
    conn.execute("SELECT darm.apply_privileges()")
    return tuple(feeds)


def _add_feed(conn: Connection, model_id: int, table: str, names: list[str]) -> int:
    query = """SELECT relowner::regrole::text FROM pg_class
               WHERE oid = %s::regclass AND NOT pg_has_role(relowner, 'USAGE')"""
    if owner := scalar(conn, query, [table]):
        raise owned_by_another(conn, table, owner)
    refuse_published(conn)
    return int(scalar(conn, "SELECT darm.add_feed(%s, %s, %s)", [model_id, table, names]))


def remove_feeds(
    database: Database, model_id: int, which: sql.SQL, along: Callable[[Connection], None] = lambda conn: None
) -> None:
    """Remove some of a model's feeds: the triggers that only they need a table at a time, then the rest at once.

    If this stops half-way, the model is still there to be run or dropped.
    """
    leaving = sql.SQL("ARRAY(SELECT id FROM darm.feed f WHERE model_id = {} AND {})").format(model_id, which)
    with database.transaction() as conn:
        has_lock = scalar(conn, "SELECT to_regclass(%s) IS NOT NULL", [lock_table(model_id).as_string()])
    shared: list[int] = []

    def finish() -> list[tuple[int, int, str]]:
        """The triggers that must go first, if there are any."""
        with as_owner(database) as conn:
            if has_lock:
                lock_model(conn, model_id, wait=True)  # Wait for a worker here, where nobody queues behind us.
            conn.execute("SET LOCAL lock_timeout = '200ms'")
            query = """SELECT id FROM darm.capture WHERE id IN (SELECT capture_id FROM darm.feed WHERE id = ANY ({}))
                       ORDER BY table_name FOR UPDATE"""
            if not (captures := [capture for (capture,) in conn.execute(sql.SQL(query).format(leaving))]):
                return []
            if tables := conn.execute(triggers.unused_triggers(leaving)).fetchall():
                return tables
            deleting = """WITH gone AS (DELETE FROM darm.feed WHERE id = ANY ({}) RETURNING id)
                          DELETE FROM darm.place WHERE feed_id IN (TABLE gone)"""
            conn.execute(sql.SQL(deleting).format(leaving))
            along(conn)
            conn.execute("SELECT darm.sweep(); SELECT darm.apply_privileges()")
            shared[:] = scalar(conn, "SELECT ARRAY(SELECT id FROM darm.capture WHERE id = ANY (%s))", [captures])
            return []

    first = model_lock(model_id, wait=True) if has_lock else None
    while tables := triggers.patiently(finish, "the logs"):
        for capture, oid, name in tables:
            triggers.patiently(partial(triggers.remove_from_table, database, capture, oid, leaving, first), name)
    if shared:
        with suppress(DatabaseError):  # Or else the other models' next runs do it.
            log.clear(database, shared)
        triggers.bring_up_to_date(database, shared)
