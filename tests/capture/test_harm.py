"""What works without a model works with one: writes, migrations, reads and replication."""

from itertools import pairwise

import psycopg
import pytest

import darm_pg
from darm_pg import DarmError
from tests.support.accounts import accounts
from tests.support.capturing import (
    PARTITIONED,
    PLAIN,
    THRESHOLDS,
    Source,
    client_program,
    in_background,
    open_transaction,
    scalar,
    wait_for_a_blocked_session,
)
from tests.support.oracle import LINES

TYPES = """CREATE DOMAIN sku AS text; CREATE DOMAIN strict_sku AS sku NOT NULL; CREATE EXTENSION citext;
           CREATE TYPE kind AS ENUM ('a', 'b', 'c'); CREATE DOMAIN sort AS kind; CREATE EXTENSION ltree;
           CREATE DOMAIN number AS integer"""
ITEM_TYPES = ["sku", "text", "strict_sku", "varchar(9)", "kind", "sort", "citext", "ltree", "bytea", "name", "text"]
WRITES = """INSERT INTO lines (basket, item) VALUES (100, 'a'), (100, 'b');
            UPDATE lines SET note = 'x' WHERE basket = 100;
            UPDATE lines SET basket = 101 WHERE basket = 100; DELETE FROM lines WHERE basket = 101"""
AS_TEXT = {"bytea": "encode(item, 'escape')"}
OUR_TABLES = "SELECT string_agg('darm.' || tablename, ',') FROM pg_tables WHERE schemaname = 'darm'"
BY_NOTE = PARTITIONED.replace("LIST (item)", "LIST (note)")


def warm_up(conn):
    """From the sixth call a session keeps its plans, and ANALYZE then discards some of them."""
    for _ in range(7):
        conn.execute(WRITES)


@pytest.mark.parametrize(
    ("setup", "is_followed"),
    [(PLAIN, False), (BY_NOTE, False), (PLAIN, True)],
    ids=["plain", "partitioned", "followed by alter"],
)
def test_no_retyping_fails_a_session_that_has_written(darm, conn, dsn, setup, is_followed):
    source = Source(darm, conn, f"{setup}; {TYPES}")
    changes = [
        f"ALTER TABLE lines ALTER item TYPE {new} USING {AS_TEXT.get(old, 'item::text')}::{new}"
        for old, new in pairwise(["text", *ITEM_TYPES])
    ]
    if setup == PLAIN:
        changes += [f"ALTER TABLE lines ALTER basket TYPE {new}" for new in ("number", "bigint", "numeric", "integer")]
    for change in changes:
        warm_up(conn)
        conn.execute(change)
        conn.execute(WRITES)
        conn.execute(f"ANALYZE {scalar(conn, OUR_TABLES)}")
        warm_up(conn)
        with open_transaction(dsn, WRITES):
            pass
        if is_followed:
            darm.alter("m")
    darm.alter("m")
    conn.execute(WRITES)
    darm.run()
    source.assert_capturing()


# A type, a value of it, and a migration that ends by dropping it.
DROPPED = {
    "an enum": (
        "CREATE TYPE state AS ENUM ('paid', 'old')",
        *("state", "paid"),
        """ALTER TYPE state RENAME TO retired; CREATE TYPE state AS ENUM ('paid');
           ALTER TABLE lines ALTER extra DROP DEFAULT, ALTER extra TYPE state USING extra::text::state;
           DROP TYPE retired""",
    ),
    "an array of enums": ("CREATE TYPE state AS ENUM ('paid')", "state[]", "{paid}", "{to_text}; DROP TYPE state"),
    "an array of domains": ("CREATE DOMAIN tag AS text", "tag[]", "{x}", "{to_text}; DROP DOMAIN tag"),
    "a composite": ("CREATE TYPE pair AS (n float8, d date)", "pair", "(0.1,2026-01-02)", "{to_text}; DROP TYPE pair"),
    "a range": ("CREATE TYPE span AS RANGE (subtype = float8)", "span", "[1,2)", "{to_text}; DROP TYPE span"),
    "an extension's type": ("CREATE EXTENSION citext", "citext", "Paid", "{to_text}; DROP EXTENSION citext"),
    "a collation": ('CREATE COLLATION mine FROM "C"', "text COLLATE mine", "x", "{to_text}; DROP COLLATION mine"),
}


