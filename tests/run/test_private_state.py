"""The worker's own state: bounds that last, what it reads and writes, its memory, and segments."""

import random

import pytest

import darm_pg
from darm_pg.results.private import basket_pages
from darm_pg.run import costs
from tests.support.oracle import LINES, assert_exact, assert_stored_invariant, expected, fill, table_baskets


@pytest.fixture(params=["recent", "all"])
def remembering(request, monkeypatch):
    """With "all", small models too remember all their baskets."""
    if request.param == "all":
        monkeypatch.setattr(costs, "_FEWEST_LINES_WORTH_REMEMBERING", 0)
    return request.param


def check(conn, **thresholds):
    assert_exact(conn, "m", table_baskets(conn), **thresholds)
    assert_stored_invariant(conn, "m", table_baskets(conn))


def test_the_example_in_the_docs(darm, conn):
    thresholds = {"min_support": "40%", "decrement": "25%"}
    fill(conn, [["milk"]] * 3 + [["bread", "milk"]] * 8 + [["bread", "jam"]] * 7 + [["milk", "tea"]] * 2)
    built = darm.create("m", **LINES, **thresholds).run
    assert (built.frequent, built.semi_frequent) == (3, 2)
    conn.execute("DELETE FROM lines WHERE basket <= 3")
    (run,) = darm.run(explain=True)
    assert (run.mode, run.explanation.promoted) == ("incremental", [("jam",), ("bread", "jam")])
    fill(conn, [["milk", "tea"]] * 2)
    assert darm.run()[0].mode == "incremental"
    fill(conn, [["milk", "tea"]] * 3)
    (run,) = darm.run()
    assert (run.mode, run.baskets_read, run.baskets) == ("refresh", 7, 22)
    check(conn, **thresholds)


def test_a_different_partner_each_day_wears_out_no_bound(darm, conn):
    partners = [f"p{number}" for number in range(12)]
    fill(conn, [[partner] for partner in partners] * 7 + [["home"]] * 6)
    darm.create("m", **LINES, min_count=4)
    for partner in partners:
        fill(conn, [["home", partner]])
        assert darm.run()[0].mode == "incremental"
    fill(conn, [["home", "p0"]] * 3)
    assert darm.run()[0].mode == "refresh"
    check(conn, min_count=4)


def test_a_deleted_basket_is_forgotten(darm, dsn, conn, remembering):
    fill(conn, ["abc"] * 5)
    darm.create("m", **LINES, min_count=4)
    fill(conn, ["abc", "ac"] * 300)
    darm.run()
    conn.execute("DELETE FROM lines WHERE basket > 6")
    with darm_pg.connect(dsn) as cron:
        assert cron.run()[0].mode != "rebuild"
    assert conn.execute("SELECT sum(length(items)) / 4 FROM darm.basket_page").fetchone() == (
        {"recent": 3, "all": 18}[remembering],
    )
    check(conn, min_count=4)


def test_a_large_model_with_a_low_line_refreshes_without_reading_the_table(darm, dsn, conn):
    conn.execute(
        """CREATE TABLE lines AS SELECT n / 3 AS basket, (n::bigint * n % 5003)::text AS item
           FROM generate_series(1, 110000) n;
           CREATE INDEX ON lines (basket)"""
    )
    darm.create("m", **LINES, min_count=20)
    fill(conn, [["1", "9", "25"]] * 20)
    conn.execute("DELETE FROM lines WHERE basket % 500 = 0")
    with darm_pg.connect(dsn) as cron:
        (run,) = cron.run()
    assert (run.mode, run.baskets_read) == ("refresh", 0)
    assert_exact(conn, "m", table_baskets(conn), min_count=20)


def test_baskets_with_equal_hashes_are_told_apart(darm, conn, monkeypatch):
    monkeypatch.setattr(costs, "_FEWEST_LINES_WORTH_REMEMBERING", 0)
    monkeypatch.setattr(basket_pages, "_hashes", lambda baskets: baskets.sizes.astype("int32"))
    fill(conn, ["ab"] * 300 + ["cd"] * 300)
    darm.create("m", **LINES, min_count=4)
    conn.execute("DELETE FROM lines WHERE basket > 590")
    assert darm.run()[0].mode == "incremental"
    check(conn, min_count=4)


@pytest.mark.usefixtures("remembering")
def test_past_their_budget_the_oldest_baskets_are_dropped(darm, conn, monkeypatch):
    monkeypatch.setattr(costs, "_MOST_REMEMBERED_LINES", 2400)
    rng = random.Random(2)
    fill(conn, [rng.sample("abcdefghij", 3) for _ in range(500)])
    darm.create("m", **LINES, min_support="2%")
    for turn in range(14):
        fill(conn, [[*rng.sample("abcdefghij", 2), f"fad{turn % 9}"] for _ in range(70)])
        conn.execute("DELETE FROM lines WHERE basket %% 41 = %s", [turn])
        assert "escaped" not in darm.run()[0].reason
        check(conn, min_support="2%")
    assert conn.execute("SELECT baskets_start > 0, has_all_baskets FROM darm.model_state").fetchone() == (True, False)


def test_one_basket_writes_only_to_the_pages_of_its_items(darm, conn):
    fill(conn, [[f"{number}a", f"{number}b"] for number in range(1000)] * 2)
    darm.create("m", **LINES, min_count=2)
    pages = "SELECT ctid, xmin::text, length(data) FROM darm.home_page"
    before = set(conn.execute(pages))
    fill(conn, [["7a", "7b"]])
    darm.run()
    after = set(conn.execute(pages))
    assert len(before) > 10
    assert before < after
    assert sum(size for *_, size in after - before) < 40
    check(conn, min_count=2)


