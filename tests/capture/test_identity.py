"""Keys and items are the same exactly when their column says so, whoever writes them and however they are spelled."""

import psycopg
import pytest
from psycopg.conninfo import make_conninfo

import darm_pg
from tests.support.accounts import accounts
from tests.support.capturing import PARTITIONED, PLAIN, Source, scalar
from tests.support.oracle import LINES, assert_exact, itemsets

EXTENSION = "CREATE SCHEMA extra; CREATE EXTENSION {} SCHEMA extra; SET search_path = public, extra"
CASELESS = "CREATE COLLATION caseless (provider = icu, locale = 'und-u-ks-level2', deterministic = false)"

# Set-up, the type, two spellings of one value, and another value.
SPELLINGS = {
    "citext": (EXTENSION.format("citext"), "citext", "Milk", "milk", "tea"),
    "a domain over citext": (
        f"{EXTENSION.format('citext')}; CREATE DOMAIN name_of AS citext NOT NULL",
        *("name_of", "Milk", "milk", "tea"),
    ),
    "a nondeterministic collation": (CASELESS, "text COLLATE caseless", "Milk", "milk", "tea"),
    "numeric": ("SELECT", "numeric", "1.0", "1.00", "2"),
    "float": ("SELECT", "float8", "0", "-0", "NaN"),
    "interval": ("SELECT", "interval", "1 day", "24 hours", "1 hour"),
    "a domain over float": ("CREATE DOMAIN amount AS float8 NOT NULL", "amount", "0", "-0", "1"),
    "a range": ("SELECT", "numrange", "[1,2)", "[1.0,2.0)", "empty"),
    "a composite": ("CREATE TYPE pair AS (n numeric, t text)", "pair", "(1,)", "(1.0,)", "(,)"),
    "an enum": ("CREATE TYPE kind AS ENUM ('x', 'y')", "kind", "x", "x", "y"),
    "a domain over an enum": ("CREATE TYPE kind AS ENUM ('x', 'y'); CREATE DOMAIN sort AS kind", "sort", "x", "x", "y"),
    "jsonb": ("SELECT", "jsonb", "[1.0]", "[1.00]", "[2]"),
    "bpchar": ("SELECT", "bpchar", "a", "a  ", "b"),
}


def spellings(conn, case):
    if SPELLINGS[case][0] == CASELESS and not scalar(conn, "SELECT bool_or(collprovider = 'i') FROM pg_collation"):
        pytest.skip("This server was built without ICU.")
    return SPELLINGS[case]


def counts(conn):
    return scalar(conn, "SELECT baskets FROM darm.status"), sorted(itemsets(conn, "m").values())


def assert_counted(darm, conn, expected):
    (run,) = darm.run()
    assert "did not add up" not in run.reason
    assert counts(conn) == expected
    assert darm.verify("m").problems == []


@pytest.mark.parametrize("case", SPELLINGS)
@pytest.mark.parametrize("indexed", [False, True])
def test_two_spellings_of_a_key(darm, conn, case, indexed):
    setup, column, one, same, other = spellings(conn, case)
    conn.execute(f"{setup}; CREATE TABLE lines (basket {column}, item text)")
    if indexed:
        conn.execute("CREATE INDEX ON lines (basket)")
    conn.execute(f"INSERT INTO lines VALUES ('{one}', 'a'), ('{same}', 'b'), ('{other}', 'a')")
    darm.create("m", **LINES, min_count=1)
    assert_exact(conn, "m", ["ab", "a"], min_count=1)
    for statement, baskets in (
        ("DELETE FROM lines WHERE item = 'b'", ["a", "a"]),
        (f"INSERT INTO lines VALUES ('{same}', 'b'), ('{same}', 'a')", ["ab", "a"]),
        (f"UPDATE lines SET basket = '{one}' WHERE item = 'b'", ["ab", "a"]),
    ):
        conn.execute(statement)
        assert "did not add up" not in darm.run()[0].reason
        assert_exact(conn, "m", baskets, min_count=1)


@pytest.mark.parametrize("case", SPELLINGS)
def test_two_spellings_of_an_item(darm, conn, case):
    setup, column, one, same, other = spellings(conn, case)
    conn.execute(f"{setup}; CREATE TABLE lines (basket integer, item {column})")
    conn.execute(f"INSERT INTO lines VALUES (1, '{one}'), (1, '{same}'), (2, '{same}'), (2, '{other}'), (3, '{one}')")
    darm.create("m", **LINES, min_count=1)
    assert counts(conn) == (3, [1, 1, 3])
    conn.execute(f"DELETE FROM lines WHERE basket = 3; INSERT INTO lines VALUES (4, '{same}'), (4, '{other}')")
    assert_counted(darm, conn, (3, [2, 2, 3]))
    conn.execute(f"UPDATE lines SET item = '{one}' WHERE basket = 2")
    assert_counted(darm, conn, (3, [1, 1, 3]))
    # Large enough for the way that bulk deletions are logged.
    conn.execute(f"INSERT INTO lines SELECT n, '{same}' FROM generate_series(10, 3009) n")
    assert_counted(darm, conn, (3003, [1, 1, 3003]))
    conn.execute("DELETE FROM lines WHERE basket >= 10")
    assert_counted(darm, conn, (3, [1, 1, 3]))
    darm.alter("m", exclude=[same])
    assert counts(conn) == (3, [1])


