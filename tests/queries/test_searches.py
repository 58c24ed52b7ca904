"""Searches through the index, and first rows found without a full sort, equal filtering and sorting everything."""

import random

import pytest

from tests.support.analyst import create

NUMBERS = ("lift", "confidence", "count")


def shop(count):
    """Enough items and rules for many pages, with rare groups that tie in every measure."""
    rng = random.Random(2)
    common = [{f"i{int(rng.expovariate(0.05))}" for _ in range(rng.randint(1, 7))} for _ in range(count)]
    return common + [{f"g{group}-{n}" for n in range(7)} for group in range(2)] * 3


def whole(rule):
    return {*rule.antecedent, *rule.consequent}


@pytest.mark.parametrize("max_consequent", [1, 2])
def test_searches_and_limits(darm, conn, max_consequent):
    create(darm, conn, shop(3500), min_count=3, min_confidence="20%", max_consequent=max_consequent)
    every = darm.rules("m")
    assert conn.execute("SELECT pages > 30 FROM darm.segment").fetchone() == (True,)
    for search, passes in [
        ({}, lambda rule: True),
        ({"item": "i0"}, lambda rule: "i0" in whole(rule)),
        ({"item": ["i1", "i3"]}, lambda rule: {"i1", "i3"} <= whole(rule)),
        ({"any_item": ["i9", "g1-2", "none"]}, lambda rule: {"i9", "g1-2"} & whole(rule)),
        ({"item": "i2", "any_item": ["i5", "i6"]}, lambda rule: "i2" in whole(rule) and {"i5", "i6"} & whole(rule)),
        ({"if_item": "i4"}, lambda rule: "i4" in rule.antecedent),
        ({"then_item": "i1"}, lambda rule: "i1" in rule.consequent),
        ({"if_item": "g0-1", "then_item": "g0-2"}, lambda r: "g0-1" in r.antecedent and "g0-2" in r.consequent),
        ({"min_count": 4}, lambda rule: rule.count >= 4),
    ]:
        expected = list(filter(passes, every))
        assert expected, search
        for limit in (None, 1, 30, 1000):
            assert darm.rules("m", **search, limit=limit) == expected[:limit], (search, limit)
    assert darm.rules("m", item=["i0", "none"]) == darm.rules("m", any_item="none") == []

    simplest = darm.rules("m", non_redundant=True)
    for limit in (1, 100):
        assert darm.rules("m", non_redundant=True, limit=limit) == simplest[:limit]
    for sort in ("count", "antecedent", ["size:asc", "lift:asc"]):
        assert darm.rules("m", sort=sort, limit=7) == darm.rules("m", sort=sort)[:7]
    assert darm.rules("m", measures="all", limit=2) == darm.rules("m", measures="all", limit=3)[:2] != []
    assert darm.pairs("m", measures="all", limit=2) == darm.pairs("m", measures="all")[:2]
    itemsets = darm.itemsets("m")
    assert darm.itemsets("m", limit=9) == itemsets[:9]
    assert darm.itemsets("m", item="i7", any_item=["i1", "i2"]) == [
        row for row in itemsets if "i7" in row.items and {"i1", "i2"} & {*row.items}
    ]


def test_rules_with_has_the_views_rows_and_columns(darm, conn):
    conn.execute(
        """CREATE TABLE lines AS SELECT basket, item FROM generate_series(1, 60) basket, generate_series(2, 9) item
           WHERE basket % item < 2"""
    )
    darm.create("m", table="lines", basket="basket", item="item", min_count=4)
    expected = conn.execute("SELECT * FROM darm.rules WHERE '7' = ANY (antecedent || consequent) ORDER BY 2, 3")
    expected = expected.fetchall()
    for seven in ("7", "'7'", "'007'"):
        assert conn.execute(f"SELECT * FROM darm.rules_with('m', {seven}) ORDER BY 2, 3").fetchall() == expected != []
    for nothing in ("'x'", "NULL", "99"):
        assert conn.execute(f"SELECT * FROM darm.rules_with('m', {nothing})").fetchall() == []
