"""Connections and transactions, and the one place where driver errors become ours."""

from __future__ import annotations

import json
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, Self, TypeAlias

import psycopg
from psycopg import sql
from psycopg.abc import AdaptContext
from psycopg.conninfo import conninfo_to_dict
from psycopg.types.json import set_json_dumps

from darm_pg.budget import parse_size
from darm_pg.db import liveness
from darm_pg.errors import DatabaseError, UsageError

Connection: TypeAlias = psycopg.Connection[tuple[Any, ...]]

LOCK_NOT_AVAILABLE = "55P03"

# All SET LOCAL, so that nothing leaks through a pooler. The first group fixes how values are spelled.
_PINNED_SETTINGS = """
    SET LOCAL DateStyle = 'ISO, MDY'; SET LOCAL IntervalStyle = postgres; SET LOCAL TimeZone = 'UTC';
    SET LOCAL extra_float_digits = 1; SET LOCAL bytea_output = hex; SET LOCAL lc_monetary = 'C';
    SET LOCAL standard_conforming_strings = on; SET LOCAL array_nulls = on; SET LOCAL quote_all_identifiers = off;
    SET LOCAL search_path = pg_catalog, pg_temp; SET LOCAL transform_null_equals = off;
    SET LOCAL row_security = off; SET LOCAL lock_timeout = '10s'; SET LOCAL jit = off
"""

# By the system's defaults, a worker would wait over two hours for a server whose host has vanished.
_KEEPALIVES: dict[str, Any] = {"keepalives_idle": 60, "keepalives_interval": 10, "keepalives_count": 6}

_FIXES = {
    "42501": "Connect as the table's owner, or have the owner run `darm-pg grant` for this role.",
    LOCK_NOT_AVAILABLE: "Another session holds a conflicting lock; try again when it has finished.",
    "25006": "Connect to the primary, with a role that may write.",
    "25P04": "A run is one transaction, and a rebuild a long one. Raise transaction_timeout for this role.",
    "57014": "If statement_timeout caused this, raise it for this role.",
}
_LOST = (
    "The connection has ended, and what it had not committed is undone, so try again. "
    "The server also ends the transaction of a darm-pg process that was paused or cut off."
)


class Database:
    """A connection that opens on first use and reopens after it is lost, and the means for mining through it."""

    def __init__(self, dsn: str | None = None, *, memory: str | int | None = None, cluster: str | None = None) -> None:
        memory = os.environ.get("DARM_MEMORY") or None if memory is None else memory
        self.memory = None if memory is None else parse_size(memory)
        self.cluster = cluster
        self.dsn = dsn or os.environ.get("DARM_DSN", "")
        self._connections: dict[int, Connection] = {}
        self._sentinels: dict[int, liveness.Sentinel] = {}

    def open(self) -> Connection:
        """A further connection, in autocommit mode, that the caller closes."""
        conn = _connect(self.dsn)
        sentinel = self._sentinels.setdefault(os.getpid(), liveness.Sentinel(partial(_connect, self.dsn)))
        liveness.adopt(conn, sentinel)
        return conn

    @property
    def connection(self) -> Connection:
        # After a fork the socket is still the parent's, so a child neither uses nor closes it.
        conn = self._connections.get(os.getpid())
        if conn is None or conn.closed:
            conn = self._connections[os.getpid()] = self.open()
        return conn

    @contextmanager
    def transaction(self, *, snapshot: bool = False, pinned: bool = True) -> Iterator[Connection]:
        """A transaction whose errors are ours.

        With `snapshot` it is REPEATABLE READ, and the snapshot is taken by the caller's first query.
        Unless `pinned` is off, the role's search_path, time zone and date style have no effect.
        """
        with translated_errors(), transaction(self.connection, snapshot=snapshot, pinned=pinned) as conn:
            yield conn

    def at_once(self, statements: sql.Composable, *, snapshot: bool = False) -> list[tuple[Any, ...]]:
        """A whole transaction in one message, so that no lock of it waits for this process. Gives the last rows."""
        with translated_errors():
            conn = self.connection
            cursor = conn.execute(_opening(snapshot, pinned=True) + statements.as_string(conn))
            while cursor.nextset():
                pass
            return cursor.fetchall() if cursor.description else []

    def close(self) -> None:
        if conn := self._connections.pop(os.getpid(), None):
            conn.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def _connect(dsn: str) -> Connection:
    try:
        given = conninfo_to_dict(dsn)
    except psycopg.ProgrammingError:
        # libpq's own message quotes the string, password included.
        raise UsageError(
            "The connection string is malformed. Write postgresql://USER@HOST/DATABASE "
            "or 'host=HOST dbname=DATABASE', and percent-encode special characters in a URL."
        ) from None
    try:
        conn = psycopg.connect(
            dsn,
            autocommit=True,
            prepare_threshold=None,  # Prepared statements collide behind PgBouncer.
            client_encoding="UTF8",
            fallback_application_name="darm-pg",
            **{name: value for name, value in _KEEPALIVES.items() if name not in given},
        )
    except psycopg.Error as error:
        raise DatabaseError(
            f"{str(error).strip()}\nCheck --dsn, DARM_DSN or the PG* variables, and that the server runs."
        ) from error
    set_json_dumps(as_json, conn)
    return conn


