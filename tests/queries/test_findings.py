"""compare and --spread, against counts made straight from the rows."""

import json
import random
from itertools import product

import pytest
from click.testing import CliRunner
from scipy.stats import hypergeom

import darm_pg
from darm_pg import DarmError, UsageError
from darm_pg.cli import cli
from tests.support.accounts import accounts

TABLES = """
    CREATE TABLE orders (id integer PRIMARY KEY, customer text, store integer, day date);
    CREATE TABLE lines (order_id integer, item text, coupon integer);
    CREATE VIEW sales AS SELECT * FROM lines JOIN orders ON id = order_id"""
LINES = {"basket": "order_id", "item": "item"}
HEADER = {"table": "lines", **LINES, "header": "orders", "header_key": "id"}
SOURCES = {
    "header": HEADER,
    "view": {"table": "sales", **LINES},
    "table": {"table": "flat", **LINES},
    "arrays": {"table": "carts", "items": "items"},
}
THRESHOLDS = {"min_count": 8, "min_confidence": 0.3}
HALVES = {"where": "day < '2026-01-11'", "against": "day >= '2026-01-11'"}


@pytest.fixture
def shop(conn):
    """In the second half, a brings b far more often."""
    chance = random.Random(0)
    conn.execute(TABLES)
    with conn.cursor().copy("COPY orders FROM STDIN") as orders:
        for key in range(400):
            customer = chance.choice([None, *"pqrstuvwxyz"])
            orders.write_row((key, customer, key % 3, f"2026-01-{1 + key // 20:02}"))
    with conn.cursor().copy("COPY lines FROM STDIN") as lines:
        for key in range(400):
            items = [item for item in "aacdef" if chance.random() < 0.3] or ["g"]
            items += ["b"] * (chance.random() < (0.9 if key >= 200 and "a" in items else 0.2))
            for item in items:
                lines.write_row((key, item, chance.choice([None, None, key % 7, key % 50])))
    conn.execute(
        """CREATE TABLE flat AS TABLE sales;
           CREATE TABLE carts AS SELECT array_agg(item) AS items, customer, store, day
               FROM sales GROUP BY 2, 3, 4, id"""
    )


def baskets_where(conn, condition="true", column="customer"):
    query = f"""SELECT array_agg(item), array_remove(array_agg({column}), NULL) FROM sales
                GROUP BY id HAVING bool_or({condition})"""
    return [(set(items), set(values)) for items, values in conn.execute(query)]


def count(baskets, items):
    return sum(set(items) <= basket for basket, _ in baskets)


def spread(baskets, items):
    return len(set().union(*(values for basket, values in baskets if set(items) <= basket)))


def assert_compared(rows, groups, unit=count):
    assert rows
    for row in rows:
        tails = []
        for given, shares in (([], "support"), (row.antecedent, "confidence")):
            whole = row.antecedent + row.consequent
            assert [row.count, row.against_count] == [count(group, whole) for group in groups]
            exact = [count(g, whole) / count(g, given) if count(g, given) else None for g in groups]
            assert [getattr(row, shares), getattr(row, f"against_{shares}")] == exact
            tries, hits = ([unit(group, items) for group in groups] for items in (given, whole))
            tails += [
                hypergeom.sf(z - 1, sum(tries), sum(hits), x) if any(tries) else 1
                for x, z in zip(tries, hits, strict=True)
            ]
        assert row.p_adjusted == pytest.approx(min(1, 4 * len(rows) * min(tails)))
    assert [row.p_adjusted for row in rows] == sorted(row.p_adjusted for row in rows)


