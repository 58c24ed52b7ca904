"""Brute-force answers for the analyst's views, straight from their definitions."""

import math
import random
from fractions import Fraction
from itertools import combinations

from tests.support.oracle import LINES, fill


def create(darm, conn, baskets, model="m", **settings):
    fill(conn, baskets)
    darm.create(model, **LINES, **settings)


def random_baskets(seed, count=60, items="abcdefgh"):
    """Items of unequal frequency, some of which come in a bundle."""
    rng = random.Random(seed)
    chances = {item: rng.uniform(0.1, 0.7) for item in items}
    bundle = rng.sample(items, 3)
    baskets = [{item for item in items if rng.random() < chances[item]} for _ in range(count)]
    return [sorted(basket | set(bundle) if rng.random() < 0.2 else basket) or [items[0]] for basket in baskets]


def ratio(above, below):
    return Fraction(above, below) if below else math.inf if above else None


def measures(n, x, y, z):
    excess, variance = n * z - x * y, x * y * (n - x) * (n - y)
    return {
        "support": ratio(z, n),
        "confidence": ratio(z, x),
        "lift": ratio(n * z, x * y),
        "leverage": Fraction(z, n) - Fraction(x * y, n * n),
        "conviction": ratio(x * (n - y), n * (x - z)),
        "jaccard": ratio(z, x + y - z),
        "cosine": z / math.sqrt(x * y),
        "kulczynski": (Fraction(z, x) + Fraction(z, y)) / 2,
        "imbalance": ratio(abs(x - y), x + y - z),
        "certainty": (Fraction(z, x) - Fraction(y, n)) / (1 - Fraction(y, n)) if y < n else None,
        "phi": excess / math.sqrt(variance) if variance else None,
        "chi_squared": ratio(n * excess**2, variance),
        "zhang": ratio(excess, max(z * (n - x), x * (y - z))),
        "odds_ratio": ratio(z * (n - x - y + z), (x - z) * (y - z)),
    }


def fisher(n, x, y, z):
    return Fraction(sum(math.comb(y, k) * math.comb(n - y, x - k) for k in range(z, min(x, y) + 1)), math.comb(n, x))


def is_redundant(counts, antecedent, consequent):
    def confidence(left):
        return Fraction(counts[tuple(sorted((*left, *consequent)))], counts[left])

    smaller = (left for size in range(1, len(antecedent)) for left in combinations(antecedent, size))
    return any(confidence(left) >= confidence(antecedent) for left in smaller)
