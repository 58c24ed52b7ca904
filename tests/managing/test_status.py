"""`status` and `runs`: every way of being unhealthy shows, and a healthy model is quiet."""

import csv
import io
import json
from dataclasses import fields
from datetime import UTC, datetime, timedelta

import psycopg
import pytest
from click.testing import CliRunner

import darm_pg
from darm_pg import DarmError, UsageError
from darm_pg.cli import cli
from darm_pg.models.settings import Settings
from darm_pg.results.runs import RUN_FIELDS
from tests.support.oracle import LINES, fill


@pytest.fixture(autouse=True)
def model(conn, darm):
    fill(conn, ["ab", "ab", "abc", "c"])
    darm.create("m", **LINES, min_count=2)


@pytest.fixture
def command(dsn):
    return lambda *arguments: CliRunner().invoke(cli, [*arguments, "--dsn", dsn], catch_exceptions=False)


def assert_problem(command, text, *options):
    result = command("status", "--check", *options)
    assert (result.exit_code, result.stdout) == (3, "")
    assert text in result.stderr
    assert command("status", *options).exit_code == 0


def assert_quiet(command, *options):
    result = command("status", "--check", *options)
    assert (result.exit_code, result.output) == (0, "")


def test_a_healthy_model(command, darm):
    assert_quiet(command, "--max-age", "1 hour")
    (status,) = darm.status()
    assert (status.ok, status.capture, status.baskets, status.pending, status.frequent) == (True, "ok", 4, 0, 4)
    assert command("status").stdout.splitlines()[2].split()[:4] == ["m", "true", "ok", "4"]


def test_an_old_result_until_even_an_idle_run(command, conn, darm):
    conn.execute("UPDATE darm.model_state SET last_success_at = now() - interval '2 hours'")
    assert_problem(command, "--max-age is 1:00:00", "--max-age", "1 hour")
    assert darm.status(max_age=timedelta(hours=3))[0].ok
    assert darm.run()[0].mode == "idle"
    assert_quiet(command, "--max-age", "1 hour")


def test_a_backlog(command, conn):
    fill(conn, ["abc"])
    assert_quiet(command, "--max-pending", "3")
    assert_problem(command, "3 logged rows are waiting", "--max-pending", "2")


def test_a_failing_model_keeps_its_result_and_spares_the_others(command, conn, darm):
    darm.create("a_tight_one", **LINES, min_count=2, max_itemsets=5)
    assert "runs fail above 5" in darm.status("a_tight_one")[0].warnings[0]
    assert command("status", "--check").exit_code == 0
    fill(conn, ["abc"])
    result = command("run")
    assert (result.exit_code, result.stdout) == (1, "")
    assert_problem(command, "a_tight_one: The last run failed: More than 5 itemsets")
    assert_quiet(command, "m")
    rows = conn.execute("SELECT model, baskets, stale FROM darm.status ORDER BY 1").fetchall()
    assert rows == [("a_tight_one", 4, True), ("m", 5, False)]
    darm.alter("a_tight_one", max_itemsets=100)
    assert_quiet(command)


@pytest.mark.parametrize(
    "damage",
    [
        "ALTER TABLE lines DISABLE TRIGGER USER",
        "DROP TABLE darm.log_1 CASCADE",
        "DROP FUNCTION darm.append_1 CASCADE",
    ],
)
def test_broken_capture_that_a_run_repairs(command, conn, darm, damage):
    conn.execute(damage)
    assert darm.status()[0].capture == "broken"
    assert_problem(command, "The next run")
    assert darm.run()[0].mode == "rebuild"
    assert_quiet(command)


@pytest.mark.parametrize(
    ("damage", "advice"),
    [
        ("ALTER TABLE lines RENAME TO other", "darm-pg alter m --table public.other"),
        ("ALTER TABLE lines RENAME item TO product", "Column item"),
        ("DROP TABLE lines", "no longer exists"),
    ],
)
def test_broken_capture_shows_before_any_run(command, conn, damage, advice):
    conn.execute(damage)
    assert_problem(command, advice)


