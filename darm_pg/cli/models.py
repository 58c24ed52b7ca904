"""create, alter, drop and apply."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from dataclasses import fields
from typing import Any, get_args

import click

from darm_pg import progress
from darm_pg.cli.options import Command, combined, format_option, mining_options, with_database
from darm_pg.cli.run import now_option, summary
from darm_pg.db.connection import Database
from darm_pg.managing import applying, lifecycle, removal
from darm_pg.models.arguments import flag
from darm_pg.models.settings import Group, Settings
from darm_pg.output import print_rows, printable, tell
from darm_pg.results.runs import RUN_FIELDS


def _settings_options(*groups: Group) -> Callable[[Command], Command]:
    return combined(
        *(
            click.option(flag(s.name), metavar=s.metadata["metavar"], help=s.metadata["help"], multiple=s.default == ())
            for s in fields(Settings)
            if s.metadata["group"] in groups
        )
    )


source_options = _settings_options("source")
threshold_options = _settings_options("threshold")
_model_options = combined(_settings_options(*get_args(Group)), now_option, mining_options, format_option(default=None))


def given(options: dict[str, Any]) -> dict[str, Any]:
    """The options that were on the command line."""
    return {name: value for name, value in options.items() if value not in (None, ())}


@click.command()
@click.argument("model")
@_model_options
@click.option("--if-not-exists", is_flag=True, help="Do nothing if the model exists.")
@with_database
def create(database: Database, model: str, output_format: str | None, **options: Any) -> None:
    """Start capture on a table and mine it."""
    with progress.shown():
        created = lifecycle.create(database, model, **given(options))
    _report(model, created, output_format)


@click.command()
@click.argument("model")
@_model_options
@click.option(
    "--unset",
    metavar="OPTION",
    multiple=True,
    type=click.Choice([flag(setting.name)[2:] for setting in fields(Settings)]),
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


@click.command()
@click.argument("file", type=click.Path(dir_okay=False))
@click.option("--check", is_flag=True, help="Change nothing: print the differences, and exit with 3 if there are any.")
@click.option("--prune", is_flag=True, help="Also drop the models that the file lacks.")
@mining_options
@with_database
def apply(database: Database, file: str, check: bool, prune: bool) -> None:
    """Create and alter models to match a TOML file of [models.NAME] tables."""
    changes = applying.apply_each(database, file, check=check, prune=prune)
    has_differed = False
    while change := _next_shown(changes):
        has_differed = True
        follows = ["to follow a change of its table"] * (change.action == "alter" and not change.differences)
        lines = [f"{change.action} {change.model}", *map(str, change.differences), *follows]
        print("\n  ".join(map(printable, lines)), flush=True)
        if change.run:
            _report(change.model, lifecycle.Created(change.run, change.missing_indexes), None)
    if not has_differed:
        tell("The models match the file.")
    elif check:
        sys.exit(3)


def _next_shown(changes: Iterator[applying.Change]) -> applying.Change | None:
    with progress.shown():
        return next(changes, None)


def _report(model: str, created: lifecycle.Created, output_format: str | None) -> None:
    if created.run is None:
        tell(f"{model} already exists.")
        if created.differences:
            opening = "Warning: it keeps other settings than were given. `darm-pg alter` or `apply` would change:"
            tell("\n  ".join([opening, *map(str, created.differences)]))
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
