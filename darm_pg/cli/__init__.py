"""The command line: a thin layer over the Python API."""

from __future__ import annotations

import gc
import importlib
import os
import signal
import sys
from typing import Any

import click

from darm_pg.errors import DarmError, UsageError
from darm_pg.output import tell

# A command's module is imported only when it runs: start-up is a large part of a cron run.
_MODULE_OF_COMMAND = {
    "demo": "demo",
    "install": "schema",
    "uninstall": "schema",
    "compile": "compile",
    "grant": "roles",
    "revoke": "roles",
    "load": "load",
    "suggest": "suggest",
    "create": "models",
    "alter": "models",
    "drop": "models",
    "apply": "models",
    "run": "run",
    "rebuild": "run",
    "status": "status",
    "verify": "verify",
    "itemsets": "queries",
    "rules": "queries",
    "pairs": "queries",
    "compare": "queries",
    "segments": "queries",
    "recommend": "queries",
    "evaluate": "evaluate",
    "report": "report",
    "hide": "hiding",
    "unhide": "hiding",
    "publish": "hiding",
    "unpublish": "hiding",
    "sanitize": "hiding",
}


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_MODULE_OF_COMMAND)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _MODULE_OF_COMMAND:
            return None
        module = importlib.import_module(f"darm_pg.cli.{_MODULE_OF_COMMAND[cmd_name]}")
        command: click.Command = getattr(module, cmd_name)
        return command

    def resolve_command(self, ctx: click.Context, args: list[str]) -> Any:
        name, command, arguments = super().resolve_command(ctx, args)
        if command:
            _refuse_repeats(click.Context(command, ctx, name), arguments)
        return name, command, arguments

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except DarmError as error:
            tell(f"Error: {error}")
            ctx.exit(2 if isinstance(error, UsageError) else 1)


def _refuse_repeats(ctx: click.Context, arguments: list[str]) -> None:
    """Click would silently keep the last value."""
    given = ctx.command.make_parser(ctx).parse_args(list(arguments))[2]
    for option in given:
        if isinstance(option, click.Option) and not (option.multiple or option.is_flag) and given.count(option) > 1:
            raise click.UsageError(f"{option.opts[-1]} takes one value, but was given more than once. Keep one.", ctx)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.option("--dsn", metavar="DSN", multiple=True, help="Connection string; may also follow the command.")
@click.version_option(package_name="darm-pg")
def cli(dsn: tuple[str, ...]) -> None:
    """Association rules that stay exact and current inside PostgreSQL."""


def main() -> None:
    # Imports make many objects and no garbage; collecting among them costs a tenth of a short run.
    gc.set_threshold(200_000)
    # A thread that waits for the server should not also wait long for one that imports.
    sys.setswitchinterval(0.0002)
    # No linear algebra happens here, and starting its threads slows the import of NumPy.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # Unwinding cancels the running statement and undoes an unfinished `create`.
    signal.signal(signal.SIGTERM, lambda number, frame: sys.exit(128 + number))
    try:
        cli(prog_name="darm-pg")
    finally:
        gc.freeze()
