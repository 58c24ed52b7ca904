"""Every way of writing to a table is counted incrementally, or noticed and answered by a rebuild."""

import psycopg
import pytest

from tests.support.capturing import (
    PARTITIONED,
    PLAIN,
    THRESHOLDS,
    Source,
    execute_elsewhere,
    in_background,
    needs_version,
    open_transaction,
    scalar,
    wait_for_a_blocked_session,
)
from tests.support.oracle import LINES, assert_exact, itemsets

both_layouts = pytest.mark.parametrize("setup", [PLAIN, PARTITIONED], ids=["plain", "partitioned"])

ORDERS = """CREATE TABLE orders (id integer PRIMARY KEY); INSERT INTO orders SELECT DISTINCT basket FROM lines
            WHERE basket IS NOT NULL; ALTER TABLE lines ADD CONSTRAINT fk FOREIGN KEY (basket) REFERENCES orders"""
MERGE = """MERGE INTO lines USING (VALUES (120, 'a'), (120, 'b'), (9, 'a'), (10, 'b')) v (basket, item)
           ON (lines.basket, lines.item) = (v.basket, v.item)
           WHEN MATCHED AND v.basket = 9 THEN DELETE WHEN MATCHED THEN UPDATE SET basket = 121
           WHEN NOT MATCHED THEN INSERT VALUES (v.basket, v.item)"""


def user_trigger(name, timing, body, table="lines"):
    return f"""CREATE FUNCTION {name}() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN {body}; END $$;
               CREATE TRIGGER {name} {timing} ON {table} FOR EACH ROW EXECUTE FUNCTION {name}()"""


def rewriting_trigger(name, basket):
    body = f"UPDATE lines SET item = 'c' WHERE (basket, item) = ({basket}, 'b'); RETURN NULL"
    return f"{user_trigger(name, 'AFTER INSERT', body)}; INSERT INTO lines VALUES ({basket}, 'a'), ({basket}, 'b')"


WRITES = {
    "cascades": f"""{ORDERS} ON DELETE CASCADE ON UPDATE CASCADE; DELETE FROM orders WHERE id = 3;
                    UPDATE orders SET id = 100 WHERE id = 4; ALTER TABLE lines DROP CONSTRAINT fk""",
    "on conflict": """CREATE UNIQUE INDEX key ON lines (basket, item);
                      INSERT INTO lines VALUES (5, 'a'), (101, 'b') ON CONFLICT DO NOTHING;
                      INSERT INTO lines VALUES (5, 'a'), (101, 'c') ON CONFLICT (basket, item) DO UPDATE SET basket = 6;
                      DROP INDEX key""",
    "writable CTEs": """WITH d AS (DELETE FROM lines WHERE basket = 11 RETURNING item),
                             u AS (UPDATE lines SET basket = 102 WHERE basket = 12 AND item = 'b'),
                             e AS (DELETE FROM lines WHERE basket = 13)
                        INSERT INTO lines SELECT 103, item FROM d WHERE item <> 'a'""",
    "savepoints": """BEGIN; DELETE FROM lines WHERE basket = 14; SAVEPOINT s; DELETE FROM lines; ROLLBACK TO s;
                     COMMIT; BEGIN; DELETE FROM lines; ROLLBACK""",
    "views and rules": """CREATE VIEW v AS TABLE lines; DELETE FROM v WHERE basket = 15;
                          CREATE TABLE inbox (LIKE lines);
                          CREATE RULE r AS ON INSERT TO inbox DO INSTEAD INSERT INTO lines VALUES (NEW.*);
                          INSERT INTO inbox VALUES (104, 'a')""",
    "row movement": "UPDATE lines SET basket = basket + 30 WHERE basket IN (16, 50) AND item <> 'b'",
    "NULLs": "INSERT INTO lines VALUES (NULL, 'a'), (NULL, 'b'), (105, NULL), (17, NULL)",
    "duplicates": "INSERT INTO lines VALUES (106, 'a', 'x'), (106, 'a', NULL)",
    "one duplicate leaves": "DELETE FROM lines WHERE note = 'x' OR basket = 22",
    "replica role": """SET session_replication_role = replica; DELETE FROM lines WHERE basket = 18;
                       INSERT INTO lines VALUES (107, 'c');
                       UPDATE lines SET basket = 108 WHERE basket = 19 AND item = 'a';
                       RESET session_replication_role""",
    "a user's trigger that fires before ours": rewriting_trigger("aaa", 109),
    "a user's trigger that fires after ours": rewriting_trigger("zzz", 110),
    "a recursing trigger": user_trigger(
        "chain", "AFTER DELETE", "DELETE FROM lines WHERE basket = OLD.basket + 1 AND basket IN (31, 32); RETURN NULL"
    )
    + "; DELETE FROM lines WHERE basket = 30",
    "a BEFORE trigger changes the item": user_trigger("copying", "BEFORE UPDATE", "NEW.item = NEW.note; RETURN NEW")
    + "; UPDATE lines SET note = 'a' WHERE basket = 33",
}


