"""Runs queries on several connections that share one snapshot."""

from __future__ import annotations

import queue
import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple, TypeAlias

import psycopg
from psycopg import sql
from psycopg.pq import TransactionStatus

from darm_pg.capture.snapshot import Snapshot
from darm_pg.db.connection import Connection, Database, Quoted, joined, scalar, transaction
from darm_pg.db.liveness import guard
from darm_pg.errors import DatabaseError
from darm_pg.models.definition import search_path_setting
from darm_pg.native.threads import core_count

Sent: TypeAlias = list[tuple[Any, ...]]

# More would take more than a polite share of a production server.
MAX_CONNECTIONS = 4

# Nested loops are only wanted where a query spells one out, and the generous work_mem is for sets of keys.
_SETTINGS = "SET LOCAL enable_nestloop = off; SET LOCAL work_mem = '64MB'; "
# A server's parallel workers would compete with our own connections.
_ALONE = "SET LOCAL max_parallel_workers_per_gather = 0; "
_USUAL_SETTINGS = "SET LOCAL enable_nestloop TO DEFAULT; SET LOCAL max_parallel_workers_per_gather TO DEFAULT; "


class Exported(NamedTuple):
    """What another connection needs in order to join a snapshot."""

    id: str
    tables: list[Quoted]
    search_path: tuple[Quoted, ...]


@contextmanager
def reading(snapshot: Snapshot, *, parallel: bool = False) -> Iterator[None]:
    """The settings that a source's queries rely on, for the snapshot's own connection."""
    settings = sql.SQL(_SETTINGS if parallel else _SETTINGS + _ALONE)
    snapshot.conn.execute(settings + search_path_setting(snapshot.model.source.search_path))
    try:
        yield
    finally:
        if snapshot.conn.info.transaction_status == TransactionStatus.INTRANS:
            snapshot.conn.execute(sql.SQL(_USUAL_SETTINGS) + search_path_setting(()))


def run_query(conn: Connection, query: sql.Composable) -> Sent:
    return conn.execute(sql.Composed([query]), binary=True).fetchall()


def export_snapshot(snapshot: Snapshot) -> Exported:
    snapshot_id = scalar(snapshot.conn, "SELECT pg_export_snapshot()")
    return Exported(snapshot_id, snapshot.tables, snapshot.model.source.search_path)


@contextmanager
def joined_snapshot(database: Database, exported: Exported) -> Iterator[Connection]:
    """A connection that sees what the exporter sees."""
    with database.open() as conn, transaction(conn, snapshot=True):
        conn.execute(sql.SQL("SET TRANSACTION SNAPSHOT {}").format(exported.id))
        if exported.tables:
            # Behind DDL that waits for the exporter, waiting would be a deadlock that the server cannot see.
            only = joined([sql.SQL("ONLY {}").format(table) for table in exported.tables])
            conn.execute(sql.SQL("LOCK TABLE {} IN ACCESS SHARE MODE NOWAIT").format(only))
        conn.execute(sql.SQL(_SETTINGS + _ALONE) + search_path_setting(exported.search_path))
        guard(conn)
        yield conn


class Readers:
    """Connections for threads to borrow. Further ones help once they are open; the snapshot's own suffices.

    Use them within `reading`.
    """

    def __init__(self, snapshot: Snapshot, wanted: int) -> None:
        self.count = max(1, min(wanted, MAX_CONNECTIONS, core_count()))
        self._snapshot = snapshot
        self._idle: queue.SimpleQueue[Connection] = queue.SimpleQueue()
        self._busy: set[Connection] = set()
        self._helping: list[threading.Thread] = []
        self._is_done = threading.Event()
        self._threads = ThreadPoolExecutor(self.count)
        self._failure: BaseException | None = None

    def __enter__(self) -> Readers:
        if self.count > 1:
            exported = export_snapshot(self._snapshot)
            for _ in range(self.count - 1):
                # Daemons, since one may still be queueing at a pooler when the work is done.
                threading.Thread(target=self._lend_connection, args=[exported], daemon=True).start()
        self._idle.put(self._snapshot.conn)
        return self

    def __exit__(self, kind: object, failure: BaseException | None, traceback: object) -> None:
        self._failure = failure
        for conn in list(self._busy):
            with suppress(psycopg.Error):
                conn.cancel_safe()
        self._threads.shutdown(cancel_futures=True)
        self._is_done.set()
        for thread in self._helping:
            thread.join()

    @contextmanager
    def borrowed(self) -> Iterator[Connection]:
        conn = self._idle.get()
        self._busy.add(conn)
        try:
            if self._failure:
                raise self._failure  # The cause, rather than "current transaction is aborted".
            yield conn
        except psycopg.Error as failure:
            self._failure = self._failure or failure
            raise
        finally:
            self._busy.discard(conn)
            self._idle.put(conn)

    def run(self, query: sql.Composable) -> Sent:
        with self.borrowed() as conn:
            return run_query(conn, query)

    def results(self, queries: Sequence[sql.Composable]) -> Iterator[Sent]:
        """Start the queries now, and give their rows in order."""
        return self._threads.map(self.run, queries)

    def _lend_connection(self, exported: Exported) -> None:
        with (
            suppress(psycopg.Error, DatabaseError),
            joined_snapshot(self._snapshot.database, exported) as conn,
        ):
            self._helping.append(threading.current_thread())
            self._idle.put(conn)
            self._is_done.wait()
