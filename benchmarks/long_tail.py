"""A generated shop with a long tail: Zipf popularity, seasons, new products and a few huge baskets."""

from __future__ import annotations

import numpy as np

from benchmarks.baskets import Baskets

PRODUCTS = 200_000
# Product r sells in proportion to 1 / (r + 50). That is close to Complete Journey's from its tenth product on.
_ZIPF_SHIFT = 50
_MEAN_PICKS, _COMPANION_CHANCE = 8, 0.15
_SEASONAL_SHARE, _NEW_PER_DAY = 0.25, 150
# About ten in 26 weeks, whatever the shop's size. Many more would make every subset of the best-sellers frequent.
_HUGE_PER_DAY, _HUGE_PICKS = 10 / 182, (500, 2000)


class LongTail:
    """Each product has a companion that is often bought with it. A new product takes an old one's place."""

    def __init__(self, seed: int = 0) -> None:
        self._rng = rng = np.random.default_rng(seed)
        self._products = rng.permutation(PRODUCTS).astype(np.int32)
        self._popularity = 1 / (np.arange(1, PRODUCTS + 1) + _ZIPF_SHIFT)
        self._companions = (np.arange(PRODUCTS) * rng.uniform(0.2, 1, PRODUCTS)).astype(np.int64)
        self._seasonality = rng.uniform(0.5, 2, PRODUCTS) * (rng.random(PRODUCTS) < _SEASONAL_SHARE)
        self._peak = rng.uniform(0, 365, PRODUCTS)
        self._day = 0

    def next_day(self, size: int) -> Baskets:
        rng, first_new = self._rng, PRODUCTS + self._day * _NEW_PER_DAY
        self._products[rng.choice(PRODUCTS, _NEW_PER_DAY, replace=False)] = first_new + np.arange(_NEW_PER_DAY)
        season = np.exp(self._seasonality * (np.cos((self._day - self._peak) * 2 * np.pi / 365) - 0.5))
        self._day += 1

        picks = np.where(
            rng.random(size) < _HUGE_PER_DAY / size,
            rng.integers(*_HUGE_PICKS, size),
            rng.geometric(1 / _MEAN_PICKS, size),
        )
        weights = self._popularity * season
        places = rng.permutation(np.repeat(np.arange(PRODUCTS), rng.multinomial(picks.sum(), weights / weights.sum())))
        owners = np.repeat(np.arange(size), picks)
        accompanied = rng.random(len(places)) < _COMPANION_CHANCE
        owners, places = (
            np.append(owners, owners[accompanied]),
            np.append(places, self._companions[places[accompanied]]),
        )
        lines = np.unique(owners << 32 | self._products[places])
        return Baskets(np.searchsorted(lines >> 32, np.arange(size + 1)), (lines & 0xFFFFFFFF).astype(np.int32))
