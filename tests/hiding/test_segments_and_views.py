"""Hiding works on one segment at a time, and on models over views."""

import pytest

from darm_pg import DarmError, UsageError
from darm_pg.hiding.publishing import TooClose
from tests.support.accounts import accounts
from tests.support.oracle import LINES, count_itemsets, table_baskets

STORES = {
    1: ["abc"] * 10 + ["d"] * 30 + ["ad"] * 6,
    2: ["ab"] * 12 + ["xy"] * 9 + ["ax"] * 7,
    3: ["z"],
}
SETTINGS = {"min_support": "10%", "min_confidence": 0.2}
pytestmark = pytest.mark.filterwarnings("error::darm_pg.hiding.secrets.HidingWarning")


@pytest.fixture
def stores(darm, conn):
    conn.execute("CREATE TABLE lines (store integer, basket integer, item text)")
    rows = [(store, n, item) for store, baskets in STORES.items() for n, b in enumerate(baskets) for item in b]
    conn.cursor().executemany("INSERT INTO lines VALUES (%s, %s, %s)", rows)
    darm.create("m", **LINES, **SETTINGS, segment="store")
    darm.hide("m", "s", item=["a", "b"])
    darm.hide("m", "s", item="y")


def contents(conn, schema):
    tables = ("frequent_itemsets", "rules")
    facts = conn.execute(f"SELECT baskets, min_count, min_confidence FROM {schema}.release").fetchall()
    return [facts, *(conn.execute(f"TABLE {schema}.{table}").fetchall() for table in tables)]


@pytest.mark.parametrize("store", [1, 2])
def test_a_segment_s_release_is_that_of_a_model_with_the_matching_filter(darm, conn, stores, store):
    report = darm.publish("m", "s", schema="part", segment=f"0{store}")
    darm.create("alone", **LINES, **SETTINGS, where=f"store = {store}")
    darm.hide("alone", "s", item=["a", "b"])
    if store == 2:
        darm.hide("alone", "s", item="y")
    darm.publish("alone", "s", schema="whole")
    assert contents(conn, "part") == contents(conn, "whole")
    assert report.segment == conn.execute("SELECT segment FROM part.release").fetchone()[0] == str(store)
    assert report.baskets == len(STORES[store])


def test_each_segment_has_a_release_of_its_own_and_a_policy_reaches_all(darm, conn, stores):
    for store in (1, 2):
        assert darm.publish("m", "s", schema=f"s{store}", segment=store).release == 1
    with pytest.raises(UsageError, match="is in use"):
        darm.publish("m", "s", schema="s1", segment=2)
    conn.execute("DELETE FROM lines WHERE (store, basket) = (1, 0)")
    darm.run()
    assert darm.publish("m", "s", segment=2).release == 2
    with pytest.raises(TooClose):
        darm.publish("m", "s", segment=1)

    hidden = darm.hide("m", "s", item="a")
    matches = "SELECT segment, count FROM darm.policy_matches WHERE policy = %s AND reason = 'sensitive' ORDER BY 1"
    assert conn.execute(matches, [hidden.policy]).fetchall() == [("1", 15), ("2", 19)]
    for schema in ("s1", "s2"):
        assert conn.execute(f"SELECT bool_or('a' = ANY (items)) FROM {schema}.frequent_itemsets").fetchone() == (False,)
    assert darm.unpublish("m", "s", segment=1)
    listed = "SELECT segment, schema_name FROM darm.releases ORDER BY 1"
    assert conn.execute(listed).fetchall() == [("1", None), ("2", "s2")]
    assert darm.unpublish("m", "s")
    assert conn.execute("SELECT to_regnamespace('s2')").fetchone() == (None,)


def test_a_further_segment_keeps_to_the_audience_s_items(darm, conn, stores):
    darm.publish("m", "s", schema="s1", segment=1, involving="VALUES ('d'), ('b')")
    darm.publish("m", "s", schema="s2", segment=2)
    assert conn.execute("SELECT items FROM s2.frequent_itemsets").fetchall() == [(["b"],)]
    widened = darm.publish("m", "s", segment=2, everything=True)
    assert darm.publish("m", "s", segment=2).itemsets == widened.itemsets > 1


