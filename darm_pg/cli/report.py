"""report."""

from pathlib import Path
from typing import Any

import click

from darm_pg import progress
from darm_pg.cli.options import with_database
from darm_pg.db.connection import Database
from darm_pg.output import tell
from darm_pg.report import LIMIT, page


@click.command()
@click.argument("model")
@click.option("--output", required=True, type=click.Path(dir_okay=False, path_type=Path), help="The page to write.")
@click.option("--segment", metavar="VALUE", help="Put only this segment on the page. Default: all, with a choice.")
@click.option("--spread", metavar="COL", help="Count this column's distinct values, such as customers, for each.")
@click.option("--live", is_flag=True, help="Count those in the source as it is now, not as of the last run.")
@click.option("--limit", metavar="K", default=LIMIT, help=f"Hold at most K pairs and K larger rules. Default: {LIMIT}.")
@with_database
def report(database: Database, model: str, output: Path, **options: Any) -> None:
    """Write one self-contained HTML page about a model."""
    with progress.shown():
        notes = page.report(database, model, output, **options)
    tell(*notes)
