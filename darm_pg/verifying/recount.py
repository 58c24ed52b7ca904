"""What the views should hold, worked out from the definitions and from a plain GROUP BY over the source."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from fractions import Fraction
from itertools import combinations

import numpy as np
from psycopg import sql

from darm_pg.capture.snapshot import Snapshot
from darm_pg.db.connection import joined
from darm_pg.mining.baskets import Baskets, ranking
from darm_pg.mining.miner import Goal
from darm_pg.mining.netting import content_codes
from darm_pg.models.settings import Settings, bounded_ratio
from darm_pg.models.window import Window
from darm_pg.native.arrays import Flags, Int32s, Int64s, concatenated
from darm_pg.progress import step
from darm_pg.reading import tasks
from darm_pg.reading.dataset import Dataset
from darm_pg.reading.engine import engine_for
from darm_pg.reading.plain import basket_columns, counted_lines
from darm_pg.verifying.spelling import Speller, column_batches

_BASKETS = sql.SQL(
    """SELECT array_send(array_remove(array_agg(item), NULL)), min(segment)
       FROM ({lines}) lines GROUP BY {basket}"""
)
_VALUES = sql.SQL("SELECT segment, item, sum(value) FROM ({lines}) lines WHERE item IS NOT NULL GROUP BY 1, 2")
_ITEMS_AT_ONCE = 10_000_000


@dataclass(frozen=True)
class Recount:
    segment_baskets: dict[int, int]
    """N by segment code."""
    keys: Int64s
    """The speller's key of each item, by rank."""
    item_counts: Int64s
    values: dict[int, Fraction] | None
    """By key."""
    itemsets: Baskets
    """The frequent and the semi-frequent ones, in ranks."""
    counts: Int64s
    is_frequent: Flags

    def places(self, sets: Baskets) -> Int64s:
        """Where each sorted set stands among the itemsets, or -1."""
        return _places(self.itemsets, sets)

    def rules(self, settings: Settings) -> Iterator[tuple[Int64s, Int64s, Int64s]]:
        """In batches, the places of each rule's antecedent, of its consequent and of both together."""
        numerator, denominator = bounded_ratio(settings.min_confidence).as_integer_ratio()
        sizes = self.itemsets.sizes * self.is_frequent
        of_size = [np.flatnonzero(sizes == size) for size in range(sizes.max(initial=0) + 1)]

        def sides(rows: Int32s, columns: list[tuple[int, ...]]) -> Int64s:
            size = len(columns[0])
            wanted = Baskets.from_rows(rows[:, columns].reshape(-1, size))
            return of_size[size][_places(self.itemsets.take(of_size[size]), wanted)]

        for size, wholes in list(enumerate(of_size))[2:]:
            widest = settings.max_consequent if isinstance(settings.max_consequent, int) else size
            for width in range(1, min(widest, size - 1) + 1):
                right = list(combinations(range(size), width))
                left = [tuple(column for column in range(size) if column not in taken) for taken in right]
                for batch in np.array_split(wholes, 1 + len(wholes) * len(right) * size // _ITEMS_AT_ONCE):
                    rows, whole = self.itemsets.take(batch).items.reshape(-1, size), np.repeat(batch, len(right))
                    antecedent, consequent = sides(rows, left), sides(rows, right)
                    holds = self.counts[whole] * denominator >= numerator * self.counts[antecedent]
                    yield antecedent[holds], consequent[holds], whole[holds]


def _places(family: Baskets, sets: Baskets) -> Int64s:
    """Codes go by first appearance, so those of distinct sets are their places."""
    codes = content_codes(family, sets)[1].astype(np.int64)
    return np.where(codes < len(family), codes, -1)


def recount(snapshot: Snapshot, window: Window | None, speller: Speller) -> Recount:
    """As of the model's last run. Only the miner is shared with a run."""
    conn, settings, source = snapshot.conn, snapshot.model.settings, snapshot.model.source
    lines = counted_lines(conn, settings, source, window, feeds=snapshot.feeds)
    segment_baskets: Counter[int] = Counter()
    summaries: list[tasks.Summary] = []

    def blocks() -> Iterator[tasks.Block]:
        for arrays, segments in column_batches(
            conn, _BASKETS.format(lines=lines, basket=joined(basket_columns(source)))
        ):
            baskets, keys = speller.sets(segments, arrays)
            segment_baskets.update(speller.segment_codes(segments).tolist())
            summary = tasks.Summary(np.array([len(baskets)]), 0, keys, baskets.item_counts(len(keys)), None)
            summaries[:] = [tasks.Summary.total([*summaries, summary])]
            yield tasks.Block(baskets, keys)

    step(f"Reading {source.name}")
    with engine_for(snapshot, 0) as engine:
        conn.execute("SET LOCAL enable_nestloop TO DEFAULT")
        held = engine.hold(blocks())
        nothing = concatenated([], np.int64)
        total = summaries[0] if summaries else tasks.Summary(nothing, 0, nothing, nothing, None)
        dataset = Dataset(engine, speller.items, held, total)
        by_segment = [settings.lines(segment_baskets[code]) for code in range(len(speller.segment_names))]
        frequent = np.array([line.frequent for line in by_segment], np.int64)[dataset.items.segments]
        floors = np.array([line.semi_frequent for line in by_segment], np.int64)[dataset.items.segments]
        lowest = int(floors.min()) if len(floors) else 1
        tracked = dataset.mine(Goal(lowest, settings.max_itemsets, settings.max_length, own_floors=floors[:, None]))
    itemsets, counts = tracked.reaching(lowest)
    reaches = counts >= floors[itemsets.first_items]
    itemsets, counts = itemsets.take(reaches), counts[reaches].astype(np.int64)
    itemsets.sort()
    is_frequent = counts >= frequent[itemsets.first_items]
    values = _values(snapshot, lines, speller) if settings.value else None
    keys = total.pairs[ranking(total.counts)]
    return Recount(dict(segment_baskets), keys, dataset.item_counts, values, itemsets, counts, is_frequent)


def _values(snapshot: Snapshot, lines: sql.Composable, speller: Speller) -> dict[int, Fraction]:
    rows = snapshot.conn.execute(_VALUES.format(lines=lines)).fetchall()
    keys = speller.keys([row[0] for row in rows], [row[1] for row in rows])
    values: dict[int, Fraction] = defaultdict(Fraction)
    for key, (_, _, value) in zip(keys.tolist(), rows, strict=True):
        values[key] += Fraction(value or 0)
    return values
