"""This checkout beside another, such as the last release: whole processes, in turn, on copies of the same baskets."""

from __future__ import annotations

import statistics
import sys
from collections import defaultdict
from pathlib import Path

import click
import psycopg
from psycopg.conninfo import make_conninfo

from benchmarks.harness import bench, heading, row, timed_process
from benchmarks.quest import Quest
from benchmarks.tables import load_lines

_CREATE = ["create", "m", "--table", "lines", "--basket", "basket", "--item", "item", "--min-support", "0.1%"]


class Side:
    """One checkout, with a database of its own."""

    def __init__(self, checkout: Path, dsn: str) -> None:
        self.conn = psycopg.connect(dsn, autocommit=True)
        self.seconds: dict[str, list[float]] = defaultdict(list)
        self._environment = {"DARM_DSN": dsn, "PYTHONPATH": str(checkout.resolve())}

    def time(self, work: str, *arguments: str) -> None:
        command = [sys.executable, "-P", "-m", "darm_pg", *arguments]
        self.seconds[work].append(timed_process(command, **self._environment).seconds)


@click.command(help=__doc__)
@click.argument("other", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("--baskets", default=1_000_000, show_default=True)
@click.option("--rounds", default=5, show_default=True)
def main(other: Path, baskets: int, rounds: int) -> None:
    quest, step = Quest(), baskets // 100
    with bench() as b:
        first = quest.draw(baskets)
        sides = []
        for name, checkout in {"this": Path(__file__).parents[1], "other": other}.items():
            b.conn.execute(f"CREATE DATABASE {name}")
            sides.append(side := Side(checkout, make_conninfo(b.dsn, dbname=name)))
            load_lines(side.conn, "lines", first)
            side.time("", *_CREATE)  # This installs, and compiles.
        b.settle()
        for _ in range(rounds):
            for side in sides:
                side.time("", "drop", "m")
                side.time("`create`", *_CREATE)
        for turn in range(rounds):
            new, oldest = quest.draw(step), "DELETE FROM lines WHERE basket < %s"
            for side in sides:
                side.conn.execute(oldest, [(2 * turn + 1) * step])
                side.time("`run` after the oldest 1% is deleted", "run")
                side.conn.execute(
                    "DELETE FROM lines WHERE hashint8(basket) & 1023 BETWEEN %s AND %s", [10 * turn, 10 * turn + 9]
                )
                side.time("`run` after 1% is deleted at random", "run")
                side.conn.execute(oldest, [(2 * turn + 2) * step])
                load_lines(side.conn, "lines", new, first=baskets + turn * step, append=True)
                side.time("`run` after the window slides by 1%", "run")
                for _ in range(4):
                    side.time("An idle `run`", "run")
    heading(f"{baskets:,} baskets, medians", "Work", "This checkout", "The other", "This / other")
    for work in filter(None, sides[0].seconds):
        ours, theirs = (statistics.median(side.seconds[work]) for side in sides)
        row(work, f"{ours:.3f} s", f"{theirs:.3f} s", f"{ours / theirs:.2f}")


if __name__ == "__main__":
    main()
