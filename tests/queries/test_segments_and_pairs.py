"""Queries on models with segments and values, and on pairs."""

import csv
import io
import json
from decimal import Decimal
from fractions import Fraction

import pytest
import sqlalchemy as sa
from click.testing import CliRunner

from darm_pg import UsageError, views
from darm_pg.cli import cli
from tests.support import oracle
from tests.support.analyst import create, random_baskets

STORES = {7: random_baskets(1, 60, "abcde"), -1: random_baskets(2, 25, "abcd")}
SETTINGS = {"min_support": "15%", "min_confidence": "40%", "max_consequent": 2}
PRICES = {"a": Decimal("0.10"), "b": Decimal("2.50"), "c": Decimal(3), "d": Decimal("-1.25"), "e": Decimal(0)}


@pytest.fixture
def stores(darm, conn):
    conn.execute("CREATE TABLE lines (store integer, basket integer, item text, price numeric)")
    rows = [(s, key, item, PRICES[item]) for s, own in STORES.items() for key, b in enumerate(own) for item in b]
    conn.cursor().executemany("INSERT INTO lines VALUES (%s, %s, %s, %s)", rows)
    darm.create("m", **oracle.LINES, **SETTINGS, segment="store", value="price")


@pytest.fixture
def run(dsn):
    return lambda *words: CliRunner().invoke(cli, ["--dsn", dsn, *words], catch_exceptions=False)


@pytest.mark.usefixtures("stores")
def test_each_segment_has_its_own_rules_and_worth(darm):
    for store, baskets in STORES.items():
        frequent, _, expected = oracle.expected(baskets, **SETTINGS)
        found = darm.rules("m", segment=store, measures=["extra", "extra_value"])
        assert sorted((tuple(rule.antecedent), tuple(rule.consequent)) for rule in found) == sorted(expected)
        for rule in found:
            z, x, y = expected[tuple(rule.antecedent), tuple(rule.consequent)]
            extra = z - Fraction(x * y, len(baskets))
            worth = sum(Fraction(PRICES[item]) for item in rule.consequent)
            assert (rule.segment, rule.extra, rule.extra_value) == (
                str(store),
                pytest.approx(float(extra)),
                pytest.approx(float(extra * worth)),
            )
        assert {tuple(row.items): row.count for row in darm.itemsets("m", segment=f" {store}")} == frequent
        assert all(row.value == row.count * PRICES[row.item] for row in darm.items("m", segment=store))
        assert (
            darm.rules("m", segment=store, item="b", limit=2)
            == [rule for rule in darm.rules("m", item="b") if rule.segment == str(store)][:2]
        )
    sizes = {str(store): len(baskets) for store, baskets in STORES.items()}
    assert {row.segment: row.baskets for row in darm.segments("m")} == sizes
    assert darm.rules("m", segment=[7, -1, 3]) == darm.rules("m")
    by_worth = darm.rules("m", sort="extra_value", having="extra_value > 0", limit=3)
    assert by_worth == darm.rules("m", sort="extra_value")[:3]


@pytest.mark.usefixtures("stores")
def test_changes_belong_to_their_segment(darm, conn):
    conn.execute("INSERT INTO lines SELECT 8, 1, unnest('{x,y}'::text[]), 1")
    darm.run()
    assert [(row.segment, row.change) for row in darm.rule_changes("m")] == [("8", "appeared")] * 2
    assert darm.rule_changes("m", segment=7) == []
    query = "SELECT DISTINCT count_before, count_after, line_before, line_after FROM darm.rule_changes"
    assert conn.execute(query).fetchall() == [(None, 1, None, 1)]


@pytest.mark.usefixtures("stores")
def test_segments_in_output(darm, conn, run):
    (header, first) = csv.reader(
        io.StringIO(run("pairs", "m", "--segment=-1", "--limit", "1", "--format", "csv").stdout)
    )
    assert (header[:3], first[0]) == (["segment", "item_a", "item_b"], "'-1")
    assert json.loads(run("segments", "m", "--format", "json").stdout.splitlines()[0])["segment"] == "7"
    assert "--segment 'x' (the model has no such segment)" in run("rules", "m", "--segment", "x").stderr
    items = darm.items("m")
    assert items.to_polars()["value"].to_list() == list(items.to_pandas()["value"]) == [row.value for row in items]
    assert darm.pairs("m", min_lift=99).to_polars().schema == darm.pairs("m").to_polars().schema
    query = sa.select(views.rules_with("m", "b", 7).c.segment).distinct()
    assert conn.execute(str(query.compile(compile_kwargs={"literal_binds": True}))).fetchall() == [("7",)]


def test_a_model_without_segments_says_so(darm, conn):
    create(darm, conn, ["ab"], min_count=1)
    assert darm.rules("m")[0].segment is darm.segments("m")[0].segment is None
    assert "segment" not in darm.rules("m", measures="all").columns
    assert "has no values" in darm.rules("m", sort="extra_value").notes[0]
    with pytest.raises(UsageError, match="has no segments"):
        darm.pairs("m", segment=1)


def test_each_pair_is_listed_once_whatever_its_confidences(darm, conn):
    baskets = random_baskets(4, 80)
    create(darm, conn, baskets, min_count=10, min_confidence=1)
    frequent, n = oracle.expected(baskets, min_count=10)[0], len(baskets)
    counts = {pair: (frequent[pair[:1]], frequent[pair[1:]], z) for pair, z in frequent.items() if len(pair) == 2}
    found = darm.pairs("m")
    assert sorted((row.item_a, row.item_b) for row in found) == sorted(counts)
    assert [row.lift for row in found] == sorted((row.lift for row in found), reverse=True)
    for row in found:
        x, y, z = counts[row.item_a, row.item_b]
        measures = (row.count, row.support, row.confidence_ab, row.confidence_ba, row.lift, row.extra)
        assert measures == pytest.approx((z, z / n, z / x, z / y, n * z / (x * y), z - x * y / n))

    def chosen(**filters):
        rows = darm.pairs("m", **filters)
        assert not [note for note in rows.notes if "below the model's" in note]
        return {(row.item_a, row.item_b) for row in rows}

    least = Fraction(1, 2)
    confident = {
        rule: pair
        for pair, (x, y, z) in counts.items()
        for rule, of in ((pair, x), (pair[::-1], y))
        if Fraction(z, of) >= least
    }
    assert set() < chosen(min_confidence=least) == set(confident.values())
    assert chosen(min_confidence=least, if_item="c") == {pair for rule, pair in confident.items() if rule[0] == "c"}
    assert chosen(min_confidence=least, then_item="c") == {pair for rule, pair in confident.items() if rule[1] == "c"}
    assert chosen(any_item=["a", "b"], non_redundant=True) == {pair for pair in counts if {"a", "b"} & {*pair}}
    assert chosen(having="confidence_ba >= 1/2") == {pair for pair in counts if pair[::-1] in confident}
    darm.alter("m", min_confidence=0)
    significant = darm.rules("m", significant=True, max_size=2)
    assert chosen(significant=True) == {tuple(sorted(rule.antecedent + rule.consequent)) for rule in significant}


def test_pairs_show_labels(darm, conn, run):
    conn.execute("CREATE TABLE products (sku text, name text); INSERT INTO products VALUES ('a', '=Tea')")
    create(darm, conn, ["ab"], min_count=1, labels="products", label_key="sku", label="name")
    assert [(row.item_a, row.item_b) for row in darm.pairs("m", item="=Tea")] == [("=Tea", "b")]
    assert run("pairs", "m", "--format", "csv").stdout.splitlines()[1].startswith("'=Tea,b,1,")
