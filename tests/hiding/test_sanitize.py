import random
import re
from collections import Counter

import pytest

import darm_pg
from darm_pg import DarmError, UsageError
from darm_pg.hiding import removals, sanitizing
from tests.support.oracle import LINES, count_itemsets, exact, expected, fill, table_baskets


def sanitized(darm, conn, baskets, hidden, margin="10%", **settings):
    fill(conn, baskets)
    darm.create("m", **LINES, **settings)
    darm.hide("m", "s", item=hidden)
    return darm.sanitize("m", "s", into="copy", margin=margin)


@pytest.mark.parametrize("seed", range(10))
def test_the_copy_and_its_report_agree_with_brute_force(darm, conn, seed):
    chance, items = random.Random(seed), "abcdefgh"
    source = [{i for k, i in enumerate(items) if chance.random() < 0.7 - k / 15} or {"z"} for _ in range(120)]
    settings = {"min_support": "10%", "max_length": [None, 2, 3][seed % 3], "max_consequent": chance.choice([1, 2])}
    margin, confidence = chance.choice(["0", "10%", "50%"]), 0.8 if seed % 2 else None
    named = [tuple(sorted(chance.sample(items, chance.randint(1, 3)))) for _ in range(3)]
    fill(conn, source)
    darm.create("m", **LINES, **settings)
    for itemset in named:
        darm.hide("m", "s", item=itemset)
    if confidence:
        darm.hide("m", "s", confidence=confidence)
        named += [tuple(sorted(a + c)) for a, c in expected(source, **settings, min_confidence=confidence)[2]]
    rows = conn.execute("SELECT ctid, xmin, * FROM lines").fetchall()
    report = darm.sanitize("m", "s", into="copy", margin=margin)
    assert conn.execute("SELECT ctid, xmin, * FROM lines").fetchall() == rows

    copy = table_baskets(conn, "copy")
    counts, original = count_itemsets(copy), count_itemsets(source)
    assert len(copy) == len(source) == report.baskets
    assert all(count <= original[itemset] for itemset, count in counts.items())
    assert all(counts[itemset] <= report.ceiling < 12 * (1 - exact(margin)) for itemset in named)
    assert not confidence or not expected(copy, **settings, min_confidence=confidence)[2]

    def is_innocent(itemset):
        return not any(set(secret) <= set(itemset) for secret in named)

    (before, _, rules_before), (after, _, rules_after) = expected(source, **settings), expected(copy, **settings)
    lost = {rule for rule in rules_before.keys() - rules_after.keys() if is_innocent(rule[0] + rule[1])}
    ghosts = rules_after.keys() - rules_before.keys()
    assert {(r.antecedent, r.consequent) for r in report.list_lost_rules()} == lost
    assert {(r.antecedent, r.consequent) for r in report.list_ghost_rules()} == ghosts
    assert (report.hiding_failures, report.lost_rules, report.ghost_rules) == (0, len(lost), len(ghosts))
    assert report.lost_itemsets == sum(map(is_innocent, before.keys() - after.keys()))
    assert report.sensitive_itemsets == len(before) - sum(map(is_innocent, before))
    assert report.removed_items == sum(map(len, source)) - sum(map(len, copy))
    assert report.share_changed == report.removed_items / sum(map(len, source))


def test_it_spares_innocent_itemsets(darm, conn):
    # ac and bd have nothing to spare, so only b can go from abc, and only a from abd.
    baskets = ["abc"] * 6 + ["abd"] * 6 + ["ac"] * 4 + ["bd"] * 4 + ["a", "b"] * 9
    report = sanitized(darm, conn, baskets, ["a", "b"], margin="50%", min_count=10)
    left = count_itemsets(table_baskets(conn, "copy"))["a", "b"]
    assert (report.ceiling, report.lost_itemsets) == (4, 0)
    assert report.removed_items == report.changed_baskets == 12 - left >= 8


def test_a_search_that_can_watch_only_a_sample_still_hides(darm, conn, monkeypatch):
    monkeypatch.setattr(removals, "INNOCENT_LINES", 300)
    report = sanitized(darm, conn, ["abcdef"] * 12, ["a", "b"], min_count=10)
    assert count_itemsets(table_baskets(conn, "copy"))["a", "b"] <= report.ceiling == 8


def test_one_removal_serves_several_secrets(darm, conn):
    fill(conn, ["abc"] * 12 + ["a"] * 10)
    darm.create("m", **LINES, min_count=10)
    darm.hide("m", "s", item=["a", "b"])
    darm.hide("m", "s", item=["a", "c"])
    assert darm.sanitize("m", "s", into="copy", margin=1).removed_items == 12


def test_the_margin_applies_to_what_is_nearly_frequent(darm, conn):
    report = sanitized(darm, conn, ["ab"] * 9 + ["c"] * 20, ["a", "b"], margin="30%", min_count=10)
    assert (report.sensitive_itemsets, report.ceiling) == (0, 6)
    assert 9 - report.removed_items == count_itemsets(table_baskets(conn, "copy"))["a", "b"] <= 6


def test_the_secrets_do_not_land_on_one_count(darm, conn):
    pairs = [(f"a{n}", f"b{n}") for n in range(20)]
    fill(conn, pairs * 120)
    darm.create("m", **LINES, min_count=100)
    for pair in pairs:
        darm.hide("m", "s", item=pair)
    draws = []
    for table in ("one", "two"):
        assert darm.sanitize("m", "s", into=table).ceiling == 89
        counts = count_itemsets(table_baskets(conn, table))
        draws.append([counts[pair] for pair in pairs])
        assert 44 <= min(draws[-1]) < max(draws[-1]) - 15 <= 89 - 15
        assert max(Counter(draws[-1]).values()) < 8
    assert draws[0] != draws[1]


