"""Adds, repairs and removes triggers. Each step is one message to the server, and locks one table for a moment."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import TypeVar

from psycopg import sql

from darm_pg.capture import log
from darm_pg.capture.survey import Survey
from darm_pg.db.connection import LOCK_NOT_AVAILABLE, Database, scalar
from darm_pg.errors import DatabaseError
from darm_pg.progress import step

PATIENCE_SECONDS = 30
_DEADLOCK = "40P01"
# A later commit that waits for the disk takes these with it.
_REPAIR = sql.SQL("SET LOCAL synchronous_commit = off; SELECT darm.repair_triggers({}, {}::oid)")
_REMOVE = sql.SQL("SET LOCAL synchronous_commit = off; SELECT darm.remove_triggers({}, {}::oid, {})")
_NO_FEEDS = sql.Literal("{}")

Result = TypeVar("Result")


def patiently(attempt: Callable[[], Result], what: str) -> Result:
    """Repeat a transaction that gives up quickly on a lock, letting writers pass in between."""
    deadline = time.monotonic() + PATIENCE_SECONDS
    while True:
        try:
            return attempt()
        except DatabaseError as error:
            if error.sqlstate not in (LOCK_NOT_AVAILABLE, _DEADLOCK):
                raise
            if time.monotonic() > deadline:
                raise DatabaseError(
                    f"Could not lock {what} within {PATIENCE_SECONDS} seconds. Look for a long transaction "
                    "in pg_stat_activity, and try again when it has ended.",
                    error.sqlstate,
                ) from error
        step(f"Waiting for a lock on {what}")
        time.sleep(0.4)


def repair(database: Database, survey: Survey) -> None:
    """Have all of a feed's tables log what it needs."""
    patiently(partial(repair_logs, database, survey.capture), f"the log of {survey.root.name}")
    for table in survey.unwatched:
        patiently(partial(repair_table, database, survey.capture, table.oid), table.name)


def repair_logs(database: Database, capture: int) -> None:
    database.at_once(sql.SQL("SELECT darm.repair_logs({})").format(capture))


def repair_table(database: Database, capture: int, oid: int) -> None:
    _unless_dropped(database, oid, _REPAIR.format(capture, oid))


def remove_from_table(
    database: Database, capture: int, oid: int, leaving: sql.Composable = _NO_FEEDS, first: sql.Composable | None = None
) -> None:
    """`leaving` is an array of the feeds that are about to go, and `first` a statement to run beforehand."""
    statement = _REMOVE.format(capture, oid, leaving)
    _unless_dropped(database, oid, sql.SQL("{}; {}").format(first, statement) if first else statement)


def unused_triggers(leaving: sql.Composable = _NO_FEEDS) -> sql.Composed:
    """A query for the capture, oid and name of each table whose triggers no other feed needs."""
    query = """SELECT DISTINCT id, table_oid, table_oid::regclass::text
               FROM darm.unused_captures({}) id JOIN darm.trigger ON capture = id::text ORDER BY 1, 2"""
    return sql.SQL(query).format(leaving)


def tidy(database: Database, surveys: Sequence[Survey]) -> None:
    """After a run: clear the logs, and catch up with whatever the surveys found out of date."""
    log.clear(database, [survey.capture for survey in surveys])
    if captures := [survey.capture for survey in surveys if _is_untidy(survey)]:
        bring_up_to_date(database, captures)
    elif any(len(survey.logs) > 1 for survey in surveys):
        database.at_once(sql.SQL("SELECT darm.sweep()"))


def _is_untidy(survey: Survey) -> bool:
    current = next((one.id for one in survey.logs if one.is_current), None)
    return (
        survey.has_leftovers
        or any(marker.kind == "unreadable" for marker in survey.markers)
        or any(not table.is_member for table in survey.tables)
        or any(t.needs_triggers and (t.log_id != current or not t.is_preferred) for t in survey.tables)
    )


def bring_up_to_date(database: Database, captures: Sequence[int]) -> None:
    """Log no more than the feeds need, in the safest way. No result depends on it, so it gives way to any lock."""
    outdated = """
        SELECT oid, is_member FROM darm.survey((SELECT min(id) FROM darm.feed WHERE capture_id = %(capture)s))
        WHERE trigger_print <> '' AND CASE
            WHEN is_member THEN log_id IS DISTINCT FROM (SELECT darm.current_log(%(capture)s)) OR NOT is_preferred
            ELSE oid::text NOT IN (
                SELECT jsonb_object_keys(adopted -> f.id::text) FROM darm.feed f JOIN darm.model_state USING (model_id)
                WHERE capture_id = %(capture)s) END"""
    for capture in captures:
        with suppress(DatabaseError):
            repair_logs(database, capture)
            with database.transaction() as conn:
                tables = conn.execute(outdated, {"capture": capture}).fetchall()
            for oid, is_member in tables:
                (repair_table if is_member else remove_from_table)(database, capture, oid)
    with suppress(DatabaseError):
        for capture, oid, _ in database.at_once(unused_triggers()):
            remove_from_table(database, capture, oid)
    with suppress(DatabaseError):
        database.at_once(sql.SQL("SELECT darm.sweep(); SELECT darm.apply_privileges()"))


def _unless_dropped(database: Database, oid: int, statement: sql.Composable) -> None:
    try:
        database.at_once(statement)
    except DatabaseError as error:
        # A table that was dropped or renamed meanwhile is for the next survey to judge.
        with database.transaction() as conn:
            if error.sqlstate != "42P01" and scalar(conn, "SELECT true FROM pg_class WHERE oid = %s", [oid]):
                raise
