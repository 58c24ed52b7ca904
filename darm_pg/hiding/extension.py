"""Adds to a lattice the itemsets past --max-length that shorter ones could prove frequent.

With --max-length 2 the model has no abc, yet ac + bc − c still bounds it, and so bounds ab.
"""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from darm_pg.errors import DarmError
from darm_pg.hiding.lattice import Lattice, row_keys
from darm_pg.mining.baskets import Baskets
from darm_pg.native.arrays import Int32s, offsets_of

ENTRY_LIMIT = 200_000_000


def extended(lattice: Lattice, sensitive: Baskets, max_length: int) -> Lattice:
    """Add each sensitive itemset plus one item, and its subsets, unless a subset is known to be infrequent.

    The new nodes come last, and have a count of 0 because theirs is not known.
    """
    sensitive = sensitive.take(sensitive.sizes >= max(max_length, 2))
    longest = lattice.itemsets.take(lattice.itemsets.sizes == max_length)
    if not len(sensitive) or not len(longest):
        return lattice
    tops = _with_a_partner(lattice, sensitive, max_length)
    wanted: list[Int32s] = []
    for size in range(tops.sizes.max(initial=0), max_length, -1):
        rows = tops.take(tops.sizes == size).items.reshape(-1, size)
        if wanted:
            rows = np.concatenate([rows, _subsets(wanted[-1], max_length)])
        wanted.append(rows[np.unique(row_keys(rows), return_index=True)[1]])

    levels, present = [lattice.itemsets], longest.items.reshape(-1, max_length)
    for rows in reversed(wanted):
        is_present = _among(_subsets(rows, max_length), present)
        present = rows[is_present.reshape(rows.shape).all(axis=1)]
        levels.append(Baskets.from_rows(present))
    itemsets = Baskets.concatenate(levels)
    return Lattice(lattice.names, itemsets, np.pad(lattice.counts, (0, len(itemsets) - len(lattice))), lattice.line)


def _with_a_partner(lattice: Lattice, sensitive: Baskets, max_length: int) -> Baskets:
    """Each itemset, alone and with each item that is frequent together with its `max_length` − 1 rarest."""
    rarity = lattice.counts[1 + sensitive.items]  # Item i alone is node i + 1.
    by_rarity = np.lexsort((rarity, np.repeat(np.arange(len(sensitive)), sensitive.sizes)))
    rarest = sensitive.items[by_rarity][sensitive.offsets[:-1, None] + np.arange(max_length - 1)]
    anchors = lattice.find(Baskets.from_rows(rarest), lattice.names)
    sensitive, anchors = sensitive.take(anchors >= 0), anchors[anchors >= 0]

    slots = Baskets.grouping(lattice.below, len(lattice))
    _check_size(int(slots.sizes[anchors] @ (sensitive.sizes + 1)), max_length)
    slots = slots.take(anchors)
    copies, partners = (
        sensitive.take(np.repeat(np.arange(len(anchors)), slots.sizes)),
        lattice.itemsets.items[slots.items],
    )
    is_new = copies.sums(copies.items == np.repeat(partners, copies.sizes)) == 0
    items = np.insert(copies.items, copies.offsets[1:][is_new], partners[is_new])
    tops = Baskets(offsets_of(copies.sizes + is_new), items)
    tops.sort()
    return tops


def _subsets(rows: Int32s, max_length: int) -> Int32s:
    """Each row without each of its items in turn."""
    size = rows.shape[1]
    _check_size(rows.size * size, max_length)
    return rows[:, np.nonzero(~np.eye(size, dtype=bool))[1]].reshape(-1, size - 1)


def _among(rows: Int32s, others: Int32s) -> NDArray[np.bool_]:
    keys, sorted_keys = row_keys(rows), row_keys(others)
    return np.searchsorted(sorted_keys, keys, "right") > np.searchsorted(sorted_keys, keys, "left")


def _check_size(entries: int, max_length: int) -> None:
    if entries > ENTRY_LIMIT:
        raise DarmError(
            f"The sensitive itemsets of {max_length} or more items (--max-length) lead to more inferences than can "
            "be checked. Hide fewer or shorter itemsets, or raise the model's --min-support."
        )
