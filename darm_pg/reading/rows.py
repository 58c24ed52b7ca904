"""A query's result, decoded into compact arrays."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from darm_pg.mining.baskets import Baskets
from darm_pg.mining.values import Values
from darm_pg.models.source import Source
from darm_pg.native import compiled
from darm_pg.native.arrays import Int32s, Int64s, concatenated, hash_table, offsets_of
from darm_pg.reading import wire
from darm_pg.reading.fetching import Sent


@dataclass(frozen=True)
class Rows:
    """Source rows with equal weights, in runs. A run is an array, or consecutive lines with the same key."""

    is_header: bool
    before: int
    after: int
    keys: tuple[Values, ...]
    """For each key column, each run's value."""
    run_sizes: Int32s
    items: Int32s
    """Positions in `spellings`, or -1 for NULL."""
    spellings: Values

    @classmethod
    def merge(cls, parts: Iterable[Rows]) -> list[Rows]:
        """Join the parts that have the same weights."""
        kinds: dict[tuple[bool, int, int], list[Rows]] = {}
        for rows in parts:
            kinds.setdefault((rows.is_header, rows.before, rows.after), []).append(rows)
        merged = []
        for kind, alike in kinds.items():
            keys = tuple(map(Values.concatenate, zip(*(rows.keys for rows in alike), strict=True)))
            run_sizes = concatenated([rows.run_sizes for rows in alike], np.int32)
            spellings = Values.concatenate([rows.spellings for rows in alike])
            codes, firsts = spellings.factorize()
            own_codes = np.split(codes, np.cumsum([len(rows.spellings) for rows in alike[:-1]], dtype=int))
            merged.append(cls(*kind, keys, run_sizes, drain_items(alike, own_codes), spellings.take(firsts)))
        return merged

    def hashes(self) -> Int64s:
        """For each run, a hash of its items' spellings."""
        return np.diff(offsets_of(np.append(self.spellings.hashes(), 0)[self.items])[offsets_of(self.run_sizes)])

    def split(self, bucket_of_run: Int64s, buckets: int) -> Iterator[Rows]:
        """A piece for each bucket. To save memory, the pieces have narrower items, and leave out the spellings."""
        bare = replace(self, spellings=Values.concatenate([]))
        runs = Baskets.grouping(bucket_of_run.astype(np.int32), buckets)
        lines = Baskets(offsets_of(self.run_sizes), self.items)
        narrowest = np.min_scalar_type(-1 - len(self.spellings))
        for start, end in pairwise(runs.offsets.tolist()):
            chosen = runs.items[start:end]
            keys = tuple(column.take(chosen) for column in self.keys)
            items = lines.take(chosen).items.astype(narrowest, copy=False)
            yield replace(bare, keys=keys, run_sizes=self.run_sizes[chosen], items=items)


def drain_items(parts: list[Rows], codes: Sequence[Int32s]) -> Int32s:
    """All parts' items, given each part's codes for its spellings. It empties `parts`."""
    items = np.empty(sum(len(rows.items) for rows in parts), np.int32)
    line = 0
    for own_codes in codes:
        rows = parts.pop(0)
        compiled.baskets.look_up(
            rows.items.astype(np.int32, copy=False), np.append(own_codes, np.int32(-1)), items[line:]
        )
        line += len(rows.items)
    return items


def decode(source: Source, sent: Sent) -> list[Rows]:
    return [
        _from_pairs(before, after, *columns)
        if wire.sends_pairs(source) and not is_header
        else _from_columns(source, is_header, before, after, *columns)
        for is_header, before, after, *columns in sent
        if any(columns)
    ]


def _from_pairs(before: int, after: int, sent: bytes) -> Rows:
    data = np.frombuffer(sent, np.uint8)
    most = len(data) // 8
    keys, run_sizes, items = np.empty(most, np.int64), np.empty(most, np.int32), np.empty(most, np.int32)
    capacity, totals = 4096, np.empty(3, np.int64)
    while compiled.values.split_pairs(
        data, hash_table(capacity), numbers := np.empty(capacity, np.int64), keys, run_sizes, items, totals
    ):
        capacity *= 8
    runs, lines, distinct = totals.tolist()
    run_keys, spellings = Values.from_integers(keys[:runs]), Values.from_integers(numbers[:distinct])
    return Rows(False, before, after, (run_keys,), run_sizes[:runs].copy(), items[:lines], spellings)


def _from_columns(source: Source, is_header: bool, before: int, after: int, items: bytes | None, *sent: bytes) -> Rows:
    if source.is_array or source.item_type.form == "integer":
        values, run_sizes = Values.from_arrays(items)
    else:
        values = Values.from_terminated(items)
    codes, firsts = values.factorize(mostly_distinct=False)
    spellings = values.take(firsts)
    del values
    keys = [
        Values.from_terminated(column) if wire.sends_texts(key_type) else Values.from_arrays(column)[0]
        for key_type, column in zip(source.key_types, sent, strict=True)
    ]
    if is_header:
        run_sizes = np.zeros(len(keys[0]), np.int32)
    if is_header or source.is_array:
        run_starts = np.arange(len(run_sizes))
    else:
        changed = np.zeros(len(codes), bool)
        changed[0] = True
        for column in keys:
            column.mark_changes(changed)
        run_starts = np.flatnonzero(changed)
        run_sizes = np.diff(run_starts, append=len(codes)).astype(np.int32)
    run_keys = tuple(column.take(run_starts) for column in keys)
    return Rows(is_header, before, after, run_keys, run_sizes, codes, spellings)
