"""`run` as cron and as a service see it: output, exit codes, signals, lost connections and a read-only disk."""

import json
import os
import pty
import signal
import subprocess
import sys
import threading
import time
from contextlib import contextmanager, suppress
from itertools import islice

import psycopg
import pytest
from click.testing import CliRunner
from psycopg.conninfo import make_conninfo

import darm_pg
from darm_pg import DarmError, TooManyItemsets, UsageError
from darm_pg.cli import cli
from darm_pg.db.connection import Database
from darm_pg.demo.server import PrivateServer
from tests.support.oracle import LINES, assert_exact, fill, table_baskets

HEAVY = {"numpy", "numba", "llvmlite", "sqlalchemy", "alembic", "rich", "plotly"}


@pytest.fixture
def model(conn, darm):
    fill(conn, ["ab", "ab", "abc", "c"])
    darm.create("m", **LINES, min_count=2)


@contextmanager
def process(dsn, *arguments, python=(), env=(), **streams):
    command = [sys.executable, *python, "-m", "darm_pg", *arguments, "--dsn", dsn]
    streams = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | streams
    with subprocess.Popen(command, env=os.environ | dict(env), text=True, **streams) as child:
        watchdog = threading.Timer(240, child.kill)
        watchdog.start()
        try:
            yield child
        finally:
            watchdog.cancel()
            child.kill()


def finished(dsn, *arguments, **options):
    with process(dsn, *arguments, **options) as child:
        return (*child.communicate(), child.returncode)


def wait_until(conn, condition):
    deadline = time.monotonic() + 60
    while not conn.execute(f"SELECT {condition}").fetchone()[0]:
        assert time.monotonic() < deadline
        time.sleep(0.02)


def test_success_is_silent_under_cron(model, dsn, conn):
    fill(conn, ["bc"])
    assert finished(dsn, "run", "--memory", "1GB") == ("", "", 0)
    assert_exact(conn, "m", table_baskets(conn), min_count=2)


def test_a_terminal_gets_progress_and_a_summary(model, dsn):
    ours, theirs = pty.openpty()
    shown = b""
    with process(dsn, "rebuild", "m", env={"TERM": "xterm"}, stdout=theirs, stderr=theirs) as child:
        os.close(theirs)
        with open(ours, "rb", buffering=0) as terminal, suppress(OSError):
            while chunk := terminal.read(4096):
                shown += chunk
        assert child.wait() == 0
    assert b"Writing the results" in shown
    assert b"m: rebuild (a rebuild was asked for). 4 baskets" in shown


def test_exit_codes(model, dsn, conn, tmp_path):
    def code(*arguments):
        return CliRunner(env={"DARM_DSN": dsn}).invoke(cli, ["run", *arguments], catch_exceptions=False).exit_code

    with psycopg.connect(dsn) as other:
        other.execute("LOCK TABLE darm.lock_1 IN EXCLUSIVE MODE")
        assert code() == 0
    assert conn.execute("SELECT mode FROM darm.runs ORDER BY id DESC LIMIT 1").fetchone() == ("busy",)
    for wrong in ("other", "--memory lots", "--interval 1", "--watch --interval nan", "--watch --now 2026-01-01"):
        assert code(*wrong.split()) == 2
    assert code("other", "--watch") == 2
    assert code("--dsn", f"host={tmp_path}") == code("--watch", "--dsn", f"host={tmp_path}") == 1
    conn.execute("DROP TABLE lines")
    assert code() == 1


def test_with_no_writable_cache_an_idle_run_imports_little_and_a_busy_one_works(model, dsn, conn, tmp_path):
    (tmp_path / "file").touch()  # Not even root can make a folder under a file.
    env = dict.fromkeys(("DARM_CACHE_DIR", "NUMBA_CACHE_DIR", "HOME"), str(tmp_path / "file" / "cache"))
    _, imports, code = finished(dsn, "run", python=["-X", "importtime"], env=env)
    imported = {line.split("|")[-1].strip() for line in imports.splitlines()}
    assert (code, imported & (HEAVY | {"psycopg"})) == (0, {"psycopg"})
    fill(conn, ["bc"])
    assert finished(dsn, "run", env=env) == ("", "", 0)
    assert_exact(conn, "m", table_baskets(conn), min_count=2)


