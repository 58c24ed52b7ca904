"""The counts that recommendations are made from, in memory."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from darm_pg.errors import TooManyItemsets
from darm_pg.mining.miner import Explosion, Goal
from darm_pg.models.settings import Settings
from darm_pg.native.arrays import Int32s
from darm_pg.reading.dataset import Dataset
from darm_pg.reading.naming import Items
from darm_pg.results.leaders import Entries
from darm_pg.results.partners import Segment


class PairCounts(NamedTuple):
    """The id of a segment or an item is its place here."""

    segments: list[Segment]
    items: Items
    item_counts: Int32s
    pairs: Entries

    @classmethod
    def mined(cls, dataset: Dataset, settings: Settings) -> PairCounts:
        """The items and frequent pairs of a model with these settings."""
        sizes = zip(dataset.items.segment_names, dataset.segment_baskets.tolist(), strict=True)
        segments = [Segment(code, name, n) for code, (name, n) in enumerate(sizes)]
        items, counts = dataset.items, dataset.item_counts.astype(np.int32)
        lines = np.array([settings.lines(segment.baskets).frequent for segment in segments], np.int64)[items.segments]
        length = min(settings.max_length or 2, 2)
        goal = Goal(int(lines.min()), settings.max_itemsets, length, own_floors=lines[:, None])
        try:
            forest = dataset.mine(goal).forest
        except Explosion:
            raise TooManyItemsets(
                f"The earlier baskets have over {settings.max_itemsets:,} frequent items and pairs, which is the "
                "model's --max-itemsets. Hold out fewer baskets, or raise that limit with `darm-pg alter`."
            ) from None
        forest = forest.select(forest.count >= lines[forest.home])
        return cls(segments, items, counts, Entries.both_ways(forest.home, forest.item, forest.count))

    @property
    def all_items(self) -> Entries:
        return Entries(self.items.segments, np.arange(len(self.item_counts), dtype=np.int32), self.item_counts)

    def names(self, items: Int32s) -> list[str]:
        return [self.items.names[item] for item in items.tolist()]

    def segments_of(self, items: Int32s) -> Int32s:
        return self.items.segments[items]

    def counts(self, items: Int32s) -> Int32s:
        return self.item_counts[items]

    def partners_of(self, items: Int32s) -> Entries:
        return self.pairs.take(np.isin(self.pairs.owner, items))

    def items_of(self, segments: Int32s) -> Entries:
        return self.all_items.take(np.isin(self.items.segments, segments))
