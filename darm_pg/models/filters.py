"""Has PostgreSQL check a user's expression, and print it with every name in full."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

import psycopg
from psycopg import sql

from darm_pg.db.connection import Connection, Quoted, pin_settings, scalar
from darm_pg.errors import DarmError, UsageError
from darm_pg.models.catalog import Relation
from darm_pg.models.definition import use_search_path

WHAT_WORKS = (
    "For a moving period use --window and --time; for a condition on another table use --header and --header-where, "
    "or a view that joins it. Compare a timestamptz with a timestamp that has an offset, and take its day with "
    "(COLUMN AT TIME ZONE 'UTC')::date. Compare an enum without a cast, and join texts with || rather than concat()."
)
_MOVING_WORD = re.compile(r"\b(?:now|today|tomorrow|yesterday)\b")


class Filter(NamedTuple):
    expression: Quoted
    columns: list[str]
    functions: list[str]
    """Also those behind its operators. PostgreSQL's own are left out."""


class Changeable(Exception):
    """An expression can change its value without a write to the row. The argument says why."""


@contextmanager
def probing(conn: Connection) -> Iterator[None]:
    """A scope for the temporary objects through which PostgreSQL is asked about an expression."""
    if not scalar(conn, "SELECT pg_catalog.has_database_privilege(pg_catalog.current_database(), 'TEMPORARY')"):
        grant = "SELECT pg_catalog.format('ON DATABASE %I TO %I', pg_catalog.current_database(), current_user)"
        raise DarmError(
            "Checking a filter or a view takes a temporary table, which this role may not create. "
            f"Have the database's owner run: GRANT TEMPORARY {scalar(conn, grant)}"
        )
    with conn.transaction(force_rollback=True):
        yield


def resolve_filter(
    conn: Connection, table: Relation, expression: str, option: str, search_path: Sequence[Quoted]
) -> Filter:
    """The expression as the session reads it. Its printed form means the same under `search_path`."""
    probe = sql.Identifier("pg_temp", table.bare_name)
    with probing(conn):
        conn.execute(sql.SQL("CREATE TABLE {} (LIKE {})").format(probe, table.name))
        try:
            found = as_predicate(conn, probe, Quoted(expression))
            # Such a word is printed again if it is text or a name, but not if it was read as a time.
            written, kept = (Counter(_MOVING_WORD.findall(text.lower())) for text in (expression, found.expression))
            if word := next(iter(written - kept), None):
                raise Changeable(f"{word!r} would be fixed once and never move")
            use_search_path(conn, search_path if found.functions else ())
            if as_predicate(conn, probe, found.expression).functions != found.functions:
                raise UsageError(
                    f"{option} {expression!r} uses an operator that hides one of PostgreSQL's own. Write the "
                    "comparison with that operator itself, in place of IS DISTINCT FROM, NULLIF or CASE."
                )
        except Changeable as cause:
            raise UsageError(
                f"{option} {expression!r} can change its value without a write to the row, "
                f"which no trigger would see ({cause}). {WHAT_WORKS}"
            ) from None
        except (psycopg.ProgrammingError, psycopg.DataError) as error:
            raise UsageError(
                f"{option} {expression!r} is not a condition on {table.name}: {error.diag.message_primary}. "
                "Write one SQL expression over its own columns."
            ) from None
    return found


def as_predicate(conn: Connection, probe: sql.Composable, expression: Quoted) -> Filter:
    """An index predicate obeys the rules we need: immutable, and over the row's own columns."""
    with conn.transaction(force_rollback=True):
        statement = sql.SQL("CREATE INDEX darm_filter ON {} ((1)) WHERE {}").format(probe, expression)
        try:
            conn.execute(statement, binary=True)  # The extended protocol takes one statement only.
        except (psycopg.errors.InvalidObjectDefinition, psycopg.NotSupportedError) as error:
            raise Changeable((error.diag.message_primary or "").replace(" in index predicate", "")) from None
        pin_settings(conn)
        ((index, printed, columns, uses_whole_row),) = conn.execute(
            """SELECT i.indexrelid, pg_get_expr(i.indpred, i.indrelid),
                      ARRAY(SELECT DISTINCT a.attname::text FROM pg_depend d
                            JOIN pg_attribute a ON (a.attrelid, a.attnum) = (d.refobjid, d.refobjsubid)
                            WHERE d.classid = 'pg_class'::regclass AND d.objid = i.indexrelid
                              AND d.refobjid = i.indrelid ORDER BY 1),
                      i.indpred::text LIKE '%:varattno 0 %'
               FROM pg_index i WHERE i.indexrelid = 'pg_temp.darm_filter'::regclass"""
        ).fetchall()
        functions = functions_of(conn, "pg_class", index)
    if uses_whole_row:
        raise UsageError(f"--where or --header-where is {expression!r}, which refers to the whole row. Name columns.")
    return Filter(Quoted(printed or "true"), columns, functions)


def functions_of(conn: Connection, catalog: str, oid: int) -> list[str]:
    """The functions that an index or a view's rule calls, by name or through an operator."""
    query = """SELECT DISTINCT coalesce(o.oprcode, d.refobjid)::regprocedure::text FROM pg_depend d
               LEFT JOIN pg_operator o ON (o.tableoid, o.oid) = (d.refclassid, d.refobjid)
               WHERE d.classid = %s::regclass AND d.objid = %s
                 AND d.refclassid IN ('pg_proc'::regclass, 'pg_operator'::regclass) ORDER BY 1"""
    return [signature for (signature,) in conn.execute(query, [catalog, oid])]
