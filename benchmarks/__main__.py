"""Runs the benchmarks one after another, each in a process of its own, and prints their tables."""

from __future__ import annotations

import subprocess
import sys
from pathlib import Path

import click

SECTIONS = (
    "shops",
    "one_basket",
    "headline",
    "sliding",
    "worst_case",
    "miner",
    "layouts",
    "views",
    "features",
    "loading",
    "report",
    "overhead",
    "queries",
    "recommending",
    "findings",
    "hiding",
    "audit",
    "paper",
)
_TAKE_DATA = ("shops", "one_basket", "miner", "layouts", "queries", "recommending", "hiding", "audit", "paper")


@click.command(help=__doc__)
@click.argument("sections", nargs=-1, type=click.Choice(SECTIONS))
@click.option("--data", type=click.Path(exists=True, file_okay=False, path_type=Path), help="Holds the public data.")
def main(sections: tuple[str, ...], data: Path | None) -> None:
    for section in sections or SECTIONS:
        print(f"\n## {section}", flush=True)
        if section in ("miner", "one_basket", "audit") and not data:
            print("\nThis one needs --data.", flush=True)
            continue
        options = ["--data", str(data)] if data and section in _TAKE_DATA else []
        if failure := subprocess.run([sys.executable, "-m", f"benchmarks.{section}", *options]).returncode:
            sys.exit(failure)


if __name__ == "__main__":
    main()
