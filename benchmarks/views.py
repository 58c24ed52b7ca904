"""Views against flat copies, segments against none, values against none, and a real shop's views replayed."""

from __future__ import annotations

import statistics
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from datetime import datetime, timedelta
from typing import Any

import click
import fim

from benchmarks import quest, tables
from benchmarks.harness import Bench, bench, heading, row, seconds, times
from benchmarks.real import load_journey

Options = dict[str, Any]

_ROUNDS = 3
_SALES = """CREATE VIEW sales AS
            SELECT o.id AS order_id, household, store, placed_at, p.id AS product, type, category, sales
            FROM lines l JOIN orders o ON o.id = l.order_id JOIN products p ON p.id = l.product_id"""
_FLAT = """CREATE TABLE flat AS SELECT * FROM sales ORDER BY placed_at, order_id;
           CREATE INDEX ON flat (order_id); CREATE INDEX ON flat (household)"""
_LEVELS: dict[str, Options] = {
    "products": {"basket": "order_id", "item": "product", "min_support": "0.1%"},
    "types": {"basket": "order_id", "item": "type", "min_support": "0.5%"},
    "categories": {"basket": "order_id", "item": "category", "min_support": "1%"},
    "households' categories": {"basket": "household", "item": "category", "min_support": "30%", "max_length": 2},
}


def generated_shop(b: Bench, size: int) -> None:
    """The tables of Complete Journey, with 5,000 products of 1,000 types, and a household to 20 orders."""
    tables.load_lines(b.conn, "made", quest.generate(size, items=5000, seed=7))
    b.conn.execute(
        f"""CREATE TABLE lines AS SELECT basket AS order_id, item AS product_id,
                round((item % 997 + basket % 13) / 4.0, 2) AS sales FROM made;
            CREATE TABLE orders AS SELECT n::bigint AS id, abs(hashint4(n)) % {size // 20} AS household,
                n % 50 AS store, timestamp '2026-01-01' + n * interval '1 min' AS placed_at
            FROM generate_series(0, {size - 1}) n;
            CREATE TABLE products AS SELECT n AS id, 'type ' || n / 5 AS type, 'category ' || n / 25 AS category
            FROM generate_series(0, 4999) n;
            DROP TABLE made; ALTER TABLE orders ADD PRIMARY KEY (id); ALTER TABLE products ADD PRIMARY KEY (id);
            CREATE INDEX ON lines (order_id); CREATE INDEX ON lines (product_id); CREATE INDEX ON orders (household)"""
    )


def out_and_in(b: Bench, conditions: dict[str, str]) -> Iterator[None]:
    """Delete some rows of each table, and then put them back."""
    for table, condition in conditions.items():
        b.conn.execute(f"CREATE TEMP TABLE gone_{table} AS SELECT * FROM {table} WHERE {condition}")
        b.conn.execute(f"DELETE FROM {table} WHERE {condition}")
    yield
    for table in conditions:
        b.conn.execute(f"INSERT INTO {table} TABLE gone_{table}; DROP TABLE gone_{table}")
    yield


def one_percent(b: Bench) -> Iterator[None]:
    """A random 1% of the orders leave and come back, a few times."""
    for part in range(_ROUNDS):
        orders = [key for (key,) in b.conn.execute(f"SELECT id FROM orders WHERE abs(hashint8(id)) % 100 = {part}")]
        chosen = f"= ANY ('{{{','.join(map(str, orders))}}}'::bigint[])"
        yield from out_and_in(
            b, {"lines": f"order_id {chosen}", "orders": f"id {chosen}", "flat": f"order_id {chosen}"}
        )


def builds(b: Bench, models: Sequence[Options]) -> list[float]:
    """The median times of `create`, in turns. The models stay, named by their place."""
    timings: list[list[float]] = [[] for _ in models]
    for done in range(_ROUNDS):
        for place, options in enumerate(models):
            if done:
                b.client.drop(str(place))
            timings[place].append(seconds(lambda p=place, o=options: b.client.create(str(p), **o)))
    return list(map(statistics.median, timings))


def runs(b: Bench, models: Sequence[Options], changes: Iterator[None]) -> list[float]:
    """The median times of a run after each change, which the models take turns to see first. They are then dropped."""
    timings: list[list[float]] = [[] for _ in models]
    for done, _ in enumerate(changes):
        for place in range(len(models))[:: 1 if done % 4 in (0, 3) else -1]:
            timings[place].append(seconds(lambda p=place: b.client.run(str(p))))
    for place in range(len(models)):
        b.client.drop(str(place))
    return list(map(statistics.median, timings))


