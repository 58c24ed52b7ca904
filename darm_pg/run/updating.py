"""Carries out the step on the homes that a change touches, reading what each stage needs, and stores the result."""

from __future__ import annotations

from collections.abc import Sequence
from decimal import Decimal

import numpy as np

from darm_pg.capture.snapshot import Snapshot
from darm_pg.mining import step
from darm_pg.mining.baskets import Baskets
from darm_pg.mining.counting import Inconsistent
from darm_pg.mining.homes import Homes, Places
from darm_pg.models.model import State
from darm_pg.models.window import Window
from darm_pg.native.arrays import Flags, Int32s
from darm_pg.reading import reader
from darm_pg.reading.naming import Items
from darm_pg.reading.reader import Changes
from darm_pg.results.private.records import patch_records, whole_records
from darm_pg.results.private.state import PrivateState
from darm_pg.results.segments import Segments
from darm_pg.run import policy
from darm_pg.run.costs import Costs
from darm_pg.run.publishing import Revision, lines_of, publish_revision

NO_CHANGES = Changes(
    Items([], np.empty(0, np.int32), []), Baskets.from_lists([]), Baskets.from_lists([]), np.empty(0, np.int64), None
)


class Update:
    """It counts the changes at once. `tighten` and `refresh` follow while homes are `exhausted`, and then `save`."""

    def __init__(
        self, snapshot: Snapshot, state: State, private: PrivateState, changes: Changes, *, everywhere: bool
    ) -> None:
        """With `everywhere`, as after new settings, every home is looked at."""
        self._snapshot, self._conn, self._state, self._private = snapshot, snapshot.conn, state, private
        self._settings = snapshot.model.settings
        deleted, inserted = changes.deleted, changes.inserted
        is_revalued = np.array(changes.values or np.zeros(len(changes.items.names)), bool)
        codes, items, item_segments = self._identified(changes.items, [deleted, inserted], is_revalued)
        old, self.segments = self._segments(changes, everywhere=everywhere)
        self.old_segments = old
        moved = (old.semi_frequent_line != self.segments.semi_frequent_line) & (old.baskets > 0)
        if everywhere:
            self.before = private.homes.read_all(items, item_segments)
        elif moved.any():
            lower = np.minimum(old.semi_frequent_line, self.segments.semi_frequent_line)
            self.before = private.homes.read_reaching(items, item_segments, old.id[moved], lower[moved])
        else:
            self.before = private.homes.read(items, item_segments)

        rows = _recoded(self.before, codes, items, [deleted, inserted])
        self._values = _by_row(changes.values, codes, rows, len(self.before)) if changes.values else None
        self.lines = lines_of(self.segments, self.before)
        self._most_remembered = policy.most_remembered(state, snapshot.database.memory)
        if changes is not NO_CHANGES and not state.remembered.is_all:
            private.baskets.save(self._most_remembered)  # Another worker may have had more memory.
        self._marked = step.marked(self.before, private.baskets.stored.start, private.baskets.stored.stop)
        self.after, self.lost = step.counted(
            self._marked, deleted, inserted, self._state.baskets, self.lines, self._settings.max_length
        )
        as_ids = (Baskets(one.offsets, self.before.items[one.items]) for one in (deleted, inserted))
        private.baskets.apply(*as_ids)
        self._refreshed = Homes.none()

    @property
    def exhausted(self) -> Flags:
        """The homes in which an untracked itemset may have reached the line."""
        return self.after.bounds >= self.lines

    @property
    def largest_base(self) -> int:
        return int(max(self.after.bases.max(initial=0), self._refreshed.bases.max(initial=0)))

    def tighten(self, costs: Costs) -> None:
        # The recent baskets include those of this run, so they cannot undo what this run alone has added.
        lowest = self.after.bases + self.after.bounds - self._marked.bounds
        if self.after.counts[self.exhausted & (lowest >= self.lines)].sum() > costs.refreshable:
            return
        chosen = policy.nearly_exhausted(self.after, self.lines) if costs.must_scan else self.exhausted
        if (chosen := chosen & (lowest < self.lines) & (lowest < self.after.bounds)).any():
            recent, positions = self._private.baskets.holding(self.after.items[chosen], self.after.marks[chosen].min())
            self.after = step.recounted(self.after, chosen, recent, positions, self._settings.max_length)

    def refresh(self, chosen: Flags, window: Window | None) -> int:
        """Return how many baskets had to be read from the table."""
        private, homes = self._private, self.after
        if private.baskets.stored.is_all:
            baskets, _ = private.baskets.holding(homes.items[chosen])
            codes, items, segments = _occurring(baskets, homes, chosen)
        else:
            segment_names = private.names.of_segments(self._conn, homes.segments[chosen])
            wanted = list(zip(segment_names, private.names.of_items(self._conn, homes.items[chosen]), strict=True))
            holders = int(homes.counts[chosen].sum())
            found, baskets = reader.holding(self._snapshot, window, wanted, holders, private.spellings)
            codes, items, segments = self._identified(found, [baskets], np.zeros(len(found.names), bool))
            counts = np.append(baskets.item_counts(len(found.names))[codes], 0)
            if (counts[Places(items).of(homes.items[chosen])] != homes.counts[chosen]).any():
                raise Inconsistent
        partners = private.homes.read(items, segments, trees=False)
        _recoded(partners, codes, items, [baskets])
        sizes = self.segments.baskets[self.segments.rows_of(partners.segments)].astype(np.int64)
        goal = policy.goal(self._settings, sizes, self._state.common_items)
        self._refreshed = step.refreshed(homes, chosen, partners, baskets, goal, private.baskets.stored.stop)
        return 0 if private.baskets.stored.is_all else len(baskets)

    def save(self) -> None:
        private, revision = self._private, Revision(self.before, self.after, self._refreshed)
        revision = publish_revision(self._snapshot, private.names, self.segments, revision, self._values)
        before, after, refreshed = revision
        records = patch_records(before, after, revision.kept), whole_records(refreshed, refreshed.counts > 0)
        private.homes.add(after, records, self._pruned)
        private.baskets.save(self._most_remembered)

    def _pruned(self, homes: Homes) -> Homes:
        nodes = policy.worth_tracking(homes, lines_of(self.segments, homes))
        return homes.keeping(nodes & (homes.forest.depth < (self._settings.max_length or np.inf)))

    def _identified(self, items: Items, baskets: Sequence[Baskets], wanted: Flags) -> tuple[Int32s, Int32s, Int32s]:
        """The codes that occur or are `wanted`, and for each the ids of its item and of its segment."""
        for some in baskets:
            wanted[some.items] = True
        codes, names = np.flatnonzero(wanted).astype(np.int32), self._private.names
        segments = names.segment_ids(self._conn, items.segment_names)[items.segments[codes]]
        return codes, names.item_ids(self._conn, segments, [items.names[code] for code in codes.tolist()]), segments

    def _segments(self, changes: Changes, *, everywhere: bool) -> tuple[Segments, Segments]:
        """The segments concerned, before and after."""
        touched = self._private.names.segment_ids(self._conn, changes.items.segment_names)
        ids = np.append(touched, Segments.load(self._conn, self._snapshot.model.id).id) if everywhere else touched
        old = Segments.load(self._conn, self._snapshot.model.id, ids)
        baskets = old.baskets[old.rows_of(touched)] + changes.segment_baskets
        if baskets.min(initial=0) < 0:
            raise Inconsistent
        return old, old.resized(touched, baskets, self._settings)


