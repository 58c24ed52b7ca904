"""An audience's schema: its three tables, and who may read them."""

from __future__ import annotations

from contextlib import suppress
from typing import NamedTuple

from psycopg import errors, sql

from darm_pg.db.connection import Connection, joined, scalar, trusted
from darm_pg.db.publications import refuse_published
from darm_pg.errors import DarmError, UsageError
from darm_pg.models.model import Model

_ARRAY = 'text[] COLLATE "C"'
_COLUMNS = {
    "frequent_itemsets": {"items": _ARRAY, "size": "integer", "count": "bigint", "support": "float8"},
    "rules": {"antecedent": _ARRAY, "consequent": _ARRAY, "count": "bigint"}
    | dict.fromkeys(("support", "confidence", "lift", "leverage", "conviction"), "float8"),
    "release": {"number": "integer", "published_at": "timestamptz", "baskets": "bigint"}
    | {"min_count": "bigint", "min_confidence": "numeric"},
}
# pg_stats would go on showing what a new policy has removed, so there are no statistics. Without a replica
# identity, a publication FOR ALL TABLES would refuse the DELETE that replaces a release.
_TABLE = "CREATE TABLE {0} ({1}); ALTER TABLE {0} {2}, REPLICA IDENTITY FULL; COMMENT ON TABLE {0} IS {3}"
_LONGEST_NAME = 63


class Place(NamedTuple):
    """Where a release is. Its tables carry a comment, by which they are known after a rename or a restore."""

    model_id: int
    audience: str
    schema: str
    made_schema: bool

    def table(self, name: str) -> sql.Identifier:
        return sql.Identifier(self.schema, name)

    @property
    def tables(self) -> sql.Composed:
        return joined([self.table(name) for name in _COLUMNS])


def _mark(model_id: int, audience: str) -> str:
    return f"Released by darm-pg from model {model_id} to {audience}"


def find_place(conn: Connection, model_id: int, audience: str) -> Place | None:
    """None if nothing was published, or its tables have all been dropped."""
    query = "SELECT schema_name, made_schema FROM darm.release WHERE (model_id, audience) = (%s, %s)"
    recorded, made_schema = conn.execute(query, [model_id, audience]).fetchone() or (None, False)
    tables = conn.execute(
        """SELECT nspname, relname, is_ours
           FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
           LEFT JOIN pg_description d ON (objoid, classoid, objsubid) = (c.oid, c.tableoid, 0),
           LATERAL (SELECT description = %(mark)s AND pg_get_userbyid(relowner) = current_user) own (is_ours)
           WHERE relkind = 'r' AND (is_ours OR nspname = %(schema)s AND relname = ANY (%(names)s))
           ORDER BY relname""",
        {"mark": _mark(model_id, audience), "schema": recorded, "names": list(_COLUMNS)},
    ).fetchall()
    if not tables or recorded is None:
        return None
    schema = tables[0][0]
    if tables != [(schema, name, True) for name in sorted(_COLUMNS)]:
        raise DarmError(
            f"The release to {audience!r} is no longer as it was published: one of its tables was dropped, renamed, "
            "moved, or given another owner or comment. Undo that, or drop what is left of it: "
            + ", ".join(sql.Identifier(*table[:2]).as_string() for table in tables)
        )
    return Place(model_id, audience, schema, made_schema)


def schema_named(conn: Connection, text: str) -> str:
    """Read a name as SQL would."""
    try:
        parts = scalar(conn, "SELECT parse_ident(%s)", [text])
    except errors.InvalidParameterValue:
        parts = []
    if len(parts) != 1 or len(parts[0].encode()) > _LONGEST_NAME or parts[0].startswith("pg_"):
        raise UsageError(
            f"--schema {text!r} cannot name a schema. Use at most {_LONGEST_NAME} bytes that do not start with pg_, "
            "in double quotes where SQL would need them."
        )
    return str(parts[0])


def vacant_place(conn: Connection, model_id: int, audience: str, schema: str) -> Place:
    """A schema that may take a release. The audience gets to use it, so it must hold nothing else."""
    row = conn.execute(
        """SELECT current_user::regrole::text, has_database_privilege(current_database(), 'CREATE'),
                  nspowner::regrole::text, pg_get_userbyid(nspowner) = current_user,
                  EXISTS (SELECT FROM pg_depend WHERE (refclassid, refobjid, deptype) = (n.tableoid, n.oid, 'n'))
           FROM (SELECT) one LEFT JOIN pg_namespace n ON nspname = %s""",
        [schema],
    ).fetchall()[0]
    us, may_create, owner, is_ours, is_used = row
    name = sql.Identifier(schema).as_string()
    if is_used:
        raise UsageError(f"Schema {name} is in use, and a release needs one to itself. Give a new or empty --schema.")
    if owner and not is_ours:
        raise DarmError(f"Schema {name} belongs to {owner}, who could replace a release. Give a new --schema.")
    if not owner and not may_create:
        raise DarmError(
            f"Role {us} may not create a schema. Have an administrator run: CREATE SCHEMA {name} AUTHORIZATION {us}"
        )
    return Place(model_id, audience, schema, not owner)