def test_an_emptied_basket_still_counts(darm, conn):
    sanitized(darm, conn, ["a"] * 5 + ["b"] * 2 + [[None]], "a", margin="100%", min_count=2)
    assert Counter(item for (item,) in conn.execute("SELECT item FROM copy")) == {None: 6, "b": 2}
    assert darm.create("again", table="copy", basket="basket", item="item", min_count=2).run.baskets == 8


def test_neither_keys_nor_row_order_tell_the_source_s_order(darm, conn):
    sanitized(darm, conn, [["x", f"{n:03}"] for n in range(200)], "x", min_count=150)
    darm.sanitize("m", "s", into="second")
    orders = []
    for table in ("copy", "second"):
        rows = conn.execute(f"SELECT basket, item FROM {table} ORDER BY ctid").fetchall()
        assert rows == sorted(rows)
        assert {key for key, _ in rows} == set(range(1, 201))
        orders.append([item for _, item in rows if item != "x"])
    assert sorted(orders[0]) != orders[0] != orders[1]


def test_odd_names_survive(darm, conn):
    names = ["NULL", "", 'x"y', "{z}", "é", "\\N", "a\tb", "c\r\nd", "\\.", "%s"]
    fill(conn, [names] * 3)
    darm.create("m", **LINES, min_count=2, max_length=2)
    darm.hide("m", "s", item=["NULL"])
    darm.sanitize("m", "s", into='"100% {odd}"', margin=1)
    assert [sorted(basket) for basket in table_baskets(conn, '"100% {odd}"')] == [sorted(names[1:])] * 3
    darm.publish("m", "s", schema="shared")
    singles = conn.execute("SELECT items[1] FROM shared.frequent_itemsets WHERE size = 1")
    assert [name for (name,) in singles] == sorted(names[1:])


def test_the_copy_has_what_the_model_counts_now_in_the_item_s_type(darm, conn):
    conn.execute("CREATE TABLE carts (items smallint[], day date, paid boolean)")
    insert = "INSERT INTO carts SELECT %s::smallint[], %s::date, %s FROM generate_series(1, 3)"
    for row in (["{1,2,9}", "2026-01-30", True], ["{3}", "2025-01-01", True], ["{4}", "2026-01-30", False]):
        conn.execute(insert, row)
    source = {"table": "carts", "items": "items", "where": "paid", "window": "1 week", "time": "day", "exclude": 9}
    darm.create("m", **source, min_count=2, now="2026-01-31")
    darm.hide("m", "s", item=2)
    conn.execute(insert, ["{5}", "2026-01-31", True])
    darm.sanitize("m", "s", into="copy", now="2026-01-31", margin=1)
    assert Counter(item for (item,) in conn.execute("SELECT item FROM copy")) == {1: 3, 5: 3}


@pytest.mark.filterwarnings("ignore::darm_pg.hiding.secrets.HidingWarning")
def test_no_baskets(darm, conn):
    assert sanitized(darm, conn, [], "a", min_count=2).baskets == 0
    assert table_baskets(conn, "copy") == []


def test_a_copy_that_fails_its_check_is_not_kept(darm, conn, monkeypatch):
    monkeypatch.setattr(sanitizing, "thinned", lambda baskets, *_: baskets)
    with pytest.raises(DarmError, match="failed its own check"):
        sanitized(darm, conn, ["ab"] * 5, ["a", "b"], min_count=2)
    assert conn.execute("SELECT to_regclass('copy')").fetchone() == (None,)


def test_bad_requests_are_refused(darm, conn):
    sanitized(darm, conn, ["ab"] * 5, ["a", "b"], min_count=2)
    with pytest.raises(DarmError, match="already exists"):
        darm.sanitize("m", "s", into="lines")
    for table in ("darm.x", "pg_temp.x"):
        with pytest.raises(UsageError, match=r"is reserved.*--into"):
            darm.sanitize("m", "s", into=table)
    with pytest.raises(UsageError, match="has no policy"):
        darm.sanitize("m", "typo", into="other")
    with pytest.raises(UsageError, match="--margin"):
        darm.sanitize("m", "s", into="other", margin=10)


@pytest.mark.parametrize(
    ("constant", "size", "message"),
    [
        ("_BYTES_PER_LINE", 10**6, "all 200 line items in memory"),
        ("BYTES_PER_WATCHED_LINE", 10**6, "200 more for the occurrences"),
    ],
)
def test_past_the_memory_budget_it_names_one_that_fits(dsn, darm, conn, monkeypatch, constant, size, message):
    fill(conn, ["ab"] * 5)
    darm.create("m", **LINES, min_count=2)
    darm.hide("m", "s", item=["a", "b"])
    fill(conn, ["ab"] * 95)  # The model does not know of these yet.
    monkeypatch.setattr(sanitizing, constant, size)
    with darm_pg.connect(dsn, memory="256MB") as small, pytest.raises(DarmError, match=message) as refusal:
        small.sanitize("m", "s", into="copy")
    with darm_pg.connect(dsn, memory=re.search(r"--memory (\w+)", str(refusal.value))[1]) as enough:
        assert enough.sanitize("m", "s", into="copy", margin=1).removed_items == 100
