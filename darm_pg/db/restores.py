"""Repairs a schema that was restored without its data, as test databases are made. It has no models then."""

from __future__ import annotations

from psycopg import sql

from darm_pg.db.connection import Connection, Database, Quoted, scalar
from darm_pg.db.owner import as_owner
from darm_pg.db.script import own_names
from darm_pg.db.version import has_data, is_current, is_installed

# The only released revision that has no darm.format.
_FIRST_RELEASE = "0002"

_TRIGGERS_BY_TABLE = """
    SELECT string_agg(format('DROP TRIGGER IF EXISTS %%I ON %%s', tgname, tgrelid::regclass), ';')
    FROM pg_trigger JOIN pg_proc p ON p.oid = tgfoid
    WHERE pronamespace = 'darm'::regnamespace AND proname ~ %s GROUP BY tgrelid"""
_NUMBERED_OBJECTS = """
    SELECT format('DROP %%s IF EXISTS %%s CASCADE', o.type, o.identity)
    FROM pg_depend d, pg_identify_object(classid, objid, objsubid) o, substring(o.identity, '^darm\\.(\\w+)') AS n
    WHERE (refclassid, refobjid) = ('pg_namespace'::regclass, 'darm'::regnamespace) AND n ~ %s AND n ~ '_[0-9]+$'"""


def clear_leftovers(database: Database) -> None:
    """Remove the triggers, logs and locks of the models that the restore left out."""
    with database.transaction() as conn:
        if not is_installed(conn) or has_data(conn):
            return
    clear_captures(database)


def clear_captures(database: Database) -> None:
    """Remove all triggers, logs and locks, going by their names alone."""
    with as_owner(database) as conn:
        ours = [f"^({own_names()})$"]
        statements = [one for query in (_TRIGGERS_BY_TABLE, _NUMBERED_OBJECTS) for (one,) in conn.execute(query, ours)]
    for statement in statements:
        database.at_once(sql.SQL("SET LOCAL lock_timeout = '200ms'; {}").format(Quoted(statement)))


def record_restored_format(conn: Connection) -> None:
    """Put back the rows that an upgrade starts from."""
    has_format = scalar(conn, "SELECT to_regclass('darm.format') IS NOT NULL")
    revision = scalar(conn, "SELECT revision FROM darm.format") if has_format else _FIRST_RELEASE
    conn.execute("DELETE FROM darm.revision; DELETE FROM darm.installation")
    conn.execute("INSERT INTO darm.revision VALUES (%s)", [revision])
    conn.execute("INSERT INTO darm.installation VALUES ('0', '')")
    is_current(conn)  # It refuses a newer schema.
    # Objects that count as new would lose the grants that were restored with them.
    conn.execute("INSERT INTO darm.granted (role_oid, object, relation) SELECT 0, object, relation FROM darm.object")
