"""Moves a model of release 0.1.0 to its table's shared capture. sql/15_handover.sql says how."""

from __future__ import annotations

from contextlib import suppress

from psycopg import sql

from darm_pg.capture import triggers
from darm_pg.db.connection import Database
from darm_pg.errors import DatabaseError
from darm_pg.models.model import lock_table


def hand_over_all(database: Database) -> None:
    """A feed whose tables are busy is left to its model's next run."""
    feeds = database.at_once(sql.SQL("SELECT id, capture_id FROM darm.awaited_feed ORDER BY id"))
    for feed, _ in feeds:
        with suppress(DatabaseError):
            hand_over(database, feed)
    if feeds:
        triggers.bring_up_to_date(database, [])


def hand_over(database: Database, feed: int) -> None:
    query = """SELECT model_id, capture_id, ARRAY(SELECT oid FROM darm.captured_tables(id) ORDER BY oid)
               FROM darm.awaited_feed WHERE id = {}"""
    for model_id, capture, tables in database.at_once(sql.SQL(query).format(feed)):
        triggers.repair_logs(database, capture)
        for oid in tables:
            triggers.repair_table(database, capture, oid)
        statement = sql.SQL("LOCK TABLE {} IN EXCLUSIVE MODE; SELECT darm.hand_over({})")
        database.at_once(statement.format(lock_table(model_id), feed), snapshot=True)
        database.at_once(sql.SQL("SELECT darm.apply_privileges()"))
