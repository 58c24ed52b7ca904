"""Builds that spill to disk and mine in groups give what an unlimited one does."""

import os
import random
import tempfile
import tracemalloc

import pytest

import darm_pg
from darm_pg import DarmError, UsageError, budget
from darm_pg.native import threads
from darm_pg.reading import engine, slicing, tasks
from darm_pg.run import costs
from tests.support.oracle import LINES, assert_exact, assert_stored_invariant, fill, table_baskets

ITEMS = [f"item{n}" for n in range(25)]
# Neither the basket nor the item is in the lines, and the customers' orders lie far apart.
CUSTOMERS = """
    CREATE TABLE orders AS SELECT DISTINCT basket AS id, basket % 2900 AS customer FROM lines;
    CREATE TABLE products AS SELECT DISTINCT item AS id, upper(item) AS name FROM lines;
    CREATE VIEW sales AS
    SELECT customer AS basket, name AS item FROM lines JOIN orders o ON o.id = basket JOIN products p ON p.id = item"""
LAYOUTS = {
    "lines": ("", LINES),
    "spellings": ("ALTER TABLE lines ALTER basket TYPE numeric USING round(basket::numeric, length(item) - 4)", LINES),
    "a key without a hash": ("ALTER TABLE lines ALTER basket TYPE money", LINES),
    "header": (
        "CREATE TABLE orders AS SELECT DISTINCT basket AS id FROM lines",
        LINES | {"header": "orders", "header_key": "id"},
    ),
    "arrays": (
        "CREATE TABLE carts AS SELECT basket, array_agg(item) AS items FROM lines GROUP BY basket",
        {"table": "carts", "items": "items"},
    ),
}


def fill_scattered(conn, size=3000):
    """Each basket's lines lie all over the table, so no slice holds a whole one."""
    rng = random.Random(0)
    fill(conn, [rng.sample(ITEMS, rng.randint(1, 6)) for _ in range(size)], "sorted")
    conn.execute("CREATE TABLE lines AS SELECT * FROM sorted ORDER BY item, md5(basket::text)")


@pytest.fixture
def cramped(monkeypatch, tmp_path):
    """A budget of a few pages. It gives the spill files opened and the groups mined."""
    spills, groups = [], []
    monkeypatch.setattr(slicing, "SLICE_BYTES", 8192)
    monkeypatch.setattr(engine, "working_bytes", lambda memory: 120_000)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    open_file, mine = tempfile.TemporaryFile, tasks.mine
    monkeypatch.setattr(tempfile, "TemporaryFile", lambda: spills.append(open_file()) or spills[-1])
    monkeypatch.setattr(tasks, "mine", lambda *arguments: groups.append(arguments[1]) or mine(*arguments))
    return spills, groups


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_cramped_build_is_exact(darm, conn, cramped, tmp_path, layout):
    (spills, groups), (setup, source) = cramped, LAYOUTS[layout]
    fill_scattered(conn)
    conn.execute(setup)
    darm.create("m", **source, min_count=8)
    assert len(groups) > 2
    assert [file.closed for file in spills] == [True]
    assert os.listdir(tmp_path) == []
    assert_exact(conn, "m", table_baskets(conn), min_count=8)
    assert_stored_invariant(conn, "m", table_baskets(conn))
    conn.execute(f"DELETE FROM {source['table']} WHERE basket::numeric % 2 = 0")
    assert darm.verify("m").problems == []


def test_a_cramped_build_of_a_view_is_exact(darm, conn, cramped):
    fill_scattered(conn)
    conn.execute(CUSTOMERS)
    darm.create("m", **LINES | {"table": "sales"}, min_count=8)
    assert len(cramped[0]) == 1
    assert_exact(conn, "m", table_baskets(conn, "sales"), min_count=8)


