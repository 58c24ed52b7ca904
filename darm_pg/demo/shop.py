"""A grocer's generated orders: shoppers come with a meal or a chore in mind, and add a few staples."""

from __future__ import annotations

from collections.abc import Iterator
from datetime import date, timedelta

import numpy as np
from numpy.typing import NDArray

from darm_pg.db.connection import Database

TABLE = "order_lines"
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
_ORDERS_AT_ONCE = 20_000


def fill_shop(database: Database, orders: int, first_day: date) -> int:
    """Create the table with `orders` orders, spread over DAYS days. Returns the number of lines."""
    with database.transaction(pinned=False) as conn, conn.cursor() as cursor:
        conn.execute(f"CREATE TABLE {TABLE} (order_id bigint, ordered_on date, product text)")
        with cursor.copy(f"COPY {TABLE} FROM STDIN (FREEZE)") as copy:
            for rows in _generated_rows(orders, first_day):
                copy.write(rows)
        conn.execute(f"CREATE INDEX ON {TABLE} (order_id); ANALYZE {TABLE}")
        return cursor.rowcount


def _generated_rows(orders: int, first_day: date) -> Iterator[bytes]:
    random = np.random.default_rng(0)
    errands = [(share, wanted.split(", ")) for share, wanted in [*_ERRANDS, _HOLIDAY_ERRAND]]
    products = sorted({*_STAPLES.split(", "), *(product for _, wanted in errands for product in wanted)})
    on_impulse = np.full(len(products), 0.004)
    on_impulse[np.searchsorted(products, _HOLIDAY_ERRAND[1].split(", "))] = 0.0005
    staples = np.searchsorted(products, _STAPLES.split(", "))
    on_impulse[staples] = np.linspace(0.2, 0.06, len(staples))
    line_ends = np.array([f"{product}\n".encode() for product in products], object)
    days = [(first_day + timedelta(day)).isoformat().encode() for day in range(DAYS)]

    for start in range(0, orders, _ORDERS_AT_ONCE):
        numbers = np.arange(start, min(start + _ORDERS_AT_ONCE, orders))
        day_of = numbers * DAYS // orders
        bought = random.random((len(numbers), len(products)), np.float32) < on_impulse
        for share, wanted in errands:
            in_season = day_of == 0 if wanted is errands[-1][1] else True
            shoppers = np.flatnonzero(in_season & (random.random(len(numbers)) < share))
            taken = random.random((len(shoppers), len(wanted))) < np.linspace(0.9, 0.35, len(wanted))
            bought[np.ix_(shoppers, np.searchsorted(products, wanted))] |= taken
        bought[~bought.any(axis=1), staples[0]] = True
        line_starts = [b"%d\t%b\t" % (n + 1, days[day]) for n, day in zip(numbers, day_of, strict=True)]
        yield _lines(bought, np.array(line_starts, object), line_ends)


def _lines(bought: NDArray[np.bool_], starts: NDArray[np.object_], ends: NDArray[np.object_]) -> bytes:
    orders, products = np.nonzero(bought)
    return b"".join(np.column_stack([starts[orders], ends[products]]).ravel().tolist())
