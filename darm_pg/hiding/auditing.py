"""Attacks each secret with linear programs over ten items, and withholds more until none proves it frequent.

There are too many ways to choose ten items to try them all. The audit starts with those most tied to the secret.
On dense data, or after a close call, it searches on: it keeps most of the items that its best proof uses, and
swaps in others. The search is seeded, so the same counts give the same release.
"""

from __future__ import annotations

import itertools
import math
import random
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from fractions import Fraction
from typing import NamedTuple, Protocol

import numpy as np

from darm_pg.hiding.lattice import Lattice
from darm_pg.hiding.linear_programs import Proof, best_proof
from darm_pg.mining.baskets import Baskets
from darm_pg.native.arrays import Flags, Int32s, Int64s
from darm_pg.native.threads import core_count
from darm_pg.progress import step

ITEMS = 10
CANDIDATES = 40
# Data is dense around a secret if the average basket holds more than this many of the first ten items.
_DENSE = 2
_FEWEST_TRIES, _MOST_TRIES, _STALL = 8, 1000, 20
_TYPICAL_RANK, _DROPPING = 12, 1.2
# Once a secret has been proved, untried choices of items tend to prove a little more than the tried ones. So those
# must then fall to this share of the frequent line, but for the simple proofs, of which none is left untried.
_MARGIN, _SIMPLE_TERMS = Fraction(4, 5), 3


class Closing(Protocol):
    @property
    def released(self) -> Flags: ...

    def withhold_one(self, suspects: Int32s, secret: int) -> None: ...


def audit(lattice: Lattice, secrets: Int64s, lower: Int64s, closing: Closing) -> Int64s:
    """Close every proof that is found; return each secret's bound. `lower` is what simpler rules prove of each node."""
    sizes, bounds = lattice.itemsets.sizes[secrets], np.zeros(len(secrets), np.int64)
    audited = (sizes > 1) & (sizes <= ITEMS)  # Nothing is released about a secret item.
    if not audited.any():
        return bounds
    step("Auditing the release")
    ties = _Ties(lattice)
    attacks = [_Attack(lattice, ties, node, int(lower[node])) for node in secrets[audited].tolist()]
    # HiGHS keeps settings for each thread, so it stays out of the caller's.
    pool = ThreadPoolExecutor(core_count())
    try:
        while True:
            released = closing.released
            proofs = list(pool.map(_Attack.search, attacks, [released] * len(attacks)))
            leaking = [attack for attack, proof in zip(attacks, proofs, strict=True) if attack.succeeds(proof)]
            if not leaking:
                bounds[audited] = [math.ceil(proof.bound) for proof in proofs]
                return bounds
            for attack in leaking:
                while attack.succeeds(proof := pool.submit(attack.search, closing.released).result()):
                    closing.withhold_one(proof.nodes, attack.node)
    finally:
        pool.shutdown(cancel_futures=True)


class _Rankings(NamedTuple):
    covering: list[int]
    """The items that by themselves prove some of the secret's baskets."""
    by_cosine: list[int]
    """The candidates, the most tied first. The other orders hold the same items."""
    by_shared: list[int]
    by_count: list[int]
    by_confidence: list[int]


