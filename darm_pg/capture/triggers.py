"""Sets up, repairs and removes a capture, never making writers wait long."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from typing import TypeVar

from psycopg.types.json import Jsonb

from darm_pg.capture.survey import Survey, SurveyedTable
from darm_pg.db.connection import LOCK_NOT_AVAILABLE, Connection, Database, scalar, trusted
from darm_pg.errors import DatabaseError
from darm_pg.models.source import Tracked
from darm_pg.progress import step

PATIENCE_SECONDS = 30
_DEADLOCK = "40P01"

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


def define(conn: Connection, model_id: int, side: Tracked) -> int:
    """Make a capture's log tables and functions; `repair` then adds its triggers."""
    capture: int = scalar(
        conn,
        "INSERT INTO darm.capture (model_id, table_name, columns) VALUES (%s, %s, %s) RETURNING id",
        [model_id, str(side.table), Jsonb([column._asdict() for column in side.columns])],
    )
    conn.execute("SELECT darm.define_logs(%(id)s), darm.define_log_function(%(id)s)", {"id": capture})
    conn.execute("SELECT darm.apply_privileges()")
    return capture


def repair(database: Database, capture: int, tables: Iterable[SurveyedTable]) -> None:
    for table in tables:
        patiently(partial(_repair_once, database, capture, table), table.name)
    _apply_privileges(database)


def tidy(database: Database, survey: Survey) -> None:
    """After a run: let go of the tables that have left, and renew a function that found its columns changed."""
    is_stale = any(marker.kind == "unreadable" for marker in survey.markers)
    if tables := [table for table in survey.tables if not table.is_member or (table.is_root and is_stale)]:
        for table in tables:
            with suppress(DatabaseError):  # A later run tries again.
                _repair_once(database, survey.capture, table)
        _apply_privileges(database)


def remove_from_one_table(conn: Connection, captures: list[int]) -> bool:
    """Drop the captures' triggers from one table; return whether any table had some."""
    query = """SELECT table_oid, string_agg(format('DROP TRIGGER %%I ON %%s', name, table_oid::regclass), ';')
               FROM unnest(%s::integer[]) capture, darm.present_triggers(capture) GROUP BY table_oid LIMIT 1"""
    if row := conn.execute(query, [captures]).fetchone():
        conn.execute("SELECT darm.lock_for_triggers(%s::oid)", row[:1])
        conn.execute(trusted(row[1]))
    return row is not None


def remove(conn: Connection, captures: list[int]) -> None:
    # This waits for a repair that is under way, and the loop takes back what it did.
    conn.execute("SELECT FROM darm.capture WHERE id = ANY (%s) FOR UPDATE", [captures])
    while remove_from_one_table(conn, captures):
        pass
    for capture in captures:
        conn.execute(
            f"""DELETE FROM darm.capture WHERE id = {capture};
                DROP FUNCTION IF EXISTS darm.log_row_{capture};
                DROP TABLE IF EXISTS darm.decrement_{capture}, darm.increment_{capture}"""
        )
    if scalar(conn, "SELECT to_regclass('darm.marker')"):
        conn.execute("DELETE FROM darm.marker WHERE capture_id = ANY (%s)", [captures])
    conn.execute("SELECT darm.apply_privileges()")


def _repair_once(database: Database, capture: int, table: SurveyedTable) -> None:
    try:
        with database.transaction() as conn:
            conn.execute("SELECT darm.repair_triggers(%s, %s::oid)", [capture, table.oid])
    except DatabaseError:
        # A table that was dropped or renamed meanwhile is for the next survey to judge.
        with database.transaction() as conn:
            if scalar(conn, "SELECT to_regclass(%s)::oid", [table.name]) == table.oid:
                raise


def _apply_privileges(database: Database) -> None:
    with database.transaction() as conn:
        conn.execute("SELECT darm.apply_privileges()")
