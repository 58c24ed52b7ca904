"""Pages that this process has read or written, so that its next run need not read them again."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from darm_pg.mining.baskets import Baskets
from darm_pg.native.arrays import Int64s, Integers, spans

_SEGMENT_SHIFT = 25


def page_keys(segment_ids: Integers, pages: Integers) -> Int64s:
    return segment_ids.astype(np.int64) << _SEGMENT_SHIFT | pages


class PageCache:
    """One table's pages. Each is a row, which in each column has the same number of lists of integers.

    Rows are only added, and those that were replaced are dropped once they are a third of all.
    """

    def __init__(self, lists_per_row: int, columns: int) -> None:
        self._lists_per_row, self._row_count = lists_per_row, 0
        self._keys, self._rows = np.array([np.iinfo(np.int64).max]), np.array([-1])
        self._offsets = [np.zeros(1, np.int64) for _ in range(columns)]
        self._numbers = [np.empty(0, np.int32) for _ in range(columns)]

    def __len__(self) -> int:
        return len(self._keys) - 1

    @property
    def size(self) -> int:
        return sum(array.nbytes for array in (self._keys, self._rows, *self._offsets, *self._numbers))

    def rows(self, keys: Int64s) -> Int64s:
        """-1 for a page that is not here. They hold until the next `put`."""
        at = np.searchsorted(self._keys, keys)
        return np.where(self._keys[at] == keys, self._rows[at], -1)

    def column(self, number: int) -> Baskets:
        offsets = self._offsets[number][: self._row_count * self._lists_per_row + 1]
        return Baskets(offsets, self._numbers[number][: offsets[-1]])

    def put(self, keys: Int64s, *columns: Baskets) -> None:
        """The keys are in ascending order."""
        at, rows = np.searchsorted(self._keys, keys), self._row_count + np.arange(len(keys))
        is_new = self._keys[at] != keys
        self._rows[at[~is_new]] = rows[~is_new]
        self._keys = np.insert(self._keys, at[is_new], keys[is_new])
        self._rows = np.insert(self._rows, at[is_new], rows[is_new])
        lists = self._row_count * self._lists_per_row
        for number, added in enumerate(columns):
            end = self._offsets[number][lists]
            self._offsets[number] = _extended(self._offsets[number], lists + 1, added.offsets[1:] + end)
            self._numbers[number] = _extended(self._numbers[number], end, added.items)
        self._row_count += len(keys)
        if 2 * self._row_count > 3 * len(self._keys):
            self._compact()

    def forget(self, segment_ids: Integers) -> None:
        stays = ~np.isin(self._keys >> _SEGMENT_SHIFT, segment_ids)
        self._keys, self._rows = self._keys[stays], self._rows[stays]

    def _compact(self) -> None:
        live = self._rows[:-1]
        lists = spans(live * self._lists_per_row, np.full(len(live), self._lists_per_row))
        for number in range(len(self._offsets)):
            kept = self.column(number).take(lists)
            self._offsets[number], self._numbers[number] = kept.offsets, kept.items
        self._row_count, live[:] = len(live), np.arange(len(live))


class PageCaches:
    def __init__(self) -> None:
        self.counts, self.itemsets, self.rules = PageCache(1, 1), PageCache(64, 2), PageCache(1, 1)

    @property
    def size(self) -> int:
        return self.counts.size + self.itemsets.size + self.rules.size

    def forget(self, segment_ids: Integers) -> None:
        for cache in (self.counts, self.itemsets, self.rules):
            cache.forget(segment_ids)


def _extended(array: NDArray[Any], used: int, added: NDArray[Any]) -> NDArray[Any]:
    """With room to spare, so that most additions copy nothing else."""
    if used + len(added) > len(array):
        larger = np.empty(used + len(added) + used // 2, array.dtype)
        larger[:used] = array[:used]
        array = larger
    array[used : used + len(added)] = added
    return array