def _occurring(baskets: Baskets, homes: Homes, chosen: Flags) -> tuple[Int32s, Int32s, Int32s]:
    """Like `_identified`, for baskets of ids that each end in one of the homes, and so are of its segment."""
    segment_of = np.full(max(baskets.items.max(initial=0), homes.items[chosen].max()) + 1, -1, np.int32)
    segment_of[homes.items[chosen]] = homes.segments[chosen]
    last_items = baskets.items[baskets.offsets[1:] - 1]
    segment_of[baskets.items] = np.repeat(homes.segments[homes.places.of(last_items)], baskets.sizes)
    items = np.flatnonzero(segment_of >= 0).astype(np.int32)
    return items, items, segment_of[items]


def _recoded(homes: Homes, codes: Int32s, items: Int32s, baskets: Sequence[Baskets]) -> Int32s:
    """Turn the baskets' codes into rows of `homes`, in place; return the row of each of `codes`."""
    rows, row_of_code = homes.places.of(items), np.zeros(codes.max(initial=0) + 1, np.int32)
    row_of_code[codes] = rows
    for some in baskets:
        some.recode(row_of_code)
    return rows


def _by_row(values: Sequence[Decimal], codes: Int32s, rows: Int32s, size: int) -> list[Decimal]:
    by_row = np.full(size, Decimal(0))
    by_row[rows] = np.array(values, object)[codes]
    return list(by_row)
