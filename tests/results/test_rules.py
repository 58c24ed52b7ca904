"""The views of rules and itemsets: measures, significance, redundancy, closure, changes and labels."""

import json
import math
from fractions import Fraction

import pandas as pd
import pytest
from mlxtend.frequent_patterns import apriori, association_rules
from psycopg.rows import dict_row

from tests.support import analyst, oracle
from tests.support.accounts import accounts
from tests.support.analyst import create, random_baskets

LABELS = {"labels": "products", "label_key": "sku", "label": "name"}


def rules(conn):
    rows = conn.cursor(row_factory=dict_row).execute("SELECT * FROM darm.rules")
    return {"".join(row["antecedent"]) + ">" + "".join(row["consequent"]): row for row in rows}


def close_to(value):
    return None if value is None else pytest.approx(float(value), rel=1e-12, abs=0)


@pytest.mark.parametrize(
    ("baskets", "support", "confidence", "expected"),
    [
        (["ab"] * 3 + ["a", "c"], 0.2, 0.75, {"a>b", "b>a"}),
        (["ab"] * 7 + ["c"] * 93, 0.07, 1, {"a>b", "b>a"}),
        (["abc", "ab", "a", "c"] * 2, 0.25, 0.9, {"b>a", "ac>b", "bc>a"}),
        (["abc", "ab", "ac", "bc"] * 2, 0.25, 0.9, set()),
    ],
)
def test_rules_at_their_thresholds(darm, conn, baskets, support, confidence, expected):
    create(darm, conn, baskets, min_support=support, min_confidence=confidence)
    assert rules(conn).keys() == expected


def test_a_rule_is_redundant_when_a_simpler_one_is_as_confident(darm, conn):
    create(darm, conn, ["abc", "ab", "a", "c"] * 2, min_support=0.25, min_confidence=0.9)
    assert {name for name, rule in rules(conn).items() if rule["redundant"]} == {"bc>a"}


def test_consequents(darm, conn):
    create(darm, conn, ["abc"] * 2, min_support=1, min_confidence=1)
    assert len(rules(conn)) == 9
    darm.alter("m", max_consequent="all")
    assert len(rules(conn)) == 12


