"""Backup and restore, and what a dump still holds after an erasure."""

import subprocess

import psycopg
import pytest

import darm_pg
from darm_pg.demo.programs import find_programs
from tests.support.accounts import accounts
from tests.support.oracle import LINES, assert_exact, fill, table_baskets

OPEN_TO_PUBLIC = """SELECT count(*) FROM pg_proc
                    WHERE pronamespace = 'darm'::regnamespace AND has_function_privilege('public', oid, 'EXECUTE')"""


def program(name, dsn, *options, given=None):
    command = [find_programs() / name, "--dbname", dsn, *options]
    return subprocess.run(command, input=given, stdout=subprocess.PIPE, check=True).stdout


@pytest.mark.parametrize("options", [[], ["--no-owner", "--no-acl"]])
def test_a_restored_model_carries_on(dsn, conn, darm, new_database, options):
    fill(conn, ["ab", "ab", "abc", "c"])
    darm.create("m", **LINES, min_count=2)
    with accounts(dsn) as account, new_database() as copy, darm_pg.connect(copy) as restored:
        worker = account("worker")
        darm.grant(worker.name, "worker")
        fill(conn, ["bc"])
        program("pg_restore", copy, *options, given=program("pg_dump", dsn, "--format=custom"))
        assert not restored.install()
        with psycopg.connect(copy, autocommit=True) as copied:
            assert copied.execute(OPEN_TO_PUBLIC).fetchone() == (0,)
            assert copied.execute("SELECT role FROM darm.roles").fetchall() == ([] if options else [(worker.name,)])
            assert restored.run()[0].mode == "rebuild"
            copied.execute("DELETE FROM lines WHERE basket = 1")
            assert restored.run()[0].deleted == 1
            assert_exact(copied, "m", table_baskets(copied), min_count=2)


def test_an_erased_item_leaves_with_the_next_run_and_its_counts_with_a_rebuild(dsn, conn, darm):
    fill(conn, [["a", "b"]] * 200 + [["a", "rare-medicine"]] * 2)
    darm.create("m", **LINES, min_count=2)
    conn.execute("DELETE FROM lines WHERE basket IN (SELECT basket FROM lines WHERE item = 'rare-medicine')")
    assert b"rare-medicine" in program("pg_dump", dsn)
    assert darm.run()[0].mode == "incremental"
    assert b"rare-medicine" not in program("pg_dump", dsn)
    history = "SELECT EXISTS (SELECT FROM darm.history)"
    assert conn.execute(history).fetchone() == (True,)
    darm.rebuild("m")
    assert conn.execute(history).fetchone() == (False,)
