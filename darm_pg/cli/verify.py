"""verify."""

import sys
from dataclasses import asdict

import click

from darm_pg import progress
from darm_pg.cli.options import format_option, mining_options, with_database
from darm_pg.db.connection import Database
from darm_pg.output import counted, print_rows, printable
from darm_pg.verifying import verification


@click.command()
@click.argument("model")
@mining_options
@format_option(default=None)
@with_database
def verify(database: Database, model: str, output_format: str | None) -> None:
    """Compare a model with a recount from scratch, changing nothing."""
    with progress.shown():
        result = verification.verify(database, model)
    if output_format:
        columns = ("model", "ok", "baskets", "itemsets", "rules", "problems")
        print_rows(columns, [asdict(result) | {"ok": result.ok}], output_format)
    elif result.ok:
        totals = {"basket": result.baskets, "itemset": result.itemsets, "rule": result.rules}
        baskets, itemsets, rules = (counted(total or 0, noun) for noun, total in totals.items())
        print(f"{model}: equal to a recount of {baskets} ({itemsets}, {rules})")
    else:
        print("\n".join(map(printable, [f"{model}: not verified", *result.problems])))
    sys.exit(0 if result.ok else 3)
