"""One row of `suggest`'s table."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import cast

from darm_pg.models.arguments import share
from darm_pg.models.settings import Options


@dataclass(frozen=True)
class Trial:
    """What `create` would give with some settings. The figures are exact unless `estimated`, or None if too many."""

    min_support: str | None
    """None where `min_count` alone draws the line."""
    min_count: int
    """The frequent line on today's data."""
    max_length: int | None
    max_basket_size: int | None
    min_confidence: str
    longest: int
    """The number of items in the longest frequent itemset."""
    longest_is_exact: bool = True
    """If False, `longest` is a proven lower bound."""
    itemsets: int | None = None
    rules: int | None = None
    in_rules: float | None = None
    """The share of all items that are on either side of a rule."""
    recommending: float | None = None
    """The share of all items that, alone in a cart, get more than best-sellers."""
    estimated: bool = False
    """The figures are those of a random sample of the baskets."""
    informative: int | None = None
    """How many of the rules have a lift that is clearly above 1."""
    in_informative: float | None = None
    """The share of all items that are on either side of such a rule."""
    page_hit_rate: float | None = None
    """For the goal `recommendations`: the share of hidden items that ten recommendations find, given one other."""
    cart_hit_rate: float | None = None
    """The same, given up to ten others."""

    def scaled(self, sampled: int, baskets: int) -> Trial:
        """This trial on a sample, as an estimate for all baskets."""
        support = share(self.min_support, "--min-support") if self.min_support else Fraction(self.min_count, sampled)
        return replace(self, min_count=math.ceil(support * baskets), estimated=True)

    @property
    def options(self) -> Options:
        """These settings, as `create` takes them."""
        names = ("min_support" if self.min_support else "min_count", "min_confidence", "max_length", "max_basket_size")
        return cast(Options, {name: value for name in names if (value := getattr(self, name))})

    @property
    def hit_rate(self) -> float:
        return ((self.page_hit_rate or 0) + (self.cart_hit_rate or 0)) / 2

    @property
    def coverage(self) -> float:
        return self.in_informative or 0