def test_compressed_rows_are_read_in_slices_of_their_real_size(darm, conn):
    conn.execute(
        """CREATE TABLE carts AS SELECT ARRAY(SELECT 'https://shop.example/' || repeat('page/', 400) || (n + k) % 9
                                              FROM generate_series(1, 3) k, generate_series(1, 10)) AS urls
           FROM generate_series(1, 1500) n"""
    )
    darm.create("m", table="carts", items="urls", min_count=1)
    tracemalloc.start()
    try:
        assert darm.rebuild("m").baskets == 1500
        assert tracemalloc.get_traced_memory()[1] < 90 * 10**6  # What the rows take.
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("layout", [LINES, {"table": "lines", "items": "items"}], ids=["lines", "arrays"])
def test_an_item_s_size_is_limited(darm, conn, layout):
    conn.execute("CREATE TABLE lines (basket integer, item text, items text[])")
    insert = "INSERT INTO lines SELECT 1, item, ARRAY[item] FROM repeat('x', %s) item"
    conn.execute(insert, [65_536])
    darm.create("m", **layout, min_count=1)
    conn.execute(insert, [65_537])
    with pytest.raises(DarmError, match="longer than 65,536 bytes"):
        darm.run()
    conn.execute("DELETE FROM lines WHERE length(item) > 65536")
    darm.run()
    assert_exact(conn, "m", [["x" * 65_536]], min_count=1)


def test_a_failure_leaves_no_spill_file(darm, conn, cramped, tmp_path):
    fill_scattered(conn)
    with pytest.raises(darm_pg.TooManyItemsets):
        darm.create("m", **LINES, min_count=1, max_itemsets=500)
    assert [file.closed for file in cramped[0]] == [True]
    assert os.listdir(tmp_path) == []


@pytest.mark.usefixtures("cramped")
def test_nowhere_to_spill_is_explained(darm, conn, monkeypatch, tmp_path):
    fill_scattered(conn)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "missing"))
    with pytest.raises(DarmError, match="TMPDIR"):
        darm.create("m", **LINES, min_count=8)


@pytest.mark.usefixtures("cramped")
def test_an_item_too_common_for_the_budget_is_refused(darm, conn):
    fill(conn, ["abc"] * 5000)
    with pytest.raises(DarmError, match=r"Give --memory \d+MB"):
        darm.create("m", **LINES, min_count=8)


def test_a_backlog_too_large_for_the_budget_is_rebuilt(darm, conn, monkeypatch):
    fill_scattered(conn)
    darm.create("m", **LINES, min_count=8)
    monkeypatch.setattr(costs, "working_bytes", lambda memory: 50_000)
    conn.execute("DELETE FROM lines WHERE basket <= 500")
    (run,) = darm.run()
    assert (run.mode, run.reason) == ("rebuild", "the changes are too large for memory")
    assert_exact(conn, "m", table_baskets(conn), min_count=8)


def test_sizes():
    assert [budget.parse_size(size) for size in ("1GB", "1.5 gib", 300_000_000)] == [10**9, 3 << 29, 300_000_000]
    for size in ("1MB", "lots", "-1GB", ""):
        with pytest.raises(UsageError, match="256MB"):
            budget.parse_size(size)


def test_the_default_respects_a_container_s_limit(monkeypatch, tmp_path):
    monkeypatch.setattr(budget, "_CGROUPS", tmp_path)
    (tmp_path / "memory.max").write_text("max\n")
    assert budget.default_budget() > 600 * 10**6
    (tmp_path / "memory.max").write_text("800000000\n")
    assert budget.default_budget() == 600 * 10**6


@pytest.mark.parametrize(
    ("files", "cores"),
    [
        ({"cpu.max": "max 100000"}, 96),
        ({"cpu.max": "250000 100000"}, 3),
        ({"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, 96),
        ({"cpu/cpu.cfs_quota_us": "50000", "cpu/cpu.cfs_period_us": "100000"}, 1),
    ],
)
def test_threads_respect_a_container_s_cpu_quota(monkeypatch, tmp_path, files, cores):
    (tmp_path / "cpu").mkdir()
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(budget, "_CGROUPS", tmp_path)
    monkeypatch.setattr(threads, "cpu_quota", budget.cpu_quota.__wrapped__)
    monkeypatch.setattr(os, "sched_getaffinity", lambda process: range(96), raising=False)
    assert threads.core_count() == cores
    assert sum(threads.in_parallel(lambda task: threads.core_count(), range(cores))) == cores
