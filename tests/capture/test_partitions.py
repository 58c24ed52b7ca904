"""Partitions and inheritance: a table that joins or leaves costs its own rows, and the rest is noticed."""

import psycopg
import pytest

from tests.support.capturing import (
    ATTACH_NEW,
    COLUMNS,
    NEW_TABLE,
    PARTITIONED,
    ROWS,
    Source,
    after_the_snapshot,
    execute_elsewhere,
    in_background,
    open_transaction,
    scalar,
    wait_for_a_blocked_session,
)
from tests.support.oracle import LINES, assert_exact

DETACH = "ALTER TABLE lines DETACH PARTITION p1"
ATTACH = "ALTER TABLE lines ATTACH PARTITION p1 FOR VALUES FROM (1) TO (21)"
EDIT = "DELETE FROM p1 WHERE basket = 3; INSERT INTO p1 VALUES (6, 'a')"
DROP = "SELECT darm.drop_partition('p1')"

# Statements, and the baskets that the run deletes and inserts.
INCREMENTAL = {
    "writes aimed at partitions": (
        [EDIT, "DELETE FROM p3 WHERE basket = 80", "DELETE FROM p3a WHERE basket = 81"],
        4,
        2,
    ),
    "a new partition": (
        ["CREATE TABLE p4 PARTITION OF lines FOR VALUES FROM (200) TO (300)", "INSERT INTO lines VALUES (200, 'a')"],
        *(0, 1),
    ),
    "attach and edit": ([NEW_TABLE, ATTACH_NEW, "DELETE FROM lines WHERE basket = 202"], 0, 1),
    "edit, detach and edit": (["DELETE FROM p1 WHERE basket = 1", DETACH, EDIT], 20, 0),
    "detach concurrently": ([f"{DETACH} CONCURRENTLY", EDIT], 20, 0),
    "detach two levels": (["ALTER TABLE lines DETACH PARTITION p3"], 20, 0),
    "detach, edit and attach": ([DETACH, EDIT, ATTACH], 2, 1),
    "detach and archive": ([DETACH, "CREATE SCHEMA old; ALTER TABLE p1 SET SCHEMA old"], 20, 0),
    "rename a partition": ([EDIT, 'ALTER TABLE p1 RENAME TO "P %s"'], 2, 1),
    "truncate": ([EDIT, "TRUNCATE p1"], 20, 0),
    "truncate twice and refill": (["TRUNCATE p1; TRUNCATE p1", "TRUNCATE p1", "INSERT INTO p1 VALUES (1, 'b')"], 20, 1),
    "truncate two levels": (["TRUNCATE p3", "BEGIN; TRUNCATE p1; ROLLBACK"], 20, 0),
    "the drop helper": ([EDIT, DROP], 20, 0),
    "the drop helper on two levels": (["SELECT darm.drop_partition('p3')"], 20, 0),
    "the drop helper after a detach": ([f"{DETACH} CONCURRENTLY", EDIT, DROP], 20, 0),
    "attach, edit and drop between runs": (
        [NEW_TABLE, ATTACH_NEW, "DELETE FROM lines WHERE basket IN (3, 201)", "DROP TABLE p4"],
        *(1, 0),
    ),
}

REBUILT = {
    "a bare drop": (["DROP TABLE p1"], "public.p1 was dropped"),
    "detach and drop": ([DETACH, "DROP TABLE p1"], "public.p1 was dropped"),
    "truncate the root": (["TRUNCATE lines"], "public.lines was truncated"),
    "disable one leaf": (
        [f"ALTER TABLE p1 DISABLE TRIGGER ALL; {EDIT}; ALTER TABLE p1 ENABLE TRIGGER ALL"],
        "public.p1 had its capture triggers disabled",
    ),
    "disable, then the drop helper": ([f"ALTER TABLE p1 DISABLE TRIGGER ALL; {EDIT}", DROP], "public.p1 was dropped"),
    "detach, rewrite and attach": (
        [DETACH, "ALTER TABLE p1 ALTER item TYPE text USING 'a'", ATTACH],
        "public.p1 was rewritten",
    ),
    "detach and drop a column": ([DETACH, "ALTER TABLE p1 DROP item", "DELETE FROM p1"], "public.p1 had a tracked"),
}


