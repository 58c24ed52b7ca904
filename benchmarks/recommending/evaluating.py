"""How long `evaluate` and `suggest --goal recommendations` take beside a build of the same model."""

from __future__ import annotations

import statistics
from pathlib import Path

import click

from benchmarks.harness import Bench, bench, heading, row, seconds, times
from benchmarks.recommending.hit_rates import SOURCE, append
from benchmarks.recommending.shops import SHOPS

ROUNDS = 3
# A small model has the quickest build, and so the worst ratio.
MIN_COUNTS = {"groceries": (100, 3), "retail": (100, 3), "Complete Journey": (150, 5)}


def measure(b: Bench, min_count: int) -> list[str]:
    options = SOURCE | {"min_count": min_count, "max_length": 2}
    words = [f"--{name.replace('_', '-')}={value}" for name, value in options.items()]
    rounds = []
    for _ in range(ROUNDS):
        command = (b.darm("create", "m", *words).seconds, b.darm("evaluate", "m").seconds)
        b.client.drop("m")
        rounds.append(
            (*command, seconds(lambda: b.client.create("m", **options)), seconds(lambda: b.client.evaluate("m")))
        )
        b.client.drop("m")
    medians = [statistics.median(own) for own in zip(*rounds, strict=True)]
    return [f"{build:.2f} s, {own:.2f} s, {times(own / build)}" for build, own in (medians[:2], medians[2:])]


@click.command(help=__doc__)
@click.option("--data", required=True, type=click.Path(exists=True, file_okay=False, path_type=Path))
def main(data: Path) -> None:
    heading("`create`, `evaluate` and their ratio", "Shop", "`--min-count`", "Command", "Python", "`suggest` in Python")
    with bench() as b:
        for shop, counts in MIN_COUNTS.items():
            append(b, SHOPS[shop](data), 0)
            suggesting = seconds(lambda: b.client.suggest(**SOURCE, goal="recommendations"))
            for count in counts:
                row(shop, count, *measure(b, count), f"{suggesting:.1f} s")
            b.discard("lines")


if __name__ == "__main__":
    main()
