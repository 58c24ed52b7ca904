"""darm.recommend against brute force, and with carts of every type."""

import random
from datetime import UTC, date, datetime
from decimal import Decimal
from fractions import Fraction
from itertools import product
from uuid import UUID

import psycopg
import pytest
import sqlalchemy as sa

import darm_pg
from darm_pg import views
from tests.support import oracle
from tests.support.accounts import accounts
from tests.support.analyst import create, random_baskets
from tests.support.recommending import Recommender

KEY = "a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11"


def items(conn, cart, *parameters):
    query = f"SELECT item FROM darm.recommend('m', {cart}, fill => false)"
    return [item for (item,) in conn.execute(query, parameters or None)]


def assert_as_defined(conn, baskets, carts, line, segment=None, ks=(1, 5, None)):
    expected = Recommender(baskets, line)
    for cart, k, fill in product(carts, ks, (True, False)):
        rows = conn.execute("SELECT * FROM darm.recommend('m', %s::text[], %s, %s, %s)", [cart, k, segment, fill])
        assert rows.fetchall() == expected.rows(cart, k, fill)


@pytest.mark.parametrize("seed", range(4))
def test_it_equals_brute_force_as_the_table_changes(darm, conn, seed):
    rng, names = random.Random(seed), "abcdefghijkl"
    settings = {"min_support": f"{2 + seed}%", "decrement": 0.5, "max_length": [None, 2, 3, None][seed]}
    create(darm, conn, random_baskets(seed, 80, names), min_confidence=1, max_consequent=1 + seed % 2, **settings)
    darm.create("other", **oracle.LINES, min_count=9)
    for step in range(3):
        baskets, carts = oracle.table_baskets(conn), [rng.sample(names, size) for size in (0, 1, 1, 2, 3, 5, 10, 12)]
        assert_as_defined(conn, baskets, carts, Fraction(2 + seed, 100) * len(baskets))
        conn.execute("DELETE FROM lines WHERE basket %% 3 = %s", [step])
        oracle.fill(conn, random_baskets(seed + step + 10, 20, names))
        darm.run("m")


@pytest.mark.parametrize("seed", range(2))
def test_long_lists_with_many_ties_stay_exact(darm, conn, seed):
    """Partners enter and leave lists that hold only some of them, and items that no change touches are reweighed."""
    rng, names = random.Random(seed), [f"i{number}" for number in range(220)]

    def baskets(count):
        rng.shuffle(names)
        return [["hub", *rng.choices(names, range(20, 240), k=rng.randint(1, 25))] for _ in range(count)]

    create(darm, conn, baskets(150), min_support=(support := Fraction(1 + seed, 130)), decrement=0.5, max_length=2)
    for change in (1, -1, 3, -40, -30, 25, -1, 1, -90, 2):
        if change > 0:
            oracle.fill(conn, baskets(change))
        else:
            keys = [key for (key,) in conn.execute("SELECT DISTINCT basket FROM lines ORDER BY 1")]
            conn.execute("DELETE FROM lines WHERE basket = ANY (%s)", [rng.sample(keys, -change)])
        darm.run("m")
        expected = Recommender(now := oracle.table_baskets(conn), support * len(now))
        query = "SELECT x, r.* FROM unnest(%s::text[]) x, darm.recommend('m', ARRAY[x], 55) r ORDER BY x, rank"
        assert sorted(conn.execute(query, [["hub", *names]])) == sorted(
            (x, *row) for x in ["hub", *names] for row in expected.rows([x], 55)
        )
        cart = rng.sample(names, 20)
        assert conn.execute("SELECT * FROM darm.recommend('m', %s, NULL)", [cart]).fetchall() == expected.rows(
            cart, None
        )


