"""Killed workers, lost connections, crashes and a pooler lose nothing and count nothing twice."""

import os
import shutil
import signal
import subprocess
import sys
import uuid
from contextlib import contextmanager, suppress
from itertools import count

import psycopg
import pytest
from psycopg import pq
from psycopg.conninfo import make_conninfo

import darm_pg
from darm_pg import DarmError
from darm_pg.demo.server import PrivateServer
from darm_pg.reading import fetching, slicing
from tests.support.capturing import (
    ATTACH_NEW,
    NEW_TABLE,
    PARTITIONED,
    PLAIN,
    THRESHOLDS,
    Source,
    after_the_snapshot,
    before_each_statement,
    scalar,
    wait_until,
)
from tests.support.oracle import LINES, assert_exact, itemsets, table_baskets

CHANGE = "DELETE FROM lines WHERE basket < 4; INSERT INTO lines VALUES (6, 'a'), (100, 'b')"
WORKERS = "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND application_name = 'darm-pg'"


def is_cut_short(dsn, command, transactions):
    """Run a command that dies, as far as the server can tell, after this many transactions."""
    begun = count()

    def die(worker, statement):
        if str(statement).startswith("SET TRANSACTION ISOLATION") and next(begun) >= transactions:
            worker.close()

    with darm_pg.connect(dsn) as client, before_each_statement(die), suppress(DarmError):
        command(client)
    return next(begun) > transactions


def leftovers(conn):
    query = r"""SELECT relname FROM pg_class WHERE relname ~ '^(log|lock)_\d+$'
                UNION ALL SELECT proname FROM pg_proc WHERE proname ~ '^append_'
                UNION ALL SELECT tgname FROM pg_trigger WHERE NOT tgisinternal"""
    return conn.execute(query).fetchall()


def test_the_connection_is_lost_before_each_statement_of_a_run(darm, conn):
    source = Source(darm, conn)
    for last in count():
        sent = count()

        def cut(worker, statement, last=last, sent=sent):
            if next(sent) == last:
                conn.execute("SELECT pg_terminate_backend(%s)", [worker.info.backend_pid])
                worker.pgconn.exec_(b"SELECT pg_sleep(60)")

        before = itemsets(conn, "m")
        conn.execute(f"INSERT INTO lines VALUES ({100 + last}, 'a'), ({100 + last}, 'b')")
        try:
            with before_each_statement(cut):
                darm.run()
        except DarmError as error:
            assert "try again" in str(error)  # noqa: PT017  # The last run is not cut short.
            assert itemsets(conn, "m") == before
            assert source.assert_incremental().inserted == 1
        source.assert_exact()
        if next(sent) <= last:
            break
    assert last > 20


def test_a_create_that_dies_can_be_repeated_or_dropped(darm, conn, dsn):
    conn.execute(PARTITIONED)
    for transactions in count():
        if not is_cut_short(dsn, lambda client: client.create("m", **LINES, **THRESHOLDS), transactions):
            break
        conn.execute(CHANGE)
        if transactions % 2 == 0 or not darm.status():
            darm.create("m", **LINES, **THRESHOLDS, if_not_exists=True)
            darm.run()
            assert_exact(conn, "m", table_baskets(conn), **THRESHOLDS)
        darm.drop("m")
        assert leftovers(conn) == []
    assert transactions > 8


def test_an_alter_that_dies_leaves_the_old_model_or_the_new(darm, conn, dsn):
    source = Source(darm, conn, f"{PLAIN}; UPDATE lines SET note = translate(item, 'ab', 'ba')")
    for transactions in count():
        other = "note" if source.names["item"] == "item" else "item"
        if not is_cut_short(dsn, lambda client, other=other: client.alter("m", item=other), transactions):
            break
        source.names["item"] = scalar(conn, "SELECT item FROM darm.models")
        conn.execute(f"DELETE FROM lines WHERE basket = {transactions + 1}")
        darm.run()
        source.assert_exact()
        assert scalar(conn, "SELECT count(*) FROM darm.feed") == 1 or darm.status()[0].problems
        darm.alter("m")
        assert scalar(conn, "SELECT count(*) FROM darm.feed") == 1
    assert transactions > 8


