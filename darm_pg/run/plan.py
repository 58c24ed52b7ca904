"""What a run is to do, decided before it reads a basket. It needs no NumPy, so an idle run loads none."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from darm_pg.capture.snapshot import Snapshot
from darm_pg.models.model import Model, State
from darm_pg.models.window import Instant, Window
from darm_pg.reading.changes import backlog, is_indexed, is_item_indexed
from darm_pg.run.backstop import recount_due
from darm_pg.run.costs import Costs, can_remember_all, most_remembered_lines, wants_all_baskets


@dataclass(frozen=True)
class Request:
    now: Instant = None
    explain: bool = False
    wait: bool = False
    """Wait for another worker, instead of reporting that the model is busy."""
    rebuild: str | None = None
    """The reason to rebuild whatever the log says."""
    rewrite: bool = False
    """Rebuild and write every row afresh, which also clears the history of rules."""
    settings_changed: bool = False
    prefer_stored: bool = False
    """Leave pending changes for later if the stored counts answer the model's settings."""
    altered: Callable[[Model], Model] = lambda model: model
    before_commit: Callable[[Snapshot], None] = lambda snapshot: None


class Idle:
    """No row has changed or crossed an edge of the window."""


@dataclass(frozen=True)
class Republish:
    """Apply new thresholds to the stored counts, if they cover them, and read nothing."""

    state: State


@dataclass(frozen=True)
class Count:
    """Count the deleted and the inserted baskets."""

    costs: Costs


@dataclass(frozen=True)
class Rebuild:
    """Mine every basket."""

    reason: str


Plan = Idle | Republish | Count | Rebuild


def plan_for(snapshot: Snapshot, request: Request, window: Window | None) -> Plan:
    model, state = snapshot.model, snapshot.model.state
    if request.rebuild or not state:
        return Rebuild(request.rebuild or "this is the first build")
    if request.rewrite:
        return Rebuild("--max-consequent was changed")
    if request.prefer_stored and state.stamp is not None:
        return Republish(state)
    if reason := snapshot.interruption or recount_due(snapshot.conn, model):
        return Rebuild(reason)
    backlogs = backlog(snapshot, state.window, window)
    if not (snapshot.has_news or request.settings_changed or any(one.deleted or one.inserted for one in backlogs)):
        return Idle()
    memory = snapshot.database.memory
    if state.stamp is None:
        return Rebuild("this is the first run with work to do since darm-pg was upgraded")
    if (
        not state.remembered.is_all
        and wants_all_baskets(state)
        and can_remember_all(state.occurrences, snapshot.database)
    ):
        return Rebuild("the table had to be read so often that the baskets are remembered from now on")
    if state.remembered.is_all and state.occurrences > most_remembered_lines(memory):
        return Rebuild("the remembered baskets no longer fit in memory")
    return Count(Costs(model, state, backlogs, memory, is_indexed(snapshot), lambda: is_item_indexed(snapshot)))
