"""Which settings are worth trying for recommendations, and which to recommend. docs/suggest.md states these rules."""

from __future__ import annotations

from dataclasses import replace
from itertools import groupby

from darm_pg.db.connection import Database
from darm_pg.evaluating.cases import CART_SIZES
from darm_pg.evaluating.holdout import DEFAULT_HOLDOUT, Holdout, TooFewBaskets
from darm_pg.models.settings import MAX_BASKETS, Settings
from darm_pg.models.source import Source
from darm_pg.models.window import Window
from darm_pg.progress import step
from darm_pg.suggesting.choice import COMFORTABLE, fits, outlier_size, worth_showing
from darm_pg.suggesting.hit_rates import HitRates
from darm_pg.suggesting.ladder import Ladder, Reach, Shop
from darm_pg.suggesting.trial import Trial

CASES = 6000
_LAST_COUNTS = (5, 3)
# Hit rates that differ by less than this last share are as good as equal.
_NEARLY_BEST = 0.99
_TOO_LITTLE_DATA = (
    "There is too little data: no two items are together in {line:,} of the baskets, so a model would only "
    "recommend best-sellers. Check that the key names an order, or use broader items such as categories."
)


def reach(settings: Settings) -> Reach:
    return Reach(max(1, settings.max_itemsets // 2), settings.max_itemsets, _LAST_COUNTS)


def trials(shop: Shop, settings: Settings) -> list[Trial]:
    """A ladder of pairs, since longer itemsets play no part; and where that gets large, one without outsize baskets."""
    settings = replace(settings, max_length=settings.max_length or 2)
    comfortable = min(COMFORTABLE, reach(settings).room)
    shown = worth_showing([Ladder(shop, settings, reach(settings)).trials(settings.min_confidence)], comfortable)
    fitting = {trial.min_support or trial.min_count for trial in shown if fits(trial, comfortable)}
    if len(fitting) < len(shown) and not settings.max_basket_size and (size := outlier_size(shop.baskets)):
        capped = Ladder(shop.up_to(size), replace(settings, max_basket_size=size), reach(settings))
        lowest_fitting = min((trial.min_count for trial in shown if fits(trial, comfortable)), default=MAX_BASKETS)
        shown += [
            trial
            for trial in capped.trials(settings.min_confidence)
            if trial.min_count < lowest_fitting and trial.min_support not in fitting
        ]
    return shown


def advise(
    database: Database, settings: Settings, source: Source, window: Window | None, untested: list[Trial]
) -> tuple[list[Trial], Trial | None, str]:
    """The trials with their hit rates, the one to recommend, and why."""
    room = reach(settings).room
    if not any(trial.recommending and fits(trial, room) for trial in untested):
        if any(not fits(trial, room) for trial in untested):
            return untested, None, "Each support gives no pair or too many. Try --exclude or --max-basket-size."
        return untested, None, _TOO_LITTLE_DATA.format(line=min(trial.min_count for trial in untested))
    try:
        tested, best_sellers = _tested(Holdout.of(database, settings, source, window, DEFAULT_HOLDOUT), untested, room)
    except TooFewBaskets as error:
        return untested, None, f"There is too little data. {error}"
    chosen = _choose([trial for trial in tested if trial.recommending and fits(trial, room)])
    reason = (
        f"On the last tenth of the baskets, ten recommendations hold {chosen.page_hit_rate:.1%} of the hidden items "
        f"for a page and {chosen.cart_hit_rate:.1%} for a cart. Best-sellers hold {best_sellers[0]:.1%} and "
        f"{best_sellers[1]:.1%}."
    )
    return tested, chosen, reason


def _tested(holdout: Holdout, untested: list[Trial], room: int) -> tuple[list[Trial], list[float]]:
    """Each ladder is read off one mining of the earlier baskets. Also returns the hit rates of best-sellers."""
    _, cases = holdout.cases(CASES, reuse=True)
    tested: dict[Trial, Trial] = {}
    best_sellers: list[float] = []
    for _, ladder in groupby((trial for trial in untested if fits(trial, room)), lambda trial: trial.max_basket_size):
        rungs = {trial: holdout.settings.updated(trial.options) for trial in ladder}
        counts = holdout.counts([*rungs.values()][-1])
        step(f"Testing {len(rungs)} supports on {len(cases):,} pages and carts")
        # With segments the rungs are counts, so any segment's line is every segment's.
        lines = [rung.lines(counts.segments[0].baskets).frequent for rung in rungs.values()]
        hit_rates = HitRates(counts, cases)
        *rates, without_rules = zip(*(hit_rates.at([*lines, MAX_BASKETS], kind) for kind in CART_SIZES), strict=True)
        for trial, (page, cart) in zip(rungs, rates, strict=True):
            tested[trial] = replace(trial, page_hit_rate=page, cart_hit_rate=cart)
        best_sellers = best_sellers or list(without_rules)
    return [tested.get(trial, trial) for trial in untested], best_sellers


def _choose(usable: list[Trial]) -> Trial:
    """Of those that are as good as the best: the comfortable one that serves the most items, else the smallest."""
    best = max(trial.hit_rate for trial in usable)
    good = [trial for trial in usable if trial.hit_rate >= _NEARLY_BEST * best]
    if comfortable := [trial for trial in good if fits(trial, COMFORTABLE)]:
        return max(comfortable, key=lambda trial: trial.recommending or 0)
    return min(good, key=lambda trial: trial.itemsets or 0)
