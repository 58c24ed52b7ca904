"""Opens the transaction in which a model's source, log and state all belong to one instant."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Literal, NamedTuple, TypeVar

import psycopg
from psycopg import sql

from darm_pg.capture import triggers
from darm_pg.capture.feed import CapturedFeed, Feed
from darm_pg.capture.handover import hand_over
from darm_pg.capture.interruption import interruption
from darm_pg.capture.survey import Survey, survey
from darm_pg.capture.tables import Fingerprint
from darm_pg.db.connection import Connection, Database, Quoted, joined, scalar
from darm_pg.db.liveness import guard
from darm_pg.errors import DarmError, DatabaseError
from darm_pg.models.definition import CaptureBroken
from darm_pg.models.model import Model, find_model, load_model, lock_table

Result = TypeVar("Result")

_ATTEMPTS = 20
_MANY_TABLES = 100


class Busy(DarmError):
    """Another worker has the model."""


class _Moved(Exception):
    """The model or its tables changed between the locks and the snapshot."""


class _NeedsRepair(Exception):
    def __init__(self, surveys: list[Survey]) -> None:
        self.surveys = surveys


class Snapshot(NamedTuple):
    database: Database
    conn: Connection
    model: Model
    feeds: dict[str, Feed]
    """By the name of the tracked table."""
    surveys: list[Survey]

    @property
    def tables(self) -> list[Quoted]:
        """What a connection that joins this snapshot must lock."""
        return [table for feed in self.feeds.values() for table in feed.tables]

    @property
    def has_news(self) -> bool:
        """Whether any row that the model uses has changed, or a partition has joined or left."""
        return any(
            one.joined or one.departed or any(news.deleted or news.packed or news.inserted for news in one.unseen)
            for one in self.surveys
        )

    @property
    def interruption(self) -> str | None:
        return interruption(self.surveys)

    def acknowledge(self) -> dict[str, dict[str, Fingerprint]]:
        """Have the feeds start from this snapshot next time. Returns what to store with that, as `State.adopted`."""
        if feeds := [one.feed for one in self.surveys if one.unseen or one.has_old_epoch]:
            self.conn.execute(
                """UPDATE darm.place p SET snapshot = pg_current_snapshot(), epoch = c.epoch
                   FROM darm.feed f JOIN darm.capture c ON c.id = f.capture_id
                   WHERE f.id = p.feed_id AND f.id = ANY (%s)""",
                [feeds],
            )
        return {str(one.feed): one.fingerprints for one in self.surveys}


def in_snapshot(
    database: Database,
    name: str,
    work: Callable[[Snapshot], Result],
    *,
    lock: Literal["try", "wait", "none"],
    altered: Callable[[Model], Model] = lambda model: model,
) -> Result:
    """Do `work` in one REPEATABLE READ transaction, and commit.

    With a lock on the model, missing triggers are repaired first. `altered` gives the model as it is to be.
    """
    try:
        return _in_snapshot(database, name, work, lock, altered)
    except DatabaseError as error:
        if error.sqlstate != psycopg.errors.InsufficientPrivilege.sqlstate:
            raise
    # A worker has no privileges yet on a table that has just joined the source or taken its name.
    with database.transaction() as conn:
        conn.execute("SELECT darm.apply_privileges()")
    return _in_snapshot(database, name, work, lock, altered)


def _in_snapshot(
    database: Database, name: str, work: Callable[[Snapshot], Result], lock: str, altered: Callable[[Model], Model]
) -> Result:
    missing = ""
    for _ in range(_ATTEMPTS):
        with database.transaction() as conn:
            model = altered(find_model(conn, name))
            roots = [str(tracked.table) for tracked in model.source.tracked]
            if not scalar(conn, "SELECT bool_and(to_regclass(t) IS NOT NULL) FROM unnest(%s::text[]) t", [roots]):
                survey(conn, model)  # It says what became of the table.

        def attempt(expected: Model = model) -> Result:
            with database.transaction(snapshot=True) as conn:
                snapshot = _begin(database, conn, expected, lock, altered)
                if lock != "none" and any(survey.needs_repair for survey in snapshot.surveys):
                    raise _NeedsRepair(snapshot.surveys)
                return work(snapshot)

        try:
            return triggers.patiently(attempt, " or ".join(roots))
        except _NeedsRepair as need:
            for one in need.surveys:
                if one.is_awaited:
                    triggers.patiently(partial(hand_over, database, one.feed), one.root.name)
                elif one.needs_repair:
                    triggers.repair(database, one)
        except CaptureBroken:
            if lock != "none":
                # The triggers must suit the tables even so: the old ones may be slow now, or fail a DELETE.
                query = sql.SQL("SELECT DISTINCT capture_id FROM darm.feed WHERE model_id = {}").format(model.id)
                triggers.bring_up_to_date(database, [capture for (capture,) in database.at_once(query)])
            raise
        except _Moved as moved:
            missing = str(moved)
    if missing:
        raise DarmError(f"Model {name!r} cannot run: {missing}. Restore it, or run `darm-pg uninstall` and start anew.")
    raise DarmError(f"The tables of model {name!r} kept changing. Try again when the DDL on them has ended.")


def _begin(
    database: Database, conn: Connection, expected: Model, lock: str, altered: Callable[[Model], Model]
) -> Snapshot:
    try:
        if lock != "none":
            lock_model(conn, expected.id, wait=lock == "wait")
        # Before the snapshot: a table that is truncated or rewritten after it would look empty.
        lock_tables(conn, [tracked.table for tracked in expected.source.tracked], only=False)
        model = altered(load_model(conn, expected.name))
        if (model.id, model.feeds) != (expected.id, expected.feeds):
            raise _Moved
        # A cron run may well be idle, and then it needs no guard unless even its survey is large.
        if lock != "try" or not model.state or sum(map(len, model.state.adopted.values())) > _MANY_TABLES:
            guard(conn)
        surveys = survey(conn, model)
        # Partitions that were just attached or have been detached are not locked yet.
        tables = [table for side in surveys for table in side.members + side.departed if not table.is_root]
        if tables:
            lock_tables(conn, [table.name for table in tables], only=True)
            query = """SELECT to_regclass(t)::oid, coalesce(pg_relation_filenode(to_regclass(t)), 0)
                       FROM unnest(%s::text[]) t"""
            if conn.execute(query, [[t.name for t in tables]]).fetchall() != [(t.oid, t.filenode) for t in tables]:
                raise _Moved
    except psycopg.errors.UndefinedTable as error:
        raise _Moved(error.diag.message_primary) from None
    feeds: dict[str, Feed] = {one.tracked.table: CapturedFeed(conn, one) for one in surveys}
    return Snapshot(database, conn, model, feeds, surveys)


def model_lock(model_id: int, *, wait: bool) -> sql.Composed:
    statement = sql.SQL("SET LOCAL lock_timeout = {}; LOCK TABLE {} IN EXCLUSIVE MODE")
    return statement.format("10min" if wait else "50ms", lock_table(model_id))


def lock_model(conn: Connection, model_id: int, *, wait: bool) -> None:
    try:
        conn.execute(model_lock(model_id, wait=wait))
    except psycopg.errors.LockNotAvailable:
        raise Busy("Another worker has the model. Try again when it has finished.") from None


def lock_tables(conn: Connection, names: Sequence[str], *, only: bool) -> None:
    # The wait is shorter than deadlock_timeout, so in a deadlock it is we who give way.
    tables = joined([sql.SQL("ONLY {}" if only else "{}").format(Quoted(name)) for name in names])
    conn.execute(sql.SQL("SET LOCAL lock_timeout = '500ms'; LOCK TABLE {} IN ACCESS SHARE MODE").format(tables))
