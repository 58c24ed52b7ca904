"""What each kind of change costs, what `alter` reads, and what a run forgets."""

import random

import psycopg
import pytest

from darm_pg.reading import slicing
from darm_pg.reading.fetching import Readers
from darm_pg.run import costs
from tests.support.oracle import LINES, assert_exact, assert_stored_invariant, fill, table_baskets
from tests.support.reads import rows_read


def shop(size, seed=0):
    rng = random.Random(seed)
    return [rng.sample("abcdefghij", rng.randint(1, 4)) for _ in range(size)]


@pytest.fixture
def model(darm, conn):
    fill(conn, shop(1000))
    conn.execute("CREATE INDEX ON lines (basket)")
    darm.create("m", **LINES, min_support="5%")


@pytest.mark.usefixtures("model")
def test_a_trending_product_costs_a_refresh_of_its_baskets(darm, conn):
    fill(conn, [["new", "a"]] * 30)
    assert darm.run()[0].mode == "incremental"
    fill(conn, [["new", "a"]] * 30)
    (run,) = darm.run()
    assert (run.mode, run.baskets_read) == ("refresh", 60)
    assert "1 item" in run.reason
    assert_exact(conn, "m", table_baskets(conn), min_support="5%")
    assert_stored_invariant(conn, "m", table_baskets(conn))


@pytest.mark.parametrize(
    "leaving_out", [{"max_basket_size": 4}, {"header": "orders", "header_key": "id"}], ids=["size", "header"]
)
def test_a_refresh_passes_over_items_of_baskets_that_do_not_count(darm, conn, leaving_out):
    fill(conn, [["new", "v", "w", "x", "y"], *shop(1000)])
    conn.execute("CREATE TABLE orders AS SELECT generate_series(2, 2000) AS id")
    darm.create("m", **LINES, **leaving_out, min_support="5%")
    fill(conn, [["new", "a"]] * 60)
    assert darm.run()[0].mode == "refresh"
    baskets = table_baskets(conn, "(SELECT * FROM lines WHERE basket > 1) counted")
    assert_exact(conn, "m", baskets, min_support="5%")
    assert_stored_invariant(conn, "m", baskets)


def test_a_refresh_does_not_read_the_many_baskets_whose_headers_do_not_count(darm, conn):
    fill(conn, [["new", "b"]] * 500 + shop(1000))
    conn.execute("CREATE TABLE orders AS SELECT id, id > 500 AS paid FROM generate_series(1, 2000) id")
    darm.create("m", **LINES, header="orders", header_key="id", header_where="paid", min_support="5%")
    fill(conn, [["new", "a"]] * 60)
    conn.execute("CREATE INDEX ON lines (basket); CREATE INDEX ON lines (item); ANALYZE")
    with rows_read() as read:
        assert darm.run()[0].mode == "refresh"
    # Each line with the item once, and the lines of the 60 baskets for the change and for the refresh.
    assert read["lines"] <= 560 + 2 * 120 + 10
    assert_exact(conn, "m", table_baskets(conn, "(SELECT * FROM lines WHERE basket > 500) paid"), min_support="5%")


@pytest.mark.usefixtures("model")
def test_deletions_that_use_up_the_reserve_lead_to_a_rescan(darm, conn):
    conn.execute("DELETE FROM lines WHERE basket > 100")
    (run,) = darm.run()
    assert run.mode in ("refresh", "rebuild")
    assert "may have become frequent" in run.reason
    assert_exact(conn, "m", table_baskets(conn), min_support="5%")


@pytest.mark.usefixtures("model")
@pytest.mark.parametrize(
    ("change", "mode"),
    [
        ("DELETE FROM lines WHERE basket <= 10", "incremental"),
        ("DELETE FROM lines WHERE basket <= 80", "incremental"),
        ("INSERT INTO lines SELECT basket + 1000, item FROM lines WHERE basket <= 300", "rebuild"),
        # Few rows, but each in a basket of its own.
        ("INSERT INTO lines SELECT n, 'a' FROM generate_series(1, 60) n", "rebuild"),
    ],
)
def test_it_rebuilds_when_that_is_cheaper(darm, conn, monkeypatch, change, mode):
    monkeypatch.setattr(costs, "_FIXED_COST", 1000)
    conn.execute(change)
    assert darm.run()[0].mode == mode
    assert_exact(conn, "m", table_baskets(conn), min_support="5%")


