"""Writes this release's dump of a populated schema, which every later release must open.

Run `python tests/dumps/write.py` before a release, on PostgreSQL 14 if you can. Never rewrite a released dump.
"""

import gzip
import re
import subprocess
from pathlib import Path

import psycopg
from psycopg.types.json import Jsonb

import darm_pg
from darm_pg.demo.server import PrivateServer

SOURCES = """
CREATE TABLE lines (basket integer, item text) PARTITION BY RANGE (basket);
CREATE TABLE early PARTITION OF lines FOR VALUES FROM (0) TO (20);
CREATE TABLE late PARTITION OF lines DEFAULT;
INSERT INTO lines SELECT basket, chr(95 + k) FROM generate_series(1, 40) basket, generate_series(2, 6) k
    WHERE basket % k = 0 OR basket % 7 = k;
CREATE TABLE carts AS SELECT basket, array_agg(ascii(item)) AS items FROM lines GROUP BY basket;
CREATE TABLE orders AS SELECT basket AS id, basket % 5 > 0 AS paid, now() - basket * interval '1 day' AS at FROM carts;
CREATE TABLE products AS SELECT DISTINCT item, upper(item) AS name FROM lines;
CREATE VIEW sales AS SELECT basket, name, length(name) AS amount FROM lines JOIN products USING (item);
CREATE TABLE expected_models (model text, baskets text, thresholds jsonb);
"""
CHANGES = """
DELETE FROM lines WHERE basket % 9 = {0};
DELETE FROM carts WHERE basket % 9 = {0};
UPDATE orders SET paid = NOT paid WHERE id % 8 = {0};
INSERT INTO lines VALUES (10{0}, 'a'), (10{0}, 'z');
"""
LINES = {"table": "lines", "basket": "basket", "item": "item"}
HEADER = {"header": "orders", "header_key": "id", "header_where": "paid", "window": "200 years", "time": "at"}
# Each model's source, its thresholds, and a query for its baskets.
MODELS = {
    "lines": (
        LINES | {"labels": "products", "label_key": "item", "label": "name"},
        {"min_support": "10%", "decrement": "30%"},
        "SELECT array_agg(item) FROM lines GROUP BY basket",
    ),
    "arrays": (
        {"table": "carts", "items": "items", "exclude": [101]},
        {"min_count": 2, "max_consequent": "all"},
        "SELECT array_remove(items, 101)::text[] FROM carts",
    ),
    "view": (
        {"table": "sales", "basket": "basket", "item": "name", "value": "amount"},
        {"min_count": 3},
        "SELECT array_agg(name) FROM sales GROUP BY basket",
    ),
    "header": (
        LINES | HEADER | {"where": "item <> 'b'"},
        {"min_count": 2, "max_length": 2},
        "SELECT array_agg(item) FROM lines JOIN orders ON id = basket WHERE paid AND item <> 'b' GROUP BY basket",
    ),
}


def populate(dsn):
    with psycopg.connect(dsn, autocommit=True) as conn, darm_pg.connect(dsn) as darm:
        conn.execute(SOURCES)
        for name, (source, thresholds, baskets) in MODELS.items():
            darm.create(name, **source, **thresholds)
            conn.execute("INSERT INTO expected_models VALUES (%s, %s, %s)", [name, baskets, Jsonb(thresholds)])
        conn.execute(CHANGES.format(1))
        darm.run()
        conn.execute(CHANGES.format(2))
        conn.execute(
            """CREATE VIEW my_rules AS SELECT model, antecedent, consequent, count FROM darm.rules;
               CREATE TABLE expected_rules AS TABLE my_rules"""
        )


def main():
    with PrivateServer() as server:
        populate(server.dsn)
        command = [server.bin / "pg_dump", "--no-owner", "--no-acl", "--rows-per-insert=100", server.dsn]
        dump = subprocess.run(command, check=True, capture_output=True).stdout
    # Leaves plain SQL that every supported server takes.
    dump = re.sub(rb"(?m)^(\\(un)?restrict |SET transaction_timeout ).*\n", b"", dump)
    Path(__file__).with_name(f"{darm_pg.__version__}.sql.gz").write_bytes(gzip.compress(dump, mtime=0))


if __name__ == "__main__":
    main()
