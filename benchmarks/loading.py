"""`load` on the same baskets in each layout and format, beside line items in CSV."""

from __future__ import annotations

import statistics
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import click
import polars as pl

from benchmarks.harness import Bench, bench, heading, row, seconds, times
from benchmarks.real import journey_table

_LINE_ITEMS = {"basket": "basket", "item": "item"}
_LISTS = {"basket": "basket", "items": "item"}


class Case(NamedTuple):
    name: str
    source: Any
    options: dict[str, Any]


def cases(lines: pl.DataFrame, folder: Path) -> Iterator[Case]:
    def saved(frame: pl.DataFrame, kind: str = "csv", **options: Any) -> Path:
        getattr(frame, f"write_{kind}")(path := folder / f"baskets.{'xlsx' if kind == 'excel' else kind}", **options)
        return path

    lists = lines.group_by("basket", maintain_order=True).agg("item")
    joined = lists.with_columns(pl.col("item").list.join(","))
    yield Case("Line items", saved(lines), _LINE_ITEMS)
    yield Case("A basket per line", saved(joined.select("item"), include_header=False, quote_style="never"), {})
    yield Case("`--skip-column`", saved(joined, include_header=False, quote_style="never"), {"skip_columns": 1})
    yield Case("`--items`, `a,b`", saved(joined), _LISTS)
    python = lists.with_columns(pl.format("['{}']", pl.col("item").list.join("', '")).alias("item"))
    yield Case("`--items`, `['a', 'b']`", saved(python), _LISTS)
    names = [f"item{n}" for n in range(lists["item"].list.len().max())]
    wide = lists.select("basket", *(pl.col("item").list.get(n, null_on_oob=True).alias(x) for n, x in enumerate(names)))
    yield Case(f"`--item`, {len(names)} times", saved(wide), {"basket": "basket", "item": names})
    merged = lines.with_columns(basket=pl.when(pl.col("basket").is_first_distinct()).then("basket"))
    yield Case("`--fill-down`", saved(merged), {**_LINE_ITEMS, "fill_down": "basket"})
    matrix = lines.with_columns(held=1).pivot("item", index="basket", values="held").drop("basket").fill_null(0)
    yield Case(f"`--matrix` of {matrix.width} columns, 0 and 1", saved(matrix), {"matrix": True})
    yield Case("`--matrix`, true and false", saved(matrix.cast(pl.Boolean)), {"matrix": True})
    yield Case("Parquet, line items", saved(lines, "parquet"), _LINE_ITEMS)
    yield Case("Parquet, `--items`", saved(lists, "parquet"), _LISTS)
    yield Case("Parquet, `--matrix`", saved(matrix.cast(pl.Boolean), "parquet"), {"matrix": True})
    yield Case("Polars frame, line items", lines, _LINE_ITEMS)
    yield Case("pandas frame, line items", lines.to_pandas(), _LINE_ITEMS)
    yield Case("xlsx, line items", saved(lines, "excel"), _LINE_ITEMS)


def measure(b: Bench, title: str, lines: pl.DataFrame, rounds: int, only: str) -> None:
    heading(
        f"{title}: {lines['basket'].n_unique():,} baskets, {len(lines):,} items",
        *("Layout", "Microseconds per item", "Time / line items"),
    )
    first = None
    with tempfile.TemporaryDirectory() as folder:
        for case in cases(lines, Path(folder)):
            if first and only not in case.name:
                continue
            taken = []
            for _ in range(rounds):
                taken.append(seconds(lambda c=case: b.client.load(c.source, table="loaded", **c.options)))
                if b.conn.execute("SELECT count(item) FROM loaded").fetchone() != (len(lines),):
                    raise RuntimeError(f"{case.name} loaded other items")
                b.conn.execute("DROP TABLE loaded")
            first = first or statistics.median(taken)
            row(
                case.name, f"{1e6 * statistics.median(taken) / len(lines):.2f}", times(statistics.median(taken) / first)
            )


def journey_lines(level: str, items: int) -> pl.DataFrame:
    sales = journey_table("transactions").head(2 * items).join(journey_table("products"), on="product_id")
    lines = sales.select(basket="basket_id", item=pl.col(level).str.replace_all("[,']", "")).drop_nulls()
    return lines.unique(maintain_order=True).sort("basket", maintain_order=True).head(items)


@click.command(help=__doc__)
@click.option("--items", default=150_000, show_default=True, help="How many line items.")
@click.option("--rounds", default=3, show_default=True)
@click.option("--only", default="", help="Just the layouts whose name holds this text.")
def main(items: int, rounds: int, only: str) -> None:
    with bench() as b:
        measure(b, "Complete Journey by category", journey_lines("product_category", items), rounds, only)


if __name__ == "__main__":
    main()
