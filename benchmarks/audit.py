"""Attacks releases with linear programs, and times `publish`. With --beside, another checkout gets the same work.

The attack shares no code with the product. It reads the released table, and for each hidden pair tries the eight
other items that come first in five orders, and then random swaps from the best of those.
"""

from __future__ import annotations

import csv
import gzip
import json
import math
import os
import random
import statistics
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import click
import numpy as np
import psycopg
from psycopg.conninfo import make_conninfo
from scipy.optimize import linprog
from scipy.sparse import csr_array

from benchmarks.harness import heading, row, timed_process, times
from benchmarks.real import journey_table
from darm_pg.demo.server import PrivateServer

Counts = dict[frozenset[str], int]

DENSE = {"demographics": "5%", "mushroom": "20%"}
SPARSE = {"retail": "0.1%", "groceries": "0.1%", "T10I4D100K": "0.1%"}
# Calls a checkout's client for each line of JSON, and answers with the seconds taken and the result's numbers.
_SERVANT = """
import json, sys, time, darm_pg
darm = darm_pg.connect()
for line in sys.stdin:
    method, arguments, options = json.loads(line)
    start = time.perf_counter()
    result = getattr(darm, method)(*arguments, **options)
    numbers = {name: value for name, value in getattr(result, "__dict__", {}).items() if isinstance(value, int)}
    print(json.dumps(numbers | {"seconds": time.perf_counter() - start}), flush=True)
"""


class Checkout:
    """A warm client of one checkout, with a database of its own."""

    def __init__(self, folder: Path, dsn: str) -> None:
        self.conn = psycopg.connect(dsn, autocommit=True)
        self.environment = {"DARM_DSN": dsn, "PYTHONPATH": str(folder.resolve())}
        pipes: dict[str, Any] = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        self.process = subprocess.Popen(
            [sys.executable, "-P", "-c", _SERVANT], env=os.environ | self.environment, **pipes
        )

    def call(self, method: str, *arguments: str, **options: Any) -> dict[str, float]:
        print(json.dumps([method, arguments, options]), file=self.process.stdin, flush=True)
        return json.loads(self.process.stdout.readline())

    def create(self, model: str, baskets: list[list[str]], support: str) -> None:
        self.conn.execute(f'CREATE TABLE "{model}" (items text[])')
        with self.conn.cursor().copy(f'COPY "{model}" FROM STDIN') as copy:
            for basket in baskets:
                copy.write_row([basket])
        self.call("create", model.lower(), table=f'"{model}"', items="items", min_support=support)

    def sample(self, query: str, model: str, count: int) -> list[list[str]]:
        found = sorted(sorted(items) for (items,) in self.conn.execute(query, [model.lower()]))
        return random.Random(0).sample(found, min(count, len(found)))

    def published(self, model: str, secrets: list[list[str]]) -> dict[str, float]:
        """Publish to a new audience, in the schema `shared`."""
        self.conn.execute("DROP SCHEMA IF EXISTS shared CASCADE; DELETE FROM darm.release; DELETE FROM darm.policy")
        for secret in secrets:
            self.call("hide", model.lower(), "them", item=secret)
        return self.call("publish", model.lower(), "them", schema="shared")


_PAIRS = "SELECT items FROM darm.frequent_itemsets WHERE model = %s AND size = 2"
_RULES = "SELECT antecedent || consequent FROM darm.rules WHERE model = %s"


def baskets_of(name: str, data: Path) -> list[list[str]]:
    if name == "demographics":
        households = journey_table(name).drop("household_id").iter_rows(named=True)
        return [[f"{column}={value}" for column, value in one.items() if value is not None] for one in households]
    if name == "groceries":
        with open(data / "groceries.csv") as file:
            return list(csv.reader(file))
    with gzip.open(data / f"{name}.dat.gz", "rt") as file:
        return [line.split() for line in file]


def least_count(counts: Counts, secret: list[str], others: list[str]) -> int:
    """The secret's lowest count in any baskets over these items that give the released counts."""
    known = [(0, frozenset[str]())]
    for bit, item in enumerate(secret + others):
        known += [(bits | 1 << bit, itemset | {item}) for bits, itemset in known if itemset | {item} in counts]
    kinds, wanted = np.arange(1 << len(secret + others)), (1 << len(secret)) - 1
    holds = csr_array(np.array([kinds & bits == bits for bits, _ in known], float))
    totals = [counts[itemset] for _, itemset in known]
    return math.ceil(linprog(kinds & wanted == wanted, A_eq=holds, b_eq=totals, options={"presolve": False}).fun - 1e-6)


