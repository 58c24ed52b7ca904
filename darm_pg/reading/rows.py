"""What the queries sent, decoded into compact arrays."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from darm_pg.mining.baskets import Baskets, inverse
from darm_pg.mining.values import Values
from darm_pg.models.source import ValueType
from darm_pg.native import compiled
from darm_pg.native.arrays import Flags, Int32s, Int64s, concatenated, hash_table, offsets_of
from darm_pg.reading import wire
from darm_pg.reading.amounts import Amounts
from darm_pg.reading.shape import Part, Shape

_NO_VALUES = Values.concatenate([])


class Spellings(NamedTuple):
    items: Values = _NO_VALUES
    segments: Values = _NO_VALUES


class Codes(NamedTuple):
    """A code for each of some `Spellings`."""

    items: Int32s
    segments: Int32s


@dataclass(frozen=True)
class Rows:
    """Rows in runs. A run is a head, an array, or consecutive lines with the same key, segment and weights."""

    keys: tuple[Values, ...]
    """For each column of the key and then of the basket, each run's value."""
    before: NDArray[Any]
    after: NDArray[Any]
    """How often each run counts."""
    segments: Int32s | None
    sizes: Int32s
    items: NDArray[Any]
    """For each line; -1 is NULL. Like the segments, positions in `spellings` or, without those, codes."""
    amounts: Amounts | None
    spellings: Spellings = Spellings()  # noqa: RUF009

    @classmethod
    def merge(cls, part: Part, pieces: list[Rows]) -> Rows:
        """Join rows that have their own spellings. The merged ones are in an order that no plan can change."""
        items, item_codes = _merged([rows.spellings.items for rows in pieces])
        segments, segment_codes = _merged([rows.spellings.segments for rows in pieces])
        merged = cls.drain(part, pieces, list(map(Codes, item_codes, segment_codes)))
        return replace(merged, spellings=Spellings(items, segments))

    @classmethod
    def drain(cls, part: Part, pieces: list[Rows], codes: Sequence[Codes] | None) -> Rows:
        """Join rows, giving them codes in place of positions. It empties `pieces`, to free their memory."""
        own_codes: Sequence[Codes | None] = codes or [None] * len(pieces)
        keys = [Values.concatenate([rows.keys[i] for rows in pieces]) for i in range(len(part.keys + part.basket))]
        before = np.concatenate([np.empty(0, np.int8), *(rows.before for rows in pieces)])
        after = np.concatenate([np.empty(0, np.int8), *(rows.after for rows in pieces)])
        sizes = concatenated([rows.sizes for rows in pieces], np.int32)
        amounts = Amounts.concatenate([rows.amounts for rows in pieces if rows.amounts]) if part.value else None
        segments, items, line = [], np.empty(sum(len(rows.items) for rows in pieces), np.int32), 0
        for own in own_codes:
            rows = pieces.pop(0)
            if rows.segments is not None:
                segments.append(own.segments[rows.segments] if own else rows.segments)
            if own:
                mapping = np.append(own.items, np.int32(-1))
                compiled.baskets.look_up(rows.items.astype(np.int32, copy=False), mapping, items[line:])
            else:
                items[line : line + len(rows.items)] = rows.items
            line += len(rows.items)
        all_segments = concatenated(segments, np.int32) if part.segment else None
        return cls(tuple(keys), before, after, all_segments, sizes, items, amounts)

    def hashes(self) -> Int64s:
        """For each run, a hash of its items' spellings."""
        return np.diff(offsets_of(np.append(self.spellings.items.hashes(), 0)[self.items])[offsets_of(self.sizes)])

    def takes(self, choices: Iterable[NDArray[Any]]) -> Iterator[Rows]:
        """For each list of runs, those runs, without the spellings."""
        lines = Baskets(offsets_of(self.sizes), self.items.astype(np.int32, copy=False))
        positions = Baskets(lines.offsets, np.arange(len(self.items) if self.amounts else 0, dtype=np.int32))
        for runs in choices:
            keys = tuple(column.take(runs) for column in self.keys)
            segments = None if self.segments is None else self.segments[runs]
            amounts = self.amounts.take(positions.take(runs).items) if self.amounts else None
            yield Rows(
                keys, self.before[runs], self.after[runs], segments, self.sizes[runs], lines.take(runs).items, amounts
            )

    def split(self, bucket_of_run: Int64s, buckets: int) -> Iterator[Rows]:
        """A piece for each bucket. To save memory, their items are as narrow as can be."""
        runs = Baskets.grouping(bucket_of_run.astype(np.int32), buckets)
        narrowest = np.min_scalar_type(-2 - int(self.items.max(initial=0)))
        for piece in self.takes(runs.items[start:end] for start, end in pairwise(runs.offsets.tolist())):
            yield replace(piece, items=piece.items.astype(narrowest, copy=False))