@pytest.mark.parametrize(
    ("change", "deleted", "inserted"),
    [
        ("UPDATE orders SET status = 'cancelled' WHERE id = 50", 1, 0),
        ("UPDATE lines SET refunded = true WHERE (basket, item) = (50, 'a')", 1, 1),
        ("UPDATE lines SET basket = 51, item = 'c' WHERE (basket, item) = (50, 'a')", 2, 2),
        ("DELETE FROM orders WHERE id = 50", 1, 0),
        ("UPDATE orders SET day = day - 1000 WHERE id = 50", 1, 0),
        ("UPDATE orders SET day = date '2026-03-01' WHERE id = 1", 0, 1),
    ],
)
def test_a_change_costs_the_baskets_that_it_touches(darm, conn, change, deleted, inserted):
    conn.execute(
        """CREATE TABLE orders (id integer PRIMARY KEY, status text, day date);
           CREATE TABLE lines (basket integer REFERENCES orders ON DELETE CASCADE, item text, refunded boolean);
           INSERT INTO orders SELECT n, 'paid', date '2026-01-01' + n FROM generate_series(1, 100) n;
           INSERT INTO lines SELECT id, unnest('{a,b}'::text[]), false FROM orders"""
    )
    source = {"header": "orders", "header_key": "id", "header_where": "status = 'paid'", "where": "NOT refunded"}
    darm.create("m", **LINES, **source, window="60 days", time="day", now="2026-04-01", min_support=0.5)
    conn.execute(change)
    (run,) = darm.run(now="2026-04-01")
    assert (run.mode, run.deleted, run.inserted, run.baskets_read) == ("incremental", deleted, inserted, 0)
    (run,) = darm.run(now="2026-04-04")
    assert (run.mode, run.deleted, run.inserted, run.baskets_read) == ("incremental", 3, 3, 0)


@pytest.mark.parametrize("layout", [{"item": "item"}, {"items": "items"}], ids=["lines", "arrays"])
@pytest.mark.parametrize(("status", "probed"), [("rare", True), ("usual", False), ("misjudged", False)])
def test_a_build_finds_the_lines_of_few_headers_by_index(darm, conn, monkeypatch, layout, status, probed):
    conn.execute(
        """CREATE TABLE orders WITH (autovacuum_enabled = off) AS
           SELECT n % 1000 AS id, CASE WHEN n % 10 = 0 THEN 'rare' ELSE 'usual' END AS status
           FROM generate_series(1, 1200) n;
           CREATE TABLE lines AS SELECT n / 3 AS basket, n * n % 7 AS item, ARRAY[n % 4, n % 7] AS items
           FROM generate_series(1, 3300) n;
           CREATE INDEX ON lines (basket); ANALYZE orders;
           UPDATE orders SET status = 'misjudged' WHERE status = 'usual' AND id % 2 = 1"""
    )
    monkeypatch.setattr(slicing, "SLICE_BYTES", 16384)
    header = {"header": "orders", "header_key": "id", "header_where": f"status = '{status}'"}
    with rows_read() as read:
        darm.create("m", table="lines", basket="basket", **layout, **header, min_count=5)
    assert (read["lines"] < 3300) == probed
    rows = f"(SELECT * FROM lines WHERE basket IN (SELECT id FROM orders WHERE status = '{status}')) counted"
    arrays = [items for (items,) in conn.execute(f"SELECT items::text[] FROM {rows}")]
    assert_exact(conn, "m", arrays if "items" in layout else table_baskets(conn, rows), min_count=5)


@pytest.mark.usefixtures("model")
@pytest.mark.parametrize(
    "options", [{"min_support": "9%"}, {"min_support": "4%"}, {"min_confidence": 0.1}, {"max_length": 1}]
)
def test_alter_answers_from_the_stored_counts(darm, conn, monkeypatch, options):
    before = table_baskets(conn)
    fill(conn, ["ab"])
    with monkeypatch.context() as patch:
        patch.setattr(Readers, "run", lambda *_: pytest.fail("the table was read"))
        assert darm.alter("m", **options).run.baskets_read == 0
    assert_exact(conn, "m", before, **{"min_support": "5%"} | options)
    darm.run()
    assert_exact(conn, "m", table_baskets(conn), **{"min_support": "5%"} | options)


