"""The benchmarks' generator, loaders and rivals. A ratio means nothing unless these are right."""

import subprocess
from collections import Counter
from datetime import timedelta
from importlib.util import find_spec
from itertools import combinations
from pathlib import Path

import numpy as np
import pytest

from benchmarks import tables
from benchmarks.baskets import Baskets, read_fimi
from benchmarks.quest import DriftingQuest, Quest, generate
from benchmarks.rivals import MINERS, Job, best, command, plain, reading, same_result, with_mlxtend

SMALL = {"basket_size": 4, "pattern_size": 3, "items": 30, "patterns": 15}


def test_the_generator_is_seeded_and_has_the_asked_shape():
    baskets = generate(20_000)
    assert baskets.lists() == generate(20_000).lists() != generate(20_000, seed=1).lists()
    assert 9.5 < baskets.lengths.mean() < 10.5
    assert 900 < len(np.unique(baskets.items)) <= 1000
    assert all(basket and basket == sorted(set(basket)) for basket in baskets.lists())


def test_only_a_drifting_shop_gets_new_products():
    assert Quest(**SMALL).draw(2000).items.max() < 30
    shop = DriftingQuest(period=100, **SMALL)
    first, later = shop.draw(100), shop.draw(1950)
    assert first.items.max() < 30 <= later.items.max()
    assert later.size == 1950


def test_fimi_files_are_read(tmp_path):
    (tmp_path / "a.dat").write_text("3 1 1 \n2\n")
    assert read_fimi(tmp_path / "a.dat").lists() == [[1, 3], [2]]


def brute_force(baskets, least):
    subsets = (s for b in baskets for size in range(len(b)) for s in combinations(sorted(b), size + 1))
    counts = {itemset: count for itemset, count in Counter(subsets).items() if count >= least}
    rules = [
        (list(antecedent), sorted(set(itemset) - set(antecedent)), count)
        for itemset, count in counts.items()
        for antecedent in combinations(itemset, len(itemset) - 1)
        if antecedent and 2 * count >= counts[antecedent]
    ]
    return sorted((list(itemset), count) for itemset, count in counts.items()), sorted(rules)


def assert_every_rival_finds(conn, expected, **options):
    rivals = [(with_mlxtend, None), *((best, miner) for miner in MINERS if miner.startswith("rusket"))]
    if find_spec("fim"):  # PyFIM needs a C compiler to install, so only the `bench` extra has it.
        rivals += [(plain, None), *((best, miner) for miner in MINERS if miner.startswith("pyfim"))]
    for rival, miner in rivals:
        conn.execute("DROP SCHEMA IF EXISTS rival CASCADE")
        rival.remine(Job(miner=miner, **options))
        itemsets = conn.execute("SELECT items, count FROM rival.frequent_itemsets")
        rules = conn.execute("SELECT antecedent, consequent, count FROM rival.rules")
        assert (sorted(itemsets), sorted(rules)) == expected, (rival.__name__, miner)


@pytest.mark.parametrize(("keys", "items"), [("int", "int"), ("uuid", "text"), ("text", "int")])
@pytest.mark.parametrize("layout", ["lines", "arrays", "wide window", "narrow window"])
def test_rivals_equal_brute_force(dsn, conn, monkeypatch, layout, keys, items):
    monkeypatch.setattr(reading, "_PAGES_PER_SLICE", 3)
    baskets = Baskets.of([[*basket, 99] for basket in generate(500, **SMALL).lists()])
    counted = baskets
    options = {"basket": "basket", "item": "item"}
    if layout == "arrays":
        tables.load_arrays(conn, "t", baskets, keys=keys, items=items)
        conn.execute("UPDATE t SET items = array_append(items || items[1], NULL)")
        options = {"items": "items"}
    elif layout == "lines":
        tables.load_lines(conn, "t", baskets, keys=keys, items=items)
        conn.execute(f"INSERT INTO t SELECT * FROM t WHERE basket = {tables.key_sql(keys, '7')}")
    else:
        tables.load_orders(conn, "h", "t", baskets, keys=keys, items=items)
        seconds = 299 if layout == "wide window" else 39
        counted = baskets.part(400 - seconds, 401)
        now = str(tables.START + timedelta(seconds=400))
        options |= {
            "header": "h",
            "header_key": "id",
            "time": "placed_at",
            "window": f"{seconds}s",
            "now": now,
        }
    names = [[("sku-%07d" if items == "text" else "%d") % item for item in b] for b in counted.lists()]
    expected = brute_force(names, counted.size // 10)
    assert_every_rival_finds(conn, expected, dsn=dsn, table="t", min_support="10%", **options)


def test_rivals_keep_awkward_names_and_count_baskets_without_items(dsn, conn):
    names = ['a "b"', "c\\d,\t{}", "NULL"]
    conn.execute("CREATE TABLE t (shop int, n int, item text) PARTITION BY HASH (n)")
    for part in (0, 1):
        conn.execute(f"CREATE TABLE t{part} PARTITION OF t FOR VALUES WITH (MODULUS 2, REMAINDER {part})")
    conn.execute("INSERT INTO t SELECT 1, n, unnest(%s::text[]) FROM generate_series(1, 2) n", [names])
    conn.execute("INSERT INTO t VALUES (2, 1, 'rare'), (2, 2, NULL), (2, 3, NULL), (NULL, 1, 'rare')")
    options = {"dsn": dsn, "table": "t", "basket": "shop, n", "item": "item"}
    assert_every_rival_finds(conn, brute_force([names] * 2, 2), min_support="25%", **options)
    assert_every_rival_finds(conn, ([], []), min_support="50%", **options)


def test_a_rivals_process_is_compared_with_a_model(dsn, conn, darm):
    tables.load_lines(conn, "t", generate(500, **SMALL))
    options = {"table": "t", "basket": "basket", "item": "item", "min_support": "5%"}
    darm.create("m", **options)
    subprocess.run(command("best", Job(dsn, **options)), check=True, cwd=Path(__file__).parents[2])
    assert same_result(conn, "m")
    conn.execute("UPDATE rival.rule_ids SET count = count + 1")
    assert not same_result(conn, "m")