@pytest.fixture
def source(darm, conn):
    return Source(darm, conn, PARTITIONED)


def triggered_tables(conn):
    return {name for (name,) in conn.execute("SELECT tgrelid::regclass::text FROM pg_trigger WHERE NOT tgisinternal")}


@pytest.mark.parametrize("case", INCREMENTAL)
def test_it_costs_that_partition_only(source, conn, case):
    statements, deleted, inserted = INCREMENTAL[case]
    source.execute(*statements)
    run = source.assert_incremental()
    assert (run.deleted, run.inserted) == (deleted, inserted)
    tree = conn.execute("SELECT relid::text FROM pg_partition_tree('lines') WHERE isleaf OR level = 0")
    assert triggered_tables(conn) == {name for (name,) in tree}
    source.assert_run("idle")


@pytest.mark.parametrize("case", REBUILT)
def test_it_is_noticed(source, case):
    statements, reason = REBUILT[case]
    source.execute(*statements)
    source.assert_rebuilt(reason)


@pytest.mark.parametrize(
    "statement", ["DROP TABLE jan", "TRUNCATE jan", "ALTER TABLE lines DETACH PARTITION jan", DROP.replace("p1", "jan")]
)
def test_retention(darm, conn, statement):
    conn.execute("""CREATE TABLE lines (basket integer, item text, month integer) PARTITION BY LIST (month)""")
    assert darm.create("m", **LINES, min_count=1).run.baskets == 0
    conn.execute(
        """CREATE TABLE jan PARTITION OF lines FOR VALUES IN (1); CREATE TABLE feb PARTITION OF lines FOR VALUES IN (2);
           INSERT INTO lines SELECT n, unnest('{a,b}'::text[]), 1 FROM generate_series(1, 3) n;
           INSERT INTO lines SELECT n, unnest('{c,d}'::text[]), 2 FROM generate_series(4, 5) n"""
    )
    darm.run()
    conn.execute(statement)
    darm.run()
    assert_exact(conn, "m", ["cd"] * 2, min_count=1)


def test_a_partition_that_left_can_come_back(source):
    source.execute(DETACH)
    source.assert_incremental()
    source.execute(EDIT, ATTACH)
    assert source.assert_incremental().inserted == 19
    source.execute(DETACH)
    source.assert_incremental()
    source.execute(DROP)
    source.assert_run("idle")


def test_an_interrupted_detach_counts_as_done(source, conn, dsn):
    with open_transaction(dsn, "SELECT FROM lines"), psycopg.connect(dsn, autocommit=True) as other:
        detaching = in_background(other.execute, f"{DETACH} CONCURRENTLY")
        wait_for_a_blocked_session(conn)
        other.cancel_safe()
        assert isinstance(detaching.exception(), psycopg.errors.QueryCanceled)
    assert source.assert_incremental().deleted == 20
    source.execute(f"{DETACH} FINALIZE")
    source.assert_run("idle")


def test_a_truncate_under_an_old_snapshot_is_not_trusted(source, conn, dsn):
    with open_transaction(dsn, "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ", "SELECT") as other:
        conn.execute(EDIT)
        other.execute("TRUNCATE p1")
    source.assert_rebuilt("public.p1 was truncated")


def test_the_drop_helper_refuses_what_it_cannot_do(source, conn, dsn):
    with pytest.raises(psycopg.Error, match="whole source, not a partition"):
        conn.execute("SELECT darm.drop_partition('lines')")
    with open_transaction(dsn, "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ") as other:
        with pytest.raises(psycopg.Error, match="older snapshot"):
            other.execute(DROP)
        other.rollback()
    with open_transaction(dsn, "SELECT FROM lines"), pytest.raises(psycopg.errors.LockNotAvailable):
        conn.execute(DROP)
    source.assert_run("idle")


