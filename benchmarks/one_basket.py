"""What a warm run costs after one changed basket, on a small model and on large ones."""

from __future__ import annotations

import statistics
from pathlib import Path

import click
import numpy as np

from benchmarks.baskets import Baskets, read_fimi
from benchmarks.harness import Bench, bench, heading, row, seconds, times
from benchmarks.tables import load_lines

_RUNS = 40
_ITEMS = 1_000_000


def with_many_items(baskets: Baskets) -> Baskets:
    """These baskets, and further ones that hold a million other items, ten each."""
    items = (baskets.items.max() + 1 + np.arange(_ITEMS)).astype(np.int32)
    return Baskets.join([baskets, Baskets(np.arange(0, _ITEMS + 1, 10), items)])


def measure(b: Bench, name: str, baskets: Baskets, min_count: int, smallest: float | None) -> float:
    """Delete and insert random baskets in turn. The means include the runs that compact a page or refresh."""
    load_lines(b.conn, "lines", baskets)
    b.conn.execute("CREATE INDEX ON lines (item)")
    built = b.client.create("m", table="lines", basket="basket", item="item", min_count=min_count).run
    b.conn.execute("VACUUM ANALYZE")
    spent, written = [], []
    for done, number in enumerate(np.random.default_rng(0).choice(baskets.size, _RUNS // 2, replace=False).repeat(2)):
        if done % 2:
            load_lines(b.conn, "lines", baskets.part(number, number + 1), first=number, append=True)
        else:
            b.conn.execute("DELETE FROM lines WHERE basket = %s", [int(number)])
        (start,) = b.conn.execute("SELECT pg_current_wal_insert_lsn()").fetchone()
        spent.append(seconds(lambda: b.client.run("m")))
        written.append(float(b.conn.execute("SELECT pg_current_wal_insert_lsn() - %s", [start]).fetchone()[0]))
    mean = statistics.mean(spent)
    row(
        *(name, f"{built.frequent:,}", f"{len(np.unique(baskets.items)):,}"),
        *(f"{1000 * mean:.1f} ms", times(mean / (smallest or mean))),
        *(f"{statistics.mean(written) / 1000:,.0f} kB", f"{max(written) / 1000:,.0f} kB"),
    )
    b.discard("lines")
    return mean


@click.command(help=__doc__)
@click.option("--data", type=click.Path(exists=True, file_okay=False, path_type=Path), required=True)
def main(data: Path) -> None:
    retail, mushroom = (read_fimi(data / f"{name}.dat.gz") for name in ("retail", "mushroom"))
    with bench() as b:
        b.conn.execute("ALTER SYSTEM SET full_page_writes = off")
        b.conn.execute("SELECT pg_reload_conf()")
        heading(
            "A warm run after one changed basket",
            *("Model", "Frequent itemsets", "Items", "Mean run", "Against the first", "Mean WAL", "Most WAL"),
        )
        smallest = measure(b, "retail, count 200", retail, 200, None)
        measure(b, "retail, count 5", retail, 5, smallest)
        measure(b, "retail and a million rare items, count 200", with_many_items(retail), 200, smallest)
        measure(b, "mushroom, count 500", mushroom, 500, smallest)


if __name__ == "__main__":
    main()