@pytest.mark.parametrize("layout", SOURCES)
def test_both_equal_a_recount_in_every_layout(darm, conn, shop, layout):
    darm.create("m", **SOURCES[layout], **THRESHOLDS, max_consequent=2)
    everything = baskets_where(conn)
    rules = darm.rules("m", spread="customer")
    assert [rule.spread for rule in rules] == [spread(everything, r.antecedent + r.consequent) for r in rules]
    assert len({rule.spread for rule in rules}) > 3

    rows = darm.compare("m", **HALVES)
    assert sorted((r.antecedent, r.consequent) for r in rows) == sorted((r.antecedent, r.consequent) for r in rules)
    assert_compared(rows, [baskets_where(conn, condition) for condition in HALVES.values()])
    assert min(row.count for row in rows) < THRESHOLDS["min_count"]
    assert (rows[0].antecedent, rows[0].consequent, rows[0].differs_in) == (["a"], ["b"], "confidence")
    clear = darm.compare("m", **HALVES, significant=True)
    assert clear == [row for row in rows if row.p_adjusted <= 0.05] == [row for row in rows if row.differs_in]
    assert f"200 baskets against 200 baskets: {len(clear)} of {len(rows)} rules differ" in clear.notes[0]


def test_a_column_of_the_lines_speaks_for_the_whole_basket(darm, conn, shop):
    darm.create("m", **HEADER, **THRESHOLDS)
    baskets, pairs = baskets_where(conn, column="coupon"), darm.pairs("m", spread="coupon")
    assert [pair.spread for pair in pairs] == [spread(baskets, [pair.item_a, pair.item_b]) for pair in pairs] != []
    rows = darm.compare("m", where="coupon < 3", against="coupon >= 3", spread="coupon")
    groups = [baskets_where(conn, condition, "coupon") for condition in ("coupon < 3", "coupon >= 3")]
    assert_compared(rows, groups, spread)
    for row in rows:
        assert [row.spread, row.against_spread] == [spread(group, row.antecedent + row.consequent) for group in groups]
    assert "baskets in common" in rows.notes[1]


def test_spread_filters_sorts_and_limits_like_any_measure(darm, shop):
    darm.create("m", **HEADER, **THRESHOLDS)
    rules = darm.rules("m", spread="customer")
    assert darm.rules("m", spread="customer", limit=3) == rules[:3]
    narrow = [rule for rule in rules if rule.spread < 8]
    assert darm.rules("m", spread="customer", having="spread < 8", limit=4) == narrow[:4] != rules[:4]
    assert darm.rules("m", spread="customer", sort="spread:asc", limit=5) == sorted(rules, key=lambda r: r.spread)[:5]
    simple = darm.rules("m", spread="customer", having="spread > 8", non_redundant=True, then_item="b", limit=2)
    assert (
        [r.spread for r in simple]
        == [r.spread for r in darm.rules("m", spread="customer", non_redundant=True, then_item="b") if r.spread > 8][:2]
        != []
    )
    assert "passes 'spread > 11'" in darm.rules("m", spread="customer", having="spread > 11").notes[0]
    assert len(darm.compare("m", **HALVES, spread="customer", having="spread < 8")) == len(narrow)
    assert "spread" not in darm.rules("m", measures="all").columns
    for options in ({"having": "spread > 1"}, {"sort": "spread"}, {"measures": "spread"}, {"live": True}):
        with pytest.raises(UsageError, match="--spread"):
            darm.rules("m", **options)


def test_each_segment_s_rules_are_counted_in_its_own_baskets(darm, conn, shop):
    darm.create("m", **HEADER, segment="store", min_count=5, min_confidence=0.3)
    stores = {str(store): baskets_where(conn, f"store = {store}") for store in range(3)}
    rules = darm.rules("m", spread="customer")
    assert {rule.segment for rule in rules} == stores.keys()
    assert [r.spread for r in rules] == [spread(stores[r.segment], r.antecedent + r.consequent) for r in rules]
    rows = darm.compare("m", **HALVES, segment=1)
    assert_compared(rows, [baskets_where(conn, f"store = 1 AND {half}") for half in HALVES.values()])
    own = {(r.antecedent[0], r.consequent[0]): r.count for r in rows if len(r.antecedent) == 1}
    everywhere = darm.compare("m", **HALVES, max_size=2)
    assert own == {(r.antecedent[0], r.consequent[0]): r.count for r in everywhere if r.segment == "1"}
    assert "without --segment" in darm.compare("m", where="store = 0", against="store = 1").notes[-1]


