"""run and rebuild."""

from __future__ import annotations

import signal
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import asdict
from typing import Any

import click

from darm_pg import progress
from darm_pg.cli.options import format_option, mining_options, with_database
from darm_pg.db.connection import Database
from darm_pg.errors import UsageError
from darm_pg.output import counted, print_rows, printable, tell
from darm_pg.results.runs import RUN_FIELDS, Run
from darm_pg.run import watching, worker
from darm_pg.run.watching import INTERVAL

_LISTED = 10

now_option = click.option("--now", metavar="TIMESTAMP", help="Where the window ends, for this command only.")


@click.command()
@click.argument("models", metavar="[MODEL]...", nargs=-1)
@click.option("--watch", is_flag=True, help="Keep running until SIGTERM or Ctrl-C, and reconnect when need be.")
@click.option(
    "--interval", metavar="SECONDS", type=float, help=f"The pause between rounds of --watch. Default: {INTERVAL:g}."
)
@click.option("--explain", is_flag=True, help="Show the paper's classes A to D, promotions and demotions.")
@now_option
@mining_options
@format_option(default=None)
@with_database
def run(
    database: Database,
    models: tuple[str, ...],
    watch: bool,
    interval: float | None,
    explain: bool,
    now: str | None,
    output_format: str | None,
) -> None:
    """Bring the models (default: all) up to date."""
    if watch:
        if now is not None:
            raise UsageError("--now would stop the clock that --watch follows. Leave out one of them.")
        endless = watching.watch(
            database, *models, interval=INTERVAL if interval is None else interval, explain=explain
        )
        _follow(endless, output_format, explain=explain)
        return
    if interval is not None:
        raise UsageError("--interval is the pause between rounds of --watch. Add --watch, or leave it out.")
    with progress.shown():
        runs = list(worker.run_each(database, models, now=now, explain=explain))
    show(runs, output_format, explain=explain)
    if not runs and sys.stderr.isatty():
        tell("There are no models. Start with `darm-pg create`.")
    if errors := [one.error for one in runs if one.error]:
        sys.exit(2 if all(isinstance(error, UsageError) for error in errors) else 1)


@click.command()
@click.argument("model")
@now_option
@mining_options
@format_option(default=None)
@with_database
def rebuild(database: Database, model: str, now: str | None, output_format: str | None) -> None:
    """Mine a model afresh from its table."""
    with progress.shown():
        finished = worker.rebuild(database, model, now=now)
    show([finished], output_format, explain=False)


def _follow(endless: Iterator[Run], output_format: str | None, *, explain: bool) -> None:
    """Show the runs that did something, as they end. SIGTERM rolls back the one in progress and exits with 0."""
    is_stopping = False

    def stop(*signal_and_frame: object) -> None:
        # The flag is for when a clean-up handler swallows the exception.
        nonlocal is_stopping
        is_stopping = True
        raise KeyboardInterrupt

    def eventful() -> Iterator[Run]:
        while not is_stopping:
            sys.stdout.flush()
            with progress.shown():
                one = next(endless)
            if one.mode not in ("idle", "busy"):
                yield one

    signal.signal(signal.SIGTERM, stop)
    with suppress(KeyboardInterrupt):
        if output_format == "table":  # Its columns are as wide as their rows, so each run is a table of its own.
            for one in eventful():
                show([one], output_format, explain=explain)
        else:
            show(eventful(), output_format, explain=explain)


def show(runs: Iterable[Run], output_format: str | None, *, explain: bool) -> None:
    """Without a format, success is silent unless a person is watching, so that cron sends no mail."""
    explained = ("classes", "promoted", "demoted") if explain else ()

    def rows() -> Iterator[dict[str, Any]]:
        for one in runs:
            _tell_error(one)
            yield one.row() | (asdict(one.explanation) if one.explanation else dict.fromkeys(explained))

    if output_format:
        print_rows((*RUN_FIELDS, *explained), rows(), output_format)
        return
    for one in runs:
        _tell_error(one)
        if not one.error and (explain or sys.stdout.isatty()):
            print("\n".join([summary(one), *_explanation(one)]))


def _tell_error(run: Run) -> None:
    if run.error:
        tell(f"Error: {run.model}: {run.error}")


def summary(run: Run) -> str:
    head = printable(f"{run.model}: {run.mode} ({run.reason})")
    if run.baskets is None:
        return head
    changes = f" (-{run.deleted:,} +{run.inserted:,})" if run.deleted or run.inserted else ""
    return (
        f"{head}. {counted(run.baskets, 'basket')}{changes}, {run.frequent:,} frequent and "
        f"{counted(run.semi_frequent or 0, 'semi-frequent itemset')}, {run.seconds:.2f} s"
    )


def _explanation(run: Run) -> Iterable[str]:
    if run.explanation is None:
        return
    from darm_pg.run.explanation import CLASS_MEANINGS

    for name, size in run.explanation.classes.items():
        yield f"  class {name}: {size:,} {CLASS_MEANINGS[name]}"
    for label, itemsets in (("promoted", run.explanation.promoted), ("demoted", run.explanation.demoted)):
        listed = ["{" + ", ".join(items) + "}" for items in itemsets[:_LISTED]] + ["..."] * (len(itemsets) > _LISTED)
        yield printable(f"  {label}: {len(itemsets):,} {' '.join(listed)}".rstrip())
