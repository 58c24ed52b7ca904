"""Notices when something other than its tables changes what a source means."""

from __future__ import annotations

from darm_pg.db.connection import Connection, scalar
from darm_pg.models.source import Source


def definition_print(conn: Connection, source: Source) -> str | None:
    """Changes when a function that a filter calls is redefined."""
    query = """SELECT sha256(textsend(array_agg(pg_get_functiondef(to_regprocedure(f)))::text))::text
               FROM unnest(%s::text[]) f"""
    functions = [function for side in source.sides for function in side.functions]
    return scalar(conn, query, [functions]) if functions else None
