"""Kernels that bound withheld itemsets from the released ones, and withhold more until the bounds are low.

Nodes are itemsets in order of size. A *slot* is one item of one node; `below[slot]` is the node without that item.
A node is withheld if it has a root, and then so are its supersets. Two rules give a withheld node a lower bound:

- inclusion–exclusion over an even number of its items, where every term is released;
- a chain: count(T) ≥ count(T − y) − gap, where the gap is at least the number of baskets that hold some subset
  of T − y but not y. Either count may itself be a bound.
"""

from __future__ import annotations

from typing import NamedTuple

from darm_pg.native.arrays import Flags, Int32s, Int64s
from darm_pg.native.kernels.common import cast_int, helper, kernel


class _Nodes(NamedTuple):
    offsets: Int64s
    below: Int32s
    node_of_slot: Int32s
    above_offsets: Int64s
    above: Int32s
    counts: Int64s
    roots: Int32s


class _Bounds(NamedTuple):
    stale: Flags
    """Withheld nodes whose bound is out of date; so are those of their supersets."""
    lower: Int64s
    proofs: Int64s
    """The positions of the items that the bound leaves out, as bits: one for a chain, else several."""
    gaps: Int32s
    gap_slots: Int32s
    """For each slot, the slot at which its gap was measured."""


class _Scratch(NamedTuple):
    stack: Int32s
    suspects: Int32s
    visited: Int64s
    sums: Int64s
    steps: Int64s
    """One number: the work done so far. Since it only grows, it also serves to stamp `visited`."""


@kernel
def find_roots(offsets: Int64s, below: Int32s, seeds: Flags, roots: Int32s) -> int:
    for node in range(len(roots)):
        roots[node] = node if seeds[node] else -1
        for subset in below[offsets[node] : offsets[node + 1]]:
            if roots[subset] >= 0 and not 0 <= roots[node] < roots[subset]:
                roots[node] = roots[subset]
    return 0


@helper
def _include_exclude(nodes: _Nodes, bounds: _Bounds, scratch: _Scratch, node: int, fewest: int) -> None:
    """Try the rules whose terms are all released, unless under `fewest` of the node's subsets are."""
    subsets = nodes.below[nodes.offsets[node] : nodes.offsets[node + 1]]
    terms, sums, filled, released = scratch.suspects, scratch.sums, 1, 0
    for subset in subsets:
        released += nodes.roots[subset] < 0
    if released < fewest:
        return
    terms[0], sums[0] = node, 0
    for position in range(len(subsets) - 1, -1, -1):  # Last first, so that the others keep their positions.
        if nodes.roots[subsets[position]] < 0:
            for term in range(filled):
                terms[filled + term] = smaller = nodes.below[nodes.offsets[terms[term]] + position]
                sums[filled + term] = nodes.counts[smaller] * (-1 if sums[term] > 0 else 1)
            filled *= 2
    for bit in range(released):
        for term in range(filled):
            if term >> bit & 1:
                sums[term] += sums[term ^ 1 << bit]
    scratch.steps[0] += filled * released
    for term in range(filled):
        left_out = len(subsets) - (nodes.offsets[terms[term] + 1] - nodes.offsets[terms[term]])
        if left_out % 2 == 0 and sums[term] > bounds.lower[node]:
            bounds.lower[node], bounds.proofs[node], bits = sums[term], 0, term
            for position in range(len(subsets) - 1, -1, -1):
                if nodes.roots[subsets[position]] < 0:
                    bounds.proofs[node] |= (bits & 1) << position
                    bits >>= 1


@helper
def _derive(nodes: _Nodes, bounds: _Bounds, scratch: _Scratch, node: int) -> None:
    """Bound a withheld node, none of whose subsets is stale."""
    first = nodes.offsets[node]
    subsets = nodes.below[first : nodes.offsets[node + 1]]
    bounds.lower[node] = bounds.proofs[node] = 0
    for i in range(len(subsets)):
        gap, gap_slot = nodes.counts[0], cast_int(-1)
        for j in range(len(subsets)):
            if j != i:
                slot = nodes.offsets[subsets[j]] + i - (j < i)
                if nodes.roots[subsets[j]] >= 0:
                    if bounds.gaps[slot] < gap:
                        gap, gap_slot = cast_int(bounds.gaps[slot]), cast_int(bounds.gap_slots[slot])
                elif nodes.counts[nodes.below[slot]] - nodes.counts[subsets[j]] < gap:
                    gap, gap_slot = nodes.counts[nodes.below[slot]] - nodes.counts[subsets[j]], slot
        bounds.gaps[first + i], bounds.gap_slots[first + i] = gap, gap_slot
        known = nodes.counts[subsets[i]] if nodes.roots[subsets[i]] < 0 else bounds.lower[subsets[i]]
        if known - gap > bounds.lower[node]:
            bounds.lower[node], bounds.proofs[node] = known - gap, 1 << i
    _include_exclude(nodes, bounds, scratch, node, 4)  # Chains cover the rules over two items.
    for i in range(len(subsets)):
        gap = nodes.counts[subsets[i]] - bounds.lower[node]
        if nodes.roots[subsets[i]] < 0 and gap < bounds.gaps[first + i]:
            bounds.gaps[first + i], bounds.gap_slots[first + i] = gap, first + i
    bounds.stale[node] = False
    scratch.steps[0] += len(subsets) ** 2


