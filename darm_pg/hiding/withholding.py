"""Decides what a release leaves out, and says why."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

import numpy as np

from darm_pg.errors import DarmError
from darm_pg.hiding.auditing import audit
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
    involved: Flags
    """The frequent nodes that the audience was to get. Their subsets come with them."""

    @cached_property
    def released(self) -> Flags:
        allowed = self.roots < 0
        if not self.involved.all():
            allowed = self.lattice.with_subsets(allowed & np.pad(self.involved, (0, len(allowed) - self.frequent)))
        return allowed[: self.frequent]

    @property
    def withheld(self) -> Flags:
        return self.involved & ~self.released

    @property
    def innocent(self) -> Flags:
        return self.secrets[: self.frequent] < 0

    def itemsets(self) -> Iterator[Withheld]:
        """The shortest first."""
        lattice = self.lattice
        for node in np.flatnonzero(self.withheld).tolist():
            items, count = lattice.named(node), int(lattice.counts[node])
            if self.seeds[node]:
                yield Withheld(items, count, "sensitive", items)
            elif self.secrets[node] >= 0:
                yield Withheld(items, count, "superset", lattice.named(self.secrets[node]))
            else:
                secret = self.secrets[self.betrayed[self.roots[node]]]
                yield Withheld(items, count, "inference", lattice.named(secret))

    def bounds(self) -> Iterator[Bound]:
        """The closest calls first."""
        seeds = np.flatnonzero(self.seeds)
        for node in seeds[np.argsort(-self.lower[seeds], kind="stable")].tolist():
            yield Bound(self.lattice.named(node), int(self.lattice.counts[node]) or None, int(self.lower[node]))


def withhold(lattice: Lattice, policies: Secrets, max_length: int | None, involved: Flags, seen: Flags) -> Withholding:
    """Withhold what is sensitive, its supersets, and enough besides that none of those can be shown to be frequent.

    Only the `involved` nodes and their subsets are on offer. The audience has `seen` some nodes in an earlier
    release. Given the choice, it is the others that go: two releases that each kept a different term of one bound
    would together give it away.
    """
    frequent, seeds = len(lattice), policies.seeds(lattice)
    offered = involved if involved.all() else lattice.with_subsets(involved & (lattice.roots(seeds) < 0))
    if max_length:
        sensitive = Baskets.concatenate([lattice.itemsets.take(seeds), policies.coded(lattice.names)])
        lattice = extended(lattice, sensitive, max_length)
        seeds = np.append(seeds, replace(policies, confidence=None).seeds(lattice)[frequent:])
    unseen, absent = (~np.pad(nodes, (0, len(lattice) - frequent)) for nodes in (seen, offered))
    closing = _Closing(lattice, seeds, unseen, absent)
    lower = closing.close_rules()
    released = np.count_nonzero(closing.roots < 0)
    minimal = np.flatnonzero(closing.secrets == np.arange(len(lattice)))
    proved = audit(lattice, minimal, lower, closing)
    if np.count_nonzero(closing.roots < 0) < released:
        lower = closing.close_rules()
    lower[minimal] = np.maximum(lower[minimal], proved)
    return Withholding(lattice, frequent, seeds, closing.secrets, closing.roots, closing.betrayed, lower, involved)


class _Closing:
    """The arrays of kernels/hiding.py, in which more and more is withheld."""

    def __init__(self, lattice: Lattice, seeds: Flags, unseen: Flags, absent: Flags) -> None:
        self._lattice, self._seeds, self._unseen = lattice, seeds, unseen
        self.secrets, self.roots = lattice.roots(seeds), lattice.roots(seeds | absent)
        size, itemsets = len(lattice), lattice.itemsets
        above = Baskets(itemsets.offsets, lattice.below)
        above = above.holders(above.item_counts(size))
        offsets = np.append(itemsets.offsets, len(lattice.below))
        below = np.pad(lattice.below, (0, itemsets.sizes[-1] + 1))
        node_of_slot = np.repeat(np.arange(size, dtype=np.int32), itemsets.sizes)
        stack, suspects, self.betrayed = np.zeros((3, size + 1), np.int32)
        visited, sums = np.zeros((2, size + 1), np.int64)
        self._steps, self._stale = np.ones(1, np.int64), np.empty(size, bool)
        self._arrays = (
            *(offsets, below, node_of_slot, above.offsets, above.items, lattice.counts, self.roots),
            *(stack, suspects, visited, sums, self._steps, self._stale),
        )

    @property
    def released(self) -> Flags:
        return self.roots < 0

    def close_rules(self) -> Int64s:
        """Withhold until inclusion–exclusion proves no secret frequent; return what it still proves of each."""
        lattice = self._lattice
        self._stale[:] = self.roots >= 0
        lower, proofs = np.zeros((2, len(lattice) + 1), np.int64)
        gaps, gap_slots = np.empty((2, len(lattice.below)), np.int32)
        combined = self._seeds & (lattice.itemsets.sizes > 1)  # Nothing bounds a single item.
        targets, named = (np.flatnonzero(chosen).astype(np.int32) for chosen in (self.secrets >= 0, combined))
        stuck = compiled.hiding.close_leaks(
            *(*self._arrays, lower, proofs, gaps, gap_slots, lattice.itemsets.items, targets, named, self._unseen),
            *(lattice.line, self._steps[0] + STEP_LIMIT, self.betrayed),
        )
        if stuck >= 0:
            raise DarmError(
                f"Closing the inferences on {list(lattice.named(self.secrets[stuck]))} among {len(lattice) - 1:,} "
                f"itemsets takes more than {STEP_LIMIT:,} steps, which is the limit. Hide a few of its items instead, "
                "which hides all that contains them, or publish from a model with a lower --max-length or a higher "
                "--min-support."
            )
        return lower

    def withhold_one(self, suspects: Int32s, secret: int) -> None:
        """Withhold the cheapest of the nodes that a proof rests on; an unseen one, if there is any."""
        if self._unseen[suspects].any():
            suspects = suspects[self._unseen[suspects]]
        self.betrayed[compiled.hiding.withhold_cheapest(*self._arrays, suspects)] = secret
