"""Splits the reading of a whole source into queries of a bounded size."""

from __future__ import annotations

import math
from typing import NamedTuple

from psycopg import sql

from darm_pg.budget import working_bytes
from darm_pg.capture.feed import FeedRows
from darm_pg.db.connection import Connection, joined, scalar
from darm_pg.models.window import Window
from darm_pg.reading import wire
from darm_pg.reading.fetching import run_query
from darm_pg.reading.parts import PartQueries, selected
from darm_pg.reading.queries import SourceQueries
from darm_pg.reading.tables import Query, union

SLICE_BYTES = 8 << 20
# Up to this share of the heads, finding their lines through an index beats reading all lines.
_FEW_HEADS = 0.25
# Keys are held as text, once in the lists and once in the queries.
_BYTES_PER_KEY = 400
_SAMPLED_SLICES, _SAMPLED_ROWS = 32, 100


class Slice(NamedTuple):
    query: Query
    size: int
    """About its rows' bytes, once they are decompressed and joined."""


def all_slices(queries: SourceQueries, window: Window | None) -> list[Slice]:
    """Queries that send all rows that count."""
    rows = {part: whole_part(queries, part) for part in queries.parts}
    if queries.heads and (few := _lines_of_few_heads(queries, queries.heads, rows[queries.lines], window)) is not None:
        rows[queries.lines] = few
    return [one._replace(query=wire.packed(part, one.query, 0, 1, window)) for part in rows for one in rows[part]]


def whole_part(queries: SourceQueries, part: PartQueries) -> list[Slice]:
    """The present rows, in ranges of the root's pages."""
    slices = part.root.feed.present(SLICE_BYTES)
    conn, sampled = queries.snapshot.conn, slices[:: math.ceil(len(slices) / _SAMPLED_SLICES) or 1]
    joining = queries.named_lines if part is queries.lines else part
    growth = _decompression(conn, part, sampled) * _fan_out(conn, joining, sampled) if slices else 1
    if growth > 1.5:
        slices = part.root.feed.present(int(SLICE_BYTES / growth))
    return [
        Slice(part.joined(part.root.passing(one.relation), is_slice=True), int(one.size * growth)) for one in slices
    ]


def _decompression(conn: Connection, part: PartQueries, slices: list[FeedRows]) -> float:
    """How many times their size on disk the root's values take, in the slice where that is most."""
    sent = [one for one in part.columns.values() if one.is_array or wire.key_is_text(one.type)]
    columns = [reference.sql for one in sent for reference in one.reads if reference.alias == part.root.alias]
    if not columns:
        return 1
    whole = joined([sql.SQL("coalesce(octet_length({}::text), 0)").format(column) for column in columns], " + ")
    stored = joined([sql.SQL("coalesce(pg_column_size({}), 0)").format(column) for column in columns], " + ")
    # The constant stands for the rest of a row, beside which short values do not matter.
    ratio = sql.SQL("SELECT sum({} + 30)::float8 / sum({} + 30) AS ratio FROM (SELECT * FROM {} one LIMIT {}) {}")
    ratios = [ratio.format(whole, stored, one.relation, _SAMPLED_ROWS, part.root.alias) for one in slices]
    return float(scalar(conn, sql.SQL("SELECT greatest(1, max(ratio)) FROM ({}) ratios").format(union(ratios))))


def _fan_out(conn: Connection, part: PartQueries, slices: list[FeedRows]) -> float:
    """How many joined rows a row of the root makes, at least 1."""
    if len(part.part.tables) == 1:
        return 1
    each = math.ceil(_SAMPLED_ROWS / len(slices))
    sample = union([sql.SQL("{} LIMIT {}").format(part.root.passing(one.relation), each) for one in slices])
    rows = scalar(conn, sql.SQL("SELECT count(*) FROM ({}) sample").format(part.joined(sample)))
    return max(1.0, float(rows) / (each * len(slices)))


def _lines_of_few_heads(
    queries: SourceQueries, heads: PartQueries, scans: list[Slice], window: Window | None
) -> list[Slice] | None:
    """None unless few heads count and an index finds their lines."""
    conn, total = queries.snapshot.conn, heads.root.feed.backlog.table_rows
    if not (scans and queries.lines.is_indexed(queries.key)):
        return None
    keys = heads.values(queries.key, selected(heads.joined(heads.root.present(), is_slice=True), heads.within(window)))
    most = min(int(_FEW_HEADS * total), working_bytes(queries.snapshot.database.memory) // _BYTES_PER_KEY)
    if scalar(conn, sql.SQL("EXPLAIN (FORMAT JSON) {}").format(keys))[0]["Plan"]["Plan Rows"] > most:
        return None
    # The planner's guess may be far too low, so the listing has a limit.
    limited = sql.SQL("SELECT DISTINCT * FROM ({}) keys LIMIT {}").format(keys, most + 1)
    found = queries.keys_from(run_query(conn, queries.listing([limited], 1 + math.ceil(len(scans) * _FEW_HEADS / 3))))
    if found.total > most:
        return None
    size = sum(one.size for one in scans)
    probes = queries.lines.with_keys(queries.key, found.lists)
    return [Slice(rows, size * count // total) for rows, count in zip(probes, found.sizes, strict=True)]
