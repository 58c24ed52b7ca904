"""Brute-force answers, straight from the definitions, and the checks that compare a model with them."""

from collections import Counter
from fractions import Fraction
from itertools import combinations

import numpy as np

from darm_pg.models.model import load_model
from darm_pg.results.names import Names
from darm_pg.results.private.basket_pages import BasketPages, Held
from darm_pg.results.private.home_pages import HomePages


def count_itemsets(baskets, max_length=None):
    """Every itemset that occurs, as a sorted tuple, with its count."""
    counts = Counter()
    for basket, copies in Counter(tuple(sorted(set(basket))) for basket in baskets).items():
        for size in range(1, min(len(basket), max_length or len(basket)) + 1):
            for itemset in combinations(basket, size):
                counts[itemset] += copies
    return counts


def exact(share):
    text = str(share)
    return Fraction(text[:-1]) / 100 if text.endswith("%") else Fraction(text)


def expected(
    baskets, min_support=0, min_count=0, min_confidence=0.5, decrement=0.05, max_length=None, max_consequent=1
):
    """The frequent itemsets, the semi-frequent ones, and the rules with their three counts."""
    counts = count_itemsets(baskets, max_length)
    line = max(exact(min_support or 0) * len(baskets), min_count or 0)
    frequent = {itemset: n for itemset, n in counts.items() if n >= line}
    semi_frequent = {itemset: n for itemset, n in counts.items() if line > n >= line * (1 - exact(decrement))}
    rules = {}
    for itemset, n in frequent.items():
        widest = len(itemset) - 1 if max_consequent == "all" else min(max_consequent, len(itemset) - 1)
        for width in range(1, widest + 1):
            for consequent in combinations(itemset, width):
                antecedent = tuple(item for item in itemset if item not in consequent)
                if n >= exact(min_confidence) * counts[antecedent]:
                    rules[antecedent, consequent] = (n, counts[antecedent], counts[consequent])
    return frequent, semi_frequent, rules


def _unique(pairs):
    found = dict(pairs)
    assert len(found) == len(pairs), "a view has duplicate rows"
    return found


def itemsets(conn, model, view="frequent_itemsets"):
    rows = conn.execute(f"SELECT items, count FROM darm.{view} WHERE model = %s", [model])
    return _unique([(tuple(items), count) for items, count in rows])


def rules(conn, model):
    query = "SELECT antecedent, consequent, count, antecedent_count, consequent_count FROM darm.rules WHERE model = %s"
    return _unique([((tuple(a), tuple(c)), tuple(counts)) for a, c, *counts in conn.execute(query, [model])])


def assert_exact(conn, model, baskets, **thresholds):
    """The views equal brute force on `baskets`, which are collections of item names."""
    frequent, semi_frequent, expected_rules = expected(baskets, **thresholds)
    assert conn.execute("SELECT baskets FROM darm.status WHERE model = %s", [model]).fetchone() == (len(baskets),)
    assert itemsets(conn, model) == frequent
    assert itemsets(conn, model, "semi_frequent_itemsets") == semi_frequent
    assert rules(conn, model) == expected_rules


def assert_segments_exact(conn, model, segments, values=None, **thresholds):
    """`segments` has each segment's baskets, and `values` the sum for each (segment, item)."""

    def shown(view, keys, counts="count"):
        query = f"SELECT segment, {keys}, {counts} FROM darm.{view} WHERE model = %s"
        rows, width = conn.execute(query, [model]), 2 + keys.count(",")
        return _unique([((row[0], *map(tuple, row[1:width])), row[width:]) for row in rows])

    wanted = [{}, {}, {}]
    for segment, baskets in segments.items():
        frequent, semi_frequent, own_rules = expected(baskets, **thresholds)
        wanted[0] |= {(segment, items): (count,) for items, count in frequent.items()}
        wanted[1] |= {(segment, items): (count,) for items, count in semi_frequent.items()}
        wanted[2] |= {(segment, *sides): counts for sides, counts in own_rules.items()}
    assert shown("frequent_itemsets", "items") == wanted[0]
    assert shown("semi_frequent_itemsets", "items") == wanted[1]
    assert shown("rules", "antecedent, consequent", "count, antecedent_count, consequent_count") == wanted[2]
    sizes = conn.execute("SELECT segment, baskets FROM darm.segments WHERE model = %s", [model]).fetchall()
    assert dict(set(sizes) - {(None, 0)}) == {segment: len(baskets) for segment, baskets in segments.items()}
    if values is not None:
        rows = conn.execute("SELECT segment, item, value FROM darm.items WHERE model = %s", [model])
        assert _unique([((segment, item), value) for segment, item, value in rows]) == values


