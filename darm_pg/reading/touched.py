"""Fetches the rows of some baskets by their keys. It needs no NumPy, so it can work while that loads."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import chain

from psycopg import sql

from darm_pg.capture.snapshot import Snapshot
from darm_pg.db.connection import joined, trusted
from darm_pg.models.source import Source
from darm_pg.models.window import Window
from darm_pg.reading.fetching import MAX_CONNECTIONS, Readers, Sent, run_query
from darm_pg.reading.queries import Query, sides_of, typed

_PARTS_PER_CONNECTION = 3
_BASKETS_WORTH_SIFTING = 20_000


def rows_holding(snapshot: Snapshot, names: Sequence[str], window: Window | None, holders: int) -> Sent:
    """The rows of at least the baskets that hold any of these items, of which at most `holders` count."""
    (lines, *headers), source = sides_of(snapshot), snapshot.model.source
    if not source.key_types:
        with Readers(snapshot, MAX_CONNECTIONS) as readers:
            return list(chain(*readers.results([one.query for one in lines.slices(window, holding=names)])))
    # Outside `Readers`, so that the server may use an index on the item, or scan in parallel.
    keys, parts = lines.keys_within(window, names), parts_for(MAX_CONNECTIONS)
    lists = run_query(snapshot.conn, listing(source, keys, parts))
    if headers and key_count(lists) > max(2 * holders, _BASKETS_WORTH_SIFTING):
        # Most of them have no header that counts, and neither the costs nor the memory budget allowed for those.
        sides = (joined(side, " UNION ALL ") for side in (keys, headers[0].keys_within(window)))
        lists = run_query(snapshot.conn, listing(source, [sql.SQL("({}) INTERSECT ({})").format(*sides)], parts))
    with Readers(snapshot, MAX_CONNECTIONS) as readers:
        return list(chain(*present_rows(snapshot, readers, lists, window, window)))


def parts_for(connections: int) -> int:
    return 1 if connections == 1 else connections * _PARTS_PER_CONNECTION


def listing(source: Source, keys: Sequence[Query], parts: int) -> Query:
    """The distinct keys in a few sorted lists. A row has a list's length and an array's text for each column."""
    names = [trusted(f"key{i}") for i in range(len(source.key_types))]
    return sql.SQL(
        """SELECT count(*), {arrays} FROM (
               SELECT *, ntile({parts}) OVER (ORDER BY {names}) AS part
               FROM (SELECT DISTINCT * FROM ({keys}) changed ({names})) touched) parted
           GROUP BY part"""
    ).format(
        arrays=joined([sql.SQL("array_agg({})::text").format(name) for name in names]),
        parts=parts,
        names=joined(names),
        keys=joined(keys, " UNION ALL "),
    )


def key_count(lists: Sent) -> int:
    """How many keys `listing` sent."""
    return sum(count for count, *_ in lists)


def key_arrays(source: Source, lists: Sent) -> list[list[Query]]:
    """What `listing` sent, as SQL."""
    return [
        [typed(sql.Literal(text), key_type, "[]") for text, key_type in zip(texts, source.key_types, strict=True)]
        for _, *texts in lists
    ]


def present_rows(
    snapshot: Snapshot, readers: Readers, lists: Sent, old: Window | None, new: Window | None
) -> list[Sent]:
    arrays = key_arrays(snapshot.model.source, lists)
    queries = [query for side in sides_of(snapshot) for query in side.with_keys(arrays, old, new, readers.count)]
    return list(readers.results(queries))