@helper
def _bound(nodes: _Nodes, bounds: _Bounds, scratch: _Scratch, target: int) -> int:
    """A withheld node's bound, brought up to date."""
    path, depth = scratch.stack, 0
    path[0] = target
    while bounds.stale[target]:
        node = path[depth]
        for subset in nodes.below[nodes.offsets[node] : nodes.offsets[node + 1]]:
            if bounds.stale[subset]:
                depth += 1
                path[depth] = subset
                break
        else:
            _derive(nodes, bounds, scratch, node)
            depth -= 1
    return cast_int(bounds.lower[target])


@helper
def _visit(scratch: _Scratch, stamp: int, node: int, height: int) -> int:
    scratch.steps[0] += 1
    if scratch.visited[node] == stamp:
        return height
    scratch.visited[node], scratch.stack[height] = stamp, node
    return height + 1


@helper
def _list_suspects(nodes: _Nodes, bounds: _Bounds, scratch: _Scratch, target: int, unseen: Flags) -> int:
    """List the released nodes that the target's bound rests on; only the unseen ones, if there are any."""
    stamp, found = scratch.steps[0], 0
    height = _visit(scratch, stamp, target, 0)
    while height:
        height -= 1
        node = scratch.stack[height]
        if nodes.roots[node] < 0:
            if found and unseen[node] and not unseen[scratch.suspects[0]]:
                found = 0
            if node and (not found or unseen[node] == unseen[scratch.suspects[0]]):
                scratch.suspects[found] = node
                found += 1
            continue
        for slot in range(nodes.offsets[node], nodes.offsets[node + 1]):
            bit = 1 << (slot - nodes.offsets[node])
            if bounds.proofs[node] & bit:
                height = _visit(scratch, stamp, nodes.below[slot], height)
            if bounds.proofs[node] == bit:
                measured = bounds.gap_slots[slot]
                height = _visit(scratch, stamp, nodes.node_of_slot[measured], height)
                if nodes.roots[nodes.node_of_slot[measured]] >= 0:
                    height = _visit(scratch, stamp, nodes.below[measured], height)
    return found


@helper
def _cost(nodes: _Nodes, scratch: _Scratch, suspect: int, enough: int) -> int:
    """How many released nodes would go with this one, counting no further than `enough`."""
    stamp, cost = scratch.steps[0], 0
    height = _visit(scratch, stamp, suspect, 0)
    while height and cost < enough:
        height, cost = height - 1, cost + 1
        node = scratch.stack[height]
        for superset in nodes.above[nodes.above_offsets[node] : nodes.above_offsets[node + 1]]:
            if nodes.roots[superset] < 0:
                height = _visit(scratch, stamp, superset, height)
    return cost


@helper
def _cheapest(nodes: _Nodes, scratch: _Scratch, suspects: Int32s) -> int:
    # The limit grows, so that the work is in proportion to the cheapest suspect rather than to the dearest.
    cheapest, least = -1, 1
    while cheapest < 0:
        least *= 8
        for suspect in suspects:
            cost = _cost(nodes, scratch, suspect, least + 1)
            if cost < least or (cost == least and cheapest >= 0 and nodes.counts[suspect] < nodes.counts[cheapest]):
                cheapest, least = suspect, cost
    return cheapest


@helper
def _withhold(nodes: _Nodes, stale: Flags, scratch: _Scratch, root: int) -> None:
    stamp = scratch.steps[0]
    height = _visit(scratch, stamp, root, 0)
    while height:
        height -= 1
        node = scratch.stack[height]
        stale[node] = True
        if nodes.roots[node] < 0:
            nodes.roots[node] = root
        for superset in nodes.above[nodes.above_offsets[node] : nodes.above_offsets[node + 1]]:
            if not stale[superset]:
                height = _visit(scratch, stamp, superset, height)


