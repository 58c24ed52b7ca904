"""`compare` and `--spread` on Complete Journey: their time beside a build, and how often chance alone alarms."""

from __future__ import annotations

import random
import statistics
from functools import partial
from typing import Any

import click

from benchmarks.harness import Bench, bench, heading, row, seconds, times
from benchmarks.real import load_journey

_VIEW = """CREATE VIEW sales AS SELECT o.id, household, store, placed_at, type, product_id
           FROM lines JOIN orders o ON o.id = order_id JOIN products p ON p.id = product_id"""
MODELS: dict[str, dict[str, Any]] = {
    "products": {"table": "lines", "basket": "order_id", "item": "product_id", "header": "orders", "header_key": "id"}
    | {"min_count": 30, "min_confidence": "10%"},
    "types": {"table": "sales", "basket": "id", "item": "type", "min_support": "0.2%", "min_confidence": "30%"},
    "types_by_store": {"table": "sales", "basket": "id", "item": "type", "segment": "store"}
    | {"min_count": 30, "min_confidence": "30%"},
}
HALVES = {"where": "placed_at < '2017-07-01'", "against": "placed_at >= '2017-07-01'"}
_CHECKED = 10


def check(b: Bench, model: str) -> None:
    """Some rules, counted in plain SQL."""
    item = MODELS[model]["item"]
    table = "sales" if item == "type" else "(SELECT * FROM lines JOIN orders ON id = order_id) sales"
    b.conn.execute(
        f"""DROP TABLE IF EXISTS baskets; CREATE TABLE baskets AS SELECT array_agg({item}::text) AS items, household,
            store::text, placed_at FROM {table} GROUP BY id, household, store, placed_at"""
    )
    query = f"""SELECT count(*) FILTER (WHERE {HALVES["where"]}), count(*) FILTER (WHERE {HALVES["against"]}),
                       count(DISTINCT household) FROM baskets WHERE items @> %s AND store = coalesce(%s, store)"""
    spreads = {(r.segment, *r.antecedent, *r.consequent): r.spread for r in b.client.rules(model, spread="household")}
    for rule in random.Random(0).sample(b.client.compare(model, **HALVES), _CHECKED):
        items = rule.antecedent + rule.consequent
        found = (rule.count, rule.against_count, spreads[rule.segment, *items])
        assert found == b.conn.execute(query, [items, rule.segment]).fetchone()


def time_them(b: Bench, model: str) -> None:
    work = (
        partial(b.client.rebuild, model),
        partial(b.client.compare, model, **HALVES),
        partial(b.client.rules, model, spread="household", sort="spread"),
    )
    build, *others = map(statistics.median, zip(*(map(seconds, work) for _ in range(3)), strict=True))
    row(model, f"{len(b.client.rules(model)):,}", f"{build:.2f} s", *(f"{s:.2f} s, {times(s / build)}" for s in others))


def false_alarms(b: Bench, trials: int) -> None:
    """On the largest store alone, which keeps each trial short."""
    b.conn.execute(
        """CREATE TABLE store AS SELECT id, household, array_agg(type) AS types FROM sales
           WHERE store = (SELECT mode() WITHIN GROUP (ORDER BY store) FROM orders) GROUP BY id, household"""
    )
    b.client.create("store", table="store", items="types", min_count=20, min_confidence="30%")
    rules = len(b.client.rules("store"))
    for column, spread in (("id", None), ("household", None), ("household", "household")):
        halves = (f"hashint8extended({column}, {seed}) & 1 = " for seed in range(trials))
        found = (
            b.client.compare("store", where=f"{h}0", against=f"{h}1", spread=spread, significant=True) for h in halves
        )
        row("basket" if column == "id" else column, spread or "", f"{rules:,}", trials, sum(map(bool, found)))


@click.command(help=__doc__)
@click.argument("parts", nargs=-1, type=click.Choice(["time", "alarms"]))
@click.option("--trials", default=100, show_default=True)
def main(parts: tuple[str, ...], trials: int) -> None:
    with bench() as b:
        load_journey(b.conn)
        b.conn.execute(_VIEW)
        b.settle()
        if "time" in parts or not parts:
            heading("Time, and × a rebuild", "Model", "Rules", "Rebuild", "compare", "rules --spread")
            for model, settings in MODELS.items():
                b.client.create(model, **settings)
                check(b, model)
                time_them(b, model)
        if "alarms" in parts or not parts:
            heading("Random splits", "Split by", "--spread", "Rules", "Trials", "With a difference")
            false_alarms(b, trials)


if __name__ == "__main__":
    main()