def compared(first: float, second: float) -> list[str]:
    return [f"{first * 1000:,.0f} ms", f"{second * 1000:,.0f} ms, {times(second / first)}"]


def against_flat(b: Bench, shop: str) -> None:
    heading(f"{shop}: a view against a flat copy", "Model", "Build, flat", "Build, view", "Run, flat", "Run, view")
    for level in ("products", "types", "households' categories"):
        models = [_LEVELS[level] | {"table": table} for table in ("flat", "sales")]
        row(level, *compared(*builds(b, models)), *compared(*runs(b, models, one_percent(b))))


def with_values(b: Bench, shop: str) -> None:
    heading(f"{shop}: --value", "Model", "Build", "Build with values", "Run", "Run with values")
    for level, table in (("products", "flat"), ("types", "flat"), ("types", "sales")):
        models = [_LEVELS[level] | {"table": table, "value": value} for value in (None, "sales")]
        name = f"{level}, {'a view' if table == 'sales' else 'a table'}"
        row(name, *compared(*builds(b, models)), *compared(*runs(b, models, one_percent(b))))


def with_segments(b: Bench, name: str, options: Options, one_segment: str, change: Callable[[int], str]) -> None:
    """Without segments, the line is set so that there are about as many itemsets."""
    totals = "SELECT frequent + semi_frequent FROM darm.status WHERE model = %s"
    b.client.create("size", **options)
    (itemsets,) = b.conn.execute(totals, ["size"]).fetchone()
    whole = options | {"segment": None, "min_support": None, "min_count": 4096, "max_itemsets": 20 * itemsets}
    b.client.alter("size", **whole)
    while b.conn.execute(totals, ["size"]).fetchone()[0] < itemsets and whole["min_count"] > 1:
        whole["min_count"] //= 2
        b.client.alter("size", min_count=whole["min_count"])
    query = "SELECT min(count) FROM (SELECT count FROM darm.frequent_itemsets ORDER BY count DESC LIMIT %s) top"
    (whole["min_count"],) = b.conn.execute(query, [itemsets]).fetchone()
    b.client.drop("size")
    without, within = builds(b, [whole, options])
    (whole_itemsets,) = b.conn.execute(totals, ["0"]).fetchone()
    b.client.drop("0")
    alone = options | {"segment": None, "where": one_segment}
    b.client.create("0", **alone)
    changes = (step for part in range(2 * _ROUNDS) for step in out_and_in(b, {options["table"]: change(part)}))
    ratio = times(within / itemsets / (without / whole_itemsets))
    sizes = [f"{without:.2f} s, {whole_itemsets:,}", f"{within:.2f} s, {itemsets:,}"]
    row(name, *sizes, ratio, *compared(*runs(b, [alone, options], changes)))


def segments(b: Bench, size: int) -> None:
    columns = ("Build and itemsets, whole", "In segments", "Time per itemset", "Run, segment alone", "Run, in segments")
    heading("--segment", "Source", *columns)
    stores = _LEVELS["types"] | {"table": "flat", "segment": "store", "min_support": "1%", "min_count": 10}
    stores |= {"max_length": 3}
    with_segments(b, "Complete Journey's stores", stores, "store = 367", "store = 367 AND order_id % 100 = {}".format)
    tables.load_lines(b.conn, "made", quest.generate(size, items=50, patterns=100, basket_size=5, seed=7))
    b.conn.execute(
        """CREATE TABLE tenants AS SELECT basket % 10000 AS tenant, basket / 10000 AS basket, item FROM made;
           DROP TABLE made; CREATE INDEX ON tenants (tenant, basket)"""
    )
    b.conn.execute("VACUUM ANALYZE tenants")
    tenants = {"table": "tenants", "basket": ["tenant", "basket"], "item": "item", "segment": "tenant", "min_count": 4}
    with_segments(b, "10,000 tenants", tenants, "tenant = 7", "tenant = 7 AND basket = {}".format)