def test_a_drop_that_dies_leaves_a_model_that_runs(darm, conn, dsn):
    source = Source(darm, conn, PARTITIONED)
    for transactions in count():
        if not is_cut_short(dsn, lambda client: client.drop("m"), transactions):
            break
        conn.execute(f"DELETE FROM lines WHERE basket % 20 = {transactions}")
        darm.run()
        source.assert_exact()
    assert transactions > 5
    assert leftovers(conn) == []


def test_a_run_that_dies_while_it_adopts_and_releases_partitions(darm, conn, dsn):
    source = Source(darm, conn, f"{PARTITIONED}; {NEW_TABLE}")
    for transactions in count():
        is_attached = transactions % 2
        leaving, joining = ("p4", "p1") if is_attached else ("p1", "p4")
        bounds = "(1) TO (21)" if is_attached else "(200) TO (300)"
        conn.execute(f"ALTER TABLE lines DETACH PARTITION {leaving}")
        conn.execute(f"ALTER TABLE lines ATTACH PARTITION {joining} FOR VALUES FROM {bounds}")
        has_died = is_cut_short(dsn, lambda client: client.run(), transactions)
        conn.execute(f"INSERT INTO p1 VALUES ({transactions + 1}, 'a'); INSERT INTO p4 VALUES (203, 'a')")
        conn.execute(f"DELETE FROM lines WHERE basket = {30 + transactions}")
        source.assert_incremental()
        if not has_died:
            break
    assert transactions > 6


@pytest.mark.parametrize("table", ["darm.place", "darm.model_state", "darm.run"])
def test_kill_9_in_the_middle_of_a_run(darm, conn, dsn, table):
    source = Source(darm, conn)
    before = itemsets(conn, "m")
    conn.execute(
        f"""{CHANGE}; SELECT pg_advisory_lock(1);
            CREATE FUNCTION stall() RETURNS trigger LANGUAGE plpgsql
            AS 'BEGIN PERFORM pg_advisory_xact_lock(1); RETURN NULL; END' SET lock_timeout = 0;
            CREATE TRIGGER stall AFTER INSERT OR UPDATE OR DELETE ON {table} EXECUTE FUNCTION stall()"""
    )
    darm.close()
    with subprocess.Popen([sys.executable, "-m", "darm_pg", "run", "--dsn", dsn]) as worker:
        try:
            wait_until(lambda: scalar(conn, f"{WORKERS} AND wait_event = 'advisory'"))
        finally:
            worker.kill()
    assert worker.returncode == -signal.SIGKILL
    conn.execute("SELECT pg_advisory_unlock(1)")
    wait_until(lambda: not scalar(conn, WORKERS))
    assert itemsets(conn, "m") == before
    assert source.assert_incremental().baskets == 88


@pytest.fixture(scope="module")
def server():
    with PrivateServer({"max_prepared_transactions": 1, "fsync": "off"}) as server:
        yield server


@pytest.fixture
def own_dsn(server):
    name = f"test_{uuid.uuid4().hex}"
    with psycopg.connect(server.dsn, autocommit=True) as admin:
        admin.execute(f'CREATE DATABASE "{name}"')
    return make_conninfo(server.dsn, dbname=name)


