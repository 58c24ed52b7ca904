"""Small inputs with known answers, each of a kind that other miners get wrong."""

import random
from fractions import Fraction

import pytest

from darm_pg import TooManyItemsets, UsageError
from darm_pg.models.settings import MAX_BASKETS, bounded_ratio
from tests.support.oracle import LINES, assert_exact, fill, itemsets, rules

PAPER_EXAMPLE = ["ABEF", "BCF", "ACEF", "BDE", "ABCE", "ABDE", "CEF", "ABF", "BCEF", "BF"]


def counts(conn):
    return {"".join(itemset): count for itemset, count in itemsets(conn, "m").items()}


def test_the_paper_s_example(darm, conn):
    fill(conn, PAPER_EXAMPLE)
    created = darm.create("m", **LINES, min_support="30%", decrement="40%").run
    assert (created.frequent, created.semi_frequent) == (16, 11)
    conn.execute("DELETE FROM lines WHERE basket IN (1, 7, 9, 10)")
    (run,) = darm.run(explain=True)
    assert (run.mode, run.deleted, run.baskets_read, run.frequent) == ("incremental", 4, 0, 20)
    assert {"BD", "DE", "ACE", "BDE"} < counts(conn).keys()  # The four that the paper misses.
    assert run.explanation.classes == {"A": 10, "B": 6, "C": 1, "D": 10}
    assert len(run.explanation.promoted) - len(run.explanation.demoted) == 4
    left = [basket for number, basket in enumerate(PAPER_EXAMPLE, 1) if number not in (1, 7, 9, 10)]
    assert_exact(conn, "m", left, min_support="30%", decrement="40%")


@pytest.mark.parametrize("extra", [0, 1], ids=["built", "maintained"])
def test_a_count_on_the_line_is_frequent(darm, conn, extra):
    fill(conn, ["ab"] * 7 + ["c"] * (93 + extra))
    darm.create("m", **LINES, min_support=0.07)
    conn.execute("DELETE FROM lines WHERE basket = 101")
    darm.run()
    assert counts(conn) == {"a": 7, "b": 7, "ab": 7, "c": 93}


def test_a_confidence_on_the_line_holds(darm, conn):
    fill(conn, ["ab"] * 3 + ["a", "c"])
    darm.create("m", **LINES, min_support=0.2, min_confidence=0.75)
    assert rules(conn, "m").keys() == {(("a",), ("b",)), (("b",), ("a",))}


def test_a_long_confidence_is_compared_exactly():
    rng = random.Random(0)
    for _ in range(200):
        count, total = sorted(rng.randint(1, MAX_BASKETS) for _ in range(2))
        for nudge in (-1, 0, 1):
            threshold = Fraction(count, total) + Fraction(nudge, 10**30)
            bounded = bounded_ratio(threshold)
            assert bounded.denominator <= MAX_BASKETS
            assert (Fraction(count, total) >= bounded) == (nudge <= 0)


def test_an_item_in_every_basket_is_listed(darm, conn):
    fill(conn, ["ab"] * 3 + ["a"])
    darm.create("m", **LINES, min_support=0.5)
    assert counts(conn) == {"a": 4, "b": 3, "ab": 3}


def test_promotion_from_below_the_band(darm, conn):
    fill(conn, ["ab"] * 2 + ["c"] * 8)
    darm.create("m", **LINES, min_support=0.5)
    conn.execute("DELETE FROM lines WHERE basket > 4")
    darm.run()
    assert counts(conn) == {"a": 2, "b": 2, "ab": 2, "c": 2}


@pytest.mark.parametrize(
    ("support", "hint"), [(0, "above 0"), (-1, "above 0"), (5, "5%.*--min-count 5"), (float("nan"), "not a share")]
)
def test_a_bad_threshold_is_refused(darm, conn, support, hint):
    fill(conn, ["ab"])
    with pytest.raises(UsageError, match=hint):
        darm.create("m", **LINES, min_support=support)


