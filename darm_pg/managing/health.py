"""How fresh and how healthy each model is, and what its runs did."""

from __future__ import annotations

import shlex
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import Literal

import psycopg
from psycopg.rows import class_row

from darm_pg.capture.interruption import interruption
from darm_pg.capture.survey import Survey, survey
from darm_pg.db.connection import Connection, Database, scalar, translated_errors
from darm_pg.db.publications import REMEDY, unaccepted_publications
from darm_pg.errors import DatabaseError, UsageError
from darm_pg.models.definition import CaptureBroken
from darm_pg.models.model import Model, load_model, lock_table, model_names
from darm_pg.results.runs import Mode

MAX_PENDING = 1_000_000
_NEAR_THE_LIMIT = 0.8
# Models that run one after the other are always a few rows apart.
_FAR_BEHIND_ROWS, _FAR_BEHIND_SECONDS = 10_000, 3600


@dataclass
class Status:
    model: str
    baskets: int | None
    pending: int | None
    """Logged rows that no run has consumed yet."""
    last_success_at: datetime | None
    age_seconds: float | None
    last_error: str | None
    frequent: int | None
    semi_frequent: int | None
    max_itemsets: int
    capture: Literal["ok", "interrupted", "broken", "unknown"] = "unknown"
    """`interrupted` means that the next run rebuilds; `unknown`, that this role may not inspect the capture."""
    problems: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    window_start: datetime | None = None
    window_end: datetime | None = None
    held_back: int = 0
    """Logged rows that stay for this model alone, since another one is past them."""

    @property
    def ok(self) -> bool:
        return not self.problems


@dataclass(frozen=True)
class RecordedRun:
    """A row of darm.runs."""

    model: str
    started_at: datetime
    mode: Mode
    reason: str
    baskets: int | None
    deleted: int | None
    inserted: int | None
    baskets_read: int | None
    frequent: int | None
    semi_frequent: int | None
    seconds: float


def status(
    database: Database, *models: str, max_age: str | timedelta | None = None, max_pending: int = MAX_PENDING
) -> list[Status]:
    """The health of the models, by default all. It changes nothing, and waits for no worker and no source table."""
    with database.transaction(snapshot=True) as conn:
        names = model_names(conn, models)
        return read_statuses(conn, names, None if max_age is None else _seconds(conn, max_age), max_pending)


def read_statuses(
    conn: Connection, names: list[str], age_limit: float | None = None, max_pending: int = MAX_PENDING
) -> list[Status]:
    query = """SELECT model, baskets, pending, last_success_at, last_error, frequent, semi_frequent, max_itemsets,
                      held_back,
                      CASE WHEN window_start >= '0001-01-02' THEN window_start END AS window_start, window_end,
                      extract(epoch FROM now() - last_success_at)::numeric(20, 3)::float8 AS age_seconds
               FROM darm.status WHERE model = ANY (%s) ORDER BY model"""
    statuses = conn.cursor(row_factory=class_row(Status)).execute(query, [names]).fetchall()
    sees_capture = scalar(conn, "SELECT has_table_privilege('darm.capture', 'SELECT')")
    published = unaccepted_publications(conn)
    for one in statuses:
        if sees_capture:
            _inspect_capture(conn, one)
        _judge(one, age_limit, max_pending)
        if one.baskets == 0:
            _warn_if_emptied(conn, one)
        if published:
            one.warnings.append(
                f"The publication {published} includes darm-pg's tables, and a subscriber that lacks them stops. "
                + REMEDY
            )
    return statuses


def runs(database: Database, *models: str, limit: int | None = None) -> list[RecordedRun]:
    """The recorded runs of the models, by default all, newest first."""
    if limit is not None and limit < 0:
        raise UsageError(f"limit is {limit}, but it cannot be negative. Leave it out to get every run.")
    with database.transaction() as conn:
        return read_runs(conn, model_names(conn, models), limit)


def read_runs(conn: Connection, names: list[str], limit: int | None = None) -> list[RecordedRun]:
    query = """SELECT model, started_at, mode, reason, baskets, deleted, inserted, baskets_read, frequent,
                      semi_frequent, seconds
               FROM darm.runs WHERE model = ANY (%s) ORDER BY id DESC LIMIT %s"""
    return conn.cursor(row_factory=class_row(RecordedRun)).execute(query, [names, limit]).fetchall()


def _seconds(conn: Connection, interval: str | timedelta) -> float:
    try:
        seconds = float(scalar(conn, "SELECT extract(epoch FROM %s::interval)", [interval]))
    except psycopg.DataError:
        seconds = 0
    if seconds <= 0:
        raise UsageError(f"--max-age is {str(interval)!r}, which is not a positive interval. Write it like '15 min'.")
    return seconds