def test_watch_prints_each_change_and_ends_on_sigterm(model, dsn, conn):
    with process(dsn, "run", "--watch", "--interval", "0.05", "--format", "json") as child:
        for baskets in (5, 6):
            fill(conn, ["bc"])
            assert json.loads(child.stdout.readline())["baskets"] == baskets
        child.terminate()
        assert (*child.communicate(), child.returncode) == ("", "", 0)


@pytest.mark.parametrize(("options", "code"), [(["--watch"], 0), ([], 128 + signal.SIGTERM)])
def test_sigterm_in_the_middle_of_a_run_loses_nothing(model, dsn, conn, darm, options, code):
    fill(conn, ["bc"])
    with psycopg.connect(dsn) as other:
        other.execute("""CREATE FUNCTION stall() RETURNS trigger LANGUAGE plpgsql AS
                         'BEGIN PERFORM pg_sleep(600); RETURN NULL; END';
                         CREATE TRIGGER stall AFTER UPDATE ON darm.model_state EXECUTE FUNCTION public.stall()""")
    with process(dsn, "run", *options) as child:
        stalled = "EXISTS (SELECT FROM pg_stat_activity WHERE wait_event = 'PgSleep' AND datname = current_database())"
        wait_until(conn, stalled)
        child.terminate()
        assert (*child.communicate(), child.returncode) == ("", "", code)
    wait_until(conn, f"NOT {stalled}")
    conn.execute("DROP FUNCTION stall CASCADE")
    assert darm.status()[0].pending == 2
    darm.run()
    assert_exact(conn, "m", table_baskets(conn), min_count=2)


def test_watch_outlasts_a_server_crash():
    with PrivateServer() as server, darm_pg.connect(server.dsn) as darm:
        with psycopg.connect(server.dsn, autocommit=True) as conn:
            fill(conn, ["ab"])
            darm.create("m", **LINES, min_count=1)
            runs = darm.watch(interval=0.01)
            assert next(runs).mode == "idle"
            fill(conn, ["bc"])
        server.stop("immediate")
        assert [run.mode for run in islice(runs, 2)] == ["failed", "failed"]
        server.start()
        assert next(runs).baskets == 2
        server.restart()
        assert next(runs).mode == "idle"


def test_watch_follows_models_that_come_and_go(model, dsn, conn, darm):
    stop = threading.Event()
    with darm_pg.connect(dsn) as watcher:
        runs = watcher.watch(interval=0.01, stop=stop)
        assert next(runs).model == "m"
        darm.create("n", **LINES, min_count=1)
        assert next(runs).model == "m"
        darm.drop("n")
        assert [run.model for run in islice(runs, 2)] == ["m", "m"]
        stop.set()
        assert list(runs) == []


def test_watch_retries_a_failing_model_less_often(model, conn, darm, monkeypatch):
    class Clock(threading.Event):
        now = 0

        def wait(self, timeout):
            self.now += timeout

        def monotonic(self):
            return self.now

    darm.create("tight", **LINES, min_count=2, max_itemsets=5)
    fill(conn, ["abc"])
    monkeypatch.setattr("darm_pg.run.watching.time", clock := Clock())
    runs = [(clock.now, run) for run in islice(darm.watch(interval=1, stop=clock), 12)]
    assert [now for now, run in runs if run.model == "m"] == list(range(8))
    assert [now for now, run in runs if isinstance(run.error, TooManyItemsets)] == [0, 1, 3, 7]


def test_watch_ends_when_the_schema_is_upgraded_past_it(model, conn, darm):
    runs = darm.watch(interval=0.01)
    next(runs)
    conn.execute("UPDATE darm.installation SET release = '99.0'")
    with pytest.raises(DarmError, match="newer than this program"):
        next(runs)
    with pytest.raises(UsageError, match="--interval is 0"):
        next(darm.watch(interval=0))


def test_keepalives_notice_a_vanished_server_and_can_be_set(dsn):
    with Database(make_conninfo(dsn, keepalives_idle=5)) as database:
        parameters = database.connection.info.get_parameters()
    assert (parameters["keepalives_idle"], parameters["keepalives_count"]) == ("5", "6")
