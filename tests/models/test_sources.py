"""What cannot be kept exact is refused with its cause, at `create` or as soon as it appears."""

import psycopg
import pytest

import darm_pg
from darm_pg import DarmError, UsageError
from tests.support.accounts import accounts
from tests.support.capturing import PARTITIONED, PLAIN, THRESHOLDS, Source, needs_version, scalar
from tests.support.oracle import LINES, assert_exact, itemsets, table_baskets

# A wrapper without a handler makes foreign tables that lead nowhere.
FOREIGN = "CREATE FOREIGN DATA WRAPPER nothing; CREATE SERVER nowhere FOREIGN DATA WRAPPER nothing"
FOREIGN_PARTITION = (
    f"{FOREIGN}; CREATE FOREIGN TABLE p4 PARTITION OF lines FOR VALUES FROM (200) TO (300) SERVER nowhere"
)
UNLOGGED_PARTITION = "CREATE UNLOGGED TABLE p4 PARTITION OF lines FOR VALUES FROM (200) TO (300)"
OTHER = {"table": "other"}

REFUSED = {
    "materialized view": (f"{PLAIN}; CREATE MATERIALIZED VIEW other AS TABLE lines", OTHER, "an ordinary view"),
    "foreign table": (f"{FOREIGN}; CREATE FOREIGN TABLE other () SERVER nowhere", OTHER, "not an ordinary"),
    "unlogged": (f"{PLAIN}; ALTER TABLE lines SET UNLOGGED", {}, "ALTER TABLE public.lines SET LOGGED"),
    "unlogged partition": (f"{PARTITIONED}; {UNLOGGED_PARTITION}", {}, "ALTER TABLE public.p4 SET LOGGED"),
    "foreign partition": (f"{PARTITIONED}; {FOREIGN_PARTITION}", {}, "public.p4 is a foreign table"),
    "our own table": ("SELECT", {"table": "darm.item"}, "internal table"),
    "no table": ("SELECT", {}, "no such table"),
    "no column": (PLAIN, {"item": "sku"}, "columns of public.lines are: basket, item, note"),
    "no equality": (f"{PLAIN}; ALTER TABLE lines ADD tags json", {"item": "tags"}, "cannot compare"),
    "an array as the item": (f"{PLAIN}; ALTER TABLE lines ADD tags text[]", {"item": "tags"}, "Use --items"),
    "the key as the item": (PLAIN, {"item": "basket"}, "both the item and part of the basket key"),
    "a reserved name": (f"{PLAIN}; ALTER TABLE lines ADD darm_copy int", {"item": "darm_copy"}, "reserved"),
    "a key without a hash": (f"{PLAIN}; ALTER TABLE lines ADD words tsvector", {"basket": "words"}, "cannot hash"),
    "a key column twice": (PLAIN, {"basket": ["basket", "basket"]}, "names basket twice"),
    "a window without a unit": (f"{PLAIN}; ALTER TABLE lines ADD at date", {"window": "+5", "time": "at"}, "its unit"),
    "an endless now": (
        f"{PLAIN}; ALTER TABLE lines ADD at date",
        {"window": "5 days", "time": "at", "now": "infinity"},
        "not a point in time",
    ),
    "a filter that fails on a row": (PLAIN, {"where": "1 / (basket - 1) > 0"}, "division by zero\n.*the filter"),
    "undecodable text": (PLAIN, {"exclude": "caf\udce9"}, "not valid UTF-8"),
    "an endless number": (PLAIN, {"min_count": "9" * 5000}, "whole number"),
    "text as the time": (PLAIN, {"window": "1 day", "time": "note"}, "date or timestamp"),
}


def assert_nothing_left(conn):
    left = r"""SELECT (SELECT count(*) FROM darm.model) + (SELECT count(*) FROM pg_trigger WHERE NOT tgisinternal)
                    + (SELECT count(*) FROM pg_class WHERE relname ~ '^(decrement|increment|lock)_\d')"""
    assert scalar(conn, left) == 0


@pytest.mark.parametrize("case", REFUSED)
def test_create_refuses(darm, conn, case):
    setup, options, message = REFUSED[case]
    conn.execute(setup)
    with pytest.raises(DarmError, match=message):
        darm.create("m", **LINES | THRESHOLDS | options)
    assert_nothing_left(conn)


