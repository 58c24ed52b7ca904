"""DDL never fails the application's writes. A run then repairs and rebuilds, or says how to re-point the model."""

import shlex

import psycopg
import pytest
from click.testing import CliRunner

from darm_pg import DarmError
from darm_pg.cli import cli
from darm_pg.run.backstop import RUNS_BETWEEN
from tests.support.capturing import PARTITIONED, PLAIN, Source, open_transaction, scalar
from tests.support.oracle import itemsets

WRITE = """DELETE FROM lines WHERE basket = 3; INSERT INTO lines VALUES (100, 'a');
           UPDATE lines SET basket = 101 WHERE basket = 100"""
TRIGGERS = "had its capture triggers disabled"
LOGS = "had its log tables emptied"
COLUMN = "had a tracked column or its type altered"
ENUM = f"{PLAIN}; CREATE TYPE kind AS ENUM ('a', 'b', 'c'); ALTER TABLE lines ALTER item TYPE kind USING item::kind"

REBUILT = {
    "truncate": (["TRUNCATE lines"], "was truncated"),
    "truncate as a replica": (["SET session_replication_role = replica; TRUNCATE lines; RESET ALL"], "was truncated"),
    "truncate by cascade": (
        [
            "CREATE TABLE notes (note text PRIMARY KEY); ALTER TABLE lines ADD FOREIGN KEY (note) REFERENCES notes",
            "TRUNCATE notes CASCADE",
        ],
        "was truncated",
    ),
    "disabled": (["ALTER TABLE lines DISABLE TRIGGER ALL"], TRIGGERS),
    "disabled within one transaction": (
        [
            """ALTER TABLE lines DISABLE TRIGGER darm_1_truncate; TRUNCATE lines;
               ALTER TABLE lines ENABLE ALWAYS TRIGGER darm_1_truncate"""
        ],
        TRIGGERS,
    ),
    "all enabled": (["ALTER TABLE lines ENABLE TRIGGER ALL"], TRIGGERS),
    "function dropped": (["DROP FUNCTION darm.append_1 CASCADE"], TRIGGERS),
    "log dropped": (["DROP TABLE darm.log_1 CASCADE"], LOGS),
    "log rewritten": (["VACUUM FULL darm.log_1"], LOGS),
    "log truncated": (["TRUNCATE darm.log_1"], LOGS),
    "log made unlogged": (["ALTER TABLE darm.log_1 SET UNLOGGED"], LOGS),
    "values rewritten": (["ALTER TABLE lines ALTER basket TYPE integer USING basket / 2"], COLUMN),
    "renamed and back": (["ALTER TABLE lines RENAME item TO x", WRITE, "ALTER TABLE lines RENAME x TO item"], COLUMN),
    "dropped and added": (["ALTER TABLE lines DROP item, ADD item text DEFAULT 'a'"], COLUMN),
    "statistics set": (["ALTER TABLE lines ALTER item SET STATISTICS 10"], COLUMN),
    "clustered": (["CREATE INDEX key ON lines (item); CLUSTER lines USING key"], "was rewritten"),
    "vacuum full": (["VACUUM FULL lines"], "was rewritten"),
    "another column retyped": (["ALTER TABLE lines ALTER note TYPE integer USING 1"], "was rewritten"),
    "swapped by rename": (
        [
            "CREATE TABLE fresh AS SELECT * FROM lines WHERE basket > 9",
            "ALTER TABLE lines RENAME TO old; ALTER TABLE fresh RENAME TO lines",
        ],
        "was replaced or restored",
    ),
    "dropped and created": (["DROP TABLE lines", PLAIN], "was replaced or restored"),
}


@pytest.mark.parametrize("case", REBUILT)
def test_it_is_noticed_and_repaired(darm, conn, case):
    statements, reason = REBUILT[case]
    source = Source(darm, conn)
    source.execute(WRITE, *statements, WRITE)
    source.assert_rebuilt(f"public.lines {reason}")
    assert scalar(conn, "SELECT count(DISTINCT tgrelid) FROM pg_trigger WHERE tgname LIKE 'darm%'") == 1


def test_routine_maintenance_raises_no_alarm(darm, conn):
    source = Source(darm, conn)
    source.execute(WRITE, "VACUUM (FREEZE, ANALYZE)", "VACUUM FULL pg_trigger", "CREATE INDEX ON lines (basket)")
    source.execute("REINDEX TABLE lines", "ALTER TABLE lines DROP note")
    source.assert_incremental()
    source.execute("ALTER TABLE lines ADD other integer", "GRANT SELECT ON lines TO PUBLIC")
    source.assert_run("idle")
    source.assert_capturing()


