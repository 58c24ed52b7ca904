"""Hit rates by brute force."""

import random

import numpy as np

from darm_pg.evaluating.cases import draw_cases
from darm_pg.mining.baskets import Baskets
from darm_pg.reading.naming import Items


def cases_from(baskets_by_segment, count, reuse=False):
    """The cases that darm-pg draws from these baskets, which get codes in an order of their own here."""
    keys = sorted({(s, item) for s, baskets in baskets_by_segment.items() for basket in baskets for item in basket})
    segments, code_of = list(baskets_by_segment), {key: code for code, key in enumerate(keys)}
    items = Items([name for _, name in keys], np.array([segments.index(s) for s, _ in keys]), segments)
    coded = [[code_of[s, item] for item in basket] for s in segments for basket in baskets_by_segment[s]]
    return draw_cases(Baskets.from_lists(coded[::-1]), items, count, reuse=reuse)


def hit_rate(recommenders, cases, kind, k=10):
    rows = [recommenders[case.segment].rows(case.cart(kind), k) for case in cases]
    return sum(case.hidden in [row[1] for row in own] for case, own in zip(cases, rows, strict=True)) / len(cases)


def recipes(count, seed=0, names=90):
    """Baskets of neighbouring items, the first ones more often, with a few others thrown in."""
    rng = random.Random(seed)
    starts = rng.choices(range(names), [1 / (5 + start) for start in range(names)], k=count)
    return [
        sorted(
            {f"i{(start + step) % names}" for step in rng.sample(range(5), rng.randint(1, 4))}
            | {f"i{rng.randrange(names)}" for _ in range(rng.choice([0, 1, 1, 2, 14]))}
        )
        for start in starts
    ]
