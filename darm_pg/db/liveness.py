"""Has the server end the transactions of a process that is stopped or has vanished, and leave a live one alone.

Their locks would otherwise hold up the application's next ALTER TABLE, and every statement behind it.

Between statements that is the job of idle_in_transaction_session_timeout, which a thread keeps from firing. No timeout
ends a session that waits for its client in the middle of a statement, as in a COPY or a large result. So a transaction
that moves much data is also guarded: a second session waits on the server, and ends it unless it hears from us.
"""

from __future__ import annotations

import secrets
import selectors
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from typing import Any, TypeAlias
from weakref import WeakKeyDictionary

import psycopg
from psycopg import sql
from psycopg.pq import TransactionStatus

from darm_pg.errors import DarmError

Connection: TypeAlias = psycopg.Connection[tuple[Any, ...]]

LIMIT_SECONDS = 50.0
_BEATS_PER_LIMIT = 4

# The guarded transactions share an advisory lock, and this returns once they have all ended. The sign of life is a
# request to cancel it. Some proxies drop those, so until one arrives it ends only sessions that wait for their client.
_WATCH = """
DECLARE
    heard timestamptz;
    since timestamptz;
BEGIN
    LOOP
        BEGIN
            WHILE NOT pg_try_advisory_xact_lock({key}) LOOP
                since := clock_timestamp() - {limit} * interval '1 s';
                IF coalesce(heard, now()) < since THEN
                    PERFORM pg_stat_clear_snapshot();
                    PERFORM pg_terminate_backend(pid) FROM pg_locks JOIN pg_stat_activity USING (pid)
                    WHERE locktype = 'advisory' AND (classid, objid, objsubid) = ({key} >> 32, {key} % 4294967296, 1)
                      AND (heard IS NOT NULL OR wait_event_type = 'Client' AND state_change < since);
                END IF;
                PERFORM pg_sleep(least(0.2, 0.001 + extract(epoch FROM clock_timestamp() - now()) / 200));
            END LOOP;
            RETURN;
        EXCEPTION WHEN query_canceled THEN
            heard := clock_timestamp();
        END;
    END LOOP;
END"""
_WATCH_SETTINGS = """SET TRANSACTION ISOLATION LEVEL READ COMMITTED;
    SET LOCAL search_path = pg_catalog, pg_temp; SET LOCAL statement_timeout = 0; DO {}"""


class Sentinel:
    """The second session of one `Database`. It exists while any of its transactions is guarded."""

    def __init__(self, connect: Callable[[], Connection]) -> None:
        self._connect = connect
        self._lock = threading.Lock()
        self._watch: _Watch | None = None

    @contextmanager
    def guarding(self, conn: Connection, limit: float) -> Iterator[None]:
        with self._lock:
            watch = self._watch = self._watch or _Watch(self._connect, limit)
            watch.users += 1
        try:
            conn.execute("SELECT pg_catalog.pg_advisory_xact_lock_shared(%s)", [watch.key])
            watch.renew()
            yield
        finally:
            with self._lock:
                watch.users -= 1
                if is_last := not watch.users:
                    self._watch = None
            if is_last:
                watch.end()


class _Watch:
    """If the server has no connection to spare, the work goes on without one."""

    def __init__(self, connect: Callable[[], Connection], limit: float) -> None:
        self.key, self.users = secrets.randbelow(2**62) + 2**62, 0
        self._limit, self._lock, self._is_done = limit, threading.Lock(), threading.Event()
        self._conn: Connection | None = None
        with suppress(DarmError):
            self._conn = connect()
        threading.Thread(target=self._beat, daemon=True).start()

    def renew(self) -> None:
        """Start the server's wait, unless it is under way."""
        with self._lock, suppress(psycopg.Error):
            if self._conn and self._has_returned(self._conn, 0):
                body = sql.SQL(_WATCH).format(key=self.key, limit=self._limit).as_string()
                self._conn.pgconn.send_query(sql.SQL(_WATCH_SETTINGS).format(body).as_bytes())
                self._conn.pgconn.flush()

    def end(self) -> None:
        self._is_done.set()
        with self._lock:
            if self._conn:
                # Its snapshot would keep the vacuum that follows a run from freeing anything.
                with suppress(psycopg.Error):
                    self._has_returned(self._conn, 0.3)
                self._conn.close()
                self._conn = None

    def _beat(self) -> None:
        while not self._is_done.wait(self._limit / _BEATS_PER_LIMIT):
            self.renew()
            with self._lock, suppress(psycopg.Error):
                if self._conn:
                    self._conn.cancel_safe(timeout=self._limit / _BEATS_PER_LIMIT)

    @staticmethod
    def _has_returned(conn: Connection, seconds: float) -> bool:
        pgconn, poller = conn.pgconn, selectors.DefaultSelector()
        with poller:
            poller.register(pgconn.socket, selectors.EVENT_READ)
            while True:
                while not pgconn.is_busy():
                    if pgconn.get_result() is None:
                        return True
                if not poller.select(seconds):
                    return False
                pgconn.consume_input()


@dataclass
class _Session:
    sentinel: Sentinel
    limit: float | None = None
    unguarded: ExitStack | None = None
    """Set during a transaction, until it is guarded."""


_sessions: WeakKeyDictionary[Connection, _Session] = WeakKeyDictionary()


class _GuardingCursor(psycopg.Cursor[Any]):
    def copy(self, *arguments: Any, **options: Any) -> Any:
        guard(self.connection)
        return super().copy(*arguments, **options)


def adopt(conn: Connection, sentinel: Sentinel) -> None:
    _sessions[conn] = _Session(sentinel)
    conn.cursor_factory = _GuardingCursor


def guard(conn: Connection) -> None:
    """Call this before moving much data under locks; COPY does so by itself. It is a query, so it fixes a snapshot."""
    session = _sessions.get(conn)
    if session and session.limit and (stack := session.unguarded):
        session.unguarded = None
        stack.enter_context(session.sentinel.guarding(conn, session.limit))


@contextmanager
def kept_alive(conn: Connection) -> Iterator[str]:
    """Goes around a transaction, which must run the statement that it gives."""
    session = _sessions[conn]
    if session.limit is None:
        query = """SELECT pg_catalog.date_part(
                       'epoch', pg_catalog.current_setting('idle_in_transaction_session_timeout')::interval)"""
        ((configured,),) = conn.execute(query).fetchall()
        session.limit = min(configured or LIMIT_SECONDS, LIMIT_SECONDS)
    limit, is_done = session.limit, threading.Event()

    def beat() -> None:
        with suppress(psycopg.Error):
            while not is_done.wait(limit / _BEATS_PER_LIMIT):
                if conn.pgconn.transaction_status in (TransactionStatus.INTRANS, TransactionStatus.INERROR):
                    conn.cursor().execute("-- darm-pg is working")  # It takes no snapshot.

    beating = threading.Thread(target=beat, daemon=True)
    beating.start()
    with ExitStack() as session.unguarded:
        try:
            yield f"SET LOCAL idle_in_transaction_session_timeout = {round(limit * 1000)};"
        finally:
            session.unguarded = None
            is_done.set()
            beating.join()
