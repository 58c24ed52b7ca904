"""Queries on a live model against a plain table that holds the same rules, finished."""

from __future__ import annotations

import statistics
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click

from benchmarks import quest
from benchmarks.baskets import Baskets, read_fimi
from benchmarks.harness import Bench, bench, heading, row, times
from benchmarks.tables import load_lines

# The minimum counts that give about 100,000 rules and about ten times as many: (at confidence 0, at 50%).
COUNTS = {"retail": ((25, 13), (8, 7)), "T10I4D100K": ((89, 73), (11, 8))}
_GENERATED_COUNTS = ((90, 70), (12, 9))
_ROUNDS = 7

_COLUMNS = "antecedent, consequent, count, support, confidence, lift"
_TOP = f"SELECT {_COLUMNS} FROM darm.rules WHERE model = 'm' ORDER BY lift DESC LIMIT 20"
_PLAIN_TOP = f"SELECT {_COLUMNS} FROM plain ORDER BY lift DESC LIMIT 20"


def race(b: Bench, queries: Sequence[str], calls: Sequence[Any], compared: slice) -> tuple[str, str, str]:
    """Both median times and their ratio. The queries take turns, and must agree in the `compared` columns."""
    timings: list[list[float]] = [[] for _ in queries]
    for parameters in (calls[0], *calls):
        answers = []
        for query, taken in zip(queries, timings, strict=True):
            start = time.perf_counter()
            found = b.conn.execute(query, parameters, prepare=True).fetchall()
            taken.append(time.perf_counter() - start)
            answers.append([values[compared] for values in found])
        if answers[0] != answers[1]:
            raise RuntimeError(f"The answers for {parameters} differ: {answers}")
    ours, plain = (statistics.median(taken[1:]) * 1000 for taken in timings)
    return f"{ours:.1f} ms", f"{plain:.1f} ms", times(ours / plain)


def finish_rules(b: Bench) -> str:
    """Copy the model's rules to the plain table; return how many there are."""
    b.conn.execute("DROP TABLE IF EXISTS plain")
    copied = b.conn.execute(f"CREATE TABLE plain AS SELECT {_COLUMNS} FROM darm.rules WHERE model = 'm'").rowcount
    b.conn.execute("VACUUM ANALYZE")
    b.settle()
    return f"{copied:,}"


def top_rules(b: Bench) -> tuple[str, ...]:
    def timed() -> tuple[str, str, str]:
        return race(b, (_TOP, _PLAIN_TOP), [None] * _ROUNDS, slice(-1, None))

    by_default = timed()
    # The server scans a large plain table with several processes, and the view with one.
    b.conn.execute("SET max_parallel_workers_per_gather = 0; DISCARD PLANS")
    serial = timed()
    b.conn.execute("RESET max_parallel_workers_per_gather; DISCARD PLANS")
    return (*by_default, serial[-1])


def measure(b: Bench, name: str, baskets: Baskets, counts: tuple[int, int]) -> list[list[object]]:
    load_lines(b.conn, "lines", baskets)
    b.client.create("m", table="lines", basket="basket", item="item", min_count=counts[0], min_confidence=0)
    top = [[name, "0%", finish_rules(b), *top_rules(b)]]
    b.client.alter("m", min_count=counts[1], min_confidence="50%")
    top.append([name, "50%", finish_rules(b), *top_rules(b)])
    b.discard("lines", "plain")
    return top


@click.command(help=__doc__)
@click.option("--data", type=click.Path(exists=True, path_type=Path), help="A folder with FIMI's .dat.gz files.")
def main(data: Path | None) -> None:
    inputs = [(name, read_fimi(data / f"{name}.dat.gz"), counts) for name, counts in COUNTS.items() if data]
    top = []
    with bench() as b:
        for name, baskets, counts in inputs or [("generated T10.I4", quest.generate(100_000), _GENERATED_COUNTS)]:
            for pair in counts:
                top += measure(b, name, baskets, pair)
    heading(
        "The top 20 rules by lift: median time",
        *("Data", "Confidence", "Rules", "`darm.rules`", "Plain table", "Ratio", "Ratio without parallel scans"),
    )
    for cells in top:
        row(*cells)


if __name__ == "__main__":
    main()