class _Ties:
    """Ranks the released items by their released pairs with a secret's items."""

    def __init__(self, lattice: Lattice) -> None:
        self._counts, self._size = lattice.counts, len(lattice.names)
        nodes = np.flatnonzero(lattice.itemsets.sizes == 2)
        pairs = lattice.itemsets.take(nodes).items
        slots = Baskets.grouping(pairs, self._size)
        self._offsets, self._nodes, self._partners = slots.offsets, nodes[slots.items // 2], pairs[slots.items ^ 1]

    def rankings(self, secret: list[int], released: Flags) -> _Rankings:
        singles = self._counts[1 : self._size + 1]  # Item i alone is node i + 1.
        cosines, shared = np.zeros(self._size), np.zeros(self._size, np.int64)
        for item in secret:
            own = slice(*self._offsets[item : item + 2])
            counts = self._counts[self._nodes[own]] * released[self._nodes[own]]
            cosines[self._partners[own]] += counts / math.sqrt(singles[item])
            shared[self._partners[own]] += counts
        is_candidate = released[1 : self._size + 1].copy()
        is_candidate[secret] = False
        cosines = (cosines + 1e-9 * singles) / np.sqrt(singles)  # Among the unrelated, the commonest first.
        tied = _best(cosines * is_candidate)
        orders = (
            [tied[i] for i in np.argsort(-key[tied], kind="stable")] for key in (shared, singles, shared / singles)
        )
        return _Rankings(_best((shared - (len(secret) - 1) * singles) * is_candidate), tied, *orders)


def _best(scores: np.typing.NDArray[np.number]) -> list[int]:
    chosen = np.flatnonzero(scores > 0)
    if len(chosen) > CANDIDATES:
        chosen = chosen[scores[chosen] >= np.partition(scores[chosen], -CANDIDATES)[-CANDIDATES]]
    return list(chosen[np.argsort(-scores[chosen], kind="stable")[:CANDIDATES]].tolist())


class _Attack:
    """The search for the ten items that prove the most of one secret."""

    def __init__(self, lattice: Lattice, ties: _Ties, node: int, lower: int) -> None:
        self._lattice, self._ties, self.node, self._lower = lattice, ties, node, lower
        self._secret: list[int] = lattice.itemsets.items[slice(*lattice.itemsets.offsets[node : node + 2])].tolist()
        self._room = ITEMS - len(self._secret)
        self._tried: dict[frozenset[int], Proof] = {}
        self._telling: dict[frozenset[int], None] = {}
        """The choices of other items that have ever succeeded, the latest last."""

    def succeeds(self, proof: Proof) -> bool:
        share = _MARGIN if self._telling and len(proof.nodes) > _SIMPLE_TERMS else 1
        return proof.bound > (self._lattice.line - 1) * share  # Counts are whole, so a bound of 40.1 proves 41.

    def search(self, released: Flags) -> Proof:
        """The first proof that succeeds, or else the strongest."""
        failed = []
        for proof in self._proofs(released):
            if self.succeeds(proof):
                return proof
            failed.append(proof)
        return max(failed, key=lambda proof: proof.bound)

    def _proofs(self, released: Flags) -> Iterator[Proof]:
        for others in list(reversed(self._telling)):
            yield self._proof(others, released)
        ranked = self._ties.rankings(self._secret, released)
        yield (first := self._proof(ranked.by_cosine[: self._room], released))
        if not set(ranked.covering[: self._room]) <= set(ranked.by_cosine[: self._room]):
            yield self._proof(list(dict.fromkeys(ranked.covering + ranked.by_cosine))[: self._room], released)
        if not 0 < self._room < len(ranked.by_cosine):
            return
        held = self._lattice.counts[1:][self._secret + ranked.by_cosine[: self._room]].sum()
        is_dense = held > _DENSE * self._lattice.baskets
        # Proofs lean on common items, also on their absence, so that order gets two turns in four.
        orders = itertools.cycle((ranked.by_count, ranked.by_shared, ranked.by_count, ranked.by_cosine))
        chance, best, failures = random.Random(self.node), first, 0
        for order in (ranked.by_shared, ranked.by_count, ranked.by_confidence) if is_dense else ():
            yield (proof := self._proof(order[: self._room], released))
            best = proof if proof.bound > best.bound else best
        while failures < (patience := self._patience(best, first.choices, is_dense)):
            for proof in self._climb(next(orders), min(_STALL, patience / 2), released, chance):
                yield proof
                best, failures = (proof, 0) if proof.bound > best.bound else (best, failures + 1)

    def _patience(self, best: Proof, choices: int, is_dense: bool) -> float:
        """After how many tries without a gain the search ends. The fewer itemsets, the fewer proofs there are."""
        closeness = 1 if self._telling else float(best.bound) / self._lattice.line
        most = min(choices**2 / 64, _MOST_TRIES)
        if is_dense:
            return _FEWEST_TRIES + most * closeness**2
        if self._telling:
            return _FEWEST_TRIES + most / 20
        return _FEWEST_TRIES * (best.bound > self._lower and closeness > 0.5)

    def _climb(self, order: list[int], stall: float, released: Flags, chance: random.Random) -> Iterator[Proof]:
        """From random items to ever stronger proofs, until `stall` tries in a row gain nothing."""
        yield (best := self._proof(self._varied([], order, chance), released))
        failures = 0
        while failures < stall:
            used = sorted(set(self._lattice.itemsets.take(best.nodes).items.tolist()).difference(self._secret))
            yield (proof := self._proof(self._varied(used, order, chance), released))
            failures = 0 if proof.bound > best.bound else failures + 1
            best = proof if proof.bound >= best.bound else best

    def _varied(self, used: list[int], order: list[int], chance: random.Random) -> list[int]:
        """Most of the used items, and others at random, the earlier in the order the likelier."""
        kept = min(len(used), self._room - 1) - int(chance.expovariate(_DROPPING))
        others = dict.fromkeys(chance.sample(used, max(kept, 0)))
        while len(others) < self._room:
            others[order[int(chance.expovariate(1 / _TYPICAL_RANK)) % len(order)]] = None
        return list(others)

    def _proof(self, others: Iterable[int], released: Flags) -> Proof:
        """Withholding never raises a bound, so a proof stays the best on its items while its nodes are released."""
        proof = self._tried.get(key := frozenset(others))
        if proof is None or not released[proof.nodes].all():
            items = np.array(sorted(key.union(self._secret)), np.int32)
            proof = self._tried[key] = best_proof(self._lattice, released, items, self._secret)
        if self.succeeds(proof):
            self._telling[key] = self._telling.pop(key, None)
        return proof
