"""Mining from the table: a full build, or a refresh of some items."""

from __future__ import annotations

import math
from dataclasses import replace
from decimal import Decimal
from typing import NamedTuple

import numpy as np

from darm_pg.capture.snapshot import Snapshot
from darm_pg.errors import DarmError, TooManyItemsets
from darm_pg.mining.baskets import Baskets
from darm_pg.mining.counting import Inconsistent
from darm_pg.mining.lengths import longest_length
from darm_pg.mining.miner import Explosion, Goal, mine_homes
from darm_pg.mining.tracked import Tracked
from darm_pg.models.arguments import flag
from darm_pg.models.settings import Settings
from darm_pg.models.window import Window
from darm_pg.native.arrays import Flags
from darm_pg.progress import step
from darm_pg.reading.dataset import Dataset, read_dataset
from darm_pg.reading.naming import Items, Known
from darm_pg.reading.reader import holding
from darm_pg.run import policy


class Mined(NamedTuple):
    tracked: Tracked
    names: list[str]
    """By rank."""
    baskets_read: int


def in_ranks(names: list[str], items: Items, *baskets: Baskets) -> None:
    """Recode baskets to places in `names`, which gains the new items."""
    ranks = {name: rank for rank, name in enumerate(names)}
    mapping = np.array([ranks.setdefault(name, len(ranks)) for name in items.names], np.int32)
    names[:] = ranks
    for some in baskets:
        some.recode(mapping)


def build(snapshot: Snapshot, known: Known, window: Window | None) -> Mined:
    settings = snapshot.model.settings
    if settings.segment or settings.value:
        raise DarmError("--segment and --value cannot be stored yet. Leave them out.")
    with read_dataset(snapshot, window, known) as dataset:
        goal = policy.goal(settings, dataset.baskets, dataset.item_counts)
        try:
            tracked = _by_binary_search(dataset, goal) if settings.miner == "binary-search" else dataset.mine(goal)
        except Explosion:
            raise _refusal(settings, dataset) from None
    return Mined(tracked, dataset.items.names, dataset.baskets)


def _by_binary_search(dataset: Dataset, goal: Goal) -> Tracked:
    from darm_pg.mining import binary_search

    if (baskets := dataset.whole()) is None:
        raise DarmError(
            "--miner binary-search needs all baskets in memory at once, and they do not fit. "
            "Raise --memory, or use the default miner."
        )
    return binary_search.mine(baskets, len(dataset.item_counts), goal)


def refresh(snapshot: Snapshot, names: list[str], window: Window | None, tracked: Tracked, homes: Flags) -> Mined:
    """Mine these homes afresh from the baskets that hold them."""
    wanted = [(None, names[rank]) for rank in np.flatnonzero(homes).tolist()]
    holders = int(tracked.item_counts[homes].sum())
    items, baskets = holding(snapshot, window, wanted, holders, Known(lambda: names))
    in_ranks(names, items, baskets)
    counts, unknown = np.split(baskets.item_counts(len(names)), [len(homes)])
    if unknown.any() or (counts != tracked.item_counts)[homes].any():
        raise Inconsistent
    settings = snapshot.model.settings
    in_reserve = np.count_nonzero(tracked.forest.count < settings.lines(tracked.baskets).semi_frequent)
    goal = policy.goal(settings, tracked.baskets, tracked.item_counts, int(in_reserve))
    return Mined(tracked.with_homes(homes, *mine_homes(baskets, counts, homes, goal)), names, len(baskets))


def _refusal(settings: Settings, dataset: Dataset) -> TooManyItemsets:
    """Find settings that would fit. Each try stops at the limit, so all of them are quick."""
    step("Too many itemsets; looking for settings that fit")

    def fitting(candidate: Settings) -> int | None:
        goal = Goal(candidate.lines(dataset.baskets).semi_frequent, settings.max_itemsets, candidate.max_length)
        try:
            return dataset.mine(goal).count_reaching(goal.floor)
        except Explosion:
            return None

    fixes = []
    for length in (3, 2):
        if length < (settings.max_length or math.inf) and (itemsets := fitting(replace(settings, max_length=length))):
            fixes.append(f"--max-length {length} ({itemsets:,} itemsets)")
            break
    line = settings.lines(dataset.baskets).frequent
    while (line := math.ceil(min(2 * line, (line + dataset.baskets + 1) / 2))) <= dataset.baskets:
        option, value = _threshold_at(settings, line, dataset.baskets)
        if itemsets := fitting(settings.updated({option: value})):
            fixes.append(f"{flag(option)} {value} ({itemsets:,} itemsets)")
            break
    proof = ""
    if not settings.max_length and (baskets := dataset.whole()):
        longest = longest_length(baskets, len(dataset.item_counts), settings.lines(dataset.baskets).frequent)
        proof = f"The longest frequent itemset has {longest} items. " * (longest.length > 1)
    return TooManyItemsets(
        f"More than {settings.max_itemsets:,} itemsets (--max-itemsets) are frequent or semi-frequent in "
        f"{dataset.baskets:,} baskets, the largest of which has {dataset.largest:,} items. {proof}"
        + (f"These would fit: {'; or '.join(fixes)}. " if fixes else "")
        + "You can also leave out large baskets with --max-basket-size, or raise --max-itemsets."
    )


def _threshold_at(settings: Settings, line: int, baskets: int) -> tuple[str, str]:
    """The option that sets the line now, and its value for a line at least this high."""
    if settings.line(baskets) == settings.min_count:
        return "min_count", str(line)
    # Rounded up to two digits, which a person can type.
    unit = Decimal(10) ** ((percent := Decimal(100 * line) / baskets).adjusted() - 1)
    return "min_support", f"{(math.ceil(percent / unit) * unit).normalize():f}%"
