"""Random schema migrations, as Django, Rails, Prisma and Alembic emit them, between a long-lived session's writes.

A twin database without models gets the same statements. Nothing may fail here that passes there, and each run is
exact or stops with a fix, which is then followed. Set DARM_TEST_SEEDS for more sequences.
"""

import os
import random
import shlex
from collections import Counter

import psycopg
import pytest
from click.testing import CliRunner

from darm_pg import DarmError
from darm_pg.cli import cli
from tests.support.oracle import assert_exact

LOGS = "SELECT string_agg('darm.' || tablename, ',') FROM pg_tables WHERE tablename ~ '^log_[0-9]'"
THRESHOLDS = {"min_count": 3}
NAMES = {name: name for name in ("orders", "lines", "order_id", "sku", "quantity", "status", "note", "state", "paid")}
SCHEMA = """
CREATE EXTENSION citext; CREATE DOMAIN code AS text CHECK (VALUE <> '');
CREATE TYPE state AS ENUM ('cart', 'paid', 'void'); CREATE TYPE product AS ENUM ('a', 'b', 'c', 'd');
CREATE TABLE orders (id integer PRIMARY KEY, status state NOT NULL);
CREATE TABLE lines (order_id integer, sku varchar(20), quantity integer, note text);
ALTER TABLE lines ADD CONSTRAINT fk FOREIGN KEY (order_id) REFERENCES orders ON DELETE CASCADE;
"""
FILL = """INSERT INTO {orders} SELECT n, '{paid}' FROM generate_series(1, 40) n ON CONFLICT DO NOTHING;
          INSERT INTO {lines} ({order_id}, {sku}, {quantity}) VALUES """ + ", ".join(
    f"({n}, '{sku}', 1)" for n in range(1, 41) for place, sku in enumerate("abcd", 2) if n % place
)
VIEW = """CREATE VIEW sold AS SELECT o.id, l.{sku} AS sku FROM {lines} l JOIN {orders} o ON o.id = l.{order_id}
          WHERE o.{status} = '{paid}'"""
WRITES = (
    "INSERT INTO {orders} VALUES ({n}, 'cart') ON CONFLICT DO NOTHING",
    "INSERT INTO {lines} ({order_id}, {sku}, {quantity}) VALUES ({n}, '{item}', 1)",
    "UPDATE {lines} SET {sku} = '{item}' WHERE {order_id} = {n}",
    "UPDATE {lines} SET {quantity} = 1 - {quantity} WHERE {order_id} = {n}",
    "UPDATE {lines} SET {note} = 'seen' WHERE {order_id} = {n}",
    "UPDATE {orders} SET {status} = '{paid}' WHERE id = {n}",
    "DELETE FROM {lines} WHERE {order_id} = {n} AND {sku} = '{item}'",
    "DELETE FROM {orders} WHERE id = {n} + 20",
)
ADD_KEY = """ALTER TABLE {lines} ADD CONSTRAINT fk FOREIGN KEY ({order_id}) REFERENCES {orders} ON DELETE CASCADE
             DEFERRABLE INITIALLY DEFERRED"""

