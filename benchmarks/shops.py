"""Runs on real shops and on a generated long-tail shop, against plain re-mining.

Each mean is over all the runs of a replay, refreshes and rebuilds included.
"""

from __future__ import annotations

import statistics
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from pathlib import Path

import click

from benchmarks import rivals
from benchmarks.baskets import Baskets, read_fimi
from benchmarks.harness import Bench, bench, heading, row, seconds, timed_process, times
from benchmarks.long_tail import LongTail
from benchmarks.real import load_journey
from benchmarks.rivals import Job, plain
from benchmarks.tables import START, load_lines, load_orders

WINDOW_DAYS = 182
_PYFIM = ("pyfim-eclat", "pyfim-fpgrowth")
_SAMPLES = 3
_COLUMNS = ("Shop", "Frequent itemsets", "Runs", "Mean run", "Slowest", "Plain re-mining", "Times as fast")

Replay = Iterator[Job]
"""Gives the job for the first build, and then again after each change to the tables."""


def journey(b: Bench, days: int, **thresholds: int) -> Replay:
    """The first 26 weeks of Complete Journey, and then a day's orders at a time."""
    now = datetime(2017, 1, 1, tzinfo=UTC) + timedelta(WINDOW_DAYS)
    load_journey(b.conn)
    b.conn.execute(
        f"""CREATE TABLE later_orders AS SELECT * FROM orders WHERE placed_at >= '{now}' ORDER BY placed_at;
            CREATE TABLE later_lines AS SELECT lines.* FROM lines JOIN later_orders ON id = order_id ORDER BY placed_at;
            CREATE INDEX ON later_orders (placed_at); CREATE INDEX ON later_lines (order_id);
            DELETE FROM lines USING later_orders WHERE id = order_id; DELETE FROM orders WHERE placed_at >= '{now}'"""
    )
    b.conn.execute("VACUUM ANALYZE")
    layout = {"basket": "order_id", "item": "product_id", "header": "orders", "header_key": "id", "time": "placed_at"}
    for _ in range(days + 1):
        yield b.job("lines", **layout, window="26 weeks", now=str(now - timedelta(0, 1)), min_support="0", **thresholds)
        b.conn.execute(
            """WITH day AS (INSERT INTO orders SELECT * FROM later_orders WHERE placed_at >= %s AND placed_at < %s
                            RETURNING id)
               INSERT INTO lines SELECT * FROM later_lines WHERE order_id = ANY (ARRAY(TABLE day))""",
            [now.replace(tzinfo=None), (now := now + timedelta(1)).replace(tzinfo=None)],
        )


def retail(b: Bench, data: Path, **thresholds: int) -> Replay:
    """The first two thirds of `retail`, and then the next 1% in and the oldest 1% out until the file ends."""
    baskets = read_fimi(data / "retail.dat.gz")
    step = baskets.size // 150
    load_lines(b.conn, "lines", baskets.part(0, 100 * step))
    b.conn.execute("CREATE INDEX ON lines (item)")
    yield (job := b.job("lines", min_support="0", **thresholds))
    for first in range(100 * step, 150 * step, step):
        load_lines(b.conn, "lines", baskets.part(first, first + step), first=first, append=True)
        b.conn.execute("DELETE FROM lines WHERE basket < %s", [first - 99 * step])
        yield job


def long_tail(b: Bench, size: int, days: int) -> Replay:
    """26 weeks of the generated shop, and then a day's orders at a time."""
    shop, per_day = LongTail(), size // WINDOW_DAYS
    tick = timedelta(1) / per_day
    load_orders(
        b.conn, "orders", "lines", Baskets.join([shop.next_day(per_day) for _ in range(WINDOW_DAYS)]), step=tick
    )
    layout = {"header": "orders", "header_key": "id", "time": "placed_at", "window": "26 weeks"}
    for day in range(WINDOW_DAYS, WINDOW_DAYS + days + 1):
        yield b.job("lines", **layout, now=str(START + (day * per_day - 1) * tick), min_support="0", min_count=30)
        load_orders(b.conn, "orders", "lines", shop.next_day(per_day), step=tick, first=day * per_day, append=True)


