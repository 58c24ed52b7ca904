"""The binary-search miner and the search for the longest length, against brute force and the default miner."""

import random

import numpy as np
import pytest

from darm_pg.mining import binary_search, levels, miner
from darm_pg.mining.baskets import Baskets
from darm_pg.mining.counting import apply_changes
from darm_pg.mining.lengths import Longest, longest_length
from darm_pg.mining.miner import Explosion, Goal
from tests.support.oracle import LINES, assert_exact, assert_invariant, count_itemsets, fill, rules, table_baskets


def ranked(lists):
    names = sorted({item for basket in lists for item in basket})
    baskets = Baskets.from_lists([map(names.index, basket) for basket in lists])
    return baskets, [names[code] for code in baskets.rank(len(names))]


def found(tracked, names, floor):
    itemsets, counts = tracked.reaching(floor)
    return {
        tuple(sorted(names[rank] for rank in itemset)): count
        for itemset, count in zip(itemsets.to_lists(), counts.tolist(), strict=True)
    }


def random_lists(seed):
    rng = random.Random(seed)
    shares = [rng.random() ** rng.choice([0.3, 1, 2]) for _ in range(rng.randint(1, 10))]
    return [[item for item, share in enumerate(shares) if rng.random() < share] for _ in range(rng.randint(0, 90))]


def test_the_papers_five_baskets():
    baskets, names = ranked(["ABE", "BD", "BC", "ABD", "AC"])
    counts = found(binary_search.mine(baskets, 5, Goal(2, 100)), names, 2)
    assert {"".join(itemset): n for itemset, n in counts.items()} == {"A": 3, "B": 4, "C": 2, "D": 2, "AB": 2, "BD": 2}
    assert longest_length(baskets, 5, 2) == Longest(2, exact=True)


def test_the_papers_rules_in_the_views(darm, conn):
    fill(conn, ["ABE", "BD", "BC", "ABD", "AC"])
    darm.create("m", **LINES, min_count=2, miner="binary-search")
    confidence = {left + right: round(both / alone, 2) for (left, right), (both, alone, _) in rules(conn, "m").items()}
    assert confidence == {("A", "B"): 0.67, ("B", "A"): 0.5, ("B", "D"): 0.5, ("D", "B"): 1}
    conn.execute("DELETE FROM lines WHERE basket = 1")
    fill(conn, ["ACE", "CE"])
    darm.run("m")
    assert_exact(conn, "m", table_baskets(conn), min_count=2)


def test_the_longest_itemset_may_be_shorter_than_every_basket():
    baskets, names = ranked(["abcd", "aefg", "ahij"])
    assert longest_length(baskets, len(names), 2) == Longest(1, exact=True)
    assert found(binary_search.mine(baskets, len(names), Goal(2, 100)), names, 2) == {("a",): 3}


@pytest.mark.parametrize("tight_memory", [False, True])
def test_both_miners_agree_with_brute_force(monkeypatch, tight_memory):
    if tight_memory:
        monkeypatch.setattr(binary_search, "_CANDIDATES_PER_PASS", 12)
        monkeypatch.setattr(levels, "_JOIN_BATCH", 5)
    for seed in range(120):
        rng, lists = random.Random(seed), random_lists(seed)
        baskets, names = ranked(lists)
        floor, max_length = rng.randint(1, 25), rng.choice([None, None, 1, 2, 3, 5])
        expected = {itemset: n for itemset, n in count_itemsets(lists, max_length).items() if n >= floor}
        reserves = ((floor // 2, 4),) if floor > 1 and seed % 2 else ()
        goal = Goal(floor, len(expected), max_length, reserves)
        tracked = binary_search.mine(baskets, len(names), goal)
        assert found(tracked, names, floor) == found(miner.mine(baskets, len(names), goal), names, floor) == expected
        assert_invariant(tracked, names, lists, max_length)
        assert (tracked.bounds < floor).all()
        if expected:
            with pytest.raises(Explosion):
                binary_search.mine(baskets, len(names), Goal(floor, len(expected) - 1, max_length, reserves))


def test_the_result_can_be_maintained():
    for seed in range(30):
        lists = random_lists(seed)
        baskets, names = ranked(lists)
        tracked = binary_search.mine(baskets, len(names), Goal(12, 10_000, reserves=((6, 4),)))
        assert (tracked.bounds < 6).all()
        position = np.arange(len(lists))
        changed, _ = apply_changes(tracked, baskets.take(position < 5), baskets.take(position >= 40), None)
        assert_invariant(changed, names, lists[5:] + lists[40:])


def test_the_search_skips_passes():
    baskets, names = ranked([range(12)] * 3)
    search = binary_search.Search(baskets, len(names), Goal(3, 10_000))
    assert sum(map(len, search.run())) == sum(search.candidates) == 2**12 - 1
    assert search.passes == 6  # Lengths 1, 2, 7, 10, 11 and 12.


def test_the_longest_length_is_exact_or_marked_as_a_lower_bound():
    gave_up = 0
    for seed in range(150):
        lists = random_lists(seed)
        baskets, names = ranked(lists)
        counts = count_itemsets(lists)
        for floor in (1, 2, 5, 20, 100):
            length = max((len(itemset) for itemset, n in counts.items() if n >= floor), default=0)
            assert longest_length(baskets, len(names), floor) == Longest(length, exact=True)
            hurried = longest_length(baskets, len(names), floor, effort=300)
            assert hurried.length == length if hurried.exact else hurried.length <= length
            gave_up += not hurried.exact
    assert gave_up


@pytest.mark.parametrize("size", [30, 3000])
def test_one_long_basket_is_measured_and_refused_without_listing_its_subsets(size):
    baskets = Baskets.from_lists([range(size), [0, 1]])
    longest = longest_length(baskets, size, 1)
    assert longest == Longest(size, exact=True)
    assert (longest.itemsets(), longest.itemsets(2)) == (2**size - 1, size * (size + 1) // 2)
    with pytest.raises(Explosion):
        binary_search.mine(baskets, size, Goal(1, 2_000_000))