def assert_invariant(tracked, names, baskets, max_length=None):
    """Tracked counts are exact, and no untracked itemset passes its home's bound."""
    rank = {name: position for position, name in enumerate(names)}
    counts = count_itemsets([[rank[item] for item in basket] for basket in baskets], max_length)
    sets, tracked_counts = tracked.reaching(0)
    for itemset, count in zip(sets.to_lists(), tracked_counts.tolist(), strict=True):
        assert counts.pop(tuple(sorted(itemset)), 0) == count
    for itemset, count in counts.items():
        assert count <= tracked.bounds[itemset[-1]]


def assert_homes_invariant(homes, baskets, recent, recent_start, max_length=None):
    """Baskets hold item ids. Counts are exact, and no untracked itemset passes either bound of its home."""
    row = {item: position for position, item in enumerate(homes.items.tolist())}
    counts = count_itemsets([[row[item] for item in basket] for basket in baskets], max_length)
    assert [counts.pop((position,), 0) for position in row.values()] == homes.counts.tolist()
    nodes = np.flatnonzero((homes.forest.count > 0) & (homes.forest.depth < (max_length or np.inf)))
    for itemset, count in zip(homes.itemsets(nodes).to_lists(), homes.forest.count[nodes].tolist(), strict=True):
        assert counts.pop(tuple(sorted(row[item] for item in itemset))) == count
    recent = [{row[item] for item in basket} for basket in recent]
    for itemset, count in counts.items():
        home = itemset[-1]
        assert count <= homes.bounds[home]
        if count > homes.bases[home] and (first := homes.marks[home] - recent_start) >= 0:
            assert count <= homes.bases[home] + sum(basket.issuperset(itemset) for basket in recent[first:])


def assert_stored_invariant(conn, name, baskets, segment=None):
    """The worker's private state of one segment fits its baskets, and remembers no others."""
    model = load_model(conn, name)
    names = Names(model)
    homes = HomePages(conn, model.id, {}).read_all(*np.empty((2, 0), np.int32))
    all_items = set(homes.items.tolist())
    homes = homes.select(homes.segments == names.segment_ids(conn, [segment])[0])
    id_of = dict(zip(names.of_items(conn, homes.items), homes.items.tolist(), strict=True))
    assert set(id_of) == {item for basket in baskets for item in basket}
    baskets = [frozenset(id_of[item] for item in basket) for basket in baskets]
    start, stop, is_all = model.state.remembered
    recent = BasketPages(conn, model.id, Held(model.state.remembered)).read(range(start // 256, -(-stop // 256)))
    assert all_items.issuperset(recent.items.tolist())
    recent = [frozenset(id_of.values()).intersection(basket) for basket in recent.to_lists()]
    assert Counter(filter(None, recent)) <= Counter(baskets)
    assert not is_all or Counter(filter(None, recent)) == Counter(basket for basket in baskets if len(basket) > 1)
    assert_homes_invariant(homes, baskets, recent, start, model.settings.max_length)
    assert (homes.bounds < model.settings.lines(len(baskets)).semi_frequent).all()


def fill(conn, baskets, table="lines"):
    """Add baskets, such as "abc" or ["tea", "milk"], to a table (basket, item), creating it if need be."""
    conn.execute(f"CREATE TABLE IF NOT EXISTS {table} (basket integer, item text)")
    (last,) = conn.execute(f"SELECT coalesce(max(basket), 0) FROM {table}").fetchone()
    with conn.cursor().copy(f"COPY {table} (basket, item) FROM STDIN") as copy:
        for key, basket in enumerate(baskets, last + 1):
            for item in basket:
                copy.write_row((key, item))


def table_baskets(conn, table="lines", basket="basket", item="item"):
    """A plain SQL regrouping of a line-item table."""
    query = (
        f"SELECT array_remove(array_agg({item}::text), NULL) FROM {table} WHERE {basket} IS NOT NULL GROUP BY {basket}"
    )
    return [items for (items,) in conn.execute(query)]


LINES = {"table": "lines", "basket": "basket", "item": "item"}
