"""Joins rows to their headers and nets them into whole baskets."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal

import numpy as np

from darm_pg.db.connection import Connection
from darm_pg.errors import DarmError
from darm_pg.mining.baskets import Baskets
from darm_pg.mining.counting import Inconsistent
from darm_pg.mining.netting import cancel, content_codes
from darm_pg.mining.values import Values
from darm_pg.models.settings import MAX_BASKETS
from darm_pg.models.source import Source
from darm_pg.native import compiled
from darm_pg.native.arrays import Flags, Int32s, concatenated, offsets_of
from darm_pg.reading.catalogue import key_codes
from darm_pg.reading.rows import Rows, drain_items


class Assembly:
    """Rows that hold every line of each basket that they touch. It empties `parts`, to free their memory.

    `codes` has, for each part, the catalogue's codes of its spellings.
    """

    def __init__(
        self,
        conn: Connection | None,
        source: Source,
        max_basket_size: int | None,
        parts: list[Rows],
        codes: Sequence[Int32s],
        item_count: int,
    ) -> None:
        self._source, self._max_size = source, max_basket_size or MAX_BASKETS
        runs = [len(part.run_sizes) for part in parts]
        if sum(runs) > MAX_BASKETS:
            raise DarmError(
                f"{source.lines.table} has over {MAX_BASKETS:,} baskets. Narrow it with --where or --window."
            )
        self._is_header = np.repeat(np.array([part.is_header for part in parts], bool), runs)
        self._weights = {
            "before": np.repeat(np.array([part.before for part in parts], np.int8), runs),
            "after": np.repeat(np.array([part.after for part in parts], np.int8), runs),
        }
        if source.key_types:
            columns = [Values.concatenate([part.keys[i] for part in parts]) for i in range(len(source.key_types))]
            self._keys, self._key_count = key_codes(conn, source.key_types, columns)
            del columns
        self._line_offsets = offsets_of(concatenated([part.run_sizes for part in parts], np.int32))
        self._lines, self._item_count = drain_items(parts, codes), item_count

    def baskets(self) -> Baskets:
        """The baskets that the `after` weights give, with their items in no order."""
        weights = self._line_weights("after")
        if self._source.is_array and weights.min(initial=0) < 0:
            taken_away, left = self._differences(np.zeros_like(weights), weights)
            if len(taken_away):
                raise Inconsistent
            return left
        baskets, counted = self._net(weights)
        return baskets if counted.all() else baskets.take(counted)

    def changes(self) -> tuple[Baskets, Baskets]:
        """The deleted and the inserted baskets, sorted. A changed basket is one of each."""
        return self._differences(self._line_weights("before"), self._line_weights("after"))

    def _differences(self, before: Int32s, after: Int32s) -> tuple[Baskets, Baskets]:
        if self._source.is_array:
            before, after = np.maximum(before - after, 0), np.maximum(after - before, 0)
        (old, was_counted), (new, is_counted) = self._net(before), self._net(after)
        for baskets in (old, new):
            baskets.recode(np.arange(self._item_count, dtype=np.int32))
        if self._source.is_array:
            return cancel(old.take(was_counted), new.take(is_counted))
        changed = np.ones(len(old), bool)
        both = was_counted & is_counted
        changed[both] = np.not_equal(*content_codes(old.take(both), new.take(both)))
        return old.take(was_counted & changed), new.take(is_counted & changed)

    def _line_weights(self, state: Literal["before", "after"]) -> Int32s:
        weights = self._weights[state].astype(np.int32)
        if self._source.header:
            headers = np.bincount(self._keys, weights * self._is_header, self._key_count)
            if headers.min(initial=0) < 0:
                raise Inconsistent
            weights *= ~self._is_header & (headers > 0)[self._keys]
        return weights

    def _net(self, weights: Int32s) -> tuple[Baskets, Flags]:
        """A basket for each key, or for each array, and whether it counts."""
        if self._source.is_array:
            runs = Baskets(np.arange(len(weights) + 1), np.arange(len(weights), dtype=np.int32))
        else:
            runs = Baskets.grouping(self._keys, self._key_count)
        sizes, items = np.empty(len(runs), np.int32), np.empty(len(self._lines), np.int32)
        net = np.zeros(self._item_count + 1, np.int64)
        written = compiled.baskets.net_lines(
            runs.offsets, runs.items, self._line_offsets, self._lines, weights, net, sizes, items
        )
        if written < 0:
            raise Inconsistent
        exists = weights > 0 if self._source.is_array else sizes >= 0
        return Baskets(offsets_of(np.maximum(sizes, 0)), items[:written]), exists & (sizes <= self._max_size)