@pytest.mark.parametrize("case", DROPPED)
def test_the_logs_depend_on_nothing_of_the_user_s(darm, conn, case):
    setup, column_type, value, migration = DROPPED[case]
    extra = f"{PLAIN}; {setup}; ALTER TABLE lines ADD extra {column_type} DEFAULT '{value}'"
    source = Source(darm, conn, extra, where="extra IS NOT NULL")
    source.assert_capturing()
    conn.execute(WRITES)
    to_text = "ALTER TABLE lines ALTER extra DROP DEFAULT, ALTER extra TYPE text"
    conn.execute(migration.format(to_text=to_text) + f"; ALTER TABLE lines ALTER extra SET DEFAULT '{value}'")
    conn.execute(WRITES)
    darm.alter("m")
    darm.run()
    source.assert_exact()


def test_a_value_that_is_logged_as_text_does_not_depend_on_the_writer_s_settings(darm, conn):
    conn.execute("CREATE TYPE pair AS (n float8, d date); CREATE TABLE lines (basket integer, item pair)")
    rows = "INSERT INTO lines SELECT n, '(0.10000000000000002,2026-01-02)' FROM generate_series(1, 300) n"
    conn.execute(rows)
    darm.create("m", **LINES, min_count=1)
    conn.execute(f"SET DateStyle = 'SQL, DMY'; SET extra_float_digits = -3; DELETE FROM lines WHERE basket > 9; {rows}")
    assert darm.verify("m").problems == []
    assert darm.run()[0].baskets == 300
    assert conn.execute("SELECT item, count FROM darm.items").fetchall() == [("(0.10000000000000002,2026-01-02)", 300)]


def test_enum_labels_that_swap_and_swap_back_are_noticed(darm, conn):
    source = Source(darm, conn, f"{PLAIN}; {TYPES}; ALTER TABLE lines ALTER item TYPE kind USING item::kind")
    swap = "; ".join(f"ALTER TYPE kind RENAME VALUE '{old}' TO '{new}'" for old, new in ("az", "ba", "zb"))
    source.execute(swap, "DELETE FROM lines WHERE basket < 9 AND item = 'a'", swap)
    source.assert_rebuilt("had a tracked column or its type altered")


WIDE_ROWS = """ALTER TABLE lines ALTER note SET STORAGE PLAIN;
               INSERT INTO lines SELECT 100, 'a', repeat('x', 4000) FROM generate_series(1, 500)"""


@pytest.mark.parametrize("is_set_later", [False, True])
def test_a_large_delete_under_a_temp_file_limit(darm, conn, dsn, is_set_later):
    limit = f"ALTER DATABASE {conn.info.dbname} SET temp_file_limit = '500kB'"
    conn.execute("SELECT" if is_set_later else limit)
    source = Source(darm, conn, f"{PLAIN}; {WIDE_ROWS}")
    conn.execute(limit)
    source.assert_run("idle")
    with open_transaction(dsn, "SET work_mem = '64kB'", "DELETE FROM lines WHERE basket = 100"):
        pass
    assert source.assert_incremental().deleted == 1


@pytest.mark.parametrize("has_server", [True, False], ids=["an earlier server", "a later server"])
def test_a_foreign_child_s_rows_are_deleted_through_the_parent(darm, conn, has_server):
    server = f"""CREATE EXTENSION postgres_fdw; CREATE TABLE far (basket integer, item text, note text);
                 CREATE SERVER here FOREIGN DATA WRAPPER postgres_fdw
                 OPTIONS (host '{conn.info.host}', port '{conn.info.port}', dbname '{conn.info.dbname}');
                 CREATE USER MAPPING FOR CURRENT_USER SERVER here
                 OPTIONS (user '{conn.info.user}', password '{conn.info.password}')"""
    conn.execute(server if has_server else "SELECT")
    source = Source(darm, conn)
    conn.execute("SELECT" if has_server else server)
    conn.execute("CREATE FOREIGN TABLE child () INHERITS (lines) SERVER here OPTIONS (table_name 'far')")
    conn.execute("INSERT INTO far VALUES (100, 'a')")
    if not has_server:
        with pytest.raises(DarmError, match=r"public\.child is a foreign table"):
            darm.run()
    assert conn.execute("DELETE FROM lines WHERE basket = 100").rowcount == 1
    conn.execute("DROP FOREIGN TABLE child")
    darm.run()
    source.assert_capturing()


