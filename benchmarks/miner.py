"""The miner alone against PyFIM's fastest algorithm, each from baskets in its own form to a list of itemsets."""

from __future__ import annotations

import gc
import math
import statistics
from fractions import Fraction
from functools import partial
from pathlib import Path

import click
import fim

from benchmarks.baskets import Baskets, read_fimi
from benchmarks.harness import heading, row, seconds, times
from darm_pg.mining import baskets as product
from darm_pg.mining.miner import Goal, mine
from darm_pg.native import compiled

SUPPORTS = {
    "retail": ("0.1", "0.025"),
    "T10I4D100K": ("0.1", "0.025"),
    "chess": ("60",),
    "mushroom": ("10",),
}
_ALGORITHMS = ("eclat", "fpgrowth", "apriori", "relim", "sam")
_ROUNDS = 21


def our_itemsets(baskets: Baskets, least: int) -> tuple[product.Baskets, object]:
    ranked = product.Baskets(baskets.offsets, baskets.items.copy())
    originals = ranked.rank(int(baskets.items.max()) + 1)
    itemsets, counts = mine(ranked, len(originals), Goal(least, 2**31)).reaching(least)
    compiled.baskets.look_up(itemsets.items, originals, itemsets.items)
    return itemsets, counts


def compare(name: str, baskets: Baskets, percent: str) -> None:
    least = math.ceil(Fraction(percent) / 100 * baskets.size)
    lists = [*baskets.lists(), []]  # PyFIM leaves out what is in every basket, unless one is empty.
    ours = partial(our_itemsets, baskets, least)
    rivals = {algorithm: partial(getattr(fim, algorithm), lists, supp=-least) for algorithm in _ALGORITHMS}
    algorithm = min(rivals, key=lambda algorithm: seconds(rivals[algorithm]))
    itemsets, counts = ours()
    found = dict(zip(map(frozenset, itemsets.to_lists()), counts.tolist(), strict=True))
    if found != {frozenset(itemset): count for itemset, count in rivals[algorithm]()}:
        raise RuntimeError(f"PyFIM finds other itemsets in {name}")
    del found
    pairs = [(seconds(ours), seconds(rivals[algorithm])) for _ in range(_ROUNDS)]
    mine_time, their_time = map(statistics.median, zip(*pairs, strict=True))
    cells = (f"{len(itemsets):,}", f"{mine_time:.3f} s", f"{their_time:.3f} s ({algorithm})")
    row(name, f"{percent}%", *cells, times(their_time / mine_time))


@click.command(help=__doc__)
@click.option("--data", type=click.Path(exists=True, path_type=Path), required=True, help="With FIMI's .dat.gz files.")
def main(data: Path) -> None:
    gc.disable()  # It would slow PyFIM down.
    heading("The miner alone", "Data", "Support", "Itemsets", "darm-pg", "PyFIM", "Times as fast")
    for name, supports in SUPPORTS.items():
        baskets = read_fimi(data / f"{name}.dat.gz")
        for percent in supports:
            compare(name, baskets, percent)


if __name__ == "__main__":
    main()