# DDL, what the run then says, and the options that re-point the model.
BROKEN = {
    "column renamed": ("ALTER TABLE lines RENAME item TO sku", "item of public.lines was renamed", "--item sku"),
    "column dropped": (
        "UPDATE lines SET note = item; ALTER TABLE lines DROP item",
        "renamed or dropped. Re-point the model with `darm-pg alter m`",
        "--item note",
    ),
    "column retyped": ("ALTER TABLE lines ALTER item TYPE varchar", "from text to character varying", ""),
    "collation changed": ('ALTER TABLE lines ALTER item TYPE text COLLATE "POSIX"', "its collation", ""),
    "table renamed": ("ALTER TABLE lines RENAME TO sold", "run: darm-pg alter m --table public.sold", "--table sold"),
    "table dropped": ("CREATE TABLE sold AS TABLE lines; DROP TABLE lines", "no longer exists", "--table sold"),
}


@pytest.mark.parametrize(
    ("case", "setup"),
    [pytest.param(case, PLAIN, id=case) for case in BROKEN]
    + [
        pytest.param(case, PARTITIONED.replace("LIST (item)", "LIST (note)"), id=f"{case}, partitioned")
        for case in ("column renamed", "table renamed")
    ],
)
def test_writes_go_on_and_alter_follows(darm, conn, dsn, case, setup):
    statement, message, options = BROKEN[case]
    source = Source(darm, conn, setup)
    last_good = itemsets(conn, "m")
    source.execute(WRITE, statement)
    words = shlex.split(options)
    source.names |= {option[2:]: name for option, name in zip(words[::2], words[1::2], strict=True)}
    write = WRITE.replace("lines", source.names["table"])
    with open_transaction(dsn, write):
        conn.execute(write.replace("3", "4").replace("10", "11"))

    checked = CliRunner().invoke(cli, ["--dsn", dsn, "status", "--check"])
    assert checked.exit_code == 3
    assert message in " ".join(checked.output.split())
    failed = CliRunner().invoke(cli, ["--dsn", dsn, "run"])
    assert failed.exit_code == 1
    assert message in failed.output
    assert message in scalar(conn, "SELECT last_error FROM darm.status WHERE stale")
    assert itemsets(conn, "m") == last_good

    assert CliRunner().invoke(cli, ["--dsn", dsn, "alter", "m", *words]).exit_code == 0
    source.assert_exact()
    source.assert_capturing()
    assert scalar(conn, "SELECT count(*) FROM darm.capture") == 1


def test_a_header_is_renamed_and_then_its_filter_s_column(darm, conn):
    conn.execute(f"{PLAIN}; CREATE TABLE orders AS SELECT n AS id, true AS paid FROM generate_series(1, 200) n")
    source = Source(darm, conn, "SELECT", header="orders", header_key="id", header_where="paid")
    source.execute("ALTER TABLE orders RENAME TO sales", "DELETE FROM sales WHERE id = 200")
    with pytest.raises(DarmError, match=r"darm-pg alter m --header public\.sales"):
        darm.run()
    darm.alter("m", header="sales")
    source.execute("ALTER TABLE sales RENAME paid TO settled", "DELETE FROM sales WHERE id = 199")
    with pytest.raises(DarmError, match=r"Column paid of public\.sales was renamed"):
        darm.run()
    darm.alter("m", header_where="settled")
    source.assert_capturing()


def test_a_widened_key_takes_large_values(darm, conn):
    source = Source(darm, conn)
    source.execute(WRITE, "ALTER TABLE lines ALTER basket TYPE bigint", "INSERT INTO lines VALUES (1e12, 'a')", WRITE)
    with pytest.raises(DarmError, match=r"from integer to bigint\. To follow it, run: darm-pg alter m"):
        darm.run()
    darm.alter("m")
    source.assert_capturing()


def test_a_session_that_wrote_under_another_type_recovers(darm, conn):
    source = Source(darm, conn)
    source.execute("ALTER TABLE lines ALTER basket TYPE bigint", WRITE, "ALTER TABLE lines ALTER basket TYPE integer")
    source.assert_rebuilt(COLUMN)


