"""Acting as the role that owns the schema."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from psycopg import sql

from darm_pg.db.connection import Connection, Database, Quoted
from darm_pg.db.version import not_installed
from darm_pg.errors import DarmError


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
    conn.execute(sql.SQL("SET LOCAL ROLE {}").format(Quoted(owner)))


@contextmanager
def as_owner(database: Database) -> Iterator[Connection]:
    with database.transaction() as conn:
        become_owner(conn)
        yield conn