@pytest.mark.usefixtures("remembering")
def test_clients_that_take_turns_or_fail_use_no_stale_memory(darm, dsn, conn):
    rng = random.Random(0)
    fill(conn, [rng.sample("abcdefgh", 3) for _ in range(100)])
    darm.create("m", **LINES, min_support="6%")
    with darm_pg.connect(dsn) as other:
        for turn in range(24):
            fill(conn, [[*rng.sample("abcdefgh", 2), f"fad{turn // 3}"] for _ in range(4)])
            conn.execute("DELETE FROM lines WHERE basket %% 29 = %s", [turn])
            if turn % 6 == 5:
                # The run fails at its very last statement.
                conn.execute("ALTER TABLE darm.run ADD CONSTRAINT stop CHECK (false) NOT VALID")
                with pytest.raises(darm_pg.DarmError):
                    darm.run()
                conn.execute("ALTER TABLE darm.run DROP CONSTRAINT stop")
            rng.choice([darm, darm, other]).run()
            check(conn, min_support="6%")


@pytest.mark.parametrize("miner", ["eclat", "binary-search"])
@pytest.mark.usefixtures("remembering")
def test_each_segment_has_its_own_lines(darm, conn, miner):
    rng = random.Random(1)
    conn.execute("CREATE TABLE lines (basket integer, item text, store text); CREATE INDEX ON lines (item)")

    def sell(store, count, *also):
        fill(conn, [[*rng.sample("abcdef", rng.randint(1, 3)), *also] for _ in range(count)])
        conn.execute("UPDATE lines SET store = %s WHERE store IS NULL", [store])

    sell("large", 300)
    sell("small", 30)
    darm.create("m", **LINES, segment="store", min_support="8%", miner=miner)
    modes = set()
    for turn in range(12):
        sell(rng.choice(["large", "small", "new"]), 6, f"fad{turn // 4}")
        conn.execute("DELETE FROM lines WHERE basket %% 17 = %s OR store = 'small' AND %s", [turn, turn == 7])
        (run,) = darm.run(explain=True)
        assert "escaped" not in run.reason
        modes.add(run.mode)
        for store in ("large", "small", "new"):
            baskets = table_baskets(conn, f"(SELECT * FROM lines WHERE store = '{store}') own")
            query = "SELECT items, count FROM darm.frequent_itemsets WHERE segment = %s"
            found = {tuple(items): count for items, count in conn.execute(query, [store])}
            assert found == expected(baskets, min_support="8%")[0]
            assert_stored_invariant(conn, "m", baskets, store)
    assert modes >= {"incremental", "refresh"}


def test_an_alter_leaves_the_history_where_it_was(darm, conn):
    fill(conn, ["ab", "ab", "c"])
    darm.create("m", **LINES, min_count=2)
    fill(conn, ["cd", "cd"])
    darm.run()
    history = "SELECT antecedent, consequent, runs_ago FROM darm.rule_changes ORDER BY 1, 2"
    before = conn.execute(history).fetchall()
    for options in ({"max_itemsets": 1000}, {"decrement": "1%"}, {"max_length": 5}, {"max_length": None}):
        darm.alter("m", **options)
        assert conn.execute(history).fetchall() == before != []


def test_a_new_process_finds_many_items_at_once(darm, dsn, conn):
    fill(conn, [[f"ä{number}", f"b{number % 700}"] for number in range(1400)])
    darm.create("m", **LINES, min_count=2)
    fill(conn, [[f"ä{number}", f"b{number % 700}"] for number in range(400, 1500)])
    with darm_pg.connect(dsn) as cron:
        assert cron.run()[0].mode != "rebuild"
    assert_exact(conn, "m", table_baskets(conn), min_count=2)


def test_a_refresh_that_scans_a_large_table_names_the_index(darm, conn):
    conn.execute(
        """CREATE TABLE lines AS SELECT n / 2 AS basket, (n % 7)::text AS item FROM generate_series(1, 110000) n;
           CREATE INDEX ON lines (basket)"""
    )
    darm.create("m", **LINES, min_count=300)
    fill(conn, [["1", "new"]] * 300)
    reason, statement = darm.run()[0].reason.split(": ")
    assert reason.endswith("counted in the table. This index would spare it a scan")
    conn.execute(statement)
    fill(conn, [["1", "newer"]] * 300)
    assert darm.run()[0].reason.endswith("counted in the table")


def test_a_model_that_keeps_refreshing_comes_to_remember_its_baskets(darm, conn, monkeypatch):
    monkeypatch.setattr(costs, "_FEWEST_LINES_WORTH_REMEMBERING", 0)
    monkeypatch.setattr(costs, "_FIXED_COST", 100_000)
    fill(conn, ["ab", "bc"] * 2000)
    darm.create("m", **LINES, min_count=400)
    runs = []
    for turn in range(40):
        fill(conn, [["a", f"fad{turn}"]] * 400)
        runs += darm.run()
        if runs[-1].mode == "refresh" and not runs[-1].baskets_read:
            break
    assert [run.mode for run in runs[-3:]] == ["refresh", "rebuild", "refresh"]
    assert (runs[-3].baskets_read, runs[-1].baskets_read) == (400, 0)
    assert_exact(conn, "m", table_baskets(conn), min_count=400)


def test_a_line_that_moves_by_itself_leaves_the_values_alone(darm, conn):
    conn.execute("""CREATE TABLE lines AS SELECT n AS basket, 'a' AS item, 2 AS price FROM generate_series(1, 10) n""")
    darm.create("m", **LINES, value="price", min_support="50%")
    conn.execute("INSERT INTO lines (basket) SELECT generate_series(11, 14)")
    assert darm.run()[0].mode == "incremental"
    assert conn.execute("SELECT item, value FROM darm.items").fetchall() == [("a", 20)]