def attack(counts: Counts, secret: list[str], swaps: int) -> int:
    def count(*items: str) -> int:
        return counts.get(frozenset(items), 0)

    def shared(other: str) -> int:
        return sum(count(item, other) for item in secret)

    def correlation(other: str) -> float:
        n, y = count(), count(other)
        terms = ((count(item), count(item, other)) for item in secret)
        return sum(abs(n * z - x * y) / math.sqrt(x * y * (n - x) * (n - y) or 1) for x, z in terms if z)

    items = sorted({item for itemset in counts if len(itemset) == 1 for item in itemset}.difference(secret))
    scores = (shared, count, correlation, lambda c: shared(c) / count(c), lambda c: shared(c) - count(c))
    orders = [sorted(items, key=score, reverse=True) for score in scores]
    best, chosen = max((least_count(counts, secret, order[:8]), order[:8]) for order in orders)
    chance = random.Random(0)
    for _ in range(swaps):
        fresh = chance.sample([item for item in orders[0][:25] if item not in chosen], chance.randint(1, 3))
        others = chance.sample(chosen, 8 - len(fresh)) + fresh
        if (proved := least_count(counts, secret, others)) >= best:
            best, chosen = proved, others
    return best


def attacked(checkout: Checkout, model: str, pairs: int, swaps: int) -> Iterator[object]:
    reports, proved = [], 0
    for secret in checkout.sample(_PAIRS, model, pairs):
        reports.append(report := checkout.published(model, [secret]))
        released = checkout.conn.execute("SELECT items, count FROM shared.frequent_itemsets")
        counts = {frozenset(items): count for items, count in released} | {frozenset(): int(report["baskets"])}
        proved += attack(counts, secret, swaps) >= report["min_count"]
    lost = sum(report["lost_itemsets"] for report in reports)
    seconds = [report["seconds"] for report in reports]
    yield from (len(reports), proved, f"{lost / (lost + sum(report['itemsets'] for report in reports)):.1%}")
    yield from (f"{statistics.median(seconds):.3f} s", f"{max(seconds):.2f} s")


def timed(checkouts: list[Checkout], model: str, query: str, count: int) -> list[float]:
    secrets = checkouts[0].sample(query, model, count)
    rounds = [[checkout.published(model, secrets)["seconds"] for checkout in checkouts] for _ in range(5)]
    return [statistics.median(seconds) for seconds in zip(*rounds, strict=True)]


def timed_command(checkouts: list[Checkout], model: str) -> list[float]:
    """The last release again, as a whole process."""
    command = [sys.executable, "-P", "-m", "darm_pg", "publish", model.lower(), "them"]
    rounds = [[timed_process(command, **checkout.environment).seconds for checkout in checkouts] for _ in range(3)]
    return [statistics.median(seconds) for seconds in zip(*rounds, strict=True)]


def time_row(model: str, what: str, seconds: list[float]) -> None:
    row(model, what, *(f"{taken:.3f} s" for taken in seconds), *(times(seconds[0] / other) for other in seconds[1:]))


@click.command(help=__doc__)
@click.option("--data", required=True, type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("--beside", type=click.Path(exists=True, file_okay=False, path_type=Path), help="Another checkout.")
@click.option("--pairs", default=30, show_default=True, help="How many to hide, one at a time, in each dense set.")
@click.option("--swaps", default=20, show_default=True, help="Further choices of items for each pair.")
@click.option("--only", multiple=True, type=click.Choice([*DENSE, *SPARSE]))
def main(data: Path, beside: Path | None, pairs: int, swaps: int, only: tuple[str, ...]) -> None:
    folders = {"this": Path(__file__).parents[1]} | ({"other": beside} if beside else {})
    dense, sparse = ([name for name in names if not only or name in only] for names in (DENSE, SPARSE))
    with PrivateServer({"fsync": "off"}) as server, psycopg.connect(server.dsn, autocommit=True) as admin:
        checkouts = {}
        for name, folder in folders.items():
            admin.execute(f"CREATE DATABASE {name}")
            checkouts[name] = checkout = Checkout(folder, make_conninfo(server.dsn, dbname=name))
            for model in dense + sparse:
                checkout.create(model, baskets_of(model, data), (DENSE | SPARSE)[model])
            checkout.published(model, checkout.sample(_PAIRS, model, 1))  # This loads the kernels and the solver.
        heading(
            "The attack", "Data", "Checkout", "Pairs", "Proved frequent", "Innocent itemsets lost", "Median", "Most"
        )
        for model in dense:
            for name, checkout in checkouts.items():
                row(model, name, *attacked(checkout, model, pairs, swaps))
        heading("publish on sparse data", "Data", "Secrets", *checkouts, *["this / other"] * bool(beside))
        for model in sparse:
            for what, query, count in (("pair", _PAIRS, 1), ("pairs", _PAIRS, 20), ("rules", _RULES, 20)):
                time_row(model, f"{count} {what}", timed(list(checkouts.values()), model, query, count))
            time_row(model, "20 rules, as a command", timed_command(list(checkouts.values()), model))
        for checkout in checkouts.values():
            checkout.process.communicate()


if __name__ == "__main__":
    main()
