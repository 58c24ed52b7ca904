"""A segment is the model that its --where would give, and a value is an exact sum."""

from decimal import Decimal

import pytest

from darm_pg import DarmError, UsageError
from tests.support.capturing import PLAIN, scalar
from tests.support.oracle import LINES, assert_segments_exact, itemsets, rules

STORES = f"{PLAIN}; ALTER TABLE lines ADD store integer, ADD price numeric; UPDATE lines SET store = basket % 3"


def values(conn):
    return dict(conn.execute("SELECT item, value FROM darm.items WHERE model = 'm'").fetchall())


def test_each_segment_equals_a_model_with_its_filter(darm, conn):
    conn.execute(f"{STORES}; UPDATE lines SET basket = basket / 3")
    darm.create("m", **LINES, segment="store", min_support="20%")
    for store in range(4):
        darm.create(f"store {store}", **LINES, where=f"store = {store}", min_support="20%")
    for change in (
        "UPDATE lines SET store = 3 WHERE store = 1 AND basket < 9",
        "UPDATE lines SET store = NULL WHERE item = 'a' AND basket > 20",
        "DELETE FROM lines WHERE store = 2",
    ):
        conn.execute(change)
        darm.run()
        for view in ("frequent_itemsets", "semi_frequent_itemsets", "rules", "items", "segments"):
            shown = f"""SELECT coalesce('store ' || segment, model), to_jsonb(v) - '{{model,segment}}'::text[]
                        FROM darm.{view} v WHERE (model = 'm') = %s AND NOT to_jsonb(v) @> '{{"baskets": 0}}'
                        ORDER BY 1, 2"""
            assert conn.execute(shown, [True]).fetchall() == conn.execute(shown, [False]).fetchall()
    assert itemsets(conn, "store 3")
    assert rules(conn, "store 0")


@pytest.mark.parametrize(("kind", "first", "equal"), [("citext", "North", "NORTH"), ("numeric", "1.0", "1.00")])
def test_a_segment_keeps_its_spelling_where_the_type_allows_several(darm, conn, kind, first, equal):
    conn.execute(f"CREATE EXTENSION citext; CREATE TABLE lines (store {kind}, basket integer, item text)")
    conn.execute("INSERT INTO lines VALUES (%s, 1, 'a')", [first])
    darm.create("m", **LINES, segment="store", min_count=1)
    conn.execute("INSERT INTO lines VALUES (%s, 1, 'b'), (%s, 2, 'b')", [equal, equal])
    darm.run()
    assert_segments_exact(conn, "m", {first: ["ab", "b"]}, min_count=1)
    assert darm.verify("m").problems == []


def test_an_empty_array_moves_between_segments(darm, conn):
    conn.execute("CREATE TABLE carts AS SELECT * FROM (VALUES ('x', '{a}'::text[]), ('x', '{}')) v (store, items)")
    darm.create("m", table="carts", items="items", segment="store", min_count=1)
    conn.execute("UPDATE carts SET store = 'y' WHERE items = '{}'")
    darm.run()
    assert_segments_exact(conn, "m", {"x": ["a"], "y": [""]}, min_count=1)


def test_sums_are_exact_and_follow_a_price(darm, conn):
    conn.execute(f"{STORES}; UPDATE lines SET price = 0.1 WHERE item <> 'c'")
    darm.create("m", **LINES, value="price", min_count=10)
    assert values(conn) == {"a": Decimal("7.5"), "b": Decimal("7.5"), "c": 0}
    conn.execute("UPDATE lines SET price = CASE item WHEN 'a' THEN 1e40 ELSE -1e-40 END WHERE basket = 3")
    (run,) = darm.run()
    assert (run.mode, run.deleted, run.inserted) == ("incremental", 0, 0)
    assert values(conn) == dict(conn.execute("SELECT item, sum(price) FROM lines GROUP BY item").fetchall())


@pytest.mark.parametrize("kind", ["smallint", "bigint", "real", "double precision", "money"])
def test_a_value_of_any_type_of_number(darm, conn, kind):
    conn.execute(f"{STORES}; ALTER TABLE lines ALTER price TYPE {kind} USING (basket / 7.0)")
    darm.create("m", **LINES, value="price", min_count=10)
    assert values(conn) == dict(conn.execute("SELECT item, sum(price::numeric) FROM lines GROUP BY item").fetchall())


def test_a_header_that_is_there_twice_adds_its_lines_once(darm, conn):
    conn.execute(f"{STORES}; UPDATE lines SET price = 1; CREATE TABLE orders AS SELECT basket AS id FROM lines")
    darm.create("m", **LINES, header="orders", header_key="id", value="price", min_count=10)
    assert values(conn) == dict.fromkeys("abc", 75)
    assert darm.verify("m").problems == []


@pytest.mark.parametrize("price", ["NaN", "Infinity", "1e100", "1e-101"])
def test_a_value_that_cannot_be_summed_is_an_error_until_it_is_gone(darm, conn, price):
    conn.execute(STORES)
    darm.create("m", **LINES, value="price", min_count=10)
    conn.execute("INSERT INTO lines (basket, item, price) VALUES (1, 'z', %s)", [price])
    with pytest.raises(DarmError, match="--value is NaN or infinite, or has over 100 digits"):
        darm.run()
    conn.execute("UPDATE lines SET price = 9.9e99 WHERE item = 'z'")
    darm.run()
    assert values(conn)["z"] == Decimal("9.9e99")


def test_such_a_value_does_no_harm_on_a_line_that_does_not_count(darm, conn):
    conn.execute(f"{STORES}; UPDATE lines SET price = CASE basket WHEN 3 THEN 'NaN' ELSE 1.0 END")
    conn.execute("CREATE TABLE orders AS SELECT DISTINCT basket AS id FROM lines WHERE basket <> 3")
    darm.create("m", **LINES, header="orders", header_key="id", value="price", min_count=10)
    assert values(conn) == dict.fromkeys("abc", 74)


def test_columns_of_the_wrong_type_are_refused(darm, conn):
    conn.execute(f"{STORES}; ALTER TABLE lines ADD tags integer[]")
    for options, message in (
        ({"value": "note"}, "numbers"),
        ({"value": "tags"}, "--items"),
        ({"segment": "tags"}, "one"),
    ):
        with pytest.raises(UsageError, match=message):
            darm.create("m", **LINES, **options, min_count=1)
    assert scalar(conn, "SELECT count(*) FROM darm.models") == 0


def test_alter_adds_and_removes_them(darm, conn):
    conn.execute(f"{STORES}; UPDATE lines SET price = 2")
    darm.create("m", **LINES, min_count=10)
    darm.alter("m", segment="store", value="price")
    query = "SELECT count(DISTINCT segment), sum(value) FROM darm.items"
    assert conn.execute(query).fetchone() == (3, 450)
    darm.alter("m", segment=None, value=None)
    assert conn.execute(query).fetchone() == (0, None)