@pytest.mark.parametrize(("column", "other_spelling"), [("integer", "00{}"), ("numeric", "{}.0")])
def test_each_segment_recommends_from_its_own_baskets(darm, conn, dsn, column, other_spelling):
    """Stores open and close, and baskets move between them."""
    oracle.fill(conn, random_baskets(0, 120, "abcdefgh"))
    conn.execute(f"ALTER TABLE lines ADD store {column}; UPDATE lines SET store = basket % 7 / 3")
    darm.create("m", **oracle.LINES, segment="store", min_support="10%")
    for change in (
        "SET store = 3 WHERE store = 2",
        "SET store = 4 WHERE basket % 5 = 0",
        "SET item = 'z' WHERE item = 'a'",
    ):
        conn.execute(f"UPDATE lines {change}")
        darm.run("m")
        for store in range(5):
            baskets = oracle.table_baskets(conn, f"(SELECT * FROM lines WHERE store = {store}) own")
            for spelling in (str(store), other_spelling.format(store)):
                assert_as_defined(conn, baskets, [[], ["a"], ["b", "z"]], Fraction(len(baskets), 10), spelling, [5])
            rows = darm.recommend("m", ["b"], segment=store)
            assert [(row.item, row.score) for row in rows] == [
                (r[1], r[6]) for r in Recommender(baskets, Fraction(len(baskets), 10)).rows(["b"])
            ]
    assert items(conn, "'{a}', segment => 'nowhere'") == []
    assert "no segment '2'" in darm.recommend("m", ["a"], segment=2).notes[0]
    ranked = views.recommend("m", ["b"], 1, segment=sa.literal_column("store"))
    query = sa.select(sa.text("store"), ranked.c.score).select_from(sa.text("(VALUES (1)) s (store)"), ranked)
    engine = sa.create_engine("postgresql+psycopg://", creator=lambda: psycopg.connect(dsn), poolclass=sa.NullPool)
    with engine.connect() as session:
        assert session.execute(query).all() == [(1, darm.recommend("m", ["b"], segment=1)[0].score)]
    with pytest.raises(darm_pg.UsageError, match="a segment for each store"):
        darm.recommend("m", ["a"])


def test_best_sellers_never_run_short(darm, conn):
    """The largest cart holds the leading best-sellers, and then most of those that were stored leave the shop."""
    create(darm, conn, [[f"i{number:04}"] for number in (*range(2600), *range(0, 2600, 7))], min_count=1)
    for erased in ("i000_", "i02__", "i03__", "i04__"):
        conn.execute("DELETE FROM lines WHERE item LIKE %s", [erased])
        oracle.fill(conn, [["a" + erased], ["z" + erased]])
        darm.run("m")
        baskets = oracle.table_baskets(conn)
        assert_as_defined(conn, baskets, [Recommender(baskets, 1).best_sellers[:1000]], 1, ks=[1000])


def test_an_answer_is_empty_only_if_the_model_has_no_other_item(darm, conn):
    create(darm, conn, ["a", "a", "b"], min_count=5)
    for cart in ([], ["unknown"], ["a"], ["b", None]):
        assert_as_defined(conn, ["a", "a", "b"], [[item for item in cart if item]], 5)
        assert darm.recommend("m", cart)
    assert [row[1] for row in conn.execute("SELECT * FROM darm.recommend('m', NULL)")] == ["a", "b"]
    assert darm.recommend("m", ["a", "b"]) == []
    conn.execute("DELETE FROM lines")
    darm.run("m")
    assert darm.recommend("m", ["a"]) == []


def test_a_call_reads_as_little_of_a_large_model_whatever_the_statistics(darm, conn):
    def blocks():
        query = "EXPLAIN (ANALYZE, BUFFERS, FORMAT JSON) SELECT * FROM darm.recommend('large', '{1,2,unknown}')"
        ((plan,),) = [conn.execute(query).fetchone() for _ in range(2)][-1]
        return plan["Plan"]["Shared Hit Blocks"] + plan["Plan"]["Shared Read Blocks"]

    create(darm, conn, ["ab"], min_count=1)
    conn.execute("VACUUM ANALYZE")
    assert items(conn, "'{a}'") == ["b"]  # This session now has plans from when the tables were tiny.
    conn.execute(
        "CREATE TABLE wide AS SELECT n / 30 AS basket, (n % 9000)::text AS item FROM generate_series(0, 17999) n"
    )
    darm.create("large", table="wide", basket="basket", item="item", min_count=2, max_length=2)
    assert blocks() < 250
    conn.execute("VACUUM ANALYZE")
    assert blocks() < 250


def test_each_way_to_pass_a_cart(darm, conn):
    create(darm, conn, ["abc"] * 3 + ["d"] * 3, min_count=1)
    for literal in (
        "'{a,b,unknown}'",
        "ARRAY['a', 'b', 'a', NULL]",
        "'{{a},{b}}'",
        "'{a,b}'::varchar(3)[]",
        "'{a,b}'::char(3)[]",
    ):
        assert items(conn, literal) == ["c"]
    for placeholder in ("%s", "%t", "%b"):
        assert items(conn, placeholder, ["a", "b", "unknown"]) == ["c"]
    assert items(conn, """'{a,b}'::text[] COLLATE "POSIX\"""") == ["c"]
    for odd in ("'[5:5]={a}'::text[]", "'{{a}}'", """'{a}'::text[] COLLATE "POSIX\""""):
        assert items(conn, odd) == items(conn, "'{a}'") == ["b", "c"]
    conn.execute("PREPARE page AS SELECT item FROM darm.recommend('m', $1, 1)")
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
        ("boolean", "true", "false", [True, "t"], [7]),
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
        assert items(conn, "%s", [value]) == [row.item for row in darm.recommend("m", [value], fill=False)] == [added]
        assert [rule.consequent for rule in darm.rules("m", if_item=[value])] == [[added]]
    for value in different:
        assert (
            items(conn, "%s", [value])
            == darm.recommend("m", [value], fill=False)
            == darm.rules("m", item=[value])
            == []
        )
    assert items(conn, "%s", [str(same[-1]), str(different[-1])]) == [added]
    assert items(conn, "ARRAY(SELECT item FROM lines)") == []


