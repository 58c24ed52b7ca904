"""`evaluate` against brute force."""

import json
from datetime import timedelta

import psycopg
import pytest
from click.testing import CliRunner

import darm_pg
from darm_pg.cli import cli
from tests.support.accounts import accounts
from tests.support.hit_counting import cases_from, hit_rate, recipes
from tests.support.oracle import LINES, fill
from tests.support.recommending import Recommender

BASKETS = recipes(500)


def assert_scored_exactly(evaluation, earlier, later, line, k=10, count=2000):
    """`earlier` and `later` hold baskets by segment, and `line` gives the frequent line for so many baskets."""
    cases = cases_from(later, count)
    ours = {segment: Recommender(earlier.get(segment, []), line(len(earlier.get(segment, [])))) for segment in later}
    best_sellers = {segment: Recommender(earlier.get(segment, []), 10**9) for segment in later}
    catalogue = {(segment, item) for segment in earlier for basket in earlier[segment] for item in basket}
    assert (evaluation.earlier_baskets, evaluation.later_baskets) == tuple(
        sum(map(len, part.values())) for part in (earlier, later)
    )
    assert [(score.kind, score.recommender) for score in evaluation.scores] == [
        (kind, recommender) for kind in ("page", "cart") for recommender in ("model", "best-sellers")
    ]
    for score in evaluation.scores:
        own = ours if score.recommender == "model" else best_sellers
        rows = [(case.segment, row) for case in cases for row in own[case.segment].rows(case.cart(score.kind), k)]
        assert (score.cases, score.hit_rate) == (len(cases), hit_rate(own, cases, score.kind, k))
        assert score.filled == sum(not row[5] for _, row in rows) / len(rows)
        assert score.catalogue == len({(segment, row[1]) for segment, row in rows}) / len(catalogue)
        if own is ours:
            assert score.gain == pytest.approx(score.hit_rate - hit_rate(best_sellers, cases, score.kind, k))


def test_it_scores_the_later_baskets_with_the_models_settings(darm, conn):
    fill(conn, BASKETS)
    darm.create("m", **LINES, min_support="1%", max_basket_size=8, exclude="i3")
    baskets = [[item for item in basket if item != "i3"] for basket in BASKETS]
    for options, cut in (({}, 450), ({"holdout": "1/3", "k": 3}, 334), ({"holdout": 0.5, "k": 25}, 250)):
        evaluation = darm.evaluate("m", **options, cases=100)
        earlier = [basket for basket in baskets[:cut] if len(basket) <= 8]
        assert_scored_exactly(
            evaluation, {None: earlier}, {None: baskets[cut:]}, lambda n: n / 100, options.get("k", 10), 100
        )
        assert evaluation.boundary == f"with basket >= {cut + 1}"


def test_a_case_hides_an_item_of_its_own_basket():
    baskets = [[f"{basket}.{item}" for item in range(basket)] for basket in range(30)]
    cases = cases_from({None: baskets}, 100)
    assert sorted(int(case.hidden.partition(".")[0]) for case in cases) == list(range(2, 30))
    for case in cases:
        basket = baskets[int(case.hidden.partition(".")[0])]
        assert {*case.cart("page")} <= {*case.cart("cart")} <= {*basket} - {case.hidden}
        assert (len(case.cart("page")), len({*case.cart("cart")})) == (1, min(10, len(basket) - 1))


def test_the_margins_are_the_usual_ones_for_many_cases(darm, conn):
    fill(conn, recipes(2000))
    darm.create("m", **LINES, min_count=3, max_length=2)
    for score in darm.evaluate("m", holdout="50%").scores:
        assert score.margin == pytest.approx(1.96 * (score.hit_rate * (1 - score.hit_rate) / score.cases) ** 0.5, 0.01)
        assert score.gain is None or 0.01 < score.gain_margin < 2 * score.margin < score.gain


