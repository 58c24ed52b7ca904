"""What callers may pass to a query, and what they are told when it cannot be answered."""

from datetime import date
from fractions import Fraction

import numpy as np
import pandas as pd
import pytest

import darm_pg
from darm_pg import DarmError, UsageError
from tests.support.accounts import accounts
from tests.support.analyst import create

LABELS = {"labels": "products", "label_key": "sku", "label": "type"}


def sides(rules):
    return sorted(("+".join(rule.antecedent), "+".join(rule.consequent)) for rule in rules)


def test_a_fraction_is_compared_exactly(darm, conn):
    create(darm, conn, ["ab", "ab", "a", "b", "b"], min_count=1, min_confidence=0)
    assert sides(darm.rules("m", min_confidence=Fraction(2, 3))) == [("a", "b")]
    assert darm.rules("m", min_confidence=Fraction(2, 3) + Fraction(1, 10**40)) == []
    assert len(darm.rules("m", min_lift=Fraction(5, 6), having="support = 2/5")) == 2
    assert len(darm.itemsets("m", min_support=Fraction(3, 5), min_count=Fraction(5, 2))) == 2


@pytest.mark.parametrize("collect", [np.array, pd.Series, iter, set, lambda values: dict.fromkeys(values).keys()])
def test_any_collection_is_its_values(darm, conn, collect):
    create(darm, conn, ["abc", "ab", "d"], min_count=1)
    found = darm.rules(
        "m",
        if_item=collect(["a", "b"]),
        having=collect(["count < 2", "lift > 1"]),
        measures=collect(["phi", "cosine"]),
        sort=collect(["count"]),
    )
    assert sides(found) == [("a+b", "c")]
    assert found.columns[-2:] == ["cosine", "phi"]


def test_values_are_read_as_the_items_type(darm, conn):
    conn.execute("CREATE TABLE days AS SELECT ARRAY['2024-01-02', '2024-03-04']::date[] AS items")
    conn.execute("CREATE TABLE codes AS SELECT ARRAY[7, 8] AS items")
    for table in ("days", "codes"):
        darm.create(table, table=table, items="items", min_count=1)
    assert sides(darm.rules("days", if_item=date(2024, 3, 4))) == [("2024-03-04", "2024-01-02")]
    for seven in ("007", np.int64(7), np.array([7.0])):
        assert sides(darm.rules("codes", if_item=seven)) == [("7", "8")]


@pytest.fixture
def milks(darm, conn):
    conn.execute(
        """CREATE TABLE products AS SELECT 'm' || n AS sku, 'MILK' AS type FROM generate_series(1, 400) n;
           INSERT INTO products VALUES ('t', 'TEA'), ('unsold', 'TEA')"""
    )
    create(darm, conn, [["m1", "m2", "t"]] * 2 + [[f"m{n}"] for n in range(3, 400)], min_count=2, **LABELS)


@pytest.mark.usefixtures("milks")
def test_a_label_that_items_share_is_refused_briefly(darm):
    for ask in (
        lambda: darm.rules("m", if_item="MILK"),
        lambda: darm.itemsets("m", item="MILK"),
        lambda: darm.recommend("m", ["MILK"]),
        lambda: darm.hide("m", "x", item=["MILK", "TEA"]),
    ):
        with pytest.raises(UsageError, match="Several items have the label 'MILK': 'm1'") as refusal:
            ask()
        assert len(str(refusal.value)) < 300


@pytest.mark.usefixtures("milks")
def test_a_label_that_items_share_is_shown_with_its_item(darm):
    expected = [("MILK (m1)+MILK (m2)", "TEA")]
    assert sides(darm.rules("m", then_item="TEA", min_size=3)) == expected
    assert sides(darm.rules("m", if_item=["MILK (m1)", "m2"])) == expected
    assert darm.recommend("m", ["m1"], 1)[0].antecedent == ["MILK (m1)"]


def test_no_message_lists_more_than_a_few_values(darm, conn):
    create(darm, conn, ["ab"], min_count=1)
    unknown = [f"unknown {n}" for n in range(1000)]
    for found in (darm.rules("m", item=unknown), darm.recommend("m", unknown)):
        assert "'unknown 0'" in found.notes[-1]
        assert max(map(len, found.notes)) < 300
    for options in ({"having": "x" * 9000}, {"sort": "x" * 9000}, {"item": "x" * 9000 + "\0"}):
        with pytest.raises(UsageError) as refusal:
            darm.rules("m", **options)
        assert len(str(refusal.value)) < 500


def test_an_app_is_told_which_grant_it_lacks(darm, conn, dsn):
    create(darm, conn, ["ab"], min_count=1)
    with accounts(dsn) as account:
        app = account("app")
        darm.grant(app.name, "app")
        with darm_pg.connect(app.dsn) as client:
            for ask in (client.rules, client.itemsets, client.items, client.rule_changes):
                with pytest.raises(DarmError, match=rf"darm-pg grant '?{app.name}'? --as analyst"):
                    ask("m")
