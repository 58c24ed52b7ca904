"""What a view may hold, what is refused, and what happens when it is replaced."""

import psycopg
import pytest

import darm_pg
from darm_pg import DarmError, UsageError
from tests.models.test_sources import assert_nothing_left
from tests.support.accounts import accounts
from tests.support.capturing import scalar
from tests.support.oracle import LINES, assert_exact, itemsets, table_baskets
from tests.support.reads import rows_read

SHOP = """
    CREATE TABLE kinds (id integer PRIMARY KEY, parent integer, name varchar(20));
    CREATE TABLE products (id integer PRIMARY KEY, kind integer, name text, names jsonb, stock integer);
    CREATE TABLE orders (id bigint PRIMARY KEY, customer integer, at timestamptz, code text);
    CREATE TABLE lines (order_id integer REFERENCES orders ON DELETE CASCADE, product integer, quantity integer);
    CREATE INDEX ON lines (order_id); CREATE INDEX ON lines (product); CREATE INDEX ON orders (customer);
    INSERT INTO kinds SELECT n, nullif(n / 2, 0), 'kind ' || n FROM generate_series(1, 6) n;
    INSERT INTO products SELECT n, nullif(n % 7, 0), 'p' || n % 9, jsonb_build_object('en', 'e' || n % 5), 0
    FROM generate_series(1, 20) n;
    INSERT INTO orders SELECT n, n % 25, timestamptz '2026-01-01Z' + n * interval '1 hour',
                              CASE WHEN n % 9 > 0 THEN (n / 2)::text ELSE 'none' END FROM generate_series(1, 60) n;
    INSERT INTO lines SELECT n / 3, n * n % 23, n % 4 FROM generate_series(3, 182) n"""
CHANGES = """
    UPDATE products SET kind = 2, name = 'new', names = '{"en": "new"}' WHERE id IN (1, 7);
    UPDATE kinds SET name = 'renamed', parent = 1 WHERE id = 4;
    UPDATE orders SET customer = 3, at = at + interval '1 day' WHERE id = 9;
    DELETE FROM orders WHERE id = 10; DELETE FROM products WHERE id = 2; DELETE FROM kinds WHERE id = 6;
    INSERT INTO orders VALUES (99, 1, '2026-01-02Z', '7'); INSERT INTO products VALUES (0, 1, 'p1');
    INSERT INTO lines VALUES (99, 0, 1), (99, 3, 2)"""
SOLD = "lines l JOIN products p ON p.id = l.product"
ORDERED = f"{SOLD} JOIN orders o ON o.id = l.order_id"
VIEW = LINES | {"table": "sales", "min_count": 2}

