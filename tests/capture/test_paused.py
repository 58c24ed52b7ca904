"""The server ends a paused process's transaction, wherever it was paused, and leaves a live one alone."""

import os
import signal
import subprocess
import sys
import time
from contextlib import contextmanager

import pytest
from psycopg.conninfo import make_conninfo

import darm_pg
from darm_pg.db import liveness
from darm_pg.db.connection import Database, transaction
from tests.support.accounts import accounts
from tests.support.capturing import (
    PLAIN,
    Source,
    after_the_snapshot,
    open_transaction,
    scalar,
    wait_for_a_blocked_session,
)

LIMIT = 1
MIGRATION = "SET lock_timeout = '10s'; ALTER TABLE lines ADD extra integer"

# A run that pauses itself on the first connection that `is_chosen`, once that holds its lock and is to read rows.
PAUSING_RUN = """
import os, signal, sys, threading, psycopg, darm_pg
from darm_pg.reading import fetching

def pause():
    os.kill(os.getpid(), signal.SIGSTOP)

def between_statements(conn):
    pause()

def in_a_result(conn):
    threading.Timer(0.1, pause).start()
    execute(conn, "SELECT pg_sleep(0.3), repeat('x', 20000000)")

def in_a_copy(conn):
    with conn.cursor().copy("COPY darm.run FROM STDIN"):
        pause()

def in_a_long_query(conn):
    threading.Timer(0.7, pause).start()
    execute(conn, "SELECT pg_sleep(600)")

def watched(conn, statement, *arguments, **options):
    if options.get("binary"):
        if sys.argv[3] == "own":
            globals()[sys.argv[2]](conn)
        else:
            with fetching.joined_snapshot(darm._database, exported[0]) as helper:
                globals()[sys.argv[2]](helper)
    return execute(conn, statement, *arguments, **options)

def reading(self, snapshot, *arguments):
    exported.append(fetching.export_snapshot(snapshot))
    begin(self, snapshot, *arguments)

execute, psycopg.Connection.execute = psycopg.Connection.execute, watched
begin, fetching.Readers.__init__, exported = fetching.Readers.__init__, reading, []
darm = darm_pg.connect(sys.argv[1])
darm.run()
"""


@pytest.fixture
def limited(dsn):
    return make_conninfo(dsn, options=f"-c idle_in_transaction_session_timeout={LIMIT}s")


@contextmanager
def process(*arguments):
    with subprocess.Popen([sys.executable, *arguments]) as started:
        try:
            yield started
        finally:
            started.kill()


def wait_for_its_pause(started):
    assert os.WIFSTOPPED(os.waitpid(started.pid, os.WUNTRACED)[1])


@pytest.mark.parametrize(
    ("where", "whose"),
    [
        ("between_statements", "own"),
        ("in_a_result", "own"),
        ("in_a_copy", "own"),
        ("in_a_long_query", "own"),
        ("in_a_result", "helper"),
    ],
)
def test_a_paused_run_lets_a_migration_pass(darm, conn, limited, where, whose):
    source = Source(darm, conn)
    conn.execute("INSERT INTO lines VALUES (100, 'a')")
    with process("-c", PAUSING_RUN, limited, where, whose) as worker:
        wait_for_its_pause(worker)
        conn.execute(MIGRATION)
        assert source.assert_incremental().inserted == 1


def test_a_paused_create_stops_no_writer(conn, dsn):
    conn.execute(PLAIN)
    options = ["--table", "lines", "--basket", "basket", "--item", "item", "--min-count", "10"]
    with process("-m", "darm_pg", "create", "m", *options, "--dsn", dsn) as creating:
        with open_transaction(dsn, "DELETE FROM lines WHERE basket = 1"):
            wait_for_a_blocked_session(conn)
            creating.send_signal(signal.SIGSTOP)
            wait_for_its_pause(creating)
        conn.execute("SET lock_timeout = '5s'; DELETE FROM lines WHERE basket = 2")
        creating.send_signal(signal.SIGCONT)
        assert creating.wait() == 0
    assert scalar(conn, "SELECT baskets FROM darm.status") == 88


@pytest.mark.parametrize(("configured", "applied"), [("0", "50s"), ("10min", "50s"), ("20s", "20s")])
def test_the_limit_is_under_a_minute_or_the_administrator_s(dsn, configured, applied):
    options = f"-c idle_in_transaction_session_timeout={configured}"
    with Database(make_conninfo(dsn, options=options)) as database, database.transaction(pinned=False) as conn:
        assert scalar(conn, "SHOW idle_in_transaction_session_timeout") == applied


def test_a_worker_that_mines_for_longer_than_the_limit_is_left_alone(darm, conn, limited, monkeypatch):
    source = Source(darm, conn)
    after_the_snapshot(monkeypatch, lambda: sum(1 for _ in iter(lambda: time.monotonic() < end, False)))
    end = time.monotonic() + 2.5 * LIMIT
    with darm_pg.connect(limited) as worker:
        assert worker.rebuild("m").baskets == 90
    source.assert_run("idle")


def test_a_live_helper_and_a_slow_copy_are_left_alone(conn, limited):
    conn.execute("CREATE TABLE numbers (n integer)")
    with Database(limited) as database:
        with database.transaction() as own, database.open() as helper, transaction(helper, snapshot=True):
            liveness.guard(helper)
            with own.cursor().copy("COPY public.numbers FROM STDIN") as copy:
                time.sleep(2.5 * LIMIT)
                copy.write_row([1])
            assert scalar(helper, "SELECT count(*) FROM public.numbers") == 0
        assert scalar(conn, "SELECT count(*) FROM numbers") == 1


def test_a_role_with_one_connection_works_without_the_guard(conn, dsn):
    with accounts(dsn) as account:
        role = account("single")
        conn.execute(f"ALTER ROLE {role.quoted} CONNECTION LIMIT 1")
        with Database(role.dsn) as database, database.transaction() as own:
            liveness.guard(own)
            assert scalar(own, "SELECT 1") == 1
