"""Follows the changed rows of any table to the baskets that they touch, and fetches those baskets' rows.

With their weights, the present rows and the logged ones give each basket as it was and as it is.
"""

from __future__ import annotations

from collections.abc import Callable
from contextlib import nullcontext
from typing import NamedTuple

from psycopg import sql

from darm_pg.capture.snapshot import Snapshot
from darm_pg.db.connection import Quoted
from darm_pg.models.window import Window
from darm_pg.reading import wire
from darm_pg.reading.fetching import Readers, Sent, reading
from darm_pg.reading.parts import PartQueries, crossing_test
from darm_pg.reading.queries import SourceQueries
from darm_pg.reading.tables import Query, TableQueries, union

_SAMPLE_ROWS = 5000


class Backlog(NamedTuple):
    """How many rows of one table have changed or crossed an edge of the window, and roughly how many there are."""

    deleted: int
    inserted: int
    table_rows: int
    lines_per_row: float | None
    """None if a row stands for a basket."""
    is_heads: bool


class Fetched(NamedTuple):
    queries: SourceQueries
    sent: Sent


def backlog(snapshot: Snapshot, old: Window | None, new: Window | None) -> list[Backlog]:
    """For each table, that of the lines first."""
    queries = SourceQueries(snapshot)
    lines, heads = queries.lines.root, queries.heads and queries.heads.root
    timed = next((part for part in queries.parts if part.part.time), None)
    crossed = _crossed(queries, timed, old, new) if timed and old and new and old != new else {}
    backlogs, has_own_basket = [], queries.heads and queries.heads.basket
    for table in sorted(queries.tables.values(), key=lambda table: (table is not lines, table is not heads)):
        (deleted, inserted, rows), (left, entered) = table.feed.backlog, crossed.get(table, (0, 0))
        is_basket = (table is heads and not has_own_basket) or queries.shape.lines.is_array
        share = 1 if table is lines else lines.feed.backlog.table_rows / max(1, rows)
        deleted, inserted = deleted + left, inserted + entered
        backlogs.append(Backlog(deleted, inserted, rows, None if is_basket else share, table is heads))
    return backlogs


def _crossed(
    queries: SourceQueries, part: PartQueries, old: Window, new: Window
) -> dict[TableQueries, tuple[int, int]]:
    """How many rows left the window and entered it, and of which table."""
    time, snapshot = part.columns[Quoted("time")], queries.snapshot
    if own := part.home_of(time):
        rows = own.values([time], own.where(own.present(), [time], crossing_test(old, new)(time.sql)))
    else:
        rows = part.values([Quoted("time")], union(part.crossing(old, new)))
    query = sql.SQL("SELECT count(*) FILTER (WHERE {}), count(*) FROM ({}) crossing (time)")
    with nullcontext() if own and not snapshot.model.source.search_path else reading(snapshot, parallel=True):
        ((left, both),) = snapshot.conn.execute(query.format(old.holds(Quoted("time")), rows)).fetchall()
    return {own or part.root: (left, both - left)}


def is_indexed(snapshot: Snapshot) -> bool:
    """Whether a basket's lines can be found without a scan."""
    queries = SourceQueries(snapshot)
    return not queries.key or queries.lines.is_indexed(queries.key)


def is_item_indexed(snapshot: Snapshot) -> bool:
    """Whether an item's lines can be found without a scan."""
    lines = SourceQueries(snapshot).named_lines
    return not lines.part.is_array and lines.is_indexed([Quoted("item")])


class ChangedRows:
    """The steps of fetching, between which a run may decide that a rebuild is cheaper."""

    def __init__(self, snapshot: Snapshot, old: Window | None, new: Window | None) -> None:
        self._queries = queries = SourceQueries(snapshot)
        self._old, self._new = old, new
        self._changes = {part: part.changes() for part in queries.parts}
        self._renamed: list[Query] = []
        if queries.lookup and (affected := queries.named_lines.affected(queries.lookup.top_tables)):
            self._renamed.append(queries.lines.joined(affected))

    def sampled_baskets(self, readers: Readers) -> float:
        """How many baskets a changed row touches, going by the first of them."""
        if not (keys := self._keys()):
            return 0
        query = sql.SQL("SELECT count(*) FROM (SELECT DISTINCT * FROM (SELECT * FROM ({}) keys LIMIT {}) few) keys")
        return int(readers.run(query.format(union(keys), _SAMPLE_ROWS))[0][0]) / _SAMPLE_ROWS

    def fetch(self, readers: Readers, objection: Callable[[int], str | None]) -> Fetched | str:
        """The rows, or the objection to the number of touched baskets or, if there are heads, of those."""
        queries, old, new = self._queries, self._old, self._new
        logged = [
            wire.packed(part, one.rows, one.weight, 0, old)
            for part, changes in self._changes.items()
            for one in changes
        ]
        if not (keys := self._keys()):
            lines = queries.lines
            crossing = [wire.packed_by_window(lines, rows, old, new) for rows in lines.crossing(old, new)]
            return Fetched(queries, [row for sent in readers.results(crossing + logged) for row in sent])
        results = readers.results([queries.listing(keys, readers.count), *logged])
        touched = queries.keys_from(next(results))
        if queries.heads and touched.total and (queries.heads.basket or self._renamed):
            changed_heads = [one.rows for one in self._changes[queries.heads]]
            touched = queries.listed(readers, queries.counting_keys(touched, old, new, changed_heads))
        reason = objection(touched.total)
        present = [] if reason else queries.present_rows(readers, touched, old, new)
        # The logged rows are awaited in any case, since to cancel a query would abort the transaction.
        sent = [row for one in results for row in one]
        return reason or Fetched(queries, present + sent)

    def _keys(self) -> list[Query]:
        queries = self._queries
        return [
            part.values(queries.key, rows)
            for part, changes in self._changes.items()
            if queries.key
            for rows in (
                *(one.rows for one in changes),
                *part.crossing(self._old, self._new),
                *(self._renamed if part is queries.lines else ()),
            )
        ]
