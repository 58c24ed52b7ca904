"""The central property: after any changes, in any layout, a run leaves what brute force finds."""

import os
import random
from collections import Counter
from datetime import date, timedelta
from itertools import product

import pytest

from tests.support.oracle import assert_segments_exact, assert_stored_invariant
from tests.support.schemas import Schema, recount

START = date(2026, 1, 31)
MODES = {"idle", "incremental", "refresh", "rebuild"}
# Another seed tries other schemas and changes, though it may not reach every mode.
SEED = os.environ.get("DARM_TEST_SEED", "")


class Shop:
    """Random changes to an orders table and its lines, and a plain SQL recount."""

    def __init__(self, conn, rng, *, array, header, window, filtered, segmented, valued):
        self.conn, self.rng, self.today = conn, rng, START
        self.array, self.header, self.window, self.filtered = array, header, window, filtered
        self.next_order, self.products = 1, list("abcdefgh")
        self.segment = rng.choice(["store", "till"][not header :]) if segmented else None
        self.value_column = rng.choice(["price", "prices"][: 1 + array]) if valued else None
        conn.execute(
            f"""CREATE TABLE orders (id bigint PRIMARY KEY, status text, day date, store text DEFAULT 'north');
                CREATE TABLE lines (
                    id serial, basket integer REFERENCES orders ON DELETE CASCADE ON UPDATE CASCADE,
                    item text{"[]" if array else ""}, refunded boolean DEFAULT false, day date, note text,
                    till integer DEFAULT 1, price numeric DEFAULT 1.25, prices real[] DEFAULT '{{0.5,NULL,3}}')"""
        )
        if rng.random() < 0.5:
            conn.execute("CREATE INDEX ON lines (basket)")
        self.insert_orders(80)
        conn.execute(
            "UPDATE orders SET store = 'south' WHERE id % 3 = 0; UPDATE lines SET till = 2 WHERE basket % 3 = 0"
        )

    @property
    def options(self):
        options = {"table": "lines", "items" if self.array else "item": "item"}
        options |= {"segment": self.segment, "value": self.value_column}
        if self.header or not self.array:
            options["basket"] = "basket"
        if self.header:
            options |= {"header": "orders", "header_key": "id"}
        if self.window:
            options |= {"window": "1 month", "time": "day"}
        if self.filtered:
            options |= {"where": "NOT refunded", "exclude": "b", "max_basket_size": 4}
            options |= {"header_where": "status = 'paid'"} if self.header else {}
        return options

    def recount(self):
        tests = ["l.item IS NOT NULL" if self.array else "l.basket IS NOT NULL"]
        if self.window:
            day = "o.day" if self.header else "l.day"
            tests.append(f"{day} BETWEEN date '{self.today}' - interval '1 month' AND date '{self.today}'")
        if self.filtered:
            tests += ["NOT l.refunded"] + ["o.status = 'paid'"] * self.header
        tests += [f"{self.segment} IS NOT NULL"] if self.segment else []
        rows, key, item = f"lines l {'JOIN orders o ON o.id = l.basket' * self.header}", "basket", "l.item"
        if self.array:
            rows, key, item = f"{rows} LEFT JOIN unnest(item, prices) one (item, own) ON true", "l.id", "one.item"
        value = "own::numeric" if self.value_column == "prices" else "price"
        query = f"SELECT {self.segment or 'NULL'}::text, {key}, {item}, {value} FROM {rows} WHERE {' AND '.join(tests)}"
        return recount(self.conn.execute(query), *(("b", 4) if self.filtered else ()))

    def day(self):
        return None if self.rng.random() < 0.03 else self.today + timedelta(self.rng.randint(-36, 3))

    def items(self):
        weights = [1 / (1 + rank) for rank in range(len(self.products))]
        return self.rng.choices([*self.products, None], [*weights, 0.1], k=self.rng.randint(0 if self.array else 1, 6))

    def value(self):
        return (self.items() if self.rng.random() < 0.95 else None) if self.array else self.items()[0]

    def some(self, column="id", table="lines"):
        values = [value for (value,) in self.conn.execute(f"SELECT DISTINCT {column} FROM {table} ORDER BY 1")]
        return self.rng.sample(values, min(len(values), self.rng.randint(1, 4)))

    def insert_orders(self, count=None, also=()):
        for _ in range(count or self.rng.randint(1, 8)):
            order, day, self.next_order = self.next_order, self.day(), self.next_order + 1
            status = "paid" if self.rng.random() < 0.85 else "open"
            self.conn.execute("INSERT INTO orders VALUES (%s, %s, %s)", [order, status, day])
            items = [*self.items(), *also]
            rows = [(order, value, day) for value in ([items] if self.array else items)]
            self.conn.cursor().executemany("INSERT INTO lines (basket, item, day) VALUES (%s, %s, %s)", rows)

    def trend(self):
        self.products.append(f"new{len(self.products)}")
        self.insert_orders(self.rng.randint(3, 12), also=[self.products[-1], "a"])

    def add_line(self):
        for order in [*self.some(table="orders"), None]:
            self.conn.execute(
                "INSERT INTO lines (basket, item, day) VALUES (%s, %s, %s)", [order, self.value(), self.day()]
            )

    def update(self, table, assignment, *values):
        self.conn.execute(f"UPDATE {table} SET {assignment} WHERE id = ANY (%s)", [*values, self.some(table=table)])

    def pass_time(self):
        self.today += timedelta(self.rng.randint(-2, 4))

    def truncate(self):
        self.conn.execute("TRUNCATE orders CASCADE")
        self.insert_orders(40)

    def step(self):
        for _ in range(self.rng.randint(1, 4)):
            self.change()

    def change(self):
        execute, rng = self.conn.execute, self.rng
        operations = [
            (5, self.insert_orders),
            (1, self.trend),
            (2, self.add_line),
            (3, self.pass_time),
            (3, lambda: execute("DELETE FROM orders WHERE id = ANY (%s)", [self.some(table="orders")])),
            (2, lambda: execute("DELETE FROM lines WHERE id = ANY (%s)", [self.some()])),
            (0.3, lambda: execute("DELETE FROM orders WHERE id %% 2 = %s", [rng.randint(0, 1)])),
            (0.1, lambda: execute("TRUNCATE orders CASCADE")),
            (2, lambda: self.update("lines", "item = %s", self.value())),
            (1, lambda: self.update("lines", "refunded = NOT refunded")),
            (1, lambda: self.update("lines", "basket = %s", [*self.some(table="orders"), None][0])),
            (1, lambda: self.update("lines", "day = %s, note = 'moved'", self.day())),
            (1, lambda: self.update("orders", "day = %s", self.day())),
            (1, lambda: self.update("orders", "status = %s", rng.choice(["paid", "open", None]))),
            (1, lambda: self.update("orders", "id = -id")),
            (2, lambda: self.update("orders", "store = %s", rng.choice(["north", "south", "east", None]))),
            (2, lambda: self.update("lines", "till = %s", rng.choice([1, 2, 3, None]))),
            (0.5, lambda: execute("UPDATE orders SET store = 'west' WHERE store = 'east'")),
            (2, lambda: self.update("lines", "price = %s, prices[2] = 7", rng.choice(["-0.001", "1e20", None]))),
        ]
        weights, actions = zip(*operations, strict=True)
        rng.choices(actions, weights)[0]()


