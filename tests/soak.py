"""Writers and partition changes beside workers and commands that keep being killed or paused.

Run it with `python -m tests.soak`. Two models on each of two tables are checked against brute force. A rebuild would
hide a miscount, so it also fails if there is one, and if darm-pg keeps a write waiting for a second.
"""

import argparse
import os
import random
import re
import signal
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
# Each model's table and filter. The filters pass every row, but call for another column in the logs.
MODELS = {table + suffix: (table, where) for table in TABLES for suffix, where in (("", None), ("_too", "part >= 0"))}
COLUMNS = "basket integer, item text, part integer, note text"
IDLE_LIMIT_SECONDS = 3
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
GOOD_RUNS = "SELECT count(*) FROM darm.runs WHERE mode IN ('incremental', 'refresh', 'rebuild') AND model <> 'extra'"
SESSIONS = "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND application_name ~ %s"
# A write behind the application's own DDL is blocked by that session, whoever that one waits for.
HELD_UP_BY_US = """SELECT pid, query_start FROM pg_stat_activity
                   WHERE datname = current_database() AND application_name = 'writer' AND wait_event_type = 'Lock'
                     AND pg_blocking_pids(pid) && ARRAY(
                         SELECT pid FROM pg_stat_activity WHERE application_name ~ '^victim_')"""
WAS_ENDED = re.compile("57P01|25P03|terminat|connection")


def random_rows(table, part, baskets):
    return f"""INSERT INTO {table} SELECT basket, {ITEM}, {part}
               FROM generate_series(1, {BASKETS}, {BASKETS // baskets}) basket, generate_series(1, 4)"""


