"""Homes as bytes, and back. `native/kernels/pages.py` describes the format."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from darm_pg.mining.homes import UNRANKED, Homes
from darm_pg.mining.tracked import Forest
from darm_pg.native import compiled
from darm_pg.native.arrays import Bytes, Flags, Int32s, Int64s, offsets_of

SLOTS, _FIELDS = 128, 5
_MOST_BYTES_PER_HOME, _MOST_BYTES_PER_NODE = 64, 16


def page_keys(items: Int32s, segments: Int32s) -> Int64s:
    """A page holds the homes of one segment among 128 consecutive ids."""
    return segments.astype(np.int64) << 32 | items // SLOTS


class Decoded:
    """Some pages' homes, a row for each slot. Their trees are decoded only when they are asked for."""

    def __init__(self, keys: Int64s, pages: Sequence[bytes]) -> None:
        """`keys` ascend."""
        self._keys, self._data = keys, np.frombuffer(b"".join(pages), np.uint8)
        self._offsets = offsets_of(np.fromiter(map(len, pages), np.int64))
        slots = SLOTS * len(keys)
        fields = np.zeros(slots * _FIELDS, np.int64)
        self._sizes, self._tree_at = np.zeros(slots, np.int32), np.zeros(slots, np.int64)
        compiled.pages.get_heads(self._data, self._offsets, fields, self._sizes, self._tree_at)
        self._fields = fields.reshape(slots, _FIELDS)

    @property
    def counts(self) -> Int64s:
        return self._fields[:, 1]

    def slots_of(self, items: Int32s, segments: Int32s) -> Int64s:
        return np.searchsorted(self._keys, page_keys(items, segments)) * SLOTS + items % SLOTS

    def segments(self, slots: Int64s) -> Int32s:
        return (self._keys[slots // SLOTS] >> 32).astype(np.int32)

    def homes(self, slots: Int64s, *, trees: bool = True) -> Homes:
        """A slot that has no item gives a home that is ready for a new one."""
        items = ((self._keys[slots // SLOTS] & 0xFFFFFFFF) * SLOTS + slots % SLOTS).astype(np.int32)
        occurs = self.counts[slots] > 0
        ranks = np.where(occurs, self._fields[slots, 0], UNRANKED)
        order = np.argsort(ranks << 32 | items)
        slots, occurs = slots[order], occurs[order]
        _, counts, bounds, bases, marks = np.ascontiguousarray((self._fields[slots] * occurs[:, None]).T)
        sizes = self._sizes[slots] * trees
        offsets = offsets_of(sizes)
        depth, item, count, published = np.empty((4, offsets[-1]), np.int32)
        if offsets[-1]:
            first_node, scratch = np.full(len(self._sizes), -1), np.empty(_FIELDS, np.int64)
            first_node[slots] = offsets[:-1]
            compiled.pages.get_trees(
                self._data, self._offsets, self._tree_at, first_node, scratch, depth, item, count, published
            )
        forest = Forest(np.repeat(np.arange(len(slots), dtype=np.int32), sizes), depth, item, count)
        return Homes(items[order], self.segments(slots), ranks[order], counts, bounds, bases, marks, forest, published)


def whole_records(homes: Homes, chosen: Flags) -> dict[int, bytes]:
    """By page: records that replace all that was stored of these homes."""
    forest, records = homes.forest, _Records(homes, chosen, len(homes.forest))
    offsets = forest.offsets(len(homes))
    compiled.pages.put_trees(
        records.rows,
        records.slots,
        records.fields,
        offsets,
        forest.depth,
        forest.item,
        forest.count,
        homes.published,
        records.data,
        records.ends,
    )
    return records.by_page()


def patch_records(before: Homes, after: Homes, chosen: Flags) -> dict[int, bytes]:
    """By page: records of how those of these homes that changed did so. Their trees have kept their shape."""
    nodes = np.flatnonzero((before.forest.count != after.forest.count) | (before.published != after.published))
    node_offsets = after.forest.offsets(len(after))
    changed_offsets = np.searchsorted(nodes, node_offsets)
    differs = (np.diff(changed_offsets) > 0) | (before.counts != after.counts) | (before.bounds != after.bounds)
    records = _Records(after, chosen & differs, len(nodes))
    compiled.pages.put_patches(
        records.rows,
        records.slots,
        records.fields,
        node_offsets,
        changed_offsets,
        nodes,
        before.forest.count,
        after.forest.count,
        before.published,
        after.published,
        records.data,
        records.ends,
    )
    return records.by_page()


class _Records:
    """Room for a record for each chosen home, in the order of their pages."""

    def __init__(self, homes: Homes, chosen: Flags, nodes: int) -> None:
        keys = page_keys(homes.items, homes.segments)
        self.rows = np.flatnonzero(chosen)[np.argsort(keys[chosen], kind="stable")]
        self._keys, self.slots = keys[self.rows], homes.items % SLOTS
        self.fields = np.column_stack([homes.ranks, homes.counts, homes.bounds, homes.bases, homes.marks]).ravel()
        self.data: Bytes = np.empty(_MOST_BYTES_PER_HOME * len(self.rows) + _MOST_BYTES_PER_NODE * nodes, np.uint8)
        self.ends = np.empty(len(self.rows), np.int64)

    def by_page(self) -> dict[int, bytes]:
        last = np.flatnonzero(np.diff(self._keys, append=-1))
        pieces = (self.data[start:end].tobytes() for start, end in pairwise([0, *self.ends[last].tolist()]))
        return dict(zip(self._keys[last].tolist(), pieces, strict=True))