def _merged(spellings: list[Values]) -> tuple[Values, list[Int32s]]:
    together = Values.concatenate(spellings)
    if not len(together):
        return together, [np.empty(0, np.int32)] * len(spellings)
    codes, firsts = together.factorize()
    order = together.take(firsts).fixed_order()
    ends = np.cumsum([len(own) for own in spellings[:-1]], dtype=int)
    return together.take(firsts[order]), np.split(inverse(order, len(order))[codes], ends)


def decode(shape: Shape, sent: Iterable[tuple[Any, ...]]) -> list[Rows]:
    """The lines, and the heads if there are any."""
    pieces: list[list[Rows]] = [[] for _ in shape.parts]
    for packed in map(wire.Packed.of, sent):
        if packed.items or any(packed.keys):
            pieces[packed.is_heads].append(_decoded(shape.parts[packed.is_heads], packed))
    return [Rows.merge(part, own) for part, own in zip(shape.parts, pieces, strict=True)]


def named_values(sent: bytes | None, kind: ValueType) -> tuple[Int32s, Values]:
    """Items or segments, as positions in their distinct spellings."""
    return _distinct(Values.from_arrays(sent)[0] if kind.form == "integer" else Values.from_terminated(sent), kind)


def _distinct(values: Values, kind: ValueType) -> tuple[Int32s, Values]:
    positions, firsts = values.factorize(mostly_distinct=False)
    lengths = values.lengths[firsts]
    is_marked = kind.form != "integer" and (values.data[values.starts[firsts[lengths == 1]]] == 254).any()
    if is_marked or lengths.max(initial=0) > wire.LONGEST_NAME:
        raise wire.BadRow(
            f"An item or a segment is longer than {wire.LONGEST_NAME:,} bytes. Leave such rows out with --where, "
            "or mine a view that has a shorter name for it, such as its md5()."
        )
    return positions, values.take(firsts)


def _decoded(part: Part, packed: wire.Packed) -> Rows:
    """First each row is taken for a run; then consecutive lines are put together."""
    segments, segment_names = named_values(packed.segments, part.segment.type) if part.segment else (None, _NO_VALUES)
    amounts = Amounts.from_numerics(packed.values) if part.value else None
    kinds = [one.type for one in part.keys + part.basket]
    keys = [
        Values.from_terminated(column) if wire.key_is_text(kind) else Values.from_arrays(column)[0]
        for kind, column in zip(kinds, packed.keys, strict=False)
    ]
    starts: NDArray[Any]
    if part.item is None:
        items, names, starts = np.empty(0, np.int32), _NO_VALUES, np.arange(len(keys[0]))
        sizes, run_keys = np.zeros(len(starts), np.int32), [column.take(starts) for column in keys]
    elif part.is_array:
        elements, sizes = Values.from_arrays(packed.items)
        (items, names), starts = _distinct(elements, part.item.type), np.arange(len(sizes))
        run_keys = [column.take(starts) for column in keys]
        if amounts and part.value and not part.value.is_array:
            amounts = amounts.take(np.repeat(starts, sizes))
    elif wire.sends_pairs(part):
        numbers, sizes, items, names = _from_pairs(packed.items or b"")
        starts = offsets_of(sizes)[:-1]
        if segments is not None:
            is_first = _changes(len(items), [], segments)
            is_first[starts] = True
            numbers, starts = np.repeat(numbers, sizes)[is_first], np.flatnonzero(is_first)
            sizes = np.diff(starts, append=len(items)).astype(np.int32)
        run_keys = [Values.from_integers(numbers)]
    else:
        items, names = named_values(packed.items, part.item.type)
        starts = np.flatnonzero(_changes(len(items), keys, segments))
        sizes, run_keys = np.diff(starts, append=len(items)).astype(np.int32), [column.take(starts) for column in keys]
    before, after = (np.full(len(sizes), weight, np.int8) for weight in (packed.before, packed.after))
    run_segments = None if segments is None else segments[starts]
    return Rows(tuple(run_keys), before, after, run_segments, sizes, items, amounts, Spellings(names, segment_names))


def _changes(lines: int, keys: list[Values], segments: Int32s | None) -> Flags:
    """Which lines differ from the one before them."""
    changed = np.ones(lines, bool)
    changed[1:] = False if segments is None else segments[1:] != segments[:-1]
    for column in keys:
        column.mark_changes(changed)
    return changed


def _from_pairs(sent: bytes) -> tuple[Int64s, Int32s, Int32s, Values]:
    """Each run's key and size, each line's item, and the items' spellings."""
    data = np.frombuffer(sent, np.uint8)
    most = len(data) // 8
    keys, sizes, items = np.empty(most, np.int64), np.empty(most, np.int32), np.empty(most, np.int32)
    capacity, totals = 4096, np.empty(3, np.int64)
    while compiled.values.split_pairs(
        data, hash_table(capacity), numbers := np.empty(capacity, np.int64), keys, sizes, items, totals
    ):
        capacity *= 8
    runs, lines, distinct = totals.tolist()
    return keys[:runs], sizes[:runs].copy(), items[:lines], Values.from_integers(numbers[:distinct])
