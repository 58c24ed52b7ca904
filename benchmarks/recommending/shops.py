"""Five real shops, each as a matrix with a row per basket, oldest first, and a column per item."""

from __future__ import annotations

import csv
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from pathlib import Path

import numpy as np
from scipy.sparse import csr_array

from benchmarks.baskets import Baskets, read_fimi
from benchmarks.real import journey_table


def _numbered(baskets: Iterable[Iterable[Hashable]]) -> Baskets:
    numbers: dict[Hashable, int] = {}
    return Baskets.of([[numbers.setdefault(item, len(numbers)) for item in basket] for basket in baskets])


def _basket_per_line(path: Path) -> Baskets:
    with path.open(newline="") as file:
        return _numbered([cell.strip() for cell in line if cell.strip()] for line in csv.reader(file))


def _bakery(folder: Path) -> Baskets:
    baskets = defaultdict(list)
    with (folder / "BreadBasket_DMS.csv").open(newline="") as file:
        for line in csv.DictReader(file):
            if line["Item"] != "NONE":
                baskets[line["Transaction"]].append(line["Item"])
    return _numbered(baskets.values())


def _journey(_: Path) -> Baskets:
    sales = journey_table("transactions").sort("transaction_timestamp", "basket_id")
    return _numbered(sales.group_by("basket_id", maintain_order=True).agg("product_id")["product_id"].to_list())


SHOPS: dict[str, Callable[[Path], Baskets]] = {
    "groceries": lambda folder: _basket_per_line(folder / "groceries.csv"),
    "retail": lambda folder: read_fimi(folder / "retail.dat.gz"),
    "BreadBasket": _bakery,
    "Market_Basket": lambda folder: _basket_per_line(folder / "Market_Basket_Optimisation.csv"),
    "Complete Journey": _journey,
}


def matrix(baskets: Baskets, item_count: int) -> csr_array:
    ones = np.ones(len(baskets.items), np.float32)
    return csr_array((ones, baskets.items, baskets.offsets.astype(np.int32)), (baskets.size, item_count))
