"""grant and revoke."""

from __future__ import annotations

import click

from darm_pg.cli.options import with_database
from darm_pg.db import roles
from darm_pg.db.connection import Database
from darm_pg.output import tell


@click.command()
@click.argument("role")
@click.option(
    "--as",
    "kind",
    type=click.Choice(roles.KINDS),
    required=True,
    help="A worker runs models; an analyst reads the views; an app calls darm.recommend.",
)
@with_database
def grant(database: Database, role: str, kind: roles.Kind) -> None:
    """Give a role just what it needs, on every model now and later."""
    roles.grant(database, role, kind)
    tell(f"Granted {kind} to {role}.")


@click.command()
@click.argument("role")
@click.option("--as", "kind", type=click.Choice(roles.KINDS), help="Take back only this kind. Default: all.")
@with_database
def revoke(database: Database, role: str, kind: roles.Kind | None) -> None:
    """Take back what `grant` gave a role."""
    kept = roles.revoke(database, role, kind)
    tell(f"Revoked {kind or 'every kind'} from {role}.")
    if kept:
        tell(f"It keeps privileges that `grant` did not give, on {', '.join(kept)}. Use REVOKE for those.")
