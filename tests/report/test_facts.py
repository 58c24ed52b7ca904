"""What the report holds, against the oracle."""

import json
import re
from collections import Counter

import pytest
from click.testing import CliRunner

import darm_pg
from darm_pg import DarmError, UsageError
from darm_pg.cli import cli
from darm_pg.report import facts
from tests.support.accounts import accounts
from tests.support.analyst import create, random_baskets
from tests.support.oracle import expected

SHOP = [["tea", "milk"]] * 6 + [["tea"]] * 2 + [["gin", "tonic"]] * 3 + [["milk"]] * 5 + [["tonic"]]


def facts_in(file):
    return json.loads(re.search(r'<script id="facts"[^>]*>(.*?)</script>', file.read_text("utf-8"))[1])


def held(file):
    """The pairs with their counts, and the larger rules as the oracle gives them."""
    page = facts_in(file)
    [segment] = page["segments"]

    def named(places):
        return tuple(sorted(page["items"][place] for place in places))

    pairs = {named([a, b]): z for a, b, z in segment["findings"]["pairs"]}
    return pairs, {(named(a), named(b)): (z, x, y) for a, b, x, y, z in segment["findings"]["larger"]}


def true(baskets, min_count):
    frequent, _, rules = expected(baskets, min_count=min_count)
    pairs = {items: count for items, count in frequent.items() if len(items) == 2}
    return pairs, {rule: counts for rule, counts in rules.items() if len(rule[0]) > 1}


def test_the_page_holds_every_item_pair_rule_and_change(darm, conn, file):
    baskets = [*random_baskets(1), ["rare"]]
    create(darm, conn, baskets, min_count=5)
    conn.execute("DELETE FROM lines WHERE basket IN (SELECT DISTINCT basket FROM lines ORDER BY 1 LIMIT 10)")
    darm.run()
    assert darm.report("m", file) == []
    assert held(file) == true(baskets[10:], 5)
    page = facts_in(file)
    [segment] = page["segments"]
    counts = {page["items"][place]: count for place, count, _ in segment["items"]}
    assert counts == Counter(item for basket in baskets[10:] for item in basket)
    before, after = (expected(some, min_count=5)[2] for some in (baskets, baskets[10:]))
    for appeared, holding, other in ((True, after, before), (False, before, after)):
        changes = [change for change in segment["findings"]["changes"] if change["appeared"] == appeared]
        itemsets = [sorted(page["items"][place] for place in change["left"] + change["right"]) for change in changes]
        assert sorted(map(tuple, itemsets)) == sorted({tuple(sorted(a + b)) for a, b in holding.keys() - other.keys()})
        for change, items in zip(changes, itemsets, strict=True):
            assert change["before"]["count"] in (None, sum(set(items) <= set(basket) for basket in baskets))
            assert change["after"]["count"] in (None, sum(set(items) <= set(basket) for basket in baskets[10:]))
        assert changes
    assert [run["baskets"] for run in page["runs"]] == [51, 61]


def test_past_the_limit_it_holds_the_strongest_and_each_items_best(darm, conn, file):
    baskets = [list("abcdef")] * 20 + [list("ab")] * 5 + [["x", "y"]] * 2 + [["z"]] * 50
    create(darm, conn, baskets, min_count=2)
    darm.report("m", file, limit=8)
    (pairs, larger), (every_pair, every_larger) = held(file), true(baskets, 2)
    assert (len(pairs), len(larger)) == (8, 8)
    assert pairs.items() < every_pair.items()
    assert larger.items() < every_larger.items()
    assert {("a", "b"), ("x", "y")} <= pairs.keys()
    page = facts_in(file)
    left_out = {page["items"][int(place)]: n for place, n in page["segments"][0]["left_out"]["pairs"].items()}
    assert left_out == Counter(item for pair in every_pair.keys() - pairs.keys() for item in pair)
    assert (page["longest"], page["longest_in_model"]) == (3, 6)


def test_a_run_in_the_middle_is_not_seen(darm, conn, dsn, file, monkeypatch):
    create(darm, conn, SHOP, min_count=2)

    def run_elsewhere(description):
        with darm_pg.connect(dsn) as other:
            conn.execute("DELETE FROM lines")
            other.run()

    monkeypatch.setattr(facts, "step", run_elsewhere)
    darm.report("m", file)
    page = facts_in(file)
    assert held(file) == true(SHOP, 2)
    assert (page["segments"][0]["baskets"], len(page["runs"])) == (len(SHOP), 1)
    assert darm.status()[0].baskets == 0


def test_an_analyst_gets_the_page_and_the_labels_that_they_may_read(darm, conn, dsn, file):
    conn.execute("CREATE TABLE names AS VALUES ('tea', 'Drink'), ('gin', 'Drink'), ('milk', 'Whole milk')")
    create(darm, conn, SHOP, min_count=2, labels="names", label_key="column1", label="column2")
    with accounts(dsn) as account:
        analyst = account("analyst")
        darm.grant(analyst.name, "analyst")
        arguments = ["report", "m", "--output", str(file), "--dsn", analyst.dsn]
        result = CliRunner().invoke(cli, arguments, catch_exceptions=False)
        assert (result.exit_code, result.stdout) == (0, "")
        assert "GRANT SELECT (column1, column2)" in result.stderr
        assert held(file) == true(SHOP, 2)
        assert not any(facts_in(file)["labels"])
        conn.execute(f"GRANT SELECT ON names TO {analyst.quoted}")
        assert CliRunner().invoke(cli, arguments, catch_exceptions=False).output == ""
    labels = dict(zip(facts_in(file)["items"], facts_in(file)["labels"], strict=True))
    assert labels == {"tea": "Drink", "gin": "Drink", "milk": "Whole milk", "tonic": None}


def test_wrong_arguments_leave_the_old_page(darm, conn, file):
    create(darm, conn, SHOP, min_count=2)
    file.write_text("old")
    with pytest.raises(UsageError, match="--limit is 0"):
        darm.report("m", file, limit=0)
    with pytest.raises(DarmError, match="'other'"):
        darm.report("other", file)
    with pytest.raises(DarmError, match=r"Cannot write .*No such file"):
        darm.report("m", file.parent / "missing" / "page.html")
    assert file.read_text() == "old"
