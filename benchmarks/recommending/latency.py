"""darm.recommend under pgbench, beside an indexed table of each item's top 50 partners, while runs go on."""

from __future__ import annotations

import subprocess
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import product
from pathlib import Path

import click
import numpy as np
import psycopg

import darm_pg
from benchmarks.harness import Bench, bench, heading, row, times
from benchmarks.real import load_journey
from darm_pg.demo.programs import find_programs

CLIENTS, ROUNDS, BASKETS_PER_RUN = 4, 2, 10
CARTS = {"Page": 1, "Cart of 20": 20}

# Items are numbered by their sales, so that pgbench can draw common ones more often.
_SALES = """
    CREATE TABLE sales AS
    SELECT order_id, item FROM lines JOIN (
        SELECT product_id, row_number() OVER (ORDER BY count(*) DESC)::integer AS item FROM lines GROUP BY 1
    ) numbered USING (product_id) ORDER BY order_id;
    CREATE INDEX ON sales (order_id); CREATE INDEX ON sales (item)"""
_DRAW = "random_exponential(1, 20000, 5)"
_NIGHTLY_TABLE = """
    CREATE TABLE top_partners AS
    SELECT item, partner, confidence ^ 2 AS score, confidence, lift FROM (
        SELECT *, row_number() OVER (PARTITION BY item ORDER BY confidence DESC) AS place
        FROM (SELECT unnest(ARRAY[item_a, item_b])::integer AS item, unnest(ARRAY[item_b, item_a])::integer AS partner,
                     unnest(ARRAY[confidence_ab, confidence_ba]) AS confidence, lift FROM darm.pairs) both_ways
    ) ranked WHERE place <= 50;
    CREATE INDEX ON top_partners (item, score DESC) INCLUDE (partner, confidence, lift)"""
_OURS = "SELECT * FROM darm.recommend('m', {cart}, 10)"
_FIRST_TEN = "SELECT partner, score, confidence, lift FROM top_partners WHERE item = :x0 ORDER BY score DESC LIMIT 10"
_SUM = """SELECT partner, sum(score), max(confidence), max(lift) FROM top_partners
          WHERE item = ANY ({cart}) AND partner <> ALL ({cart}) GROUP BY 1 ORDER BY 2 DESC LIMIT 10"""


def latencies(b: Bench, query: str, size: int, protocol: str, seconds: int) -> list[float]:
    """Of each call, in milliseconds."""
    draws = "".join(f"\\set x{place} {_DRAW}\n" for place in range(size))
    cart = "ARRAY[" + ", ".join(f":x{place}" for place in range(size)) + "]::integer[]"
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "script").write_text(f"{draws}{query.format(cart=cart)};\n")
        options = f"--no-vacuum --client={CLIENTS} --time={seconds} --protocol={protocol} --file=script --log"
        command = [find_programs() / "pgbench", *options.split(), b.dsn]
        subprocess.run(command, cwd=folder, check=True, capture_output=True)
        (log,) = Path(folder).glob("pgbench_log*")
        return [int(line.split()[2]) / 1000 for line in log.read_text().splitlines()]


@contextmanager
def runs_going_on(dsn: str) -> Iterator[list[float]]:
    """Four times a second, some old baskets are sold again and a run takes them in. Yields each run's seconds."""
    stop, seconds = threading.Event(), []

    def work() -> None:
        with psycopg.connect(dsn, autocommit=True) as conn, darm_pg.connect(dsn) as client:
            while not stop.wait(0.25):
                conn.execute(
                    """INSERT INTO sales SELECT -order_id, item FROM sales WHERE order_id IN (
                           SELECT DISTINCT order_id FROM sales WHERE order_id > (SELECT -min(order_id) FROM sales)
                           AND order_id > 0 ORDER BY 1 LIMIT %s)""",
                    [BASKETS_PER_RUN],
                )
                seconds.append(client.run("m")[0].seconds)

    worker = threading.Thread(target=work)
    worker.start()
    try:
        yield seconds
    finally:
        stop.set()
        worker.join()


def compare(b: Bench, state: str, seconds: int) -> None:
    for (case, size), protocol in product(CARTS.items(), ("simple", "prepared")):
        taken: dict[str, list[float]] = {query: [] for query in (_OURS, _SUM, *[_FIRST_TEN] * (size == 1))}
        for _, query in product(range(ROUNDS), taken):
            taken[query] += latencies(b, query, size, protocol, seconds)
        (median, high), *rivals = (np.percentile(own, [50, 95]) for own in taken.values())
        cells = [f"{own:.2f} / {own_high:.2f} ms, {times(high / own_high)}" for own, own_high in rivals]
        row(state, case, protocol, f"{median:.2f} / {high:.2f} ms", *cells, *[""] * (size > 1))


@click.command(help=__doc__)
@click.option("--seconds", default=2, help="Of each pgbench run.")
def main(seconds: int) -> None:
    with bench() as b:
        b.conn.execute("ALTER SYSTEM SET autovacuum = off")
        b.conn.execute("SELECT pg_reload_conf()")
        load_journey(b.conn)
        b.conn.execute(_SALES)
        b.conn.execute("VACUUM ANALYZE sales")
        b.client.create("m", table="sales", basket="order_id", item="item", min_count=3, max_length=2)
        b.conn.execute(_NIGHTLY_TABLE)
        b.conn.execute("VACUUM ANALYZE top_partners")
        b.settle()
        (pairs,) = b.conn.execute("SELECT count(*) FROM darm.frequent_itemsets WHERE size = 2").fetchone()
        title = f"{CLIENTS} clients on {pairs:,} pairs: median / 95th percentile, and the ratio at the 95th"
        heading(title, "When", "Case", "Protocol", "`darm.recommend`", "Sum over the table", "First ten of the index")
        with runs_going_on(b.dsn) as runs:
            compare(b, "After `create`", seconds)
            b.conn.execute("VACUUM ANALYZE")
            compare(b, "After a vacuum", seconds)
        print(f"\n{len(runs)} runs went on meanwhile, and took {sum(runs):.0f} s in all.")


if __name__ == "__main__":
    main()
