"""Splits the reading of a whole source into queries of a bounded size."""

from __future__ import annotations

import math

from psycopg import sql

from darm_pg.budget import working_bytes
from darm_pg.capture.snapshot import Snapshot
from darm_pg.db.connection import joined
from darm_pg.models.window import Window
from darm_pg.reading.fetching import run_query
from darm_pg.reading.queries import SideQueries, Slice, sides_of
from darm_pg.reading.touched import key_arrays, key_count, listing

# Up to this share of the headers, finding their lines through an index beats reading all lines.
_FEW_HEADERS = 0.25
# Keys are held as text, once in the lists and once in the queries.
_BYTES_PER_KEY = 400


def all_slices(snapshot: Snapshot, window: Window | None, *, at_last_run: bool = False) -> list[Slice]:
    lines, *headers = sides_of(snapshot)
    probes = _lines_of_few_headers(snapshot, lines, headers[0], window) if headers and not at_last_run else None
    scanned = [lines, *headers] if probes is None else headers
    return (probes or []) + [one for side in scanned for one in side.slices(window, at_last_run=at_last_run)]


def _lines_of_few_headers(
    snapshot: Snapshot, lines: SideQueries, header: SideQueries, window: Window | None
) -> list[Slice] | None:
    """None unless few headers count and an index finds their lines."""
    source = snapshot.model.source
    if not (keys := header.keys_within(window)) or not lines.is_indexed():
        return None
    expected, total = header.planned_rows(window)
    most = min(int(_FEW_HEADERS * total), working_bytes(snapshot.database.memory) // _BYTES_PER_KEY)
    if expected > most:
        return None
    scans = lines.slices(window)
    # The planner's guess may be far too low, so the listing has a limit.
    limited = sql.SQL("(SELECT DISTINCT * FROM ({}) keys LIMIT {})").format(joined(keys, " UNION ALL "), most + 1)
    lists = run_query(snapshot.conn, listing(source, [limited], 1 + math.ceil(len(scans) * _FEW_HEADERS)))
    if key_count(lists) > most:
        return None
    queries, size = lines.with_keys(key_arrays(source, lists), window, window, 0), sum(one.size for one in scans)
    return [Slice(query, size * count // total) for query, (count, *_) in zip(queries, lists, strict=False)]
