"""Fetches the rows of the baskets that hold some items."""

from __future__ import annotations

from collections.abc import Sequence

from psycopg import sql

from darm_pg.db.connection import Quoted
from darm_pg.models.window import Window
from darm_pg.reading import wire
from darm_pg.reading.fetching import MAX_CONNECTIONS, Readers, Sent, reading, run_query
from darm_pg.reading.parts import selected
from darm_pg.reading.queries import SourceQueries, array_text, literal_rows
from darm_pg.reading.slicing import whole_part
from darm_pg.reading.tables import Query, is_among

_BASKETS_WORTH_A_CONNECTION = 2000


def rows_holding(
    queries: SourceQueries, wanted: Sequence[tuple[str | None, str]], window: Window | None, holders: int
) -> Sent:
    """The rows of at least the baskets that hold any of these (segment, item), of which at most `holders` count."""
    snapshot, lines = queries.snapshot, queries.named_lines
    item_type = snapshot.model.source.item_type
    names = item_type.cast(sql.Literal(array_text(sorted({name for _, name in wanted}))), array=True)

    def holds(item: Query) -> Query:
        if lines.part.is_array:
            return sql.SQL("{} && {}").format(item_type.cast(item, array=True), names)
        return sql.SQL("{} {} ANY ({})").format(item_type.cast(item), item_type.equals, names)

    if not queries.key:
        with reading(snapshot), Readers(snapshot, MAX_CONNECTIONS) as readers:
            slices = [selected(one.query, holds(Quoted("item"))) for one in whole_part(queries, lines)]
            packed = [wire.packed(lines, rows, 0, 1, window) for rows in slices]
            return [row for sent in readers.results(packed) for row in sent]

    tests = [lines.within(window)]
    if lines.part.segment and not lines.part.is_array:
        columns = lines.named([Quoted("segment"), Quoted("item")])
        arrays = [array_text([segment or "" for segment, _ in wanted]), array_text([name for _, name in wanted])]
        tests.append(is_among(columns, literal_rows(columns, arrays)))
    holding = lines.values(queries.key, selected(lines.where("item", holds), *tests))
    connections = min(MAX_CONNECTIONS, 1 + holders // _BASKETS_WORTH_A_CONNECTION)
    with reading(snapshot, parallel=True):
        keys = queries.keys_from(run_query(snapshot.conn, queries.listing([holding], connections)))
    with reading(snapshot), Readers(snapshot, connections) as readers:
        # If most of them have no head that counts, neither the costs nor the memory budget allowed for their lines.
        if queries.heads and keys.total and (queries.heads.basket or keys.total > 2 * holders):
            segments = sorted({segment or "" for segment, _ in wanted})
            keys = queries.listed(readers, queries.counting_keys(keys, window, window, [], segments))
        return queries.present_rows(readers, keys, window, window)
