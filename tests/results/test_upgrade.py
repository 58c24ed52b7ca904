"""What 0.1.0 stored gives the same answers in pages."""

from fractions import Fraction

from darm_pg.models.model import load_model
from darm_pg.results.history import judge_again
from tests.support.accounts import accounts

KINDS = ("frequent", "semi_frequent", "closed", "maximal")
VIEWS = (*(f"{kind}_itemsets" for kind in KINDS), "items", "rules", "rule_changes", "policy_matches")


def contents(conn, view):
    cursor = conn.execute(f"TABLE darm.{view}")
    return [(column.name, column.type_code) for column in cursor.description], cursor.fetchall()


def test_every_view_gives_what_it_gave_with_columns_only_appended(released):
    conn, darm = released
    before = {view: contents(conn, view) for view in VIEWS}
    darm.install()
    for view, (columns, rows) in before.items():
        new_columns, new_rows = contents(conn, view)
        assert new_columns[: len(columns)] == columns
        assert sorted(repr(row[: len(columns)]) for row in new_rows) == sorted(map(repr, rows)), view
    assert before["rule_changes"][1]


def test_the_history_is_judged_again_after_an_upgrade(released):
    conn, darm = released
    query = (
        "SELECT model, change, runs_ago, antecedent, consequent, count FROM darm.rule_changes ORDER BY 1, 2, 3, 4, 5"
    )
    conn.execute("UPDATE darm.model SET confidence_numerator = 4, confidence_denominator = 5")
    expected = conn.execute(query).fetchall()
    darm.install()
    for (model,) in conn.execute("SELECT model FROM darm.models").fetchall():
        # `alter` would also take in the dump's pending changes.
        with conn.transaction():
            judge_again(conn, load_model(conn, model), Fraction(4, 5))
    assert conn.execute(query).fetchall() == expected


def test_a_grant_on_a_view_alone_still_suffices(released, empty_dsn):
    conn, darm = released
    with accounts(empty_dsn) as account:
        reader = account("reader")
        conn.execute(f"GRANT SELECT ON my_rules TO {reader.quoted}")
        conn.execute(f"GRANT USAGE ON SCHEMA darm TO {reader.quoted}; GRANT SELECT ON darm.rules TO {reader.quoted}")
        queries = (
            "SELECT count(*) FROM my_rules",
            "SELECT antecedent, consequent, lift, phi FROM darm.rules ORDER BY 1, 2, 3",
        )
        before = [reader.execute(query) for query in queries]
        darm.install()
        assert [reader.execute(query) for query in queries] == before


def test_a_role_that_was_granted_by_hand_reads_what_it_read(released, empty_dsn):
    conn, darm = released
    views = [*VIEWS[:-1], "status"]
    with accounts(empty_dsn) as account:
        friend = account("friend")
        conn.execute(
            f"""GRANT USAGE ON SCHEMA darm TO {friend.quoted};
                GRANT EXECUTE ON ALL FUNCTIONS IN SCHEMA darm TO {friend.quoted};
                GRANT SELECT ON {", ".join(f"darm.{view}" for view in views)} TO {friend.quoted}"""
        )
        before = [len(friend.execute(f"TABLE darm.{view}")) for view in views]
        darm.install()
        assert [len(friend.execute(f"TABLE darm.{view}")) for view in views] == before