def test_the_server_crashes_in_a_run_and_under_a_prepared_transaction(server, own_dsn):
    with darm_pg.connect(own_dsn) as darm:
        with psycopg.connect(own_dsn, autocommit=True) as conn:
            source = Source(darm, conn)
            before = itemsets(conn, "m")
            source.execute(CHANGE, "BEGIN", "DELETE FROM lines WHERE basket = 9", "PREPARE TRANSACTION 'late'")

        def crash(worker, statement):
            if "INSERT INTO darm.run" in str(statement):
                server.stop("immediate")

        with before_each_statement(crash), pytest.raises(DarmError):
            darm.run()
        server.start()
        with psycopg.connect(own_dsn, autocommit=True) as source.conn:
            assert itemsets(source.conn, "m") == before
            assert source.assert_incremental().baskets == 88
            source.execute("COMMIT PREPARED 'late'")
            assert source.assert_incremental().baskets == 87


@contextmanager
def pgbouncer(server, dsn, pool_size):
    """A pooler in transaction mode, whose socket is in the server's private folder."""
    program = shutil.which("pgbouncer", path=f"{os.environ['PATH']}:/usr/sbin")
    assert program, "These tests need pgbouncer, which `make test` provides."
    config, owner = server.folder / "pgbouncer.ini", server.folder.stat()
    config.write_text(
        f"""[databases]
* = host={server.folder} user=postgres
[pgbouncer]
unix_socket_dir = {server.folder}
listen_port = 6432
auth_type = any
pool_mode = transaction
server_round_robin = 1
default_pool_size = {pool_size}
"""
    )
    os.chown(config, owner.st_uid, -1)
    pooled = make_conninfo(dsn, port=6432)
    with subprocess.Popen([program, "--quiet", config], user=owner.st_uid) as pooler:
        try:
            wait_until(lambda: pq.PGconn.ping(pooled.encode()) == pq.Ping.OK)
            yield pooled
        finally:
            pooler.kill()


SESSION_STATE = """SELECT ARRAY(SELECT name FROM pg_settings WHERE source = 'session' AND name <> ALL (%s)),
                          (SELECT count(*) FROM pg_prepared_statements),
                          (SELECT count(*) FROM pg_cursors WHERE name <> ''),
                          (SELECT count(*) FROM pg_locks WHERE locktype = 'advisory'), current_user"""
# The pooler sets these for each client, and the last is each transaction's own.
NEVER_LEAKING = [
    "application_name",
    "client_encoding",
    "DateStyle",
    "TimeZone",
    "standard_conforming_strings",
    "transaction_isolation",
]


@pytest.mark.parametrize("pool_size", [1, 3])
def test_every_command_works_through_pgbouncer_and_leaves_nothing_in_its_sessions(
    server, own_dsn, pool_size, monkeypatch
):
    # A slice to a page, so that a build asks for more connections than the pool has.
    monkeypatch.setattr(slicing, "SLICE_BYTES", 1)
    monkeypatch.setattr(fetching, "core_count", lambda: 4)
    with (
        pgbouncer(server, own_dsn, pool_size) as pooled,
        darm_pg.connect(pooled) as darm,
        psycopg.connect(pooled, autocommit=True, prepare_threshold=None) as conn,
    ):
        setup = f"{PARTITIONED}; INSERT INTO lines SELECT l.* FROM lines l, generate_series(1, 20)"
        source = Source(darm, conn, setup, where="item <> 'z'")
        for basket in range(1, 8):
            conn.execute(f"DELETE FROM lines WHERE basket = {basket}")
            source.assert_incremental()
        source.execute(NEW_TABLE, ATTACH_NEW)
        if pool_size > 1:
            meanwhile = []
            with darm_pg.connect(pooled) as other:
                after_the_snapshot(monkeypatch, lambda: meanwhile.extend(other.run()))
                darm.rebuild("m")
            assert meanwhile[0].mode == "busy"
        darm.alter("m", where=None)
        source.assert_capturing()
        assert darm.verify("m").ok
        assert darm.status()[0].ok
        assert darm.uninstall()
        for _ in range(pool_size):
            assert conn.execute(SESSION_STATE, [NEVER_LEAKING]).fetchone() == ([], 0, 0, 0, "postgres")