@both_layouts
def test_ordinary_writes_are_incremental(darm, conn, setup):
    source = Source(darm, conn, setup)
    if setup == PARTITIONED:
        conn.execute("CREATE TABLE others PARTITION OF lines DEFAULT")
    for name, statements in WRITES.items():
        print(name)
        conn.execute(statements)
        run = source.assert_incremental()
        assert run.deleted or run.inserted
    with conn.cursor().copy("COPY lines (basket, item) FROM STDIN") as copy:
        copy.write("111\ta\n111\tc\n")
    assert source.assert_incremental().inserted == 1


def test_set_null_and_a_cascade_within_the_table(darm, conn):
    source = Source(
        darm,
        conn,
        f"""{PLAIN}; {ORDERS} ON DELETE SET NULL; ALTER TABLE lines ADD id serial PRIMARY KEY;
            ALTER TABLE lines ADD part_of integer REFERENCES lines ON DELETE CASCADE;
            UPDATE lines SET part_of = id - 1 WHERE id BETWEEN 21 AND 28""",
    )
    source.execute("DELETE FROM orders WHERE id = 80", "DELETE FROM lines WHERE id = 20")
    assert source.assert_incremental().deleted > 3


@both_layouts
@pytest.mark.parametrize(
    "opening",
    [
        "",
        """WITH u AS (UPDATE lines SET basket = 122 WHERE basket = 3), d AS (DELETE FROM lines WHERE basket = 4),
                i AS (INSERT INTO lines VALUES (123, 'c')) """,
    ],
    ids=["alone", "with writable CTEs"],
)
def test_merge(darm, conn, setup, opening):
    needs_version(conn, 15)
    source = Source(darm, conn, setup)
    source.execute("SET enable_hashjoin = off; SET enable_mergejoin = off", opening + MERGE)
    source.assert_incremental()


def test_merge_moves_a_row_that_was_just_updated_or_that_a_trigger_skips(darm, conn, dsn):
    needs_version(conn, 15)
    source = Source(darm, conn, PARTITIONED)
    move = "MERGE INTO lines USING (VALUES ({})) v (b) ON basket = b WHEN MATCHED THEN UPDATE SET basket = 24"
    with open_transaction(dsn, "UPDATE lines SET item = 'b' WHERE (basket, item) = (3, 'a')"):
        merging = in_background(execute_elsewhere, dsn, move.format(3))
        wait_for_a_blocked_session(conn)
    merging.result()
    source.assert_incremental()
    source.execute(user_trigger("skip", "BEFORE INSERT", "RETURN NULL", "p2"), move.format(4))
    assert source.assert_incremental().deleted == 1


def test_old_minor_versions_get_row_triggers_only(darm, conn):
    source = Source(darm, conn)
    conn.execute("CREATE OR REPLACE FUNCTION darm.transition_tables_are_complete() RETURNS boolean RETURN false")
    darm.run()
    assert scalar(conn, "SELECT count(*) FROM pg_trigger WHERE tgoldtable IS NOT NULL") == 0
    source.assert_capturing()


@both_layouts
def test_an_update_of_an_unused_column_logs_nothing(darm, conn, setup):
    source = Source(darm, conn, setup)
    conn.execute("UPDATE lines SET note = 'seen', item = item || ''")
    assert scalar(conn, "SELECT pending FROM darm.status") == 0
    source.assert_run("idle")


def test_a_stored_generated_item(darm, conn):
    source = Source(
        darm,
        conn,
        f"{PLAIN}; ALTER TABLE lines RENAME item TO raw;"
        "ALTER TABLE lines ADD item text GENERATED ALWAYS AS (lower(raw)) STORED",
    )
    conn.execute("UPDATE lines SET raw = 'B' WHERE basket = 3; DELETE FROM lines WHERE basket = 4")
    source.assert_incremental()
    if conn.info.server_version >= 170000:
        conn.execute("ALTER TABLE lines ALTER item SET EXPRESSION AS (upper(raw))")
        source.assert_run("rebuild", "tracked column")


