"""Four writers, partition changes and two workers that keep being killed, checked against brute force.

Run it with `python -m tests.soak`. A rebuild would hide a miscount, so it also fails if there is one.
"""

import argparse
import random
import subprocess
import sys
import threading
import time
from collections import Counter
from contextlib import contextmanager
from functools import partial
from itertools import count

import psycopg
from psycopg import errors
from psycopg.conninfo import make_conninfo

import darm_pg
from darm_pg.demo.server import PrivateServer
from tests.support.capturing import in_background, scalar, wait_until
from tests.support.oracle import assert_exact, assert_stored_invariant, table_baskets

BASKETS, WRITERS, KILLS_BETWEEN_RECOUNTS = 1500, 4, 10
THRESHOLDS = {"min_count": 4, "min_confidence": "0.3", "max_length": 3}
TABLES = ("plain", "parted")
COLUMNS = "basket integer, item text, part integer"
# The itemsets of five common items show any miscount; twenty rare items keep crossing the line.
ITEM = "chr(CASE WHEN random() < 0.96 THEN 97 + floor(random() * 5) ELSE 102 + floor(random() * 20) END::integer)"

WRITES = (
    "INSERT INTO {table} SELECT {basket}, {item}, {part} FROM generate_series(1, 3)",
    "INSERT INTO {table} VALUES ({basket}, NULL, {part}), (NULL, {item}, {part})",
    "INSERT INTO {table} SELECT * FROM {table} WHERE basket = {basket} LIMIT 1",
    "DELETE FROM {table} WHERE basket = {basket}",
    "DELETE FROM {table} WHERE basket = {basket} AND item < 'c'",
    "UPDATE {table} SET item = {item} WHERE basket = {basket}",
    "UPDATE {table} SET basket = basket + 1, part = {part} WHERE basket = {basket}",
    "SAVEPOINT s; DELETE FROM {table} WHERE basket = {basket}; ROLLBACK TO s",
    "SET LOCAL session_replication_role = replica; DELETE FROM {table} WHERE basket = {basket} AND item > 'c'",
)
BULK_WRITE = """WITH gone AS (DELETE FROM {table} WHERE basket BETWEEN {basket} AND {basket} + 100 RETURNING *)
                INSERT INTO {table} SELECT basket, {item}, part FROM gone"""
LEVELS = ("READ COMMITTED", "REPEATABLE READ", "SERIALIZABLE")
# Writers collide with each other, and aim at partitions that have just gone. Any other error fails the soak.
COLLISIONS = (errors.SerializationFailure, errors.DeadlockDetected, errors.CheckViolation)

IN_A_RUN = """SELECT EXISTS (SELECT FROM pg_locks JOIN pg_stat_activity USING (pid)
              WHERE application_name = %s AND granted AND mode = 'ExclusiveLock' AND locktype = 'relation')"""


def random_rows(table, part, baskets):
    return f"""INSERT INTO {table} SELECT basket, {ITEM}, {part}
               FROM generate_series(1, {BASKETS}, {BASKETS // baskets}) basket, generate_series(1, 4)"""


