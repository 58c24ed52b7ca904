"""The writer by itself: given only what changed, the views equal a recount, in every segment and version."""

import random
from collections import Counter
from decimal import Decimal
from fractions import Fraction
from itertools import combinations

import numpy as np
import pytest

from darm_pg import results
from darm_pg.mining.baskets import Baskets
from darm_pg.models.model import load_model
from darm_pg.results import stored
from darm_pg.results.difference import Difference, Entered, ItemCounts, Recounted, SegmentCounts
from darm_pg.results.names import Names
from darm_pg.results.writing import write
from tests.support.analyst import create


def columns(rows, width):
    return np.array(rows, np.int32).reshape(-1, width).T


class Shop:
    """Baskets by segment, recounted in Python. It hands the writer nothing but the counts that differ."""

    def __init__(self, darm, conn, **settings):
        create(darm, conn, ["a"], **settings)
        self.conn, self.model = conn, load_model(conn, "m")
        results.clear(conn, self.model.id)
        self.names, self.baskets, self.counts, self.published, self.ids = Names(self.model), {}, Counter(), {}, {}
        self.versions = []

    def judge_by(self, confidence):
        self.model = self.model._replace(settings=self.model.settings.updated({"min_confidence": confidence}))

    def publish(self):
        counts = Counter(
            (segment, itemset)
            for segment, baskets in self.baskets.items()
            for basket in baskets
            for size in range(len(basket) + 1)
            for itemset in combinations(sorted(basket), size)
        )
        lines = {segment: self.model.settings.lines(len(baskets)) for segment, baskets in self.baskets.items()}
        published = {key: n for key, n in counts.items() if key[1] and n >= lines[key[0]].semi_frequent}
        differing = [
            key
            for key in sorted({*counts, *self.counts})
            if counts[key] != self.counts[key] or (key in published) != (key in self.published)
        ]
        with self.conn.transaction():
            self._write(differing, counts, published)
        if differing:
            self.versions.append({key: n for key, n in published.items() if n >= lines[key[0]].frequent})
        self.counts, self.published = counts, published

    def _write(self, differing, counts, published):
        def segment_id(key):
            return self.names.segment_ids(self.conn, [key[0]])[0]

        def item_ids(key):
            return self.names.item_ids(self.conn, np.full(len(key[1]), segment_id(key)), key[1]).tolist()

        segments, items = ([key for key in differing if len(key[1]) == size] for size in (0, 1))
        changed = [key for key in differing if len(key[1]) > 1 and key in self.published]
        entered = [key for key in differing if len(key[1]) > 1 and key in published and key not in self.published]
        difference = Difference(
            SegmentCounts(*columns([(segment_id(key), counts[key]) for key in segments], 2)),
            ItemCounts(
                *columns([(*item_ids(key), segment_id(key), counts[key]) for key in items], 3),
                [(counts[key] - self.counts[key]) * Decimal("0.10") for key in items],
            ),
            Recounted(
                *columns([(segment_id(k), self.ids[frozenset(item_ids(k))], published.get(k, 0)) for k in changed], 3)
            ),
            Entered(
                np.array([segment_id(key) for key in entered], np.int32),
                Baskets.from_lists(map(item_ids, entered)),
                np.array([counts[key] for key in entered], np.int32),
            ),
            lambda wanted: np.array([self.ids[frozenset(items)] for items in wanted.to_lists()], np.int32),
        )
        ids = write(self.conn, self.model, self.names, difference)
        self.ids.update(zip(map(frozenset, difference.entered.itemsets.to_lists()), ids.tolist(), strict=True))

    def rules(self, frequent):
        settings = self.model.settings
        return {
            (segment, left, right): (z, frequent[segment, left], frequent[segment, right])
            for (segment, itemset), z in frequent.items()
            for width in range(1, min(len(itemset), settings.max_consequent + 1))
            for right in combinations(itemset, width)
            if Fraction(z, frequent[segment, left := tuple(i for i in itemset if i not in right)])
            >= settings.min_confidence
        }

    def read_rules(self, source, *parameters):
        query = f"SELECT segment, antecedent, consequent, count, antecedent_count, consequent_count FROM {source}"
        rows = self.conn.execute(query, parameters).fetchall()
        return sorted(((segment, tuple(left), tuple(right)), tuple(counts)) for segment, left, right, *counts in rows)