def replay(b: Bench, days: int) -> None:
    """A day at a time through a window of 26 weeks. Each week a product is moved, and once a household goes."""
    conn, now = b.conn, datetime(2017, 1, 1) + timedelta(weeks=26)
    conn.execute(
        f"""CREATE TABLE later_orders AS SELECT * FROM orders WHERE placed_at > '{now}';
            CREATE TABLE later_lines AS SELECT lines.* FROM lines JOIN later_orders ON id = order_id ORDER BY placed_at;
            CREATE INDEX ON later_lines (order_id);
            DELETE FROM lines USING later_orders WHERE id = order_id; DELETE FROM orders WHERE placed_at > '{now}'"""
    )
    conn.execute("VACUUM ANALYZE")
    models = _LEVELS | {"products": _LEVELS["products"] | {"min_support": None, "min_count": 30}}
    for name, options in models.items():
        b.client.create(name, table="sales", window="26 weeks", time="placed_at", now=now, **options)
    log: dict[str, list[Any]] = {name: [] for name in models}
    moves: dict[str, list[Any]] = {name: [] for name in models}
    popular = "SELECT product_id FROM lines GROUP BY 1 ORDER BY count(*) DESC OFFSET %s LIMIT 1"
    for day in range(1, days + 1):
        conn.execute(
            """WITH day AS (INSERT INTO orders SELECT * FROM later_orders WHERE placed_at > %s AND placed_at <= %s
                            RETURNING id)
               INSERT INTO lines SELECT * FROM later_lines WHERE order_id = ANY (ARRAY(TABLE day))""",
            [now, now := now + timedelta(1)],
        )
        if day == days // 2:
            conn.execute(
                """WITH gone AS (DELETE FROM orders WHERE household = 718 RETURNING id)
                   DELETE FROM lines WHERE order_id IN (TABLE gone); DELETE FROM later_orders WHERE household = 718"""
            )
        for run in b.client.run(now=now):
            log[run.model].append(run)
        if day % 7 == 0:
            conn.execute(
                f"UPDATE products SET category = 'SOUP', type = 'SOUP' WHERE id = ({popular})", [3 ** (day // 7)]
            )
            for run in b.client.run(now=now):
                moves[run.model].append(run)
                _check_with_pyfim(b, run.model, models[run.model], now)
    columns = ("Itemsets", "The daily runs", "The run after each product's move")
    heading(f"Complete Journey: {days} days, equal to PyFIM at each week's end", "Model", *columns)
    for name in models:
        daily = ", ".join(f"{n} {mode}" for mode, n in Counter(run.mode for run in log[name]).most_common())
        row(name, f"{log[name][-1].frequent:,}", daily, ", ".join(run.mode for run in moves[name]))


def _check_with_pyfim(b: Bench, model: str, options: Options, now: datetime) -> None:
    query = f"""SELECT array_remove(array_agg(DISTINCT {options["item"]}::text), NULL) FROM sales
                WHERE placed_at BETWEEN %(now)s - interval '26 weeks' AND %(now)s GROUP BY {options["basket"]}"""
    baskets = [items for (items,) in b.conn.execute(query, {"now": now})]
    line = options.get("min_count") or -(-len(baskets) * round(10 * float(options["min_support"][:-1])) // 1000)
    # PyFIM leaves out an item that is in every basket, so there is one basket more.
    found = fim.eclat([*baskets, []], supp=-line, zmax=options.get("max_length") or 99, report="a")
    shown = b.conn.execute("SELECT items, count FROM darm.frequent_itemsets WHERE model = %s", [model])
    if {frozenset(items): count for items, count in found} != {frozenset(items): count for items, count in shown}:
        raise RuntimeError(f"The model of {model} and PyFIM differ on {now:%F}.")


PARTS = ("flat", "values", "segments", "replay", "generated")


@click.command(help=__doc__)
@click.argument("parts", nargs=-1, type=click.Choice(PARTS))
@click.option("--baskets", "size", default=200_000, show_default=True, help="In the generated shop and tenants.")
@click.option("--days", default=56, show_default=True)
def main(parts: tuple[str, ...], size: int, days: int) -> None:
    chosen = set(parts or PARTS)
    for shop in ["Complete Journey"] * bool(chosen - {"generated"}) + ["Generated"] * ("generated" in chosen):
        with bench() as b:
            generated_shop(b, size) if shop == "Generated" else load_journey(b.conn)
            b.conn.execute(f"{_SALES}; {_FLAT}")
            b.conn.execute("VACUUM ANALYZE")
            b.settle()
            if "flat" in chosen or shop == "Generated":
                against_flat(b, shop)
            if "values" in chosen or shop == "Generated":
                with_values(b, shop)
            if "segments" in chosen and shop != "Generated":
                segments(b, size)
            if "replay" in chosen and shop != "Generated":
                replay(b, days)


if __name__ == "__main__":
    main()
