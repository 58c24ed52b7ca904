"""Workers, writers, readers and DDL at the same time."""

import threading
from itertools import count

import psycopg
import pytest
from psycopg.conninfo import make_conninfo

import darm_pg
from darm_pg import DarmError
from darm_pg.capture import triggers
from darm_pg.demo.server import PrivateServer
from darm_pg.reading import fetching, slicing
from tests.support.capturing import (
    PARTITIONED,
    PLAIN,
    THRESHOLDS,
    Source,
    after_the_snapshot,
    before_each_statement,
    execute_elsewhere,
    in_background,
    open_transaction,
    scalar,
    wait_for_a_blocked_session,
    wait_until,
)
from tests.support.oracle import LINES, assert_exact, itemsets, rules, table_baskets

both_layouts = pytest.mark.parametrize("setup", [PLAIN, PARTITIONED], ids=["plain", "partitioned"])
DELETE = "DELETE FROM lines WHERE basket < 4"


@pytest.fixture
def other_worker(dsn):
    with darm_pg.connect(dsn) as client:
        yield client


@both_layouts
def test_a_write_that_is_open_during_create_counts_once(darm, conn, dsn, setup):
    conn.execute(setup)
    with open_transaction(dsn, "INSERT INTO lines VALUES (6, 'a'), (100, 'b')", DELETE):
        creating = in_background(Source, darm, conn, "SELECT")
        with psycopg.connect(dsn, autocommit=True) as writer:
            wait_for_a_blocked_session(writer)
            # It would wait for ever if it queued behind a `create` that waits for the open transaction.
            writer.execute("SET lock_timeout = '20s'; INSERT INTO lines VALUES (12, 'a')")
    creating.result().assert_run("idle")


def test_create_gives_up_on_a_transaction_that_never_ends(darm, conn, dsn, monkeypatch):
    monkeypatch.setattr(triggers, "PATIENCE_SECONDS", 0)
    conn.execute(PLAIN)
    with (
        open_transaction(dsn, DELETE),
        pytest.raises(DarmError, match=r"Could not lock public\.lines.*pg_stat_activity"),
    ):
        darm.create("m", **LINES, **THRESHOLDS)
    assert (
        scalar(
            conn, "SELECT (SELECT count(*) FROM darm.model) + (SELECT count(*) FROM pg_trigger WHERE NOT tgisinternal)"
        )
        == 0
    )


@both_layouts
def test_a_write_before_every_statement_of_every_command(darm, conn, setup):
    conn.execute(f"{setup}; UPDATE lines SET note = item; SET lock_timeout = '1ms'")
    steps, waited = count(), []

    def write(worker, statement):
        n = next(steps)
        try:
            conn.execute(
                f"""INSERT INTO lines VALUES ({100 + n % 50}, '{"abc"[n % 3]}', 'a');
                    DELETE FROM lines WHERE basket = {100 + n * 7 % 50}"""
            )
        except psycopg.errors.LockNotAvailable:
            waited.append(statement)

    with before_each_statement(write):
        source = Source(darm, conn, "SELECT")
    for command in (
        darm.run,
        lambda: darm.rebuild("m"),
        lambda: darm.verify("m"),
        lambda: darm.alter("m", item="note"),
    ):
        source.assert_incremental()
        with before_each_statement(write):
            command()
    source.names["item"] = "note"
    source.assert_incremental()
    with before_each_statement(write):
        darm.create("other", **LINES, **THRESHOLDS)
        darm.drop("m")
        darm.uninstall()
    assert waited == []
    assert next(steps) > 100


def test_a_second_worker_finds_the_model_busy(darm, other_worker, conn, monkeypatch):
    source = Source(darm, conn)
    darm.create("other", **LINES, **THRESHOLDS)
    conn.execute(DELETE)
    meanwhile = []
    after_the_snapshot(monkeypatch, lambda: meanwhile.extend(other_worker.run()))
    assert source.assert_incremental().deleted == 3
    assert [(run.model, run.mode) for run in meanwhile] == [("m", "busy"), ("other", "incremental")]


