"""A filter or a view selects the rows that the same SQL selects in its creator's session, and is resolved only once."""

import gzip
from pathlib import Path

import psycopg
import pytest

import darm_pg
from darm_pg import DarmError
from darm_pg.db.connection import Database
from darm_pg.managing.upgrading import install
from darm_pg.models.model import load_model
from darm_pg.models.resolve import resolve
from tests.support.accounts import accounts
from tests.support.capturing import PLAIN, THRESHOLDS, scalar
from tests.support.oracle import LINES, assert_exact, table_baskets

SETUP = f"""
    {PLAIN}; CREATE EXTENSION citext; CREATE EXTENSION ltree; ALTER TABLE lines ADD status citext, ADD path ltree;
    UPDATE lines SET status = ('{{paid,Cancelled,cancelled,CANCELLED}}'::text[])[1 + basket % 4],
                     path = ('top.n' || basket % 2)::ltree;
    CREATE FUNCTION is_live(s citext) RETURNS boolean IMMUTABLE LANGUAGE sql AS $$SELECT s <> 'cancelled'$$;
    CREATE FUNCTION counts(s citext) RETURNS boolean IMMUTABLE LANGUAGE plpgsql AS $$BEGIN RETURN is_live(s); END$$"""
FILTERS = [
    "status IS DISTINCT FROM 'cancelled'",
    "NULLIF(status, 'cancelled') IS NOT NULL",
    "CASE status WHEN 'cancelled' THEN false ELSE true END",
    "is_live(status)",
    "counts(status)",
    "path IS DISTINCT FROM 'top.n1'",
]


@pytest.mark.parametrize("in_a_view", [False, True], ids=["filter", "view"])
def test_a_condition_keeps_its_meaning(darm, conn, in_a_view):
    conn.execute(SETUP)
    for number, where in enumerate(FILTERS):
        conn.execute(f"CREATE VIEW kept{number} AS SELECT * FROM lines WHERE {where}")
        darm.create(
            f"m{number}", **LINES | THRESHOLDS | ({"table": f"kept{number}"} if in_a_view else {"where": where})
        )
        assert_exact(conn, f"m{number}", table_baskets(conn, f"kept{number}"), **THRESHOLDS)
    conn.execute("UPDATE lines SET status = 'CANCELLED', path = 'top.n1' WHERE basket = 4")
    for number in range(len(FILTERS)):
        assert darm.verify(f"m{number}").problems == []
        assert darm.run(f"m{number}")[0].deleted == 1
        assert_exact(conn, f"m{number}", table_baskets(conn, f"kept{number}"), **THRESHOLDS)


def test_a_view_keeps_its_operators_where_the_session_has_none(darm, conn):
    conn.execute(
        f"""CREATE SCHEMA addons; CREATE EXTENSION citext SCHEMA addons; SET search_path = public, addons; {PLAIN};
            CREATE TABLE names AS SELECT upper(item)::citext AS item, item AS name FROM lines GROUP BY 1, 2;
            ALTER TABLE lines ALTER item TYPE citext;
            CREATE VIEW named AS SELECT basket, name FROM lines JOIN names USING (item)
            WHERE NULLIF(item, 'C') IS NOT NULL"""
    )
    darm.create("m", table="named", basket="basket", item="name", **THRESHOLDS)
    conn.execute("UPDATE names SET item = 'b' WHERE name = 'c'")
    darm.run()
    assert_exact(conn, "m", table_baskets(conn, "named", item="name"), **THRESHOLDS)


def test_a_function_that_a_filter_s_function_calls_is_replaced(darm, conn):
    conn.execute(SETUP)
    darm.create("m", **LINES, **THRESHOLDS, where="counts(status)")
    conn.execute("CREATE OR REPLACE FUNCTION is_live(s citext) RETURNS boolean IMMUTABLE LANGUAGE sql AS 'SELECT true'")
    assert darm.run()[0].mode == "rebuild"
    assert_exact(conn, "m", table_baskets(conn), **THRESHOLDS)


@pytest.mark.parametrize("where", ["note IN ('a', 'b')", "note NOT IN ('x', 'y') AND basket BETWEEN 1 AND 80"])
def test_alter_leaves_an_unchanged_filter_and_the_history_alone(darm, conn, where):
    conn.execute(f"{PLAIN}; ALTER TABLE lines ALTER note TYPE varchar(9) USING 'a'")
    darm.create("m", **LINES, **THRESHOLDS, where=where)
    conn.execute("DELETE FROM lines WHERE item = 'c' AND basket > 5")
    darm.run()
    history = "SELECT count(*) FROM darm.rule_changes"
    changes, printed = scalar(conn, history), scalar(conn, "SELECT filter FROM darm.models")
    for options in ({"min_confidence": "51%"}, {"item": "ITEM"}, {"where": where}):
        assert darm.alter("m", **options).run.baskets_read == 0
        assert scalar(conn, history) == changes > 0
        assert scalar(conn, "SELECT filter FROM darm.models") == printed


def test_a_source_of_the_first_release_becomes_what_its_options_resolve_to(empty_dsn):
    with psycopg.connect(empty_dsn) as conn:
        conn.execute(gzip.decompress((Path(__file__).parents[1] / "dumps/0.1.0.sql.gz").read_bytes()))
    with Database(empty_dsn) as database:
        install(database)
        for name in ("lines", "arrays", "header"):
            with database.transaction() as conn:
                model = load_model(conn, name)
            settings, source = resolve(database, model.settings)
            assert (settings, source._replace(time_zone="")) == (model.settings, model.source._replace(time_zone=""))


def test_a_missing_temporary_privilege_is_named(empty_dsn):
    with accounts(empty_dsn) as account, psycopg.connect(empty_dsn, autocommit=True) as admin:
        owner = account("owner")
        admin.execute(
            f"""{PLAIN}; ALTER TABLE lines OWNER TO {owner.quoted}; CREATE SCHEMA darm AUTHORIZATION {owner.quoted};
                REVOKE TEMPORARY ON DATABASE {admin.info.dbname} FROM PUBLIC"""
        )
        with darm_pg.connect(owner.dsn) as darm:
            with pytest.raises(DarmError, match="GRANT TEMPORARY ON DATABASE") as raised:
                darm.create("m", **LINES, **THRESHOLDS, where="basket > 9")
            admin.execute(str(raised.value).partition("run: ")[2])
            assert darm.create("m", **LINES, **THRESHOLDS, where="basket > 9").run.baskets == 81
            admin.execute(f"REVOKE TEMPORARY ON DATABASE {admin.info.dbname} FROM {owner.quoted}")
            assert darm.alter("m", min_count=11).run.baskets_read == 0
