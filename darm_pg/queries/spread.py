"""--spread: how many distinct values of a column, such as customers, are behind each rule or pair."""

from __future__ import annotations

from typing import Any

from psycopg import sql

from darm_pg.db.connection import as_json
from darm_pg.queries.recounting import spreads
from darm_pg.queries.selection import Selection


def add_spread(selection: Selection[Any], column: str, *, live: bool) -> None:
    """Count it for the rows that could be shown, and let the server look it up like any other measure."""
    rows = selection.candidates(awaiting="spread")
    counts = spreads(selection.subject, column, [(row.segment, row.left + row.right) for row in rows], live=live)
    by_key = as_json({row.key: count for row, count in zip(rows, counts, strict=True)})
    selection.added["spread"] = sql.SQL("({}::jsonb ->> {})::bigint").format(by_key, selection.key)
