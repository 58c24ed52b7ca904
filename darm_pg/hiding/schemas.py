"""An audience's schema: its three tables, and who may read them."""

from __future__ import annotations

import hashlib
from contextlib import suppress
from typing import NamedTuple

from psycopg import errors, sql

from darm_pg.db.connection import Connection, Quoted, joined, scalar
from darm_pg.db.publications import refuse_published
from darm_pg.errors import DarmError, UsageError
from darm_pg.models.catalog import MAX_NAME_BYTES, name_parts
from darm_pg.models.model import Model
from darm_pg.models.telling import telling_tables

MEASURES = ("support", "confidence", "lift", "leverage", "conviction")
_ARRAY = 'text[] COLLATE "C"'
_COLUMNS = {
    "frequent_itemsets": {"items": _ARRAY, "size": "integer", "count": "bigint", "support": "float8"}
    | {"labels": "text[]"},
    "rules": {"antecedent": _ARRAY, "consequent": _ARRAY, "count": "bigint"}
    | dict.fromkeys(MEASURES, "float8")
    | {"antecedent_labels": "text[]", "consequent_labels": "text[]"},
    "release": {"number": "integer", "published_at": "timestamptz", "baskets": "bigint"}
    | {"min_count": "bigint", "min_confidence": "numeric", "segment": "text"},
}
# pg_stats would go on showing what a new policy has removed, so there are no statistics. Without a replica
# identity, a publication FOR ALL TABLES would refuse the DELETE that replaces a release.
_TABLE = "CREATE TABLE {0} ({1}); ALTER TABLE {0} {2}, REPLICA IDENTITY FULL; COMMENT ON TABLE {0} IS {3}"


class Address(NamedTuple):
    """Whose release it is, and of what. An audience has one release for each segment that it is given."""

    model_id: int
    audience: str
    segment: str | None

    @property
    def mark(self) -> str:
        """The comment on its tables. Every role can read comments, so it does not name the segment."""
        part = "" if self.segment is None else f", segment {hashlib.sha256(self.segment.encode()).hexdigest()[:16]},"
        return f"Released by darm-pg from model {self.model_id}{part} to {self.audience}"


# Selects a row of darm.release, given an Address as the parameters.
AT_ADDRESS = "model_id = %s AND audience = %s AND segment IS NOT DISTINCT FROM %s"


def addresses(conn: Connection, model_id: int, audience: str | None = None) -> list[Address]:
    """Of the model's releases, or of those to one audience."""
    query = "SELECT model_id, audience, segment FROM darm.release WHERE model_id = %s ORDER BY 2, 3"
    found = map(Address._make, conn.execute(query, [model_id]))
    return [address for address in found if audience in (None, address.audience)]


class Destination(NamedTuple):
    """Where a release is. Its tables carry a comment, by which they are known after a rename or a restore."""

    address: Address
    schema: str
    made_schema: bool

    def table(self, name: str) -> sql.Identifier:
        return sql.Identifier(self.schema, name)

    @property
    def tables(self) -> sql.Composed:
        return joined([self.table(name) for name in _COLUMNS])


def find_destination(conn: Connection, address: Address) -> Destination | None:
    """None if nothing was published, or its tables have all been dropped."""
    recorded = conn.execute(f"SELECT schema_name, made_schema FROM darm.release WHERE {AT_ADDRESS}", address).fetchone()
    return _located(conn, Destination(address, *recorded)) if recorded else None


def _located(conn: Connection, recorded: Destination) -> Destination | None:
    tables = conn.execute(
        """SELECT nspname, relname, is_ours
           FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
           LEFT JOIN pg_description d ON (objoid, classoid, objsubid) = (c.oid, c.tableoid, 0),
           LATERAL (SELECT description = %(mark)s AND pg_get_userbyid(relowner) = current_user) own (is_ours)
           WHERE relkind = 'r' AND (is_ours OR nspname = %(schema)s AND relname = ANY (%(names)s))
           ORDER BY relname""",
        {"mark": recorded.address.mark, "schema": recorded.schema, "names": list(_COLUMNS)},
    ).fetchall()
    if not tables or recorded.schema is None:
        return None
    schema = tables[0][0]
    if tables != [(schema, name, True) for name in sorted(_COLUMNS)]:
        raise DarmError(
            f"The release to {recorded.address.audience!r} is no longer as it was published: one of its tables was "
            "dropped, renamed, moved, or given another owner or comment. "
            "Undo that, or drop what is left of it: "
            + ", ".join(sql.Identifier(*table[:2]).as_string() for table in tables)
        )
    return recorded._replace(schema=schema)


def schema_named(conn: Connection, text: str) -> str:
    """Read a name as SQL would."""
    if len(parts := name_parts(conn, text)) != 1 or parts[0].startswith("pg_"):
        raise UsageError(
            f"--schema {text!r} cannot name a schema. Use at most {MAX_NAME_BYTES} bytes that do not start with pg_, "
            "in double quotes where SQL would need them."
        )
    return parts[0]