def test_a_refusal_on_first_use_leaves_no_schema(empty_dsn):
    with darm_pg.connect(empty_dsn) as darm, psycopg.connect(empty_dsn, autocommit=True) as conn:
        with pytest.raises(DarmError, match="unlogged"):
            Source(darm, conn, f"{PLAIN}; ALTER TABLE lines SET UNLOGGED")
        assert scalar(conn, "SELECT to_regnamespace('darm')") is None


def test_alter_before_any_create_is_explained(empty_dsn):
    with darm_pg.connect(empty_dsn) as darm, pytest.raises(DarmError, match="has no models"):
        darm.alter("m", min_count=2)


def test_a_virtual_column_is_refused(darm, conn):
    needs_version(conn, 18)
    conn.execute(f"{PLAIN}; ALTER TABLE lines ADD shown text GENERATED ALWAYS AS (upper(item)) VIRTUAL")
    for options in ({"item": "shown"}, {"where": "shown <> 'A'"}):
        with pytest.raises(UsageError, match="virtual generated"):
            darm.create("m", **LINES | THRESHOLDS | options)
    Source(darm, conn, "SELECT")
    conn.execute("ALTER TABLE lines DROP shown, DROP item, ADD item text GENERATED ALWAYS AS (note) VIRTUAL")
    conn.execute("INSERT INTO lines (basket) VALUES (1); DELETE FROM lines WHERE basket = 2")
    with pytest.raises(DarmError, match="is now virtual"):
        darm.run()


def test_filters_that_can_change_without_a_write_are_refused(darm, conn):
    conn.execute(f"{PLAIN}; ALTER TABLE lines ADD at timestamptz; CREATE TABLE orders (id integer)")
    changeable = ("random() < 0.5", "at > now() - interval '1 day'", "at > 'yesterday'", "at::date > '2026-01-01'")
    changeable += (
        "note = current_user",
        "basket IN (SELECT id FROM orders)",
        "at > $$now$$",
        "at <@ '[today,)'::tstzrange",
    )
    for where in changeable:
        with pytest.raises(UsageError, match=r"without a write to the row.*--window.*--header"):
            darm.create("m", **LINES, **THRESHOLDS, where=where)
    for where in ("basket", "price > 0", "true; DROP TABLE orders", "lines IS NOT NULL", "xmin = '1'", "count(*) > 1"):
        with pytest.raises(UsageError, match="--where"):
            darm.create("m", **LINES, **THRESHOLDS, where=where)
    assert_nothing_left(conn)
    assert scalar(conn, "SELECT count(*) FROM orders") == 0
    Source(darm, conn, "SELECT", where="item <> 'today'").assert_capturing()


def test_a_filter_that_fails_only_on_a_logged_row_does_not_stop_runs(darm, conn):
    setup = f"{PLAIN}; CREATE DOMAIN small AS integer CHECK (VALUE < 1000)"
    source = Source(darm, conn, setup, where="basket::small IS NOT NULL")
    source.execute("INSERT INTO lines VALUES (1000, 'a')", "DELETE FROM lines WHERE basket = 1000")
    source.assert_run("rebuild", "could not be read")


def test_a_filter_s_function_is_replaced(darm, conn):
    define = "CREATE OR REPLACE FUNCTION counts(n integer) RETURNS boolean IMMUTABLE LANGUAGE sql AS 'SELECT n > {}'"
    source = Source(darm, conn, f"{PLAIN}; {define.format(0)}", where="counts(basket)")
    source.execute(define.format(0))
    source.assert_run("idle")
    source.execute(define.format(9))
    source.names["table"] = "(SELECT * FROM lines WHERE basket > 9) kept"
    source.assert_run("rebuild", "a function of its filter")


def test_the_recipe_for_a_view_gives_the_view_s_baskets(darm, conn):
    conn.execute(
        f"""{PLAIN}; CREATE TABLE orders AS
            SELECT n AS id, n % 5 > 0 AS paid, now() - n * interval '1 day' AS at FROM generate_series(1, 90) n;
            CREATE VIEW recent AS SELECT basket, item FROM lines JOIN orders ON id = basket
            WHERE note IS NULL AND paid AND at > now() - interval '80 days 12 hours'"""
    )
    recipe = {"where": "note IS NULL", "header": "orders", "header_key": "id", "header_where": "paid"}
    source = Source(darm, conn, "SELECT", **recipe, window="80 days 12 hours", time="at")
    source.names["table"] = "recent"
    source.execute("UPDATE orders SET paid = NOT paid WHERE id < 8", "UPDATE lines SET note = 'x' WHERE basket = 9")
    source.execute("UPDATE orders SET at = at - interval '1 year' WHERE id = 11")
    source.assert_incremental()


