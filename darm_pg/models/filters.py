"""Has PostgreSQL check a --where expression and print it in a form that needs no search_path."""

from __future__ import annotations

import re
from collections import Counter
from typing import NamedTuple

import psycopg
from psycopg import sql

from darm_pg.db.connection import Connection, pin_settings, rolled_back, trusted
from darm_pg.errors import UsageError
from darm_pg.models.catalog import Table

_WHAT_WORKS = (
    "For a moving period use --window and --time; for a condition on the orders table use --header and "
    "--header-where. Compare a timestamptz column with a timestamp that has an offset, without casting the column."
)
_MOVING_WORD = re.compile(r"\b(?:now|today|tomorrow|yesterday)\b")


class Filter(NamedTuple):
    expression: str
    columns: list[str]
    functions: list[str]


def resolve_filter(conn: Connection, table: Table, expression: str, option: str) -> Filter:
    """An index predicate obeys the rules we need: immutable, and over the row's own columns."""
    probe = sql.Identifier("pg_temp", table.bare_name)
    with rolled_back(conn):
        conn.execute(sql.SQL("CREATE TABLE {} (LIKE {})").format(probe, trusted(table.name)))
        statement = sql.SQL("CREATE INDEX darm_filter ON {} ((1)) WHERE {}").format(probe, trusted(expression))
        try:
            conn.execute(statement, binary=True)  # The extended protocol takes one statement only.
        except (psycopg.errors.InvalidObjectDefinition, psycopg.NotSupportedError) as error:
            raise _changeable(option, expression, error.diag.message_primary) from None
        except (psycopg.ProgrammingError, psycopg.DataError) as error:
            raise UsageError(
                f"{option} {expression!r} is not a condition on {table.name}: {error.diag.message_primary}. "
                "Write one SQL expression over that table's own columns."
            ) from None
        pin_settings(conn)
        ((printed, columns, functions, uses_whole_row),) = conn.execute(
            """SELECT pg_get_expr(i.indpred, i.indrelid),
                      ARRAY(SELECT DISTINCT a.attname::text FROM pg_depend d
                            JOIN pg_attribute a ON (a.attrelid, a.attnum) = (d.refobjid, d.refobjsubid)
                            WHERE d.classid = 'pg_class'::regclass AND d.objid = i.indexrelid
                              AND d.refobjid = i.indrelid),
                      ARRAY(SELECT DISTINCT coalesce(o.oprcode, d.refobjid)::regprocedure::text FROM pg_depend d
                            LEFT JOIN pg_operator o ON (o.tableoid, o.oid) = (d.refclassid, d.refobjid)
                            WHERE d.classid = 'pg_class'::regclass AND d.objid = i.indexrelid
                              AND d.refclassid IN ('pg_proc'::regclass, 'pg_operator'::regclass) ORDER BY 1),
                      i.indpred::text LIKE '%:varattno 0 %'
               FROM pg_index i WHERE i.indexrelid = 'pg_temp.darm_filter'::regclass"""
        ).fetchall()
    if uses_whole_row:
        raise UsageError(f"{option} {expression!r} refers to the whole row. Name the columns that it needs.")
    printed = printed or "true"
    # Such a word is printed again if it is text or a name, but not if it was read as a time.
    written, kept = (Counter(_MOVING_WORD.findall(text.lower())) for text in (expression, printed))
    if word := next(iter(written - kept), None):
        raise _changeable(option, expression, f"{word!r} would be fixed once and never move")
    return Filter(printed, columns, functions)


def _changeable(option: str, expression: str, cause: str | None) -> UsageError:
    cause = (cause or "").replace(" in index predicate", "")
    return UsageError(
        f"{option} {expression!r} can change its value without a write to the row, "
        f"which no trigger would see ({cause}). {_WHAT_WORKS}"
    )
