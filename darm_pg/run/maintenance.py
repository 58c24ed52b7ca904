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
from darm_pg.reading.catalogue import Catalogue
from darm_pg.reading.fetching import Sent
from darm_pg.reading.reader import assembled
from darm_pg.results import storage
from darm_pg.results.runs import Run
from darm_pg.run import policy
from darm_pg.run.building import Mined, build, refresh
from darm_pg.run.costs import Costs
from darm_pg.run.explanation import Result, explain


class Maintenance:
    """One run's work. `rewrite` discards the stored rows and their history instead of amending them."""

    def __init__(self, snapshot: Snapshot, window: Window | None, *, rewrite: bool, explained: bool) -> None:
        self._snapshot, self._window, self._rewrite, self._explained = snapshot, window, rewrite, explained
        self._conn, self._model, self._settings = snapshot.conn, snapshot.model, snapshot.model.settings
        self._stored: storage.Stored | None = None
        self._lost: Counts | None = None
        self.run = Run(self._model.name, "incremental", "the changed baskets sufficed")
        self.rows_written = 0

    def rebuild(self, reason: str) -> State:
        self.run.mode, self.run.reason = "rebuild", reason
        # Known items keep their spelling, which only matters where a type allows several.
        catalogue = Catalogue(self._conn, self._model.source, () if self._rewrite else self._loaded().names)
        return self._save(build(self._snapshot, catalogue, self._window))

    def update(self, changed_rows: Sent, costs: Costs, *, settings_changed: bool) -> State:
        state = costs.state
        tracked = self._tracked(state)
        step("Counting the changed baskets")
        catalogue = Catalogue(self._conn, self._model.source, self._loaded().names)
        try:
            deleted, inserted = assembled(self._snapshot, catalogue, changed_rows).changes()
            tracked = tracked.with_items(len(catalogue.names))
            tracked, self._lost = apply_changes(tracked, deleted, inserted, self._settings.max_length)
            self.run.deleted, self.run.inserted = len(deleted), len(inserted)
            if not (len(deleted) or len(inserted) or settings_changed):
                return state._replace(window=self._window)
            mined = self._completed(tracked, catalogue, costs)
        except Inconsistent:
            return self.rebuild("the log did not add up, so some change had escaped capture")
        return self.rebuild(mined) if isinstance(mined, str) else self._save(mined)

    def republish(self, state: State) -> State | None:
        """Apply new thresholds to the stored counts, if those are known to cover them."""
        tracked = self._tracked(state)
        line = self._settings.lines(tracked.baskets).semi_frequent
        if (tracked.bounds >= line).any() or tracked.count_reaching(line) > self._settings.max_itemsets:
            return None
        self.run.reason, self.run.deleted, self.run.inserted = (
            "the stored counts cover the new settings",
            0,
            0,
        )
        return self._save(Mined(tracked, self._loaded().names, 0))

    def _completed(self, tracked: Tracked, catalogue: Catalogue, costs: Costs) -> Mined | str:
        """The counts with every bound under the semi-frequent line, or the reason to rebuild."""
        mined = Mined(tracked, catalogue.names, 0)
        line = self._settings.lines(tracked.baskets).semi_frequent
        with suppress(Explosion):
            if exhausted := int((tracked.bounds >= line).sum()):
                reason = f"the reserve of {exhausted:,} item{'s' * (exhausted > 1)} was used up"
                homes = policy.homes_to_refresh(tracked, line, costs.refreshable)
                if homes is None:
                    return f"{reason}, and a refresh would have read too much"
                self.run.mode, self.run.reason = "refresh", f"{reason}; {homes.sum():,} refreshed"
                mined = refresh(self._snapshot, catalogue, self._window, tracked, homes)
            if mined.tracked.count_reaching(line) <= self._settings.max_itemsets:
                return mined
        return "too many itemsets"  # The rebuild refuses, and has the baskets to say what would fit.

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
        if self._explained and old:
            before = Result(self._tracked(old), self._loaded().names)
            after = Result(tracked, names)
            self.run.explanation = explain(self._settings, before, after, self._lost, self.run.deleted or 0)
        stored = storage.clear(self._conn, self._model.id) if self._rewrite else self._loaded()
        version = old.version + 1 if old else 1
        self.rows_written = storage.save(self._conn, self._model, version, stored, tracked, names)
        self.run.baskets_read = mined.baskets_read
        lines = self._settings.lines(tracked.baskets)
        frequent = tracked.count_reaching(lines.frequent)
        semi_frequent = tracked.count_reaching(lines.semi_frequent) - frequent
        totals = int(tracked.item_counts.sum()), int(tracked.bounds.max(initial=0))
        return State(version, tracked.baskets, lines, frequent, semi_frequent, *totals, self._window, {})
