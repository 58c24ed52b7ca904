"""What the capture tests share: small sources, and a check of both a run's result and the way it ended."""

import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import psycopg
import pytest

from darm_pg.capture import snapshot
from darm_pg.demo.programs import find_programs
from tests.support.oracle import LINES, assert_exact, table_baskets

# Every itemset of a, b and c is frequent, so any miscount shows, and far from the line, so no test needs a refresh.
THRESHOLDS = {"min_count": 10}
COLUMNS = "basket integer, item text, note text"
ROWS = """INSERT INTO lines (basket, item)
          SELECT basket, item FROM generate_series(1, 90) basket, unnest('{a,b,c}'::text[]) item
          WHERE basket % 6 <> ascii(item) - ascii('a')"""
PLAIN = f"CREATE TABLE lines ({COLUMNS}); {ROWS}"
# The last partition has two levels, and the second has its columns in another order.
PARTITIONED = f"""
    CREATE TABLE lines ({COLUMNS}) PARTITION BY RANGE (basket);
    CREATE TABLE p1 PARTITION OF lines FOR VALUES FROM (1) TO (21);
    CREATE TABLE p2 (note text, item text, basket integer);
    ALTER TABLE lines ATTACH PARTITION p2 FOR VALUES FROM (21) TO (71);
    CREATE TABLE p3 PARTITION OF lines FOR VALUES FROM (71) TO (200) PARTITION BY LIST (item);
    CREATE TABLE p3a PARTITION OF p3 FOR VALUES IN ('a');
    CREATE TABLE p3z PARTITION OF p3 DEFAULT; {ROWS}"""
NEW_TABLE = f"CREATE TABLE p4 ({COLUMNS}); INSERT INTO p4 VALUES (201, 'a'), (201, 'b'), (202, 'c')"
ATTACH_NEW = "ALTER TABLE lines ATTACH PARTITION p4 FOR VALUES FROM (200) TO (300)"


class Source:
    """A table `lines` with a model `m` on it."""

    def __init__(self, darm, conn, setup=PLAIN, **options):
        self.darm, self.conn, self.names = darm, conn, dict(LINES)
        conn.execute(setup)
        darm.create("m", **LINES | THRESHOLDS | options)

    def execute(self, *statements):
        for statement in statements:
            self.conn.execute(statement)

    def assert_exact(self):
        assert_exact(self.conn, "m", table_baskets(self.conn, **self.names), **THRESHOLDS)

    def assert_run(self, mode, reason=""):
        (run,) = self.darm.run("m")
        assert run.mode == mode, run.reason
        assert reason in run.reason
        assert self.conn.execute("SELECT reason FROM darm.runs ORDER BY id DESC").fetchone() == (run.reason,)
        assert scalar(self.conn, "SELECT pending FROM darm.status WHERE model = 'm'") == 0
        self.assert_exact()
        return run

    def assert_incremental(self):
        run = self.assert_run("incremental")
        assert run.baskets_read == 0
        return run

    def assert_rebuilt(self, reason):
        self.assert_run("rebuild", reason)
        self.assert_capturing()

    def assert_capturing(self):
        """Each kind of write is logged, once."""
        self.execute(
            *(
                statement.format(**self.names)
                for statement in (
                    "INSERT INTO {table} ({basket}, {item}) VALUES (150, 'a'), (150, 'b'), (151, 'a')",
                    "UPDATE {table} SET {item} = 'c' WHERE {basket} = 151",
                    "DELETE FROM {table} WHERE {basket} = 150 AND {item} = 'b'",
                )
            )
        )
        assert scalar(self.conn, "SELECT pending FROM darm.status WHERE model = 'm'") == 6
        (run,) = self.darm.run("m")
        # On a table that has been emptied, two new baskets are a large change.
        assert run.mode == "incremental" or run.baskets < 10, run.reason
        self.assert_exact()


def scalar(conn, query, parameters=None):
    return conn.execute(query, parameters).fetchone()[0]


def needs_version(conn, major):
    if conn.info.server_version < major * 10000:
        pytest.skip(f"This syntax needs PostgreSQL {major}.")


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.01)


def wait_for_a_blocked_session(conn):
    query = "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND {}"
    # darm.lock_briefly waits without queueing.
    is_blocked = "(wait_event_type = 'Lock' OR wait_event = 'PgSleep' AND query ~ 'darm[.]')"
    wait_until(lambda: scalar(conn, query.format(is_blocked)))


@contextmanager
def open_transaction(dsn, *statements):
    """Another session that has run the statements, and commits when the block ends."""
    with psycopg.connect(dsn) as other:
        for statement in statements:
            other.execute(statement)
        yield other


def in_background(function, *arguments, **options):
    pool = ThreadPoolExecutor(1)
    future = pool.submit(function, *arguments, **options)
    pool.shutdown(wait=False)
    return future


def execute_elsewhere(dsn, statement):
    with psycopg.connect(dsn, autocommit=True) as other:
        other.execute(statement)


def after_the_snapshot(monkeypatch, action):
    """Have the next run call `action` once, when it has its snapshot and has surveyed the catalog."""
    survey = snapshot.survey

    def interrupted(conn, model):
        monkeypatch.setattr(snapshot, "survey", survey)
        surveys = survey(conn, model)
        action()
        return surveys

    monkeypatch.setattr(snapshot, "survey", interrupted)


@contextmanager
def before_each_statement(action):
    """Call `action(conn, statement)` before each statement that darm-pg sends from this thread."""
    execute, thread = psycopg.Connection.execute, threading.current_thread()

    def preceded(conn, statement, *arguments, **options):
        if threading.current_thread() is thread and conn.info.parameter_status("application_name") == "darm-pg":
            action(conn, statement)
        return execute(conn, statement, *arguments, **options)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(psycopg.Connection, "execute", preceded)
        yield


def client_program(name, *arguments, **options):
    return subprocess.run([find_programs() / name, *arguments], check=True, capture_output=True, **options).stdout
