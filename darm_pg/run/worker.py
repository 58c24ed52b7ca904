"""A run: one transaction that reads a model's changes, writes its results and consumes its log."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace

import psycopg

from darm_pg.capture import log, triggers
from darm_pg.capture.snapshot import Busy, Snapshot, in_snapshot
from darm_pg.capture.survey import Survey
from darm_pg.db.connection import Database, scalar, translated_errors
from darm_pg.errors import DarmError, DatabaseError, UsageError
from darm_pg.models.model import Model, State, model_names, unknown_model
from darm_pg.models.window import Instant, window_at
from darm_pg.native import kernel_cache
from darm_pg.reading.queries import sides_of
from darm_pg.results import runs
from darm_pg.results.runs import Run
from darm_pg.run.backstop import recount_due
from darm_pg.run.changes import changed_rows
from darm_pg.run.costs import Costs

_ROWS_WORTH_ANALYZING = 1000
# What a filter raises on a row that it cannot take. The last comes from a cast to a domain.
_ROW_ERRORS = (psycopg.DataError, psycopg.errors.RaiseException, psycopg.errors.CheckViolation)


@dataclass(frozen=True)
class Request:
    now: Instant = None
    explain: bool = False
    wait: bool = False
    """Wait for another worker, instead of reporting that the model is busy."""
    rebuild: str | None = None
    """The reason to rebuild whatever the log says."""
    rewrite: bool = False
    """Write every row afresh, which also clears the history of rules."""
    settings_changed: bool = False
    prefer_stored: bool = False
    """Leave pending changes for later if the stored counts answer the model's settings."""
    altered: Callable[[Model], Model] = lambda model: model
    before_commit: Callable[[Snapshot], None] = lambda snapshot: None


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
        names = model_names(conn)
    for name in models:
        if name not in names:
            raise unknown_model(name, names)
    for name in dict.fromkeys(models or names):
        yield _recorded(database, name, Request(now=now, explain=explain))


def rebuild(database: Database, model: str, *, now: Instant = None) -> Run:
    """Mine the model afresh from its table."""
    finished = _recorded(database, model, Request(now=now, wait=True, rebuild="asked for", rewrite=True))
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
            # Such a message can quote a row, which must not outlive the row.
            reason = (
                "a filter or cast failed on a row; run it by hand to see which"
                if _is_about_data(outcome.error)
                else None
            )
            runs.record(conn, replace(outcome, reason=reason or outcome.reason))
            runs.prune(conn, name)
    return outcome


def _is_about_data(error: DarmError | None) -> bool:
    return isinstance(error, DatabaseError) and (error.sqlstate or "")[:2] in ("22", "P0")


class _UnreadableChanges(Exception):
    """A filter fails on a logged row, which the table itself may no longer have."""


class _Uncompiled(Exception):
    """There is work, and compiling for it must not happen under the locks. An idle run never compiles."""


def maintain(database: Database, name: str, request: Request) -> Run:
    started = time.perf_counter()
    if request.wait:
        kernel_cache.compile_worker_kernels()

    def attempt(request: Request) -> _Outcome:
        def work(snapshot: Snapshot) -> _Outcome:
            with _blaming_filters(snapshot.model):
                outcome = _work(snapshot, request)
            request.before_commit(snapshot)
            outcome.run.seconds = round(time.perf_counter() - started, 4)
            runs.record(snapshot.conn, outcome.run)
            return outcome

        try:
            return in_snapshot(database, name, work, lock="wait" if request.wait else "try", altered=request.altered)
        except _Uncompiled:
            kernel_cache.compile_worker_kernels()
            return attempt(request)

    try:
        outcome = attempt(request)
    except _UnreadableChanges:
        outcome = attempt(replace(request, rebuild="the logged rows could not be read"))
    _tidy(database, outcome)
    return outcome.run


@dataclass
class _Outcome:
    run: Run
    surveys: list[Survey]
    """Empty if the run left the log alone."""
    consumed: bool = False
    rows_written: int = 0