@pytest.mark.parametrize(("max_length", "expected"), [(None, 2047), (3, 231), (1, 11)])
def test_there_is_no_hidden_cap(darm, conn, max_length, expected):
    fill(conn, ["abcdefghijk"] * 2)
    darm.create("m", **LINES, min_support=1, max_length=max_length)
    assert len(itemsets(conn, "m")) == expected


def test_names_never_run_together(darm, conn):
    odd = ["NULL", "", 'x"y', "{z}", "é", "007", "7", "=1+1", "<b>", "\\", "ÿ"]
    baskets = [["1", "23"], ["12", "3"], ["a,b"], ["a", "b"], odd[:6], odd[6:]] * 2
    fill(conn, baskets)
    darm.create("m", **LINES, min_count=2)
    assert_exact(conn, "m", baskets, min_count=2)


def test_an_emptied_table_fills_again(darm, conn):
    fill(conn, ["xy"] * 3)
    darm.create("m", **LINES, min_support=0.5)
    conn.execute("DELETE FROM lines")
    assert darm.run()[0].baskets == 0
    assert counts(conn) == {}
    assert darm.rebuild("m").baskets == 0
    assert darm.verify("m").ok
    fill(conn, ["ab"])
    darm.run()
    assert counts(conn) == {"a": 1, "b": 1, "ab": 1}


def test_null_is_neither_a_key_nor_an_item(darm, conn):
    fill(conn, [["a", None], [None]])
    conn.execute("INSERT INTO lines VALUES (NULL, 'b')")
    assert darm.create("m", **LINES, min_count=1).run.baskets == 2
    assert counts(conn) == {"a": 1}


def test_a_repeated_line_counts_until_its_last_copy_goes(darm, conn):
    fill(conn, ["aab"])
    darm.create("m", **LINES, min_count=1)
    for expected in ({"a": 1, "b": 1, "ab": 1}, {"b": 1}):
        conn.execute("DELETE FROM lines WHERE ctid = (SELECT min(ctid) FROM lines WHERE item = 'a')")
        assert darm.run()[0].baskets == 1
        assert counts(conn) == expected


def test_an_explosion_is_refused_with_settings_that_fit(darm, conn):
    fill(conn, [[f"item{n}" for n in range(30)]])
    with pytest.raises(TooManyItemsets, match=r"longest frequent itemset has 30 items.*--max-length 3 \(4,525"):
        darm.create("m", **LINES, min_support=0.5)
    assert darm.create("m", **LINES, min_support=0.5, max_length=3).run.frequent == 4525


def test_an_explosion_in_a_run_keeps_the_last_result_and_the_changes(darm, conn):
    fill(conn, [[f"item{n}" for n in range(30)]] + ["ab"] * 9)
    darm.create("m", **LINES, min_support=0.5)
    conn.execute("DELETE FROM lines WHERE basket > 1")
    with pytest.raises(TooManyItemsets, match="--max-basket-size"):
        darm.run()
    assert counts(conn) == {"a": 9, "b": 9, "ab": 9}
    assert darm.alter("m", max_length=2).run.baskets in (1, 10)
    assert darm.run()[0].frequent == 30 + 435


def test_the_limit_counts_exactly(darm, conn):
    fill(conn, ["abcd"] * 2)
    with pytest.raises(TooManyItemsets):
        darm.create("m", **LINES, min_support=1, max_itemsets=14)
    assert darm.create("m", **LINES, min_support=1, max_itemsets=15).run.frequent == 15


def test_a_wide_catalogue(darm, conn):
    conn.execute(
        """CREATE TABLE lines AS
           SELECT n AS basket, unnest(ARRAY['a', 'only in ' || n]) AS item FROM generate_series(1, 100000) n"""
    )
    darm.create("m", **LINES, min_support=0.01)
    assert counts(conn) == {"a": 100_000}


def test_very_long_names(darm, conn):
    rng = random.Random(0)
    baskets = [[rng.randbytes(1500).hex() for _ in range(4)]] * 2
    fill(conn, baskets)
    darm.create("m", **LINES, min_support=1)
    assert_exact(conn, "m", baskets, min_support=1)
