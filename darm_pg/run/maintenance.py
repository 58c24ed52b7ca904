"""Brings one model's results up to its snapshot: by counting the changes, by a refresh, or by a rebuild."""

from __future__ import annotations

from contextlib import suppress

from darm_pg.capture.snapshot import Snapshot
from darm_pg.mining.counting import Counts, Inconsistent, apply_changes
from darm_pg.mining.miner import Explosion
from darm_pg.mining.tracked import Tracked
from darm_pg.models.model import State
from darm_pg.models.window import Window
from darm_pg.progress import step
from darm_pg.reading.changes import Fetched
from darm_pg.reading.naming import Known
from darm_pg.reading.reader import changes
from darm_pg.results import storage
from darm_pg.results.runs import Run
from darm_pg.run import policy
from darm_pg.run.building import Mined, build, in_ranks, refresh
from darm_pg.run.costs import Costs
from darm_pg.run.explanation import Result, explain
from darm_pg.run.plan import Rebuild, Request

# The rebuild refuses, and has the baskets to say what would fit.
_TOO_MANY = Rebuild("there are too many itemsets")


class Maintenance:
    """One run's work."""

    def __init__(self, snapshot: Snapshot, window: Window | None, request: Request) -> None:
        self._snapshot, self._window, self._request = snapshot, window, request
        self._conn, self._model, self._settings = snapshot.conn, snapshot.model, snapshot.model.settings
        self._stored: storage.Stored | None = None
        self._lost: Counts | None = None
        self.run = Run(self._model.name, "incremental", "only the changed baskets had to be read", baskets_read=0)

    def rebuild(self, plan: Rebuild) -> State:
        self.run.mode, self.run.reason = "rebuild", plan.reason
        # Known items keep their spelling, which only matters where a type allows several.
        known = Known(lambda: () if self._request.rewrite else self._loaded().names)
        return self._save(build(self._snapshot, known, self._window))

    def count(self, fetched: Fetched, costs: Costs) -> State:
        step("Counting the changed baskets")
        names = list(self._loaded().names)
        try:
            items, deleted, inserted, _, _ = changes(self._snapshot, fetched, Known(lambda: names))
            in_ranks(names, items, deleted, inserted)
            tracked = self._tracked(costs.state).with_items(len(names))
            line = self._settings.lines(tracked.baskets - len(deleted) + len(inserted)).semi_frequent
            tracked, self._lost = apply_changes(tracked, deleted, inserted, self._settings.max_length, line)
            self.run.deleted, self.run.inserted = len(deleted), len(inserted)
            if not (len(deleted) or len(inserted) or self._request.settings_changed):
                return costs.state._replace(window=self._window)
            mined = self._completed(tracked, names, costs)
        except Inconsistent:
            mined = Rebuild("the log did not add up, so some change had escaped capture")
        return self.rebuild(mined) if isinstance(mined, Rebuild) else self._save(mined)

    def republish(self) -> State:
        state = self._model.state
        assert state
        self.run.reason, self.run.deleted, self.run.inserted = "the stored counts cover the new settings", 0, 0
        tracked = self._tracked(state)
        if tracked.count_reaching(self._settings.lines(state.baskets).semi_frequent) > self._settings.max_itemsets:
            return self.rebuild(_TOO_MANY)
        return self._save(Mined(tracked, self._loaded().names, 0))._replace(window=state.window, adopted=state.adopted)

    def _completed(self, tracked: Tracked, names: list[str], costs: Costs) -> Mined | Rebuild:
        """The counts with every bound under the semi-frequent line."""
        mined = Mined(tracked, names, 0)
        line = self._settings.lines(tracked.baskets).semi_frequent
        with suppress(Explosion):
            if exhausted := int((tracked.bounds >= line).sum()):
                reason = f"uncounted itemsets of {exhausted:,} item{'s' * (exhausted > 1)} may have become frequent"
                homes = policy.homes_to_refresh(tracked, line, costs.refreshable)
                if homes is None:
                    return Rebuild(f"{reason}, and reading everything was the quickest way to count them")
                self.run.mode, self.run.reason = "refresh", f"{reason}, so their baskets were read"
                mined = refresh(self._snapshot, names, self._window, tracked, homes)
            if mined.tracked.count_reaching(line) <= self._settings.max_itemsets:
                return mined
        return _TOO_MANY

    def _loaded(self) -> storage.Stored:
        self._stored = self._stored or storage.load(self._conn, self._model.id)
        return self._stored

    def _tracked(self, state: State) -> Tracked:
        tracked = self._loaded().tracked(state.baskets)
        return tracked.shortened(self._settings.max_length) if self._settings.max_length else tracked

    def _save(self, mined: Mined) -> State:
        step("Writing the results")
        old = self._model.state
        tracked, ranks = mined.tracked.forgetting(policy.forgettable(self._settings, mined.tracked.baskets))
        names = [mined.names[rank] for rank in ranks.tolist()]
        if self._request.explain and old:
            before = Result(self._tracked(old), self._loaded().names)
            after = Result(tracked, names)
            self.run.explanation = explain(self._settings, before, after, self._lost, self.run.deleted or 0)
        stored = storage.clear(self._conn, self._model.id) if self._request.rewrite else self._loaded()
        version = old.version + 1 if old else 1
        storage.save(self._conn, self._model, stored, tracked, names)
        self.run.baskets_read = mined.baskets_read
        lines = self._settings.lines(tracked.baskets)
        frequent = tracked.count_reaching(lines.frequent)
        semi_frequent = tracked.count_reaching(lines.semi_frequent) - frequent
        totals = int(tracked.item_counts.sum()), int(tracked.bounds.max(initial=0))
        return State(version, tracked.baskets, lines, frequent, semi_frequent, *totals, self._window, {})