def as_json(value: Any) -> str:
    """Many times quicker to write than a text[]. A SQL_ASCII database cannot read escapes for other characters."""
    return json.dumps(value, ensure_ascii=False)


@contextmanager
def transaction(conn: Connection, *, snapshot: bool = False, pinned: bool = True) -> Iterator[Connection]:
    with liveness.kept_alive(conn) as idle_limit, conn.transaction():
        conn.execute(_opening(snapshot, pinned=pinned) + idle_limit)
        yield conn


def _opening(snapshot: bool, *, pinned: bool) -> str:
    level = "REPEATABLE READ" if snapshot else "READ COMMITTED"
    return f"SET TRANSACTION ISOLATION LEVEL {level}; {_PINNED_SETTINGS if pinned else ''};"


def pin_settings(conn: Connection) -> None:
    """Pin the settings from here on, in a transaction that began with the user's own."""
    conn.execute(_PINNED_SETTINGS)


@contextmanager
def translated_errors() -> Iterator[None]:
    try:
        yield
    except psycopg.Error as error:
        cause = error.diag.message_primary or str(error).strip()
        fix = error.diag.message_hint or _FIXES.get(error.sqlstate or "")
        fix = fix or (_LOST if _is_lost(error) else None)
        parts = [cause, error.diag.message_detail, fix]
        raise DatabaseError("\n".join(filter(None, parts)), error.sqlstate) from error
    except UnicodeEncodeError as error:
        if error.encoding != "utf-8":
            raise
        # Python passes on the command line's undecodable bytes as characters that no encoding has.
        raise UsageError(f"{error.object!r} is not valid UTF-8. Check the terminal's encoding.") from None


def _is_lost(error: psycopg.Error) -> bool:
    """The idle limit, the guard of db/liveness.py, or a connection that gave no reason."""
    return error.sqlstate in ("25P03", "57P01") or (isinstance(error, psycopg.OperationalError) and not error.sqlstate)


def scalar(conn: Connection, query: Any, parameters: Sequence[Any] | Mapping[str, Any] | None = None) -> Any:
    """The first column of the first row, or None if there is no row."""
    row = conn.execute(query, parameters).fetchone()
    return None if row is None else row[0]


class Quoted(str, sql.Composable):  # type: ignore[misc]  # Adding to it gives a plain str.
    """SQL that PostgreSQL or psycopg has quoted, such as the name of a table or a type, or a filter.

    `sql.SQL.format` embeds it as it is, whereas a plain `str` becomes a literal. Run statements that
    contain it without parameters, or psycopg would read its % signs.
    """

    def as_string(self, context: AdaptContext | None = None) -> str:
        return str(self)

    def as_bytes(self, context: AdaptContext | None = None) -> bytes:
        return sql.SQL(self).as_bytes(context)


def joined(parts: Sequence[sql.Composable], separator: str = ", ") -> sql.Composed:
    return sql.SQL(separator).join(parts)
