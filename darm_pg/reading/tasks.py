"""The steps of a build. Each depends on its arguments alone and changes none, so that it can be repeated."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from itertools import chain

import numpy as np

from darm_pg.db.connection import Connection
from darm_pg.mining.baskets import Baskets
from darm_pg.mining.miner import Goal, mine_homes
from darm_pg.mining.tracked import Forest
from darm_pg.native import compiled
from darm_pg.native.arrays import Int32s, Int64s, concatenated, offsets_of
from darm_pg.reading.amounts import Amounts
from darm_pg.reading.assembly import Assembly, Terms
from darm_pg.reading.catalogue import key_hashes
from darm_pg.reading.engine import Access
from darm_pg.reading.heads import keyed
from darm_pg.reading.rows import Codes, Rows, Spellings, decode
from darm_pg.reading.shape import Shape


@dataclass(frozen=True)
class Block:
    """Whole baskets, whose items are places in `pairs`, as in `Assembly`."""

    baskets: Baskets
    pairs: Int64s


@dataclass(frozen=True)
class Summary:
    segment_baskets: Int64s
    largest: int
    pairs: Int64s
    """Sorted: the items that occur."""
    counts: Int64s
    values: Amounts | None

    @classmethod
    def total(cls, parts: Sequence[Summary]) -> Summary:
        pairs, places = _unique(concatenated([part.pairs for part in parts], np.int64))
        counts = np.bincount(places, concatenated([part.counts for part in parts], np.int64), len(pairs))
        amounts = [part.values for part in parts if part.values]
        values = Amounts.concatenate(amounts).summed(places, len(pairs)) if amounts else None
        segment_baskets = np.sum([part.segment_baskets for part in parts], axis=0)
        return cls(segment_baskets, max(part.largest for part in parts), pairs, counts.astype(np.int64), values)


def _unique(numbers: Int64s) -> tuple[Int64s, Int64s]:
    """Like np.unique with its inverse, but small numbers are not sorted."""
    if numbers.max(initial=0) > 4 * len(numbers):
        return np.unique(numbers, return_inverse=True)
    occurs = np.bincount(numbers) > 0
    return np.flatnonzero(occurs), (np.cumsum(occurs) - 1)[numbers]


def read(access: Access, shape: Shape, queries: Sequence[str], buckets: int) -> Iterator[list[Spellings] | list[Rows]]:
    """The spellings of the lines and the heads, and then their rows in buckets, by key."""
    parts = decode(shape, chain.from_iterable(access.read(queries)))
    yield [rows.spellings for rows in parts]
    yield from _in_buckets(access, shape, parts, buckets)


def regroup(
    access: Access, shape: Shape, codes: Sequence[Sequence[Codes]], buckets: int, pieces: list[list[Rows]]
) -> Iterator[list[Rows]]:
    """Give lines the basket of their heads as their key, and put them in buckets by that."""
    assert shape.heads
    parts = _together(shape, codes, pieces)
    baskets = parts[1].keys[len(shape.heads.keys) :]
    with _connection(access, shape) as conn:
        lines, _, _, examples = keyed(conn, shape, parts)
    assert examples is not None
    lines = replace(lines, keys=tuple(column.take(examples) for column in baskets))
    return _in_buckets(access, shape.regrouped, [lines], buckets)


def assemble(
    access: Access, shape: Shape, codes: Sequence[Sequence[Codes]] | None, terms: Terms, pieces: list[list[Rows]]
) -> tuple[Block, Summary]:
    with _connection(access, shape) as conn:
        assembly = Assembly(terms, keyed(conn, shape, _together(shape, codes, pieces)))
    baskets, segment_baskets, values = assembly.whole()
    counts = baskets.item_counts(len(assembly.pairs))
    used, largest = np.flatnonzero(counts), int(baskets.sizes.max(initial=0))
    summary = Summary(segment_baskets, largest, assembly.pairs[used], counts[used], values and values.take(used))
    return Block(baskets, assembly.pairs), summary


def _connection(access: Access, shape: Shape) -> AbstractContextManager[Connection | None]:
    """Only PostgreSQL can compare keys of a loose type."""
    is_needed = any(key.type.form == "loose" for part in shape.parts for key in part.keys + part.basket)
    return access.connection() if is_needed else nullcontext()


def _in_buckets(access: Access, shape: Shape, parts: list[Rows], buckets: int) -> Iterator[list[Rows]]:
    if buckets == 1:
        yield parts
        return
    kinds = [key.type for key in shape.lines.keys]
    with _connection(access, shape) as conn:
        hashes = [key_hashes(conn, kinds, rows.keys[: len(kinds)]) if kinds else rows.hashes() for rows in parts]
    pieces = [rows.split(own % buckets, buckets) for rows, own in zip(parts, hashes, strict=True)]
    for _ in range(buckets):
        yield [next(piece) for piece in pieces]


def _together(shape: Shape, codes: Sequence[Sequence[Codes]] | None, pieces: list[list[Rows]]) -> list[Rows]:
    """`codes` and `pieces` have an entry from each earlier task, and in it one for each part."""
    return [
        Rows.drain(part, [piece[place] for piece in pieces], [own[place] for own in codes] if codes else None)
        for place, part in enumerate(shape.parts)
    ]


def rank(block: Block, ranking: tuple[Int64s, Int32s]) -> tuple[Baskets, Int64s]:
    """The block in ranks, and for each rank how many items its baskets hold up to and including it."""
    pairs, ranks = ranking
    ranked = Baskets(block.baskets.offsets, block.baskets.items.copy())
    ranked.recode(np.append(ranks, np.int32(-1))[np.searchsorted(pairs, block.pairs)])
    weights = np.zeros(len(ranks), np.int64)
    compiled.baskets.weigh_prefixes(ranked.offsets, ranked.items, weights)
    return ranked, weights


def project(block: Baskets, homes: range) -> Baskets:
    """The baskets that hold any of these homes, without the items ranked after them."""
    sizes, items = np.empty(len(block), np.int32), np.empty(len(block.items), np.int32)
    kept = compiled.baskets.project(block.offsets, block.items, homes.start, homes.stop, sizes, items)
    offsets = offsets_of(sizes[:kept])
    return Baskets(offsets, items[: offsets[-1]])


def mine(blocks: list[Baskets], homes: range, goal: Goal) -> tuple[Forest, Int64s]:
    """A refresh of these homes."""
    baskets = blocks[0] if len(blocks) == 1 else Baskets.drain(blocks)
    item_counts = baskets.item_counts(max(homes.stop, int(baskets.items.max(initial=0)) + 1))
    chosen = np.zeros(len(item_counts), bool)
    chosen[homes.start : homes.stop] = True
    forest, bounds = mine_homes(baskets, item_counts, chosen, goal)
    return forest, bounds[chosen]
