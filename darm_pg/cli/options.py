"""Options that most commands share."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import click

from darm_pg.db.connection import Database

Command = Callable[..., Any]


def with_database(command: Command) -> Command:
    """Add --dsn, and pass the open Database as the command's first argument."""

    @click.option("--dsn", metavar="DSN", help="Connection string. Default: DARM_DSN, else the PG* variables.")
    @functools.wraps(command)
    def connected(dsn: str | None, **arguments: Any) -> Any:
        means = {name: arguments.pop(name, None) for name in ("memory", "cluster")}
        named = {dsn, *click.get_current_context().find_root().params.get("dsn", ())} - {None}
        if len(named) > 1:
            raise click.UsageError("--dsn takes one value, but was given more than once. Keep one.")
        with Database(next(iter(named), None), **means) as database:
            return command(database, **arguments)

    return connected


def format_option(*extra_formats: str, default: str | None = "table") -> Callable[[Command], Command]:
    return click.option(
        "--format",
        "output_format",
        type=click.Choice(["table", "csv", "json", *extra_formats]),
        default=default,
        help="How to print; json is one object per line.",
    )


def combined(*options: Callable[[Command], Command]) -> Callable[[Command], Command]:
    """Several option decorators as one, in the order of the help text."""
    return lambda command: functools.reduce(lambda inner, option: option(inner), reversed(options), command)


# `with_database` takes --memory and --cluster.
memory_option = click.option(
    "--memory", metavar="SIZE", help="Memory budget, such as 1GB. Default: half of the machine's."
)
mining_options = combined(
    memory_option,
    click.option("--cluster", metavar="ADDRESS", help="A Dask scheduler to run full builds on."),
)
