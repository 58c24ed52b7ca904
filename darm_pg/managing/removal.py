"""Dropping a model, and removing every trace of darm-pg."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from psycopg import sql

from darm_pg.capture import membership
from darm_pg.db.connection import Connection, Database, scalar
from darm_pg.db.owner import as_owner, become_owner
from darm_pg.db.restores import clear_captures
from darm_pg.db.script import own_names
from darm_pg.db.version import has_data, is_current, is_installed
from darm_pg.errors import DarmError
from darm_pg.hiding.schemas import drop_releases
from darm_pg.models.model import find_model, lock_table
from darm_pg.results import RESULT_TABLES


def drop(database: Database, model: str) -> None:
    """Remove a model with its triggers, logs, results, hiding policies and releases."""
    with database.transaction() as conn:
        found = find_model(conn, model)
        become_owner(conn)
        _refuse_used_releases(conn, [found.id])
    _drop(database, found.id)


def drop_unbuilt(database: Database, model_id: int) -> None:
    """Remove a model unless it has been built, by this session or another."""
    _drop(database, model_id, membership.UNBUILT)


def _drop(database: Database, model_id: int, which: sql.SQL = membership.ALL) -> None:
    def delete_model(conn: Connection) -> None:
        delete = sql.SQL("DELETE FROM {} WHERE model_id = {}")
        for table in (*RESULT_TABLES, "model_state", "run"):
            conn.execute(delete.format(sql.Identifier("darm", table), model_id))
        drop_releases(conn, [model_id])
        conn.execute("DELETE FROM darm.model WHERE id = %s", [model_id])
        conn.execute(sql.SQL("DROP TABLE IF EXISTS {}").format(lock_table(model_id)))

    membership.remove_feeds(database, model_id, which, delete_model)


def uninstall(database: Database) -> bool:
    """Drop every model and the schema; return whether there was one. Users' own objects on ours prevent it."""
    with database.transaction() as conn:
        if not is_installed(conn):
            return False
        is_usable = has_data(conn) and is_current(conn)
        become_owner(conn)
        _refuse_dependents(conn)
        models = [model_id for (model_id,) in conn.execute("SELECT id FROM darm.model")]
        _refuse_used_releases(conn, models)
    if is_usable:
        for model_id in models:
            _drop(database, model_id)
    else:
        # The schema is an older release's, or was restored without its data.
        clear_captures(database)
        with as_owner(database) as conn:
            drop_releases(conn, models)
            conn.execute("DELETE FROM darm.model")
    drop_schema(database)
    return True


def drop_schema(database: Database) -> None:
    with as_owner(database) as conn:
        conn.execute("LOCK TABLE darm.model")
        if scalar(conn, "SELECT EXISTS (SELECT FROM darm.model)"):
            raise DarmError("Another session has just created a model. Run `darm-pg uninstall` again to remove it too.")
        _refuse_dependents(conn)
        conn.execute("DROP SCHEMA darm CASCADE")


def _refuse_used_releases(conn: Connection, model_ids: list[int]) -> None:
    """A trial, so that what would stop the removal does so before any trigger has gone."""
    with conn.transaction(force_rollback=True):
        drop_releases(conn, model_ids)


def _refuse_dependents(conn: Connection) -> None:
    """Dropping the schema must take nothing of the user's with it."""
    strangers = scalar(
        conn,
        r"""SELECT string_agg(o.type || ' ' || o.identity, ', ' ORDER BY o.identity)
            FROM pg_depend d, pg_identify_object(classid, objid, objsubid) o
            WHERE (refclassid, refobjid, deptype) = ('pg_namespace'::regclass, 'darm'::regnamespace, 'n')
              AND o.identity !~ ('^darm\."?(' || %s || ')"?($|\()')
              AND NOT EXISTS (SELECT FROM pg_depend WHERE (classid, objid, deptype) = (d.classid, d.objid, 'i'))""",
        [own_names()],
    )
    if strangers:
        raise DarmError(
            f"The darm schema also holds what is not darm-pg's: {strangers}. "
            "Move that to another schema or drop it; nothing was removed."
        )
    dependents = scalar(
        conn,
        r"""WITH ours (classid, objid) AS (
                SELECT tableoid, oid FROM pg_class WHERE relnamespace = 'darm'::regnamespace
                UNION ALL SELECT tableoid, oid FROM pg_proc WHERE pronamespace = 'darm'::regnamespace
                UNION ALL SELECT tableoid, oid FROM pg_type WHERE typnamespace = 'darm'::regnamespace
            )
            SELECT string_agg(DISTINCT regexp_replace(o.type || ' ' || o.identity, '^rule "_RETURN" on', 'view'), ', ')
            FROM pg_depend d JOIN ours ON (d.refclassid, d.refobjid) = (ours.classid, ours.objid),
                 pg_identify_object(d.classid, d.objid, d.objsubid) o
            WHERE d.deptype = 'n' AND o.identity !~ '^darm\.|^\S+ on darm\.|^for darm\.|^darm_\d+_\w+ on '""",
    )
    if dependents:
        raise DarmError(f"These depend on the darm schema: {dependents}. Drop them first; nothing was removed.")


@contextmanager
def unused_feeds_removed(database: Database, model_id: int) -> Iterator[None]:
    """Afterwards remove the old feeds or, after a failure, the new ones."""
    try:
        yield
    finally:
        membership.remove_feeds(database, model_id, membership.UNUSED)
