"""A window's edges at some instant."""

from __future__ import annotations

from datetime import date
from typing import NamedTuple, TypeAlias

import psycopg
from psycopg import sql

from darm_pg.db.connection import Connection, pin_settings
from darm_pg.errors import UsageError
from darm_pg.models.settings import Settings
from darm_pg.models.source import Source

Instant: TypeAlias = str | date | None


class Window(NamedTuple):
    """Both edges, inclusive, as literals that compare with the time column under any settings."""

    type: str
    start: str
    end: str

    def edge(self, literal: str) -> sql.Composed:
        # Workers write the stored edges, so the type must not become SQL that the owner runs.
        return sql.SQL("{}::timestamptz" if self.type == "timestamptz" else "{}::timestamp").format(literal)

    def holds(self, time: sql.Composable) -> sql.Composed:
        return sql.SQL("({}) BETWEEN {} AND {}").format(time, self.edge(self.start), self.edge(self.end))


def window_at(conn: Connection, settings: Settings, source: Source, now: Instant) -> Window | None:
    """The window that ends at `now`, by default the server's clock. The transaction must be pinned."""
    if source.time is None:
        return None
    edge_type = "timestamptz" if source.time.type.name == "timestamp with time zone" else "timestamp"
    conn.execute("SELECT set_config('TimeZone', %s, true)", [source.time_zone])
    query = sql.SQL(
        """SELECT (now - {0}::interval)::{1}::text, now::{1}::text
           FROM (SELECT coalesce({2}::timestamptz, statement_timestamp()) AS now) instant"""
    ).format(settings.window, sql.Identifier(edge_type), None if now is None else str(now))
    try:
        ((start, end),) = conn.execute(query).fetchall()
    except psycopg.DataError as error:
        raise _no_window(settings, now, error.diag.message_primary) from None
    if end.endswith("infinity"):
        raise _no_window(settings, now, "it is not a point in time")
    pin_settings(conn)
    return Window(edge_type, start, end)


def _no_window(settings: Settings, now: Instant, cause: str | None) -> UsageError:
    fix = "Give a shorter --window." if now is None else "Write --now like '2026-01-31 18:00'."
    return UsageError(f"No window of {settings.window} ends at {'now' if now is None else str(now)!r}: {cause}. {fix}")