def test_a_confidence_is_judged_within_the_segment(darm, conn, stores):
    darm.hide("m", "t", confidence="100%")
    query = "SELECT DISTINCT items FROM darm.policy_matches WHERE (audience, segment) = ('t', '2') ORDER BY 1"
    assert conn.execute(query).fetchall() == [(["a", "b"],), (["x", "y"],)]
    withheld = darm.publish("m", "t", segment=2, dry_run=True).list_withheld()
    assert [one.items for one in withheld if one.reason == "sensitive"] == [("a", "b"), ("x", "y")]


def test_a_copy_holds_one_segment(darm, conn, stores):
    report = darm.sanitize("m", "s", into="copy", segment=2)
    counts = count_itemsets(copy := table_baskets(conn, "copy"))
    assert (len(copy), report.min_count) == (len(STORES[2]), 3)
    assert set().union(*copy) <= set("abxy")
    assert max(counts["a", "b"], counts["y",]) <= report.ceiling == 2


def test_the_segment_must_be_named_and_exist(darm, stores):
    darm.create("plain", **LINES, **SETTINGS)
    darm.hide("plain", "s", item="a")
    for share in (
        lambda model, **options: darm.publish(model, "s", schema="x", **options),
        lambda model, **options: darm.sanitize(model, "s", into="x", **options),
    ):
        with pytest.raises(UsageError, match="--segment"):
            share("m")
        with pytest.raises(UsageError, match="no segment"):
            share("m", segment=9)
        with pytest.raises(UsageError, match="no segments"):
            share("plain", segment=1)


def test_splitting_a_model_into_segments_makes_no_distance(darm, conn, stores):
    conn.execute("DELETE FROM lines WHERE store = 2; UPDATE lines SET basket = 100 WHERE store = 3")
    darm.create("n", **LINES, **SETTINGS)
    darm.publish("n", "s", schema="before", hide_nothing=True)
    darm.alter("n", segment="store")
    with pytest.raises(TooClose, match="only 1 basket away"):
        darm.publish("n", "s", schema="after", segment=1, hide_nothing=True)


def test_a_model_over_a_view(dsn, darm, conn):
    conn.execute(
        """CREATE TABLE products AS SELECT id, 'type ' || id / 2 AS type, id < 2 AS is_own
               FROM generate_series(0, 7) id;
           CREATE TABLE orders AS SELECT generate_series(1, 60) AS id;
           CREATE TABLE sold AS SELECT o.id AS order_id, p.id AS product_id FROM orders o, products p
               WHERE o.id % (p.id + 2) = 0;
           CREATE VIEW sales AS SELECT o.id AS basket, p.type AS item
               FROM products p JOIN sold ON p.id = product_id JOIN orders o ON o.id = order_id"""
    )
    darm.create("m", table="sales", basket="basket", item="item", min_count=3)
    darm.hide("m", "s", items_from="SELECT type FROM products WHERE is_own")
    with accounts(dsn) as create:
        supplier = create("supplier")
        for telling in ("sales", "sold"):
            conn.execute(f"GRANT SELECT ON {telling} TO {supplier.quoted}")
            with pytest.raises(DarmError, match=f"may read public.{telling}"):
                darm.publish("m", "s", schema="shared", grant=supplier.name)
            conn.execute(f"REVOKE SELECT ON {telling} FROM {supplier.quoted}")
        darm.publish("m", "s", schema="shared", grant=supplier.name)
        released = {
            tuple(items): n for items, n in supplier.execute("SELECT items, count FROM shared.frequent_itemsets")
        }
    source = count_itemsets(table_baskets(conn, "sales"))
    innocent = {itemset: n for itemset, n in source.items() if "type 0" not in itemset}
    assert released == {itemset: n for itemset, n in innocent.items() if n >= 3}
    darm.sanitize("m", "s", into="copy", margin=1)
    assert count_itemsets(table_baskets(conn, "copy")) == innocent