@helper
def _bound_beyond(nodes: _Nodes, bounds: _Bounds, scratch: _Scratch, items: Int32s, target: int) -> int:
    """The best rule on the target plus one item. That may be infrequent, so a spare last node stands in for it."""
    offsets, spare, best = nodes.offsets, len(nodes.offsets) - 2, 0
    first, size = offsets[target], offsets[target + 1] - offsets[target]
    offsets[spare + 1] = offsets[spare] + size + 1
    subsets = nodes.below[offsets[spare] : offsets[spare + 1]]
    for i in range(size):
        base = nodes.below[first + i]
        for sibling in nodes.above[nodes.above_offsets[base] : nodes.above_offsets[base + 1]]:
            if nodes.roots[sibling] >= 0:
                continue
            added = offsets[sibling]
            while nodes.below[added] != base:
                added += 1
            subsets[:] = target
            for j in range(i, size):
                position = j + (items[first + j] > items[added])
                subsets[position] = _with_item(nodes, items, nodes.below[first + j], items[added], target)
            bounds.lower[spare] = 0
            _include_exclude(nodes, bounds, scratch, spare, 2)
            best = max(best, bounds.lower[spare])
    return best


@helper
def _with_item(nodes: _Nodes, items: Int32s, node: int, item: int, default: int) -> int:
    """The node that is this one plus the item. Supersets are in order of name, and so of the item that they add."""
    low, high = nodes.above_offsets[node], nodes.above_offsets[node + 1]
    while low < high:
        middle = (low + high) // 2
        added = nodes.offsets[nodes.above[middle]]
        while nodes.below[added] != node:
            added += 1
        if items[added] == item:
            return cast_int(nodes.above[middle])
        low, high = (middle + 1, high) if items[added] < item else (low, middle)
    return default


@kernel
def withhold_cheapest(
    offsets: Int64s,
    below: Int32s,
    node_of_slot: Int32s,
    above_offsets: Int64s,
    above: Int32s,
    counts: Int64s,
    roots: Int32s,
    stack: Int32s,
    suspects: Int32s,
    visited: Int64s,
    sums: Int64s,
    steps: Int64s,
    stale: Flags,
    choices: Int32s,
) -> int:
    """Withhold the choice that takes the fewest released nodes with it, and return it."""
    nodes = _Nodes(offsets, below, node_of_slot, above_offsets, above, counts, roots)
    scratch = _Scratch(stack, suspects, visited, sums, steps)
    root = _cheapest(nodes, scratch, choices)
    _withhold(nodes, stale, scratch, root)
    return root


@kernel
def close_leaks(
    offsets: Int64s,
    below: Int32s,
    node_of_slot: Int32s,
    above_offsets: Int64s,
    above: Int32s,
    counts: Int64s,
    roots: Int32s,
    stack: Int32s,
    suspects: Int32s,
    visited: Int64s,
    sums: Int64s,
    steps: Int64s,
    stale: Flags,
    lower: Int64s,
    proofs: Int64s,
    gaps: Int32s,
    gap_slots: Int32s,
    items: Int32s,
    targets: Int32s,
    seeds: Int32s,
    unseen: Flags,
    line: int,
    step_limit: int,
    betrayed: Int32s,
) -> int:
    """Withhold nodes until each target's bound is under the line; `betrayed` gets the target of each new root.

    Withholding never raises a bound, so one pass reaches the fixed point; `lower` then gets, for each target, the
    largest bound left on it or a superset. Returns the target at which the steps ran out, or -1. The arrays of
    nodes and of slots end in room for one spare node.
    """
    nodes = _Nodes(offsets, below, node_of_slot, above_offsets, above, counts, roots)
    bounds = _Bounds(stale, lower, proofs, gaps, gap_slots)
    scratch = _Scratch(stack, suspects, visited, sums, steps)
    for target in targets:
        while steps[0] <= step_limit and _bound(nodes, bounds, scratch, target) >= line:
            root = _cheapest(nodes, scratch, suspects[: _list_suspects(nodes, bounds, scratch, target, unseen)])
            betrayed[root] = target
            _withhold(nodes, stale, scratch, root)
        if steps[0] > step_limit:
            return cast_int(target)
    for target in targets:
        _bound(nodes, bounds, scratch, target)
    for seed in seeds:
        lower[seed] = max(lower[seed], _bound_beyond(nodes, bounds, scratch, items, seed))
    for target in targets[::-1]:
        for superset in above[above_offsets[target] : above_offsets[target + 1]]:
            lower[target] = max(lower[target], lower[superset])
    return -1