def test_odd_arrays(darm, conn):
    conn.execute("CREATE TABLE carts (items int[]); INSERT INTO carts SELECT '{1,2,7,8}' FROM generate_series(1, 30)")
    darm.create("m", table="carts", items="items", **THRESHOLDS)
    odd = """VALUES (NULL::int[]), ('{}'), ('{{1,2},{2,NULL}}'), ('[0:1]={7,8}'),
                    (ARRAY(SELECT 1 + n % 2 FROM generate_series(1, 20000) n))"""
    for statement in (f"INSERT INTO carts {odd}", "DELETE FROM carts WHERE items <> '{1,2,7,8}' OR items IS NULL"):
        conn.execute(statement)
        assert darm.run()[0].mode == "incremental"
        rows = conn.execute("SELECT ARRAY(SELECT unnest(items)::text) FROM carts WHERE items IS NOT NULL")
        assert_exact(conn, "m", [set(items) - {None} for (items,) in rows], **THRESHOLDS)


def test_lines_that_cascade_from_a_paid_order_are_subtracted(darm, conn):
    conn.execute(f"{PLAIN}; {ORDERS} ON DELETE CASCADE; ALTER TABLE orders ADD paid boolean DEFAULT true")
    source = Source(darm, conn, "SELECT", header="orders", header_key="id", header_where="paid")
    conn.execute("DELETE FROM orders WHERE id = 3")
    assert source.assert_incremental().deleted == 1


def test_the_clock_alone_moves_a_window_both_ways(darm, conn):
    conn.execute(
        """CREATE TABLE lines (basket integer, item text, at timestamp);
           INSERT INTO lines SELECT n, 'a', '2026-03-15' FROM generate_series(1, 30) n;
           INSERT INTO lines VALUES (31, 'a', '2026-02-28 12:00'), (32, 'a', '2026-02-27 12:00')"""
    )
    darm.create("m", **LINES, **THRESHOLDS, window="1 month", time="at", now="2026-03-27 00:00")
    for now, baskets in (("2026-03-30 23:00", 30), ("2026-03-31 01:00", 31)):
        assert darm.run(now=now)[0].mode == "incremental"
        assert_exact(conn, "m", ["a"] * baskets, **THRESHOLDS)


def test_two_models_on_one_table_read_at_their_own_pace(darm, conn):
    source = Source(darm, conn)
    darm.create("other", **LINES, **THRESHOLDS)
    before = itemsets(conn, "m")
    conn.execute("INSERT INTO lines VALUES (100, 'a'), (100, 'b')")
    source.assert_incremental()
    conn.execute("DELETE FROM lines WHERE basket = 100")
    darm.run("other", "m")
    assert itemsets(conn, "m") == itemsets(conn, "other") == before
    darm.drop("other")
    source.assert_capturing()


def test_a_late_commit_is_not_skipped(darm, conn, dsn):
    source = Source(darm, conn)
    with open_transaction(dsn, "DELETE FROM lines WHERE basket = 1", "INSERT INTO lines VALUES (100, 'a')"):
        conn.execute("DELETE FROM lines WHERE basket = 2")
        assert source.assert_incremental().baskets == 89
    run = source.assert_incremental()
    assert (run.deleted, run.inserted) == (1, 1)


def test_two_sessions_change_one_basket(darm, conn, dsn):
    source = Source(darm, conn)
    with open_transaction(dsn, "UPDATE lines SET item = 'b' WHERE (basket, item) = (3, 'a')"):
        deleting = in_background(execute_elsewhere, dsn, "DELETE FROM lines WHERE basket = 3 AND item <> 'c'")
        wait_for_a_blocked_session(conn)
    deleting.result()
    source.assert_incremental()


def test_serializable_writers_do_not_conflict(darm, conn, dsn):
    source = Source(darm, conn)
    writes = ("SET TRANSACTION ISOLATION LEVEL SERIALIZABLE", "INSERT INTO lines VALUES (100, 'a')")
    with open_transaction(dsn, *writes) as first, open_transaction(dsn, *writes) as second:
        for session in (first, second):
            session.execute("INSERT INTO lines VALUES (100, 'b')")
    source.assert_incremental()


def test_writes_use_no_transaction_ids_of_their_own(darm, conn, dsn):
    Source(darm, conn)
    with psycopg.connect(dsn) as writer:
        for _ in range(5):
            writer.execute("INSERT INTO lines VALUES (100, 'a'); DELETE FROM lines WHERE basket = 100")
        logged = "SELECT xmin::text FROM darm.log_1 GROUP BY 1"
        assert len(writer.execute(logged).fetchall()) == 1