def test_the_drop_helper_copies_while_the_partition_takes_writes(source, conn, dsn):
    source.execute(
        EDIT,
        """CREATE FUNCTION stall() RETURNS trigger LANGUAGE plpgsql
           AS 'BEGIN PERFORM pg_advisory_xact_lock(1); RETURN NULL; END';
           CREATE TRIGGER stall AFTER INSERT ON darm.log_1 FOR EACH ROW WHEN (NEW.kind = 'M') EXECUTE FUNCTION stall();
           SELECT pg_advisory_lock(1); SET lock_timeout = '1ms'""",
    )
    dropping = in_background(execute_elsewhere, dsn, DROP)
    wait_for_a_blocked_session(conn)
    source.execute("UPDATE lines SET basket = basket + 15 WHERE basket < 9", "INSERT INTO lines VALUES (1, 'b')")
    assert source.darm.run()[0].mode == "busy"
    conn.execute("SELECT pg_advisory_unlock(1)")
    dropping.result()
    assert source.darm.verify("m").ok
    assert source.assert_incremental().baskets == 70


def test_a_new_partition_is_dropped_while_it_gets_its_triggers(source, darm, conn, dsn):
    source.execute(NEW_TABLE, ATTACH_NEW)
    with open_transaction(dsn, "LOCK TABLE p4 IN SHARE MODE") as other:
        running = in_background(darm.run)
        wait_for_a_blocked_session(conn)
        other.execute("DROP TABLE p4")
    assert running.result()[0].mode == "idle"


def test_an_attach_during_a_run_waits_for_the_next(source, darm, conn, monkeypatch):
    source.execute(NEW_TABLE)
    after_the_snapshot(monkeypatch, lambda: conn.execute(ATTACH_NEW))
    assert darm.rebuild("m").baskets == 90
    assert source.assert_incremental().inserted == 2


def test_a_detached_table_that_is_truncated_after_the_snapshot(source, conn, monkeypatch):
    source.execute(DETACH)
    after_the_snapshot(monkeypatch, lambda: conn.execute("TRUNCATE p1"))
    assert source.assert_incremental().deleted == 20


def test_inheritance_children(darm, conn):
    source = Source(darm, conn, f"CREATE TABLE lines ({COLUMNS}); CREATE TABLE p1 () INHERITS (lines); {ROWS}")
    for statements in (
        ["INSERT INTO p1 VALUES (6, 'a'), (100, 'b'), (101, 'c')", "DELETE FROM lines WHERE basket = 100"],
        [NEW_TABLE, "ALTER TABLE p4 INHERIT lines"],
        ["CREATE TABLE brief () INHERITS (lines)", "INSERT INTO brief VALUES (3, 'a')"],
        ["ALTER TABLE p4 NO INHERIT lines", "TRUNCATE p1"],
    ):
        source.execute(*statements, "DELETE FROM lines WHERE basket = (SELECT min(basket) FROM lines)")
        source.assert_incremental()


CHILD = "CREATE TABLE child () INHERITS (lines); INSERT INTO child VALUES (3, 'a'), (100, 'b')"
PARENT = (
    f"CREATE TABLE parent ({COLUMNS}) PARTITION BY RANGE (basket); ALTER TABLE parent ATTACH PARTITION lines DEFAULT"
)


@pytest.mark.parametrize(
    ("statements", "reason"),
    [
        ([CHILD], "its inheritance"),
        ([CHILD, "DELETE FROM lines WHERE basket = 100", "DROP TABLE child", "ANALYZE lines"], "its definition"),
        ([PARENT, "DELETE FROM parent WHERE basket = 3"], "its inheritance"),
        (
            [PARENT, "DELETE FROM parent WHERE basket = 3", "ALTER TABLE parent DETACH PARTITION lines"],
            "a parent table",
        ),
    ],
    ids=["a child", "a short-lived child", "a parent", "a short-lived parent"],
)
def test_a_plain_table_gains_relatives(darm, conn, statements, reason):
    source = Source(darm, conn)
    is_plain = scalar(conn, "SELECT darm.transition_tables_are_complete()")
    source.execute(*statements)
    if is_plain:
        source.assert_rebuilt(reason)
    else:
        darm.run()
        source.assert_capturing()