def create_tables(conn: Connection, place: Place) -> None:
    if place.made_schema:
        conn.execute(sql.SQL("CREATE SCHEMA {}").format(sql.Identifier(place.schema)))
    refuse_published(conn, place.schema)
    for name, columns in _COLUMNS.items():
        statements = sql.SQL(_TABLE).format(
            place.table(name),
            joined([trusted(f"{column} {column_type}") for column, column_type in columns.items()]),
            joined([trusted(f"ALTER {column} SET STATISTICS 0") for column in columns]),
            _mark(place.model_id, place.audience),
        )
        conn.execute(statements)
    for role in _readers(conn, place):  # From ALTER DEFAULT PRIVILEGES.
        conn.execute(sql.SQL("REVOKE ALL ON {} FROM {}").format(place.tables, role))


def empty_tables(conn: Connection, place: Place) -> None:
    """DELETE keeps grants and views, waits for no reader, and shows each reader one whole release."""
    conn.execute(joined([sql.SQL("DELETE FROM {}").format(place.table(name)) for name in _COLUMNS], ";"))


def _readers(conn: Connection, place: Place) -> list[sql.SQL]:
    query = """SELECT DISTINCT coalesce(nullif(grantee, 0)::regrole::text, 'PUBLIC') FROM pg_class, aclexplode(relacl)
               WHERE relnamespace = quote_ident(%s)::regnamespace AND relname = ANY (%s) AND grantee <> relowner"""
    return [trusted(role) for (role,) in conn.execute(query, [place.schema, list(_COLUMNS)])]


def check_reader(conn: Connection, model: Model, audience: str, role: str) -> None:
    """Refuse a role that, by itself or as any role that it can become, could get around the release, also by a view."""
    if not scalar(conn, "SELECT EXISTS (SELECT FROM pg_roles WHERE rolname = %s::text)", [role]):
        raise UsageError(
            f"There is no role named {role!r}. Have an administrator run: "
            f"CREATE ROLE {sql.Identifier(role).as_string()} LOGIN"
        )
    query = "SELECT audience FROM darm.release WHERE model_id = %s AND audience <> %s"
    other_marks = [_mark(model.id, other) for (other,) in conn.execute(query, [model.id, audience])]
    readable = scalar(
        conn,
        """WITH RECURSIVE self AS (SELECT oid AS role FROM pg_roles WHERE pg_has_role(%(role)s, oid, 'MEMBER')),
           source AS (SELECT s.oid FROM darm.capture c, darm.survey(c.id) s WHERE c.id = %(capture)s),
           telling AS (
               SELECT oid FROM pg_class
               WHERE relkind IN ('r', 'p', 'v', 'm')
                 AND (oid IN (TABLE source) OR relnamespace = 'darm'::regnamespace AND relname <> 'role_kind'
                      OR oid IN (SELECT objoid FROM pg_description WHERE description = ANY (%(marks)s)))
               UNION
               SELECT ev_class FROM telling
               JOIN pg_depend ON (refclassid, refobjid) = ('pg_class'::regclass, telling.oid)
               JOIN pg_rewrite r ON (r.tableoid, r.oid, ev_type) = (classid, objid, '1'))
           SELECT oid::regclass::text FROM self, telling WHERE has_any_column_privilege(role, oid, 'SELECT')
           UNION ALL
           SELECT 'darm.' || proname FROM self, pg_proc
           WHERE (pronamespace, proname) = ('darm'::regnamespace, 'recommend')
             AND has_function_privilege(role, oid, 'EXECUTE')""",
        {"role": role, "capture": model.captures[0], "marks": other_marks},
    )
    if readable:
        raise DarmError(
            f"Role {role!r} may read {readable}, so a release would hide nothing from it. "
            "Revoke that, or give the audience a role of its own."
        )


def grant_reading(conn: Connection, place: Place, role: str) -> None:
    statements = sql.SQL("GRANT USAGE ON SCHEMA {0} TO {2}; GRANT SELECT ON {1} TO {2}")
    conn.execute(statements.format(sql.Identifier(place.schema), place.tables, sql.Identifier(role)))


def drop_tables(conn: Connection, place: Place) -> None:
    """Users' own objects on the tables prevent this, and those in the schema keep the schema."""
    schema = sql.Identifier(place.schema)
    for role in _readers(conn, place):
        conn.execute(sql.SQL("REVOKE USAGE ON SCHEMA {} FROM {}").format(schema, role))
    try:
        conn.execute(sql.SQL("DROP TABLE {}").format(place.tables))
    except errors.DependentObjectsStillExist as error:
        raise DarmError(
            f"The release to {place.audience!r} is in use: {error.diag.message_detail}. "
            "Drop that first; nothing was removed."
        ) from None
    if place.made_schema:
        with suppress(errors.DependentObjectsStillExist), conn.transaction():
            conn.execute(sql.SQL("DROP SCHEMA {}").format(schema))


def drop_releases(conn: Connection, model_ids: list[int]) -> None:
    """Remove these models' releases and the record of them."""
    if scalar(conn, "SELECT to_regclass('darm.release')"):  # Uninstalling needs no upgrade first.
        query = "SELECT model_id, audience FROM darm.release WHERE model_id = ANY (%s)"
        for model_id, audience in conn.execute(query, [model_ids]).fetchall():
            if place := find_place(conn, model_id, audience):
                drop_tables(conn, place)
        conn.execute("DELETE FROM darm.release WHERE model_id = ANY (%s)", [model_ids])
