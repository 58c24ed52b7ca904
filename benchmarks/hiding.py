"""What `sanitize` costs in innocent itemsets, beside a baseline; and how long it and `publish` take.

The baseline has the same margin. For each sensitive itemset in turn, it removes the itemset's most frequent item
from the shortest baskets that hold it. PyFIM mines both results.
"""

from __future__ import annotations

import argparse
import random
from collections import Counter
from functools import partial
from pathlib import Path
from typing import Any

import fim

import darm_pg
from benchmarks import quest
from benchmarks.harness import heading, row, seconds, times
from benchmarks.tables import load_lines
from darm_pg.client import Client
from darm_pg.demo.server import PrivateServer

Itemset = frozenset[str]

SOURCE: dict[str, Any] = {"basket": "basket", "item": "item"}
RULE_COUNTS = (5, 20, 100)
# The most innocent itemsets that `sanitize` may lose, as a multiple of the baseline's.
TARGETS = {"retail.dat.gz": 0.1, "groceries.csv": 0.6}
TIMED = {"mushroom.dat.gz": "20%", "chess.dat.gz": "70%"}
CONFIDENCE = "90%"


def baskets_of(darm: Client, table: str) -> list[set[str]]:
    query = f"SELECT array_remove(array_agg(item::text), NULL) FROM {table} GROUP BY basket ORDER BY basket"
    return [set(items) for (items,) in darm._database.connection.execute(query)]


def frequent(baskets: list[set[str]], line: int) -> set[Itemset]:
    # PyFIM leaves out what is in every basket, which an empty one prevents.
    return {frozenset(items) for items, _ in fim.eclat([*baskets, set()], supp=-line)}


def baseline(baskets: list[set[str]], sensitive: list[Itemset], ceiling: int) -> list[set[str]]:
    baskets = [set(basket) for basket in baskets]
    counts = Counter(item for basket in baskets for item in basket)
    for itemset in sensitive:
        victim = max(sorted(itemset), key=counts.__getitem__)
        holders = sorted((basket for basket in baskets if itemset <= basket), key=len)
        for basket in holders[: max(0, len(holders) - ceiling)]:
            basket.remove(victim)
            counts[victim] -= 1
    return baskets


def hide_random_rules(darm: Client, model: str, audience: str, count: int, seed: int) -> list[Itemset]:
    query = "SELECT antecedent, consequent FROM darm.rules WHERE model = %s"
    rules = random.Random(seed).sample(sorted(darm._database.connection.execute(query, [model])), count)
    for antecedent, consequent in rules:
        darm.hide(model, audience, if_item=antecedent, then_item=consequent)
    return [frozenset(antecedent + consequent) for antecedent, consequent in rules]


def compare(darm: Client, model: str, target: float, seed: int) -> bool:
    source, met = baskets_of(darm, model), True
    for count in RULE_COUNTS:
        audience = f"{model}_{count}"
        sensitive = hide_random_rules(darm, model, audience, count, seed + count)
        report = darm.sanitize(model, audience, into=audience)
        innocent = {s for s in frequent(source, report.min_count) if not any(map(s.issuperset, sensitive))}
        copies = baskets_of(darm, audience), baseline(source, sensitive, report.ceiling)
        failures = [sum(sum(s <= basket for basket in copy) > report.ceiling for s in sensitive) for copy in copies]
        ours, theirs = (len(innocent - frequent(copy, report.min_count)) for copy in copies)
        assert (failures, ours, len(copies[0])) == ([0, 0], report.lost_itemsets, len(source))
        removed = sum(map(len, source)) - sum(map(len, copies[1]))
        met &= ours <= target * theirs
        ratios = f"{ours / max(theirs, 1):.3f}", target, f"{report.removed_items / removed:.2f}"
        row(model, count, failures[0], f"{ours:,}", f"{theirs:,}", *ratios)
    return met


def time_both(darm: Client, model: str, seed: int) -> None:
    hide_random_rules(darm, model, "rules", 20, seed)
    confident = darm.hide(model, "confident", confidence=CONFIDENCE).matches
    build = seconds(partial(darm.rebuild, model))
    query = "SELECT baskets, frequent FROM darm.status WHERE model = %s"
    ((baskets, itemsets),) = darm._database.connection.execute(query, [model])
    for audience, policy in {"rules": "20 at random", "confident": f"{confident:,} at {CONFIDENCE}"}.items():
        name = f"{model}_{audience}"
        publishing = seconds(partial(darm.publish, model, audience, schema=name))
        sanitizing = seconds(partial(darm.sanitize, model, audience, into=name))
        cells = (f"{taken:.2f} s, {times(taken / build)}" for taken in (publishing, sanitizing))
        row(model, f"{baskets:,}", f"{itemsets:,}", policy, *cells)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help=f"a folder with {', '.join(TARGETS | TIMED)}")
    parser.add_argument("--baskets", type=int, default=1_000_000, help="how many to generate")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    with PrivateServer({"fsync": "off"}) as server, darm_pg.connect(server.dsn) as darm:
        supports = {"generated": "0.1%"}
        load_lines(darm._database.connection, "generated", quest.generate(arguments.baskets))
        for file, support in (dict.fromkeys(TARGETS, "0.1%") | TIMED).items() if arguments.data else ():
            supports[darm_name := file.partition(".")[0]] = support
            darm.load([str(arguments.data / file)], table=darm_name)
        for model, support in supports.items():
            darm.create(model, table=model, min_support=support, **SOURCE)

        met = []
        if arguments.data:
            heading(
                *("What sanitize costs", "Data", "Sensitive rules", "Hiding failures", "Innocent itemsets lost"),
                *("By the baseline", "Ratio", "Target", "Items removed, × baseline"),
            )
            met = [compare(darm, file.partition(".")[0], target, arguments.seed) for file, target in TARGETS.items()]
        else:
            print("Give --data for the comparison with the baseline.")
        heading("Time, and × a rebuild", "Data", "Baskets", "Itemsets", "Sensitive rules", "publish", "sanitize")
        for model in supports:
            time_both(darm, model, arguments.seed)
    if not all(met):
        raise SystemExit("sanitize lost more innocent itemsets than its target allows.")


if __name__ == "__main__":
    main()
