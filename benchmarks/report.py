"""The report on a real grocer: its size, the time to write it beside a build, and its speed in Chromium."""

from __future__ import annotations

import shutil
import statistics
import tempfile
from pathlib import Path

import click
from playwright.sync_api import sync_playwright

from benchmarks.harness import bench, heading, row, seconds, times
from benchmarks.real import load_journey

_VIEWS = """
    CREATE VIEW sales AS
    SELECT order_id, product_id, sales, household, placed_at FROM lines JOIN orders ON orders.id = order_id;
    CREATE TABLE names AS SELECT id, concat_ws(' ', type, package_size) AS name FROM products"""
_MODEL = [
    *("--table=sales", "--basket=order_id", "--item=product_id", "--value=sales", "--time=placed_at"),
    *(
        "--window=26 weeks",
        "--min-count=10",
        "--min-confidence=10%",
        "--labels=names",
        "--label-key=id",
        "--label=name",
    ),
]
_KEYSTROKE = """text => {
    const box = document.getElementById("search"), start = performance.now();
    box.value = text;
    box.dispatchEvent(new Event("input"));
    document.body.getBoundingClientRect();  // Waits for the layout.
    return performance.now() - start;
}"""


def in_browser(file: Path) -> tuple[float, list[float]]:
    """The seconds to open the page, and the milliseconds that each key of a few searches takes."""
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        opening = seconds(lambda: page.goto(file.as_uri()))
        texts = [
            word[:end] for word in ("toothpaste", "salsa", "fluid milk", "1082185") for end in range(len(word) + 1)
        ]
        return opening, [page.evaluate(_KEYSTROKE, text) for text in texts]


@click.command(help=__doc__)
def main() -> None:
    with bench() as b, tempfile.TemporaryDirectory() as folder:
        load_journey(b.conn)
        b.conn.execute(_VIEWS)
        b.settle()
        build = b.darm("create", "grocer", *_MODEL, "--now=2017-11-02").seconds
        for day in (3, 4, 5):
            b.client.run("grocer", now=f"2017-11-0{day}")
        heading(
            f"Complete Journey by product: `create` takes {build:.1f} s",
            *("Command", "Time", "Time / `create`", "Size", "Opening", "A key in the search box: median; slowest"),
        )
        for options in ([], ["--spread", "household"]):
            taken = b.darm("report", "grocer", "--output", file := Path(folder, "page.html"), *options).seconds
            opening, keys = in_browser(file)
            row(
                f"`{' '.join(['report', *options])}`",
                *(f"{taken:.1f} s", times(taken / build), f"{file.stat().st_size / 1e6:.1f} MB", f"{opening:.2f} s"),
                f"{statistics.median(keys):.0f} ms; {max(keys):.0f} ms",
            )


if __name__ == "__main__":
    main()