def test_a_writer_whose_snapshot_predates_a_rename(darm, conn, dsn):
    source = Source(darm, conn)
    with open_transaction(dsn, "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ", "SELECT") as writer:
        conn.execute("ALTER TABLE lines RENAME item TO sku")
        writer.execute(WRITE)
    conn.execute("ALTER TABLE lines RENAME sku TO item")
    source.assert_rebuilt(COLUMN)


@pytest.mark.parametrize("cascade", [False, True])
def test_an_enum_is_swapped_for_one_of_the_same_name(darm, conn, dsn, cascade):
    source = Source(darm, conn, ENUM)
    source.execute(
        WRITE,
        """ALTER TYPE kind RENAME TO old; CREATE TYPE kind AS ENUM ('a', 'b', 'c', 'd');
           ALTER TABLE lines ALTER item TYPE kind USING item::text::kind"""
        + "; DROP TYPE old CASCADE" * cascade,
        WRITE,
    )
    with open_transaction(dsn, WRITE):
        pass
    source.assert_rebuilt(COLUMN)
    conn.execute("DROP TYPE IF EXISTS old")


def test_an_enum_label_is_renamed(darm, conn):
    source = Source(darm, conn, ENUM)
    source.execute(WRITE, "ALTER TYPE kind RENAME VALUE 'a' TO 'z'")
    source.assert_run("rebuild", COLUMN)
    assert ("z",) in itemsets(conn, "m")


def test_a_log_cannot_be_dropped_by_mistake(darm, conn):
    source = Source(darm, conn)
    with pytest.raises(psycopg.errors.DependentObjectsStillExist):
        conn.execute("DROP TABLE darm.log_1")
    source.execute(WRITE, "DROP TABLE darm.log_1 CASCADE", "ALTER TABLE lines RENAME item TO sku", WRITE)
    source.execute("DROP SCHEMA darm CASCADE", WRITE)
    assert scalar(conn, "SELECT count(*) FROM pg_trigger WHERE NOT tgisinternal") == 0


@pytest.mark.parametrize("table", ["lock_1"])
def test_a_table_of_ours_that_no_run_restores_is_named(darm, conn, table):
    Source(darm, conn).execute(f"DROP TABLE darm.{table} CASCADE", WRITE)
    with pytest.raises(DarmError, match=f'"darm.{table}" does not exist.*uninstall'):
        darm.run()
    assert darm.uninstall()


def test_a_user_s_trigger_with_a_name_like_ours_stays(darm, conn):
    trigger = """CREATE TRIGGER darm_1_mine BEFORE UPDATE ON lines
                 FOR EACH ROW EXECUTE FUNCTION suppress_redundant_updates_trigger()"""
    Source(darm, conn, f"{PLAIN}; {trigger}").assert_capturing()
    darm.uninstall()
    assert conn.execute("SELECT tgname FROM pg_trigger WHERE NOT tgisinternal").fetchall() == [("darm_1_mine",)]


def test_a_filter_that_fails_on_a_row_that_is_gone(darm, conn):
    source = Source(darm, conn, where="1 / (basket - 100) < 2")
    conn.execute("INSERT INTO lines VALUES (100, 'a')")
    with pytest.raises(DarmError, match="division by zero"):
        darm.run()
    conn.execute("DELETE FROM lines WHERE basket = 100")
    source.assert_rebuilt("the logged rows could not be read")


def test_a_log_that_does_not_add_up_is_noticed(darm, conn):
    source = Source(darm, conn)
    source.execute(WRITE, "DELETE FROM darm.log_1 WHERE kind = 'U'")
    source.assert_rebuilt("escaped capture")


def test_the_weekly_recount_finds_what_left_no_trace(darm, conn):
    source = Source(darm, conn)
    source.execute("DELETE FROM lines WHERE basket = 3", "DELETE FROM darm.log_1 WHERE kind = 'D'")
    a_week_passes = """UPDATE darm.model SET created_at = created_at - interval '169 hours';
                       UPDATE darm.model_state SET last_success_at = last_success_at - interval '169 hours'"""
    conn.execute(a_week_passes)
    assert darm.run()[0].mode == "idle"
    conn.execute(
        """INSERT INTO darm.run (model_id, started_at, mode, reason, seconds)
           SELECT 1, now(), 'idle', '', 0 FROM generate_series(1, %s)""",
        [RUNS_BETWEEN],
    )
    assert darm.run()[0].mode == "idle"
    assert not darm.verify("m").ok
    conn.execute(a_week_passes)
    source.assert_rebuilt("the weekly recount")
