"""darm.recommend against brute force, and with carts of every type."""

import random
from datetime import UTC, date, datetime
from decimal import Decimal
from uuid import UUID

import psycopg
import pytest

import darm_pg
from tests.support import analyst, oracle
from tests.support.accounts import accounts
from tests.support.analyst import create, random_baskets

KEY = "a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11"


def items(conn, cart, *parameters):
    return [item for (item,) in conn.execute(f"SELECT item FROM darm.recommend('m', {cart})", parameters or None)]


@pytest.mark.parametrize("seed", range(4))
def test_it_equals_brute_force_as_the_table_changes(darm, conn, seed):
    rng, names = random.Random(seed), "abcdefghijkl"
    settings = {"min_count": 2 + seed, "decrement": 0.5, "max_length": [None, 2, 3, None][seed]}
    create(darm, conn, random_baskets(seed, 80, names), min_confidence=1, max_consequent=1 + seed % 2, **settings)
    darm.create("other", **oracle.LINES, min_count=9)
    for step in range(3):
        baskets = oracle.table_baskets(conn)
        frequent = oracle.expected(baskets, **settings)[0]
        for size in [1, 2, 3, 4, 5, 7, 10, 12] * 2:
            cart = rng.sample(names, size)
            expected = analyst.recommendations(frequent, len(baskets), cart)
            for k in (1, 2, 5, None):
                assert conn.execute("SELECT * FROM darm.recommend('m', %s, %s)", [cart, k]).fetchall() == expected[:k]
        conn.execute("DELETE FROM lines WHERE basket %% 3 = %s", [step])
        oracle.fill(conn, random_baskets(seed + step + 10, 20, names))
        darm.run("m")


def test_a_small_cart_in_a_large_model(darm, conn):
    """Such a call reads its counts page by page."""
    baskets = ["ABCDEFGHIJKLMNO", "xyz", "xyz", "xy", "wx"]
    create(darm, conn, baskets, min_count=1)
    expected = analyst.recommendations(oracle.count_itemsets(baskets[1:]), len(baskets), "xz")
    assert conn.execute("SELECT * FROM darm.recommend('m', '{x,z}')").fetchall() == expected != []


def test_each_way_to_pass_a_cart(darm, conn):
    create(darm, conn, ["abc"] * 3 + ["d"] * 3, min_count=1)
    for literal in ("'{a,b,unknown}'", "ARRAY['a', 'b', 'a', NULL]", "'{{a},{b}}'", "'{a,b}'::varchar(3)[]"):
        assert items(conn, literal) == ["c"]
    for placeholder in ("%s", "%t", "%b"):
        assert items(conn, placeholder, ["a", "b", "unknown"]) == ["c"]
    assert items(conn, """'{a,b}'::text[] COLLATE "POSIX\"""") == ["c"]
    conn.execute("PREPARE page AS SELECT item FROM darm.recommend('m', $1)")
    assert conn.execute("EXECUTE page ('{a,b}')").fetchall() == [("c",)]
    for empty in ("'{}'", "NULL", "'{unknown}'", "'{d}'", "'{a,b,c}'", "'{a}', 0"):
        assert items(conn, empty) == []
    assert items(conn, "%s", []) == []


