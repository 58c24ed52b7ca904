"""Reads the changed baskets' rows, unless a rebuild is cheaper."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import chain

from psycopg import sql

from darm_pg.capture.snapshot import Snapshot
from darm_pg.db.connection import joined
from darm_pg.models.window import Window
from darm_pg.progress import step
from darm_pg.reading.fetching import Readers, Sent
from darm_pg.reading.queries import Query, sides_of
from darm_pg.reading.touched import key_count, listing, parts_for, present_rows
from darm_pg.run.costs import Costs
from darm_pg.run.plan import Rebuild

_ROWS_WORTH_A_CONNECTION = 50_000
_SAMPLE_ROWS = 5000


def changed_rows(snapshot: Snapshot, costs: Costs, new: Window | None) -> Sent | Rebuild:
    """The logged rows and the present rows of the baskets that changed, or the reason to rebuild instead."""
    if reason := costs.why_not_count():
        return Rebuild(reason)
    step("Reading the changed baskets")
    sides, source, old = sides_of(snapshot), snapshot.model.source, costs.state.window
    logged = [query for side in sides for query in side.logged(old)]
    changed = sum(side.deleted + side.inserted for side in costs.backlogs)
    with Readers(snapshot, 1 + changed // _ROWS_WORTH_A_CONNECTION) as readers:
        if not source.key_types:
            return list(chain(*readers.results(sides[0].crossing(old, new) + logged)))
        keys = [query for side in sides for query in side.changed_keys(old, new)]
        if costs.listing_is_costly and (reason := costs.why_not_count(_guessed_baskets(readers, keys, costs))):
            return Rebuild(reason)
        first = readers.results([listing(source, keys, parts_for(readers.count)), *logged])
        lists = next(first)
        if reason := costs.why_not_count(key_count(lists)):
            list(first)  # To cancel a query would abort the transaction.
            return Rebuild(reason)
        return list(chain(*present_rows(snapshot, readers, lists, old, new), *first))


def _guessed_baskets(readers: Readers, keys: Sequence[Query], costs: Costs) -> int:
    """How many baskets the changed rows fall in, going by the first of them."""
    query = sql.SQL("WITH few AS ({} LIMIT {}) SELECT count(*) FROM (SELECT DISTINCT * FROM few) keys")
    ((distinct,),) = readers.run(query.format(joined(keys, " UNION ALL "), _SAMPLE_ROWS))
    return int(distinct * max(max(side.deleted, side.inserted) for side in costs.backlogs) / _SAMPLE_ROWS)