def _work(snapshot: Snapshot, request: Request) -> _Outcome:
    conn, model, old = snapshot.conn, snapshot.model, snapshot.model.state
    if request.prefer_stored and old and not request.rebuild and (outcome := _republish(snapshot, old, request)):
        return outcome
    window = window_at(conn, model.settings, model.source, request.now)
    reason = request.rebuild or snapshot.interruption or recount_due(conn, model)
    sides = sides_of(snapshot)
    backlogs = [side.backlog(old.window, window) for side in sides] if old and not reason else []
    has_log = bool(backlogs) and snapshot.has_news
    has_changes = has_log or any(side.deleted or side.inserted for side in backlogs)

    if old and not (reason or has_changes or request.settings_changed):
        outcome = _Outcome(Run(model.name, "idle", "nothing changed", deleted=0, inserted=0), snapshot.surveys)
        state = old._replace(window=window)
    elif kernel_cache.uncompiled():
        raise _Uncompiled
    else:
        consumed = bool(has_log or reason)
        with _loading_maintenance():
            costs = None
            if old and not reason:
                costs = Costs(model, old, backlogs, snapshot.database.memory, sides[0].is_indexed())
            with _reading_changes():
                changes = changed_rows(snapshot, costs, window) if costs else reason or "first build"
            if consumed:
                snapshot.acknowledge()
        from darm_pg.run.maintenance import Maintenance

        maintenance = Maintenance(snapshot, window, rewrite=request.rewrite, explained=request.explain)
        if isinstance(changes, str):
            state = maintenance.rebuild(changes)
        else:
            assert costs
            with _reading_changes():
                state = maintenance.update(changes, costs, settings_changed=request.settings_changed)
        outcome = _Outcome(maintenance.run, snapshot.surveys, consumed, maintenance.rows_written)
    adopted = {str(survey.capture): survey.fingerprints for survey in snapshot.surveys}
    _finish(snapshot, outcome.run, state._replace(adopted=adopted))
    return outcome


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


@contextmanager
def _reading_changes() -> Iterator[None]:
    try:
        yield
    except (*_ROW_ERRORS, psycopg.errors.ProgramLimitExceeded):
        raise _UnreadableChanges from None


@contextmanager
def _blaming_filters(model: Model) -> Iterator[None]:
    try:
        yield
    except _ROW_ERRORS as error:
        if not (filters := [side.filter for side in model.source.sides if side.filter]):
            raise
        raise DatabaseError(
            f"{error.diag.message_primary or error}\nA row probably makes the filter {' or '.join(filters)} fail. "
            "Correct the row, or guard the filter with CASE.",
            error.sqlstate,
        ) from error


def _republish(snapshot: Snapshot, old: State, request: Request) -> _Outcome | None:
    from darm_pg.run.maintenance import Maintenance

    maintenance = Maintenance(snapshot, old.window, rewrite=request.rewrite, explained=False)
    if state := maintenance.republish(old):
        _finish(snapshot, maintenance.run, state._replace(adopted=old.adopted), is_current=False)
        return _Outcome(maintenance.run, [], rows_written=maintenance.rows_written)
    return None


def _finish(snapshot: Snapshot, run: Run, state: State, *, is_current: bool = True) -> None:
    run.baskets, run.frequent, run.semi_frequent = state.baskets, state.frequent, state.semi_frequent
    run.baskets_read = run.baskets_read or 0
    runs.save_state(snapshot.conn, snapshot.model.id, state, is_current=is_current)


def _tidy(database: Database, outcome: _Outcome) -> None:
    """Housekeeping after the commit. Whatever fails here is tried again by a later run."""
    with suppress(DarmError), translated_errors():
        with database.transaction() as conn:
            conn.execute("SET LOCAL synchronous_commit = off")
            runs.prune(conn, outcome.run.model)
            owns_schema = "SELECT pg_has_role(nspowner, 'USAGE') FROM pg_namespace WHERE nspname = 'darm'"
            if outcome.rows_written > max(_ROWS_WORTH_ANALYZING, (outcome.run.frequent or 0) / 4) and scalar(
                conn, owns_schema
            ):
                conn.execute(
                    "ANALYZE (SKIP_LOCKED) darm.model, darm.model_state, darm.item, darm.itemset, darm.count_page"
                )
        if outcome.consumed:
            log.vacuum(database.connection, [survey.capture for survey in outcome.surveys])
        for survey in outcome.surveys:
            triggers.tidy(database, survey)
