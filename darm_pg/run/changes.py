"""Reads the changed baskets' rows, unless a rebuild is cheaper."""

from __future__ import annotations

from darm_pg.capture.snapshot import Snapshot
from darm_pg.models.window import Window
from darm_pg.progress import step
from darm_pg.reading.changes import ChangedRows, Fetched
from darm_pg.reading.fetching import Readers, reading
from darm_pg.run.costs import Costs
from darm_pg.run.plan import Rebuild

_ROWS_WORTH_A_CONNECTION = 50_000


def changed_rows(snapshot: Snapshot, costs: Costs, new: Window | None) -> Fetched | Rebuild:
    """The logged rows and the present rows of the baskets that changed, or the reason to rebuild instead."""
    if reason := costs.why_not_count():
        return Rebuild(reason)
    step("Reading the changed baskets")
    changed = sum(table.deleted + table.inserted for table in costs.backlogs)
    # Where a basket is several orders, such as a customer's, each key is one order.
    lines_per_key = next((table.lines_per_row for table in costs.backlogs if table.is_heads), None)
    baskets_per_key = (
        min(1, lines_per_key * costs.state.baskets / max(1, costs.state.occurrences)) if lines_per_key else 1
    )
    with reading(snapshot), Readers(snapshot, 1 + changed // _ROWS_WORTH_A_CONNECTION) as readers:
        rows = ChangedRows(snapshot, costs.state.window, new)
        if costs.listing_is_costly:
            most = max(max(table.deleted, table.inserted) for table in costs.backlogs)
            if reason := costs.why_not_count(int(most * baskets_per_key * rows.sampled_baskets(readers))):
                return Rebuild(reason)
        fetched = rows.fetch(readers, lambda keys: costs.why_not_count(int(keys * baskets_per_key)))
    return Rebuild(fetched) if isinstance(fetched, str) else fetched
