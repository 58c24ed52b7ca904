"""Runs the three benchmarks of recommendations. Each can also be run by itself."""

from __future__ import annotations

from pathlib import Path

import click

from benchmarks.recommending import evaluating, hit_rates, latency


@click.command(help=__doc__)
@click.option("--data", type=click.Path(exists=True, file_okay=False, path_type=Path), help="Holds the public data.")
@click.pass_context
def main(context: click.Context, data: Path | None) -> None:
    context.invoke(latency.main)
    for benchmark in (hit_rates, evaluating) if data else ():
        context.invoke(benchmark.main, data=data)


if __name__ == "__main__":
    main()
