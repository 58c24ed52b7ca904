"""What `sanitize` costs in innocent itemsets, beside a baseline; how long it and `publish` take; a supplier's release.

The baseline brings each sensitive itemset in turn down to its count in our copy. It removes the itemset's most frequent
item from the shortest baskets that hold it. PyFIM mines both results.
"""

from __future__ import annotations

import random
import statistics
from collections import Counter
from functools import partial
from pathlib import Path
from typing import Any

import click
import fim

from benchmarks import quest
from benchmarks.harness import Bench, bench, heading, row, seconds, times
from benchmarks.real import load_journey
from benchmarks.tables import load_lines

Itemset = frozenset[str]

SOURCE: dict[str, Any] = {"basket": "basket", "item": "item"}
RULE_COUNTS = (5, 20, 100)
FILES = {"retail.dat.gz": "0.1%", "groceries.csv": "0.1%", "mushroom.dat.gz": "20%", "chess.dat.gz": "70%"}
CONFIDENCE = "90%"


def baskets_of(b: Bench, table: str) -> list[set[str]]:
    query = f"SELECT array_remove(array_agg(item::text), NULL) FROM {table} GROUP BY basket ORDER BY basket"
    return [set(items) for (items,) in b.conn.execute(query)]


def frequent(baskets: list[set[str]], line: int) -> set[Itemset]:
    # PyFIM leaves out what is in every basket, which an empty one prevents.
    return {frozenset(items) for items, _ in fim.eclat([*baskets, set()], supp=-line)}


def baseline(baskets: list[set[str]], targets: dict[Itemset, int]) -> list[set[str]]:
    baskets = [set(basket) for basket in baskets]
    counts = Counter(item for basket in baskets for item in basket)
    for itemset, target in targets.items():
        victim = max(sorted(itemset), key=counts.__getitem__)
        holders = sorted((basket for basket in baskets if itemset <= basket), key=len)
        for basket in holders[: max(0, len(holders) - target)]:
            basket.remove(victim)
            counts[victim] -= 1
    return baskets


def hide_random_rules(b: Bench, model: str, audience: str, count: int, seed: int) -> list[Itemset]:
    query = "SELECT antecedent, consequent FROM darm.rules WHERE model = %s"
    rules = random.Random(seed).sample(sorted(b.conn.execute(query, [model])), count)
    for antecedent, consequent in rules:
        b.client.hide(model, audience, if_item=antecedent, then_item=consequent)
    return [frozenset(antecedent + consequent) for antecedent, consequent in rules]


def beside_the_baseline(b: Bench, model: str, seed: int) -> None:
    source = baskets_of(b, model)
    for count in RULE_COUNTS:
        audience = f"{model}_{count}"
        sensitive = hide_random_rules(b, model, audience, count, seed + count)
        report = b.client.sanitize(model, audience, into=audience)
        innocent = {s for s in frequent(source, report.min_count) if not any(map(s.issuperset, sensitive))}
        copy = baskets_of(b, audience)
        left = {itemset: sum(itemset <= basket for basket in copy) for itemset in sensitive}
        other = baseline(source, left)
        ours, theirs = (len(innocent - frequent(one, report.min_count)) for one in (copy, other))
        assert max(left.values()) <= report.ceiling
        assert (ours, len(copy)) == (report.lost_itemsets, len(source))
        removed = sum(map(len, source)) - sum(map(len, other))
        ratios = f"{ours / max(theirs, 1):.2f}", f"{report.removed_items / removed:.2f}"
        row(model, count, f"{ours:,}", f"{theirs:,}", *ratios)


def time_both(b: Bench, model: str, seed: int) -> None:
    hide_random_rules(b, model, "rules", 20, seed)
    confident = b.client.hide(model, "confident", confidence=CONFIDENCE).matches
    build = seconds(partial(b.client.rebuild, model))
    query = "SELECT baskets, frequent FROM darm.status WHERE model = %s"
    ((baskets, itemsets),) = b.conn.execute(query, [model])
    for audience, policy in {"rules": "20 at random", "confident": f"{confident:,} at {CONFIDENCE}"}.items():
        name = f"{model}_{audience}"
        publishing = seconds(partial(b.client.publish, model, audience, schema=name))
        sanitizing = seconds(partial(b.client.sanitize, model, audience, into=name))
        cells = (f"{taken:.2f} s, {times(taken / build)}" for taken in (publishing, sanitizing))
        row(model, f"{baskets:,}", f"{itemsets:,}", policy, *cells)


def supplier(b: Bench) -> None:
    """Manufacturer 544 gets the rules about its products, without the private label. Whole commands are timed."""
    load_journey(b.conn)
    b.conn.execute("CREATE ROLE supplier")
    b.settle()
    create = "create shop --table lines --basket order_id --item product_id --min-count 30 --min-confidence 10%"
    labels = "--labels products --label-key id --label type"
    hide = ("hide", "shop", "m544", "--items-from", "SELECT id FROM products WHERE brand = 'Private'")
    involving = "SELECT id FROM products WHERE manufacturer = 544"
    publish = ("publish", "shop", "m544", "--schema", "for_544", "--grant", "supplier", "--involving", involving)
    rounds = []
    for _ in range(3):
        if rounds:
            b.client.drop("shop")
        rounds.append([b.darm(*command).seconds for command in (f"{create} {labels}".split(), hide, publish)])
    built, hidden, published = map(statistics.median, zip(*rounds, strict=True))
    ((everyone, theirs, private),) = b.conn.execute(
        """SELECT (SELECT count(*) FROM darm.rules WHERE model = 'shop'), (SELECT count(*) FROM for_544.rules),
                  (SELECT count(*) FROM for_544.frequent_itemsets, products
                   WHERE brand = 'Private' AND id::text = ANY (items))"""
    )
    assert not private
    heading("A supplier's release", "Rules", "Released", "create", "hide", "publish", "All three / create")
    cells = (f"{taken:.2f} s" for taken in (built, hidden, published))
    row(f"{everyone:,}", theirs, *cells, times((built + hidden + published) / built))


@click.command(help=__doc__)
@click.argument("parts", nargs=-1, type=click.Choice(["supplier", "cost", "time"]))
@click.option("--data", type=click.Path(exists=True, file_okay=False, path_type=Path), help="Holds the public data.")
@click.option("--baskets", default=1_000_000, show_default=True, help="How many to generate; 0 for none.")
@click.option("--seed", default=0)
def main(parts: tuple[str, ...], data: Path | None, baskets: int, seed: int) -> None:
    parts = parts or ("supplier", "cost", "time")
    with bench() as b:
        if "supplier" in parts:
            supplier(b)
        supports = {}
        if baskets and "time" in parts:
            load_lines(b.conn, "generated", quest.generate(baskets))
            supports["generated"] = "0.1%"
        for file, support in FILES.items() if data and parts != ("supplier",) else ():
            supports[name := file.partition(".")[0]] = support
            b.client.load([str(data / file)], table=name)
        for model, support in supports.items():
            b.client.create(model, table=model, min_support=support, **SOURCE)
        if data and "cost" in parts:
            heading(
                *("What sanitize costs", "Data", "Sensitive rules", "Innocent itemsets lost", "By the baseline"),
                *("Ratio", "Items removed, × baseline"),
            )
            for model in ("retail", "groceries"):
                beside_the_baseline(b, model, seed)
        if "time" in parts:
            heading("Time, and × a rebuild", "Data", "Baskets", "Itemsets", "Sensitive rules", "publish", "sanitize")
            for model in supports:
                time_both(b, model, seed)


if __name__ == "__main__":
    main()
