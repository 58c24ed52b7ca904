"""What a run hands to the writer. Each type is a table: its fields are columns of equal length."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from decimal import Decimal
from typing import NamedTuple

import numpy as np

from darm_pg.mining.baskets import Baskets
from darm_pg.native.arrays import Int32s, Integers

_NONE = np.empty(0, np.int32)


class SegmentCounts(NamedTuple):
    id: Integers = _NONE
    baskets: Integers = _NONE
    """0 removes a named segment."""


class ItemCounts(NamedTuple):
    id: Integers = _NONE
    segment: Integers = _NONE
    count: Integers = _NONE  # type: ignore[assignment]
    """0 erases the item and its name."""
    value_change: Sequence[Decimal] | None = None


class Recounted(NamedTuple):
    """Published itemsets of two or more items. An id is unique within its segment."""

    segment: Integers = _NONE
    id: Integers = _NONE
    count: Integers = _NONE  # type: ignore[assignment]
    """0 for one that has fallen under the semi-frequent line."""


class Entered(NamedTuple):
    """Itemsets of two or more items that have reached the semi-frequent line."""

    segment: Integers = _NONE
    itemsets: Baskets = Baskets.from_lists([])
    """Item ids, in any order."""
    count: Integers = _NONE  # type: ignore[assignment]


class Difference(NamedTuple):
    """New counts. Rows that change nothing are harmless.

    Where a segment's semi-frequent line moves, `items` must include those between the old line and the new.
    """

    segments: SegmentCounts = SegmentCounts()
    items: ItemCounts = ItemCounts()
    changed: Recounted = Recounted()
    entered: Entered = Entered()
    known: Callable[[Baskets], Int32s] | None = None
    """Finds the ids of itemsets that were published before, given as item ids in ascending order."""