ACCEPTED = {
    "one table": "SELECT order_id, product FROM lines WHERE quantity > 0 ORDER BY 1",
    "commas": "SELECT o.customer, p.name FROM lines l, orders o, products p WHERE o.id = order_id AND product = p.id",
    "using": "SELECT order_id, name FROM lines l (order_id, id) JOIN products USING (id)",
    "natural": "SELECT order_id, name FROM lines NATURAL JOIN (SELECT id AS product, name FROM products) p",
    "a subquery with repeated names": """SELECT order_id, parent FROM lines JOIN (
        SELECT * FROM products p JOIN kinds k ON k.id = p.kind) p ON kind = product""",
    "a table twice": f"""SELECT order_id, coalesce(up.name, k.name) FROM {SOLD}
                         JOIN kinds k ON k.id = p.kind LEFT JOIN kinds up ON up.id = k.parent""",
    "a customer's day": f"SELECT customer || ' ' || (at AT TIME ZONE 'UTC' - timestamp '2026-01-01' > '1 day'), name "
    f"FROM {ORDERED}",
    "json": f"SELECT order_id, names ->> 'en' FROM {SOLD} WHERE names ? 'en' AND name LIKE '%' AND name <> 'o''a.b'",
    "case": f"SELECT order_id, CASE p.kind WHEN 1 THEN p.name ELSE k.name END FROM {SOLD} JOIN kinds k ON k.id = kind",
    "a guarded cast": f"SELECT code::integer, name FROM {ORDERED} WHERE code ~ '^[0-9]+$'",
    "a cast that a join guards": """SELECT code::integer, 100 / (order_id % 9 + order_id / 99) FROM lines
        JOIN orders o ON o.id = order_id WHERE code <> 'none'""",
    "a missing row": "SELECT order_id, product FROM lines LEFT JOIN products p ON p.id = product WHERE p.id IS NULL",
    "a constant where a row is missing": """SELECT order_id, coalesce(p.mark, product::text) FROM lines
        LEFT JOIN (SELECT id, 'known' AS mark FROM products WHERE kind < 3) p ON p.id = product""",
    "an inner join after a left one": """SELECT order_id, k.name FROM lines
        LEFT JOIN products p ON p.id = product JOIN kinds k ON k.id = p.kind""",
    "a ring": f"SELECT order_id, name FROM {ORDERED} AND o.customer % 2 = p.id % 2",
    "unused columns of any kind": f"SELECT order_id, name, now(), rank() OVER (ORDER BY stock) FROM {SOLD}",
    "odd names": 'SELECT "FROM"."a.b", "x y".name FROM lines "FROM" ("a.b") JOIN products "x y" ON id = product',
}
REFUSED = {
    "SELECT DISTINCT order_id, product FROM lines": "DISTINCT.*a row for each line",
    "SELECT order_id, min(product) FROM lines GROUP BY 1": "GROUP BY",
    "SELECT order_id, product, unnest('{1,2}'::int[]) FROM lines": "set-returning.*--items",
    "SELECT 1, 2, count(*) FROM lines": "aggregate",
    "SELECT order_id, product FROM lines UNION ALL SELECT 1, 2": "UNION.*partitions",
    "SELECT order_id, product FROM (TABLE lines LIMIT 9) l": "LIMIT.*--window",
    "WITH l AS (TABLE lines) SELECT order_id, product FROM l": "WITH.*a view",
    "SELECT order_id, name FROM lines FULL JOIN products ON id = product": "FULL JOIN",
    "SELECT order_id, name FROM products RIGHT JOIN lines ON id = product": "RIGHT JOIN.*LEFT JOIN",
    "SELECT order_id, name FROM lines LEFT JOIN products ON kind = product": "not a unique key",
    "SELECT order_id, name FROM lines JOIN products ON id < product": "products that is not on equal columns",
    "SELECT order_id, name FROM lines CROSS JOIN kinds": "kinds that is not on equal columns",
    "SELECT order_id, n FROM lines, generate_series(1, 3) n": "a function in FROM",
    "SELECT order_id, n FROM lines, LATERAL (SELECT product AS n) s": "LATERAL",
    "SELECT order_id, n FROM lines JOIN (VALUES (1)) v (n) ON n = product": "VALUES",
    "SELECT order_id, product FROM ONLY lines": "ONLY",
    "SELECT order_id, (SELECT name FROM products WHERE id = product) FROM lines": "a subquery",
    "SELECT order_id, product FROM lines WHERE product IN (SELECT id FROM products)": "a subquery",
    "SELECT order_id, rank() OVER (ORDER BY product) FROM lines": "window function",
    "SELECT 1, 2 FROM lines": "only constants",
    "SELECT ctid, product FROM lines": "system column",
    f"SELECT order_id, name FROM {ORDERED} WHERE at > now()": r"now\(\).*without a write.*--window",
    f"SELECT at::date, name FROM {ORDERED}": "without a write.*AT TIME ZONE",
    "SELECT order_id, kind FROM lines LEFT JOIN (products p JOIN kinds k ON k.id = kind) ON p.id = product": "several",
}


def define(conn, query, name="sales"):
    conn.execute(f"CREATE OR REPLACE VIEW {name} (basket, item) AS {query}")


def assert_current(conn):
    assert_exact(conn, "m", table_baskets(conn, "sales"), min_count=2)


@pytest.mark.parametrize("case", ACCEPTED)
def test_a_view_is_kept_current(darm, conn, case):
    conn.execute(SHOP)
    define(conn, ACCEPTED[case])
    darm.create("m", **VIEW)
    assert_current(conn)
    conn.execute(CHANGES)
    assert darm.verify("m").problems == []
    (run,) = darm.run()
    assert run.mode != "rebuild" or "uncounted" in run.reason
    assert_current(conn)


def test_anything_else_is_refused_by_name(darm, conn):
    conn.execute(SHOP)
    for query, message in REFUSED.items():
        define(conn, query, "under")
        define(conn, "TABLE under")
        with pytest.raises(UsageError, match=f"public.sales uses .*{message}"):
            darm.create("m", **VIEW)
        conn.execute("DROP VIEW under CASCADE")
    assert_nothing_left(conn)


@pytest.fixture
def model(darm, conn):
    conn.execute(SHOP)
    define(conn, f"SELECT customer, k.name FROM {ORDERED} JOIN kinds k ON k.id = p.kind")
    return darm.create("m", **VIEW)


