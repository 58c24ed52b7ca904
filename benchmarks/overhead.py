"""What capture costs the application's writes, an idle run, and `create` and `drop` on many partitions.

Each figure is the median ratio over many pairs of measurements taken back to back, in alternating
order, so that a machine's changes of pace cancel.
"""

from __future__ import annotations

import argparse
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
from darm_pg.client import Client
from darm_pg.db.connection import Connection
from darm_pg.demo.server import PrivateServer

BASKETS, BASKET_SIZE = 150_000, 10
WRITES_PER_SAMPLE = 50
BULK_BASKETS, BULK_SAMPLES = 10_000, 7
MODELS, PARTITIONS = 100, (200, 1000, 5000)

SINGLE_ROW = {
    "INSERT": "INSERT INTO {} VALUES (%s, 1, 1)",
    "UPDATE of the item": "UPDATE {} SET item = 2 WHERE basket = %s AND item = 1",
    "UPDATE of another column": "UPDATE {} SET quantity = 2 WHERE basket = %s AND item = 2",
    "DELETE": "DELETE FROM {} WHERE basket = %s AND item = 2",
}
BULK = {
    "DELETE": "DELETE FROM {table} WHERE basket > {start} AND basket <= {end}",
    "INSERT": f"""INSERT INTO {{table}} SELECT basket, basket % 997 + line * 1000, 1
                  FROM generate_series({{start}} + 1, {{end}}) basket, generate_series(1, {BASKET_SIZE}) line""",
    "UPDATE of the item": "UPDATE {table} SET item = item + 20000 WHERE basket > {start} AND basket <= {end}",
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


def make_table(conn: Connection, table: str, baskets: int = BASKETS) -> None:
    conn.execute(
        f"""CREATE TABLE {table} (basket bigint, item integer, quantity integer) WITH (autovacuum_enabled = off);
            INSERT INTO {table} SELECT basket, (basket % 997) + line * 1000, 1
            FROM generate_series(1, {baskets}) basket, generate_series(1, {BASKET_SIZE}) line ORDER BY 1;
            ALTER TABLE {table} ADD PRIMARY KEY (basket, item)"""
    )
    conn.execute(f"VACUUM ANALYZE {table}")


def single_rows(conn: Connection, statement: str, samples: int, *tables: str) -> tuple[float, float]:
    """One prepared statement per transaction, over a Unix socket: no network hides the trigger's time."""

    def write(query: str, baskets: Iterator[int]) -> None:
        for basket in itertools.islice(baskets, WRITES_PER_SAMPLE):
            assert cursor.execute(query, [basket], prepare=True).rowcount == 1

    cursor = conn.cursor()
    bare, ours = (partial(write, statement.format(t), itertools.count(BASKETS + 1)) for t in tables)
    seconds, ratio = compare(bare, ours, samples)
    return seconds / WRITES_PER_SAMPLE, ratio


def bulk(conn: Connection, statement: str) -> tuple[float, float]:
    def write(table: str, starts: Iterator[int]) -> None:
        start = next(starts)
        written = conn.execute(statement.format(table=table, start=start, end=start + BULK_BASKETS))
        assert written.rowcount == BULK_BASKETS * BASKET_SIZE

    bare, ours = (partial(write, table, itertools.count(0, BULK_BASKETS)) for table in ("bare", "captured"))
    return compare(bare, ours, BULK_SAMPLES)


def idle_run(dsn: str) -> tuple[float, float]:
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}
    launch = partial(subprocess.run, check=True, env=environment | {"DARM_DSN": dsn})
    bare = partial(launch, [sys.executable, "-c", "import psycopg"])
    ours = partial(launch, [Path(sys.executable).with_name("darm-pg"), "run"])
    ours()  # Writes the bytecode.
    return compare(bare, ours, 21)


def report(name: str, measured: tuple[float, float]) -> None:
    seconds, ratio = measured
    print(f"| {name} | {seconds * 1000:.3f} | {ratio:.2f} |", flush=True)


def writes(conn: Connection, darm: Client, dsn: str) -> None:
    for table in ("bare", "captured"):
        make_table(conn, table)
    darm.create("m", table="captured", basket="basket", item="item", min_support="1%")
    conn.execute("CHECKPOINT")
    print("| Work | Without darm-pg, ms | Ratio |\n|---|---|---|")
    for commit, label, samples in (("on", "commit waits for the disk", 30), ("off", "no wait for the disk", 200)):
        conn.execute(f"SET synchronous_commit = {commit}")
        for name, statement in SINGLE_ROW.items():
            report(f"Single-row {name}, {label}", single_rows(conn, statement, samples, "bare", "captured"))
    for name, statement in BULK.items():
        report(f"{name}, {BULK_BASKETS * BASKET_SIZE:,} rows at once", bulk(conn, statement))
    assert darm.run()[0].baskets == BASKETS
    report('Idle `darm-pg run`, against `python -c "import psycopg"`', idle_run(dsn))
    assert darm.runs("m", limit=1)[0].mode == "idle"
    assert darm.verify("m").ok


def models(conn: Connection, darm: Client, dsn: str) -> None:
    for table, count in (("one", 1), ("many", MODELS)):
        make_table(conn, table, 1000)
        for number in range(count):
            darm.create(f"{table}{number}", table=table, basket="basket", item="item", min_count=10 + number)
    conn.execute("SET synchronous_commit = off")
    print(f"| Work | One model, ms | Ratio with {MODELS} |\n|---|---|---|")
    for name, statement in SINGLE_ROW.items():
        report(f"Single-row {name}", single_rows(conn, statement, 100, "one", "many"))


def partitions(conn: Connection, darm: Client, dsn: str) -> None:
    def seconds(action: Callable[[], object]) -> str:
        started = time.perf_counter()
        action()
        return f"{time.perf_counter() - started:.2f}"

    darm.install()
    darm.compile()
    conn.execute("SET synchronous_commit = off")
    conn.execute("CREATE TABLE parted (basket integer, item integer) PARTITION BY LIST (basket)")
    create = partial(darm.create, "parted", table="parted", basket="basket", item="item", min_count=10)
    print("| Partitions | `create`, s | Idle run, s | `drop`, s |\n|---|---|---|---|")
    for before, count in itertools.pairwise((0, *PARTITIONS)):
        for n in range(before, count):
            conn.execute(f"CREATE TABLE part_{n} PARTITION OF parted FOR VALUES IN ({n})")
        conn.execute(
            f"INSERT INTO parted SELECT n, unnest('{{1,2}}'::int[]) FROM generate_series({before}, {count - 1}) n"
        )
        conn.execute("ANALYZE pg_class, pg_inherits, pg_attribute")
        figures = map(seconds, (create, darm.run, partial(darm.drop, "parted")))
        print(f"| {count:,} | {' | '.join(figures)} |", flush=True)


def main() -> None:
    parts = {part.__name__: part for part in (writes, models, partitions)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=parts)
    parser.add_argument("--wal-level", default="replica")
    arguments = parser.parse_args()
    settings = {"max_wal_size": "4GB", "shared_buffers": "512MB", "wal_level": arguments.wal_level}
    for part in [parts[arguments.only]] if arguments.only else parts.values():
        with (
            PrivateServer(settings) as server,
            psycopg.connect(server.dsn, autocommit=True) as conn,
            darm_pg.connect(server.dsn) as darm,
        ):
            part(conn, darm, server.dsn)
        print()


if __name__ == "__main__":
    main()
