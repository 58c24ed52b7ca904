"""`darm-pg load`."""

from __future__ import annotations

from dataclasses import asdict
from typing import Any

import click

from darm_pg import loading, progress
from darm_pg.cli.options import combined, format_option, with_database
from darm_pg.db.connection import Database
from darm_pg.output import counted, print_rows, tell

# Each option arrives under the name of the `loading.load` parameter that takes it.
file_options = combined(
    click.option("--basket", metavar="COL", multiple=True, help="The basket's column; may repeat."),
    click.option("--item", metavar="COL", multiple=True, help="A column with one item in each cell; may repeat."),
    click.option("--items", metavar="COL", help="A column with a list of items in each cell."),
    click.option("--matrix", is_flag=True, help="Each column is an item, true or above 0 where it was bought."),
    click.option(
        "--column",
        "columns",
        metavar="COL[:TYPE]",
        multiple=True,
        help="A further column to keep; may repeat. TYPE is text, number, date, timestamp "
        "or a date format such as %d/%m/%Y. Default: what the values show.",
    ),
    click.option(
        "--skip-column", "skip_columns", metavar="N|NAME", multiple=True, help="A column that is no item; may repeat."
    ),
    click.option(
        "--fill-down", metavar="COL", multiple=True, help="A column that is filled on baskets' first rows; may repeat."
    ),
    click.option("--delimiter", metavar="CHAR", help="A character, tab or space. Default: detected."),
    click.option("--list-delimiter", metavar="CHAR", help="What separates the lists of --items. Default: detected."),
    click.option("--encoding", metavar="NAME", help="For files that are not UTF-8, such as cp1252."),
    click.option("--sheet", metavar="NAME", help="The sheet to load, if a workbook has several."),
    click.option("--skip-lines", metavar="N", type=int, default=0, help="Ignore each file's first N lines."),
    click.option("--header/--no-header", default=True, help="Without a header, columns are numbers from 1."),
    click.option("--decimal-mark", type=click.Choice(["point", "comma"]), help="How numbers are written."),
    click.option("--null", "nulls", metavar="VALUE", multiple=True, help="Means no value; may repeat."),
    click.option("--allow-blanks", is_flag=True, help="Load every line item, even without a basket or item."),
    click.option("--basket-per-line", is_flag=True, help="Every line is a basket, whatever it looks like."),
)


@click.command()
@click.argument("files", metavar="FILE...", nargs=-1, required=True)
@click.option("--table", metavar="T", required=True, help="The table to create, as T(basket, item, ...).")
@click.option("--append", is_flag=True, help="Add to the table if it exists.")
@file_options
@format_option(default=None)
@with_database
def load(database: Database, files: tuple[str, ...], output_format: str | None, **arguments: Any) -> None:
    """Load CSV, FIMI, Parquet or Excel files into a table.

    Each line is a basket, unless --item, --items or --matrix says where the items are.
    Nothing changes unless every file loads.
    """
    with progress.shown():
        result = loading.load(database, files, **arguments)
    tell(*result.notes)
    if output_format:
        print_rows(["table", "files", "rows"], [asdict(result)], output_format)
    else:
        columns = ", ".join(f"{name} {spelled}" for name, spelled in result.columns.items())
        tell(f"Loaded {counted(result.rows, 'row')} into {result.table} ({columns}).")