@pytest.mark.usefixtures("model")
def test_a_change_costs_the_baskets_that_it_touches(darm, conn):
    conn.execute(
        """INSERT INTO orders SELECT n, n FROM generate_series(100, 3000) n;
           INSERT INTO products SELECT n, 1 + n % 3 FROM generate_series(100, 3000) n;
           INSERT INTO lines SELECT n / 2, 100 + n % 2900 FROM generate_series(200, 6000) n; ANALYZE"""
    )
    darm.rebuild("m")
    conn.execute("UPDATE products SET stock = 5; UPDATE lines SET quantity = 1; UPDATE orders SET code = 'x'")
    assert darm.status()[0].pending == 0
    for change in ("UPDATE products SET kind = 3 WHERE id = 16", "UPDATE orders SET customer = 100 WHERE id = 7"):
        conn.execute(f"{change}; ANALYZE")
        with rows_read() as read:
            (run,) = darm.run()
        assert run.mode == "incremental"
        assert 0 < read["lines"] + read["orders"] < 400
        assert_current(conn)


def test_the_advised_indexes_are_those_of_the_joins(darm, conn, model):
    assert model.missing_indexes == ["CREATE INDEX CONCURRENTLY ON public.products (kind);"]
    conn.execute("DROP INDEX lines_product_idx, orders_customer_idx")
    for statement in (advice := darm.alter("m").missing_indexes):
        conn.execute(statement)
    assert (len(advice), darm.alter("m").missing_indexes) == (3, [])


@pytest.mark.usefixtures("model")
def test_a_replaced_view_stops_runs_until_it_is_followed(darm, conn):
    last_good, same_rows = itemsets(conn, "m"), f"FROM {ORDERED} JOIN kinds k ON k.id = p.kind"
    define(conn, f"SELECT customer, k.name, now() {same_rows}")
    assert "darm-pg alter m" in darm.status()[0].problems[0]
    with pytest.raises(DarmError, match=r"public\.sales was replaced.*darm-pg alter m"):
        darm.run()
    assert darm.alter("m").run.mode == "incremental"
    define(conn, f"SELECT customer, k.name, now() {same_rows} WHERE quantity > 1")
    with pytest.raises(DarmError, match="was replaced"):
        darm.run()
    assert itemsets(conn, "m") == last_good
    assert darm.alter("m").run.mode == "rebuild"
    conn.execute("ALTER TABLE kinds RENAME TO types; ALTER TABLE orders RENAME customer TO buyer")
    darm.alter("m")
    conn.execute("UPDATE types SET name = 'kind 1' WHERE id = 2")
    darm.run()
    assert_current(conn)
    conn.execute("DROP VIEW sales")
    with pytest.raises(DarmError, match="no longer exists"):
        darm.run()


def test_a_view_that_only_prints_differently_goes_on(darm, conn):
    conn.execute(f"{SHOP}; ALTER TABLE products RENAME id TO product")
    define(conn, "SELECT customer, name FROM orders JOIN lines ON id = order_id JOIN products USING (product)")
    darm.create("m", **VIEW)
    conn.execute("ALTER TABLE orders ADD product integer; ALTER TABLE orders RENAME code TO number")
    conn.execute("UPDATE orders SET customer = 1 WHERE id = 2")
    assert darm.run()[0].mode == "incremental"
    assert_current(conn)
    conn.execute("ALTER TABLE products RENAME name TO old; ALTER TABLE products ADD name text")
    with pytest.raises(DarmError, match="a name in it changed"):
        darm.run()


def test_a_view_that_is_made_again_from_its_dump_goes_on(darm, conn):
    conn.execute(SHOP)
    define(conn, f"SELECT order_id, p.name FROM {SOLD} JOIN kinds k ON k.id = kind AND k.name IN ('kind 1', 'kind 2')")
    darm.create("m", **VIEW)
    printed = set()
    for _ in range(3):
        printed.add(definition := scalar(conn, "SELECT pg_get_viewdef('sales')"))
        conn.execute(f"DROP VIEW sales; CREATE VIEW sales AS {definition}")
        assert darm.run()[0].mode == "idle"
        assert darm.alter("m", item="ITEM").run.baskets_read == 0
    assert len(printed) > 1


def test_an_enum_as_text(darm, conn):
    conn.execute(
        f"""{SHOP}; CREATE TYPE size AS ENUM ('small', 'large'); ALTER TABLE products ADD size size DEFAULT 'small';
            UPDATE products SET size = 'large' WHERE id % 3 = 0"""
    )
    define(conn, f"SELECT order_id, size::text || kind FROM {SOLD} WHERE size::text <> 'tiny'")
    darm.create("m", **VIEW)
    for change in ("UPDATE products SET size = 'large' WHERE id = 1", "ALTER TYPE size RENAME VALUE 'small' TO 'tiny'"):
        conn.execute(change)
        darm.run()
        assert_current(conn)