@pytest.mark.parametrize(
    ("column", "held", "added", "same", "different"),
    [
        ("integer", "7", "8", [7, "007", " 7", 7.0, Decimal("7.00")], [7.4, "seven", 2**40]),
        ("text", "7", "8", [7, "7"], ["007", 7.5]),
        ("char(4)", "ab", "cd", ["ab", "ab  "], ["a"]),
        ("numeric", "1.50", "2", [1.5, "1.500", Decimal("1.5")], [1, "x"]),
        ("float8", "0.1", "2", [0.1, "1e-1"], [0.3]),
        ("uuid", KEY, "0" + KEY[1:], [UUID(KEY), KEY.upper()], [7, "x"]),
        ("date", "2024-02-01", "2024-03-01", [date(2024, 2, 1), "2024-2-1"], [date(2024, 1, 2), "never"]),
        ("timestamptz", "2024-02-01 00:00+00", "infinity", [datetime(2024, 2, 1, tzinfo=UTC)], [7]),
        ("size", "S", "M", ["S"], ["XL"]),
        ("text COLLATE caseless", "Tea", "Milk", ["Tea", "TEA"], ["Te"]),
    ],
)
def test_carts_typed_unlike_the_item_column(darm, conn, column, held, added, same, different):
    if "caseless" in column:
        if not conn.execute("SELECT FROM pg_collation WHERE collprovider = 'i'").rowcount:
            pytest.skip("This server was built without ICU.")
        conn.execute("CREATE COLLATION caseless (provider = icu, locale = 'und-u-ks-level2', deterministic = false)")
    conn.execute(
        f"""CREATE TYPE size AS ENUM ('S', 'M');
            CREATE TABLE lines (basket integer, item {column});
            INSERT INTO lines VALUES (1, '{held}'), (1, '{added}'), (2, NULL)"""
    )
    darm.create("m", **oracle.LINES, min_count=1)
    conn.execute("SET DateStyle = 'SQL, DMY'; SET TimeZone = 'Asia/Tokyo'")
    for value in same:
        assert items(conn, "%s", [value]) == [row.item for row in darm.recommend("m", [value])] == [added]
        assert [rule.consequent for rule in darm.rules("m", if_item=[value])] == [[added]]
    for value in different:
        assert items(conn, "%s", [value]) == darm.recommend("m", [value]) == darm.rules("m", item=[value]) == []
    assert items(conn, "%s", [str(same[-1]), str(different[-1])]) == [added]
    assert items(conn, "ARRAY(SELECT item FROM lines)") == []


def test_a_best_seller_is_not_recommended_without_lift(darm, conn):
    baskets = [["bread", "coffee"]] * 4 + [["bread", "jam"]] * 2 + [["bread"]] * 4 + [["coffee"]] * 10
    create(darm, conn, baskets, min_count=1)
    assert items(conn, "'{bread}'") == ["jam"]


def test_it_joins_to_products_and_to_many_carts(darm, conn):
    create(darm, conn, ["abc", "ab", "d"], min_count=1)
    conn.execute("CREATE TABLE products AS VALUES ('b', 0), ('c', 5)")
    query = """SELECT cart, item FROM (VALUES ('{a}'::text[]), ('{d}')) carts (cart), darm.recommend('m', cart, NULL)
               JOIN products p (sku, stock) ON sku = item WHERE stock > 0"""
    assert conn.execute(query).fetchall() == [(["a"], "c")]


def test_errors(darm, conn):
    create(darm, conn, ["ab"], min_count=1)
    with pytest.raises(psycopg.errors.UndefinedObject, match="no model named 'x'"):
        conn.execute("SELECT darm.recommend('x', '{a}')")
    with pytest.raises(psycopg.errors.InvalidParameterValue, match="k is -1"):
        items(conn, "'{a}', -1")
    for arguments in (("x", ["a"]), ("m", ["a"], -1), ("m", ["a\0"])):
        with pytest.raises(darm_pg.UsageError):
            darm.recommend(*arguments)


def test_an_app_gets_recommendations_and_its_casts_run_as_itself(darm, conn, dsn):
    with accounts(dsn) as account:
        app = account("app")
        create(darm, conn, [[app.name, "b"], ["c"]], min_count=1)
        darm.grant(app.name, "app")
        with darm_pg.connect(app.dsn) as client:
            assert [row.item for row in client.recommend("m", ["b"])] == [app.name]
            with pytest.raises(darm_pg.UsageError, match="no model named"):
                client.recommend("x", ["b"])
        with psycopg.connect(app.dsn) as session:
            session.execute(
                """CREATE TYPE pg_temp.me AS ENUM ('me');
                   CREATE FUNCTION pg_temp.name_of(pg_temp.me) RETURNS text LANGUAGE sql AS 'SELECT current_user::text';
                   CREATE CAST (pg_temp.me AS text) WITH FUNCTION pg_temp.name_of(pg_temp.me)"""
            )
            assert items(session, "'{me}'::pg_temp.me[]") == ["b"]