def _judge(one: Status, age_limit: float | None, max_pending: int) -> None:
    if one.last_error and one.last_error not in one.problems:
        one.problems.append(f"The last run failed: {one.last_error}")
    if one.age_seconds is None:
        one.problems.append("It has not been built: `create` is still running, or was killed. If so, repeat it.")
    elif age_limit and one.age_seconds > age_limit:
        age, limit = (timedelta(seconds=round(seconds)) for seconds in (one.age_seconds, age_limit))
        one.problems.append(f"The last good run was {age} ago, and --max-age is {limit}. Check the worker.")
    if one.pending is None:
        one.capture = "broken"
        one.problems.append("A log table is missing. The next run restores it and rebuilds.")
    elif one.pending > max_pending:
        one.problems.append(
            f"{one.pending:,} logged rows are waiting, and --max-pending is {max_pending:,}. Run the worker more often."
        )
    is_behind = one.held_back >= _FAR_BEHIND_ROWS or (one.age_seconds or 0) >= _FAR_BEHIND_SECONDS
    if one.held_back and (is_behind or one.problems):
        one.warnings.append(
            f"It is holding the log back: {one.held_back:,} rows that another model has read are kept for this one. "
            "Get it running again, or drop it."
        )
    itemsets = (one.frequent or 0) + (one.semi_frequent or 0)
    if itemsets >= _NEAR_THE_LIMIT * one.max_itemsets:
        one.warnings.append(
            f"It has {itemsets:,} itemsets, and runs fail above {one.max_itemsets:,}. "
            "Raise --max-itemsets or --min-support with `darm-pg alter`."
        )


def _warn_if_emptied(conn: Connection, one: Status) -> None:
    query = "SELECT baskets FROM darm.runs WHERE model = %s AND baskets > 0 ORDER BY id DESC LIMIT 1"
    if before := scalar(conn, query, [one.model]):
        advice = "Check that the source still has rows that count."
        if one.window_end:
            advice = (
                f"Its window now ends at {one.window_end.isoformat(' ', 'seconds')}. "
                "To keep an earlier period, give the same --now to every run."
            )
        one.warnings.append(f"Its number of baskets has fallen from {before:,} to 0. {advice}")


def _inspect_capture(conn: Connection, one: Status) -> None:
    model = load_model(conn, one.model)
    try:
        with translated_errors(), conn.transaction():
            surveys = survey(conn, model)
    except (CaptureBroken, DatabaseError) as error:
        one.capture = "broken"
        one.problems.append(str(error))
    else:
        if model.state:
            _judge_surveys(one, surveys)
    for table in _orphaned_feeds(conn, model):
        one.problems.append(
            f"An `alter` that did not finish left a capture on {table}, whose log no run consumes. "
            f"To remove it, run: darm-pg alter {shlex.quote(model.name)}"
        )


def _judge_surveys(one: Status, surveys: list[Survey]) -> None:
    if any(side.is_awaited for side in surveys):
        one.capture = "ok"
        one.warnings.append("Its tables were busy during the upgrade, so its next run moves it to their shared logs.")
        return
    # A partition that has not been adopted yet has no triggers either, and that is in order.
    unwatched = [t.name for side in surveys for t in side.unwatched if t.is_root or t.oid in side.adopted]
    reason = interruption(surveys)
    one.capture = "broken" if unwatched else "interrupted" if reason else "ok"
    if unwatched:
        one.problems.append(
            f"The capture triggers on {', '.join(unwatched)} are missing or disabled. "
            "The next run repairs them and rebuilds."
        )
    elif reason:
        one.warnings.append(f"The next run rebuilds, because {reason}.")
    elif moved := [table.name for side in surveys for table in side.joined + side.departed]:
        one.warnings.append(f"The next run accounts for tables that joined or left the source: {', '.join(moved)}.")


def _orphaned_feeds(conn: Connection, model: Model) -> list[str]:
    """The tables of the model's unused feeds. One that a running `alter` is about to use looks the same."""
    query = """SELECT table_name FROM darm.feed f JOIN darm.capture c ON c.id = f.capture_id
               WHERE model_id = %s AND f.id <> ALL (%s) AND NOT EXISTS (
                   SELECT FROM pg_locks l JOIN pg_database d ON d.oid = l.database
                   WHERE d.datname = current_database() AND l.relation = to_regclass(%s) AND l.mode = 'ExclusiveLock')
               ORDER BY f.id"""
    rows = conn.execute(query, [model.id, list(model.feeds), lock_table(model.id).as_string()])
    return [table for (table,) in rows]
