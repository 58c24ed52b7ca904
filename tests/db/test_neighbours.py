"""Living beside what a database already has: publications, the user's objects, Alembic and schema-only restores."""

import gzip
from pathlib import Path

import psycopg
import pytest
import sqlalchemy as sa
from alembic import command
from alembic.config import Config

import darm_pg
from darm_pg import DarmError
from tests.support.accounts import accounts
from tests.support.capturing import client_program, scalar
from tests.support.oracle import LINES, assert_exact, fill, table_baskets

OUR_TRIGGERS = "SELECT count(*) FROM pg_trigger WHERE tgname LIKE 'darm%'"


@pytest.fixture
def bare(empty_dsn):
    with psycopg.connect(empty_dsn, autocommit=True) as conn, darm_pg.connect(empty_dsn) as darm:
        fill(conn, ["ab", "ab", "c"])
        yield conn, darm


@pytest.mark.parametrize("scope", ["ALL TABLES", "TABLES IN SCHEMA darm"])
def test_a_first_install_refuses_a_publication_that_would_take_its_tables(bare, scope):
    conn, darm = bare
    if scope != "ALL TABLES" and conn.info.server_version < 150000:
        pytest.skip("This syntax needs PostgreSQL 15.")
    conn.execute(f"CREATE SCHEMA darm; CREATE PUBLICATION everything FOR {scope}")
    for attempt in (darm.install, lambda: darm.create("m", **LINES, min_count=2)):
        with pytest.raises(DarmError, match=r"(?s)publication everything .*--allow-published"):
            attempt()
    assert scalar(conn, "SELECT count(*) FROM pg_class WHERE relnamespace = 'darm'::regnamespace") == 0
    darm.install(allow_published=True)
    darm.create("m", **LINES, min_count=2)
    conn.execute("ALTER TABLE lines REPLICA IDENTITY FULL; DELETE FROM lines WHERE basket = 3")
    darm.run()
    assert_exact(conn, "m", ["ab", "ab"], min_count=2)
    assert darm.status()[0].warnings == []


def test_the_printed_install_refuses_it_too(bare):
    conn, darm = bare
    conn.execute("CREATE PUBLICATION everything FOR ALL TABLES")
    with pytest.raises(psycopg.errors.ObjectNotInPrerequisiteState):
        conn.execute(darm.install_sql())
    conn.execute("ROLLBACK")
    conn.execute(darm.install_sql(allow_published=True))
    assert darm.create("m", **LINES, min_count=2).run.baskets == 3


def test_a_later_publication_is_reported_and_gets_no_new_table(bare):
    conn, darm = bare
    conn.execute("CREATE PUBLICATION own FOR TABLE lines")
    darm.create("m", **LINES, min_count=2)
    assert darm.status()[0].warnings == []
    conn.execute("CREATE PUBLICATION everything FOR ALL TABLES")
    assert "publication everything includes darm-pg's tables" in darm.status()[0].warnings[0]
    with pytest.raises(DarmError, match="--allow-published"):
        darm.create("other", **LINES, min_count=2)
    assert [status.model for status in darm.status()] == ["m"]


@pytest.mark.parametrize(
    "own",
    [
        "TABLE darm.mine (id serial)",
        "TABLE darm.sales_2024 ()",
        "VIEW darm.mine AS SELECT * FROM darm.rules",
        "FUNCTION darm.mine() RETURNS integer RETURN 1",
        "TYPE darm.mine AS ENUM ('a')",
    ],
)
def test_uninstall_names_the_user_s_objects_in_our_schema_and_removes_nothing(bare, own):
    conn, darm = bare
    darm.create("m", **LINES, min_count=2)
    conn.execute(f"CREATE {own}")
    kind, name = own.split()[:2]
    with pytest.raises(DarmError, match=f"(?i){kind} {name[:9]}.*nothing was removed"):
        darm.uninstall()
    assert darm.run()[0].mode == "idle"
    conn.execute(f"DROP {kind} {name}")
    assert darm.uninstall()


