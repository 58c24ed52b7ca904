"""Keys and items of each ordinary type, through a build, counting, a refresh and a recount."""

import random

import pytest

from darm_pg import UsageError
from darm_pg.reading import slicing
from tests.support.oracle import LINES, assert_exact, assert_stored_invariant, table_baskets

# For each type, an expression that gives a different value for each small number n.
TYPES = {
    "smallint": "n - 20",
    "integer": "n * 7 - 21",
    "bigint": "(n - 5) * 1073741824::bigint",
    "numeric": "n / 4.0",
    "text": "repeat('é\"\\,', n % 3) || CASE WHEN n > 0 THEN n::text ELSE '' END",
    "character(6)": "n",
    "uuid": "md5(n::text)::uuid",
    "date": "date '2026-01-01' + n",
    "timestamptz": "timestamptz '2026-01-01 00:00Z' + n * interval '1.5 s'",
    "bytea": "int4send(n)",
    "inet": "inet '10.0.0.0' + n",
    "jsonb": "jsonb_build_object('n', n)",
}
PAIRS = [(name, name) for name in TYPES] + [("integer", "bigint"), ("bigint", "text"), ("uuid", "integer")]


def exercise(darm, conn, key_types, item_type, *, indexed):
    rng = random.Random(f"{key_types}{item_type}")
    keys = [f"key{i}" for i in range(len(key_types))]
    columns = ", ".join(f"{key} {key_type}" for key, key_type in zip(keys, key_types, strict=True))
    conn.execute(f"CREATE TABLE lines (n integer, {columns}, item {item_type}); SET TimeZone = 'UTC'")
    if indexed:
        conn.execute(f"CREATE INDEX ON lines ({', '.join(keys)})")

    def insert(numbers, items=()):
        rows = [(n, item) for n in numbers for item in items or rng.choices([*range(7), "NULL"], k=3)]
        parts = ["b"] if len(keys) == 1 else ["b / 7", "b % 7"]
        values = [
            f"(SELECT ({TYPES[name]})::{name} FROM (SELECT {part} AS n) s WHERE n IS NOT NULL)"
            for name, part in zip([*key_types, item_type], [*parts, "i"], strict=True)
        ]
        listed = ", ".join(f"({n}, {item}::integer)" for n, item in rows)
        conn.execute(f"INSERT INTO lines SELECT b, {', '.join(values)} FROM (VALUES {listed}) v (b, i)")

    def check(mode):
        (run,) = darm.run()
        assert run.mode == mode
        query = "SELECT array_remove(array_agg(item::text), NULL) FROM lines GROUP BY n"
        baskets = [items for (items,) in conn.execute(query)]
        assert_exact(conn, "m", baskets, min_count=6)
        assert_stored_invariant(conn, "m", baskets)

    insert(range(60))
    darm.create("m", table="lines", basket=keys, item="item", min_count=6)
    check("idle")
    conn.execute("DELETE FROM lines WHERE n < 5 OR (n < 12 AND item IS NULL)")
    insert([20])
    assert darm.verify("m").problems == []
    check("incremental")
    insert(range(60, 67), items=[0, 9])
    check("refresh")


@pytest.mark.parametrize(("key_type", "item_type"), PAIRS)
def test_a_key_and_an_item(darm, conn, key_type, item_type):
    exercise(darm, conn, [key_type], item_type, indexed=True)


@pytest.mark.parametrize("indexed", [False, True])
@pytest.mark.parametrize("key_types", [("date", "integer"), ("text", "numeric")])
def test_a_composite_key(darm, conn, key_types, indexed):
    exercise(darm, conn, key_types, "integer", indexed=indexed)


def test_a_header_whose_key_is_wider_than_the_lines(darm, conn):
    conn.execute(
        """CREATE TABLE orders AS SELECT n::bigint AS id FROM generate_series(-2, 2) n;
           CREATE TABLE lines AS SELECT n::smallint AS basket, 7 AS item FROM generate_series(-3, 3) n"""
    )
    darm.create("m", table="lines", basket="basket", item="item", header="orders", header_key="id", min_count=1)
    conn.execute("UPDATE orders SET id = id + 5000000000 WHERE id < 0")
    darm.run()
    assert_exact(conn, "m", [["7"]] * 3, min_count=1)


def test_a_key_that_is_an_array_is_refused(darm, conn):
    conn.execute("CREATE TABLE lines AS SELECT ARRAY[1, 2] AS basket, 7 AS item")
    with pytest.raises(UsageError, match="array"):
        darm.create("m", table="lines", basket="basket", item="item", min_count=1)


@pytest.mark.parametrize("type_name", [*TYPES, "integer[]"])
def test_a_bulk_delete_is_packed_where_its_size_is_known(darm, conn, monkeypatch, type_name):
    monkeypatch.setattr(slicing, "SLICE_BYTES", 8192)
    value = f"({TYPES.get(type_name, 'ARRAY[n]')})::{type_name}"
    conn.execute(
        f"""CREATE TABLE lines AS SELECT n / 3 AS basket, nullif(n * n % 7, 0) AS item,
                                         CASE WHEN n % 11 > 0 THEN {value} END AS note
            FROM generate_series(1, 3000) n"""
    )
    darm.create("m", **LINES, where="note IS NOT NULL", min_count=20)
    conn.execute("DELETE FROM lines WHERE basket % 4 = 0 OR item IS NULL")
    (left,) = conn.execute("SELECT count(*) FROM lines").fetchone()
    (logged,) = conn.execute("SELECT count(*) FROM darm.log_1").fetchone()
    assert logged == (3000 - left if type_name in ("numeric", "bytea", "inet", "jsonb", "integer[]") else 201)
    assert darm.status()[0].pending == 3000 - left
    assert darm.verify("m").problems == []
    assert darm.run()[0].mode == "incremental"
    assert_exact(conn, "m", table_baskets(conn, "(SELECT * FROM lines WHERE note IS NOT NULL) kept"), min_count=20)


def test_a_bulk_delete_of_long_values_is_not_packed(darm, conn):
    conn.execute("CREATE TABLE lines (basket integer, item text)")
    darm.create("m", **LINES, min_count=1)
    conn.execute("INSERT INTO lines SELECT n, repeat('x', 300000) FROM generate_series(1, 250) n; DELETE FROM lines")
    assert conn.execute("SELECT count(*), count(packed) FROM darm.log_1 WHERE kind <> 'I'").fetchone() == (250, 0)


def test_a_bulk_delete_of_domains_and_enums(darm, conn):
    conn.execute(
        """CREATE DOMAIN key AS integer NOT NULL; CREATE TYPE fruit AS ENUM ('fig', 'lime');
           CREATE DOMAIN goods AS fruit NOT NULL; CREATE TABLE lines (basket key, item goods);
           INSERT INTO lines SELECT n * 2 / 3, (enum_range(NULL::fruit))[1 + n % 2] FROM generate_series(1, 900) n"""
    )
    darm.create("m", **LINES, min_count=1)
    conn.execute("DELETE FROM lines WHERE basket < 200")
    assert darm.run()[0].mode == "incremental"
    assert_exact(conn, "m", table_baskets(conn), min_count=1)
