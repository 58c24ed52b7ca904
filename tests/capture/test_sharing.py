"""Models on one table share its triggers and its log, and each reads at its own pace."""

import random

import psycopg
import pytest
from psycopg.pq import TransactionStatus

import darm_pg
from darm_pg import DarmError
from tests.support.capturing import (
    ATTACH_NEW,
    NEW_TABLE,
    PARTITIONED,
    PLAIN,
    THRESHOLDS,
    Source,
    after_the_snapshot,
    before_each_statement,
    client_program,
    open_transaction,
    scalar,
)
from tests.support.oracle import LINES, assert_exact, table_baskets

both_layouts = pytest.mark.parametrize("setup", [PLAIN, PARTITIONED], ids=["plain", "partitioned"])
UNNOTED = "(SELECT * FROM lines WHERE note IS NULL) kept"
TRIGGERS = "SELECT array_agg(xmin::text ORDER BY oid) FROM pg_trigger WHERE NOT tgisinternal"


def logs(conn):
    """The rows in each log."""
    tables = conn.execute(r"SELECT tablename FROM pg_tables WHERE schemaname = 'darm' AND tablename ~ '^log_\d+$'")
    return [scalar(conn, f"SELECT count(*) FROM darm.{table}") for (table,) in tables.fetchall()]


def assert_run(darm, conn, model, mode="incremental", table="lines"):
    (run,) = darm.run(model)
    assert run.mode == mode, run.reason
    assert_exact(conn, model, table_baskets(conn, table), **THRESHOLDS)
    return run


@both_layouts
def test_a_further_model_adds_no_trigger_and_waits_for_no_writer(darm, conn, dsn, setup):
    source = Source(darm, conn, setup)
    darm.create("second", **LINES, **THRESHOLDS)
    darm.run()
    triggers = scalar(conn, TRIGGERS)
    with open_transaction(dsn, "DELETE FROM lines WHERE (basket, item) = (3, 'a')"):
        darm.create("other", **LINES, **THRESHOLDS)
    assert (scalar(conn, TRIGGERS), logs(conn)) == (triggers, [1])
    assert_run(darm, conn, "other")
    darm.drop("other")
    assert scalar(conn, TRIGGERS) == triggers
    source.assert_incremental()


def test_rows_stay_for_the_slowest_model_and_status_names_it(darm, conn, dsn):
    source = Source(darm, conn)
    darm.create("slow", **LINES, **THRESHOLDS)
    conn.execute("INSERT INTO lines SELECT 100, 'private' FROM generate_series(1, 10000)")
    source.assert_incremental()
    conn.execute("DELETE FROM lines WHERE basket = 100")
    source.assert_incremental()
    source.assert_run("idle")
    quick, slow = darm.status()
    assert (quick.pending, quick.held_back, quick.warnings) == (0, 0, [])
    assert (slow.pending, slow.held_back) == (20000, 20000)
    assert "holding the log back" in slow.warnings[0]
    assert b"private" in client_program("pg_dump", dsn)
    assert_run(darm, conn, "slow")
    assert b"private" not in client_program("pg_dump", dsn)


def test_a_run_does_not_read_what_another_model_holds_back(darm, conn):
    source = Source(darm, conn)
    darm.create("slow", **LINES, **THRESHOLDS)
    conn.execute("INSERT INTO lines SELECT 100, 'a' FROM generate_series(1, 30000)")
    source.assert_incremental()
    conn.execute("INSERT INTO lines VALUES (101, 'a'); ALTER TABLE darm.log_2 SET (autovacuum_enabled = off)")
    rows_read = "SELECT pg_stat_get_xact_tuples_returned(t) + pg_stat_get_xact_tuples_fetched(t) FROM to_regclass(%s) t"
    seen = []

    def look(worker, statement):
        if worker.info.transaction_status == TransactionStatus.INTRANS and "UPDATE darm.place" in str(statement):
            seen.append(worker.cursor().execute(rows_read, ["darm.log_2"]).fetchone()[0])

    darm.close()
    with before_each_statement(look):
        assert darm.run("m")[0].inserted == 1
    assert 0 < seen[0] < 1000


