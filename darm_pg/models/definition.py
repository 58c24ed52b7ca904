"""What a source's meaning rests on besides its tables: views, functions and a search_path."""

from __future__ import annotations

import shlex
from collections.abc import Sequence

from psycopg import sql

from darm_pg.db.connection import Connection, Quoted, joined, scalar
from darm_pg.errors import DarmError
from darm_pg.models.source import Source, View

_VIEW_DIGESTS = """
    SELECT sha256(textsend(pg_get_viewdef(ev_class)))::text,
           sha256(textsend(ROW(
               ev_action::text,
               ARRAY(SELECT attname FROM pg_attribute WHERE attrelid = ev_class ORDER BY attnum),
               ARRAY(SELECT ROW((pg_identify_object(refclassid, refobjid, refobjsubid)).identity,
                                ARRAY(SELECT enumlabel FROM pg_enum WHERE enumtypid = refobjid ORDER BY oid))::text
                     FROM pg_depend WHERE (classid, objid) = (r.tableoid, r.oid)
                     ORDER BY refclassid, refobjid, refobjsubid))::text))::text,
           (SELECT min(t.oid::regclass::text)
            FROM pg_depend JOIN pg_class t ON (t.tableoid, t.oid) = (refclassid, refobjid)
            WHERE (classid, objid) = (r.tableoid, r.oid) AND t.relrowsecurity
              AND NOT EXISTS (SELECT FROM pg_roles WHERE oid = v.relowner AND (rolsuper OR rolbypassrls))
              AND (t.relforcerowsecurity OR NOT pg_has_role(v.relowner, t.relowner, 'USAGE')))
    FROM pg_rewrite r JOIN pg_class v ON v.oid = ev_class WHERE ev_class = to_regclass(%s) AND rulename = '_RETURN'"""
# A body that is kept as text records nothing of what it calls, so any function that it names counts as called.
_FUNCTIONS_PRINT = r"""
    WITH RECURSIVE called (oid) AS (
        SELECT to_regprocedure(signature)::oid FROM unnest(%(functions)s::text[]) signature
        UNION
        SELECT callee.oid
        FROM called, regexp_matches(pg_get_functiondef(called.oid), '(?:"([^"]+)"|([\w$]+))\s*\(', 'g') word
        JOIN pg_proc callee ON callee.proname = coalesce(word[1], lower(word[2]))::name
        WHERE callee.prokind = 'f' AND callee.pronamespace <> 'pg_catalog'::regnamespace
    )
    SELECT sha256(textsend(array_agg(definition ORDER BY definition COLLATE "C")::text))::text,
           (SELECT min(name) FROM unnest(%(path)s::text[]) name
            WHERE NOT has_schema_privilege(to_regnamespace(name), 'USAGE'))
    FROM called, pg_get_functiondef(oid) definition"""


class CaptureBroken(DarmError):
    """The source has changed in a way that only its owner can resolve."""


def use_search_path(conn: Connection, search_path: Sequence[Quoted]) -> None:
    """For the rest of the transaction. PostgreSQL's own names always come first."""
    conn.execute(search_path_setting(search_path))


def search_path_setting(search_path: Sequence[Quoted]) -> sql.Composed:
    schemas = [Quoted("pg_catalog"), *search_path, Quoted("pg_temp")]
    return sql.SQL("SET LOCAL search_path = {}").format(joined(schemas))


def current_view(conn: Connection, name: Quoted) -> View | None:
    if not (found := conn.execute(_VIEW_DIGESTS, [name]).fetchone()):
        return None
    printed, stored, guarded_table = found
    if guarded_table:  # The tables are read directly, so a policy that binds only the view would be passed over.
        raise CaptureBroken(
            f"The owner of the view {name} is bound by row-level security on {guarded_table}, which darm-pg cannot "
            "follow. Give the view to that table's owner, and choose its rows with WHERE."
        )
    return View(name, (printed,), stored)


def definition_print(conn: Connection, source: Source, model: str) -> str | None:
    """Changes when a function that the source calls is redefined. A replaced view is for the owner to follow."""
    alter = f"darm-pg alter {shlex.quote(model)}"
    for view in source.views:
        if not (current := current_view(conn, view.view)):
            raise CaptureBroken(
                f"The view {view.view} no longer exists. Restore it, re-point the model with `{alter} --table VIEW`, "
                "or drop the model."
            )
        if not view.is_still(current):
            raise CaptureBroken(
                f"The view {view.view} was replaced, or a name in it changed. To follow it, run: {alter}"
            )
    if not source.functions:
        return None
    names = {"functions": list(source.functions), "path": list(source.search_path)}
    ((digest, closed),) = conn.execute(_FUNCTIONS_PRINT, names).fetchall()
    if closed:  # PostgreSQL would pass over it in silence, and might find another operator.
        raise CaptureBroken(
            f"The functions of {source.name} look names up in schema {closed}, which this role may not use. "
            f"Have its owner run: GRANT USAGE ON SCHEMA {closed} TO {scalar(conn, 'SELECT quote_ident(current_user)')}"
        )
    return f"{digest} {' '.join(source.search_path)}"
