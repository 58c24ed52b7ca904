"""The step's two bounds against brute force, with the homes going through their stored form after each stage."""

import random
from collections import Counter

import numpy as np
import pytest

from darm_pg.mining import miner, step
from darm_pg.mining.baskets import Baskets
from darm_pg.mining.homes import Homes
from darm_pg.mining.miner import Goal
from darm_pg.results.private.records import Decoded, page_keys, patch_records, whole_records
from tests.support.oracle import assert_homes_invariant

ITEMS, LINE = 12, 12
IDS = np.arange(ITEMS, dtype=np.int32) * 37
SEGMENTS = np.full(ITEMS, 3, np.int32)


def draw(rng, count):
    return [[item for item in range(ITEMS) if rng.random() < 0.4 / (1 + item / 8)] for _ in range(count)]


def as_ids(baskets):
    return [IDS[basket].tolist() for basket in baskets]


class Pages(dict):
    def add(self, records):
        self |= {key: self.get(key, b"") + data for key, data in records.items()}

    def homes(self):
        keys = np.unique(page_keys(IDS, SEGMENTS))
        decoded = Decoded(keys, [self[key] for key in keys.tolist()])
        return decoded.homes(decoded.slots_of(IDS, SEGMENTS))


def walk(seed, steps):
    rng = random.Random(seed)
    max_length, baskets, recent, stages = rng.choice([None, 2, 3]), draw(rng, 200), [], Counter()
    goal, lines = Goal(LINE, 10**6, max_length, ((6, 100),)), np.full(ITEMS, LINE)
    mined = miner.mine(Baskets.from_lists(baskets), ITEMS, goal)
    pages = Pages(whole_records(Homes.mined(mined, IDS, SEGMENTS, np.arange(ITEMS), 0), np.ones(ITEMS, bool)))
    for _ in range(steps):
        before, deleted, inserted = pages.homes(), baskets[:6], draw(rng, 6)
        after = step.marked(before, max(0, len(recent) - 90), len(recent))
        baskets, recent = baskets[6:] + inserted, recent + inserted
        after, _ = step.counted(after, *map(Baskets.from_lists, (deleted, inserted)), 200, lines, max_length)
        if (exhausted := after.bounds >= LINE).any():
            after = step.recounted(
                after, exhausted, Baskets.from_lists(as_ids(recent)), np.arange(len(recent)), max_length
            )
            stages["recounted"] += exhausted.sum()
        pages.add(patch_records(before, after, np.ones(ITEMS, bool)))
        assert_homes_invariant(pages.homes(), as_ids(baskets), as_ids(recent), 0, max_length)
        if (exhausted := after.bounds >= LINE).any():
            holding = Baskets.from_lists(basket for basket in baskets if exhausted[basket].any())
            refreshed = step.refreshed(after, exhausted, after, holding, goal, len(recent))
            pages.add(whole_records(refreshed, np.ones(len(refreshed), bool)))
            stages["refreshed"] += exhausted.sum()
        assert (pages.homes().bounds < LINE).all()
    return stages


@pytest.mark.parametrize("seed", range(6))
def test_both_bounds_hold_and_recounts_save_refreshes(seed):
    stages = walk(seed, 40)
    assert 0 < stages["refreshed"] < 0.7 * stages["recounted"]
