"""The frequent itemsets of one moment, each linked to its one-smaller subsets."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from darm_pg.mining.baskets import Baskets, inverse
from darm_pg.models.settings import bounded_ratio
from darm_pg.native import compiled
from darm_pg.native.arrays import Flags, Int32s, Int64s, concatenated, offsets_of
from darm_pg.results.sides import Family, spelled_sides, split_counts


class Rules(NamedTuple):
    """For each rule, the nodes of its itemset and of its two sides."""

    whole: Int32s
    antecedent: Int32s
    consequent: Int32s

    def take(self, chosen: Flags) -> Rules:
        return Rules(*(nodes[chosen] for nodes in self))

    def reach(self, counts: Int64s, confidence: Fraction) -> Flags:
        numerator, denominator = bounded_ratio(confidence).as_integer_ratio()
        return counts[self.whole] * denominator >= numerator * counts[self.antecedent]


@dataclass(frozen=True)
class ListedRule:
    antecedent: tuple[str, ...]
    consequent: tuple[str, ...]
    count: int
    confidence: float


@dataclass(frozen=True)
class Lattice:
    """Node 0 is the empty itemset, whose count is N. Items are places in `names`, which is sorted.

    Nodes are ordered by size and then by name, so their order tells nothing about any count.
    """

    names: list[str]
    itemsets: Baskets
    counts: Int64s
    line: int

    @classmethod
    def of(cls, itemsets: Baskets, counts: Int64s, names: Sequence[str], baskets: int, line: int) -> Lattice:
        """The itemsets' items are places in `names`, and get recoded."""
        used = np.flatnonzero(itemsets.item_counts(len(names))).tolist()
        used.sort(key=names.__getitem__)  # Code points sort as COLLATE "C" does.
        itemsets.recode(inverse(np.array(used, np.int32), len(names)))
        order = _by_size_and_name(itemsets)
        return cls(
            [names[code] for code in used],
            Baskets.concatenate([Baskets.from_lists([[]]), itemsets.take(order)]),
            np.append(baskets, counts[order]),
            line,
        )

    def __len__(self) -> int:
        return len(self.counts)

    @property
    def baskets(self) -> int:
        return int(self.counts[0])

    def named(self, node: int) -> tuple[str, ...]:
        start, end = self.itemsets.offsets[node : node + 2]
        return tuple(self.names[item] for item in self.itemsets.items[start:end].tolist())

    def find(self, itemsets: Baskets, names: Sequence[str]) -> Int32s:
        """The node of each itemset, whose items are places in `names`, or -1 if it is not here."""
        recoded = Baskets(itemsets.offsets, itemsets.items.copy())
        recoded.recode(places_in(self.names, names))
        return self._family.positions(recoded)

    def values_for(self, other: Lattice, values: NDArray[Any]) -> NDArray[Any]:
        """These nodes' `values`, rearranged for the nodes of `other`; zero for those that are not here."""
        return np.append(values, np.zeros(1, values.dtype))[self.find(other.itemsets, other.names)]

    def rules(self, max_consequent: int | str, confidence: Fraction) -> Rules:
        splits = self._narrow_splits if max_consequent == 1 else self._split(max_consequent)
        return splits.take((splits.antecedent > 0) & splits.reach(self.counts, confidence))

    def listed(self, rules: Rules) -> Iterator[ListedRule]:
        """The most confident first."""
        counts = self.counts[rules.whole]
        confidences = counts / self.counts[rules.antecedent]
        for i in np.lexsort((-counts, -confidences)):
            sides = self.named(rules.antecedent[i]), self.named(rules.consequent[i])
            yield ListedRule(*sides, int(counts[i]), float(confidences[i]))

    @cached_property
    def below(self) -> Int32s:
        """For each entry of `itemsets.items`, the node that is its itemset without it."""
        return self._narrow_splits.antecedent

    @cached_property
    def tree(self) -> tuple[Int64s, Int32s]:
        """Where each node's children start, and each node's last item. A child adds one item at the end."""
        last_slots = self.itemsets.offsets[2:] - 1
        child_counts = np.bincount(self.below[last_slots], minlength=len(self))
        return 1 + offsets_of(child_counts), np.append(np.int32(-1), self.itemsets.items[last_slots])

    def roots(self, seeds: Flags) -> Int32s:
        """For each node, a smallest seed that it contains, or -1."""
        roots = np.empty(len(self), np.int32)
        compiled.hiding.find_roots(self.itemsets.offsets, self.below, seeds, roots)
        return roots

    def holding(self, items: Collection[str]) -> Flags:
        """The nodes with any of these items."""
        is_given = np.array([name in items for name in self.names], bool)
        return self.itemsets.sums(is_given[self.itemsets.items]) > 0

    def with_subsets(self, nodes: Flags) -> Flags:
        closed, sizes = nodes.copy(), self.itemsets.sizes
        closed[0] = True
        for size in range(sizes[-1], 1, -1):
            closed[Baskets(self.itemsets.offsets, self.below).take(closed & (sizes == size)).items] = True
        return closed

    @cached_property
    def _family(self) -> Family:
        return Family(self.itemsets)

    @cached_property
    def _narrow_splits(self) -> Rules:
        return self._split(1)

    def _split(self, max_consequent: int | str) -> Rules:
        """A single item has one split too, whose antecedent is empty."""
        itemsets = Baskets(self.itemsets.offsets[1:], self.itemsets.items)
        sides = concatenated(list(map(self._family.positions, spelled_sides(itemsets, max_consequent))), np.int32)
        whole = np.repeat(np.arange(1, len(self), dtype=np.int32), split_counts(itemsets.sizes, max_consequent))
        return Rules(whole, sides[::2].copy(), sides[1::2])


def places_in(known: Sequence[str], names: Sequence[str]) -> Int32s:
    """Where each name stands in `known`, or -1."""
    places = dict(zip(known, range(len(known)), strict=True))
    return np.array([places.get(name, -1) for name in names], np.int32)


def row_keys(rows: Int32s) -> NDArray[np.bytes_]:
    """A key for each row that sorts as the row does: big-endian codes compare as bytes just as they do as numbers."""
    return rows.astype(">i4").ravel().view(f"S{4 * rows.shape[1]}")


def _by_size_and_name(itemsets: Baskets) -> Int64s:
    sizes = itemsets.sizes
    by_size, edges = np.argsort(sizes, kind="stable"), offsets_of(np.bincount(sizes))
    levels = []
    for size in range(1, len(edges) - 1):
        level = by_size[edges[size] : edges[size + 1]]
        levels.append(level[np.argsort(row_keys(itemsets.take(level).items.reshape(-1, size)))])
    return concatenated(levels, np.int64)