@pytest.mark.usefixtures("model")
def test_erasure_reaches_a_name_from_a_joined_table(darm, conn):
    conn.execute("UPDATE kinds SET name = 'private' WHERE id = 1")
    darm.run()
    assert ("private",) in itemsets(conn, "m")
    conn.execute("DELETE FROM kinds WHERE id = 1")
    darm.run()
    query = "SELECT oid::regclass::text FROM pg_class WHERE relnamespace = 'darm'::regnamespace AND relkind = 'r'"
    for (table,) in conn.execute(query).fetchall():
        assert not scalar(conn, f"SELECT count(*) FROM {table} t WHERE t::text ~ 'private'"), table


def test_suggest_reads_a_view(darm, conn):
    conn.execute(SHOP)
    define(conn, f"SELECT customer, name FROM {ORDERED}")
    suggestion = darm.suggest(**LINES | {"table": "sales"})
    assert (suggestion.baskets, suggestion.items) == conn.execute(
        "SELECT count(DISTINCT basket), count(DISTINCT item) FROM sales"
    ).fetchone()


def test_a_worker_runs_a_view_in_another_schema(darm, conn, dsn):
    conn.execute(f"CREATE SCHEMA shop; CREATE SCHEMA mart; SET search_path = shop; {SHOP}")
    define(conn, f"SELECT customer, name FROM {ORDERED}", "mart.sales")
    darm.create("m", **VIEW | {"table": "mart.sales"})
    with accounts(dsn) as account:
        worker = account("worker")
        darm.grant(worker.name, "worker")
        darm.run()
        conn.execute(f"{CHANGES}; SET search_path = mart")
        with darm_pg.connect(worker.dsn) as own:
            assert own.verify("m").problems == []
            own.run()
            assert own.verify("m").problems == []
    assert_current(conn)


def test_an_audience_may_read_the_products_but_not_the_lines(darm, conn, dsn):
    conn.execute(SHOP)
    define(conn, "SELECT order_id, name FROM products p JOIN lines ON p.id = product")
    darm.create("m", **VIEW)
    darm.hide("m", "partner", item="p1")
    with accounts(dsn) as account:
        partner = account("partner")
        conn.execute(f"GRANT SELECT ON products TO {partner.quoted}")
        darm.publish("m", "partner", schema="partner", grant=partner.name)
        released = {
            item for (items,) in partner.execute("SELECT items FROM partner.frequent_itemsets") for item in items
        }
        assert "p1" not in released != set()
        for relation in ("sales", "lines"):
            conn.execute(f"GRANT SELECT ON {relation} TO {partner.quoted}")
            with pytest.raises(DarmError, match="would hide nothing"):
                darm.publish("m", "partner", schema="partner", grant=partner.name)
            conn.execute(f"REVOKE SELECT ON {relation} FROM {partner.quoted}")


def test_a_policy_that_binds_only_the_view_s_owner_is_refused(darm, conn, dsn):
    conn.execute(f"{SHOP}; CREATE POLICY few ON lines USING (product < 5)")
    define(conn, "SELECT order_id, product FROM lines")
    with accounts(dsn) as account:
        conn.execute(f"ALTER VIEW sales OWNER TO {account('tenant').quoted}")
        darm.create("m", **VIEW)
        conn.execute("ALTER TABLE lines ENABLE ROW LEVEL SECURITY")
        for command in (darm.run, lambda: darm.create("other", **VIEW)):
            with pytest.raises(DarmError, match=r"row-level security on public\.lines"):
                command()


@pytest.mark.parametrize("through_a_view", [False, True])
def test_a_jsonb_array_of_items(darm, conn, through_a_view):
    conn.execute(
        """CREATE TABLE carts (id integer, skus jsonb); CREATE VIEW shown AS SELECT skus FROM carts;
           INSERT INTO carts VALUES (1, '["tea", "jam", "tea"]'), (2, '["tea", 7, null]'),
                                    (3, '[]'), (4, 'null'), (5, NULL)"""
    )
    darm.create("m", table="shown" if through_a_view else "carts", items="skus", min_count=1)
    assert_exact(conn, "m", [["tea", "jam"], ["tea", "7"], []], min_count=1)
    conn.execute("""UPDATE carts SET skus = '["jam", "7"]' WHERE id IN (1, 4)""")
    assert darm.verify("m").problems == []
    darm.run()
    assert_exact(conn, "m", [["jam", "7"], ["jam", "7"], ["tea", "7"], []], min_count=1)
    conn.execute("""INSERT INTO carts VALUES (6, '{"tea": 1}')""")
    with pytest.raises(DarmError, match="cannot extract elements from an object") as raised:
        darm.run()
    assert not isinstance(raised.value, psycopg.Error)