@pytest.mark.parametrize(
    "baskets",
    [random_baskets(1), random_baskets(2), ["abc"] * 2, ["ab"] * 3 + ["a"], ["ab", "a", "b"], ["ab", "c"]],
    ids=["random", "another", "all everywhere", "one everywhere", "never neither", "always together"],
)
def test_every_measure_equals_its_definition(darm, conn, baskets):
    settings = {"min_count": 1 + len(baskets) // 20, "min_confidence": 0, "max_consequent": "all"}
    create(darm, conn, baskets, **settings)
    frequent, _, expected = oracle.expected(baskets, **settings)
    found, catalogue = rules(conn), len({item for basket in baskets for item in basket})
    assert len(found) == len(expected) > 0
    for (left, right), (z, x, y) in expected.items():
        rule = found["".join(left) + ">" + "".join(right)]
        for name, value in analyst.measures(len(baskets), x, y, z).items():
            assert rule[name] == close_to(value), (name, left, right)
        p = analyst.fisher(len(baskets), x, y, z)
        tests = math.comb(catalogue, len(left)) * math.comb(catalogue - len(left), len(right)) * 2 ** rule["size"]
        assert (rule["p_value"], rule["p_adjusted"]) == pytest.approx((p, min(1, p * tests)), rel=1e-9, abs=0)
        assert rule["redundant"] == analyst.is_redundant(frequent, left, right)


def test_measures_agree_with_mlxtend(darm, conn):
    baskets = random_baskets(3, 128)
    create(darm, conn, baskets, min_count=8, min_confidence=0, max_consequent="all")
    frame = pd.DataFrame([{item: item in basket for item in "abcdefgh"} for basket in baskets])
    theirs = association_rules(apriori(frame, 8 / 128, use_colnames=True), len(baskets), min_threshold=0)
    names = {name: name for name in ("support", "confidence", "lift", "leverage", "conviction", "jaccard")}
    names |= {"certainty": "certainty", "kulczynski": "kulczynski", "zhang": "zhangs_metric"}
    ours = rules(conn)
    assert len(ours) == len(theirs) > 100
    for row in theirs.to_dict("records"):
        rule = ours["".join(sorted(row["antecedents"])) + ">" + "".join(sorted(row["consequents"]))]
        assert [rule[name] for name in names] == pytest.approx([row[name] for name in names.values()])


def test_large_counts_neither_overflow_nor_underflow(darm, conn):
    conn.execute(
        """CREATE TABLE carts AS SELECT CASE WHEN i <= 50000 THEN '{a,b}' ELSE '{c}' END::text[] AS items
           FROM generate_series(1, 100000) i"""
    )
    darm.create("m", table="carts", items="items", min_support=0.1)
    rule = rules(conn)["a>b"]
    assert (rule["lift"], rule["phi"], rule["chi_squared"], rule["p_adjusted"]) == (2, 1, 100_000, 0)

    # The largest counts that a model can have.
    conn.execute(
        """UPDATE darm.segment SET baskets = baskets * 21474;
           UPDATE darm.count_page SET counts = ARRAY(SELECT unnest(counts) * 21474)"""
    )
    rule = rules(conn)["a>b"]
    for name, value in analyst.measures(*(count * 21474 for count in (100_000, 50_000, 50_000, 50_000))).items():
        assert rule[name] == close_to(value)
    assert darm.recommend("m", ["a"])[0].lift == 2


@pytest.mark.parametrize("counts", [(5000, 900, 700, z) for z in (1, 90, 126, 127, 160, 400)] + [(30, 29, 21, 21)])
def test_fishers_test_on_both_sides_of_the_mean(conn, counts):
    (p,) = conn.execute("SELECT darm.fisher(%s, %s, %s, %s, 0)", counts).fetchone()
    assert p == pytest.approx(analyst.fisher(*counts), rel=1e-9, abs=0)


def test_closed_and_maximal(darm, conn):
    create(darm, conn, ["pq"] * 3 + ["pr"] * 2 + ["r"] * 4, min_support=0.2)
    maximal = {("p", "q"): 3, ("p", "r"): 2}
    assert oracle.itemsets(conn, "m", "maximal_itemsets") == maximal
    assert oracle.itemsets(conn, "m", "closed_itemsets") == maximal | {("p",): 5, ("r",): 6}


@pytest.mark.parametrize("settings", [{}, {"max_length": 2}, {"max_consequent": "all", "decrement": 0.5}])
def test_closure_and_changes_follow_the_runs(darm, conn, settings):
    settings = {"min_support": "10%", "min_confidence": "60%"} | settings
    create(darm, conn, random_baskets(0, 40), **settings)
    history = [oracle.expected(oracle.table_baskets(conn), **settings)[2]]
    for step in range(1, 14):
        conn.execute("DELETE FROM lines WHERE basket <= %s", [step * 12])
        oracle.fill(conn, random_baskets(step, 12))
        darm.run("m")
        frequent, _, current = oracle.expected(oracle.table_baskets(conn), **settings)
        history.append(current)
        above = {small: [n for large, n in frequent.items() if set(small) < set(large)] for small in frequent}
        assert oracle.itemsets(conn, "m", "closed_itemsets") == {s: n for s, n in frequent.items() if n not in above[s]}
        assert oracle.itemsets(conn, "m", "maximal_itemsets") == {s: n for s, n in frequent.items() if not above[s]}

    expected = [
        (change, runs_ago, list(left), list(right), *counts)
        for runs_ago in range(10)
        for change, has, lacks in (("appeared", -1, -2), ("vanished", -2, -1))
        for (left, right), counts in history[has - runs_ago].items()
        if (left, right) not in history[lacks - runs_ago]
    ]
    query = """SELECT change, runs_ago, antecedent, consequent, count, antecedent_count, consequent_count
               FROM darm.rule_changes"""
    assert sorted(conn.execute(query)) == sorted(expected)
    assert {change for change, *_ in expected} == {"appeared", "vanished"}


def test_similar_and_long_names_stay_apart(darm, conn):
    long = "x" * 3000
    baskets = [["1", "23"], ["12", "3"], ["a,b", "c"], ["a", "b", "c"], [long, long + "y", "NULL", ""]] * 2
    create(darm, conn, baskets, min_count=2)
    oracle.assert_exact(conn, "m", baskets, min_count=2)
    assert [row.item for row in darm.recommend("m", [long], fill=False)] == ["", "NULL", long + "y"]


def test_a_query_pays_only_for_its_columns(darm, conn):
    create(darm, conn, ["abc"], min_count=1)
    conn.execute("CREATE TABLE products (sku text, name text)")
    darm.alter("m", **LABELS)

    def plan(columns, view):
        (found,) = conn.execute(f"EXPLAIN (VERBOSE, FORMAT json) SELECT {columns} FROM darm.{view}").fetchone()
        return json.dumps(found)

    costly = {"p_value": "fisher", "p_adjusted": "log_tests", "redundant": "is_redundant", "antecedent": "itemset_page"}
    for column, work in costly.items():
        assert work in plan(column, "rules")
        assert work not in plan("count, confidence, lift", "rules")
    assert "darm.labels" in plan("label", "items")
    assert "darm.labels" not in plan("item, count", "items")
    assert plan("items", "frequent_itemsets").count("SubPlan") > plan("count", "frequent_itemsets").count("SubPlan")


def test_labels_are_read_at_query_time_with_the_readers_rights(darm, conn, dsn):
    conn.execute("CREATE TABLE products (sku text, name text); INSERT INTO products VALUES ('a', 'Tea'), ('z', 'Gin')")
    create(darm, conn, ["ab", "a"], min_count=2, **LABELS)
    query = "SELECT item, label, count, support, frequent FROM darm.items ORDER BY 1"
    conn.execute("UPDATE products SET name = 'Chai' WHERE sku = 'a'")
    assert conn.execute(query).fetchall() == [("a", "Chai", 2, 1, True), ("b", None, 1, Fraction(1, 2), False)]
    with accounts(dsn) as account:
        reader = account("analyst")
        darm.grant(reader.name, "analyst")
        assert [row[1] for row in reader.execute(query)] == [None, None]
        conn.execute(f"GRANT SELECT ON products TO {reader.quoted}")
        assert [row[1] for row in reader.execute(query)] == ["Chai", None]


def test_an_analyst_can_read_every_column(darm, conn, dsn):
    create(darm, conn, ["abc"], min_count=1, max_consequent="all")
    oracle.fill(conn, ["ad"] * 3)
    darm.run()
    with accounts(dsn) as account:
        reader = account("analyst")
        darm.grant(reader.name, "analyst")
        for view in ("rules", "rule_changes", "closed_itemsets", "maximal_itemsets", "recommend('m', '{b}')"):
            query = f"SELECT * FROM darm.{view}"
            assert reader.execute(query) == conn.execute(query).fetchall() != []
