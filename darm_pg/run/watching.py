"""Keeps models current from a process that stays up."""

from __future__ import annotations

import threading
import time
from collections import Counter
from collections.abc import Iterator

from darm_pg.db.connection import Database
from darm_pg.errors import DatabaseError, UsageError
from darm_pg.models.model import UnknownModel, model_names, unknown_model
from darm_pg.progress import step
from darm_pg.results.runs import Run
from darm_pg.run.worker import run_each

INTERVAL = 10.0
_LONGEST_INTERVAL = 86_400
_LONGEST_RETRY = 300


def watch(
    database: Database,
    *models: str,
    interval: float = INTERVAL,
    explain: bool = False,
    stop: threading.Event | None = None,
) -> Iterator[Run]:
    """Run the models, by default all present and future ones, pausing `interval` seconds between rounds.

    Yields every run, failed ones too, until `stop` is set. It outlasts a lost connection. What waiting cannot
    mend is raised: a wrong name or connection string at the start, or a schema of another version.
    """
    if not 0 < interval <= _LONGEST_INTERVAL:
        raise UsageError(f"--interval is {interval}. Give seconds, above 0 and at most {_LONGEST_INTERVAL:,}.")
    names = _present(database)
    for name in models:
        if name not in names:
            raise unknown_model(name, names)
    stop = stop or threading.Event()
    retries = _Retries(interval)
    while not stop.is_set():
        try:
            names = _present(database)
        except DatabaseError as error:
            yield from (Run(name, "failed", str(error), error=error) for name in models or names)
        else:
            for name in dict.fromkeys(models or names):
                if stop.is_set() or not retries.is_due(name):
                    continue
                run = _run(database, name, explain)
                retries.note(run)
                if models or not isinstance(run.error, UnknownModel):
                    yield run
        step("Waiting for the next round")
        stop.wait(interval)


def _present(database: Database) -> list[str]:
    def listed() -> list[str]:
        with database.transaction() as conn:
            return model_names(conn)

    conn = database.connection
    try:
        return listed()
    except DatabaseError:
        if not conn.closed:
            raise
        return listed()  # A connection that was dropped during the pause is no failure.


def _run(database: Database, name: str, explain: bool) -> Run:
    try:
        return next(run_each(database, [name], explain=explain))
    except (DatabaseError, UnknownModel) as error:
        return Run(name, "failed", str(error), error=error)


class _Retries:
    """A failing run may read the whole table each time, so a model that keeps failing is tried less and less often."""

    def __init__(self, interval: float) -> None:
        self._interval = interval
        self._failures: Counter[str] = Counter()
        self._due: dict[str, float] = {}

    def is_due(self, name: str) -> bool:
        return time.monotonic() >= self._due.get(name, 0)

    def note(self, run: Run) -> None:
        failures = self._failures[run.model] = min(self._failures[run.model] + 1, 30) if run.error else 0
        self._due[run.model] = time.monotonic() + min(self._interval * (2**failures // 2), _LONGEST_RETRY)
