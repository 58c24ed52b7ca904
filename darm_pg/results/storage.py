"""Keeps the tracked itemsets as whole arrays, and publishes how they differ from the last run's."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from darm_pg import results
from darm_pg.db.connection import Connection
from darm_pg.mining.baskets import Baskets
from darm_pg.mining.tracked import Forest, Tracked
from darm_pg.models.model import Model
from darm_pg.native.arrays import Int32s
from darm_pg.results.difference import Difference, Entered, ItemCounts, Recounted, SegmentCounts
from darm_pg.results.names import Names
from darm_pg.results.segments import Segments
from darm_pg.results.sides import Family
from darm_pg.results.stored import items_in, itemsets_in
from darm_pg.results.writing import write

_ARRAY_NAMES = ("item_ids", "item_counts", "bounds", *Forest.__match_args__)


@dataclass(frozen=True)
class Stored:
    names: list[str]
    """By rank."""
    arrays: dict[str, Int32s]

    def tracked(self, baskets: int) -> Tracked:
        counts, bounds = (self.arrays[name].astype(np.int64) for name in ("item_counts", "bounds"))
        return Tracked(baskets, counts, bounds, Forest(*(self.arrays[name] for name in Forest.__match_args__)))


def load(conn: Connection, model_id: int) -> Stored:
    arrays = dict.fromkeys(_ARRAY_NAMES, np.empty(0, np.int32))
    for name, data in conn.execute(
        "SELECT name, data FROM darm.model_array WHERE model_id = %s", [model_id], binary=True
    ):
        arrays[name] = np.frombuffer(data, "<i4").astype(np.int32, copy=False)
    items = items_in(conn, model_id, np.zeros(1, np.int32))
    name_of = dict(zip(items.id.tolist(), items.name, strict=True))
    return Stored([name_of[item_id] for item_id in arrays["item_ids"].tolist()], arrays)


def clear(conn: Connection, model_id: int) -> Stored:
    results.clear(conn, model_id)
    return Stored([], dict.fromkeys(_ARRAY_NAMES, np.empty(0, np.int32)))


def save(conn: Connection, model: Model, stored: Stored, tracked: Tracked, texts: list[str]) -> None:
    names = Names(model)
    segment = names.segment_ids(conn, [None])
    item_ids = names.item_ids(conn, segment.repeat(len(texts)), texts)
    gone = np.setdiff1d(stored.arrays["item_ids"], item_ids)
    all_ids = np.append(item_ids, gone)
    items = ItemCounts(all_ids, segment.repeat(len(all_ids)), np.pad(tracked.item_counts, (0, len(gone))))

    forest = tracked.forest.select(tracked.forest.count >= model.settings.lines(tracked.baskets).semi_frequent)
    (new := forest.itemsets()).recode(item_ids)
    old = itemsets_in(conn, model, Segments.load(conn, model.id))
    old.itemsets.recode(np.arange(all_ids.max(initial=0) + 1, dtype=np.int32))
    family = Family(old.itemsets)
    positions = family.positions(new)
    enters, counts, is_long = positions < 0, np.zeros_like(old.count), old.itemsets.sizes > 1
    counts[positions[~enters]] = forest.count[~enters]

    def known(wanted: Baskets) -> Int32s:
        return old.id[family.positions(wanted)]

    changed = Recounted(old.segment[is_long], old.id[is_long], counts[is_long])
    entered = Entered(segment.repeat(enters.sum()), new.take(enters), forest.count[enters])
    write(
        conn,
        model,
        names,
        Difference(SegmentCounts(segment, np.array([tracked.baskets])), items, changed, entered, known),
    )
    arrays: dict[str, NDArray[Any]] = {
        "item_ids": item_ids,
        "item_counts": tracked.item_counts,
        "bounds": tracked.bounds,
    }
    conn.cursor().executemany(
        """INSERT INTO darm.model_array VALUES (%s, %s, %b)
           ON CONFLICT (model_id, name) DO UPDATE SET data = excluded.data""",
        [
            (model.id, name, array.astype("<i4").tobytes())
            for name, array in (arrays | vars(tracked.forest)).items()
            if not np.array_equal(array, stored.arrays[name])
        ],
    )
