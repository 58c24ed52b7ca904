"""`suggest` against brute force, and its recommendation against `create`."""

import json
import random
import shlex
import uuid

import psycopg
import pytest
from click.testing import CliRunner
from psycopg.conninfo import make_conninfo

import darm_pg
from darm_pg.cli import cli
from darm_pg.mining.lengths import Longest
from darm_pg.reading import engine
from darm_pg.suggesting import ladder
from tests.support import oracle
from tests.support.oracle import LINES, fill


def shop(baskets=600, seed=0):
    """A few recipes of falling popularity, bought in part and with something else."""
    rng = random.Random(seed)
    recipes = [[f"{recipe}{part}" for part in "xyz"] for recipe in "abcdefgh"]
    return [
        [item for item in recipe if rng.random() < 0.8] + [f"other{rng.randrange(30)}"]
        for recipe in rng.choices(recipes, [1 / rank for rank in range(1, 9)], k=baskets)
    ]


def is_informative(n, x, y, z):
    return 10 * n * z >= 11 * x * y and n * (n * z - x * y) ** 2 >= 16 * x * y * (n - x) * (n - y)


def assert_counted_exactly(trial, baskets):
    catalogue = {item for basket in baskets for item in basket}
    thresholds = dict(trial.options)
    largest = thresholds.pop("max_basket_size", 10**6)
    baskets = [basket for basket in baskets if len(set(basket)) <= largest]
    frequent, _, rules = oracle.expected(baskets, **thresholds)
    informative = [
        left + right
        for left, right in rules
        if is_informative(len(baskets), frequent[left], frequent[right], frequent[tuple(sorted(left + right))])
    ]
    pairs = [itemset for itemset in frequent if len(itemset) == 2]
    assert (trial.itemsets, trial.rules) == (len(frequent), len(rules))
    assert trial.longest == max(map(len, frequent), default=0)
    assert trial.in_rules == len({item for left, right in rules for item in left + right}) / len(catalogue)
    assert trial.recommending == len({item for pair in pairs for item in pair}) / len(catalogue)
    assert trial.informative == len(informative)
    assert trial.in_informative == len({item for rule in informative for item in rule}) / len(catalogue)


def assert_create_delivers(darm, conn, suggestion):
    darm.create("m", **suggestion.options)
    assert len(oracle.itemsets(conn, "m")) == suggestion.recommended.itemsets
    assert len(oracle.rules(conn, "m")) == suggestion.recommended.rules


@pytest.mark.parametrize("options", [{}, {"min_confidence": "2/3"}, {"min_confidence": 0}, {"max_length": 2}])
def test_every_figure_is_exact_and_create_delivers_it(darm, conn, options):
    fill(conn, baskets := shop())
    suggestion = darm.suggest(**LINES, **options)
    assert (suggestion.baskets, suggestion.items, len(suggestion.trials)) == (600, 54, 6)
    for trial in suggestion.trials:
        assert_counted_exactly(trial, baskets)
    assert suggestion.recommended.coverage >= 0.9 * max(trial.coverage for trial in suggestion.trials)
    assert_create_delivers(darm, conn, suggestion)


def test_a_reader_can_ask_before_anything_is_installed(empty_dsn):
    role = f"reader_{uuid.uuid4().hex[:8]}"
    with psycopg.connect(empty_dsn, autocommit=True) as conn:
        fill(conn, shop())
        conn.execute(f"CREATE ROLE {role} LOGIN PASSWORD 'secret'; GRANT SELECT ON lines TO {role}")
        conn.execute(f"REVOKE TEMPORARY ON DATABASE {conn.info.dbname} FROM PUBLIC")
        try:
            catalog = "SELECT count(*), to_regnamespace('darm') FROM pg_class"
            before = conn.execute(catalog).fetchone()
            with darm_pg.connect(make_conninfo(empty_dsn, user=role, password="secret")) as client:
                assert client.suggest(**LINES).recommended.rules > 0
                assert client.suggest(**LINES, exclude="ax").items == 53
                conn.execute(f"GRANT TEMPORARY ON DATABASE {conn.info.dbname} TO PUBLIC")
                assert client.suggest(**LINES, where="basket <= 300").baskets == 300
            assert conn.execute(catalog).fetchone() == before
        finally:
            conn.execute(f"DROP OWNED BY {role}; DROP ROLE {role}")


def test_wholesale_invoices_are_left_out(darm, conn):
    baskets = shop()
    fill(conn, baskets := baskets + [sorted({item for basket in baskets for item in basket})] * 35)
    suggestion = darm.suggest(**LINES)
    (exploded,) = (trial for trial in suggestion.trials if trial.itemsets is None)
    assert (exploded.min_support, exploded.longest, exploded.longest_is_exact) == ("5%", 54, True)
    assert suggestion.recommended.max_basket_size == 10
    assert "leaves out 35 of the baskets" in suggestion.reason
    assert_counted_exactly(suggestion.recommended, baskets)
    assert_create_delivers(darm, conn, suggestion)


def test_pairs_are_recommended_where_every_support_explodes(darm, conn):
    fill(conn, [map(str, range(30)) for _ in range(12)] + [[None]] * 8)
    suggestion = darm.suggest(**LINES)
    assert (suggestion.trials[1].itemsets, suggestion.trials[1].longest) == (None, 30)
    assert (suggestion.recommended.max_length, suggestion.recommended.rules) == (2, 30 * 29)
    assert_create_delivers(darm, conn, suggestion)


