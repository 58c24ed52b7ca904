"""Installing and upgrading the schema, and opening what earlier releases stored."""

import gzip
import shutil
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import psycopg
import pytest
import sqlalchemy as sa
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from click.testing import CliRunner

import darm_pg
from darm_pg import DarmError
from darm_pg.cli import cli
from darm_pg.db import script, tables, version
from darm_pg.db.files import data_folder
from tests.support.accounts import accounts
from tests.support.oracle import LINES, assert_exact, fill, table_baskets

DUMPS = sorted((Path(__file__).parents[1] / "dumps").glob("*.sql.gz"))

NEXT_REVISION = """
from alembic import op
revision, down_revision = "9000", "{}"
def upgrade():
    op.execute("ALTER TABLE darm.run ADD COLUMN note text")
"""
NEXT_SQL = """
CREATE OR REPLACE VIEW darm.notes AS SELECT note FROM darm.run;
INSERT INTO darm.privilege VALUES ('analyst', 'SELECT', 'darm.notes');
"""


@pytest.fixture
def next_release(tmp_path):
    """Inside `with next_release():` the program has one more revision and one more view."""
    for folder in ("sql", "migrations"):
        shutil.copytree(data_folder(folder), tmp_path / folder)
    (tmp_path / "migrations/versions/9000_next.py").write_text(NEXT_REVISION.format(version.head_revision()))

    @contextmanager
    def running(sql=NEXT_SQL):
        (tmp_path / "sql/89_next.sql").write_text(sql)
        with pytest.MonkeyPatch.context() as patch:
            for module in (version, script):
                patch.setattr(module, "data_folder", tmp_path.joinpath)
                patch.setattr(module, "sql_digest", lambda: "next")
            yield

    return running


@pytest.fixture
def model(conn, darm):
    fill(conn, ["ab", "ab", "abc", "c"])
    darm.create("m", **LINES, min_count=2)


def test_installing_concurrently_installs_once(empty_dsn):
    def install(_):
        with darm_pg.connect(empty_dsn) as client:
            return client.install()

    with ThreadPoolExecutor(4) as pool:
        assert sorted(pool.map(install, range(4))) == [False, False, False, True]
    assert not install(None)


def test_the_printed_sql_is_an_install(empty_dsn, conn, tmp_path):
    printed = CliRunner().invoke(cli, ["install", "--sql", "--dsn", f"host={tmp_path}"]).stdout
    with psycopg.connect(empty_dsn, autocommit=True) as other, darm_pg.connect(empty_dsn) as client:
        other.execute(printed)
        assert not client.install()
        query = "SELECT object, acl::text FROM darm.object ORDER BY 1"
        assert other.execute(query).fetchall() == conn.execute(query).fetchall()


def test_a_fresh_schema_equals_the_table_definitions(dsn):
    engine = sa.create_engine("postgresql+psycopg://", creator=lambda: psycopg.connect(dsn), poolclass=sa.NullPool)
    options = {"include_schemas": True, "version_table": "revision", "version_table_schema": "darm"}
    with engine.connect() as connection:
        assert compare_metadata(MigrationContext.configure(connection, opts=options), tables.metadata) == []


def test_every_declared_privilege_names_an_object(conn):
    query = r"""SELECT name[1] FROM darm.privilege, regexp_matches(object, 'darm\.(\w+)', 'g') name
                EXCEPT SELECT name FROM darm.object"""
    assert conn.execute(query).fetchall() == []


def test_a_role_without_create_is_told_what_to_ask_for(empty_dsn):
    with accounts(empty_dsn) as account, psycopg.connect(empty_dsn, autocommit=True) as admin:
        owner = account("owner")
        with darm_pg.connect(owner.dsn) as client:
            with pytest.raises(DarmError, match="CREATE SCHEMA darm AUTHORIZATION") as refusal:
                client.install()
            admin.execute(str(refusal.value).partition("run: ")[2])
            assert client.install()


def test_somebody_elses_darm_schema_is_left_alone(empty_dsn):
    with psycopg.connect(empty_dsn, autocommit=True) as conn, darm_pg.connect(empty_dsn) as client:
        conn.execute("CREATE SCHEMA darm; CREATE TABLE darm.theirs ()")
        with pytest.raises(DarmError, match="not darm-pg's"):
            client.install()
        assert not client.uninstall()


def test_an_upgrade_keeps_capture_grants_and_dependent_views(model, dsn, conn, darm, next_release):
    with accounts(dsn) as account:
        worker, analyst, friend = map(account, ("worker", "analyst", "friend"))
        darm.grant(worker.name, "worker")
        darm.grant(analyst.name, "analyst")
        conn.execute("CREATE VIEW mine AS SELECT * FROM darm.rules; DELETE FROM lines WHERE basket = 4")
        conn.execute(f"GRANT USAGE ON SCHEMA darm TO {friend.quoted}; GRANT SELECT ON darm.runs TO {friend.quoted}")
        darm.run()
        fill(conn, ["ab"])
        with next_release(), darm_pg.connect(worker.dsn) as cron:
            with pytest.raises(DarmError, match=r"older than this program\. Run `darm-pg install`"):
                cron.run()
            with pytest.raises(DarmError, match="owns the darm schema"):
                cron.install()
            with psycopg.connect(dsn) as writer:  # An open write neither holds up the upgrade nor escapes.
                fill(writer, ["ab"])
                assert darm.install()
            assert (cron.run()[0].inserted, darm.install()) == (2, False)
        assert_exact(conn, "m", table_baskets(conn), min_count=2)
        assert conn.execute("SELECT count(*) FROM mine").fetchone() == (2,)
        assert analyst.execute("SELECT count(*) FROM darm.notes") == friend.execute("SELECT count(*) FROM darm.runs")
        for operation in (darm.run, darm.status, darm.install, darm.uninstall, lambda: darm.drop("m")):
            with pytest.raises(DarmError, match="newer than this program"):
                operation()


def test_a_failed_upgrade_changes_nothing(model, darm, next_release):
    with next_release("SELECT 1 / 0;"), pytest.raises(DarmError, match="division by zero"):
        darm.install()
    assert darm.run()[0].mode == "idle"


def test_this_release_has_a_dump():
    assert f"{darm_pg.__version__}.sql.gz" in [dump.name for dump in DUMPS], "Run tests/dumps/write.py"


@pytest.mark.parametrize("dump", DUMPS, ids=lambda dump: dump.name)
def test_every_release_s_dump_opens(dump, empty_dsn):
    with psycopg.connect(empty_dsn) as conn:
        conn.execute(gzip.decompress(dump.read_bytes()))
    with psycopg.connect(empty_dsn, autocommit=True) as conn, darm_pg.connect(empty_dsn) as darm:
        darm.install()
        assert sorted(conn.execute("TABLE my_rules")) == sorted(conn.execute("TABLE expected_rules")) != []
        assert all(status.pending for status in darm.status())
        for number in (3, 4):
            conn.execute(f"DELETE FROM lines WHERE basket = {number}; DELETE FROM carts WHERE basket = {number}")
            darm.run()
            for name, baskets, thresholds in conn.execute("TABLE expected_models").fetchall():
                assert_exact(conn, name, [items for (items,) in conn.execute(baskets)], **thresholds)
        assert [status.ok for status in darm.status()] == [True] * len(conn.execute("TABLE expected_models").fetchall())
        conn.execute("DROP VIEW my_rules")
        assert darm.uninstall()