def basket(rng, step):
    """Tastes drift, so that itemsets keep entering and leaving."""
    return {f"i{step // 6 + int(rng.expovariate(0.22))}" for _ in range(rng.randint(1, 5))}


@pytest.mark.parametrize(
    "settings",
    [{"min_count": 2}, {"min_support": "1.5%", "decrement": "40%", "max_consequent": 2}],
    ids=["count", "share"],
)
def test_the_views_follow_differences(darm, conn, settings, monkeypatch):
    rng, shop, erased_at = random.Random(5), Shop(darm, conn, min_confidence="40%", **settings), {}
    shop.baskets = {"east": [basket(rng, 0) for _ in range(300)], "west": [basket(rng, 0) for _ in range(70)]}
    for step in range(45):
        for baskets in shop.baskets.values():
            del baskets[: rng.choice([0, 1, 1, 25])]
            baskets.extend(basket(rng, step) for _ in range(rng.choice([0, 1, 1, 25])))
        if step % 15 == 7:
            shop.baskets["west"] = []
            shop.baskets[f"pop-up {step}"] = [{"i1", "i2"}, {"i1", "i2", "i3"}]
        if step % 9 == 8:
            shop.judge_by(rng.choice(["0%", "25%", "50%", "100%"]))
        if step % 7 == 3:
            shop.names = Names(shop.model)  # As in a new process.
        # At no cost, even a small model is searched through its index.
        monkeypatch.setattr("darm_pg.results.itemsets._COST_OF_SEARCH", rng.choice([0, 30]))
        monkeypatch.setattr("darm_pg.results.history._WORTH_COMPRESSING", rng.choice([1, 50_000]))
        old_counts = shop.counts
        shop.publish()
        erased_at |= {(s, *items): len(shop.versions) for s, items in old_counts if not shop.counts[s, items]}

        query = """SELECT segment, items, count FROM darm.frequent_itemsets
                   UNION ALL SELECT segment, items, count FROM darm.semi_frequent_itemsets"""
        assert sorted(((s, tuple(items)), n) for s, items, n in conn.execute(query)) == sorted(shop.published.items())
        rules = sorted(shop.rules(shop.versions[-1]).items())
        assert shop.read_rules("darm.rules") == rules
        item = f"i{rng.randint(0, 15)}"
        holding = [rule for rule in rules if item in rule[0][1] + rule[0][2]]
        assert shop.read_rules("darm.rules_with('m', %s::text)", item) == holding
        sizes = conn.execute("SELECT name, baskets, items, frequent, frequent + semi_frequent FROM darm.segment")
        assert sorted(sizes) == [
            (name, len(baskets), len(set().union(*baskets)), *(sum(key[0] == name for key in keys) for keys in tallied))
            for name, baskets in sorted(shop.baskets.items())
            if baskets and (tallied := (shop.versions[-1], shop.published))
        ]
        items = stored.everything(conn, shop.model).items
        assert sorted(zip(items.name, items.count, items.value, strict=True)) == sorted(
            (*key[1], n, n * Decimal("0.10")) for key, n in shop.counts.items() if len(key[1]) == 1
        )
        if step % 4 == 0:
            assert_history(shop, erased_at)


def assert_history(shop, erased_at):
    judged = [shop.rules(version) for version in shop.versions[-11:]]
    for runs_ago in range(11):
        for change, has, lacks in (("appeared", -1, -2), ("vanished", -2, -1)):
            expected = [
                (rule, counts)
                for rule, counts in (judged[has - runs_ago].items() if runs_ago < len(judged) - 1 else ())
                if rule not in judged[lacks - runs_ago]
                and all(erased_at.get((rule[0], i), 0) < len(shop.versions) - runs_ago for i in rule[1] + rule[2])
            ]
            source = "darm.rule_changes WHERE (change, runs_ago) = (%s, %s)"
            assert shop.read_rules(source, change, runs_ago) == sorted(expected)


def test_ids_are_used_again_once_the_history_has_forgotten_them(darm, conn):
    shop, sizes = Shop(darm, conn, min_count=1), []
    for step in range(40):
        shop.baskets = {"all": [{f"{step}-{b}-{i}" for i in range(3)} for b in range(20)]}
        shop.publish()
        sizes.append(conn.execute("SELECT pages, (SELECT count(*) FROM darm.item_page) FROM darm.segment").fetchone())
    assert sizes[-1] == sizes[20]
    assert shop.read_rules("darm.rules") == sorted(shop.rules(shop.versions[-1]).items())