def test_dropping_the_slowest_model_clears_the_log(darm, conn):
    source = Source(darm, conn)
    darm.create("slow", **LINES, **THRESHOLDS)
    conn.execute("DELETE FROM lines WHERE basket = 3")
    source.assert_incremental()
    darm.drop("slow")
    assert logs(conn) == [0]


@both_layouts
def test_a_model_that_needs_another_column_comes_and_goes(darm, conn, setup):
    source = Source(darm, conn, setup)
    conn.execute("DELETE FROM lines WHERE basket = 3")
    darm.create("noted", **LINES, **THRESHOLDS, where="note IS NULL")
    conn.execute("DELETE FROM lines WHERE basket = 4")
    assert source.assert_incremental().deleted == 2
    conn.execute("UPDATE lines SET note = 'x' WHERE basket = 5")
    source.assert_run("idle")
    assert assert_run(darm, conn, "noted", table=UNNOTED).deleted == 2
    assert logs(conn) == [0]
    conn.execute("DELETE FROM lines WHERE basket = 6")
    darm.drop("noted")
    assert source.assert_incremental().deleted == 1
    conn.execute("UPDATE lines SET note = 'y'")
    assert logs(conn) == [0]


def test_another_column_is_added_while_a_model_runs(darm, conn, dsn, monkeypatch):
    source = Source(darm, conn)
    conn.execute("DELETE FROM lines WHERE basket = 3")

    def meanwhile():
        with darm_pg.connect(dsn) as other:
            other.create("noted", **LINES, **THRESHOLDS, where="note IS NULL")
            conn.execute("DELETE FROM lines WHERE basket = 4")
            assert_run(other, conn, "noted")

    after_the_snapshot(monkeypatch, meanwhile)
    assert darm.run("m")[0].baskets == 89
    assert source.assert_incremental().baskets == 88


def test_rows_stay_for_a_model_that_is_being_built(darm, conn, dsn, monkeypatch):
    Source(darm, conn)

    def meanwhile():
        conn.execute("DELETE FROM lines WHERE basket = 3")
        with darm_pg.connect(dsn) as other:
            assert_run(other, conn, "m")

    after_the_snapshot(monkeypatch, meanwhile)
    assert darm.create("late", **LINES, **THRESHOLDS).run.baskets == 90
    assert assert_run(darm, conn, "late").deleted == 1


@both_layouts
@pytest.mark.parametrize("change", ["RENAME note TO remark", "DROP note", "ALTER note TYPE varchar"])
def test_a_change_to_one_model_s_column_leaves_the_other_incremental(darm, conn, setup, change):
    source = Source(darm, conn, setup)
    darm.create("noted", **LINES, **THRESHOLDS, where="note IS NULL")
    source.execute("DELETE FROM lines WHERE basket = 3", f"ALTER TABLE lines {change}")
    source.execute("DELETE FROM lines WHERE basket = 4", "UPDATE lines SET basket = 7 WHERE basket = 6")
    source.execute("TRUNCATE p3a" if setup == PARTITIONED else "SELECT")
    source.assert_incremental()
    with pytest.raises(DarmError, match="Column note"):
        darm.run("noted")
    source.assert_capturing()
    assert "holding the log back" in darm.status("noted")[0].warnings[0]


def test_a_column_that_comes_back_makes_its_model_rebuild(darm, conn):
    source = Source(darm, conn)
    darm.create("noted", **LINES, **THRESHOLDS, where="note IS NULL")
    conn.execute("ALTER TABLE lines RENAME note TO remark")
    source.assert_run("idle")
    source.execute("UPDATE lines SET remark = 'x' WHERE basket = 3", "ALTER TABLE lines RENAME remark TO note")
    assert_run(darm, conn, "noted", "rebuild", UNNOTED)
    source.assert_capturing()


