"""No linear program over the released counts proves a secret frequent."""

import random

import pytest

from tests.support.inference import least_possible
from tests.support.oracle import LINES, count_itemsets, fill


def census(seed, columns, people=300):
    """Baskets of column=value, in which the columns go together, as in a survey."""
    chance = random.Random(seed)
    kinds = [[chance.choice("xxyz"[: 3 + column % 2]) for column in range(columns)] for _ in range(4)]
    rows = ([v if chance.random() < 0.5 else chance.choice("xy") for v in chance.choice(kinds)] for _ in range(people))
    return [[f"{column}{value}" for column, value in enumerate(row)] for row in rows]


def wide_census():
    chance = random.Random(0)
    return [basket + [f"{c}{chance.choice('xyz')}" for c in (4, 5, 6)] for basket in census(10, 4)]


def commonest_pairs(baskets, count):
    return [itemset for itemset, _ in count_itemsets(baskets, 2).most_common() if len(itemset) == 2][:count]


def release(conn, schema):
    counts = {
        tuple(items): count for items, count in conn.execute(f"SELECT items, count FROM {schema}.frequent_itemsets")
    }
    return counts | {(): conn.execute(f"SELECT baskets FROM {schema}.release").fetchone()[0]}


def test_four_items_that_defeat_every_simple_rule(darm, conn):
    fill(conn, ["abc"] * 6 + ["ab"] * 10 + ["ac"] * 8 + ["bd"] * 9 + ["cd"] * 7 + ["d"] * 10)
    darm.create("m", **LINES, min_count=5)
    darm.hide("m", "s", item=["a", "b"])
    darm.hide("m", "s", item=["c", "d"])
    darm.publish("m", "s", schema="shared")
    assert least_possible(release(conn, "shared"), "cd", "abcd") < 5


@pytest.mark.parametrize(("seed", "max_length"), [(3, None), (5, 3), (10, 2)])
@pytest.mark.parametrize("way", ["publish", "restrict"])
def test_no_program_over_all_the_items_proves_a_secret(darm, conn, way, seed, max_length):
    baskets = census(seed, 4)
    items = {item for basket in baskets for item in basket}
    assert len(items) <= 10
    fill(conn, baskets)
    darm.create("m", **LINES, min_count=20, max_length=max_length)
    for number, secret in enumerate(commonest_pairs(baskets, 4)):
        name = f"s{number}"
        if way == "restrict":
            darm.publish("m", name, schema=name, hide_nothing=True)
        darm.hide("m", name, item=secret)
        report = darm.publish("m", name, schema=name) if way == "publish" else None
        proved = least_possible(release(conn, name), secret, items)
        assert proved < 20
        assert not report or [bound.lower_bound for bound in report.list_bounds()] == [proved]


def test_no_choice_of_ten_items_proves_a_secret(darm, conn):
    baskets, chance = wide_census(), random.Random(0)
    fill(conn, baskets)
    darm.create("m", **LINES, min_count=30)
    for number, secret in enumerate(commonest_pairs(baskets, 3)):
        darm.hide("m", str(number), item=secret)
        darm.publish("m", str(number), schema=f"s{number}")
        counts = release(conn, f"s{number}")
        others = sorted({item for itemset in counts for item in itemset}.difference(secret))
        commonest = sorted(others, key=lambda item: -counts[item,])
        for chosen in (others[:8], commonest[:8], chance.sample(others, 8), chance.sample(commonest[:10], 8)):
            assert least_possible(counts, secret, [*secret, *chosen]) < 30


def test_the_solver_s_word_is_not_taken(darm, conn, monkeypatch):
    import highspy

    class Careless(highspy.Highs):
        """Lets every constraint slip."""

        def passModel(self, *model):
            return super().passModel(*model[:10], model[10] + 25, *model[11:])

    monkeypatch.setattr(highspy, "Highs", Careless)
    baskets = census(10, 4)
    fill(conn, baskets)
    darm.create("m", **LINES, min_count=20)
    for number, secret in enumerate(commonest_pairs(baskets, 4)):
        darm.hide("m", str(number), item=secret)
        darm.publish("m", str(number), schema=f"s{number}")
        assert least_possible(release(conn, f"s{number}"), secret, {item for b in baskets for item in b}) < 20


def test_the_same_counts_give_the_same_release(darm, conn):
    baskets = wide_census()
    fill(conn, baskets)
    darm.create("m", **LINES, min_count=30)
    darm.hide("m", "s", item=commonest_pairs(baskets, 1)[0])
    planned = list(darm.publish("m", "s", dry_run=True).list_withheld())
    assert list(darm.publish("m", "s", schema="shared").list_withheld()) == planned
    first = release(conn, "shared")
    darm.publish("m", "s")
    assert release(conn, "shared") == first
