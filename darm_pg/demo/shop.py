"""A grocer's generated orders: shoppers come with a meal or a chore in mind, and add a few staples."""

from __future__ import annotations

from collections.abc import Iterator
from datetime import date

import numpy as np
from psycopg import sql

from darm_pg.db.connection import Database

VIEW = """\
CREATE VIEW sales AS
SELECT l.order_id, o.ordered_on, p.name AS product
FROM order_lines l JOIN orders o ON o.id = l.order_id JOIN products p ON p.sku = l.sku;"""
DAYS = 100

# The share of shoppers who have each errand, and what it calls for, from nearly always to sometimes.
_ERRANDS = [
    (0.11, "cereal, milk, bananas, orange juice, yogurt"),
    (0.09, "bread, butter, ham, cheddar, lettuce, mustard"),
    (0.07, "spaghetti, passata, minced beef, parmesan, onions, garlic, red wine"),
    (0.06, "eggs, bacon, bread, baked beans, mushrooms, sausages"),
    (0.06, "coffee, milk, sugar, coffee filters, biscuits"),
    (0.05, "chicken, potatoes, carrots, gravy, peas, stuffing"),
    (0.05, "lettuce, tomatoes, cucumber, feta, olives, olive oil"),
    (0.05, "beer, crisps, frozen pizza, peanuts, cola"),
    (0.04, "rice, curry paste, chicken, coconut milk, naan, coriander"),
    (0.04, "flour, eggs, butter, sugar, baking powder, vanilla"),
    (0.04, "tea, milk, biscuits, scones, jam"),
    (0.03, "tortillas, salsa, minced beef, avocados, sour cream, limes"),
    (0.03, "noodles, soy sauce, peppers, ginger, tofu, spring onions"),
    (0.03, "nappies, baby wipes, baby food, formula"),
    (0.03, "detergent, fabric softener, stain remover"),
    (0.03, "washing-up liquid, sponges, bin bags, kitchen roll"),
    (0.02, "salmon, lemons, potatoes, dill, white wine"),
    (0.02, "brie, crackers, grapes, red wine, chutney"),
    (0.02, "cat food, cat litter, cat treats"),
    (0.02, "toothpaste, toothbrush, mouthwash, dental floss"),
    (0.015, "gin, tonic water, limes, ice"),
    (0.015, "strawberries, cream, meringues"),
    (0.01, "tissues, cough syrup, honey, lemons"),
    (0.01, "birthday cake, candles, balloons, ice cream"),
]
# The oldest day was a hot holiday, so deleting it changes the rules.
_HOLIDAY_ERRAND = (0.3, "charcoal, firelighters, sausages, burger buns")
_STAPLES = "milk, bread, bananas, eggs, apples, toilet paper, water, chocolate, onions, tomatoes, cheddar"
_PRODUCTS = sorted({name for _, names in [*_ERRANDS, _HOLIDAY_ERRAND, (0, _STAPLES)] for name in names.split(", ")})
_SIZES = 3  # Each product has an SKU for each size, and the view sees through them.
_ORDERS_AT_ONCE = 20_000

_TABLES = """
    CREATE TABLE orders AS
    SELECT n + 1 AS id, {first_day} + (n::bigint * {days} / {orders})::integer AS ordered_on
    FROM generate_series(0, {orders} - 1) n;
    CREATE TABLE products AS
    SELECT (number::integer - 1) * {sizes} + size AS sku, name
    FROM unnest({products}::text[]) WITH ORDINALITY p (name, number), generate_series(0, {sizes} - 1) size;
    CREATE TABLE order_lines (order_id integer, sku integer)"""
_KEYS = """
    ALTER TABLE orders ADD PRIMARY KEY (id);
    ALTER TABLE products ADD PRIMARY KEY (sku);
    CREATE INDEX ON order_lines (order_id);
    CREATE INDEX ON order_lines (sku);
    ALTER TABLE order_lines ADD FOREIGN KEY (order_id) REFERENCES orders ON DELETE CASCADE;
    ANALYZE orders, products, order_lines"""


def fill_shop(database: Database, orders: int, first_day: date) -> int:
    """Create the tables and their view, with `orders` orders spread over DAYS days. Returns the number of lines."""
    with database.transaction(pinned=False) as conn, conn.cursor() as cursor:
        sizes = {"days": DAYS, "orders": orders, "sizes": _SIZES}
        conn.execute(sql.SQL(_TABLES).format(first_day=first_day, products=_PRODUCTS, **sizes))
        with cursor.copy("COPY order_lines FROM STDIN (FREEZE)") as copy:
            for lines in _generated_lines(orders):
                copy.write(lines)
        conn.execute(_KEYS)
        conn.execute(VIEW)
        return cursor.rowcount


def _generated_lines(orders: int) -> Iterator[bytes]:
    random = np.random.default_rng(0)
    errands = [(share, wanted.split(", ")) for share, wanted in [*_ERRANDS, _HOLIDAY_ERRAND]]
    on_impulse = np.full(len(_PRODUCTS), 0.004)
    on_impulse[np.searchsorted(_PRODUCTS, _HOLIDAY_ERRAND[1].split(", "))] = 0.0005
    staples = np.searchsorted(_PRODUCTS, _STAPLES.split(", "))
    on_impulse[staples] = np.linspace(0.2, 0.06, len(staples))
    line_ends = np.array([b"%d\n" % sku for sku in range(len(_PRODUCTS) * _SIZES)], object)

    for start in range(0, orders, _ORDERS_AT_ONCE):
        numbers = np.arange(start, min(start + _ORDERS_AT_ONCE, orders))
        day_of = numbers * DAYS // orders
        bought = random.random((len(numbers), len(_PRODUCTS)), np.float32) < on_impulse
        for share, wanted in errands:
            in_season = day_of == 0 if wanted is errands[-1][1] else True
            shoppers = np.flatnonzero(in_season & (random.random(len(numbers)) < share))
            taken = random.random((len(shoppers), len(wanted))) < np.linspace(0.9, 0.35, len(wanted))
            bought[np.ix_(shoppers, np.searchsorted(_PRODUCTS, wanted))] |= taken
        bought[~bought.any(axis=1), staples[0]] = True
        line_starts = np.array([b"%d\t" % (number + 1) for number in numbers], object)
        buyers, products = np.nonzero(bought)
        skus = products * _SIZES + buyers % _SIZES
        yield b"".join(np.column_stack([line_starts[buyers], line_ends[skus]]).ravel().tolist())
