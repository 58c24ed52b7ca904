"""Dumps, restores and logical replication."""

import subprocess

import psycopg
import pytest
from psycopg import sql
from psycopg.conninfo import make_conninfo

import darm_pg
from darm_pg.demo.server import PrivateServer
from tests.support.capturing import COLUMNS, PARTITIONED, PLAIN, ROWS, Source, client_program, scalar, wait_until
from tests.support.oracle import LINES, assert_exact, fill

RESTORED = "was replaced or restored"


def restore(dump, dsn, *options):
    client_program("pg_restore", "--exit-on-error", "--dbname", dsn, *options, input=dump)


def test_changes_from_before_a_dump_and_after_its_restore(darm, conn, dsn, empty_dsn):
    fill(conn, ["ab"] * 3)
    darm.create("m", **LINES, min_count=1)
    conn.execute("DELETE FROM lines WHERE basket = 1")
    restore(client_program("pg_dump", "-Fc", dsn), empty_dsn)
    with darm_pg.connect(empty_dsn) as elsewhere, psycopg.connect(empty_dsn, autocommit=True) as copy:
        copy.execute("DELETE FROM lines WHERE basket = 2")
        assert RESTORED in elsewhere.run()[0].reason
        assert_exact(copy, "m", ["ab"], min_count=1)


@pytest.mark.parametrize(
    "setup",
    [f"{PLAIN.replace('(basket int', '(gone text, basket int')}; ALTER TABLE lines DROP gone", PARTITIONED],
    ids=["plain", "partitioned"],
)
@pytest.mark.parametrize(
    "passes", [[[]], [["--schema-only"], ["--data-only", "--disable-triggers"]]], ids=["whole", "in two"]
)
def test_a_restored_database_rebuilds_and_captures(darm, conn, dsn, empty_dsn, setup, passes):
    source = Source(darm, conn, setup)
    conn.execute("DELETE FROM lines WHERE basket < 4; INSERT INTO lines VALUES (100, 'a')")
    dump = client_program("pg_dump", "-Fc", dsn)
    for options in passes:
        restore(dump, empty_dsn, *options)
    with darm_pg.connect(empty_dsn) as source.darm, psycopg.connect(empty_dsn, autocommit=True) as source.conn:
        source.execute("DELETE FROM lines WHERE basket = 4")
        source.assert_rebuilt(RESTORED)


def test_one_table_is_restored_in_place(darm, conn, dsn):
    source = Source(darm, conn)
    dump = client_program("pg_dump", "-Fc", "--table=lines", dsn)
    conn.execute("DELETE FROM lines WHERE basket < 50")
    darm.run()
    restore(dump, dsn, "--data-only")
    darm.run()
    source.assert_exact()
    conn.execute("DELETE FROM lines WHERE basket < 4")
    restore(dump, dsn, "--clean")
    source.assert_rebuilt(RESTORED)


def test_a_table_that_is_restored_after_its_model_changed_still_takes_writes(darm, conn, dsn):
    source = Source(darm, conn)
    dump = client_program("pg_dump", "-Fc", "--table=lines", dsn)
    darm.alter("m", where="note IS NULL")
    with pytest.raises(subprocess.CalledProcessError):  # Its triggers' function is gone.
        restore(dump, dsn, "--clean", "--if-exists")
    source.execute("DELETE FROM lines WHERE basket < 4")
    source.assert_rebuilt(RESTORED)


@pytest.fixture(scope="module")
def server():
    with PrivateServer({"wal_level": "logical", "wal_retrieve_retry_interval": "50ms", "fsync": "off"}) as server:
        yield server


def new_database(server, name):
    with psycopg.connect(server.dsn, autocommit=True) as admin:
        admin.execute(f"CREATE DATABASE {name}")
    return make_conninfo(server.dsn, dbname=name)