def test_a_coming_rebuild_is_only_a_warning(command, conn):
    conn.execute("TRUNCATE lines")
    result = command("status", "--check")
    assert result.exit_code == 0
    assert "Warning: m: The next run rebuilds, because public.lines was truncated" in result.stderr


def test_status_waits_for_neither_a_worker_nor_ddl(dsn, darm):
    with psycopg.connect(dsn) as other:
        other.execute("LOCK TABLE darm.lock_1, lines; UPDATE darm.model_state SET baskets = 0")
        assert darm.status()[0].baskets == 4


def test_formats_keep_a_name_as_text(command, darm):
    name = '=a,"b\\'
    darm.create(name, **LINES, min_count=1)
    assert json.loads(command("status", name, "--format", "json").stdout)["model"] == name
    (row,) = csv.DictReader(io.StringIO(command("status", name, "--format", "csv").stdout))
    assert (row["model"], row["ok"], row["frequent"]) == (f"'{name}", "true", "7")
    lines = command("status", "--format", "prometheus").stdout.splitlines()
    assert {r'darm_baskets{model="=a,\"b\\"} 4.0', 'darm_ok{model="m"} 1.0', "# TYPE darm_ok gauge"} <= set(lines)


def test_wrong_arguments(command, darm):
    for arguments in (["nothing"], ["--max-age", "soon"], ["--max-age", "-1 min"], ["--max-pending", "-1"]):
        assert command("status", *arguments).exit_code == 2
    with pytest.raises(UsageError, match="negative"):
        darm.runs(limit=-1)
    darm.uninstall()
    with pytest.raises(DarmError, match="Check --dsn"):
        darm.status()


def test_a_printed_run_is_its_row_of_darm_runs(command, conn, darm):
    conn.execute("DELETE FROM lines WHERE basket = 4")
    printed = json.loads(command("run", "--format", "json").stdout)
    (recorded,) = darm.runs(limit=1)
    assert printed == {name: getattr(recorded, name) for name in RUN_FIELDS}
    assert [run.baskets for run in darm.runs("m")] == [3, 4]


def test_the_history_is_bounded_and_idle_runs_push_out_no_others(conn, darm):
    conn.execute(
        """INSERT INTO darm.run (model_id, started_at, mode, reason, seconds)
           SELECT 1, now(), CASE WHEN n <= 1500 THEN 'incremental' ELSE 'idle' END, '', 0
           FROM generate_series(1, 3000) n"""
    )
    darm.run()
    assert dict(conn.execute("SELECT mode, count(*) FROM darm.runs GROUP BY 1")) == {"incremental": 1000, "idle": 100}


def test_darm_models_shows_every_setting(conn):
    renamed = {"table": "source_table", "where": "filter", "header_where": "header_filter"}
    renamed |= {"window": "window_length", "time": "time_column"}
    row = conn.cursor(row_factory=psycopg.rows.dict_row).execute("TABLE darm.models").fetchone()
    assert {renamed.get(field.name, field.name) for field in fields(Settings)} <= row.keys()
    assert (row["min_count"], float(row["min_confidence"]), row["miner"]) == (2, 0.5, "eclat")


@pytest.mark.parametrize("time_type", ["date", "timestamptz"])
def test_the_window_is_shown_and_a_run_that_empties_it_is_noticed(dsn, conn, time_type):
    conn.execute(f"CREATE TABLE sales AS SELECT 1 AS basket, 'a' AS item, '2020-01-20'::{time_type} AS at")
    with darm_pg.connect(f"{dsn} options='-c TimeZone=Asia/Tokyo'") as darm:
        darm.create(
            "old", **LINES | {"table": "sales"}, window="30 days", time="at", now="2020-01-31 09:00", min_count=1
        )
        (status,) = darm.status("old")
        assert (status.window_start, status.window_end) == tuple(datetime(2020, 1, day, tzinfo=UTC) for day in (1, 31))
        assert status.warnings == []
        darm.run("old")
        assert "fallen from 1 to 0. Its window now ends at" in darm.status("old")[0].warnings[0]
    assert "window_end" in CliRunner().invoke(cli, ["status", "--dsn", dsn]).stdout