def measure(b: Bench, name: str, replay: Replay, runs: int, *, warm: bool) -> float:
    """How many times as fast the mean run is. `warm` times both sides inside this process."""

    def ours(job: Job) -> float:
        if warm:
            return seconds(lambda: b.client.run("m", now=job.now if job.window else None))
        return b.darm("run", "m", *[f"--now={job.now}"] * bool(job.window)).seconds

    def theirs(job: Job) -> float:
        return seconds(lambda: plain.remine(job)) if warm else timed_process(rivals.command("plain", job)).seconds

    b.client.create("m", **b.options(next(replay)), max_itemsets=20_000_000)
    b.settle()
    own, plain_times, miners = [], [], _PYFIM
    modes: Counter[str] = Counter()
    for done, job in enumerate(replay, 1):
        own.append(ours(job))
        modes[b.last_mode("m")] += 1
        if (runs - done) % -(-runs // _SAMPLES) == 0:
            b.conn.execute("VACUUM ANALYZE lines")  # The rival is spared the dead rows.
            fastest, miner = min((theirs(replace(job, miner=miner)), miner) for miner in miners)
            plain_times.append(fastest)
            miners = (miner,)
    if differences := rivals.differences(b.conn, "m"):
        raise RuntimeError(f"{name}: the model and the rival differ: {differences}")
    mean, rival = statistics.mean(own), statistics.median(plain_times)
    mix = ", ".join(f"{number} {mode}" for mode, number in modes.most_common())
    frequent = b.client.runs("m")[0].frequent
    row(name, f"{frequent:,}", mix, f"{mean:.3f} s", f"{max(own):.2f} s", f"{rival:.2f} s", times(rival / mean))
    b.discard("lines", "orders", "products", "later_lines", "later_orders")
    return rival / mean


@click.command(help=__doc__)
@click.option("--data", type=click.Path(exists=True, file_okay=False, path_type=Path), help="Holds retail.dat.gz.")
@click.option("--days", default=60, show_default=True, help="How many days to replay, at most 182.")
@click.option("--baskets", multiple=True, default=[1_000_000, 10_000_000], help="The long-tail shop's window.")
@click.option("--only", default="", help="Just the shops whose names hold this text.")
@click.option("--processes", is_flag=True, help="Time the real shops as whole processes too.")
def main(data: Path | None, days: int, baskets: tuple[int, ...], only: str, processes: bool) -> None:
    with bench() as b:
        real: dict[str, tuple[Callable[[], Replay], int]] = {
            "Complete Journey, count 15": (lambda: journey(b, days, min_count=15), days),
            "Complete Journey, count 30": (lambda: journey(b, days, min_count=30), days),
            "Complete Journey, pairs, count 3": (lambda: journey(b, days, min_count=3, max_length=2), days),
            "Complete Journey, pairs, count 10": (lambda: journey(b, days, min_count=10, max_length=2), days),
        }
        if folder := data:
            real["retail, count 10"] = (lambda: retail(b, folder, min_count=10), 50)
            real["retail, count 50"] = (lambda: retail(b, folder, min_count=50), 50)
        if chosen := {name: shop for name, shop in real.items() if only in name}:
            heading("Real shops: " + ("whole processes" if processes else "warm runs"), *_COLUMNS)
            ratios = [measure(b, name, replay(), runs, warm=not processes) for name, (replay, runs) in chosen.items()]
            print(f"\nGeometric mean: {times(statistics.geometric_mean(ratios))}")
        if sizes := [size for size in baskets if only in f"long tail, {size:,} baskets"]:
            heading("The long-tail shop at count 30: whole processes", *_COLUMNS)
            for size in sizes:
                measure(b, f"long tail, {size:,} baskets", long_tail(b, size, days), days, warm=False)


if __name__ == "__main__":
    main()
