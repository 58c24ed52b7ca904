"""Random schemas of up to four tables, a random view over them, random changes, and a plain recount of the view."""

from collections import Counter, defaultdict
from datetime import date, timedelta
from fractions import Fraction

COLUMNS = """id integer NOT NULL, ref {ref}, other smallint, kind integer, name {name}, tags text[], day date,
             price numeric, ok boolean, note text"""
KEYS = 30


def recount(lines, excluded=None, max_basket_size=None):
    """From (segment, basket, item, value): each segment's baskets, and the value of each (segment, item)."""
    lines = [(segment, key, None if item == excluded else item, value) for segment, key, item, value in lines]
    baskets = defaultdict(set)
    for segment, key, item, _ in lines:
        baskets[segment, key] |= {item} - {None}
    baskets = {key: items for key, items in baskets.items() if len(items) <= (max_basket_size or len(items))}
    segments, values = defaultdict(list), Counter()
    for (segment, _), items in baskets.items():
        segments[segment].append(items)
    for segment, key, item, value in lines:
        if item is not None and (segment, key) in baskets:
            values[segment, item] += Fraction(value or 0)
    return dict(segments), dict(values)


class Schema:
    def __init__(self, conn, rng, name, *, segments=False, values=False):
        self.conn, self.rng, self.name, self.today = conn, rng, name, date(2026, 1, 31)
        self.names, self.next_id, self.tables, self.unique = list("abcdef"), KEYS, [], set()
        conn.execute(f"CREATE SCHEMA {name}")
        self.is_shop = rng.random() < 0.6
        self.aliases, joins, conditions = ["w"], f"{self.new_table(rows=150)} w", []
        for alias in "xyz"[: rng.choice([0, 1, 2, 2, 2, 3, 3, 3])]:
            joins += self.join(alias)
            self.aliases.append(alias)
        conditions += [f"{self.any()}.ok IS NOT FALSE"] * (rng.random() < 0.4)
        conditions += [f"({self.any()}.kind + {self.any()}.other) % 7 IS DISTINCT FROM 0"] * (rng.random() < 0.2)
        self.options = {"table": f"{name}.sales"} | self.roles(segments, values)
        columns = ", ".join(f"{sql} AS {column}" for column, sql in self.columns.items())
        query = f"SELECT {columns} FROM {joins} WHERE {' AND '.join(conditions) or 'true'}"
        if rng.random() < 0.3:
            conn.execute(f"CREATE VIEW {name}.under AS {query}")
            query = f"SELECT * FROM {name}.under"
        conn.execute(f"CREATE VIEW {name}.sales AS {query}")
        self.description = f"{query}\n{self.columns}\n{joins}\n{self.options}"

    def new_table(self, rows, unique=False):
        rng, table = self.rng, f"{self.name}.table{len(self.tables)}"
        columns = COLUMNS.format(ref=rng.choice(["integer", "bigint"]), name=rng.choice(["text", "varchar(9)"]))
        if rng.random() < 0.2:
            self.conn.execute(
                f"""CREATE TABLE {table} ({columns}) PARTITION BY HASH (id);
                    CREATE TABLE {table}a PARTITION OF {table} FOR VALUES WITH (MODULUS 2, REMAINDER 0);
                    CREATE TABLE {table}b PARTITION OF {table} FOR VALUES WITH (MODULUS 2, REMAINDER 1)"""
            )
        else:
            self.conn.execute(f"CREATE TABLE {table} ({columns})")
        if unique:
            self.conn.execute(f"ALTER TABLE {table} ADD PRIMARY KEY (id)")
            self.unique.add(table)
        for columns in rng.sample(["id", "ref", "other", "name", "ref, kind"], rng.randint(0, 4)):
            self.conn.execute(f"CREATE INDEX ON {table} ({columns})")
        self.tables.append(table)
        self.insert(table, rows)
        self.conn.execute(f"ANALYZE {table}")
        return table

    def join(self, alias):
        rng, parent = self.rng, self.rng.choice([*self.aliases, "w"])
        kind = rng.choice(["to one", "to one", "left", "left", "to many", "many to many", "two columns"])
        if self.is_shop:
            parent = "y" if alias == "z" else "w"
            kind = rng.choice(["to one", "to one", "many to many", "two columns" if alias == "x" else "left"])
        column = "ref" if alias == "x" else rng.choice(["ref", "other", "other"])
        if kind in ("to one", "left"):
            is_again = self.unique and rng.random() < 0.3
            table = rng.choice(sorted(self.unique)) if is_again else self.new_table(rows=80, unique=True)
            further = rng.choice(
                ["", "", f" AND {alias}.ok", f" AND {alias}.kind <> {parent if self.is_shop else self.any()}.kind"]
            )
            if kind == "left" and rng.random() < 0.2:
                table = f"(SELECT id, ref, other, kind, coalesce(name, 'a') AS name, tags, day, price, ok FROM {table})"
            return f" {'LEFT ' * (kind == 'left')}JOIN {table} {alias} ON {alias}.id = {parent}.{column}{further}"
        table = self.new_table(rows=180 if len(self.tables) == 1 and not self.is_shop else 40)
        on = {
            "to many": f"{alias}.ref = {parent}.id",
            "many to many": f"{parent}.{column} = {alias}.other + 0",
            "two columns": f"{alias}.ref = {parent}.ref AND {alias}.ok = {parent}.ok",
        }
        return f" JOIN {table} {alias} ON {on[kind]}"

    def any(self):
        return self.rng.choice(self.aliases)

    def roles(self, segments, values):
        """In a shop, one table says which basket a line is in, and another what item it is."""
        rng, is_shop = self.rng, self.is_shop
        head, product = (self.aliases[:2][-1], self.aliases[-1]) if is_shop else (self.any(), self.any())

        def near():
            return rng.choice([head, "w"]) if is_shop else self.any()

        keys = [[f"{head}.id"], ["w.ref"], [f"{head}.other"], [f"{head}.other", f"{head}.ok"]]
        keys += [] if is_shop else [[f"{head}.ref", f"{near()}.ok"], [f"{head}.id + {near()}.kind"]]
        items = [f"{product}.name", f"{product}.name", f"{product}.kind", f"coalesce({product}.name, 'none')"]
        items += [
            f"CASE WHEN {product}.ok THEN {product}.name ELSE {self.aliases[min(2, len(self.aliases) - 1)]}.name END"
        ]
        self.columns = {f"key{place}": key for place, key in enumerate(rng.choice(keys))}
        options = {"basket": list(self.columns), "item": "item"}
        self.columns |= {"item": rng.choice(items), "day": f"{near()}.day", "kind": f"{near()}.kind"}
        self.columns |= {"store": rng.choice([f"{near()}.ok", f"{near()}.kind % 3"]), "note": "w.note"}
        self.columns |= {"price": "w.price" if is_shop else f"{near()}.price * w.kind"}
        if rng.random() < 0.2:
            options, self.columns["item"] = {"items": "item"}, f"{'w' if is_shop else product}.tags"
        options |= {"window": "1 month", "time": "day"} if rng.random() < 0.4 else {}
        options |= {"where": "kind <> 1", "max_basket_size": 4} if rng.random() < 0.3 else {}
        options |= {"exclude": "b"} if rng.random() < 0.3 and "kind" not in self.columns["item"] else {}
        return options | ({"segment": "store"} if segments else {}) | ({"value": "price"} if values else {})

    def value(self, column):
        rng = self.rng
        if column != "id" and rng.random() < 0.05:
            return None
        name = rng.choices(self.names, [1 / (1 + rank) for rank in range(len(self.names))], k=4)
        return {
            "kind": rng.randrange(6),
            "name": name[0],
            "tags": name[: rng.randint(0, 4)],
            "day": self.today + timedelta(rng.randint(-36, 3)),
            "price": f"{rng.randint(-200, 99999)}e{rng.choice([-2, -2, -7, 9])}",
            "ok": rng.random() < 0.8,
            "note": name[1],
        }.get(column, rng.randrange(KEYS))

    def insert(self, table, rows, **fixed):
        columns = ["id", "ref", "other", "kind", "name", "tags", "day", "price", "ok"]
        statement = f"INSERT INTO {table} VALUES ({', '.join(['%s'] * len(columns))}) ON CONFLICT DO NOTHING"
        values = [[fixed.get(column, self.value(column)) for column in columns] for _ in range(rows)]
        self.conn.cursor().executemany(statement, values)

    def change(self, table):
        rng, execute = self.rng, self.conn.execute
        chosen = f"id = {self.value('id')}"
        column = rng.choice(["ref", "other", "kind", "name", "name", "tags", "day", "price", "price", "ok", "note"])
        action = rng.choices(["insert", "update", "delete", "trend", "thin", "truncate"], [4, 8, 3, 1, 0.3, 0.1])[0]
        if action == "insert":
            self.insert(table, rng.randint(1, 5))
        elif action == "update":
            execute(f"UPDATE {table} SET {column} = %s WHERE {chosen}", [self.value(column)])
        elif action == "delete":
            execute(f"DELETE FROM {table} WHERE {chosen}")
        elif action == "trend":
            self.names.append(new := f"new{len(self.names)}")
            execute(f"UPDATE {table} SET name = %s, tags = %s WHERE id %% 9 = %s", [new, [new, "a"], rng.randrange(9)])
        elif action == "thin":
            execute(f"DELETE FROM {table} WHERE id % 3 = 0")
        else:
            self.truncate(table)

    def truncate(self, table=None):
        self.conn.execute(f"TRUNCATE {table or self.tables[0]}")
        self.insert(table or self.tables[0], 80)

    def step(self):
        """Change no table, one, some or all of them, and let time pass."""
        with self.conn.transaction():
            for table in self.rng.sample(self.tables, self.rng.choice([0, 1, 1, *range(1, len(self.tables) + 1)])):
                for _ in range(self.rng.randint(1, 2)):
                    self.change(table)
        self.today += timedelta(self.rng.choice([0, 0, 1, 3, -1]))

    def recount(self):
        options = self.options
        keys = options.get("basket") or ["number"]
        tests = [f"{column} IS NOT NULL" for column in [*keys, *filter(None, map(options.get, ["items", "segment"]))]]
        tests += [options["where"]] if "where" in options else []
        tests += [f"day BETWEEN date '{self.today}' - interval '1 month' AND '{self.today}'"] * ("window" in options)
        item, each = ("one", "LEFT JOIN unnest(item) one ON true") if "items" in options else ("item", "")
        lines = self.conn.execute(
            f"""SELECT {options.get("segment", "NULL")}::text, ROW({", ".join(keys)})::text, {item}::text, price
                FROM (SELECT *, row_number() OVER () AS number FROM {options["table"]}) sales {each}
                WHERE {" AND ".join(tests)}"""
        )
        return recount(lines, options.get("exclude"), options.get("max_basket_size"))
