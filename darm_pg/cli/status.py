"""status."""

from __future__ import annotations

import sys
from collections.abc import Callable
from dataclasses import asdict, fields

import click

from darm_pg.cli.options import format_option, with_database
from darm_pg.db.connection import Database
from darm_pg.managing import health
from darm_pg.managing.health import Status
from darm_pg.output import print_rows, tell

_TABLE_COLUMNS = ("model", "ok", "capture", "baskets", "frequent", "pending", "last_success_at")
_ALL_COLUMNS = ("model", "ok", *(field.name for field in fields(Status)[1:]))

_GAUGES: dict[str, tuple[str, Callable[[Status], float | None]]] = {
    "darm_ok": ("Whether `status --check` finds no problem.", lambda s: s.ok),
    "darm_failing": ("Whether the last run failed.", lambda s: s.last_error is not None),
    "darm_capture_broken": (
        "Whether changes are escaping capture.",
        lambda s: None if s.capture == "unknown" else s.capture == "broken",
    ),
    "darm_last_success_timestamp_seconds": (
        "The instant that the results are true of.",
        lambda s: s.last_success_at.timestamp() if s.last_success_at else None,
    ),
    "darm_pending_rows": ("Logged rows that no run has consumed.", lambda s: s.pending),
    "darm_held_back_rows": ("Logged rows that are kept for this model alone.", lambda s: s.held_back),
    "darm_baskets": ("Baskets in the model.", lambda s: s.baskets),
    "darm_frequent_itemsets": ("Frequent itemsets.", lambda s: s.frequent),
    "darm_semi_frequent_itemsets": ("Semi-frequent itemsets.", lambda s: s.semi_frequent),
    "darm_max_itemsets": ("Runs fail above this many frequent and semi-frequent itemsets.", lambda s: s.max_itemsets),
}


@click.command()
@click.argument("models", metavar="[MODEL]...", nargs=-1)
@click.option("--check", is_flag=True, help="Exit with 3 if there is a problem; print nothing else without --format.")
@click.option("--max-age", metavar="INTERVAL", help="An older result is a problem, such as '15 min'. Default: none.")
@click.option(
    "--max-pending",
    metavar="ROWS",
    type=click.IntRange(0),
    default=health.MAX_PENDING,
    help=f"A larger backlog is a problem. Default: {health.MAX_PENDING}.",
)
@format_option("prometheus", default=None)
@with_database
def status(
    database: Database,
    models: tuple[str, ...],
    check: bool,
    max_age: str | None,
    max_pending: int,
    output_format: str | None,
) -> None:
    """Show how fresh and how healthy the models (default: all) are."""
    statuses = health.status(database, *models, max_age=max_age, max_pending=max_pending)
    rows = [asdict(one) | {"ok": one.ok} for one in statuses]
    if output_format == "prometheus":
        print(_metrics(statuses), end="")
    elif output_format in ("csv", "json"):
        print_rows(_ALL_COLUMNS, rows, output_format)
    else:
        if not statuses:
            tell("There are no models. Start with `darm-pg create`.")
        elif output_format or not check or sys.stdout.isatty():
            window = ("window_start", "window_end") if any(one.window_end for one in statuses) else ()
            held_back = ("held_back",) if any(one.held_back for one in statuses) else ()
            print_rows((*_TABLE_COLUMNS, *window, *held_back), rows, "table")
            sys.stdout.flush()
        for one in statuses:
            tell(*(f"Problem: {one.model}: {problem}" for problem in one.problems))
            tell(*(f"Warning: {one.model}: {warning}" for warning in one.warnings))
    if check and not all(one.ok for one in statuses):
        sys.exit(3)


def _metrics(statuses: list[Status]) -> str:
    from prometheus_client import CollectorRegistry, Gauge, generate_latest

    registry = CollectorRegistry()
    for name, (meaning, value_of) in _GAUGES.items():
        gauge = Gauge(name, meaning, ["model"], registry=registry)
        for one in statuses:
            if (value := value_of(one)) is not None:
                gauge.labels(one.model).set(value)
    return generate_latest(registry).decode()
