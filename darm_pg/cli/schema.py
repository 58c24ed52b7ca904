"""install and uninstall."""

import click

from darm_pg import progress
from darm_pg.cli.options import with_database
from darm_pg.db import installation
from darm_pg.db.connection import Database
from darm_pg.managing import removal, upgrading
from darm_pg.output import tell


@click.command()
@click.option("--sql", "print_only", is_flag=True, help="Print the SQL of a first install instead.")
@click.option("--allow-published", is_flag=True, help="Accept that a publication replicates darm-pg's tables.")
@with_database
def install(database: Database, print_only: bool, allow_published: bool) -> None:
    """Create, upgrade or repair the darm schema."""
    if print_only:
        print(installation.install_sql(allow_published=allow_published))
    else:
        with progress.shown():
            has_changed = upgrading.install(database, allow_published=allow_published)
        tell("Installed the darm schema." if has_changed else "The darm schema is up to date.")


@click.command()
@with_database
def uninstall(database: Database) -> None:
    """Remove every model, every trigger and the darm schema."""
    tell("Removed darm-pg from the database." if removal.uninstall(database) else "darm-pg is not installed here.")