def test_they_keep_to_the_model_s_baskets_and_to_the_window_of_its_last_run(darm, conn, shop):
    narrowing = {"header_where": "store < 2", "exclude": "c", "max_basket_size": 3, "window": "10 days", "time": "day"}
    darm.create("m", **HEADER, **narrowing, min_count=4, min_confidence=0.2, now="2026-01-15")
    counted = "store < 2 AND day BETWEEN '2026-01-05' AND '2026-01-15'"
    groups = [baskets_where(conn, f"{counted} AND {half}") for half in HALVES.values()]
    assert_compared(darm.compare("m", **HALVES), [[b for b in group if len(b[0] - {"c"}) <= 3] for group in groups])


@pytest.mark.parametrize("layout", ["header", "view"])
def test_changes_since_the_last_run_are_undone_or_else_refused(darm, conn, shop, layout):
    darm.create("m", **SOURCES[layout], **THRESHOLDS)
    before = darm.compare("m", **HALVES), darm.rules("m", spread="customer")
    conn.execute(
        """INSERT INTO orders VALUES (1000, 'new', 0, '2026-01-01');
           INSERT INTO lines SELECT 1000, unnest('{a,b,c,d,e,f}'::text[]); DELETE FROM lines WHERE order_id < 30"""
    )
    assert (darm.compare("m", **HALVES), darm.rules("m", spread="customer")) == before
    assert_compared(darm.compare("m", **HALVES, live=True), [baskets_where(conn, half) for half in HALVES.values()])
    conn.execute("DELETE FROM orders WHERE id = 300")
    with pytest.raises(DarmError, match=r"customer is not logged.*--live"):
        darm.rules("m", spread="customer")
    darm.run()
    conn.execute("TRUNCATE lines")
    with pytest.raises(DarmError, match="--live"):
        darm.compare("m", **HALVES)


def test_they_read_the_source_with_the_caller_s_rights(dsn, darm, conn, shop):
    darm.create("m", **SOURCES["view"], **THRESHOLDS)
    expected = darm.compare("m", **HALVES)
    with accounts(dsn) as create:
        account = create("analyst")
        darm.grant(account.name, "analyst")
        with darm_pg.connect(account.dsn) as analyst:
            with pytest.raises(DarmError, match="with your own rights"):
                analyst.rules("m", spread="customer")
            conn.execute(f"GRANT SELECT ON sales TO {account.quoted}")
            assert analyst.compare("m", **HALVES) == expected
            conn.execute("DELETE FROM lines WHERE order_id = 1")
            with pytest.raises(DarmError, match=r"only a worker may read.*--live"):
                analyst.compare("m", **HALVES)
            groups = [baskets_where(conn, half) for half in HALVES.values()]
            assert_compared(analyst.compare("m", **HALVES, live=True), groups)

            darm.create("n", **SOURCES["table"], **THRESHOLDS)
            conn.execute(f"GRANT SELECT ON flat TO {account.quoted}; ALTER TABLE flat ENABLE ROW LEVEL SECURITY")
            with pytest.raises(DarmError, match="row-level security"):
                analyst.rules("n", spread="customer")


def test_items_and_values_are_equal_when_their_types_say_so(darm, conn):
    conn.execute("CREATE EXTENSION citext; CREATE TABLE lines (order_id numeric, item citext, customer citext)")
    rows = [
        (f"{key}.{'0' * len(item)}", item, customer)
        for key, customer in enumerate("aAbBc")
        for item in ("x", "", "Tea" if key % 2 else "TEA")
    ]
    conn.cursor().executemany("INSERT INTO lines VALUES (%s, %s, %s)", rows)
    darm.create("m", table="lines", **LINES, min_count=2)
    assert [(pair.count, pair.spread) for pair in darm.pairs("m", spread="customer")] == [(5, 3)] * 3
    rows = darm.compare("m", where="customer = 'A'", against="customer <> 'A'")
    assert {(row.count, row.against_count) for row in rows} == {(2, 3)}


