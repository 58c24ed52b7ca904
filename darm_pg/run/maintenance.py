"""Carries out a plan: by counting the changes, with a refresh if they call for one, or by a rebuild."""

from __future__ import annotations

from darm_pg import results
from darm_pg.capture.snapshot import Snapshot
from darm_pg.mining.counting import Inconsistent
from darm_pg.mining.miner import Explosion
from darm_pg.models.model import State
from darm_pg.models.window import Window
from darm_pg.output import counted
from darm_pg.progress import step
from darm_pg.reading import reader
from darm_pg.reading.changes import Fetched
from darm_pg.reading.index_advice import missing_indexes
from darm_pg.results import segments
from darm_pg.results.private.state import PrivateState
from darm_pg.results.runs import Run
from darm_pg.run import explanation, policy
from darm_pg.run.building import build
from darm_pg.run.costs import Costs
from darm_pg.run.plan import Rebuild, Request
from darm_pg.run.updating import NO_CHANGES, Update

# The rebuild refuses, and has the baskets to say what would fit.
_TOO_MANY = Rebuild("there are too many itemsets")


class Maintenance:
    """One run's work. Each way of doing it returns the model's new state, and fills in `run`."""

    def __init__(self, snapshot: Snapshot, window: Window | None, request: Request) -> None:
        self._snapshot, self._window, self._request = snapshot, window, request
        self._conn, self._model = snapshot.conn, snapshot.model
        self._private = PrivateState(snapshot)
        self._before = explanation.frequent(snapshot) if request.explain and self._model.state else None
        self._classes: dict[str, int] = {}
        self.run = Run(self._model.name, "incremental", "only the changed baskets had to be read", baskets_read=0)

    def count(self, fetched: Fetched, costs: Costs) -> State:
        step("Counting the changed baskets")
        try:
            outcome = self._counted(reader.changes(self._snapshot, fetched, self._private.spellings), costs)
        except Inconsistent:
            outcome = Rebuild("the log did not add up, so some change had escaped capture")
        except Explosion:
            outcome = _TOO_MANY
        return self.rebuild(outcome) if isinstance(outcome, Rebuild) else outcome

    def republish(self, state: State) -> State | None:
        """None if the stored counts do not cover the new settings."""
        update = Update(self._snapshot, state, self._private, NO_CHANGES, everywhere=True)
        if update.exhausted.any():
            return None
        self.run.reason, self.run.deleted, self.run.inserted = "the stored counts cover the new settings", 0, 0
        outcome = self._saved(update, state)
        return self.rebuild(outcome) if isinstance(outcome, Rebuild) else outcome._replace(window=state.window)

    def rebuild(self, plan: Rebuild) -> State:
        self.run.mode, self.run.reason = "rebuild", plan.reason
        if self._request.rewrite:
            results.clear(self._conn, self._model.id)
        self._private = PrivateState(self._snapshot, afresh=True)
        homes, common_items = build(self._snapshot, self._private, self._window)
        state = self._state(int(homes.counts.sum()), int(homes.bounds.max(initial=0)), common_items, 0)
        self.run.baskets_read = state.baskets
        return state

    def _counted(self, changes: reader.Changes, costs: Costs) -> State | Rebuild:
        state, is_altered = costs.state, self._request.settings_changed
        self.run.deleted, self.run.inserted = len(changes.deleted), len(changes.inserted)
        is_news = self.run.deleted or self.run.inserted or changes.segment_baskets.any() or any(changes.values or ())
        if not (is_news or is_altered):
            self._private.remember()
            return state._replace(window=self._window)
        update = Update(self._snapshot, state, self._private, changes, everywhere=is_altered)
        if self._before and self.run.deleted:
            self._classes = explanation.classes(self._model.settings, state, update, changes.deleted)
        if update.exhausted.any():
            update.tighten(costs)
        outcome = self._refreshed(update, costs) if update.exhausted.any() else state
        return outcome if isinstance(outcome, Rebuild) else self._saved(update, outcome)

    def _refreshed(self, update: Update, costs: Costs) -> State | Rebuild:
        state, items = costs.state, counted(int(update.exhausted.sum()), "item")
        reason = f"uncounted itemsets of {items} may have become frequent"
        chosen = policy.homes_to_refresh(update.after, update.lines, costs.refreshable, must_scan=costs.must_scan)
        if chosen is None:
            return Rebuild(f"{reason}, and reading everything was the quickest way to count them")
        self.run.mode, self.run.baskets_read = "refresh", update.refresh(chosen, self._window)
        if state.remembered.is_all:
            self.run.reason = f"{reason}, so they were counted in the remembered baskets"
            return state
        self.run.reason = f"{reason}, so they were counted in the table"
        if costs.is_scan_costly and (indexes := missing_indexes(self._snapshot, for_refreshes=True)):
            self.run.reason += f". This index would spare it a scan: {indexes[0]}"
        return state._replace(reread=state.reread + costs.of_rereading(self.run.baskets_read))

    def _saved(self, update: Update, old: State) -> State | Rebuild:
        step("Writing the results")
        update.save()
        occurrences = old.occurrences + int(update.after.counts.sum() - update.before.counts.sum())
        state = self._state(occurrences, max(old.largest_bound, update.largest_base), old.common_items, old.reread)
        return state if state.frequent + state.semi_frequent <= self._model.settings.max_itemsets else _TOO_MANY

    def _state(self, occurrences: int, largest_bound: int, common_items: int, reread: int) -> State:
        old, totals = self._model.state, segments.totals(self._conn, self._model.id)
        if self._before:
            self.run.explanation = explanation.explain(
                self._before, explanation.frequent(self._snapshot), self._classes
            )
        return State(
            version=old.version + 1 if old else 1,
            baskets=totals.baskets,
            lines=self._model.settings.lines(totals.baskets),
            frequent=totals.frequent,
            semi_frequent=totals.semi_frequent,
            occurrences=occurrences,
            largest_bound=largest_bound,
            common_items=common_items,
            reread=reread,
            remembered=self._private.baskets.stored,
            stamp=self._private.stamped(),
            window=self._window,
            adopted=old.adopted if old else {},
        )
