"""Builds on a Dask scheduler with two worker processes on loopback."""

import json
import os
import subprocess
import sys
import threading
import time
from contextlib import contextmanager

import distributed
import psycopg
import pytest

import darm_pg
from darm_pg import DarmError
from darm_pg.reading import cluster, dataset, slicing
from tests.reading.test_memory_budget import CUSTOMERS, fill_scattered
from tests.support.oracle import (
    LINES,
    assert_exact,
    assert_segments_exact,
    assert_stored_invariant,
    fill,
    itemsets,
    table_baskets,
)
from tests.support.schemas import recount


class Cluster:
    def __init__(self, dsn, folder):
        self._dsn, self._folder, self.processes = dsn, folder, []

    def __enter__(self):
        address_file = self._folder / "scheduler.json"
        self.scheduler = self._start("scheduler", "--port=0", "--dashboard-address=127.0.0.1:0", "--no-dashboard")
        options = ("--no-nanny", "--no-dashboard", "--nthreads=1", "--dashboard-address=127.0.0.1:0")
        self.workers = [self._start("worker", *options) for _ in range(2)]
        deadline = time.monotonic() + 60
        while not (address_file.exists() and address_file.read_text().endswith("}")):
            assert time.monotonic() < deadline
            time.sleep(0.1)
        self.address = json.loads(address_file.read_text())["address"]
        with distributed.Client(self.address, set_as_default=False) as client:
            client.wait_for_workers(2, timeout=60)
        return self

    def __exit__(self, *exception):
        for process in self.processes:
            process.kill()
            process.wait()

    def _start(self, program, *options):
        command = [sys.executable, "-m", f"distributed.cli.dask_{program}", "--host=127.0.0.1", *options]
        command.append(f"--scheduler-file={self._folder / 'scheduler.json'}")
        environment = os.environ | {"DARM_DSN": self._dsn, "DASK_TEMPORARY_DIRECTORY": str(self._folder)}
        self.processes.append(subprocess.Popen(command, env=environment, stderr=subprocess.DEVNULL))
        return self.processes[-1]


@pytest.fixture
def dask(dsn, conn, tmp_path, monkeypatch):
    monkeypatch.setattr(slicing, "SLICE_BYTES", 32768)
    fill_scattered(conn)
    with Cluster(dsn, tmp_path) as started:
        yield started


@contextmanager
def writing(dsn):
    stop = threading.Event()

    def write():
        with psycopg.connect(dsn, autocommit=True) as conn:
            for basket in range(1, 2000):
                conn.execute(
                    "UPDATE lines SET basket = -basket, item = 'item' || ascii(md5(item)) %% 25 WHERE basket = %s",
                    [basket],
                )
                if stop.wait(0.01):
                    return

    writer = threading.Thread(target=write)
    writer.start()
    try:
        yield
    finally:
        stop.set()
        writer.join()


def when_mining_starts(monkeypatch, action):
    mine = dataset.Dataset.mine
    monkeypatch.setattr(dataset.Dataset, "mine", lambda *arguments: (action(), mine(*arguments))[1])


def test_a_build_under_writes_survives_the_loss_of_a_worker(dask, dsn, conn, darm, monkeypatch):
    with darm_pg.connect(dsn, cluster=dask.address) as clustered:
        for trouble in (False, True):
            if trouble:
                # By now it holds half of the baskets, which must be read again as they were.
                when_mining_starts(monkeypatch, dask.workers[0].kill)
            with writing(dsn):
                clustered.rebuild("m") if trouble else clustered.create("m", **LINES, min_count=8)
            conn.execute("UPDATE lines SET basket = -basket WHERE basket < 0")
            assert darm.verify("m").problems == []
            assert "escaped" not in darm.run()[0].reason
            assert_exact(conn, "m", table_baskets(conn), min_count=8)
            assert_stored_invariant(conn, "m", table_baskets(conn))


def test_rows_that_are_read_again_in_another_order_keep_their_items(dask, dsn, conn, monkeypatch):
    conn.execute(
        """ALTER TABLE lines ADD day date; UPDATE lines SET day = current_date - abs(hashtext(ctid::text)) % 300;
           CREATE TABLE shuffled AS SELECT * FROM lines ORDER BY md5(ctid::text);
           CREATE INDEX ON shuffled (day); ANALYZE"""
    )

    def change_the_plan_and_lose_a_worker():
        for scan in ("seqscan", "tidscan", "bitmapscan"):
            conn.execute(f"ALTER DATABASE {conn.info.dbname} SET enable_{scan} = off")
        dask.workers[0].kill()

    when_mining_starts(monkeypatch, change_the_plan_and_lose_a_worker)
    with darm_pg.connect(dsn, cluster=dask.address) as clustered:
        clustered.create("m", **LINES | {"table": "shuffled"}, window="2 years", time="day", min_count=8)
    assert_exact(conn, "m", table_baskets(conn), min_count=8)


def test_a_view_with_segments_and_values_survives_the_loss_of_a_worker(dask, dsn, conn, darm, monkeypatch):
    conn.execute(f"{CUSTOMERS}; CREATE VIEW priced AS SELECT *, basket % 3 AS store, basket / 8.0 AS price FROM sales")
    when_mining_starts(monkeypatch, dask.workers[0].kill)
    with darm_pg.connect(dsn, cluster=dask.address) as clustered:
        clustered.create("m", **LINES | {"table": "priced"}, segment="store", value="price", min_count=8)
    segments, values = recount(conn.execute("SELECT store::text, basket, item, price FROM priced"))
    assert_segments_exact(conn, "m", segments, values, min_count=8)


def test_losing_the_scheduler_keeps_the_last_result(dask, dsn, conn, darm, monkeypatch):
    darm.create("m", **LINES, min_count=8)
    before = itemsets(conn, "m")
    conn.execute("DELETE FROM lines WHERE basket <= 100")
    with monkeypatch.context() as patch, darm_pg.connect(dsn, cluster=dask.address) as clustered:
        patch.setattr(cluster, "_PATIENCE_SECONDS", 3)
        when_mining_starts(patch, dask.scheduler.kill)
        with pytest.raises(DarmError, match=r"(?s)The Dask cluster at .* failed.*last good result"):
            clustered.rebuild("m")
    assert itemsets(conn, "m") == before
    assert darm.run()[0].deleted == 100
    assert_exact(conn, "m", table_baskets(conn), min_count=8)


def test_an_empty_table_a_failing_filter_and_another_database(dask, dsn, conn, empty_dsn):
    conn.execute("CREATE TABLE few (LIKE lines)")
    with darm_pg.connect(dsn, cluster=dask.address) as clustered:
        assert (
            clustered.create("m", **LINES | {"table": "few"}, where="item::integer > 0", min_count=1).run.baskets == 0
        )
        conn.execute("INSERT INTO few VALUES (1, 'private')")
        with pytest.raises(DarmError, match="private"):
            clustered.rebuild("m")
        assert "private" not in clustered.status()[0].last_error
    with darm_pg.connect(empty_dsn, cluster=dask.address) as elsewhere:
        with psycopg.connect(empty_dsn) as other:
            fill(other, ["ab"])
        with pytest.raises(DarmError, match="same server and database"):
            elsewhere.create("m", **LINES, min_count=1)
