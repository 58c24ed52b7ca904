"""Creates, upgrades and removes the schema."""

from __future__ import annotations

import io
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from psycopg import sql

from darm_pg.db.connection import Connection, Database, pin_settings, scalar, trusted
from darm_pg.db.files import data_folder
from darm_pg.db.version import head_revision, is_current, is_installed, not_installed, sql_digest, sql_files
from darm_pg.errors import DarmError
from darm_pg.progress import step
from darm_pg.version import __version__

if TYPE_CHECKING:
    from alembic.config import Config

_INSTALL_LOCK = 0x6461726D  # "darm"
_OLDEST_SERVER = 140000


def install(database: Database) -> bool:
    """Create or upgrade the schema; return whether there was anything to do."""
    with database.transaction() as conn:
        if conn.info.server_version < _OLDEST_SERVER:
            raise DarmError("This server is older than PostgreSQL 14. Upgrade it to use darm-pg.")
        conn.execute("SELECT pg_advisory_xact_lock(%s)", [_INSTALL_LOCK])
        # An advisory lock does not refresh the catalog cache, so look in the catalog itself.
        has_schema = scalar(conn, "SELECT EXISTS (SELECT FROM pg_namespace WHERE nspname = 'darm')")
        revision = None
        if not has_schema:
            if not scalar(conn, "SELECT has_database_privilege(current_database(), 'CREATE')"):
                raise DarmError(
                    f"Role {conn.info.user} may not create a schema in database {conn.info.dbname}. Have an "
                    f"administrator run: CREATE SCHEMA darm AUTHORIZATION {sql.Identifier(conn.info.user).as_string()}"
                )
            conn.execute("CREATE SCHEMA darm")
        elif is_installed(conn):
            if is_current(conn):
                # A restore without privileges gives PUBLIC every function again.
                if scalar(conn, "SELECT has_function_privilege('public', 'darm.apply_privileges()', 'EXECUTE')"):
                    conn.execute("SELECT darm.apply_privileges()")
                return False
            revision = scalar(conn, "SELECT version_num FROM darm.revision")
        elif scalar(conn, "SELECT EXISTS (SELECT FROM pg_class WHERE relnamespace = 'darm'::regnamespace)"):
            raise DarmError("This database has a schema named darm that is not darm-pg's. Rename that schema.")
        become_owner(conn)
        if revision:
            _wait_for_workers(conn)
        conn.execute(trusted(_upgrade_script(revision)))
    return True


def _wait_for_workers(conn: Connection) -> None:
    """No run may straddle an upgrade. Those that start meanwhile find their model busy."""
    step("Waiting for running workers")
    for (table,) in conn.execute(
        r"SELECT tablename FROM pg_tables WHERE schemaname = 'darm' AND tablename ~ '^lock_\d+$' ORDER BY 1"
    ).fetchall():
        lock = sql.SQL("SET LOCAL lock_timeout = '10min'; LOCK TABLE {} IN EXCLUSIVE MODE")
        conn.execute(lock.format(sql.Identifier("darm", table)))
    pin_settings(conn)


def install_sql() -> str:
    """What `install` runs on a database that has no schema yet."""
    opening = (
        "BEGIN ISOLATION LEVEL READ COMMITTED;\nSET LOCAL search_path = pg_catalog, pg_temp;\nCREATE SCHEMA darm;\n"
    )
    return f"{opening}\n{_upgrade_script(None)}\nCOMMIT;"


def _upgrade_script(revision: str | None) -> str:
    record = sql.SQL("DELETE FROM darm.installation;\nINSERT INTO darm.installation VALUES ({}, {});")
    return "\n".join(
        [
            _migration_script(revision) if revision != head_revision() else "",
            "DELETE FROM darm.privilege;",
            *(file.read_text("utf-8") for file in sql_files()),
            record.format(__version__, sql_digest()).as_string(),
        ]
    )


def _migration_script(revision: str | None) -> str:
    from alembic import command

    script = io.StringIO()
    command.upgrade(alembic_config(script), f"{revision}:head" if revision else "head", sql=True)
    return script.getvalue()


def alembic_config(output: io.StringIO | None = None) -> Config:
    from alembic.config import Config

    config = Config(output_buffer=output)
    config.set_main_option("script_location", str(data_folder("migrations")).replace("%", "%%"))
    return config


def become_owner(conn: Connection) -> None:
    """Act as the schema's owner for the rest of the transaction, so that one role owns all of it."""
    found = conn.execute(
        "SELECT nspowner::regrole::text, pg_has_role(nspowner, 'MEMBER') FROM pg_namespace WHERE nspname = 'darm'"
    ).fetchone()
    if found is None:
        raise not_installed(conn)
    owner, is_member = found
    if not is_member:
        raise DarmError(f"Only {owner}, who owns the darm schema, may do this. Connect as that role.")
    conn.execute(sql.SQL("SET LOCAL ROLE {}").format(trusted(owner)))


@contextmanager
def as_owner(database: Database) -> Iterator[Connection]:
    with database.transaction() as conn:
        become_owner(conn)
        yield conn
