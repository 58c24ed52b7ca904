"""The steps of a build. Each depends on its arguments alone and changes none, so that it can be repeated."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass

import numpy as np

from darm_pg.mining.baskets import Baskets
from darm_pg.mining.miner import Goal, mine_homes
from darm_pg.mining.tracked import Forest
from darm_pg.mining.values import Values
from darm_pg.models.model import Model
from darm_pg.models.source import Source
from darm_pg.native import compiled
from darm_pg.native.arrays import Int32s, Int64s, offsets_of
from darm_pg.reading.assembly import Assembly
from darm_pg.reading.catalogue import key_hashes
from darm_pg.reading.engine import Access
from darm_pg.reading.rows import Rows, decode


@dataclass(frozen=True)
class Summary:
    baskets: int
    largest: int
    item_counts: Int64s


def _has_loose_keys(source: Source) -> bool:
    return any(key_type.form == "loose" for key_type in source.key_types)


def read(access: Access, source: Source, queries: Sequence[str], buckets: int) -> Iterator[list[Values] | list[Rows]]:
    """Some parts' spellings, and then those parts in buckets, with all rows of one basket in the same bucket."""
    merged = Rows.merge(rows for sent in access.read(queries) for rows in decode(source, sent))
    yield [rows.spellings for rows in merged]
    if buckets == 1:
        yield merged
        return
    with access.connection() if _has_loose_keys(source) else nullcontext() as conn:
        hashes = [key_hashes(conn, source.key_types, rows.keys) if rows.keys else rows.hashes() for rows in merged]
    pieces = [rows.split(own % buckets, buckets) for rows, own in zip(merged, hashes, strict=True)]
    for _ in range(buckets):
        yield [next(piece) for piece in pieces]


def assemble(
    access: Access, model: Model, codes: Sequence[Int32s], item_count: int, pieces: list[list[Rows]]
) -> tuple[Baskets, Summary]:
    parts = [rows for piece in pieces for rows in piece]
    with access.connection() if _has_loose_keys(model.source) else nullcontext() as conn:
        assembly = Assembly(conn, model.source, model.settings.max_basket_size, parts, codes, item_count)
    block = assembly.baskets()
    return block, Summary(len(block), int(block.sizes.max(initial=0)), block.item_counts(item_count))


def rank(block: Baskets, ranks: Int32s) -> tuple[Baskets, Int64s]:
    """The block in ranks, and for each rank how many items its baskets hold up to and including it."""
    ranked = Baskets(block.offsets, block.items.copy())
    ranked.recode(ranks)
    weights = np.zeros(ranks.max(initial=-1) + 1, np.int64)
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
