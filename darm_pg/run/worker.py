"""A run: one transaction that reads a model's changes, writes its results and consumes its log."""

from __future__ import annotations

import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Literal

from psycopg import sql

from darm_pg.capture import triggers
from darm_pg.capture.snapshot import Busy, Snapshot, in_snapshot
from darm_pg.capture.survey import Survey
from darm_pg.db.connection import Database, translated_errors
from darm_pg.db.liveness import guard
from darm_pg.errors import DarmError, DatabaseError, UsageError
from darm_pg.models.model import State, model_names
from darm_pg.models.window import Instant, Window, window_at
from darm_pg.native import kernel_cache
from darm_pg.reading.changes import Fetched
from darm_pg.reading.wire import BadRow
from darm_pg.results import runs
from darm_pg.results.runs import Run
from darm_pg.run.changes import changed_rows
from darm_pg.run.failures import blaming_filters, may_be_about_a_row, reason_to_store
from darm_pg.run.plan import Count, Idle, Plan, Rebuild, Republish, Request, plan_for


def run(database: Database, *models: str, now: Instant = None, explain: bool = False) -> list[Run]:
    """Bring the models, by default all, up to date. If any fails, the rest still run before it is raised."""
    finished = list(run_each(database, models, now=now, explain=explain))
    for one in finished:
        if one.error:
            raise one.error
    return finished


def run_each(database: Database, models: Sequence[str], *, now: Instant = None, explain: bool = False) -> Iterator[Run]:
    """Like `run`, but a failure is a Run in mode `failed`."""
    with database.transaction() as conn:
        names = model_names(conn, models)
    for name in names:
        yield _recorded(database, name, Request(now=now, explain=explain))


def rebuild(database: Database, model: str, *, now: Instant = None) -> Run:
    """Mine the model afresh from its table."""
    finished = _recorded(database, model, Request(now=now, wait=True, rebuild="a rebuild was asked for", rewrite=True))
    if finished.error:
        raise finished.error
    return finished


def _recorded(database: Database, name: str, request: Request) -> Run:
    started = time.perf_counter()
    try:
        return maintain(database, name, request)
    except DarmError as error:
        is_busy = isinstance(error, Busy) and not request.wait
        outcome = Run(name, "busy" if is_busy else "failed", str(error), error=None if is_busy else error)
    except MemoryError:
        error_text = "The worker ran out of memory. Give it more, or lower --memory."
        outcome = Run(name, "failed", error_text, error=DarmError(error_text))
    outcome.seconds = round(time.perf_counter() - started, 4)
    if not isinstance(outcome.error, UsageError):
        with suppress(DarmError), database.transaction() as conn:
            runs.record(conn, replace(outcome, reason=reason_to_store(outcome.error)) if outcome.error else outcome)
            conn.execute(runs.pruning(name))
    return outcome


def maintain(database: Database, name: str, request: Request) -> Run:
    if request.wait:
        kernel_cache.compile_worker_kernels()
    attempt = _Attempt(request)
    try:
        run = attempt.commit(database, name)
    except DatabaseError as error:
        if not (isinstance(attempt.plan, Count) and (isinstance(error, BadRow) or may_be_about_a_row(error))):
            raise
        # The table itself may no longer have the row.
        attempt.request = replace(request, rebuild="the logged rows could not be read")
        run = attempt.commit(database, name)
    attempt.tidy(database, run)
    return run


class _Attempt:
    """Makes a plan under the model's lock and carries it out."""

    def __init__(self, request: Request) -> None:
        self.request, self._started = request, time.perf_counter()
        self.plan: Plan | None = None
        self._surveys: list[Survey] = []

    def commit(self, database: Database, name: str) -> Run:
        lock: Literal["wait", "try"] = "wait" if self.request.wait else "try"
        while not (run := in_snapshot(database, name, self._work, lock=lock, altered=self.request.altered)):
            kernel_cache.compile_worker_kernels()
        return run

    def _work(self, snapshot: Snapshot) -> Run | None:
        """None to start again: with a new request, or after compiling, which must not happen under the locks."""
        conn, model, old, request = snapshot.conn, snapshot.model, snapshot.model.state, self.request
        with blaming_filters(model):
            window = window_at(conn, model.settings, model.source, request.now)
            self.plan = plan_for(snapshot, request, window)
            if old and isinstance(self.plan, Idle):
                run = Run(model.name, "idle", "nothing changed", deleted=0, inserted=0, baskets_read=0)
                state = old._replace(window=window)
            elif not kernel_cache.uncompiled() and (outcome := self._carry_out(snapshot, self.plan, window)):
                run, state = outcome
            else:
                return None
        is_current = run.mode == "rebuild" or not isinstance(self.plan, Republish)
        if is_current:
            self._surveys = snapshot.surveys
            state = state._replace(adopted=snapshot.acknowledge())
        runs.save_state(conn, model.id, state, is_current=is_current)
        request.before_commit(snapshot)
        run.baskets, run.frequent, run.semi_frequent = state.baskets, state.frequent, state.semi_frequent
        run.seconds = round(time.perf_counter() - self._started, 4)
        runs.record(conn, run)
        return run

    def _carry_out(self, snapshot: Snapshot, plan: Plan, window: Window | None) -> tuple[Run, State] | None:
        with _loading_maintenance():
            guard(snapshot.conn)
            changes = changed_rows(snapshot, plan.costs, window) if isinstance(plan, Count) else None
        from darm_pg.run.maintenance import Maintenance

        work = Maintenance(snapshot, window, self.request)
        if isinstance(rebuild := changes or plan, Rebuild):
            return work.run, work.rebuild(rebuild)
        if isinstance(plan, Count) and isinstance(changes, Fetched):
            return work.run, work.count(changes, plan.costs)
        if isinstance(plan, Republish) and (state := work.republish(plan.state)):
            return work.run, state
        self.request = replace(self.request, prefer_stored=False)
        return None

    def tidy(self, database: Database, run: Run) -> None:
        """Housekeeping after the commit. Whatever fails here is tried again by a later run."""
        with suppress(DarmError), translated_errors():
            database.at_once(sql.SQL("SET LOCAL synchronous_commit = off; ") + runs.pruning(run.model))
            triggers.tidy(database, self._surveys)


@contextmanager
def _loading_maintenance() -> Iterator[None]:
    """Load NumPy and the kernels while the server works. An idle run never loads them."""

    def load() -> None:
        import darm_pg.run.maintenance  # noqa: F401
        from darm_pg.native import compiled

        for module in kernel_cache.WORKER_KERNELS:
            compiled.load(module)

    with ThreadPoolExecutor(1) as thread:
        loading = thread.submit(load)
        yield
    loading.result()
