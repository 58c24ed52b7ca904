"""Runs that each follow an insert of 1% and the deletion of the oldest 1%, refreshes and rebuilds included."""

from __future__ import annotations

import statistics
from collections import Counter
from dataclasses import replace

import click

from benchmarks.harness import Bench, bench, heading, row, times
from benchmarks.quest import DriftingQuest, Quest
from benchmarks.tables import load_lines
from darm_pg.results import RESULT_TABLES

_SAMPLES = 4


def stored_megabytes(b: Bench) -> float:
    """The size of the live rows. Dead ones are autovacuum's, which a loop this fast outruns."""
    sizes = " + ".join(f"(SELECT coalesce(sum(pg_column_size(t.*)), 0) FROM darm.{name} t)" for name in RESULT_TABLES)
    return b.conn.execute(f"SELECT {sizes}").fetchone()[0] / 1e6


def slide(b: Bench, name: str, quest: Quest, size: int, runs: int) -> None:
    step, job = size // 100, b.job("lines")
    load_lines(b.conn, "lines", quest.draw(size))
    b.settle()
    b.create("m", job)
    best = replace(job, miner=next(iter(b.contenders(job))))
    ours = 0.0
    modes: Counter[str] = Counter()
    best_times, plain_times, stored = [], [], []
    for done in range(1, runs + 1):
        load_lines(b.conn, "lines", quest.draw(step), first=size + (done - 1) * step, append=True)
        b.conn.execute("DELETE FROM lines WHERE basket < %s", [done * step])
        ours += b.darm("run", "m").seconds
        modes[b.last_mode("m")] += 1
        if done % (runs // _SAMPLES) == 0:
            stored.append(stored_megabytes(b))
            b.conn.execute("VACUUM lines")  # The rivals are spared the dead rows.
            best_times.append(b.rival("best", best, "m").seconds)
            plain_times.append(b.rival("plain", job, "m").seconds)
    query = "SELECT sum(seconds) FROM (SELECT seconds FROM darm.runs ORDER BY started_at DESC LIMIT %s) recent"
    inside = b.conn.execute(query, [runs]).fetchone()[0]
    best_total, plain_total = (statistics.median(each) * runs for each in (best_times, plain_times))
    row(
        name,
        ", ".join(f"{number} {mode}" for mode, number in modes.most_common()),
        f"{ours:.1f} s",
        times(best_total / ours),
        times(plain_total / ours),
        times(best_total / inside),
        ", ".join(f"{megabytes:.1f}" for megabytes in stored),
    )
    b.discard("lines")


@click.command(help=__doc__)
@click.option("--baskets", default=1_000_000, show_default=True)
@click.option("--runs", default=100, show_default=True)
def main(baskets: int, runs: int) -> None:
    with bench() as b:
        heading(
            f"{runs} runs of a window of {baskets:,} baskets",
            *("Item mix", "Runs", "Total", "Against best", "Against plain", "Without start-up, against best"),
            "MB stored after each quarter",
        )
        slide(b, "stationary", Quest(), baskets, runs)
        slide(b, "drifting, with new products", DriftingQuest(period=baskets // 100), baskets, runs)


if __name__ == "__main__":
    main()