def remember_all_baskets(monkeypatch):
    """As large models do. The others refresh from the table."""
    monkeypatch.setattr("darm_pg.run.costs._FEWEST_LINES_WORTH_REMEMBERING", 0)


def follow(darm, conn, rng, source, steps, truncate_at=None):
    """Create a model, and compare it with brute force after each step of changes. Gives the modes of its runs."""
    thresholds = {
        "min_support": rng.choice(["7%", "10%", 0.15]),
        "min_count": rng.choice([None, 4]),
        "min_confidence": rng.choice([0, "1/3", 0.6]),
        "decrement": rng.choice([0, "5%", "30%"]),
        "max_length": rng.choice([None, None, 2, 3] if isinstance(source, Shop) else [2, 3]),
        "max_consequent": rng.choice([1, 2, "all"]),
    }
    darm.create("m", now=source.today, **source.options, **thresholds)
    modes = Counter()
    for step in range(steps):
        source.truncate() if step == truncate_at else source.step()
        if step % 8 == 0 and (verification := darm.verify("m")).baskets is not None:
            assert verification.problems == []
        (run,) = darm.run(now=source.today)
        assert "escaped" not in run.reason
        assert "could not be read" not in run.reason
        modes[run.mode] += 1
        segments, values = source.recount()
        assert_segments_exact(conn, "m", segments, values if source.options.get("value") else None, **thresholds)
        assert run.baskets == sum(map(len, segments.values()))
        for segment, baskets in list(segments.items())[-1:]:
            assert_stored_invariant(conn, "m", baskets, segment)
    darm.drop("m")
    return modes


@pytest.mark.parametrize("header", [False, True], ids=["alone", "header"])
@pytest.mark.parametrize("array", [False, True], ids=["lines", "arrays"])
def test_every_run_on_a_table_equals_brute_force(darm, conn, monkeypatch, array, header):
    if array != header:
        remember_all_baskets(monkeypatch)
    modes = Counter()
    for window, filtered in product([False, True], repeat=2):
        rng = random.Random(f"{array}{header}{window}{filtered}{SEED}")
        kinds = {"window": window, "filtered": filtered, "segmented": window != filtered, "valued": filtered}
        shop = Shop(conn, rng, array=array, header=header, **kinds)
        modes += (own := follow(darm, conn, rng, shop, steps=17, truncate_at=12 if window and filtered else None))
        assert own["incremental"] > own["rebuild"]
        conn.execute("DROP TABLE lines, orders")
    assert modes.keys() == MODES


@pytest.mark.parametrize("group", range(3))
def test_every_run_on_a_view_equals_brute_force(darm, conn, monkeypatch, group):
    if group == 1:
        remember_all_baskets(monkeypatch)
    modes = Counter()
    for number in range(8):
        rng = random.Random(f"{group} {number}{SEED}")
        schema = Schema(conn, rng, f"shop{number}", segments=number % 2 == 1, values=number % 4 > 1)
        print(schema.description)
        modes += follow(darm, conn, rng, schema, steps=7, truncate_at=None if number else 3)
    assert modes.keys() == MODES
    assert modes["incremental"] > modes["rebuild"]
