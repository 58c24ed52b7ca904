"""What results cost to query and to store, on real data. The rival is a plain table of the finished rules."""

from __future__ import annotations

import statistics
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import click

from benchmarks.baskets import read_fimi
from benchmarks.harness import Bench, bench, heading, row, seconds, times
from benchmarks.real import load_journey
from benchmarks.tables import load_lines
from darm_pg.results import RESULT_TABLES

_ROUNDS = 5
_COLUMNS = "antecedent, consequent, count, support, confidence, lift"
_TOP = "ORDER BY lift DESC LIMIT 20"
_TYPES = """
    CREATE TABLE baskets AS
    SELECT DISTINCT dense_rank() OVER (ORDER BY placed_at, o.id)::integer AS basket, type AS item
    FROM orders o JOIN lines ON order_id = o.id JOIN products p ON p.id = product_id WHERE type IS NOT NULL ORDER BY 1;
    CREATE INDEX ON baskets (basket);
    DROP TABLE orders, lines, products"""


class Shop(NamedTuple):
    name: str
    small_count: int
    large_count: int
    """The minimum counts that give about 2,000 frequent itemsets, and over a million rules."""


def race(*contenders: Callable[[], Sequence[float]], rounds: int = _ROUNDS, same: bool = True) -> list[float]:
    """Median milliseconds. The contenders take turns; each returns its rules' lifts, which must agree if `same`."""
    timings: list[list[float]] = [[] for _ in contenders]
    for _ in range(1 + rounds):
        answers = set()
        for contender, taken in zip(contenders, timings, strict=True):
            start = time.perf_counter()
            answers.add(tuple(contender()))
            taken.append(time.perf_counter() - start)
        if same and len(answers) > 1:
            raise RuntimeError(f"The answers differ: {answers}")
    return [statistics.median(taken[1:]) * 1000 for taken in timings]


def lifts(b: Bench, source: str, *parameters: object) -> Callable[[], list[float]]:
    return lambda: [rule[-1] for rule in b.conn.execute(f"SELECT {_COLUMNS} FROM {source}", parameters)]


def listed(b: Bench, model: str, **options: Any) -> Callable[[], list[float]]:
    return lambda: [rule.lift for rule in b.client.rules(model, **options)]


def finish_rules(b: Bench) -> int:
    """Copy the large model's rules to `plain`, and with their verdicts to `judged`. Return how many there are."""
    rules = b.conn.execute(f"CREATE TABLE plain AS SELECT {_COLUMNS} FROM darm.rules WHERE model = 'large'").rowcount
    # Judging every rule would take minutes. Those below the answer are marked redundant, which spares the rival work.
    b.conn.execute(
        f"""CREATE TABLE judged AS
            SELECT {_COLUMNS}, 0::float8 AS p_adjusted, true AS redundant FROM plain WHERE lift < %(bar)s
            UNION ALL
            SELECT {_COLUMNS}, p_adjusted, redundant FROM darm.rules WHERE model = 'large' AND lift >= %(bar)s""",
        {"bar": listed(b, "large", significant=True, non_redundant=True, limit=20)()[-1]},
    )
    b.conn.execute("VACUUM ANALYZE plain, judged")
    b.settle()
    return rules


def top_rules(b: Bench) -> None:
    heading(f"The top 20 by lift of {finish_rules(b):,} rules", "Query", "Ours", "Plain table", "Ratio")
    plain = lifts(b, f"plain {_TOP}")
    for name, ours, rival in (
        ("`darm.rules`", lifts(b, f"darm.rules WHERE model = 'large' {_TOP}"), plain),
        ("`darm.find_rules(top => 20)`", lifts(b, f"darm.find_rules('large', top => 20) {_TOP}"), plain),
        ("`rules(limit=20)`", listed(b, "large", limit=20), plain),
        (
            "The same, significant and non-redundant",
            listed(b, "large", limit=20, significant=True, non_redundant=True),
            lifts(b, f"judged WHERE p_adjusted <= 0.05 AND NOT redundant {_TOP}"),
        ),
    ):
        taken = race(ours, rival)
        row(name, *(f"{ms:,.0f} ms" for ms in taken), times(taken[0] / taken[1]))


