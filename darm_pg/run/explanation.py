"""What a run did, in the DARM paper's terms."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from darm_pg.capture.snapshot import Snapshot
from darm_pg.mining.baskets import Baskets
from darm_pg.mining.netting import cancel
from darm_pg.models.model import State
from darm_pg.models.settings import Settings
from darm_pg.results import stored
from darm_pg.results.names import Names
from darm_pg.results.runs import Explanation
from darm_pg.run.updating import Update

CLASS_MEANINGS = {
    "A": "frequent before, frequent in the decrement",
    "B": "frequent before, infrequent in the decrement",
    "C": "semi-frequent before, frequent in the decrement",
    "D": "semi-frequent before, infrequent in the decrement",
}


class Frequent(NamedTuple):
    itemsets: Baskets
    names: dict[int, str]


def frequent(snapshot: Snapshot) -> Frequent:
    """What is frequent at this point of the run. An item of a segment is named with it."""
    segments, items, itemsets = stored.everything(snapshot.conn, snapshot.model)
    chosen = itemsets.itemsets.take(itemsets.count >= segments.frequent_line[segments.rows_of(itemsets.segment)])
    names = items.name
    if snapshot.model.settings.segment:
        places = Names(snapshot.model).of_segments(snapshot.conn, items.segment)
        names = [f"{name} ({place})" for name, place in zip(names, places, strict=True)]
    return Frequent(chosen, dict(zip(items.id.tolist(), names, strict=True)))


def explain(before: Frequent, after: Frequent, classes: dict[str, int]) -> Explanation:
    def named(itemsets: Baskets, names: dict[int, str]) -> list[tuple[str, ...]]:
        found = (tuple(sorted(names[item] for item in items)) for items in itemsets.to_lists())
        return sorted(found, key=lambda items: (len(items), items))

    demoted, promoted = cancel(before.itemsets, after.itemsets)
    return Explanation(classes, named(promoted, after.names), named(demoted, before.names))


def classes(settings: Settings, old: State, update: Update, deleted: Baskets) -> dict[str, int]:
    """Only a touched home can be frequent in the decrement. The deleted baskets' items are rows of those homes."""
    homes, segments = update.before, update.old_segments
    rows = segments.rows_of(homes.segments)
    gone = np.bincount(rows[deleted.first_items], minlength=len(segments))
    sizes = zip(segments.baskets.tolist(), gone.tolist() if settings.segment else [len(deleted)], strict=True)
    decrement_lines = np.array([max(1, math.ceil(settings.line(n) * lost / max(1, n))) for n, lost in sizes])

    rows = np.append(rows, rows[homes.forest.home])
    counts = np.concatenate([homes.counts, homes.forest.count], dtype=np.int64)
    in_decrement = np.append(update.lost.items, update.lost.nodes) >= decrement_lines[rows]
    in_decrement &= np.append(homes.counts >= segments.semi_frequent_line[rows[: len(homes)]], homes.published >= 0)
    a = int(np.sum(in_decrement & (counts >= segments.frequent_line[rows])))
    c = int(in_decrement.sum()) - a
    return dict(zip(CLASS_MEANINGS, (a, old.frequent - a, c, old.semi_frequent - c), strict=True))
