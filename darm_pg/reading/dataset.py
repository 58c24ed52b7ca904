"""All of a model's baskets, ranked, in blocks that an engine holds."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

import numpy as np

from darm_pg.budget import BASE_BYTES
from darm_pg.capture.snapshot import Snapshot
from darm_pg.errors import DarmError
from darm_pg.mining.baskets import Baskets, inverse, ranking
from darm_pg.mining.miner import Explosion, Goal
from darm_pg.mining.tracked import Forest, Tracked
from darm_pg.models.window import Window
from darm_pg.native.arrays import Int64s, even_ranges, offsets_of
from darm_pg.native.threads import threads_within
from darm_pg.output import counted
from darm_pg.progress import step
from darm_pg.reading import tasks
from darm_pg.reading.assembly import Terms
from darm_pg.reading.engine import Engine, Handle, engine_for
from darm_pg.reading.fetching import reading
from darm_pg.reading.naming import NONE_KNOWN, Items, Known, Naming
from darm_pg.reading.queries import SourceQueries
from darm_pg.reading.shape import Shape
from darm_pg.reading.slicing import Slice, all_slices

# Memory per byte of table, at worst: narrow rows whose keys come in no order.
_PER_BYTE_ON_DISK = 4
# Mining needs this many bytes per item of the baskets, per basket, and per occurrence of a home.
_PER_ITEM, _PER_BASKET, _PER_HOLDER = 7, 24, 4
_PIECE_ON_DISK = 2 << 20
# Every thread has a few arrays with an entry for each item. Those of all threads may take a quarter of the room.
_PER_NAME_AND_THREAD = 4 * 40
_PAIRS_WORTH_ADDING_UP = 200_000


class Dataset:
    """Items are known by their rank: the commonest is 0."""

    def __init__(
        self, engine: Engine, items_of: Callable[[Int64s], Items], blocks: list[Handle], total: tasks.Summary
    ) -> None:
        self._engine, order = engine, ranking(total.counts)
        self.items = items_of(total.pairs[order])
        self.item_counts: Int64s = total.counts[order]
        self.values = total.values.take(order).decimals() if total.values else None
        self.segment_baskets = total.segment_baskets
        """N for each of `items.segment_names`. It is 0 where a segment's rows were read, but none counts."""
        self.baskets, self.largest = int(total.segment_baskets.sum()), total.largest
        ranks = engine.shared((total.pairs, inverse(order, len(order))))
        self._blocks, weights = _unzipped(engine.keep([engine.task(tasks.rank, b, ranks) for b in blocks], 2))
        self._weights = sum(engine.results(weights), np.zeros(len(order), np.int64))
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
        step(f"Mining {counted(self.baskets, 'basket')}")
        for homes, (forest, own_bounds) in zip(groups, engine.results(jobs), strict=True):
            forests.append(forest)
            bounds[homes.start : homes.stop] = own_bounds
            if (room := room - int(np.count_nonzero(forest.count >= floors[:, -1][forest.home]))) < 0:
                raise Explosion
            step(f"Mining {counted(self.baskets, 'basket')}: {len(forests)} of {len(groups)} groups of items")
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
def read_dataset(snapshot: Snapshot, window: Window | None, known: Known = NONE_KNOWN) -> Iterator[Dataset]:
    queries = SourceQueries(snapshot)
    naming = Naming(queries, known)
    with reading(snapshot):
        slices = all_slices(queries, window)
        with engine_for(snapshot, len(slices)) as engine:
            step(f"Reading {snapshot.model.source.name}")
            codes, pieces = _read(engine, queries.shape, naming, slices)
            terms = naming.terms()
            step("Forming baskets")
            with threads_within(engine.task_bytes // (1 + terms.name_count * _PER_NAME_AND_THREAD)):
                blocks, summaries = _unzipped(_assembled(engine, queries.shape, codes, terms, pieces))
                total = _total(engine.results(summaries))
            with threads_within(engine.task_bytes // (1 + len(total.pairs) * _PER_NAME_AND_THREAD)):
                yield Dataset(engine, naming.items, blocks, total)


def _read(engine: Engine, shape: Shape, naming: Naming, slices: Sequence[Slice]) -> tuple[Handle, list[list[Handle]]]:
    """Read each row once. Gives the codes of each batch's spellings, and for each bucket its piece of each batch."""
    on_disk = sum(one.size for one in slices)
    # Small tasks stay in the processor's caches, but each batch sends a piece to each bucket.
    size = min(engine.task_bytes // engine.threads // _PER_BYTE_ON_DISK, math.isqrt(on_disk * _PIECE_ON_DISK) + 1)
    tasks_at_once = engine.fewest_tasks * (engine.threads if on_disk > size else 1)
    buckets = math.ceil(max(1, on_disk) / size / tasks_at_once) * tasks_at_once
    batches = even_ranges(offsets_of(np.array([one.size for one in slices], np.int64)), buckets)
    queries = [one.query.as_string() for one in slices]
    reads = [engine.task(tasks.read, engine.access, shape, tuple(queries[a:b]), buckets) for a, b in batches]
    read = engine.keep(reads, 1 + buckets)
    codes = tuple(tuple(map(naming.codes, own)) for own in engine.results([outputs[0] for outputs in read]))
    return engine.shared(codes), [[outputs[1 + bucket] for outputs in read] for bucket in range(buckets)]


def _assembled(
    engine: Engine, shape: Shape, codes: Handle, terms: Terms, pieces: list[list[Handle]]
) -> list[list[Handle]]:
    """Bring each basket's rows together, and form a block of baskets from each bucket."""
    if shape.heads and shape.heads.basket and (buckets := len(pieces)) > 1:
        regrouping = [engine.task(tasks.regroup, engine.access, shape, codes, buckets, own) for own in pieces]
        pieces = list(map(list, zip(*engine.keep(regrouping, buckets), strict=True)))
        shape, codes = shape.regrouped, None
    shared = engine.shared(terms)
    return engine.keep([engine.task(tasks.assemble, engine.access, shape, codes, shared, own) for own in pieces], 2)


def _total(summaries: Iterable[tasks.Summary]) -> tasks.Summary:
    waiting: list[tasks.Summary] = []
    for summary in summaries:
        waiting.append(summary)
        if sum(len(one.pairs) for one in waiting) > _PAIRS_WORTH_ADDING_UP + 2 * len(waiting[0].pairs):
            waiting = [tasks.Summary.total(waiting)]
    return waiting[0] if len(waiting) == 1 else tasks.Summary.total(waiting)


def _unzipped(pairs: list[list[Handle]]) -> tuple[list[Handle], list[Handle]]:
    return [pair[0] for pair in pairs], [pair[1] for pair in pairs]
