"""Creates and upgrades the schema."""

from __future__ import annotations

from psycopg import sql

from darm_pg.db import publications
from darm_pg.db.connection import Connection, Database, pin_settings, scalar
from darm_pg.db.owner import become_owner
from darm_pg.db.restores import clear_leftovers, record_restored_format
from darm_pg.db.script import upgrade_script
from darm_pg.db.version import has_data, is_current, is_installed
from darm_pg.errors import DarmError
from darm_pg.progress import step

_INSTALL_LOCK = 0x6461726D  # "darm"
_OLDEST_SERVER = 140000
_ALLOW_PUBLISHED = "UPDATE darm.installation SET allows_published = true;"


def install(database: Database, *, allow_published: bool = False) -> bool:
    """Create, upgrade or repair the schema; return whether there was anything to do.

    `allow_published` accepts, for good, that a publication replicates darm-pg's tables.
    """
    clear_leftovers(database)
    with database.transaction() as conn:
        if conn.info.server_version < _OLDEST_SERVER:
            raise DarmError("This server is older than PostgreSQL 14. Upgrade it to use darm-pg.")
        conn.execute("SELECT pg_advisory_xact_lock(%s)", [_INSTALL_LOCK])
        # An advisory lock does not refresh the catalog cache, so look in the catalog itself.
        if not scalar(conn, "SELECT EXISTS (SELECT FROM pg_namespace WHERE nspname = 'darm')"):
            _create_schema(conn)
        has_work = not (is_installed(conn) and has_data(conn) and is_current(conn))
        if has_work:
            _upgrade(conn, allow_published)
        elif scalar(conn, "SELECT has_function_privilege('public', 'darm.apply_privileges()', 'EXECUTE')"):
            conn.execute("SELECT darm.apply_privileges()")  # A restore without privileges gave PUBLIC every function.
        if allow_published:
            become_owner(conn)
            conn.execute(_ALLOW_PUBLISHED)
    return has_work


def _create_schema(conn: Connection) -> None:
    if not scalar(conn, "SELECT has_database_privilege(current_database(), 'CREATE')"):
        raise DarmError(
            f"Role {conn.info.user} may not create a schema in database {conn.info.dbname}. Have an "
            f"administrator run: CREATE SCHEMA darm AUTHORIZATION {sql.Identifier(conn.info.user).as_string()}"
        )
    conn.execute("CREATE SCHEMA darm")


def _upgrade(conn: Connection, allow_published: bool) -> None:
    is_first = not is_installed(conn)
    if is_first and scalar(conn, "SELECT EXISTS (SELECT FROM pg_class WHERE relnamespace = 'darm'::regnamespace)"):
        raise DarmError("This database has a schema named darm that is not darm-pg's. Rename that schema.")
    become_owner(conn)
    if is_first:
        if not allow_published:
            conn.execute(publications.guard())
        conn.execute(upgrade_script(None))
        return
    if not allow_published:
        publications.refuse_published(conn)
    if not has_data(conn):
        record_restored_format(conn)
    _wait_for_workers(conn)
    conn.execute(upgrade_script(scalar(conn, "SELECT version_num FROM darm.revision")))


def _wait_for_workers(conn: Connection) -> None:
    """No run may straddle an upgrade. Those that start meanwhile find their model busy."""
    step("Waiting for running workers")
    for (table,) in conn.execute(
        r"SELECT tablename FROM pg_tables WHERE schemaname = 'darm' AND tablename ~ '^lock_\d+$' ORDER BY 1"
    ).fetchall():
        lock = sql.SQL("SET LOCAL lock_timeout = '10min'; LOCK TABLE {} IN EXCLUSIVE MODE")
        conn.execute(lock.format(sql.Identifier("darm", table)))
    pin_settings(conn)


def install_sql(*, allow_published: bool = False) -> str:
    """What `install` runs on a database that has no schema yet."""
    return "\n".join(
        [
            "BEGIN ISOLATION LEVEL READ COMMITTED;\nSET LOCAL search_path = pg_catalog, pg_temp;",
            "" if allow_published else publications.guard().as_string(),
            "CREATE SCHEMA darm;",
            upgrade_script(None),
            _ALLOW_PUBLISHED if allow_published else "",
            "COMMIT;",
        ]
    )