@pytest.mark.parametrize(
    ("command", "blocker", "statement"),
    [
        (lambda darm: darm.drop("m"), "SELECT FROM lines", "SELECT FROM lines"),
        (
            lambda darm: darm.alter("m", where="note IS NULL"),
            "DELETE FROM lines WHERE false",
            "UPDATE lines SET note = note WHERE false",
        ),
    ],
    ids=["drop and readers", "alter and writers"],
)
def test_nobody_queues_behind_a_command_that_waits_for_a_long_transaction(darm, conn, dsn, command, blocker, statement):
    Source(darm, conn)
    with open_transaction(dsn, blocker):
        waiting = in_background(command, darm)
        wait_for_a_blocked_session(conn)
        for _ in range(40):
            conn.execute(f"SET lock_timeout = '1ms'; {statement}; SELECT pg_sleep(0.02)")
        assert not waiting.done()
    waiting.result()


def test_a_switch_to_row_triggers_gives_way_to_a_long_reader(darm, conn, dsn):
    source = Source(darm, conn)
    conn.execute(f"ALTER DATABASE {conn.info.dbname} SET temp_file_limit = '1GB'")
    with open_transaction(dsn, "SELECT FROM lines"):
        running = in_background(darm.run)
        while not running.done():
            conn.execute("SET lock_timeout = '1ms'; UPDATE lines SET note = '' WHERE false; SELECT pg_sleep(0.02)")
        assert running.result()[0].mode == "idle"
    source.assert_capturing()
    assert scalar(conn, "SELECT count(tgoldtable) FROM pg_trigger") == 0


def test_lastval_is_still_the_application_s(darm, conn):
    Source(darm, conn, f"{PLAIN}; ALTER TABLE lines ADD id serial")
    inserted = scalar(conn, "INSERT INTO lines VALUES (100, 'a') RETURNING id")
    assert scalar(conn, "SELECT lastval()") == inserted


@pytest.mark.parametrize("setup", [PLAIN, BY_NOTE], ids=["plain", "partitioned"])
def test_triggers_that_a_schema_only_restore_left_let_writes_pass(darm, conn, dsn, empty_dsn, setup):
    Source(darm, conn, setup)
    client_program("pg_restore", "--dbname", empty_dsn, input=client_program("pg_dump", "-Fc", "--schema-only", dsn))
    with psycopg.connect(empty_dsn, autocommit=True) as copy:
        bulk = "INSERT INTO lines SELECT 1, 'a' FROM generate_series(1, 300); DELETE FROM lines"
        partition = "TRUNCATE p1" if setup == BY_NOTE else "SELECT"
        for statement in (WRITES, bulk, partition, "TRUNCATE lines", "ALTER TABLE lines ALTER item TYPE name", bulk):
            copy.execute(statement)
        assert scalar(copy, "SELECT count(*) FROM lines") == 0


def test_a_partition_that_another_role_owns_is_named(empty_dsn):
    with accounts(empty_dsn) as account, psycopg.connect(empty_dsn, autocommit=True) as admin:
        owner, other = account("owner"), account("other")
        admin.execute(f"GRANT CREATE ON DATABASE {admin.info.dbname} TO {owner.quoted}")
        admin.execute(f"GRANT CREATE ON SCHEMA public TO {owner.quoted}")
        owner.execute(PARTITIONED)
        admin.execute(f"ALTER TABLE p2 OWNER TO {other.quoted}")
        with darm_pg.connect(owner.dsn) as darm:
            with pytest.raises(DarmError, match=rf"public\.p2 belongs to {other.name}") as refusal:
                darm.create("m", **LINES, **THRESHOLDS)
            admin.execute(str(refusal.value).split("`")[1])
            darm.create("m", **LINES, **THRESHOLDS)
            admin.execute(f"ALTER TABLE p2 OWNER TO {other.quoted}")
            with pytest.raises(DarmError, match=rf"public\.p2 belongs to {other.name}"):
                darm.run()
            darm.drop("m")
        assert scalar(admin, "SELECT count(*) FROM pg_trigger WHERE NOT tgisinternal") == 0