def vacant_destination(conn: Connection, address: Address, schema: str) -> Destination:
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
    return Destination(address, schema, not owner)


def create_tables(conn: Connection, destination: Destination) -> None:
    if destination.made_schema:
        conn.execute(sql.SQL("CREATE SCHEMA {}").format(sql.Identifier(destination.schema)))
    refuse_published(conn, destination.schema)
    for name, columns in _COLUMNS.items():
        statements = sql.SQL(_TABLE).format(
            destination.table(name),
            joined(
                [sql.SQL("{} {}").format(sql.Identifier(column), sql.SQL(kind)) for column, kind in columns.items()]
            ),
            joined([sql.SQL("ALTER {} SET STATISTICS 0").format(sql.Identifier(column)) for column in columns]),
            destination.address.mark,
        )
        conn.execute(statements)
    for role in _readers(conn, destination):  # From ALTER DEFAULT PRIVILEGES.
        conn.execute(sql.SQL("REVOKE ALL ON {} FROM {}").format(destination.tables, role))


def empty_tables(conn: Connection, destination: Destination) -> None:
    """DELETE keeps grants and views, waits for no reader, and shows each reader one whole release."""
    conn.execute(joined([sql.SQL("DELETE FROM {}").format(destination.table(name)) for name in _COLUMNS], ";"))


def _readers(conn: Connection, destination: Destination) -> list[Quoted]:
    query = """SELECT DISTINCT coalesce(nullif(grantee, 0)::regrole::text, 'PUBLIC') FROM pg_class, aclexplode(relacl)
               WHERE relnamespace = quote_ident(%s)::regnamespace AND relname = ANY (%s) AND grantee <> relowner"""
    return [Quoted(role) for (role,) in conn.execute(query, [destination.schema, list(_COLUMNS)])]


def check_reader(conn: Connection, model: Model, audience: str, role: str) -> None:
    """Refuse a role that, by itself or as any role that it can become, could get around the release, also by a view."""
    if not scalar(conn, "SELECT EXISTS (SELECT FROM pg_roles WHERE rolname = %s::text)", [role]):
        raise UsageError(
            f"There is no role named {role!r}. Have an administrator run: "
            f"CREATE ROLE {sql.Identifier(role).as_string()} LOGIN"
        )
    other_marks = [address.mark for address in addresses(conn, model.id) if address.audience != audience]
    readable = scalar(
        conn,
        """WITH RECURSIVE self AS (SELECT oid AS role FROM pg_roles WHERE pg_has_role(%(role)s, oid, 'MEMBER')),
           source AS (
               SELECT t.oid FROM darm.capture c, darm.captured_tables(c.id) t WHERE c.table_name = ANY (%(tables)s)),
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
        {"role": role, "tables": telling_tables(conn, model.source), "marks": other_marks},
    )
    if readable:
        raise DarmError(
            f"Role {role!r} may read {readable}, so a release would hide nothing from it. "
            "Revoke that, or give the audience a role of its own."
        )


def grant_reading(conn: Connection, destination: Destination, role: str) -> None:
    statements = sql.SQL("GRANT USAGE ON SCHEMA {0} TO {2}; GRANT SELECT ON {1} TO {2}")
    conn.execute(statements.format(sql.Identifier(destination.schema), destination.tables, sql.Identifier(role)))


def drop_tables(conn: Connection, destination: Destination) -> None:
    """Users' own objects on the tables prevent this, and those in the schema keep the schema."""
    schema = sql.Identifier(destination.schema)
    for role in _readers(conn, destination):
        conn.execute(sql.SQL("REVOKE USAGE ON SCHEMA {} FROM {}").format(schema, role))
    try:
        conn.execute(sql.SQL("DROP TABLE {}").format(destination.tables))
    except errors.DependentObjectsStillExist as error:
        raise DarmError(
            f"The release to {destination.address.audience!r} is in use: {error.diag.message_detail}. "
            "Drop that first; nothing was removed."
        ) from None
    if destination.made_schema:
        with suppress(errors.DependentObjectsStillExist), conn.transaction():
            conn.execute(sql.SQL("DROP SCHEMA {}").format(schema))


def drop_releases(conn: Connection, model_ids: list[int]) -> None:
    """Remove these models' releases and the record of them."""
    if scalar(conn, "SELECT to_regclass('darm.release')"):  # Uninstalling needs no upgrade first.
        query = """SELECT model_id, audience, to_jsonb(r) ->> 'segment', schema_name, made_schema
                   FROM darm.release r WHERE model_id = ANY (%s)"""
        for *address, schema, made_schema in conn.execute(query, [model_ids]).fetchall():
            if destination := _located(conn, Destination(Address(*address), schema, made_schema)):
                drop_tables(conn, destination)
        conn.execute("DELETE FROM darm.release WHERE model_id = ANY (%s)", [model_ids])