def test_a_worker_that_waited_sees_what_the_first_one_did(darm, other_worker, conn, monkeypatch):
    source = Source(darm, conn)
    conn.execute(DELETE)
    waiting = []

    def start_the_second():
        waiting.append(in_background(other_worker.alter, "m", min_count=5))
        wait_for_a_blocked_session(conn)

    after_the_snapshot(monkeypatch, start_the_second)
    assert darm.run()[0].deleted == 3
    assert waiting[0].result().run.baskets == 87
    source.assert_run("idle")


def test_racing_workers_count_each_change_once(darm, conn, dsn):
    source = Source(darm, conn, PARTITIONED)
    is_done = threading.Event()

    def work():
        with darm_pg.connect(dsn) as worker:
            return list(worker.watch(interval=0.001, stop=is_done))

    workers = [in_background(work) for _ in range(3)]
    try:
        for basket in range(1, 16):
            conn.execute(f"DELETE FROM lines WHERE basket = {basket}")
            if basket % 3 == 0:
                wait_until(lambda: scalar(conn, "SELECT pending = 0 FROM darm.status"))
    finally:
        is_done.set()
    runs = [run for worker in workers for run in worker.result()]
    assert {run.mode for run in runs} <= {"incremental", "idle", "busy"}
    assert sum(run.deleted or 0 for run in runs) == 15
    source.assert_exact()


def test_racing_creates_make_one_model(conn, dsn):
    conn.execute(PARTITIONED)

    def create():
        with darm_pg.connect(dsn) as client:
            client.create("m", **LINES, **THRESHOLDS, if_not_exists=True)

    for creating in [in_background(create) for _ in range(3)]:
        creating.result()
    assert scalar(conn, "SELECT count(*) FROM darm.capture") == 1
    assert_exact(conn, "m", table_baskets(conn), **THRESHOLDS)


def test_drop_waits_for_a_run_without_holding_up_writers(darm, other_worker, conn, monkeypatch):
    Source(darm, conn)
    dropping = []

    def start_dropping():
        dropping.append(in_background(other_worker.drop, "m"))
        wait_for_a_blocked_session(conn)
        conn.execute(f"SET LOCAL lock_timeout = '1ms'; {DELETE}")

    after_the_snapshot(monkeypatch, start_dropping)
    assert darm.rebuild("m").baskets == 90
    dropping[0].result()
    assert (
        scalar(
            conn,
            "SELECT (SELECT count(*) FROM darm.item) + (SELECT count(*) FROM pg_trigger WHERE NOT tgisinternal)",
        )
        == 0
    )


@pytest.mark.parametrize("command", ["run", "rebuild", "alter"])
def test_readers_never_wait_and_never_see_half_a_run(darm, conn, command):
    source = Source(darm, conn)
    conn.execute("DELETE FROM lines WHERE item = 'c' OR basket < 9; SET lock_timeout = '1ms'")

    def read():
        baskets, pending = conn.execute("SELECT baskets, pending FROM darm.status").fetchone()
        return baskets, pending, itemsets(conn, "m"), rules(conn, "m")

    seen = [read()]
    with before_each_statement(lambda worker, statement: seen.append(read())):
        getattr(darm, command)("m", **({"max_basket_size": 50} if command == "alter" else {}))
    source.assert_exact()
    before, after = seen[0], read()
    assert before[2] != after[2]
    assert seen == [before] * seen.count(before) + [after] * seen.count(after)


def test_a_reader_s_open_transaction_does_not_hold_up_a_run(darm, conn, dsn):
    source = Source(darm, conn)
    before = rules(conn, "m")
    conn.execute(DELETE)
    reads = ("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ", "TABLE darm.rules", "TABLE darm.status", "TABLE lines")
    with open_transaction(dsn, *reads) as reader:
        source.assert_incremental()
        darm.rebuild("m")
        assert rules(reader, "m") == before != rules(conn, "m")