def test_random_splits_seldom_differ_even_by_customer(darm, conn):
    chance = random.Random(1)
    habits = [chance.sample("abcdefgh", 3) for _ in range(30)]
    conn.execute("CREATE TABLE lines (order_id integer, item text, customer integer)")
    with conn.cursor().copy("COPY lines FROM STDIN") as lines:
        for key, item in product(range(900), "abcdefgh"):
            if chance.random() < (0.9 if item in habits[key % 30] else 0.1):
                lines.write_row((key, item, key % 30))
    darm.create("m", table="lines", **LINES, min_count=20, min_confidence=0.3, max_length=2)

    def alarms(column, **options):
        halves = (f"hashint4extended({column}, {seed}) & 1 = " for seed in range(20))
        return sum(bool(darm.compare("m", where=f"{h}0", against=f"{h}1", significant=True, **options)) for h in halves)

    # At a rate of 5%, more than 3 alarms in 20 would have a chance of 2%.
    assert alarms("order_id") <= 3
    assert alarms("customer", spread="customer") <= 3 < 10 < alarms("customer")


def test_bad_requests_are_refused_and_change_nothing(darm, conn, shop):
    darm.create("m", **HEADER, **THRESHOLDS)
    conn.execute("CREATE FUNCTION wipe() RETURNS boolean LANGUAGE sql AS 'DELETE FROM flat RETURNING true'")
    conn.execute("ALTER TABLE orders ADD note json")
    for where, message in [
        ("missing = 1", "is not a condition"),
        ("store", "is not a condition"),
        ("true); DELETE FROM flat; SELECT (1", "is not a condition"),
        ("wipe()", "must change nothing"),
        ("1 / (store - 1) = 1", "division by zero"),
    ]:
        with pytest.raises(DarmError, match=message):
            darm.compare("m", where=where, against="true")
    assert conn.execute("SELECT EXISTS (TABLE flat)").fetchone() == (True,)
    for column, message in [("missing", "missing"), ("note", "cannot be compared")]:
        with pytest.raises(UsageError, match=message):
            darm.rules("m", spread=column)
    rows = darm.compare("m", where="customer LIKE 'nobody%'", against="true")
    assert {(row.count, row.support, row.confidence, row.p_adjusted) for row in rows} == {(0, None, None, 1)}
    assert darm.compare("m", **HALVES, item="missing") == darm.rules("m", spread="customer", item="missing") == []


def test_the_commands(dsn, darm, conn, shop):
    def run(*arguments):
        result = CliRunner().invoke(cli, ["--dsn", dsn, *arguments])
        assert result.exit_code == 0, result.output
        return result

    conn.execute("CREATE TABLE names AS SELECT 'a' AS id, 'tea' AS name")
    darm.create("m", **HEADER, **THRESHOLDS, labels="names", label_key="id", label="name")
    halves = ["--where", HALVES["where"], "--against", HALVES["against"]]
    result = run("compare", "m", *halves, "--limit", "1", "--format", "json")
    assert (json.loads(result.stdout)["antecedent"], "rules differ" in result.stderr) == (["tea"], True)
    assert "against_confidence" in run("compare", "m", *halves, "--then", "b").stdout
    for command, rows in (("rules", darm.rules), ("pairs", darm.pairs)):
        lines = run(command, "m", "--spread", "customer", "--sort", "spread", "--format", "json").stdout.splitlines()
        assert [json.loads(line)["spread"] for line in lines] == [
            r.spread for r in rows("m", spread="customer", sort="spread")
        ]
    assert darm.compare("m", **HALVES).to_polars().height == len(darm.rules("m"))