# The statements, and the name that they change to {new}.
MIGRATIONS = {
    "Django AddField": (
        """ALTER TABLE {lines} ADD COLUMN {new} boolean DEFAULT false NOT NULL;
           ALTER TABLE {lines} ALTER COLUMN {new} DROP DEFAULT; ALTER TABLE {lines} ALTER COLUMN {new} DROP NOT NULL""",
        None,
    ),
    "Django RemoveField": (
        "ALTER TABLE {lines} DROP COLUMN {note} CASCADE; ALTER TABLE {lines} ADD {new} text",
        "note",
    ),
    "Django RenameField": ("ALTER TABLE {lines} RENAME COLUMN {sku} TO {new}", "sku"),
    "Django RenameModel": ("ALTER TABLE {lines} RENAME TO {new}", "lines"),
    "Django AlterField": ("ALTER TABLE {lines} ALTER COLUMN {sku} TYPE varchar({n}) USING {sku}::varchar({n})", None),
    "Django db_collation": ('ALTER TABLE {lines} ALTER COLUMN {sku} TYPE text COLLATE "C"', None),
    "Django BigAutoField": (
        """SET CONSTRAINTS ALL IMMEDIATE; ALTER TABLE {lines} DROP CONSTRAINT IF EXISTS fk;
           ALTER TABLE {orders} ALTER COLUMN id TYPE bigint USING id::bigint;
           ALTER TABLE {lines} ALTER COLUMN {order_id} TYPE bigint USING {order_id}::bigint;"""
        + ADD_KEY,
        None,
    ),
    "Django null=False": (
        """ALTER TABLE {lines} ALTER COLUMN {quantity} SET DEFAULT 1;
           UPDATE {lines} SET {quantity} = 1 WHERE {quantity} = 0; SET CONSTRAINTS ALL IMMEDIATE;
           ALTER TABLE {lines} ALTER COLUMN {quantity} SET NOT NULL""",
        None,
    ),
    "Django flush": ("TRUNCATE {lines}, {orders} RESTART IDENTITY;" + FILL, None),
    "Rails rename_column": ("ALTER TABLE {lines} RENAME COLUMN {quantity} TO {new}", "quantity"),
    "Rails rename_table": ("ALTER TABLE {orders} RENAME TO {new}", "orders"),
    "Rails change_column to citext": ("ALTER TABLE {lines} ALTER COLUMN {sku} TYPE citext USING {sku}::text", None),
    "Rails change_column to decimal": ("ALTER TABLE {lines} ALTER COLUMN {quantity} TYPE decimal(8, 2)", None),
    "Rails change_column_comment": ("COMMENT ON COLUMN {lines}.{sku} IS 'Changed'", None),
    "Rails add_enum_value": ("ALTER TYPE {state} ADD VALUE '{new}'", None),
    "Rails rename_enum": ("ALTER TYPE {state} RENAME TO {new}", "state"),
    "Rails rename_enum_value": ("ALTER TYPE {state} RENAME VALUE '{paid}' TO '{new}'", "paid"),
    "Rails fixtures": (
        """ALTER TABLE {lines} DISABLE TRIGGER ALL; DELETE FROM {lines} WHERE {order_id} < {n};
           ALTER TABLE {lines} ENABLE TRIGGER ALL""",
        None,
    ),
    "Rails backfill": (
        """ALTER TABLE {lines} ADD {new} text; UPDATE {lines} SET {new} = {sku}; SET CONSTRAINTS ALL IMMEDIATE;
           ALTER TABLE {lines} DROP COLUMN {sku}; ALTER TABLE {lines} RENAME COLUMN {new} TO {sku}""",
        None,
    ),
    "Prisma AlterEnum": (
        """CREATE TYPE {state}_new AS ENUM ('cart', '{paid}');
           ALTER TABLE {orders} ALTER COLUMN {status} TYPE {state}_new USING ({status}::text::{state}_new);
           ALTER TYPE {state} RENAME TO {state}_old; ALTER TYPE {state}_new RENAME TO {state}; DROP TYPE {state}_old""",
        None,
    ),
    "Prisma recreated column": (
        "ALTER TABLE {lines} DROP COLUMN {quantity}, ADD COLUMN {quantity} smallint NOT NULL DEFAULT 1",
        None,
    ),
    "Prisma SET DATA TYPE": ("ALTER TABLE {lines} ALTER COLUMN {sku} SET DATA TYPE text", None),
    "Prisma CreateIndex": ("CREATE INDEX ON {lines} ({order_id})", None),
    "Alembic alter_column to an enum": (
        "ALTER TABLE {lines} ALTER {sku} TYPE product USING {sku}::text::product",
        None,
    ),
    "Alembic alter_column to a domain": ("ALTER TABLE {lines} ALTER {sku} TYPE code USING {sku}::text", None),
    "Alembic new_column_name": ("ALTER TABLE {orders} RENAME {status} TO {new}", "status"),
    "Alembic batch_alter_table": (
        """CREATE TABLE _alembic_tmp (LIKE {lines} INCLUDING DEFAULTS); INSERT INTO _alembic_tmp TABLE {lines};
           DROP TABLE {lines}; ALTER TABLE _alembic_tmp RENAME TO {lines};"""
        + ADD_KEY,
        None,
    ),
    "Alembic execute, to partition": (
        """ALTER TABLE {lines} RENAME TO {new};
           CREATE TABLE {lines} (LIKE {new} INCLUDING DEFAULTS) PARTITION BY LIST ((1 + length({note})));
           ALTER TABLE {lines} ATTACH PARTITION {new} DEFAULT""",
        None,
    ),
}

