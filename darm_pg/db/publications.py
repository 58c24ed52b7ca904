"""Logical replication stops at the first change to a table that the subscriber lacks, as it lacks ours."""

from __future__ import annotations

from psycopg import sql

from darm_pg.db.connection import Connection, scalar

# The publications that take in every new table of a schema. pg_depend stands in for a catalog that version 14 lacks.
_COVERING = sql.SQL(
    """SELECT string_agg(quote_ident(pubname), ', ' ORDER BY pubname) FROM pg_publication p
       WHERE puballtables OR EXISTS (
           SELECT FROM pg_depend on_schema JOIN pg_depend on_publication USING (classid, objid)
           WHERE (on_schema.refclassid, on_schema.refobjid) = ('pg_namespace'::regclass, to_regnamespace({})::oid)
             AND (on_publication.refclassid, on_publication.refobjid) = (p.tableoid, p.oid))"""
)
_GUARD = """
DECLARE
    names text := ({});
BEGIN
    IF names IS NOT NULL THEN
        RAISE 'The publication % would include darm-pg''s new tables, and a subscriber that lacks them would stop.',
        names USING ERRCODE = 'object_not_in_prerequisite_state', HINT = {};
    END IF;
END"""
REMEDY = (
    "Have the publication list your own tables or schemas instead. If every subscriber ignores darm-pg's tables "
    "or is given them, run `darm-pg install --allow-published`."
)


def guard(schema: str = "darm") -> sql.Composed:
    """A statement that fails if new tables in the schema would be published."""
    body = sql.SQL(_GUARD).format(_covering(schema), REMEDY)
    return sql.SQL("DO {};").format(body.as_string())


def refuse_published(conn: Connection, schema: str = "darm") -> None:
    """Call this before making a table that the user has not named."""
    if not _is_allowed(conn):
        conn.execute(guard(schema))


def unaccepted_publications(conn: Connection) -> str | None:
    return None if _is_allowed(conn) else scalar(conn, _covering("darm"))


def _covering(schema: str) -> sql.Composed:
    return _COVERING.format(sql.Identifier(schema).as_string())


def _is_allowed(conn: Connection) -> bool:
    # As JSON, since a schema that is about to be upgraded may lack the column.
    return bool(scalar(conn, "SELECT to_jsonb(i) -> 'allows_published' FROM darm.installation i"))
