"""verify as a second opinion: it finds what a run's own queries, or the views, get wrong."""

import pytest

from tests.support.oracle import LINES, expected, fill

BASKETS = ["abc", "abc", "ab", "ac", "bcd", "d", "bd"]


@pytest.mark.parametrize("widest", [1, 2, "all"])
def test_it_counts_what_brute_force_does_and_looks_past_pending_changes(darm, conn, widest):
    thresholds = {"min_count": 2, "decrement": "50%", "max_consequent": widest, "min_confidence": "1/3"}
    fill(conn, [*BASKETS, "abcd", "abcd", [None]])
    darm.create("m", **LINES, **thresholds)
    frequent, semi_frequent, rules = expected([*BASKETS, "abcd", "abcd", ""], **thresholds)
    for _ in range(2):
        result = darm.verify("m")
        assert (result.problems, result.baskets) == ([], 10)
        assert (result.itemsets, result.rules) == (len(frequent) + len(semi_frequent), len(rules))
        conn.execute("DELETE FROM lines WHERE item = 'a'; INSERT INTO lines VALUES (2, 'z'), (3, 'b')")


@pytest.mark.parametrize("table", ["lines", "sales"])
def test_it_finds_a_run_that_reads_the_wrong_rows(darm, conn, table):
    fill(conn, BASKETS)
    conn.execute("CREATE VIEW sales AS SELECT * FROM lines")
    darm.create("m", **LINES | {"table": table}, where="item <> 'omitted'", min_count=2)
    conn.execute("UPDATE darm.model SET source = replace(source::text, 'omitted', 'd')::jsonb")
    darm.rebuild("m")
    problems = darm.verify("m").problems
    assert "The model has 6 baskets, but a recount finds 7." in problems
    assert "['b', 'd']: the view has no row, a recount 2." in problems


@pytest.mark.parametrize(
    ("rows", "problem"),
    [
        ("array_replace(antecedent, 'd', 'a'), consequent FROM real_rules", "['d'] ⇒ ['b']: the view has no row"),
        ("array_replace(antecedent, 'd', 'z'), consequent FROM real_rules", "Items that a recount does not find"),
        ("antecedent, consequent FROM real_rules, generate_series(1, 2)", "darm.rules differs from a recount"),
    ],
)
def test_it_compares_every_rule_and_not_their_totals(darm, conn, rows, problem):
    fill(conn, BASKETS)
    darm.create("m", **LINES, min_count=2)
    conn.execute(
        f"""ALTER VIEW darm.rules RENAME TO real_rules; SET search_path = darm;
            CREATE VIEW darm.rules (model, segment, count, antecedent_count, consequent_count, antecedent, consequent)
            AS SELECT model, segment, count, antecedent_count, consequent_count, {rows}"""
    )
    assert any(problem in one for one in darm.verify("m").problems)