LINES = {"table": "{lines}", "basket": "{order_id}", "item": "{sku}"}
HEADER = {"header": "{orders}", "header_key": "id", "header_where": "{status} = '{paid}'", "where": "{quantity} > 0"}
# Each model's options, and a query for its baskets.
MODELS = {
    "lines": (LINES, "SELECT array_agg({sku}::text) FROM {lines} GROUP BY {order_id}"),
    "header": (
        LINES | HEADER,
        """SELECT array_agg({sku}::text) FROM {lines} JOIN {orders} ON id = {order_id}
           WHERE {status} = '{paid}' AND {quantity} > 0 GROUP BY id""",
    ),
    "view": ({"table": "sold", "basket": "id", "item": "sku"}, "SELECT array_agg(sku::text) FROM sold GROUP BY id"),
}


class Shop:
    def __init__(self, darm, dsn, conn, twin, seed):
        self.darm, self.dsn, self.conn, self.twin, self.rng = darm, dsn, conn, twin, random.Random(seed)
        self.names, self.tally = dict(NAMES), Counter()
        assert self.execute(";".join([SCHEMA, FILL, VIEW]).format(**self.names))
        for model in MODELS:
            darm.create(model, **self.options(model), **THRESHOLDS)

    def options(self, model):
        return {option: value.format(**self.names) for option, value in MODELS[model][0].items()}

    def execute(self, statement):
        """Whether it passed. It must pass here if it does in the twin."""
        try:
            self.twin.execute(statement)
        except psycopg.Error:
            return False
        self.conn.execute(statement)
        return True

    def write(self):
        for statement in WRITES * 2:
            n, item = self.rng.randint(1, 30), self.rng.choice("abcd")
            self.tally["writes"] += self.execute(statement.format(**self.names, n=n, item=item))

    def migrate(self, title, step):
        statements, renamed = MIGRATIONS[title]
        names = self.names | ({renamed: f"new_{step}"} if renamed else {})
        statements = statements.format(**self.names, new=f"new_{step}", n=self.rng.randint(5, 30))
        if self.execute(f"DROP VIEW sold; {statements}; {VIEW.format(**names)}"):
            self.names = names
            self.tally["migrations"] += 1

    def run(self, model, is_one_behind):
        try:
            self.tally[self.darm.run(model)[0].mode] += 1
        except DarmError as error:
            self.follow(model, str(error), is_one_behind)
        baskets = [items for (items,) in self.conn.execute(MODELS[model][1].format(**self.names))]
        assert_exact(self.conn, model, baskets, **THRESHOLDS)

    def follow(self, model, message, is_one_behind):
        """After several migrations, a message has the fix for the first only."""
        print(model, message)
        assert f"darm-pg alter {model}" in message
        self.tally["stopped"] += 1
        if (command := message.partition("run: darm-pg ")[2]) and is_one_behind:
            result = CliRunner().invoke(cli, ["--dsn", self.dsn, *shlex.split(command)])
            assert result.exit_code == 0, result.output
        else:
            self.darm.alter(model, **self.options(model))


@pytest.mark.parametrize("seed", range(int(os.environ.get("DARM_TEST_SEEDS", 3))))
def test_migrations_between_writes(darm, dsn, conn, empty_dsn, seed):
    # Each three seeds go through all of the migrations.
    titles = random.Random(seed // 3).sample(list(MIGRATIONS), len(MIGRATIONS))[seed % 3 :: 3]
    with psycopg.connect(empty_dsn, autocommit=True) as twin:
        shop, behind = Shop(darm, dsn, conn, twin, seed), Counter()
        for step, title in enumerate(titles):
            print(title)
            shop.write()
            shop.migrate(title, step)
            shop.write()
            conn.execute("ANALYZE " + conn.execute(LOGS).fetchone()[0])
            shop.write()
            behind.update(list(MODELS))
            for model in MODELS:
                if shop.rng.random() < 0.7 or title == titles[-1]:
                    shop.run(model, behind.pop(model) == 1)
        everything = "SELECT l::text FROM {lines} l ORDER BY 1".format(**shop.names)
        assert conn.execute(everything).fetchall() == twin.execute(everything).fetchall()
    assert shop.tally["migrations"] >= len(titles) - 3
    assert shop.tally["writes"] > 30 * len(titles)
    assert shop.tally["stopped"]
