"""What a run did, in the DARM paper's terms."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from darm_pg.mining.baskets import Baskets
from darm_pg.mining.counting import Counts
from darm_pg.mining.netting import cancel
from darm_pg.mining.tracked import Tracked
from darm_pg.models.settings import Settings
from darm_pg.results.runs import Explanation

CLASS_MEANINGS = {
    "A": "frequent before, frequent in the decrement",
    "B": "frequent before, infrequent in the decrement",
    "C": "semi-frequent before, frequent in the decrement",
    "D": "semi-frequent before, infrequent in the decrement",
}


class Result(NamedTuple):
    tracked: Tracked
    names: list[str]


def explain(settings: Settings, before: Result, after: Result, lost: Counts | None, deleted: int) -> Explanation:
    names = sorted({*before.names, *after.names})
    codes = {name: code for code, name in enumerate(names)}

    def frequent(result: Result) -> Baskets:
        itemsets, _ = result.tracked.reaching(settings.lines(result.tracked.baskets).frequent)
        itemsets.recode(np.array([codes[name] for name in result.names], np.int32))
        return itemsets

    def spelled(itemsets: Baskets) -> list[tuple[str, ...]]:
        lists = sorted(itemsets.to_lists(), key=lambda items: (len(items), items))
        return [tuple(names[code] for code in items) for items in lists]

    demoted, promoted = cancel(frequent(before), frequent(after))
    classes = _classes(settings, before.tracked, lost, deleted) if lost and deleted else {}
    return Explanation(classes, spelled(promoted), spelled(demoted))


def _classes(settings: Settings, before: Tracked, lost: Counts, deleted: int) -> dict[str, int]:
    lines = settings.lines(before.baskets)
    counts = np.concatenate([before.item_counts, before.forest.count])
    in_decrement = np.concatenate([lost.items[: len(before.item_counts)], lost.nodes])
    decrement_line = max(1, -(-settings.line(before.baskets) * deleted // before.baskets))
    classes = 2 * (counts < lines.frequent) + (in_decrement < decrement_line)
    sizes = np.bincount(classes[counts >= lines.semi_frequent], minlength=4)
    return dict(zip(CLASS_MEANINGS, sizes.tolist(), strict=True))