@pytest.mark.usefixtures("model")
def test_a_series_of_alters_stays_exact(darm, conn):
    thresholds = {"min_support": "5%"}
    steps = [{"min_support": "0.5%"}, {"max_length": 2}, {"max_length": None}, {"max_consequent": "all"}]
    for seed, options in enumerate([*steps, {"min_support": None, "min_count": 3}, {"decrement": "50%"}]):
        fill(conn, shop(5, seed))
        thresholds |= options
        darm.alter("m", **options)
        darm.run()
        assert_exact(conn, "m", table_baskets(conn), **thresholds)
        assert_stored_invariant(conn, "m", table_baskets(conn))
    assert darm.alter("m", exclude="a", max_basket_size=2).run.mode == "rebuild"
    small = [kept for basket in table_baskets(conn) if len(kept := set(basket) - {"a"}) <= 2]
    assert_exact(conn, "m", small, **thresholds)


def stored_text(conn):
    query = "SELECT oid::regclass::text FROM pg_class WHERE relnamespace = 'darm'::regnamespace AND relkind = 'r'"
    tables = [table for (table,) in conn.execute(query)]
    return "".join(row for table in tables for (row,) in conn.execute(f"SELECT t::text FROM {table} t"))


@pytest.mark.parametrize("copies", [3, 2000], ids=["few", "bulk"])
def test_erasure_reaches_our_copies(darm, conn, copies):
    conn.execute("CREATE TABLE lines (basket text, item text)")
    insert = "INSERT INTO lines SELECT %s || n, unnest(%s::text[]) FROM generate_series(1, %s) n"
    conn.execute(insert, ["kept", ["tea", "milk"], 2 * copies])
    conn.execute(insert, ["private-key", ["tea", "private-item"], copies])
    darm.create("m", **LINES, min_count=2)
    conn.execute(insert, ["later", ["tea"], 1])
    darm.run()
    conn.execute("DELETE FROM lines WHERE basket LIKE 'private%'")
    assert "private-key" in stored_text(conn)
    conn.execute("ANALYZE")
    darm.run()
    assert "private" not in stored_text(conn)
    assert b"private".hex() not in stored_text(conn)
    statistics = conn.execute("SELECT s::text FROM pg_stats s WHERE schemaname = 'darm'").fetchall()
    assert "private" not in str(statistics)


@pytest.mark.usefixtures("model")
def test_stored_state_stays_flat_while_a_window_slides(darm, conn):
    sizes = []
    for step in range(1, 37):
        fill(conn, [[*basket, f"fad{step // 4}"] for basket in shop(40, step)])
        conn.execute("DELETE FROM lines WHERE basket <= %s", [40 * step])
        darm.run()
        query = """SELECT sum(length(data)) + (SELECT count(*) FROM darm.history)
                          + (SELECT sum(length(items)) FROM darm.basket_page) FROM darm.home_page"""
        sizes.append(conn.execute(query).fetchone()[0])
    assert_exact(conn, "m", table_baskets(conn), min_support="5%")
    assert max(sizes[-6:]) < 1.3 * max(sizes[22:28])


@pytest.mark.usefixtures("model")
@pytest.mark.parametrize(
    "damage",
    [
        "UPDATE darm.count_page SET counts[1] = counts[1] + 1",
        "UPDATE darm.itemset_page SET names = array_replace(names, 'a', 'z')",
        "UPDATE darm.model_state SET baskets = baskets + 1",
        "INSERT INTO darm.rule_page VALUES (1, 0, 1, '{65}', '{8449}', '{64}', '{65}')",
    ],
)
def test_verify_finds_damage_and_changes_nothing(darm, conn, damage):
    fill(conn, ["ab"])
    assert darm.verify("m").ok
    conn.execute(damage)
    before = stored_text(conn)
    assert "rebuild" in darm.verify("m").problems[-1]
    assert stored_text(conn) == before


def test_a_failure_on_one_connection_is_reported_as_itself(darm, conn, monkeypatch):
    monkeypatch.setattr("darm_pg.reading.slicing.SLICE_BYTES", 8192)
    fill(conn, shop(3000))
    with pytest.raises(Exception, match="division by zero") as raised:
        darm.create("m", **LINES, where="1 / (basket - 1500) < 5", min_support="5%")
    assert not isinstance(raised.value, psycopg.Error)