def test_segments_of_a_view_by_time(darm, conn):
    """The keys run against the clock, and one store opens only after the boundary."""
    fill(conn, BASKETS[::-1])
    conn.execute(
        """CREATE TABLE orders AS
           SELECT 500 - n AS id, timestamptz '2026-01-01 00:00Z' + n * interval '1 hour' AS at,
                  CASE WHEN n >= 495 THEN 'new' WHEN n % 4 = 0 THEN 'small' ELSE 'large' END AS store
           FROM generate_series(0, 499) n;
           CREATE VIEW sales AS SELECT basket, item, at, store FROM lines JOIN orders ON id = basket"""
    )
    source = {"table": "sales", "basket": "basket", "item": "item", "segment": "store", "time": "at"}
    darm.create("m", **source, window="400 hours", now="2026-01-21 19:00Z", min_support="2%", max_length=2)

    def stores(start, end, only=None):
        found = {}
        for n in range(start, end):
            found.setdefault("new" if n >= 495 else "large" if n % 4 else "small", []).append(BASKETS[n])
        return {None: found[only]} if only else found

    for holdout, cut in (("10%", 460), ("2 days", 451), (timedelta(hours=99), 400)):
        evaluation = darm.evaluate("m", holdout=holdout)
        assert_scored_exactly(evaluation, stores(99, cut), stores(cut, 500), lambda n: n / 50)
    evaluation = darm.evaluate("m", holdout="2 days", segment="small")
    assert_scored_exactly(evaluation, stores(99, 451, "small"), stores(451, 500, "small"), lambda n: n / 50)
    for options, cause in (({"holdout": "soon"}, "--holdout is 'soon'"), ({"segment": "none"}, "no segment 'none'")):
        with pytest.raises(darm_pg.DarmError, match=cause):
            darm.evaluate("m", **options)


def test_rows_of_arrays_are_taken_in_the_tables_order(darm, conn):
    conn.execute("CREATE TABLE carts (items text[])")
    conn.cursor().executemany("INSERT INTO carts VALUES (%s)", [[basket] for basket in BASKETS])
    darm.create("m", table="carts", items="items", min_count=3, max_length=2)
    assert_scored_exactly(darm.evaluate("m"), {None: BASKETS[:450]}, {None: BASKETS[450:]}, lambda n: 3)


def test_a_worker_may_evaluate_during_a_run_and_nothing_changes(darm, conn, dsn):
    def stored():
        tables = conn.execute(
            "SELECT oid::regclass::text FROM pg_class WHERE relnamespace = 'darm'::regnamespace "
            "AND relkind IN ('r', 'S')"
        )
        return {table: sorted(map(str, conn.execute(f"TABLE {table}"))) for (table,) in tables.fetchall()}

    fill(conn, BASKETS[:400])
    darm.create("m", **LINES, min_count=3, max_length=2)
    fill(conn, BASKETS[400:])
    with accounts(dsn) as account, psycopg.connect(dsn) as running:
        worker = account("worker")
        darm.grant(worker.name, "analyst")
        with darm_pg.connect(worker.dsn) as client, pytest.raises(darm_pg.DarmError, match="--as worker"):
            client.evaluate("m")
        darm.grant(worker.name, "worker")
        before = stored()
        running.execute("DELETE FROM darm.partner_list; DELETE FROM darm.best_seller_list")
        with darm_pg.connect(worker.dsn) as client:
            assert_scored_exactly(client.evaluate("m"), {None: BASKETS[:450]}, {None: BASKETS[450:]}, lambda n: 3)
        running.rollback()
        assert stored() == before


@pytest.mark.parametrize(
    ("baskets", "options", "cause"),
    [
        (["ab"] * 20, {"holdout": 10}, "write 10%"),
        (["ab"] * 20, {"holdout": "100%"}, "below 1"),
        (["ab"] * 20, {"holdout": "7 days"}, "--window and --time"),
        (["ab"] * 20, {"k": 0}, "-k is 0"),
        (["ab"] * 20, {"cases": 0}, "--cases is 0"),
        (["ab"] * 20, {"segment": "north"}, "has no segments"),
        (["ab"] * 9 + ["a"], {}, "nothing to test on"),
        (["ab"], {}, "nothing to learn from"),
        ([], {}, "no baskets"),
    ],
)
def test_it_says_why_it_cannot(darm, conn, baskets, options, cause):
    fill(conn, baskets)
    darm.create("m", **LINES, min_count=1)
    with pytest.raises(darm_pg.DarmError, match=cause):
        darm.evaluate("m", **options)


def test_the_command_prints_what_python_returns(darm, conn, dsn):
    fill(conn, BASKETS)
    darm.create("m", **LINES, min_count=3, max_length=2)
    scores = darm.evaluate("m", holdout="20%", k=5).scores
    words = ["evaluate", "m", "--holdout", "20%", "-k", "5", "--dsn", dsn]
    printed = CliRunner().invoke(cli, [*words, "--format", "json"]).stdout
    assert list(map(json.loads, printed.splitlines())) == list(map(vars, scores))
    table = CliRunner().invoke(cli, words).stdout
    assert "Learned from 400 baskets" in table
    assert all(f"{score.hit_rate:.1%} ± {score.margin:.1%}" in table for score in scores)
