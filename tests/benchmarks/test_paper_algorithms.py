"""The benchmark's Apriori, DUA, EDUA and DARM, on the DARM paper's example and against brute force."""

import random
from fractions import Fraction

import numpy as np
import pytest

from benchmarks.paper.printed_darm import PrintedDarm
from benchmarks.paper.product import CorrectedDarm
from benchmarks.paper.rivals import Apriori, Dua, Edua, MatrixEdua
from benchmarks.paper.work import Deletion, Work
from darm_pg.mining.baskets import Baskets
from tests.support.oracle import count_itemsets

LETTERS = "ABCDEF"
BASKETS = ["ABEF", "BCF", "ACEF", "BDE", "ABCE", "ABDE", "CEF", "ABF", "BCEF", "BF"]
EXAMPLE = Deletion.of(
    Baskets.from_lists(map(LETTERS.index, basket) for basket in BASKETS), np.array([0, 6, 8, 9]), 6, Fraction(3, 10)
)
# Figure 3(e).
PAPERS_RESULT = {"A": 4, "B": 5, "C": 3, "D": 2, "E": 4, "F": 3, "AB": 3, "AE": 3, "BE": 3} | dict.fromkeys(
    ["AC", "AF", "BC", "BF", "CE", "CF", "ABE"], 2
)
MISSED = dict.fromkeys(["BD", "DE", "ACE", "BDE"], 2)


def lettered(itemsets):
    return {"".join(LETTERS[item] for item in itemset): count for itemset, count in itemsets.as_dict().items()}


def frequent_after(deletion):
    counts = count_itemsets(deletion.remaining.to_lists())
    return {itemset: count for itemset, count in counts.items() if count >= deletion.new_line}


def random_deletion(seed):
    rng = random.Random(seed)
    shares = [rng.random() for _ in range(8)]
    baskets = Baskets.from_lists([item for item in range(8) if rng.random() < shares[item]] for _ in range(60))
    return Deletion.of(baskets, np.arange(12), 8, Fraction(rng.randint(1, 12), 20))


def test_the_printed_darm_gives_the_papers_sixteen_itemsets():
    darm = PrintedDarm(EXAMPLE)
    assert set(lettered(darm.semi_frequent)) == {"D", "AC", "ABF", "AEF", "BCE", "BCF", "BEF"}
    assert lettered(darm.update(EXAMPLE, Work())) == PAPERS_RESULT
    assert len(PrintedDarm(EXAMPLE, complete=True).semi_frequent) == 11


@pytest.mark.parametrize(
    "algorithm", [Apriori, Edua, MatrixEdua, CorrectedDarm, lambda first: PrintedDarm(first, complete=True)]
)
def test_the_exact_algorithms_find_twenty_and_agree_with_brute_force(algorithm):
    assert lettered(algorithm(EXAMPLE).update(EXAMPLE, Work())) == PAPERS_RESULT | MISSED
    for deletion in map(random_deletion, range(30)):
        assert algorithm(deletion).update(deletion, Work()).as_dict() == frequent_after(deletion)


def test_dua_misses_only_what_its_sample_hides():
    missed = 0
    for deletion in map(random_deletion, range(30)):
        frequent = frequent_after(deletion).keys()
        assert Dua(deletion, 60).update(deletion, Work()).as_dict().keys() >= frequent
        missed += len(frequent - Dua(deletion, 6).update(deletion, Work()).as_dict().keys())
    assert missed


def test_update_sf_adds_exactly_the_semi_frequent_border_and_nothing_with_the_misprint():
    for first in map(random_deletion, range(30)):
        added = []
        repaired, literal = (PrintedDarm(first, complete=True, literal=literal) for literal in (False, True))
        before = literal.semi_frequent.as_dict().keys()
        for darm in (repaired, literal):
            frequent = darm.update(first, Work()).as_dict()
            darm.advance()
            added.append(darm.semi_frequent.as_dict())
        border = {
            itemset: count
            for itemset, count in count_itemsets(first.remaining.to_lists()).items()
            if first.line(36) <= count < first.new_line
            and (len(itemset) == 1 or all(itemset[:i] + itemset[i + 1 :] in frequent for i in range(len(itemset))))
        }
        assert added[1].keys() <= before
        assert added[0] == added[1] | border


def test_only_the_corrected_darm_stays_exact_as_deletions_go_on():
    missed = 0
    for deletion in map(random_deletion, range(20)):
        printed, corrected = PrintedDarm(deletion, complete=True), CorrectedDarm(deletion)
        for _ in range(3):
            frequent, found = frequent_after(deletion), printed.update(deletion, Work()).as_dict()
            assert corrected.update(deletion, Work()).as_dict() == frequent
            assert found.items() <= frequent.items()
            missed += len(frequent) - len(found)
            printed.advance()
            corrected.advance()
            deletion = Deletion.of(deletion.remaining, np.arange(12), 8, deletion.support)
    assert missed
