"""What an audience can read, and what it can prove from that. By Calders and Goethals' rules, and by brute force."""

import math
from itertools import chain, combinations

from scipy.optimize import linprog


def subsets(items):
    return chain.from_iterable(combinations(items, size) for size in range(len(items) + 1))


def read_release(account, schema="shared"):
    """The counts, with N as that of the empty itemset; the rules; and the frequent line."""
    ((baskets, line),) = account.execute(f"SELECT baskets, min_count FROM {schema}.release")
    rows = account.execute(f"SELECT items, count FROM {schema}.frequent_itemsets")
    counts = {tuple(items): count for items, count in rows}
    assert len(counts) == len(rows)
    rules = account.execute(f"SELECT antecedent, consequent, count FROM {schema}.rules")
    return counts | {(): baskets}, {(tuple(a), tuple(c)): count for a, c, count in rules}, line


def lower_bound(counts, itemset):
    """The best inclusion–exclusion rule whose terms are all known."""
    best = counts.get(itemset, 0)
    for dropped in subsets(itemset):
        if dropped and len(dropped) % 2 == 0:
            terms = {tuple(i for i in itemset if i not in out): (-1) ** (len(out) + 1) for out in subsets(dropped)}
            del terms[itemset]
            if terms.keys() <= counts.keys():
                best = max(best, sum(sign * counts[term] for term, sign in terms.items()))
    return best


def provable(counts, itemset):
    """The best bound on the itemset, or on it plus any one released item."""
    others = [()] + [single for single in counts if len(single) == 1]
    return max(lower_bound(counts, tuple(sorted({*itemset, *other}))) for other in others)


def least_possible(counts, itemset, items):
    """The itemset's lowest count in any baskets over `items` that agree with the known counts, fractions allowed."""
    kinds = [set(kind) for kind in subsets(sorted(items))]
    known = [set(one) for one in counts if set(one) <= set(items)]
    result = linprog(
        [set(itemset) <= kind for kind in kinds],
        A_eq=[[one <= kind for kind in kinds] for one in known],
        b_eq=[counts[tuple(sorted(one))] for one in known],
    )
    return math.ceil(result.fun - 1e-6)