@pytest.mark.parametrize(
    ("column", "first", "second"),
    [
        ("timestamptz", "2026-01-02 03:04:05Z", "2026-02-01 03:04:05Z"),
        ("date", "2026-01-02", "2026-02-01"),
        ("float8", "0.1", "0.10000000000000002"),
        ("bytea", "a", "b"),
        ("interval", "P-1DT2H", "P1DT2H"),
    ],
)
def test_sessions_that_spell_values_differently(darm, conn, dsn, column, first, second):
    options = (
        "-c DateStyle=German -c TimeZone=Asia/Tokyo -c extra_float_digits=-3 -c bytea_output=escape "
        "-c IntervalStyle=sql_standard"
    )
    odd = make_conninfo(dsn, options=options)
    conn.execute(f"CREATE TABLE lines (basket {column}, item {column})")
    conn.execute(f"INSERT INTO lines VALUES ('{first}', '{first}'), ('{second}', '{first}'), ('{second}', '{second}')")
    darm.create("m", **LINES, min_count=1)
    names = set(itemsets(conn, "m"))
    with psycopg.connect(odd, autocommit=True) as writer, darm_pg.connect(odd) as worker:
        writer.execute(f"INSERT INTO lines VALUES ('{first}', '{second}')")
        assert_counted(worker, conn, (2, [2, 2, 2]))
    assert set(itemsets(conn, "m")) == names


def test_an_extension_s_type_whose_operators_are_off_the_search_path(darm, conn):
    setup = f"{EXTENSION.format('ltree')}; {PLAIN}; ALTER TABLE lines ALTER item TYPE ltree USING item::ltree"
    source = Source(darm, conn, setup)
    conn.execute("RESET search_path; UPDATE lines SET item = 'b' WHERE basket = 3")
    source.assert_incremental()


def test_a_filter_on_a_column_that_has_no_equality(darm, conn):
    source = Source(darm, conn, f"{PLAIN}; ALTER TABLE lines ADD tags json", where="tags ->> 'test' IS NULL")
    conn.execute("""UPDATE lines SET tags = '{"test": 1}' WHERE basket < 4; UPDATE lines SET note = 'x'""")
    source.names["table"] = "(SELECT * FROM lines WHERE tags IS NULL) kept"
    assert source.assert_incremental().deleted == 3


def test_a_domain_s_later_constraint_does_not_reach_the_logs(darm, conn):
    setup = f"{PLAIN}; CREATE DOMAIN sku AS text NOT NULL; ALTER TABLE lines ALTER item TYPE sku"
    source = Source(darm, conn, setup)
    source.execute("INSERT INTO lines VALUES (100, 'z')", "DELETE FROM lines WHERE basket IN (3, 100)")
    source.execute("ALTER DOMAIN sku ADD CHECK (VALUE <> 'z')")
    source.assert_incremental()


@pytest.mark.parametrize("setup", [PLAIN, PARTITIONED], ids=["plain", "partitioned"])
def test_a_writer_with_no_search_path_and_rights_on_the_source_only(darm, conn, dsn, setup):
    source = Source(darm, conn, setup)
    with accounts(dsn) as account:
        writer = account("writer")
        conn.execute(f"GRANT ALL ON ALL TABLES IN SCHEMA public TO {writer.quoted}")
        darm.run()
        writer.execute(
            """SET search_path = ''; INSERT INTO public.lines VALUES (100, 'a');
               DELETE FROM public.lines WHERE basket = 3;
               UPDATE public.lines SET item = 'a' WHERE basket = 4"""
            + "; TRUNCATE public.p1" * (setup == PARTITIONED)
        )
        source.assert_incremental()


def test_names_stay_names(darm, conn):
    table, basket, item = '''"s %s; --"."T'{} $body$"''', '"found"', '"new ""%1$s"" $$"'
    conn.execute(
        f"""{PLAIN}; CREATE SCHEMA "s %s; --";
            CREATE TABLE {table} AS SELECT basket AS {basket}, item AS {item}, note AS deleted FROM lines"""
    )
    source = Source(darm, conn, "SELECT", table=table, basket=basket, item=item, where="deleted IS NULL")
    source.names = {"table": table, "basket": basket, "item": item}
    source.assert_capturing()
    source.execute(f"INSERT INTO {table} SELECT 200, 'a' FROM generate_series(1, 500)")
    source.execute(f"DELETE FROM {table} WHERE {basket} IN (3, 200)")
    source.assert_incremental()
    darm.drop("m")
    assert scalar(conn, "SELECT count(*) FROM pg_trigger WHERE NOT tgisinternal") == 0
