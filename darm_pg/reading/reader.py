"""What a run is given: the deleted and the inserted baskets, or those that hold some items."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import nullcontext
from decimal import Decimal
from typing import NamedTuple

import numpy as np

from darm_pg.capture.snapshot import Snapshot
from darm_pg.mining.baskets import Baskets
from darm_pg.models.window import Window
from darm_pg.native.arrays import Int64s
from darm_pg.reading.assembly import Assembly
from darm_pg.reading.changes import Fetched
from darm_pg.reading.fetching import reading
from darm_pg.reading.heads import keyed
from darm_pg.reading.holders import rows_holding
from darm_pg.reading.naming import NONE_KNOWN, Items, Known, Naming
from darm_pg.reading.queries import SourceQueries
from darm_pg.reading.rows import Rows, decode


class Changes(NamedTuple):
    """The totals can change while no basket does: by a new price, or an empty array that changes its segment."""

    items: Items
    """Some may be in no basket."""
    deleted: Baskets
    inserted: Baskets
    segment_baskets: Int64s
    """The change in N, by segment."""
    values: list[Decimal] | None
    """The change in value, by item."""


class Holding(NamedTuple):
    items: Items
    baskets: Baskets


def changes(snapshot: Snapshot, fetched: Fetched, known: Known = NONE_KNOWN) -> Changes:
    """The baskets are sorted. It empties `fetched`, to free its memory."""
    naming = Naming(fetched.queries, known)
    assembly = _assembled(snapshot, fetched, naming, before=True)
    deleted, (inserted, segment_baskets, values) = assembly.changes()
    sums = values.decimals() if values else None
    return Changes(naming.items(assembly.pairs), deleted, inserted, segment_baskets, sums)


def holding(
    snapshot: Snapshot,
    window: Window | None,
    wanted: Sequence[tuple[str | None, str]],
    holders: int,
    known: Known = NONE_KNOWN,
) -> Holding:
    """The whole baskets that hold any of these (segment, item), with their items in no order."""
    queries = SourceQueries(snapshot)
    naming = Naming(queries, known)
    names = naming.names.codes_of_names([name for _, name in wanted])
    segments = (
        naming.segments.codes_of_names([segment or "" for segment, _ in wanted]) if naming.segments else 0 * names
    )
    assembly = _assembled(snapshot, Fetched(queries, rows_holding(queries, wanted, window, holders)), naming)
    baskets = assembly.whole().baskets
    # Others were read with them, and through a head that several share, perhaps only in part.
    is_wanted = np.isin(assembly.pairs, segments.astype(np.int64) * len(naming.names.names) + names)
    holds = baskets.sums(is_wanted[baskets.items]) > 0
    return Holding(naming.items(assembly.pairs), baskets if holds.all() else baskets.take(holds))


def _assembled(snapshot: Snapshot, fetched: Fetched, naming: Naming, *, before: bool = False) -> Assembly:
    shape, sent = fetched.queries.shape, fetched.sent
    decoded = decode(shape, (sent.pop() for _ in range(len(sent))))
    parts = [Rows.drain(part, [rows := decoded.pop(0)], [naming.codes(rows.spellings)]) for part in shape.parts]
    with reading(snapshot) if shape.lookup else nullcontext():
        terms = naming.terms(before=before)
    return Assembly(terms, keyed(snapshot.conn, shape, parts))