def test_the_recommendation_respects_the_models_limit(darm, conn):
    fill(conn, shop())
    suggestion = darm.suggest(**LINES, max_itemsets=60)
    assert suggestion.recommended.itemsets <= 30
    assert_create_delivers(darm, conn, suggestion)


def test_the_confidence_is_lowered_only_if_it_was_not_given(darm, conn):
    fill(conn, [[a, b] for a in "abcd" for b in "wxyz"] * 20 + [[None]] * 640)
    assert darm.suggest(**LINES).options["min_confidence"] == "25%"
    strict = darm.suggest(**LINES, min_confidence="50%")
    assert strict.options is None
    assert "lower --min-confidence" in strict.reason


def test_rules_that_only_name_the_carrier_bag_are_not_recommended(darm, conn):
    rng = random.Random(0)
    fill(conn, chance := [["bag", *rng.sample("abcdefghijklmnopqrst", 3)] for _ in range(2000)])
    suggestion = darm.suggest(**LINES)
    assert max(trial.rules for trial in suggestion.trials) > 100
    assert suggestion.recommended is None
    assert "say nothing" in suggestion.reason

    # These rules have a confidence of a third, so at 50% there are still only the bag's.
    fill(conn, real := [["bag", a, b] for a in "ABC" for b in "XYZ"] * 15)
    chosen = darm.suggest(**LINES).recommended
    assert chosen.min_confidence == "25%"
    assert_counted_exactly(chosen, chance + real)


@pytest.mark.parametrize(
    ("baskets", "cause"),
    [
        (["ABE", "BD", "BC", "ABD", "AC"], "too little data"),
        (["AB"], "too little data"),
        (["A", "B"] * 50, "No basket holds two items"),
        ([[None]], "no data"),
        ([], "no data"),
    ],
)
def test_it_says_why_it_recommends_nothing(darm, conn, baskets, cause):
    fill(conn, baskets)
    suggestion = darm.suggest(**LINES)
    assert suggestion.recommended is suggestion.options is None
    assert cause in suggestion.reason


@pytest.mark.parametrize("option", [{"min_support": "1%"}, {"min_count": 3}, {"max_length": 1}, {"max_consequent": 2}])
def test_options_that_make_no_sense_are_refused(darm, option):
    with pytest.raises(darm_pg.UsageError, match=next(iter(option)).replace("_", "-")):
        darm.suggest(**LINES, **option)


def test_the_printed_command_creates_the_recommended_model(dsn, conn):
    fill(conn, shop())
    arguments = ["suggest", "--table", "lines", "--basket", "basket", "--item", "item", "--where", "item <> 'a b'"]

    def run(*words):
        result = CliRunner().invoke(cli, ["--dsn", dsn, *words], catch_exceptions=False)
        assert result.exit_code == 0, result.output
        return result.stdout

    (chosen,) = (row for row in map(json.loads, run(*arguments, "--format", "json").splitlines()) if row["recommended"])
    table = run(*arguments)
    assert table.count("<- recommended") == 1
    run(*shlex.split(table.splitlines()[-1])[1:])
    assert len(oracle.rules(conn, "MODEL")) == chosen["rules"]


def test_a_lower_bound_is_marked(dsn, conn, monkeypatch):
    rng = random.Random(0)
    fill(conn, [[str(item) for item in range(60) if rng.random() < 0.9] for _ in range(40)])
    search = ladder.longest_length
    monkeypatch.setattr(ladder, "longest_length", lambda *arguments, effort: search(*arguments, effort=20_000))
    result = CliRunner().invoke(cli, f"suggest --table lines --basket basket --item item --dsn '{dsn}'")
    (line,) = (line for line in result.stdout.splitlines() if "too many" in line)
    assert "at least" in line
    assert "Too many: over 500,000" in result.stdout


def test_a_lower_bound_is_no_shorter_than_the_rung_above(darm, conn, monkeypatch):
    fill(conn, ["abc"] * 100 + [map(str, range(30)) for _ in range(20)])
    monkeypatch.setattr(ladder, "longest_length", lambda *arguments, effort: Longest(1, exact=False))
    (exploded,) = (trial for trial in darm.suggest(**LINES).trials if trial.itemsets is None)
    assert (exploded.longest, exploded.longest_is_exact) == (3, False)


@pytest.mark.parametrize("guess", [1, 5, 10])
def test_a_wrong_guess_at_the_depth_changes_no_advice(darm, conn, monkeypatch, guess):
    fill(conn, shop())
    expected = darm.suggest(**LINES, max_itemsets=120)
    monkeypatch.setattr(ladder.Ladder, "_likely_depth", lambda self: guess)
    assert darm.suggest(**LINES, max_itemsets=120).recommended == expected.recommended is not None


def test_baskets_that_do_not_fit_in_memory_are_sampled_and_marked(darm, conn, monkeypatch):
    fill(conn, ["ab"] * 2000 + ["cd"] * 1000 + ["e"] * 1000)
    assert not any(trial.estimated for trial in darm.suggest(**LINES).trials)
    monkeypatch.setattr(engine, "working_bytes", lambda budget: 60_000)
    suggestion = darm.suggest(**LINES)
    assert suggestion.baskets == 4000
    assert all(trial.estimated for trial in suggestion.trials)
    assert "estimates from a random sample" in suggestion.reason
    chosen = suggestion.recommended
    assert (chosen.min_support, chosen.min_count, chosen.itemsets, chosen.rules) == ("20%", 800, 7, 4)
    assert 30 < suggestion.trials[-1].min_count < 50  # A count of 10 in about a quarter of the baskets.