class Soak:
    def __init__(self, dsn, seed):
        self.dsn, self.seed, self.tally = dsn, seed, Counter()
        self.parts, self.detached, self.new_parts = [0], [], count(1)
        self.workers = count()
        self.last_run = 0

    def connect(self, rng):
        conn = psycopg.connect(self.dsn, autocommit=True)
        conn.execute("SELECT setseed(%s)", [rng.random()])
        return conn

    def set_up(self, conn, darm):
        conn.execute(
            f"""CREATE TABLE plain ({COLUMNS}); CREATE TABLE parted ({COLUMNS}) PARTITION BY LIST (part);
                CREATE TABLE part_0 PARTITION OF parted FOR VALUES IN (0)"""
        )
        for table in TABLES:
            conn.execute(f"{random_rows(table, 0, BASKETS)}; CREATE INDEX ON {table} (basket)")
            darm.create(table, table=table, basket="basket", item="item", **THRESHOLDS)
        self.last_run = scalar(conn, "SELECT max(id) FROM darm.runs")

    def write(self, conn, rng):
        table = rng.choice(TABLES)
        try:
            with conn.transaction(force_rollback=rng.random() < 0.05):
                conn.execute(f"SET TRANSACTION ISOLATION LEVEL {rng.choice(LEVELS)}")
                for _ in range(rng.randint(1, 3)):
                    statement = BULK_WRITE if rng.random() < 0.01 else rng.choice(WRITES)
                    basket, part = rng.randint(1, BASKETS), rng.choice(list(self.parts))
                    conn.execute(statement.format(table=table, basket=basket, item=ITEM, part=part))
                    time.sleep(rng.expovariate(100))  # So that transactions straddle runs and commit out of order.
        except COLLISIONS:
            return "writers' collisions"
        return "writers' transactions"

    def change_a_partition(self, conn, rng):
        time.sleep(rng.uniform(0.05, 0.3))
        change = rng.choice(
            ["truncate", "detach", "drop"] * (len(self.parts) > 2) + ["create", "attach"] * (len(self.parts) < 6)
        )
        part = rng.choice(self.parts[1:]) if change in ("truncate", "detach", "drop") else next(self.new_parts)
        if change == "create":
            conn.execute(f"CREATE TABLE part_{part} PARTITION OF parted FOR VALUES IN ({part})")
        elif change == "attach":
            if self.detached:
                part = self.detached.pop()
            else:
                conn.execute(f"CREATE TABLE part_{part} (part integer, item text, basket integer)")
            conn.execute(random_rows(f"part_{part} (basket, item, part)", part, 20))
            conn.execute(f"ALTER TABLE parted ATTACH PARTITION part_{part} FOR VALUES IN ({part})")
        elif change == "truncate":
            conn.execute(f"TRUNCATE part_{part}")
        elif change == "detach":
            conn.execute(f"ALTER TABLE parted DETACH PARTITION part_{part} {rng.choice(['', 'CONCURRENTLY'])}")
            conn.execute(f"DELETE FROM part_{part} WHERE item = 'b'")
            self.detached.append(part)
        else:
            try:
                conn.execute(f"SELECT darm.drop_partition('part_{part}')")
            except errors.LockNotAvailable:
                return "partitions: drop gave way to writers"
        if change in ("create", "attach"):
            self.parts = [*self.parts, part]
        elif change != "truncate":
            self.parts = [other for other in self.parts if other != part]
        return f"partitions: {change}"

    @contextmanager
    def traffic(self, rng):
        is_done = threading.Event()

        def repeat(action, own_rng):
            with self.connect(own_rng) as conn:
                return Counter(action(conn, own_rng) for _ in iter(is_done.is_set, True))

        actions = [self.write] * WRITERS + [self.change_a_partition]
        threads = [in_background(repeat, action, random.Random(rng.random())) for action in actions]
        try:
            yield
        finally:
            is_done.set()
            for thread in threads:
                self.tally += thread.result()

    def kill_workers(self, kills, rng):
        """Start one worker after another, and kill each at a random moment of a run."""
        with self.connect(rng) as conn:
            for _ in range(kills):
                name = f"worker_{next(self.workers)}"
                command = [sys.executable, "-m", "darm_pg", "run", "--watch", "--interval", "0.02"]
                with subprocess.Popen([*command, "--dsn", make_conninfo(self.dsn, application_name=name)]) as worker:
                    try:
                        is_in_a_run = partial(scalar, conn, IN_A_RUN, [name])
                        wait_until(is_in_a_run)
                        time.sleep(rng.uniform(0, 1.5))
                        wait_until(is_in_a_run)
                        time.sleep(rng.uniform(0, 0.03))
                        assert worker.poll() is None, "a worker ended by itself"
                    finally:
                        worker.kill()

    def recount(self, conn, darm):
        sessions = (
            "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND application_name ~ '^worker_'"
        )
        wait_until(lambda: not scalar(conn, sessions))
        assert "busy" not in {run.mode for run in darm.run()}
        for table in TABLES:
            baskets = table_baskets(conn, table)
            assert_exact(conn, table, baskets, **THRESHOLDS)
            assert_stored_invariant(conn, table, baskets)
        query = "SELECT id, mode, reason FROM darm.runs WHERE id > %s ORDER BY id"
        for run_id, mode, reason in conn.execute(query, [self.last_run]).fetchall():
            self.last_run = run_id
            assert mode not in ("rebuild", "failed"), f"{mode}: {reason}"
            self.tally[f"runs: {mode}"] += 1
        self.tally["recounts of both models, all equal"] += 1

    def run(self, kills):
        rng = random.Random(self.seed)
        with self.connect(rng) as conn, darm_pg.connect(self.dsn) as darm:
            self.set_up(conn, darm)
            while (left := kills - self.tally["kills"]) > 0:
                each = -(-min(left, KILLS_BETWEEN_RECOUNTS) // 2)
                with self.traffic(rng):
                    for killing in [in_background(self.kill_workers, each, random.Random(rng.random())) for _ in "12"]:
                        killing.result()
                self.tally["kills"] += 2 * each
                self.recount(conn, darm)
        return self.tally


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=100)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    with PrivateServer() as server:
        tally = Soak(server.dsn, arguments.seed).run(arguments.kills)
    print("| What | Times |\n|---|---|")
    for what, times in sorted(tally.items()):
        print(f"| {what} | {times:,} |")


if __name__ == "__main__":
    main()