class Soak:
    def __init__(self, dsn, seed):
        self.dsn, self.seed, self.tally = dsn, seed, Counter()
        self.parts, self.detached, self.new_parts = [0], [], count(1)
        self.workers = count()
        self.last_run, self.longest_wait, self.waits = 0, 0.0, {}

    def connect(self, rng, name="soak"):
        conn = psycopg.connect(self.dsn, autocommit=True, application_name=name)
        conn.execute("SELECT setseed(%s)", [rng.random()])
        return conn

    def set_up(self, conn, darm):
        conn.execute(
            f"""CREATE TABLE plain ({COLUMNS}); CREATE TABLE parted ({COLUMNS}) PARTITION BY LIST (part);
                CREATE TABLE part_0 PARTITION OF parted FOR VALUES IN (0)"""
        )
        for table in TABLES:
            conn.execute(f"{random_rows(table, 0, BASKETS)}; CREATE INDEX ON {table} (basket)")
        for model, (table, where) in MODELS.items():
            darm.create(model, table=table, basket="basket", item="item", where=where, **THRESHOLDS)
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
                conn.execute(f"CREATE TABLE part_{part} (note text, part integer, item text, basket integer)")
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

    def time_the_waits(self, conn, rng):
        now = time.monotonic()
        self.waits = {wait: self.waits.get(wait, now) for wait in conn.execute(HELD_UP_BY_US)}
        self.longest_wait = max([self.longest_wait, *(now - since for since in self.waits.values())])
        time.sleep(0.02)
        return "looks at the waiting writers"

    @contextmanager
    def traffic(self, rng):
        is_done = threading.Event()

        def repeat(action, own_rng):
            with self.connect(own_rng, "writer" if action == self.write else "soak") as conn:
                return Counter(action(conn, own_rng) for _ in iter(is_done.is_set, True))

        actions = [self.write] * WRITERS + [self.change_a_partition, self.time_the_waits]
        threads = [in_background(repeat, action, random.Random(rng.random())) for action in actions]
        try:
            yield
        finally:
            is_done.set()
            for thread in threads:
                self.tally += thread.result()

    @contextmanager
    def victim(self, *arguments):
        name = f"victim_{next(self.workers)}"
        options = f"-c idle_in_transaction_session_timeout={IDLE_LIMIT_SECONDS}s"
        dsn = make_conninfo(self.dsn, application_name=name, options=options)
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        with subprocess.Popen([sys.executable, "-m", "darm_pg", *arguments, "--dsn", dsn], **quiet) as process:
            try:
                yield process, name
            finally:
                process.kill()

    def interrupt(self, conn, process, name, rng):
        """A process that is paused must lose its locks, and may then go on for a moment."""
        if process.poll() is not None:
            return "finished"
        if rng.random() < 0.5:
            return "killed"
        os.kill(process.pid, signal.SIGSTOP)
        paused_at = time.monotonic()
        wait_until(lambda: not scalar(conn, f"{SESSIONS} AND state <> 'idle'", [f"^{name}$"]))
        assert time.monotonic() - paused_at < 4 * IDLE_LIMIT_SECONDS, "a paused process kept its transaction"
        os.kill(process.pid, signal.SIGCONT)
        time.sleep(rng.uniform(0, 0.3))
        return "paused"

    def interrupt_a_worker(self, conn, rng):
        """Each takes the models in its own order, so that they are at different places in the logs."""
        models = rng.sample(list(MODELS), 3)
        with self.victim("run", *models, "--watch", "--interval", "0.02") as (worker, name):
            is_in_a_run = partial(scalar, conn, IN_A_RUN, [name])
            wait_until(is_in_a_run)
            enough = scalar(conn, GOOD_RUNS) + rng.randint(0, 8)
            wait_until(lambda: scalar(conn, GOOD_RUNS) >= enough)
            wait_until(is_in_a_run)
            time.sleep(rng.uniform(0, 0.1))
            assert worker.poll() is None, "a worker ended by itself"
            return f"workers {self.interrupt(conn, worker, name, rng)}"

    def interrupt_a_command(self, conn, rng):
        """A further model comes and goes, and each time the others' triggers move to a log with other columns."""
        table = rng.choice(TABLES)
        source = ["--table", table, "--basket", "basket", "--item", "item", "--where", "note IS NULL"]
        commands = [["create", "extra", *source, "--min-count", "50"]]
        if scalar(conn, "SELECT count(*) FROM darm.models WHERE model = 'extra'"):
            commands = [["drop", "extra"], ["drop", "extra"], ["alter", "extra", *source], ["verify", table]]
        with self.victim(*rng.choice(commands)) as (command, name):
            wait_until(lambda: scalar(conn, SESSIONS, [f"^{name}$"]) or command.poll() is not None)
            time.sleep(rng.expovariate(2))
            return f"commands {self.interrupt(conn, command, name, rng)}"

    def interrupt_many(self, action, times, rng):
        with self.connect(rng) as conn:
            return Counter(action(conn, rng) for _ in range(times))

    def recount(self, conn, darm):
        wait_until(lambda: not scalar(conn, SESSIONS, ["^victim_"]))
        assert "busy" not in {run.mode for run in darm.run(*MODELS)}
        for model, (table, _) in MODELS.items():
            baskets = table_baskets(conn, table)
            assert_exact(conn, model, baskets, **THRESHOLDS)
            assert_stored_invariant(conn, model, baskets)
        assert self.longest_wait < 1, f"a write waited {self.longest_wait:.1f} s"
        query = "SELECT id, mode, reason FROM darm.runs WHERE id > %s AND model <> 'extra' ORDER BY id"
        for run_id, mode, reason in conn.execute(query, [self.last_run]).fetchall():
            self.last_run = run_id
            assert mode != "rebuild", reason
            assert mode != "failed" or WAS_ENDED.search(reason), reason
            self.tally[f"runs: {mode}"] += 1
        self.tally["recounts of four models, all equal"] += 1

    def run(self, kills):
        rng = random.Random(self.seed)
        with self.connect(rng) as conn, darm_pg.connect(self.dsn) as darm:
            self.set_up(conn, darm)
            for done in range(0, kills, KILLS_BETWEEN_RECOUNTS):
                each = -(-min(kills - done, KILLS_BETWEEN_RECOUNTS) // 2)
                actions = (self.interrupt_a_worker, self.interrupt_a_worker, self.interrupt_a_command)
                with self.traffic(rng):
                    threads = [
                        in_background(self.interrupt_many, one, each, random.Random(rng.random())) for one in actions
                    ]
                    counts = [thread.result() for thread in threads]
                self.tally += sum(counts, Counter())
                self.recount(conn, darm)
        return self.tally


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=100)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    with PrivateServer() as server:
        soak = Soak(server.dsn, arguments.seed)
        tally = soak.run(arguments.kills)
    print("| What | Times |\n|---|---|")
    for what, times in sorted(tally.items()):
        print(f"| {what} | {times:,} |")
    print(f"\nThe longest that darm-pg was seen to hold up a write: {soak.longest_wait:.2f} s")


if __name__ == "__main__":
    main()
