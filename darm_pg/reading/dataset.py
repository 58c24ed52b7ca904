"""All of a model's baskets, ranked, in blocks that an engine holds."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

import numpy as np

from darm_pg.budget import BASE_BYTES
from darm_pg.capture.snapshot import Snapshot
from darm_pg.errors import DarmError
from darm_pg.mining.baskets import Baskets, inverse, ranking
from darm_pg.mining.miner import Explosion, Goal
from darm_pg.mining.tracked import Forest, Tracked
from darm_pg.models.model import Model
from darm_pg.models.window import Window
from darm_pg.native.arrays import Int64s, even_ranges, offsets_of
from darm_pg.progress import step
from darm_pg.reading import tasks
from darm_pg.reading.catalogue import Catalogue
from darm_pg.reading.engine import Engine, Handle, engine_for
from darm_pg.reading.queries import Slice
from darm_pg.reading.slicing import all_slices

# Memory per byte of table, at worst: narrow rows whose keys come in no order.
_PER_BYTE_ON_DISK = 4
# Mining needs this many bytes per item of the baskets, per basket, and per occurrence of a home.
_PER_ITEM, _PER_BASKET, _PER_HOLDER = 7, 24, 4
_PIECE_ON_DISK = 2 << 20


class Dataset:
    def __init__(self, engine: Engine, model: Model, catalogue: Catalogue, slices: Sequence[Slice]) -> None:
        self._engine = engine
        blocks, summaries = _unzipped(_assembled(engine, model, catalogue, slices))
        self.baskets = self.largest = 0
        counts = np.zeros(len(catalogue.names), np.int64)
        for summary in engine.results(summaries):
            self.baskets, self.largest = self.baskets + summary.baskets, max(self.largest, summary.largest)
            counts += summary.item_counts
        self.codes = ranking(counts)
        """The catalogue's code of each rank."""
        self.item_counts: Int64s = counts[self.codes]
        ranks = engine.shared(inverse(self.codes, len(counts)))
        self._blocks, weights = _unzipped(engine.keep([engine.task(tasks.rank, b, ranks) for b in blocks], 2))
        self._weights = sum(engine.results(weights), np.zeros(len(self.codes), np.int64))
        self._whole: Baskets | None = None

    def mine(self, goal: Goal) -> Tracked:
        engine = self._engine
        floors = goal.floors(len(self.item_counts))
        room = goal.limit - int(np.count_nonzero(self.item_counts >= floors[:, -1]))
        # The first rank has no partners. Items under every floor need no mining: their count is their bound.
        last = int(np.flatnonzero(self.item_counts >= floors[:, 0]).max(initial=0))
        common = range(1, last + 1 if goal.max_length != 1 else 0)
        bounds = self.item_counts * (goal.max_length != 1)
        bounds[:1] = 0
        if room < 0:
            raise Explosion
        if len(common) and engine.fewest_tasks == 1 and (whole := self.whole()):
            groups, inputs = [common], [[whole]]
        else:
            groups = self._groups(common)
            inputs = [[engine.task(tasks.project, block, homes) for block in self._blocks] for homes in groups]
        each = replace(goal, limit=room, spare=goal.spare // max(1, len(groups)))
        jobs = [engine.task(tasks.mine, blocks, homes, each) for blocks, homes in zip(inputs, groups, strict=True)]
        forests = []
        step(f"Mining {self.baskets:,} baskets")
        for homes, (forest, own_bounds) in zip(groups, engine.results(jobs), strict=True):
            forests.append(forest)
            bounds[homes.start : homes.stop] = own_bounds
            if (room := room - int(np.count_nonzero(forest.count >= floors[:, -1][forest.home]))) < 0:
                raise Explosion
            step(f"Mining {self.baskets:,} baskets: {len(forests)} of {len(groups)} groups of items")
        return Tracked(self.baskets, self.item_counts, bounds, Forest.merge(forests))

    def whole(self) -> Baskets | None:
        """All baskets in this process, if they fit."""
        if self._whole is None and self._bytes_at_once() <= self._engine.task_bytes:
            blocks, self._blocks = list(self._engine.results(self._blocks)), []
            self._whole = Baskets.drain(blocks)
            self._blocks = [self._whole]
        return self._whole

    def sample(self) -> Baskets:
        """All baskets if they fit in this process, else as many as do, drawn at random."""
        if (whole := self.whole()) is not None:
            return whole
        rng, share = np.random.default_rng(0), self._engine.task_bytes / self._bytes_at_once()
        return Baskets.drain([b.take(rng.random(len(b)) < share) for b in self._engine.results(self._blocks)])

    def _bytes_at_once(self) -> int:
        return int(self.item_counts.sum()) * (_PER_ITEM + _PER_HOLDER) + self.baskets * _PER_BASKET

    def _groups(self, homes: range) -> list[range]:
        """Consecutive homes whose baskets fit in one task."""
        costs = (self._weights * _PER_ITEM + self.item_counts * (_PER_BASKET + _PER_HOLDER))[homes.start : homes.stop]
        if (needed := int(costs.max(initial=0))) > self._engine.task_bytes:
            raise DarmError(
                f"The baskets that hold one item need {needed / 1e6:,.0f} MB, and a task may use "
                f"{self._engine.task_bytes / 1e6:,.0f} MB. "
                f"Give --memory {math.ceil((needed * 4 / 3 + BASE_BYTES) / 1e6)}MB "
                "or larger Dask workers, or use --exclude or --max-basket-size."
            )
        spent = offsets_of(costs)
        size = min(self._engine.task_bytes, -(-int(spent[-1]) // self._engine.fewest_tasks))
        groups, start = [], 0
        while start < len(homes):
            end = max(start + 1, int(np.searchsorted(spent, spent[start] + size, "right")) - 1)
            groups.append(homes[start:end])
            start = end
        return groups


@contextmanager
def read_dataset(
    snapshot: Snapshot, catalogue: Catalogue, window: Window | None, *, at_last_run: bool = False
) -> Iterator[Dataset]:
    slices = all_slices(snapshot, window, at_last_run=at_last_run)
    with engine_for(snapshot, len(slices)) as engine:
        yield Dataset(engine, snapshot.model, catalogue, slices)


def _assembled(engine: Engine, model: Model, catalogue: Catalogue, slices: Sequence[Slice]) -> list[list[Handle]]:
    """Read each row once, bring each basket's rows together, and form a block of baskets from each bucket."""
    on_disk = sum(one.size for one in slices)
    # Small tasks stay in the processor's caches, but each batch sends a piece to each bucket.
    size = min(engine.task_bytes // engine.threads // _PER_BYTE_ON_DISK, math.isqrt(on_disk * _PIECE_ON_DISK) + 1)
    tasks_at_once = engine.fewest_tasks * (engine.threads if on_disk > size else 1)
    buckets = math.ceil(max(1, on_disk) / size / tasks_at_once) * tasks_at_once
    batches = even_ranges(offsets_of(np.array([one.size for one in slices], np.int64)), buckets)
    queries = [one.query.as_string() for one in slices]

    step(f"Reading {model.source.lines.table}")
    reading = [engine.task(tasks.read, engine.access, model.source, tuple(queries[a:b]), buckets) for a, b in batches]
    read = engine.keep(reading, 1 + buckets)
    codes = tuple(catalogue.codes(part) for own in engine.results([outputs[0] for outputs in read]) for part in own)
    step("Forming baskets")
    arguments = (engine.access, model, engine.shared(codes), len(catalogue.names))
    pieces = [[outputs[1 + bucket] for outputs in read] for bucket in range(buckets)]
    return engine.keep([engine.task(tasks.assemble, *arguments, own) for own in pieces], 2)


def _unzipped(pairs: list[list[Handle]]) -> tuple[list[Handle], list[Handle]]:
    return [pair[0] for pair in pairs], [pair[1] for pair in pairs]
