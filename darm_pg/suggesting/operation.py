"""Reads the source once and reports on it, changing nothing."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial
from typing import Literal, TypeAlias, Unpack, get_args

import numpy as np

from darm_pg.db.connection import Database
from darm_pg.errors import UsageError
from darm_pg.models.arguments import flag
from darm_pg.models.resolve import resolve
from darm_pg.models.settings import Options, Settings
from darm_pg.models.window import Instant, window_at
from darm_pg.output import counted
from darm_pg.progress import step
from darm_pg.reading.dataset import Dataset
from darm_pg.reading.unattached import unattached
from darm_pg.suggesting import for_recommendations
from darm_pg.suggesting.choice import CONFIDENCES, advise, reach_for_rules
from darm_pg.suggesting.ladder import EVIDENCE, INFORMATIVE_LIFT, Shop
from darm_pg.suggesting.trial import Trial

Aim: TypeAlias = Literal["rules", "recommendations"]


@dataclass(frozen=True)
class Suggestion:
    baskets: int
    items: int
    """The distinct items in those baskets: the catalogue."""
    most_itemsets: int
    """A trial with more frequent and semi-frequent itemsets than this is not counted."""
    trials: list[Trial]
    recommended: Trial | None
    """One of the trials, or None if no setting gives rules worth having."""
    options: Options | None
    """The options given and the recommended ones: `create(model, **suggestion.options)`."""
    reason: str
    """Why this is recommended, or why nothing is."""


def suggest(database: Database, *, goal: Aim = "rules", now: Instant = None, **options: Unpack[Options]) -> Suggestion:
    """Show what a ladder of supports would yield, and recommend one. Needs only the right to read the source."""
    if goal not in get_args(Aim):
        raise UsageError(f"--goal is {goal!r}. Choose {' or '.join(get_args(Aim))}.")
    settings = Settings().updated(options)
    if settings.min_support or settings.min_count:
        option = flag("min_support" if settings.min_support else "min_count")
        raise UsageError(f"suggest tries many values of {option} itself. Leave it out.")
    if settings.max_consequent != 1 or settings.max_length == 1:
        option = "max_length" if settings.max_length == 1 else "max_consequent"
        raise UsageError(
            f"{flag(option)} is {getattr(settings, option)}, but suggest judges settings by their rules with "
            "one item on the right. Leave it out here, and give it to `create`."
        )
    settings, source = resolve(database, settings)
    with database.transaction() as conn:
        window = window_at(conn, settings, source, now)
    with unattached(database, settings, source, window) as dataset:
        shop, total = _shop(dataset), dataset.baskets
    baskets, reach = shop.baskets, (reach_for_rules if goal == "rules" else for_recommendations.reach)(settings)
    suggestion = partial(Suggestion, total, shop.item_count, reach.most_itemsets)
    if not shop.item_count:
        reason = "There is no data: no row with an item counts. Check the table, and any filter, window or exclusion."
        return suggestion([], None, None, reason)

    step(f"Trying supports on {counted(len(baskets), 'basket')}")
    if goal == "rules":
        confidences = CONFIDENCES if options.get("min_confidence") is None else [settings.min_confidence]
        trials, chosen = advise(shop, settings, confidences)
    else:
        trials, chosen = for_recommendations.trials(shop, settings), None
    if is_estimate := len(baskets) < total:
        scaled = {trial: trial.scaled(len(baskets), total) for trial in trials}
        trials, chosen = list(scaled.values()), chosen and scaled[chosen]
    if goal == "rules":
        reason = _why(chosen) if chosen else _why_none(trials, len(baskets), int(baskets.sizes.max()))
    else:
        trials, chosen, reason = for_recommendations.advise(database, settings, source, window, trials)

    if chosen and chosen.max_basket_size and (left_out := int((baskets.sizes > chosen.max_basket_size).sum())):
        reason += f" It leaves out {left_out:,} of the baskets, the largest of which has {baskets.sizes.max():,} items."
    if is_estimate:
        reason = (
            f"These are estimates from a random sample of {len(baskets):,} baskets, since all {total:,} do not fit "
            f"in --memory at once. In the sample: {reason}"
        )
    return suggestion(trials, chosen, options | chosen.options if chosen else None, reason)


def _shop(dataset: Dataset) -> Shop:
    shop = Shop(dataset.sample(), dataset.items.segments, np.zeros_like(dataset.segment_baskets))
    if not dataset.baskets:
        return shop
    expected = dataset.segment_baskets * len(shop.baskets) // dataset.baskets
    return replace(shop, without_items=np.maximum(0, expected - shop.segment_sizes))


def _why(chosen: Trial) -> str:
    return (
        f"It gives {counted(chosen.rules or 0, 'rule')}. The {chosen.informative:,} with a lift clearly above 1 hold "
        f"{chosen.in_informative:.0%} of the items. No other setting of a comfortable size covers much more."
    )


def _why_none(trials: list[Trial], baskets: int, largest: int) -> str:
    if largest < 2:
        return "No basket holds two items, so there can be no rule. Check that the key names an order, not a line."
    supported = [trial for trial in trials if trial.min_count >= EVIDENCE]
    if any(trial.rules for trial in supported) and not any(trial.informative for trial in supported):
        return (
            f"The rules that fit say nothing: none has a lift of {INFORMATIVE_LIFT} or more that is beyond chance. "
            "Leave out items that are in nearly every basket with --exclude, or try a lower --min-confidence."
        )
    if any(trial.rules or trial.itemsets is None for trial in supported):
        return "Each support gives no rule or too many itemsets. Try --max-length 2, --exclude or --max-basket-size."
    if any(trial.longest > 1 for trial in supported):
        return f"No rule reaches a confidence of {trials[0].min_confidence}. Try a lower --min-confidence."
    line = min((trial.min_count for trial in supported), default=EVIDENCE)
    return (
        f"There is too little data: no two items are together in {line:,} of the {counted(baskets, 'basket')}, and "
        "rules from fewer are mostly chance. Use a longer period, or broader items such as categories."
    )