@pytest.mark.parametrize(
    ("name", "setup"), [("plain", PLAIN), ("partitioned", PARTITIONED)], ids=["plain", "partitioned"]
)
def test_a_logical_subscriber(server, name, setup):
    origin_dsn, copy_dsn = new_database(server, f"{name}_origin"), new_database(server, f"{name}_copy")
    with (
        psycopg.connect(origin_dsn, autocommit=True) as origin,
        psycopg.connect(copy_dsn, autocommit=True) as conn,
        darm_pg.connect(copy_dsn) as darm,
    ):

        def replicate(statement):
            origin.execute(statement)
            rows = "SELECT basket, item FROM lines ORDER BY 1, 2"
            wait_until(lambda: conn.execute(rows).fetchall() == origin.execute(rows).fetchall())

        key = "ALTER TABLE lines ADD PRIMARY KEY (basket, item)"
        origin.execute(f"CREATE TABLE lines ({COLUMNS}); {key}; {ROWS}; CREATE PUBLICATION lines FOR TABLE lines")
        origin.execute("SELECT pg_create_logical_replication_slot(%s, 'pgoutput')", [name])
        source = Source(darm, conn, f"{setup}; {key}; DELETE FROM lines")
        subscribe = "CREATE SUBSCRIPTION {} CONNECTION {} PUBLICATION lines WITH (create_slot = false)"
        conn.execute(sql.SQL(subscribe).format(sql.Identifier(name), origin_dsn))
        replicate("SELECT")
        assert scalar(conn, "SELECT pending FROM darm.status") == scalar(conn, "SELECT count(*) FROM lines")
        darm.run()
        replicate(
            """DELETE FROM lines WHERE basket < 4; INSERT INTO lines VALUES (100, 'a');
               UPDATE lines SET basket = 101 WHERE basket = 9"""
        )
        source.assert_incremental()
        replicate("TRUNCATE lines; INSERT INTO lines SELECT n, 'a' FROM generate_series(1, 20) n")
        source.assert_run("rebuild", "was truncated")
        conn.execute(f"DROP SUBSCRIPTION {name}")


def test_a_subscriber_finds_each_cleared_row_without_a_scan(server):
    origin_dsn, copy_dsn = new_database(server, "log_origin"), new_database(server, "log_copy")
    with (
        psycopg.connect(origin_dsn, autocommit=True) as conn,
        psycopg.connect(copy_dsn, autocommit=True) as copy,
        darm_pg.connect(origin_dsn) as darm,
    ):
        source = Source(darm, conn)
        restore(client_program("pg_dump", "-Fc", "--schema-only", origin_dsn), copy_dsn)
        conn.execute("CREATE PUBLICATION logs FOR TABLE darm.log_1")
        conn.execute("SELECT pg_create_logical_replication_slot('logs', 'pgoutput')")
        subscribe = (
            "CREATE SUBSCRIPTION logs CONNECTION {} PUBLICATION logs WITH (create_slot = false, copy_data = false)"
        )
        copy.execute(sql.SQL(subscribe).format(origin_dsn))
        conn.execute("INSERT INTO lines SELECT 100, 'a' FROM generate_series(1, 500)")
        source.assert_incremental()
        statistics = "SELECT seq_scan FROM pg_stat_user_tables WHERE relname = 'log_1' AND n_tup_del = 500"
        # PostgreSQL 14's subscriber reports its statistics only when it commits.
        wait_until(lambda: conn.execute("INSERT INTO lines VALUES (100, 'a')") and copy.execute(statistics).fetchone())
        assert scalar(copy, statistics) < 5
        copy.execute("DROP SUBSCRIPTION logs")


def test_a_publication_of_all_tables_stops_no_command(empty_dsn):
    with darm_pg.connect(empty_dsn) as darm, psycopg.connect(empty_dsn, autocommit=True) as conn:
        conn.execute("CREATE PUBLICATION everything FOR ALL TABLES")
        darm.install(allow_published=True)
        source = Source(darm, conn, f"{PLAIN}; ALTER TABLE lines REPLICA IDENTITY FULL")
        source.assert_capturing()
        source.execute("TRUNCATE lines", ROWS)
        source.assert_rebuilt("was truncated")
        darm.alter("m", where="note IS NULL")
        darm.rebuild("m")
        keyless = """SELECT array_agg(relname) FROM pg_class c
                     WHERE relnamespace = 'darm'::regnamespace AND relkind = 'r' AND relnatts > 0
                       AND relreplident <> 'f'
                       AND NOT EXISTS (SELECT FROM pg_index WHERE indrelid = c.oid AND indisprimary)"""
        assert scalar(conn, keyless) is None
        assert darm.uninstall()
