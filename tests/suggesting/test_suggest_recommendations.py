"""`suggest --goal recommendations`, and suggestions for segments."""

import json
import shlex

import psycopg
import pytest
from click.testing import CliRunner

import darm_pg
from darm_pg.cli import cli
from darm_pg.suggesting import for_recommendations
from tests.support import oracle
from tests.support.hit_counting import cases_from, hit_rate, recipes
from tests.support.oracle import LINES, fill
from tests.support.recommending import Recommender

BASKETS = recipes(900)


@pytest.fixture(autouse=True)
def few_cases(monkeypatch):
    monkeypatch.setattr(for_recommendations, "CASES", 150)


def assert_tested_exactly(trial, earlier, later):
    cases, recommenders = cases_from(later, 150, reuse=True), {}
    for segment, baskets in earlier.items():
        baskets = [basket for basket in baskets if len(basket) <= (trial.max_basket_size or 99)]
        line = oracle.exact(trial.min_support) * len(baskets) if trial.min_support else trial.min_count
        recommenders[segment] = Recommender(baskets, line)
    assert (trial.page_hit_rate, trial.cart_hit_rate) == tuple(
        hit_rate(recommenders, cases, k) for k in ("page", "cart")
    )


def test_hit_rates_are_those_of_the_function_and_nothing_need_be_installed(empty_dsn):
    with psycopg.connect(empty_dsn, autocommit=True) as conn, darm_pg.connect(empty_dsn) as darm:
        fill(conn, BASKETS)
        suggestion = darm.suggest(**LINES, goal="recommendations")
        assert conn.execute("SELECT to_regnamespace('darm')").fetchone() == (None,)
        assert [trial.min_count for trial in suggestion.trials][-3:] == [10, 5, 3]
        for trial in suggestion.trials:
            assert_tested_exactly(trial, {None: BASKETS[:810]}, {None: BASKETS[810:]})
        assert suggestion.recommended.hit_rate >= 0.99 * max(trial.hit_rate for trial in suggestion.trials)
        darm.create("m", **suggestion.options)
        assert len(oracle.itemsets(conn, "m")) == suggestion.recommended.itemsets


def test_outsize_baskets_are_left_out_where_their_pairs_do_not_fit(darm, conn):
    baskets = [[f"i{number}" for number in range(90)]] * 12 + [basket for basket in BASKETS if len(basket) < 8]
    fill(conn, baskets)
    chosen = darm.suggest(**LINES, goal="recommendations", max_itemsets=2000).recommended
    assert (chosen.max_basket_size, chosen.itemsets <= 1000) == (10, True)
    cut = len(baskets) - len(baskets) // 10
    assert_tested_exactly(chosen, {None: baskets[:cut]}, {None: baskets[cut:]})


@pytest.mark.parametrize("goal", ["rules", "recommendations"])
def test_segments_of_a_view(darm, conn, goal):
    fill(conn, BASKETS + [[None]] * 100)
    conn.execute(
        "CREATE VIEW sales AS SELECT *, basket % 5 = 0 AS online FROM lines WHERE basket <= 900 OR basket % 5 = 0"
    )
    suggestion = darm.suggest(**LINES | {"table": "sales"}, segment="online", goal=goal)
    chosen = suggestion.recommended
    darm.create("m", **suggestion.options)
    query = """SELECT (SELECT count(*) FROM darm.frequent_itemsets), count(*),
                      count(*) FILTER (WHERE lift >= 1.1 AND chi_squared >= 16) FROM darm.rules"""
    assert conn.execute(query).fetchone() == (chosen.itemsets, chosen.rules, chosen.informative)
    if goal == "recommendations":

        def by_segment(keys):
            return {str(on).lower(): [BASKETS[key - 1] for key in keys if (key % 5 == 0) == on] for on in (True, False)}

        assert_tested_exactly(chosen, by_segment(range(1, 829)), by_segment(range(829, 901)))


@pytest.mark.parametrize("baskets", [["ab", "ab", "c"], ["a", "b"] * 50, ["ab"] * 9 + ["a"]])
def test_with_too_little_data_it_recommends_nothing(darm, conn, baskets):
    fill(conn, baskets)
    suggestion = darm.suggest(**LINES, goal="recommendations")
    assert suggestion.recommended is suggestion.options is None
    assert "too little data" in suggestion.reason


def test_an_unknown_goal_is_refused(darm):
    with pytest.raises(darm_pg.UsageError, match="rules or recommendations"):
        darm.suggest(**LINES, goal="profit")


def test_the_printed_command_creates_the_recommended_model(dsn, conn):
    def run(words):
        return CliRunner().invoke(cli, ["--dsn", dsn, *shlex.split(words)], catch_exceptions=False).stdout

    fill(conn, BASKETS)
    command = "suggest --table lines --basket basket --item item --goal recommendations"
    (chosen,) = (row for row in map(json.loads, run(f"{command} --format json").splitlines()) if row["recommended"])
    table = run(command)
    (marked,) = (line for line in table.splitlines() if "<- recommended" in line)
    assert f"{chosen['cart_hit_rate']:.1%}" in marked
    run(table.splitlines()[-1].strip().removeprefix("darm-pg"))
    assert len(oracle.itemsets(conn, "MODEL")) == chosen["itemsets"]
