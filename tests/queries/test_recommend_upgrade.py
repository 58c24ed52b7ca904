"""What users built on the darm.recommend of 0.1.0 keeps working."""

import psycopg
import pytest

from tests.support.accounts import accounts
from tests.support.oracle import exact
from tests.support.recommending import Recommender


def assert_as_defined(conn, name, baskets, thresholds):
    line = max(exact(thresholds.get("min_support", 0)) * len(baskets), thresholds.get("min_count", 0))
    expected = Recommender(baskets, line)
    for cart in [[], *([item] for item in expected.best_sellers), *baskets]:
        assert conn.execute("SELECT * FROM darm.recommend(%s, %s::text[])", [name, cart]).fetchall() == expected.rows(
            cart
        )


def test_models_recommend_before_their_next_run_and_after_it(released):
    conn, darm = released
    models = conn.execute("TABLE expected_models").fetchall()
    counts = {
        (model, *items): count
        for model, items, count in conn.execute("SELECT model, items, count FROM darm.frequent_itemsets WHERE size = 2")
    }
    darm.install()
    assert not conn.execute("SELECT FROM pg_proc WHERE proname = 'recommend_without_score'").rowcount
    query = """SELECT model, x.item, r.item, r.count
               FROM darm.items x, darm.recommend(model, ARRAY[x.item], NULL, fill => false) r WHERE x.item < r.item"""
    assert {tuple(key): count for *key, count in conn.execute(query)} == counts != {}

    darm.run()
    for name, baskets, thresholds in models:
        assert_as_defined(conn, name, [items for (items,) in conn.execute(baskets)], thresholds)


def test_views_functions_and_grants_are_kept(released, empty_dsn):
    conn, darm = released
    (model, item), *_ = conn.execute("SELECT model, items[1] FROM darm.frequent_itemsets WHERE size = 2")
    call = f"darm.recommend('{model}', ARRAY['{item}'], 3)"
    with accounts(empty_dsn) as account:
        by_hand, later, stranger = map(account, ("by_hand", "later", "stranger"))
        conn.execute(
            f"""SELECT darm.apply_privileges();  -- The dump has no privileges.
                CREATE VIEW page AS SELECT * FROM {call};
                CREATE FUNCTION bound() RETURNS SETOF text BEGIN ATOMIC SELECT item FROM {call}; END;
                CREATE FUNCTION by_name() RETURNS SETOF text LANGUAGE sql AS $$ SELECT item FROM {call} $$;
                GRANT SELECT ON page TO PUBLIC;
                GRANT USAGE ON SCHEMA darm TO {by_hand.quoted}, {stranger.quoted};
                GRANT EXECUTE ON FUNCTION darm.recommend, darm.recommend_for_texts TO {by_hand.quoted};
                ALTER DEFAULT PRIVILEGES GRANT EXECUTE ON FUNCTIONS TO {stranger.quoted}"""
        )
        darm.install()
        darm.grant(later.name, "app")
        rows = conn.execute(f"SELECT * FROM {call}").fetchall()
        for role in (by_hand, later):
            assert role.execute(f"SELECT * FROM {call}") == rows != []
            assert role.execute("TABLE page") == [row[:-1] for row in rows]
            assert role.execute("SELECT bound()") == role.execute("SELECT by_name()") == [row[1:2] for row in rows]
        darm.revoke(later.name, "app")
        for role, query in ((stranger, f"SELECT * FROM {call}"), (stranger, "TABLE page"), (later, "TABLE page")):
            with pytest.raises(psycopg.errors.InsufficientPrivilege):
                role.execute(query)
