"""The three kinds of role. darm.apply_privileges() works out what each of them is given."""

from __future__ import annotations

from typing import Literal, get_args

from psycopg import sql

from darm_pg.db.connection import Connection, Database, joined, scalar
from darm_pg.db.owner import become_owner
from darm_pg.db.version import require_current
from darm_pg.errors import DarmError, UsageError

Kind = Literal["worker", "analyst", "app"]
KINDS: tuple[Kind, ...] = get_args(Kind)


def grant(database: Database, role: str, kind: Kind) -> None:
    """Make an existing role a worker, an analyst or an app, for every model now and later. Kinds add up."""
    with database.transaction() as conn:
        grantee = _change_kinds(conn, "GRANT REFERENCES ({}) ON darm.role_kind TO {}", role, (kind,))
        refused = scalar(
            conn,
            """SELECT string_agg(format('GRANT %%s ON %%s TO %%s;', privilege, object, role), ' ')
               FROM darm.wanted_privileges() WHERE role = %s::regrole AND NOT is_held""",
            [grantee],
        )
        if refused:
            raise DarmError(
                f"A worker needs privileges that the darm schema's owner cannot pass on. "
                f"Have an administrator run this, and then try again: {refused}"
            )


def revoke(database: Database, role: str, kind: Kind | None = None) -> list[str]:
    """Take back what `grant` gave for one kind, or for all.

    Returns the objects of the darm schema on which the role keeps privileges that `grant` did not give.
    """
    with database.transaction() as conn:
        grantee = _change_kinds(
            conn, "REVOKE REFERENCES ({}) ON darm.role_kind FROM {}", role, (kind,) if kind else KINDS
        )
        query = """SELECT object FROM darm.object, aclexplode(acl) WHERE grantee = %(role)s::regrole
                   EXCEPT SELECT object FROM darm.wanted_privileges() WHERE role = %(role)s::regrole ORDER BY 1"""
        return [name for (name,) in conn.execute(query, {"role": grantee})]


def _change_kinds(conn: Connection, statement: str, role: str, kinds: tuple[Kind, ...]) -> str:
    """Returns the role's quoted name."""
    for kind in kinds:
        if kind not in KINDS:
            raise UsageError(f"{kind!r} is not a kind of role. Choose one of: {', '.join(KINDS)}.")
    require_current(conn)
    become_owner(conn)
    name = sql.Identifier(role)
    is_owner = scalar(conn, "SELECT rolname = current_user FROM pg_roles WHERE rolname = %s::text", [role])
    if is_owner is None:
        raise UsageError(
            f"There is no role named {role!r}. Check its letter case, or have an administrator run: "
            f"CREATE ROLE {name.as_string()} LOGIN"
        )
    if is_owner:
        raise UsageError(f"{role!r} owns the darm schema, so it may always do everything. Name another role.")
    conn.execute("SELECT darm.apply_privileges()")  # A renamed role is recognised only while it has its kinds.
    conn.execute(sql.SQL(statement).format(joined([sql.Identifier(kind) for kind in kinds]), name))
    conn.execute("SELECT darm.apply_privileges()")
    return name.as_string()