def test_a_best_seller_that_the_cart_makes_no_likelier_shows_by_its_lift(darm, conn):
    baskets = [["bread", "coffee"]] * 4 + [["bread", "jam"]] * 2 + [["bread"]] * 4 + [["coffee"]] * 10
    create(darm, conn, baskets, min_count=1)
    query = "SELECT item FROM darm.recommend('m', '{bread}') WHERE lift > 1"
    assert conn.execute(query).fetchall() == [("jam",)]


def test_it_joins_to_products_and_to_many_carts(darm, conn):
    create(darm, conn, ["abc", "ab", "d"], min_count=1)
    conn.execute("CREATE TABLE products AS VALUES ('b', 0), ('c', 5)")
    query = """SELECT cart, item FROM (VALUES ('{a}'::text[]), ('{d}')) carts (cart), darm.recommend('m', cart, NULL)
               JOIN products p (sku, stock) ON sku = item WHERE stock > 0 ORDER BY cart"""
    assert conn.execute(query).fetchall() == [(["a"], "c"), (["d"], "c")]


def test_a_cart_of_labels(darm, conn):
    conn.execute("CREATE TABLE products (sku, name) AS VALUES ('a', 'Milk'), ('b', 'Milk'), ('c', 'Tea'), ('d', 'Jam')")
    create(darm, conn, ["ac", "ac", "bd"], min_count=1, labels="products", label_key="sku", label="name")
    with pytest.raises(darm_pg.UsageError, match=r"Several items have the label 'Milk'"):
        darm.recommend("m", ["Milk"])
    rows = darm.recommend("m", ["Tea", "Cake"], 1)
    assert [(row.item, row.label, row.antecedent) for row in rows] == [("a", "Milk (a)", ["Tea"])]
    assert rows.notes == ["No item is spelled 'Cake'."]
    assert darm.recommend("m", [rows[0].label], 1)[0].label == "Tea"


def test_errors(darm, conn):
    create(darm, conn, ["ab"], min_count=1)
    with pytest.raises(psycopg.errors.UndefinedObject, match="no model named 'x'"):
        conn.execute("SELECT darm.recommend('x', '{a}')")
    for arguments, cause in (
        ("'{a}', -1", "k is -1"),
        ("'{a}', 1001", "k is 1001"),
        ("array_fill(1, '{1001}')", "cart has 1001 items"),
        ("'{a}', segment => 'north'", "has no segments"),
    ):
        with pytest.raises(psycopg.errors.InvalidParameterValue, match=cause):
            items(conn, arguments)
    for arguments in (("x", ["a"]), ("m", ["a"], -1), ("m", ["a"], 1001), ("m", range(1001)), ("m", ["a\0"])):
        with pytest.raises(darm_pg.UsageError):
            darm.recommend(*arguments)


def test_an_app_gets_recommendations_and_its_casts_never_run_as_the_owner(darm, conn, dsn):
    with accounts(dsn) as account:
        app = account("app")
        create(darm, conn, [[app.name, "b"], ["c"], ["me", "d"], [conn.info.user, "e"]], min_count=1)
        darm.grant(app.name, "app")
        with darm_pg.connect(app.dsn) as client:
            assert [row.item for row in client.recommend("m", ["b"], 2)] == [app.name, "c"]
            with pytest.raises(darm_pg.UsageError, match="no model named"):
                client.recommend("x", ["b"])
        with psycopg.connect(app.dsn) as session:
            session.execute(
                """CREATE TYPE pg_temp.me AS ENUM ('me');
                   CREATE FUNCTION pg_temp.name_of(pg_temp.me) RETURNS text LANGUAGE sql AS 'SELECT current_user::text';
                   CREATE CAST (pg_temp.me AS text) WITH FUNCTION pg_temp.name_of(pg_temp.me) AS IMPLICIT;
                   CREATE FUNCTION pg_temp.names_of(pg_temp.me[]) RETURNS text[] RETURN ARRAY[current_user::text];
                   CREATE CAST (pg_temp.me[] AS text[]) WITH FUNCTION pg_temp.names_of(pg_temp.me[]) AS IMPLICIT"""
            )
            assert items(session, "'{me}'::pg_temp.me[]") == ["d"]
