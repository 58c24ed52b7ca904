"""create, alter and drop."""

from __future__ import annotations

from typing import Any

import click

from darm_pg import progress
from darm_pg.cli.options import combined, format_option, mining_options, with_database
from darm_pg.cli.run import now_option, summary
from darm_pg.db.connection import Database
from darm_pg.managing import lifecycle, removal
from darm_pg.models.arguments import flag
from darm_pg.models.settings import MINERS, Options
from darm_pg.output import print_rows, tell
from darm_pg.results.runs import RUN_FIELDS

_option = click.option

source_options = combined(
    _option("--table", metavar="TABLE", help="The table that holds the baskets."),
    _option("--basket", metavar="COL", multiple=True, help="The basket's key; repeat for several columns."),
    _option("--item", metavar="COL", help="The item, in a table with a row per line item."),
    _option("--items", metavar="COL", help="The array of items, in a table with a row per basket."),
    _option("--where", metavar="SQL", help="Count only the rows that pass."),
    _option("--header", metavar="TABLE", help="An orders table that the basket key refers to."),
    _option("--header-key", metavar="COL", multiple=True, help="The header's key, in --basket's order."),
    _option("--header-where", metavar="SQL", help="Count only baskets whose header passes."),
    _option("--window", metavar="INTERVAL", help="Count only the last INTERVAL, such as '12 months'."),
    _option("--time", metavar="COL", help="The window's time column; the header's if there is one."),
    _option("--exclude", metavar="ITEM", multiple=True, help="Never an item; may repeat."),
    _option("--max-basket-size", metavar="K", help="Leave out baskets with more than K items."),
)
threshold_options = combined(
    _option("--min-support", metavar="S", help="The share of baskets that is frequent: 0.001 or 0.1%."),
    _option("--min-count", metavar="K", help="The number of baskets that is frequent; the higher line holds."),
    _option("--min-confidence", metavar="C", help="Default: 50%."),
    _option("--decrement", metavar="D", help="The width of the semi-frequent band. Default: 5%."),
    _option("--max-length", metavar="K", help="Items in an itemset. Default: no limit."),
    _option("--max-consequent", metavar="K|all", help="Items on a rule's right side. Default: 1."),
    _option("--max-itemsets", metavar="K", help="Fail above this many itemsets. Default: 2000000."),
)
_model_options = combined(
    source_options,
    threshold_options,
    _option("--labels", metavar="TABLE", help="Where items' names are looked up."),
    _option("--label-key", metavar="COL", help="The column of --labels that holds the item."),
    _option("--label", metavar="COL", help="The column of --labels that holds its name."),
    _option("--miner", type=click.Choice(MINERS), help="The algorithm for full builds. Default: eclat."),
    now_option,
    mining_options,
    format_option(default=None),
)


def given(options: dict[str, Any]) -> dict[str, Any]:
    """The options that were on the command line."""
    return {name: value for name, value in options.items() if value not in (None, ())}


@click.command()
@click.argument("model")
@_model_options
@_option("--if-not-exists", is_flag=True, help="Do nothing if the model exists.")
@with_database
def create(database: Database, model: str, output_format: str | None, **options: Any) -> None:
    """Start capture on a table and mine it."""
    with progress.shown():
        created = lifecycle.create(database, model, **given(options))
    _report(model, created, output_format)


@click.command()
@click.argument("model")
@_model_options
@_option(
    "--unset",
    metavar="OPTION",
    multiple=True,
    type=click.Choice([flag(name)[2:] for name in Options.__annotations__]),
    help="Return an option, such as where, to its default; may repeat.",
)
@with_database
def alter(database: Database, model: str, output_format: str | None, unset: tuple[str, ...], **options: Any) -> None:
    """Change a model's settings, or follow a changed table."""
    changes: dict[str, Any] = {name.replace("-", "_"): None for name in unset} | given(options)
    with progress.shown():
        altered = lifecycle.alter(database, model, **changes)
    _report(model, altered, output_format)


@click.command()
@click.argument("model")
@with_database
def drop(database: Database, model: str) -> None:
    """Remove a model with its triggers and results."""
    with progress.shown():
        removal.drop(database, model)
    tell(f"Dropped {model}.")


def _report(model: str, created: lifecycle.Created, output_format: str | None) -> None:
    if created.run is None:
        tell(f"{model} already exists.")
    elif output_format:
        print_rows(RUN_FIELDS, [created.run.row()], output_format)
    else:
        print(summary(created.run))
    if created.run and not created.run.frequent:
        cause = (
            "no item reaches the frequent line; try `darm-pg suggest`" if created.run.baskets else "no row counts yet"
        )
        tell(f"There are no itemsets: {cause}.")
    if created.missing_indexes:
        tell("\n  ".join(["Runs scan the table until these indexes exist:", *created.missing_indexes]))
