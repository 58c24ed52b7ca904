"""The miner and the counting step against brute force, as machine code and as plain Python."""

import os
import random
import subprocess
import sys

import numpy as np
import pytest

from darm_pg.mining.baskets import Baskets
from darm_pg.mining.counting import apply_changes
from darm_pg.mining.miner import Goal, mine, mine_homes
from tests.support.oracle import assert_invariant

ITEMS = 12


def draw(rng, count, density):
    return [[item for item in range(ITEMS) if rng.random() < density / (1 + item / 4)] for _ in range(count)]


def walk(seed, steps):
    """Random deletions and inserts, refreshing exhausted homes, with the invariant checked at each step."""
    rng = random.Random(seed)
    density, max_length = rng.choice([0.15, 0.4, 0.8]), rng.choice([None, None, 2, 3])
    baskets = draw(rng, rng.choice([5, 70, 200]), density)
    goal = Goal(rng.randint(3, 9), 10**6, max_length, rng.choice([(), ((2, 2),), ((1, 1), (2, 100))]))
    tracked = mine(Baskets.from_lists(baskets), ITEMS, goal)
    for _ in range(steps):
        assert_invariant(tracked, range(ITEMS), baskets, max_length)
        assert (tracked.bounds < goal.floor).all()
        rng.shuffle(baskets)
        leaving, inserted = rng.choice([0, 1, 10, 70]), draw(rng, rng.choice([0, 1, 10, 70]), density)
        deleted, baskets = baskets[:leaving], baskets[leaving:] + inserted
        tracked, _ = apply_changes(tracked, Baskets.from_lists(deleted), Baskets.from_lists(inserted), max_length)
        assert_invariant(tracked, range(ITEMS), baskets, max_length)
        homes = tracked.bounds >= goal.floor
        holding = Baskets.from_lists(basket for basket in baskets if homes[basket].any())
        tracked = tracked.with_homes(homes, *mine_homes(holding, holding.item_counts(ITEMS), homes, goal))


@pytest.mark.parametrize("seed", range(30))
def test_the_invariant_holds(seed):
    walk(seed, 8)


def test_it_holds_without_the_compiler_where_indexes_are_checked():
    code = "from tests.mining.test_mining import walk; [walk(seed, 3) for seed in range(8)]"
    environment = os.environ | {"NUMBA_DISABLE_JIT": "1"}
    done = subprocess.run([sys.executable, "-c", code], env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_work_split_among_threads_gives_the_counts_of_a_matrix():
    held = np.random.default_rng(0).random((60_000, 40)) < 0.25
    baskets = Baskets(np.append(0, held.sum(axis=1).cumsum()), np.nonzero(held)[1].astype(np.int32))
    itemsets, counts = mine(baskets, 40, Goal(980, 10**6)).reaching(980)
    assert itemsets.sizes.max() == 3
    for itemset, count in zip(itemsets.to_lists(), counts.tolist(), strict=True):
        assert held[:, itemset].all(axis=1).sum() == count
    ones = held.astype(np.float32)
    triples = sum(int((np.triu((ones[held[:, i], :i].T @ ones[held[:, i], :i]), 1) >= 980).sum()) for i in range(40))
    assert len(counts) == 40 + 780 + triples


@pytest.mark.parametrize("size", [0, 1, 2, 32, 33, 500])
def test_recoding_sorts_each_basket(size):
    mapping = np.random.default_rng(size).integers(0, 50, 500).astype(np.int32)
    baskets = Baskets.from_lists([range(size), [3, 1]])
    baskets.recode(mapping)
    assert baskets.to_lists() == [sorted(mapping[:size]), sorted(mapping[[1, 3]])]
