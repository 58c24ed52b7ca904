"""`darm-pg demo`."""

from __future__ import annotations

import shlex
from typing import Any

import click
from click.core import ParameterSource

from darm_pg import progress
from darm_pg.cli.load import file_options
from darm_pg.cli.models import given, threshold_options
from darm_pg.db.connection import Database
from darm_pg.demo.server import PrivateServer
from darm_pg.demo.tour import Tour, heading, say
from darm_pg.errors import UsageError
from darm_pg.models.settings import Settings

_ORDERS = 500_000


@click.command()
@click.argument("files", metavar="[FILE]...", nargs=-1, type=click.Path(exists=True, dir_okay=False))
@click.option("--keep", is_flag=True, help="Leave the server running, and print its DSN.")
@click.option(
    "--orders",
    metavar="N",
    type=click.IntRange(100, 100_000_000),
    help=f"The size of the generated shop. Default: {_ORDERS}.",
)
@threshold_options
@file_options
def demo(files: tuple[str, ...], keep: bool, orders: int | None, **options: Any) -> None:
    """Try darm-pg on a private, throwaway server.

    Loads a generated shop, or your FILEs as `load` does; then mines, deletes, maintains, verifies and
    shows rules. No database of yours is touched. For files, thresholds default to `suggest`'s choice.
    """
    from darm_pg.demo import datasets  # Imported here to keep NumPy out of `darm-pg --help`.

    thresholds = given({name: options.pop(name) for name in list(options) if _is_threshold(name)})
    Settings().updated(thresholds)
    _refuse_unused(set(options) if not files else {"orders"}, "with files" if files else "without files")

    with PrivateServer() as server, Database(server.dsn) as database:
        say(f"Started a private PostgreSQL server in {server.folder}")
        heading("Load your files" if files else "Fill a shop")
        with progress.shown():
            if files:
                data = datasets.loaded_files(database, files, options, thresholds)
            else:
                progress.step("Generating orders")
                data = datasets.generated_shop(database, orders or _ORDERS, thresholds)
        say(*data.notes)
        Tour(database, data).give()
        if keep:
            _say_how_to_go_on(server, data.model)
            server.keep = True
    if not keep:
        say("", "Removed the server. With --keep it stays up, for you to explore.")


def _is_threshold(name: str) -> bool:
    return name.startswith(("min_", "max_")) or name == "decrement"


def _refuse_unused(names: set[str], situation: str) -> None:
    context = click.get_current_context()
    for option in context.command.params:
        if option.name in names and context.get_parameter_source(option.name) == ParameterSource.COMMANDLINE:
            raise UsageError(f"{option.opts[0]} means nothing {situation}. Leave it out.")


def _say_how_to_go_on(server: PrivateServer, model: str) -> None:
    heading("The server is still running")
    say(
        f"export DARM_DSN={shlex.quote(server.dsn)}",
        f"darm-pg rules {model}",
        f'{shlex.quote(str(server.bin / "psql"))} "$DARM_DSN"',
        "",
        "To stop it and remove its files:",
        server.removal_command,
    )
