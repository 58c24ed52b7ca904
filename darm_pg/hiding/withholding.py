"""Decides what a release leaves out, and says why."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from darm_pg.errors import DarmError
from darm_pg.hiding.extension import extended
from darm_pg.hiding.lattice import Lattice
from darm_pg.hiding.secrets import Secrets
from darm_pg.mining.baskets import Baskets
from darm_pg.native import compiled
from darm_pg.native.arrays import Flags, Int32s, Int64s

STEP_LIMIT = 2_000_000_000


@dataclass(frozen=True)
class Withheld:
    items: tuple[str, ...]
    count: int
    reason: Literal["sensitive", "superset", "inference"]
    """A policy names it; it contains such an itemset; or it, or a subset of it, would help to prove one."""
    protects: tuple[str, ...]


@dataclass(frozen=True)
class Bound:
    """The most that the release still proves of a sensitive itemset's count."""

    items: tuple[str, ...]
    count: int | None
    """None if the itemset is longer than the model's --max-length."""
    lower_bound: int


@dataclass(frozen=True)
class Withholding:
    lattice: Lattice
    """The `frequent` nodes, and then those past --max-length."""
    frequent: int
    seeds: Flags
    """The nodes that a policy names."""
    secrets: Int32s
    """For each node, a seed that it contains, or -1 if it is innocent."""
    roots: Int32s
    """For each node, the subset with which it was withheld, or -1 if it is released."""
    betrayed: Int32s
    lower: Int64s

    @property
    def released(self) -> Flags:
        return self.roots[: self.frequent] < 0

    @property
    def innocent(self) -> Flags:
        return self.secrets[: self.frequent] < 0

    def itemsets(self) -> Iterator[Withheld]:
        """The shortest first."""
        lattice = self.lattice
        for node in np.flatnonzero(~self.released).tolist():
            items, count = lattice.spelled(node), int(lattice.counts[node])
            if self.seeds[node]:
                yield Withheld(items, count, "sensitive", items)
            elif self.secrets[node] >= 0:
                yield Withheld(items, count, "superset", lattice.spelled(self.secrets[node]))
            else:
                secret = self.secrets[self.betrayed[self.roots[node]]]
                yield Withheld(items, count, "inference", lattice.spelled(secret))

    def bounds(self) -> Iterator[Bound]:
        """The closest calls first."""
        seeds = np.flatnonzero(self.seeds)
        for node in seeds[np.argsort(-self.lower[seeds], kind="stable")].tolist():
            yield Bound(self.lattice.spelled(node), int(self.lattice.counts[node]) or None, int(self.lower[node]))


def withhold(
    lattice: Lattice, policies: Secrets, max_length: int | None, seen: Flags, *, only_seen: bool = False
) -> Withholding:
    """Withhold what is sensitive, its supersets, and enough besides that none of those can be shown to be frequent.

    The audience has `seen` some nodes in an earlier release. Given the choice, it is the others that go: two
    releases that each kept a different term of one bound would together give it away.
    """
    frequent, seeds = len(lattice), policies.seeds(lattice)
    if max_length:
        sensitive = Baskets.concatenate([lattice.itemsets.take(seeds), policies.coded(lattice.names)])
        lattice = extended(lattice, sensitive, max_length)
        seeds = np.append(seeds, replace(policies, confidence=None).seeds(lattice)[frequent:])
    size, slots = len(lattice), len(lattice.below)
    unseen = np.pad(~seen, (0, size - frequent), constant_values=True)
    secrets = lattice.roots(seeds)
    roots = lattice.roots(seeds | (unseen if only_seen else np.arange(size) >= frequent))
    above = Baskets(lattice.itemsets.offsets, lattice.below)
    above = above.holders(above.item_counts(size))
    lower, proofs, visited, sums = (np.zeros(size + 1, np.int64) for _ in range(4))
    stack, suspects, betrayed = (np.zeros(size + 1, np.int32) for _ in range(3))
    itemsets, longest = lattice.itemsets, len(lattice.spelled(size - 1))
    offsets, below = np.append(itemsets.offsets, slots), np.pad(lattice.below, (0, longest + 1))
    node_of_slot = np.repeat(np.arange(size, dtype=np.int32), itemsets.sizes)
    nodes = (itemsets.items, offsets, below, node_of_slot, above.offsets, above.items, lattice.counts, roots)
    bounds = (roots >= 0, lower, proofs, np.empty(slots, np.int32), np.empty(slots, np.int32))
    scratch = (stack, suspects, visited, sums, np.ones(1, np.int64))
    targets, named = (np.flatnonzero(chosen).astype(np.int32) for chosen in (secrets >= 0, seeds))
    stuck = compiled.hiding.close_leaks(
        *nodes, *bounds, *scratch, targets, named, unseen, lattice.line, STEP_LIMIT, betrayed
    )
    if stuck >= 0:
        raise DarmError(
            f"Closing the inferences on {list(lattice.spelled(secrets[stuck]))} among {size - 1:,} itemsets takes "
            f"more than {STEP_LIMIT:,} steps, which is the limit. Hide a few of its items instead, which hides all "
            "that contains them, or publish from a model with a lower --max-length or a higher --min-support."
        )
    return Withholding(lattice, frequent, seeds, secrets, roots, betrayed, lower)
