"""Whether counting the changes beats a rebuild. It affects speed, never results.

Costs are in lines that a rebuild reads and mines.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

from darm_pg.budget import working_bytes
from darm_pg.db.connection import Database
from darm_pg.models.model import Model, State
from darm_pg.reading.changes import Backlog

# What a rebuild costs however small the table is.
_FIXED_COST = 1_500_000
# The share of a rebuild that may be lost on changes which then call for a rebuild anyway.
_STAKE = 0.2
# Reading and netting a line; finding a basket through an index.
_PER_LINE, _PER_BASKET = 1.5, 12
_PER_PROBED_LINE, _PER_SCANNED_LINE = 3, 0.3
# Mining an itemset and comparing it with the published one, beyond what counting it costs.
_PER_ITEMSET = 2
# A smaller table is read again in no time.
_LINES_WORTH_AN_INDEX = _FEWEST_LINES_WORTH_REMEMBERING = 100_000
_MOST_REMEMBERED_LINES, _BYTES_PER_REMEMBERED_LINE = 128_000_000, 20
# Above this many lines, one query's result could pass PostgreSQL's limit on a value's size.
_MOST_LINES_AT_ONCE = 20_000_000
_BYTES_PER_LINE, _BYTES_PER_MINED_LINE = 100, 30


def wants_all_baskets(state: State) -> bool:
    """Once refreshes from the table have cost as much as a rebuild, it is time to do without the table."""
    return state.remembered.is_all or state.reread > _FIXED_COST + state.occurrences


def can_remember_all(occurrences: int, database: Database) -> bool:
    fits = _FEWEST_LINES_WORTH_REMEMBERING <= occurrences <= most_remembered_lines(database.memory)
    return fits and not database.cluster


def most_remembered_lines(memory: int | None) -> int:
    return min(_MOST_REMEMBERED_LINES, working_bytes(memory) // _BYTES_PER_REMEMBERED_LINE)


@dataclass(frozen=True)
class Costs:
    model: Model
    state: State
    backlogs: Sequence[Backlog]
    memory: int | None
    is_indexed: bool
    is_item_indexed: Callable[[], bool]

    def why_not_count(self, touched: int = 0) -> str | None:
        """The reason to rebuild instead, if there is one. `touched` is how many baskets changed, once known."""
        size, lines = self._basket_size, self.backlogs[0]
        deleted, inserted = (
            max(getattr(side, change) * self._lines_per_row(side) / size for side in self.backlogs)
            for change in ("deleted", "inserted")
        )
        found = max(touched, deleted, inserted) if self.model.source.keys or self._heads else 0
        gone, added = (rows * self._lines_per_row(lines) for rows in (lines.deleted, lines.inserted))
        read = gone + added + max(0.0, found * size - gone)
        if read > self._most_lines:
            return "the changes are too large for memory"
        counting, rebuilding = _PER_LINE * read + _PER_BASKET * found, self._rebuild + added - gone
        if counting <= _STAKE * rebuilding:
            return None
        # Where deletions leave the bounds is known beforehand; where inserts do is not.
        if counting < 0.8 * rebuilding and inserted < deleted / 10:
            line = self.model.settings.lines(max(0, int(self.state.baskets - deleted + inserted))).semi_frequent
            bound = self.state.largest_bound * (1 + 2 * inserted / max(1, self.state.baskets))
            if bound < line or self.model.settings.segment or self.state.remembered.is_all:
                return None
            return "so much was deleted that uncounted itemsets may have become frequent"
        return "so much changed that a rebuild is cheaper"

    @property
    def listing_is_costly(self) -> bool:
        """Whether even listing the changed baskets would add noticeably to a rebuild."""
        return _PER_LINE * sum(side.deleted + side.inserted for side in self.backlogs) > _STAKE / 4 * self._rebuild

    @cached_property
    def must_scan(self) -> bool:
        """Whether a refresh scans the table, however few baskets it wants."""
        return not (self.state.remembered.is_all or (self.is_indexed and self.is_item_indexed()))

    def of_rereading(self, baskets: int) -> int:
        """What it costs a refresh to read this many baskets from the table."""
        scan = self.must_scan * _PER_SCANNED_LINE * self._table_lines
        return int(scan + baskets * (_PER_LINE * 1.5 * self._basket_size + _PER_BASKET))

    @property
    def is_scan_costly(self) -> bool:
        return self._table_lines > _LINES_WORTH_AN_INDEX and self.must_scan

    @property
    def refreshable(self) -> float:
        """The most baskets that a refresh should read."""
        size = 1.5 * self._basket_size  # The baskets that hold a given item are longer than the average one.
        if self.state.remembered.is_all:
            return working_bytes(self.memory) / _BYTES_PER_MINED_LINE / size
        scans = self.must_scan if self.is_indexed else 3  # Also for the changed baskets, and for those found.
        affordable = (1 - _STAKE) * self._rebuild - 0.6 * _FIXED_COST - scans * _PER_SCANNED_LINE * self._table_lines
        if affordable < 0.15 * self._rebuild:
            return 0  # For about the same cost, a rebuild renews every reserve.
        uncounted = (self._table_lines - self.state.occurrences) * bool(self.model.settings.max_basket_size)
        if uncounted * _BYTES_PER_LINE > working_bytes(self.memory):
            return 0  # Any number of oversized baskets may hold the items.
        # Baskets whose header does not count are read too.
        share = max(1, self.state.occurrences) / self._table_lines if self._heads else 1
        most = share * min(affordable / (_PER_LINE * size + _PER_BASKET), self._most_lines / size)
        return min(most, self.state.baskets / 2)

    @property
    def _basket_size(self) -> float:
        return max(1.0, self.state.occurrences / max(1, self.state.baskets))

    def _lines_per_row(self, side: Backlog) -> float:
        return self._basket_size if side.lines_per_row is None else side.lines_per_row

    @property
    def _heads(self) -> Backlog | None:
        return next((table for table in self.backlogs if table.is_heads), None)

    @property
    def _rebuild(self) -> float:
        lines = self._table_lines
        if self._heads and self.is_indexed:  # A build may skip most lines.
            lines = min(lines, _PER_PROBED_LINE * self.state.occurrences + self._heads.table_rows)
        return _FIXED_COST + lines + _PER_ITEMSET * (self.state.frequent + self.state.semi_frequent)

    @property
    def _table_lines(self) -> float:
        return max(1, self.backlogs[0].table_rows * self._lines_per_row(self.backlogs[0]), self.state.occurrences)

    @property
    def _most_lines(self) -> int:
        return min(_MOST_LINES_AT_ONCE, working_bytes(self.memory) // _BYTES_PER_LINE)
