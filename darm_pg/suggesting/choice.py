"""Which settings are worth trying for rules, and which to recommend. docs/suggest.md states these rules."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from fractions import Fraction

import numpy as np

from darm_pg.mining.baskets import Baskets
from darm_pg.models.settings import Settings
from darm_pg.suggesting.ladder import EVIDENCE, Ladder, Reach, Shop
from darm_pg.suggesting.trial import Trial

CONFIDENCES = (Fraction(1, 2), Fraction(1, 4), Fraction(1, 10))
# A lower confidence is tried if a higher one gives fewer informative rules than this.
_ENOUGH_RULES = 10
# A lower support or an extra limit must buy more than this last share of the coverage.
_NEARLY_BEST = 0.9
COMFORTABLE = 100_000
# Rungs that are shown only where nothing else can be.
_SCANT_COUNTS = (5, 2)


def reach_for_rules(settings: Settings) -> Reach:
    """A model of a comfortable size is quick to maintain and to query, and can still grow."""
    return Reach(min(COMFORTABLE, max(1, settings.max_itemsets // 2)), min(500_000, settings.max_itemsets))


def advise(shop: Shop, settings: Settings, confidences: Sequence[Fraction]) -> tuple[list[Trial], Trial | None]:
    """The trials to show, and the one to recommend."""
    reach = reach_for_rules(settings)
    room, ladders = reach.room, _ladders(shop, settings, reach, confidences[0])
    fallback = None
    for confidence in confidences:
        trials = worth_showing([ladder.trials(confidence) for ladder in ladders], room)
        if chosen := _choose(trials, room):
            if (chosen.informative or 0) >= _ENOUGH_RULES:
                return trials, chosen
            fallback = fallback or (trials, chosen)
    if fallback:
        return fallback
    scant = Ladder(shop, settings, reach._replace(last_counts=_SCANT_COUNTS))
    return worth_showing([scant.trials(confidences[-1])], room), None


def _ladders(shop: Shop, settings: Settings, reach: Reach, confidence: Fraction) -> list[Ladder]:
    """The plain ladder; then, while the last one outgrows the room, one without outsize baskets and one of pairs."""
    room = reach.room

    def first_too_large(ladder: Ladder) -> Trial | None:
        trials = ladder.trials(confidence)
        if any(fits(trial, room) and trial.coverage >= _NEARLY_BEST for trial in trials):
            return None  # No further limit could cover much more.
        return next((trial for trial in trials if not fits(trial, room)), None)

    ladders = [Ladder(shop, settings, reach)]
    too_large = first_too_large(ladders[0])
    if too_large and not settings.max_basket_size and (size := outlier_size(shop.baskets)):
        ordinary = shop.up_to(size)
        capped = Ladder(ordinary, replace(settings, max_basket_size=size), reach)
        # Leaving data out has to pay: it must at least halve the itemsets.
        halved = min(room, (too_large.itemsets or 2 * room) // 2)
        if any(t.min_support == too_large.min_support and fits(t, halved) for t in capped.trials(confidence)):
            ladders.append(capped)
            shop, settings, too_large = ordinary, capped.settings, first_too_large(capped)
    if too_large and not settings.max_length:
        ladders.append(Ladder(shop, replace(settings, max_length=2), reach))
    return ladders


def fits(trial: Trial, room: int) -> bool:
    return trial.itemsets is not None and trial.itemsets <= room


def outlier_size(baskets: Baskets) -> int | None:
    """A round size above which baskets are far out of the ordinary (Tukey's outer fence), if any are."""
    lower, upper = np.percentile(baskets.sizes, [25, 75])
    size = 10 * math.ceil(max(1, upper + 3 * (upper - lower)) / 10)
    return size if 0 < np.mean(baskets.sizes > size) <= 0.1 else None


def worth_showing(ladders: list[list[Trial]], room: int) -> list[Trial]:
    """The plain ladder from just above its first pair, and each other one where it fits and those before do not."""
    plain, *others = ladders
    first_pair = next((i for i, trial in enumerate(plain) if trial.longest > 1 or trial.itemsets is None), len(plain))
    shown = plain[max(0, first_pair - 1) :]
    for before, trials in zip(ladders, others, strict=False):
        fitting = {trial.min_support for trial in before if fits(trial, room)}
        further = [trial for trial in trials if trial.min_support not in fitting]
        if further and fits(further[0], room):
            shown += further
    return shown


def _choose(trials: list[Trial], room: int) -> Trial | None:
    """The first trial, so the one with the fewest limits and highest support, that covers nearly the most."""
    usable = [trial for trial in trials if fits(trial, room) and trial.informative and trial.min_count >= EVIDENCE]
    best = max((trial.coverage for trial in usable), default=0)
    return next((trial for trial in usable if trial.coverage >= _NEARLY_BEST * best), None)