@pytest.mark.parametrize(
    ("statement", "reason"),
    [("TRUNCATE lines", "was truncated"), ("ALTER TABLE lines ALTER note TYPE integer USING 1", "was rewritten")],
)
def test_a_rewrite_waits_for_the_run_whose_helpers_do_not_wait_for_it(darm, conn, dsn, monkeypatch, statement, reason):
    # A slice to a page, so that the build asks for further connections.
    monkeypatch.setattr(slicing, "SLICE_BYTES", 1)
    monkeypatch.setattr(fetching, "core_count", lambda: 4)
    source = Source(darm, conn, f"{PLAIN}; INSERT INTO lines SELECT l.* FROM lines l, generate_series(1, 20)")
    rewriting, helpers = [], []
    join = fetching.joined_snapshot
    monkeypatch.setattr(fetching, "joined_snapshot", lambda *arguments: helpers.append(1) or join(*arguments))

    def start_rewriting():
        rewriting.append(in_background(execute_elsewhere, dsn, statement))
        wait_for_a_blocked_session(conn)

    after_the_snapshot(monkeypatch, start_rewriting)
    assert darm.rebuild("m").baskets == 90
    assert helpers
    rewriting[0].result()
    source.assert_rebuilt(reason)


def test_a_run_that_waited_for_a_rewrite_reads_its_result(darm, conn, dsn):
    source = Source(darm, conn)
    with open_transaction(dsn, "TRUNCATE lines", "INSERT INTO lines SELECT n, 'a' FROM generate_series(1, 20) n"):
        running = in_background(darm.run)
        wait_for_a_blocked_session(conn)
    assert running.result()[0].baskets == 20
    source.assert_exact()


def test_a_trigger_that_is_disabled_during_a_run_shows_in_the_next(darm, conn, monkeypatch):
    source = Source(darm, conn)
    unseen = f"""ALTER TABLE lines DISABLE TRIGGER ALL; {DELETE}; DO $$ DECLARE t record; BEGIN
                 FOR t IN SELECT * FROM darm.wanted_trigger JOIN darm.survey(1) USING (style) LOOP
                     EXECUTE format('ALTER TABLE lines ENABLE %s TRIGGER %I',
                                    CASE t.enabled WHEN 'A' THEN 'ALWAYS' WHEN 'R' THEN 'REPLICA' END,
                                    'darm_1_' || t.suffix);
                 END LOOP; END $$"""
    after_the_snapshot(monkeypatch, lambda: conn.execute(unseen))
    assert darm.run()[0].mode == "idle"
    source.assert_rebuilt("had its capture triggers disabled")


def test_the_role_s_own_defaults_do_not_matter(conn, dsn):
    defaults = {
        "default_transaction_isolation": "serializable",
        "idle_in_transaction_session_timeout": "10s",
        "array_nulls": "off",
        "quote_all_identifiers": "on",
        "standard_conforming_strings": "off",
        "transform_null_equals": "on",
        "session_replication_role": "replica",
    }
    options = " ".join(f"-c {name}={value}" for name, value in defaults.items())
    with darm_pg.connect(make_conninfo(dsn, options=options)) as odd, darm_pg.connect(dsn) as usual:
        source = Source(odd, conn, PARTITIONED, where="item <> 'z'")
        source.assert_capturing()
        source.darm = usual
        source.assert_capturing()
        odd.drop("m")
    assert scalar(conn, "SELECT count(*) FROM darm.capture") == 0


def test_the_logs_do_not_grow_from_run_to_run():
    """Any open snapshot on a server can hold vacuum back, so this one has a server to itself."""
    with (
        PrivateServer({"fsync": "off", "autovacuum": "off"}) as server,
        psycopg.connect(server.dsn, autocommit=True) as conn,
        darm_pg.connect(server.dsn) as darm,
    ):
        source = Source(darm, conn)
        sizes = []
        for _ in range(8):
            conn.execute("INSERT INTO lines SELECT 100, 'a' FROM generate_series(1, 5000)")
            conn.execute("DELETE FROM lines WHERE basket = 100")
            sizes.append(scalar(conn, "SELECT pg_table_size('darm.log_1')"))
            source.assert_incremental()
        assert sizes[-1] < 1.5 * sizes[0]