def one_item(b: Bench) -> None:
    heading("One item's top ten rules", "Item", "Its rules: small; large", "Interface", "Small", "Large", "Ratio")
    b.conn.execute(
        """CREATE TABLE tally AS
           SELECT model, unnest(antecedent || consequent) AS item, count(*) FROM (
               SELECT 'large' AS model, antecedent, consequent FROM plain
               UNION ALL SELECT model, antecedent, consequent FROM darm.rules WHERE model = 'small'
           ) rules GROUP BY 1, 2"""
    )
    nearest = "SELECT item, count FROM tally WHERE model = %s ORDER BY abs(ln(count / %s::float8)), item LIMIT 1"
    source = "darm.rules_with(%s, %s::text) ORDER BY lift DESC LIMIT 10"
    cases = {
        f"One with about {wanted} rules in each": {
            model: b.conn.execute(nearest, [model, wanted]).fetchall()[0] for model in ("small", "large")
        }
        for wanted in (10, 400)
    }
    small_item = cases["One with about 10 rules in each"]["small"]
    same = b.conn.execute("SELECT item, count FROM tally WHERE model = 'large' AND item = %s", small_item[:1])
    cases["The same in both"] = {"small": small_item, "large": same.fetchall()[0]}
    for case, chosen in cases.items():
        for interface, contenders in (
            ("`darm.rules_with`", [lifts(b, source, model, item) for model, (item, _) in chosen.items()]),
            ("`rules(item=…)`", [listed(b, model, item=item, limit=10) for model, (item, _) in chosen.items()]),
        ):
            small, large = race(*contenders, rounds=11, same=False)
            sizes = "; ".join(f"{count:,}" for _, count in chosen.values())
            row(case, sizes, interface, f"{small:.1f} ms", f"{large:.1f} ms", times(large / small))


def stored_bytes(b: Bench) -> int:
    query = "SELECT sum(pg_total_relation_size('darm.' || name))::bigint FROM unnest(%s::text[]) name"
    return int(b.conn.execute(query, [list(RESULT_TABLES)]).fetchall()[0][0])


def storage(b: Bench, built: float) -> None:
    """Ten runs fill the history. Each deletes the oldest baskets, as many as a day of a year has."""
    heading("Storage of the large model", "When", "Frequent itemsets", "Bytes for each", "Seconds")

    def report(when: str, taken: float) -> None:
        (frequent,) = b.conn.execute("SELECT frequent FROM darm.status WHERE model = 'large'").fetchall()[0]
        row(when, f"{frequent:,}", f"{stored_bytes(b) / frequent:.0f}", f"{taken:.2f}")

    report("After `create`", built)
    b.client.drop("small")
    (day,) = b.conn.execute("SELECT max(basket) / 365 FROM baskets").fetchall()[0]
    taken = []
    for days in range(1, 11):
        b.conn.execute("DELETE FROM baskets WHERE basket <= %s", [days * day])
        taken.append(seconds(lambda: b.client.run("large")))
        b.conn.execute("VACUUM")
    report("After ten runs of a day's deletions, vacuumed between; mean run", statistics.mean(taken))


def measure(b: Bench, shop: Shop, parts: Sequence[str]) -> None:
    print(f"\n## {shop.name}, at counts {shop.small_count} and {shop.large_count}")
    source: dict[str, Any] = {"table": "baskets", "basket": "basket", "item": "item", "max_itemsets": 4_000_000}
    b.client.create("small", **source, min_count=shop.small_count)
    built = seconds(lambda: b.client.create("large", **source, min_count=shop.large_count))
    if "queries" in parts:
        top_rules(b)
        one_item(b)
    if "storage" in parts:
        storage(b, built)
    b.discard("baskets", "plain", "judged", "tally")
    b.conn.execute("VACUUM FULL")


@click.command(help=__doc__)
@click.option(
    "--data", type=click.Path(exists=True, path_type=Path), help="Also measure retail and mushroom from here."
)
@click.option("--only", type=click.Choice(["queries", "storage"]), help="Default: both.")
@click.option("--journey/--no-journey", default=True, help="Whether to measure Complete Journey.")
def main(data: Path | None, only: str | None, journey: bool) -> None:
    parts = [only] if only else ["queries", "storage"]
    with bench() as b:
        if journey:
            load_journey(b.conn)
            b.conn.execute(_TYPES)
            measure(b, Shop("Complete Journey's product types", 620, 28), parts)
        if data:
            load_lines(b.conn, "baskets", read_fimi(data / "retail.dat.gz"))
            measure(b, Shop("retail", 220, 7), parts)
            # Its four million rules would take minutes to copy to a plain table.
            if "storage" in parts:
                load_lines(b.conn, "baskets", read_fimi(data / "mushroom.dat.gz"))
                measure(b, Shop("mushroom", 2500, 813), ["storage"])


if __name__ == "__main__":
    main()