@pytest.mark.parametrize(
    "damage",
    ["ALTER TABLE lines DISABLE TRIGGER ALL", "TRUNCATE darm.log_2", "DROP TABLE darm.log_2 CASCADE", "TRUNCATE lines"],
)
def test_one_model_s_repair_hides_nothing_from_another(darm, conn, damage):
    Source(darm, conn)
    darm.create("other", **LINES, **THRESHOLDS)
    darm.run()
    conn.execute(f"DELETE FROM lines WHERE basket = 3; {damage}; DELETE FROM lines WHERE basket = 4")
    darm.create("noted", **LINES, **THRESHOLDS, where="note IS NULL")
    for model in ("m", "other"):
        assert_run(darm, conn, model, "rebuild")


def test_transaction_ids_of_another_server_are_not_trusted(darm, conn, dsn, empty_dsn):
    Source(darm, conn)
    darm.create("other", **LINES, **THRESHOLDS)
    soon = int(scalar(conn, "SELECT pg_current_xact_id()::text")) + 10**6
    conn.execute(f"DELETE FROM lines WHERE basket = 3; UPDATE darm.log_2 SET xid = '{soon}'")
    conn.execute(f"UPDATE darm.place SET snapshot = '{soon}:{soon}:'")
    client_program("pg_restore", "--dbname", empty_dsn, input=client_program("pg_dump", "-Fc", dsn))
    with darm_pg.connect(empty_dsn) as restored, psycopg.connect(empty_dsn, autocommit=True) as copy:
        for model in ("m", "other"):
            assert_run(restored, copy, model, "rebuild")
        assert logs(copy) == [0]
        copy.execute("DELETE FROM lines WHERE basket = 4")
        for model in ("m", "other"):
            assert assert_run(restored, copy, model).deleted == 1


def test_a_model_on_a_partition_beside_one_on_its_parent(darm, conn):
    source = Source(darm, conn, PARTITIONED)
    darm.create("part", **LINES | {"table": "p3"}, **THRESHOLDS)
    source.execute("DELETE FROM lines WHERE basket = 80", "SELECT darm.drop_partition('p3a')")
    source.assert_incremental()
    darm.run("part")
    assert darm.runs("part")[0].deleted
    assert_exact(conn, "part", table_baskets(conn, "p3"), **THRESHOLDS)


@pytest.mark.parametrize("seed", range(2))
def test_models_that_run_at_random_times_never_need_a_rebuild(darm, conn, dsn, seed):
    """Partitions come and go, transactions stay open across runs, and a model with more columns comes and goes."""
    rng = random.Random(seed)
    Source(darm, conn, f"{PARTITIONED}; {NEW_TABLE}")
    darm.create("other", **LINES, **THRESHOLDS)
    models, is_attached = ["m", "other"], False
    with psycopg.connect(dsn) as late:
        for step in range(60):
            action = rng.choice(["write"] * 3 + ["run"] * 3 + ["late", "commit", "move", "empty", "model"])
            basket = rng.randint(1, 45) * 2
            if action in ("move", "empty", "model", "commit"):
                late.commit()
            if action == "write":
                conn.execute(f"UPDATE lines SET basket = basket + 2, note = note || 'x' WHERE basket = {basket}")
                conn.execute(f"INSERT INTO p4 VALUES ({200 + step}, 'a'); INSERT INTO lines VALUES ({basket}, 'b')")
            elif action == "late":
                late.execute(f"SAVEPOINT s; INSERT INTO lines VALUES ({101 + 2 * (step % 40)}, 'a'); RELEASE s")
            elif action == "move":
                conn.execute("ALTER TABLE lines DETACH PARTITION p4" if is_attached else ATTACH_NEW)
                is_attached = not is_attached
            elif action == "empty":
                conn.execute(rng.choice(["TRUNCATE p4", f"SELECT darm.drop_partition('p4'); {NEW_TABLE}"]))
                is_attached = scalar(conn, "SELECT relispartition FROM pg_class WHERE relname = 'p4'")
            elif action == "model" and "noted" in models:
                darm.drop(models.pop())
            elif action == "model":
                darm.create("noted", **LINES, **THRESHOLDS, where="note IS NULL")
                models.append("noted")
            elif action == "run":
                (run,) = darm.run(rng.choice(models))
                assert run.deleted is not None, run.reason
                assert_exact(conn, run.model, table_baskets(conn), **THRESHOLDS)
    darm.run()
    darm.run()
    assert logs(conn) == [0]
