"""Reads what a model publishes back into arrays."""

from __future__ import annotations

import json
from decimal import Decimal
from typing import NamedTuple

import numpy as np

from darm_pg.db.connection import Connection
from darm_pg.mining.baskets import Baskets
from darm_pg.models.model import Model
from darm_pg.native.arrays import Int32s, Integers
from darm_pg.results.counts import CountPages
from darm_pg.results.items import ItemPages
from darm_pg.results.itemsets import ItemsetPages
from darm_pg.results.segments import Segments
from darm_pg.results.wire import exchange, unpacked


class StoredItems(NamedTuple):
    """Every item that occurs, frequent or not."""

    id: Int32s
    segment: Int32s
    name: list[str]
    count: Int32s  # type: ignore[assignment]
    value: list[Decimal] | None


class StoredItemsets(NamedTuple):
    """Those at or above the semi-frequent line, single items included."""

    segment: Int32s
    id: Int32s
    itemsets: Baskets
    """Item ids, in the order of their names."""
    count: Int32s  # type: ignore[assignment]


class Published(NamedTuple):
    segments: Segments
    items: StoredItems
    itemsets: StoredItemsets


def everything(conn: Connection, model: Model, segment_id: int | None = None) -> Published:
    segments = Segments.load(conn, model.id, None if segment_id is None else np.array([segment_id]))
    return Published(segments, items_in(conn, model.id, segments.id), itemsets_in(conn, model, segments))


def items_in(conn: Connection, model_id: int, segment_ids: Integers) -> StoredItems:
    ((ids, segments, names),) = exchange(
        conn,
        """SELECT string_agg(int4send(id), ''), string_agg(int4send(segment), ''), json_agg(name)::text
           FROM unnest(%(segments)s) segment, darm.items_in(%(model)s, segment)""",
        model=model_id,
        segments=segment_ids,
    )
    pages = ItemPages(conn, model_id, ids := unpacked(ids))
    counts = pages.counts[pages.places(ids)]
    return StoredItems(ids, unpacked(segments), json.loads(names or "[]"), counts, pages.values(ids))


def itemsets_in(conn: Connection, model: Model, segments: Segments) -> StoredItemsets:
    counts = CountPages(conn, model.id, segments)
    counts.read(counts.all_pages())
    found = ItemsetPages(counts, model.settings.max_consequent).on(counts.all_pages())
    is_published = counts.after[found.places] > 0
    places = found.places[is_published]
    ids = counts.ids_of(places).astype(np.int32)
    return StoredItemsets(
        segments.id[counts.rows_of(places)], ids, found.items.take(is_published), counts.after[places]
    )
