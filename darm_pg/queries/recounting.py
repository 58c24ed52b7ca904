"""Counts given itemsets in those baskets of a model's source that a condition selects. It needs NumPy."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from darm_pg.errors import DarmError
from darm_pg.mining.baskets import Baskets
from darm_pg.mining.occurrences import OwnerTally
from darm_pg.native.arrays import Int64s, offsets_of
from darm_pg.progress import step
from darm_pg.queries.source_baskets import RUN_OR_LIVE, BasketRows, Inquiry, source_baskets
from darm_pg.queries.subject import Subject

SegmentItemset: TypeAlias = tuple[str | None, Sequence[str]]

_NO_ITEM = 2**31 - 1


class GroupCounts(NamedTuple):
    """For each itemset, in one group of baskets."""

    counts: Int64s
    """Zeros if no conditions were given: the model has those counts."""
    spreads: Int64s
    """Zeros if no column was given."""


class Tallies(NamedTuple):
    groups: list[GroupCounts]
    baskets: list[int]
    """How many each group has, in all segments."""
    shared_baskets: int
    """Those that are in every group."""


def recount(
    subject: Subject,
    itemsets: Sequence[SegmentItemset],
    *,
    conditions: Sequence[str] = (),
    spread: str | None = None,
    live: bool = False,
) -> Tallies:
    """Without conditions, all baskets are one group. An empty itemset is in every basket of its segment."""
    step("Counting in the source")
    coding = _Coding(itemsets)
    inquiry = Inquiry(list(coding.names), list(coding.segments), conditions, spread, live)
    groups = range(max(len(conditions), 1))
    counts, spreads = ([OwnerTally(coding.itemsets, len(coding.keys)) for _ in groups] for _ in range(2))
    total, sizes, shared = 0, [0] * len(groups), 0
    with source_baskets(subject, inquiry) as batches:
        for batch in batches:
            baskets, numbers = coding.baskets(batch), total + np.cumsum(batch.is_first)
            for group in groups:
                is_member = batch.memberships >> group & 1 > 0
                sizes[group] += int((is_member & batch.is_first).sum())
                is_member &= batch.segments >= 0
                if conditions:
                    counts[group].add(baskets.take(chosen := is_member & batch.is_first), numbers[chosen])
                owned = np.flatnonzero(is_member & (batch.owners > 0))
                owned = owned[np.argsort(batch.owners[owned], kind="stable")]
                spreads[group].add(baskets.take(owned), batch.owners[owned])
            total += int(batch.is_first.sum())
            shared += int((batch.is_first & (batch.memberships == 2 ** len(groups) - 1)).sum())
    if not live and total != subject.baskets:
        raise DarmError(
            f"The source of model {subject.name!r} no longer has the baskets of its last run. {RUN_OR_LIVE}"
        )
    return Tallies(
        [GroupCounts(*(tally[group].counts[coding.places] for tally in (counts, spreads))) for group in groups],
        sizes,
        shared,
    )


def spreads(subject: Subject, column: str, itemsets: Sequence[SegmentItemset], *, live: bool = False) -> list[int]:
    """For each itemset, how many distinct values the column has in the baskets that hold it."""
    return list(recount(subject, itemsets, spread=column, live=live).groups[0].spreads.tolist())


class _Coding:
    """An item is a segment and a name. A last name stands for no item: every basket and the empty itemset have it."""

    def __init__(self, itemsets: Sequence[SegmentItemset]) -> None:
        self.names: dict[str, int] = {}
        self.segments: dict[str | None, int] = {}
        distinct: dict[tuple[str | None, frozenset[str]], int] = {}
        self.places = [distinct.setdefault((segment, frozenset(items)), len(distinct)) for segment, items in itemsets]
        keys = [
            self.segments.setdefault(segment, len(self.segments)) << 32 | code
            for segment, items in distinct
            for code in [self.names.setdefault(name, len(self.names)) for name in items] or [_NO_ITEM]
        ]
        self.keys, codes = np.unique(np.array(keys, np.int64), return_inverse=True)
        sizes = np.array([len(items) or 1 for _, items in distinct], np.int64)
        self.itemsets = Baskets(offsets_of(sizes), codes.astype(np.int32))

    def baskets(self, batch: BasketRows) -> Baskets:
        """Less the items that no itemset has."""
        segments, offsets, values = batch.segments, batch.offsets, batch.items
        spellings, firsts = values.factorize(mostly_distinct=False)
        names = np.array([*(self.names.get(name, -1) for name in values.take(firsts).texts()), -1])[spellings]
        names, offsets = np.insert(names, offsets[:-1], _NO_ITEM), offsets + np.arange(len(offsets))
        if len(self.segments) > 1:
            keys = np.repeat(segments << 32, np.diff(offsets)) | names
            codes = np.searchsorted(self.keys, keys)
            is_wanted = np.append(self.keys, -(2**62))[codes] == keys
        else:  # The same, but quicker: each name is its own place among the keys.
            codes = np.minimum(names, len(self.names))
            is_wanted = (codes >= 0) & (codes < len(self.keys))
        return Baskets(offsets_of(is_wanted)[offsets], codes[is_wanted].astype(np.int32))
