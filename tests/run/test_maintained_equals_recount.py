"""The central property: after any changes, in any layout, a run leaves what brute force finds."""

import random
from collections import Counter
from datetime import date, timedelta

import pytest

from tests.support.oracle import assert_exact, assert_stored_invariant

START = date(2026, 1, 31)


class Shop:
    """Random changes to an orders table and its lines, and a plain SQL recount."""

    def __init__(self, conn, rng, *, array, header, window, filtered):
        self.conn, self.rng, self.today = conn, rng, START
        self.array, self.header, self.window, self.filtered = array, header, window, filtered
        self.next_order, self.products = 1, list("abcdefgh")
        conn.execute(
            f"""CREATE TABLE orders (id bigint PRIMARY KEY, status text, day date);
                CREATE TABLE lines (
                    id serial, basket integer REFERENCES orders ON DELETE CASCADE ON UPDATE CASCADE,
                    item text{"[]" if array else ""}, refunded boolean DEFAULT false, day date, note text)"""
        )
        if rng.random() < 0.5:
            conn.execute("CREATE INDEX ON lines (basket)")
        self.insert_orders(80)

    def options(self):
        options = {"table": "lines", "items" if self.array else "item": "item"}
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
        rows = f"lines l {'JOIN orders o ON o.id = l.basket' * self.header} WHERE {' AND '.join(tests)}"
        query = f"SELECT item FROM {rows}" if self.array else f"SELECT array_agg(item) FROM {rows} GROUP BY basket"
        baskets = [set(items) - {None, "b" if self.filtered else None} for (items,) in self.conn.execute(query)]
        return [basket for basket in baskets if not self.filtered or len(basket) <= 4]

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
        ]
        weights, actions = zip(*operations, strict=True)
        rng.choices(actions, weights)[0]()


@pytest.mark.parametrize("filtered", [False, True], ids=["all", "filtered"])
@pytest.mark.parametrize("window", [False, True], ids=["forever", "window"])
@pytest.mark.parametrize("header", [False, True], ids=["alone", "header"])
@pytest.mark.parametrize("array", [False, True], ids=["lines", "arrays"])
def test_every_run_equals_brute_force(darm, conn, array, header, window, filtered):
    rng = random.Random(f"{array}{header}{window}{filtered}")
    shop = Shop(conn, rng, array=array, header=header, window=window, filtered=filtered)
    thresholds = {
        "min_support": rng.choice(["7%", "10%", 0.15]),
        "min_count": rng.choice([None, 4]),
        "min_confidence": rng.choice([0, "1/3", 0.6]),
        "decrement": rng.choice([0, "5%", "30%"]),
        "max_length": rng.choice([None, None, 2, 3]),
        "max_consequent": rng.choice([1, 2, "all"]),
    }
    darm.create("m", now=shop.today, **shop.options(), **thresholds)
    modes = Counter()
    for step in range(25):
        for _ in range(rng.randint(1, 4)):
            shop.change()
        if step % 8 == 0 and (verification := darm.verify("m")).baskets is not None:
            assert verification.problems == []
        (run,) = darm.run(now=shop.today)
        assert "escaped" not in run.reason
        modes[run.mode] += 1
        baskets = shop.recount()
        assert_exact(conn, "m", baskets, **thresholds)
        assert_stored_invariant(conn, "m", baskets)
    assert modes["incremental"] > modes["rebuild"]
