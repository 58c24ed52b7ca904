"""What to say when there are more itemsets than --max-itemsets allows."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import replace
from decimal import Decimal

import numpy as np

from darm_pg.errors import TooManyItemsets
from darm_pg.mining.lengths import longest_length
from darm_pg.mining.miner import Explosion
from darm_pg.models.arguments import flag
from darm_pg.models.settings import Settings
from darm_pg.output import counted
from darm_pg.progress import step
from darm_pg.reading.dataset import Dataset
from darm_pg.run import policy


def refusal(settings: Settings, dataset: Dataset) -> TooManyItemsets:
    """Find settings that would fit. Each try stops at the limit, so all of them are quick."""
    step("Too many itemsets; looking for settings that fit")
    shorter = (("max_length", str(length)) for length in (3, 2) if length < (settings.max_length or math.inf))
    fixes = []
    for options in (shorter, _higher_thresholds(settings, dataset)):
        for option, value in options:
            if itemsets := _fitting(settings.updated({option: value}), dataset):
                fixes.append(f"{flag(option)} {value} ({itemsets:,} itemsets)")
                break
    proof = ""
    if not (settings.max_length or settings.segment) and (baskets := dataset.whole()):
        longest = longest_length(baskets, len(dataset.item_counts), settings.lines(dataset.baskets).frequent)
        proof = f"The longest frequent itemset has {longest} items. " * (longest.length > 1)
    return TooManyItemsets(
        f"More than {settings.max_itemsets:,} itemsets (--max-itemsets) are frequent or semi-frequent in "
        f"{counted(dataset.baskets, 'basket')}, the largest of which has {dataset.largest:,} items. {proof}"
        + (f"These would fit: {'; or '.join(fixes)}. " if fixes else "")
        + "You can also leave out large baskets with --max-basket-size, or raise --max-itemsets."
    )


def _fitting(settings: Settings, dataset: Dataset) -> int | None:
    goal = policy.goal(settings, dataset.segment_baskets[dataset.items.segments], 1)
    lines = goal.required(len(dataset.item_counts))
    try:
        tracked = dataset.mine(replace(goal, reserves=(), own_floors=lines[:, None]))
    except Explosion:
        return None
    return int(np.sum(tracked.item_counts >= lines) + np.sum(tracked.forest.count >= lines[tracked.forest.home]))


def _higher_thresholds(settings: Settings, dataset: Dataset) -> Iterator[tuple[str, str]]:
    """Ever higher values of the option that sets the line. Among segments it is the small ones that need a count."""
    baskets = int(dataset.segment_baskets.max())
    line = settings.lines(int(dataset.segment_baskets.min())).frequent
    while (line := math.ceil(min(2 * line, (line + baskets + 1) / 2))) <= baskets:
        if settings.segment or settings.line(baskets) == settings.min_count:
            yield "min_count", str(line)
        else:
            # Rounded up to two digits, which a person can type.
            unit = Decimal(10) ** ((percent := Decimal(100 * line) / baskets).adjusted() - 1)
            yield "min_support", f"{(math.ceil(percent / unit) * unit).normalize():f}%"
