"""What capture costs the application's writes, and what a run costs when nothing has changed.

Each figure is the median ratio over many pairs of measurements taken back to back, in alternating
order, so that a machine's changes of pace cancel.
"""

from __future__ import annotations

import itertools
import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from statistics import median

import psycopg

import darm_pg
from darm_pg.db.connection import Connection, scalar
from darm_pg.demo.server import PrivateServer

BASKETS, BASKET_SIZE = 150_000, 10
WRITES_PER_SAMPLE = 50
BULK_BASKETS, BULK_SAMPLES = 10_000, 11

SINGLE_ROW = {
    "INSERT": ("INSERT INTO {} VALUES (%s, 1, 1)", 1.25),
    "UPDATE of the item": ("UPDATE {} SET item = 2 WHERE basket = %s AND item = 1", 1.25),
    "UPDATE of another column": ("UPDATE {} SET quantity = 2 WHERE basket = %s AND item = 2", 1.25),
    "DELETE": ("DELETE FROM {} WHERE basket = %s AND item = 2", 1.5),
}


def compare(bare: Callable[[], object], ours: Callable[[], object], samples: int) -> tuple[float, float]:
    """The median seconds of `bare`, and the median ratio of `ours` to it."""
    seconds: dict[object, list[float]] = {bare: [], ours: []}
    for sample in range(samples):
        for action in (bare, ours) if sample % 2 else (ours, bare):
            started = time.perf_counter()
            action()
            seconds[action].append(time.perf_counter() - started)
    return median(seconds[bare]), median(b / a for a, b in zip(seconds[bare], seconds[ours], strict=True))


def make_table(conn: Connection, table: str) -> None:
    conn.execute(
        f"""CREATE TABLE {table} (basket bigint, item integer, quantity integer) WITH (autovacuum_enabled = off);
            INSERT INTO {table} SELECT basket, (basket % 997) + line * 1000, 1
            FROM generate_series(1, {BASKETS}) basket, generate_series(1, {BASKET_SIZE}) line ORDER BY 1;
            ALTER TABLE {table} ADD PRIMARY KEY (basket, item)"""
    )
    conn.execute(f"VACUUM ANALYZE {table}")


def single_rows(conn: Connection, statement: str, samples: int) -> tuple[float, float]:
    """One prepared statement per transaction, over a Unix socket: no network hides the trigger's time."""

    def write(query: str, baskets: Iterator[int]) -> None:
        for basket in itertools.islice(baskets, WRITES_PER_SAMPLE):
            assert cursor.execute(query, [basket], prepare=True).rowcount == 1

    cursor = conn.cursor()
    bare, ours = (partial(write, statement.format(t), itertools.count(BASKETS + 1)) for t in ("bare", "captured"))
    seconds, ratio = compare(bare, ours, samples)
    return seconds / WRITES_PER_SAMPLE, ratio


def bulk_delete(conn: Connection) -> tuple[float, float]:
    def delete(table: str, starts: Iterator[int]) -> None:
        start = next(starts)
        deleted = conn.execute(f"DELETE FROM {table} WHERE basket > {start} AND basket <= {start + BULK_BASKETS}")
        assert deleted.rowcount == BULK_BASKETS * BASKET_SIZE

    bare, ours = (partial(delete, table, itertools.count(0, BULK_BASKETS)) for table in ("bare", "captured"))
    return compare(bare, ours, BULK_SAMPLES)


def idle_run(dsn: str) -> tuple[float, float]:
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}
    launch = partial(subprocess.run, check=True, env=environment | {"DARM_DSN": dsn})
    bare = partial(launch, [sys.executable, "-c", "import psycopg"])
    ours = partial(launch, [Path(sys.executable).with_name("darm-pg"), "run"])
    ours()  # Writes the bytecode.
    return compare(bare, ours, 21)


def report(name: str, measured: tuple[float, float], limit: float) -> None:
    seconds, ratio = measured
    verdict = "met" if ratio <= limit else "missed"
    print(f"| {name} | {seconds * 1000:.3f} | {ratio:.2f} | {limit} ({verdict}) |", flush=True)


def main() -> None:
    with (
        PrivateServer({"max_wal_size": "4GB", "shared_buffers": "512MB"}) as server,
        psycopg.connect(server.dsn, autocommit=True) as conn,
        darm_pg.connect(server.dsn) as darm,
    ):
        for table in ("bare", "captured"):
            make_table(conn, table)
        darm.create("m", table="captured", basket="basket", item="item", min_support="1%")
        conn.execute("CHECKPOINT")
        print("| Work | Without darm-pg, ms | Ratio | Limit |\n|---|---|---|---|")
        for commit, label, samples in (("on", "commit waits for the disk", 30), ("off", "no wait for the disk", 200)):
            conn.execute(f"SET synchronous_commit = {commit}")
            for name, (statement, limit) in SINGLE_ROW.items():
                report(f"Single-row {name}, {label}", single_rows(conn, statement, samples), limit)
        report(f"DELETE of {BULK_BASKETS * BASKET_SIZE:,} rows", bulk_delete(conn), 3)

        (run,) = darm.run()
        assert run.baskets == BASKETS - BULK_BASKETS * BULK_SAMPLES
        assert darm.verify("m").ok
        report('Idle `darm-pg run`, against `python -c "import psycopg"`', idle_run(server.dsn), 1.5)
        assert scalar(conn, "SELECT mode FROM darm.runs ORDER BY id DESC LIMIT 1") == "idle"


if __name__ == "__main__":
    main()