def test_grants_on_the_user_s_table_in_our_schema_stay(bare):
    conn, darm = bare
    darm.install()
    conn.execute("CREATE TABLE darm.mine (); GRANT SELECT ON darm.mine TO PUBLIC")
    darm.create("m", **LINES, min_count=2)
    assert scalar(conn, "SELECT has_table_privilege('public', 'darm.mine', 'SELECT')")


ENVIRONMENT = """
from alembic import context
with context.config.attributes["engine"].connect() as connection:
    context.configure(connection=connection)
    with context.begin_transaction():
        context.run_migrations()
"""
MIGRATION = """
from alembic import context, op
import darm_pg
revision, down_revision = "1", None
def upgrade():
    with darm_pg.connect({dsn!r}) as darm:
        darm.create("m", table="lines", basket="basket", item="item", min_count=2)
    assert not context.is_offline_mode()
    op.execute("CREATE TABLE afterwards ()")
"""


def test_create_works_inside_the_application_s_own_migration(bare, empty_dsn, tmp_path):
    conn, _ = bare
    (tmp_path / "versions").mkdir()
    (tmp_path / "env.py").write_text(ENVIRONMENT)
    (tmp_path / "versions" / "1.py").write_text(MIGRATION.format(dsn=empty_dsn))
    engine = sa.create_engine(
        "postgresql+psycopg://", creator=lambda: psycopg.connect(empty_dsn), poolclass=sa.NullPool
    )
    config = Config(attributes={"engine": engine})
    config.set_main_option("script_location", str(tmp_path))
    command.upgrade(config, "head")
    assert scalar(conn, "SELECT version_num FROM alembic_version, (SELECT count(*) FROM afterwards) made") == "1"
    assert_exact(conn, "m", table_baskets(conn), min_count=2)


@pytest.fixture(params=["this release", "0.1.0"])
def restored(request, empty_dsn, new_database):
    """A copy, without any rows, of a database that has a model, a view of the user's and an analyst."""
    with accounts(empty_dsn) as account, new_database() as copy:
        analyst = account("analyst")
        with psycopg.connect(empty_dsn) as conn, darm_pg.connect(empty_dsn) as darm:
            if request.param == "0.1.0":
                conn.execute(gzip.decompress((Path(__file__).parents[1] / "dumps/0.1.0.sql.gz").read_bytes()))
            else:
                fill(conn, ["ab"])
                conn.commit()
                darm.create("m", **LINES, min_count=2)
                conn.execute("CREATE VIEW my_rules AS SELECT * FROM darm.rules")
            conn.execute(f"GRANT REFERENCES (analyst) ON darm.role_kind TO {analyst.quoted}")
        dump = client_program("pg_dump", "--schema-only", "--format=custom", empty_dsn)
        client_program("pg_restore", "--dbname", copy, input=dump)
        with psycopg.connect(copy, autocommit=True) as conn, darm_pg.connect(copy) as darm:
            fill(conn, ["ab", "ab", "c"])
            conn.execute("UPDATE lines SET item = 'd' WHERE item = 'c'; DELETE FROM lines WHERE item = 'd'")
            yield conn, darm


def test_install_repairs_a_schema_only_restore(restored):
    conn, darm = restored
    for operation in (darm.run, darm.status, lambda: darm.rules("m"), lambda: darm.create("m", **LINES, min_count=2)):
        with pytest.raises(DarmError, match=r"restored without its data.*darm-pg install"):
            operation()
    assert darm.install()
    assert scalar(conn, OUR_TRIGGERS) == 0
    assert scalar(conn, "SELECT kind FROM darm.roles") == "analyst"
    darm.create("m", **LINES, min_count=2)
    fill(conn, ["ab"])
    assert darm.run()[0].inserted == 1
    assert_exact(conn, "m", ["ab"] * 3, min_count=2)
    assert scalar(conn, "SELECT count(*) FROM my_rules") == 2


def test_uninstall_removes_a_schema_only_restore(restored):
    conn, darm = restored
    conn.execute("DROP VIEW my_rules")
    assert darm.uninstall()
    assert (scalar(conn, OUR_TRIGGERS), scalar(conn, "SELECT to_regnamespace('darm')")) == (0, None)
    assert len(table_baskets(conn)) == 2