@pytest.mark.parametrize(
    ("change", "message", "undoing", "mode"),
    [
        ("ALTER TABLE p1 SET UNLOGGED", "public.p1 is unlogged", "ALTER TABLE p1 SET LOGGED", "rebuild"),
        (UNLOGGED_PARTITION, "public.p4 is unlogged", "ALTER TABLE p4 SET LOGGED", "incremental"),
        (FOREIGN_PARTITION, "public.p4 is a foreign table", "DROP FOREIGN TABLE p4", "incremental"),
    ],
    ids=["set unlogged", "an unlogged partition", "a foreign partition"],
)
def test_what_create_refuses_stops_runs_until_it_is_undone(darm, conn, change, message, undoing, mode):
    source = Source(darm, conn, PARTITIONED)
    last_good = itemsets(conn, "m")
    source.execute(change, "DELETE FROM lines WHERE basket = 3")
    assert message in darm.status()[0].problems[0]
    with pytest.raises(DarmError, match=message):
        darm.run()
    assert itemsets(conn, "m") == last_good
    source.execute(undoing)
    source.assert_run(mode)


def test_row_security_is_an_error_and_never_a_smaller_count(empty_dsn):
    with accounts(empty_dsn) as account, psycopg.connect(empty_dsn, autocommit=True) as admin:
        owner = account("owner")
        admin.execute(
            f"""{PLAIN}; ALTER TABLE lines OWNER TO {owner.quoted}, ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY;
                CREATE POLICY few ON lines USING (basket < 50); CREATE SCHEMA darm AUTHORIZATION {owner.quoted}"""
        )
        with darm_pg.connect(owner.dsn) as darm:
            with pytest.raises(DarmError, match="Row-level security hides rows"):
                darm.create("m", **LINES, **THRESHOLDS)
            source = Source(darm, admin, "ALTER TABLE lines NO FORCE ROW LEVEL SECURITY")
            source.execute("ALTER TABLE lines FORCE ROW LEVEL SECURITY", "INSERT INTO lines VALUES (100, 'a')")
            with pytest.raises(DarmError, match="Row-level security hides rows"):
                darm.run()
            source.execute(f"ALTER ROLE {owner.quoted} BYPASSRLS")
            source.assert_incremental()


def test_a_role_that_does_not_own_the_table_is_told_so(empty_dsn):
    with accounts(empty_dsn) as account, psycopg.connect(empty_dsn, autocommit=True) as admin:
        guest = account("guest")
        admin.execute(f"{PLAIN}; GRANT ALL ON lines TO {guest.quoted}; CREATE SCHEMA darm AUTHORIZATION {guest.quoted}")
        with darm_pg.connect(guest.dsn) as darm, pytest.raises(DarmError, match="only its owner"):
            darm.create("m", **LINES, **THRESHOLDS)
        assert_nothing_left(admin)


@pytest.mark.parametrize("setup", [PLAIN, PARTITIONED], ids=["plain", "partitioned"])
def test_the_advised_indexes_are_the_missing_ones(darm, conn, setup):
    conn.execute(
        f"""{setup}; CREATE INDEX ON lines (item, basket); CREATE INDEX ON lines (basket) WHERE basket > 5;
            CREATE TABLE "Orders" (id integer PRIMARY KEY, "At" date);
            INSERT INTO "Orders" SELECT n, current_date - 2 FROM generate_series(1, 90) n"""
    )
    indexes = "SELECT count(*) FROM pg_indexes WHERE schemaname = 'public'"
    before = scalar(conn, indexes)
    created = darm.create("m", **LINES, **THRESHOLDS, header='"Orders"', header_key="id", window="1 year", time="At")
    assert scalar(conn, indexes) == before
    assert len(created.missing_indexes) == (2 if setup == PLAIN else 6)
    for statement in created.missing_indexes:
        conn.execute(statement)
    assert darm.alter("m").missing_indexes == []
    conn.execute("DELETE FROM lines WHERE basket < 4")
    darm.run()
    assert_exact(conn, "m", table_baskets(conn), **THRESHOLDS)
