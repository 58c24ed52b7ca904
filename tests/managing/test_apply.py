"""Models in version control."""

import psycopg
import pytest
import sqlalchemy as sa
from alembic import command
from alembic.config import Config
from click.testing import CliRunner

import darm_pg
from darm_pg import UsageError
from darm_pg.cli import cli
from tests.support.capturing import client_program, scalar
from tests.support.oracle import LINES, assert_exact, fill

BASKETS = ["ab", "ab", "abc", "bc", "bcd"]
SOURCE = 'table = "lines"\nbasket = "basket"\nitem = "item"\n'
TWO = f"""
[models.all]
{SOURCE}min_support = 0.4
[models."some, thé"]
{SOURCE}min_count = 2
where = "item IN ('a', 'b', 'c')"
exclude = ["c"]
"""
STORED = "SELECT m::text, (SELECT count(*) FROM darm.runs) FROM darm.models m ORDER BY model"


@pytest.fixture
def file(tmp_path, conn):
    fill(conn, BASKETS)
    conn.execute("ALTER TABLE lines ALTER item TYPE varchar(9)")
    (tmp_path / "darm.toml").write_text(TWO, "utf-8")
    return tmp_path / "darm.toml"


@pytest.fixture
def apply(dsn, file):
    return lambda *options: CliRunner().invoke(cli, ["apply", str(file), "--dsn", dsn, *options])


def test_applying_twice_changes_nothing(apply, conn):
    assert apply().exit_code == 0
    assert_exact(conn, "all", BASKETS, min_count=2)
    assert_exact(conn, "some, thé", ["ab", "ab", "ab", "b", "b"], min_count=2)
    before = conn.execute(STORED).fetchall()
    for options in ([], ["--check"], ["--prune"]):
        result = apply(*options)
        assert (result.exit_code, result.stdout, result.stderr) == (0, "", "The models match the file.\n")
    assert conn.execute(STORED).fetchall() == before


def test_an_edit_does_what_alter_would(darm, file, conn):
    darm.apply(file)
    darm.create("twin", **LINES, min_count=2, where="item IN ('a', 'b', 'c')", exclude="c")
    for old, new, options, mode in [
        (
            "min_count = 2",
            'min_count = 3\nmin_confidence = "70%"',
            {"min_count": 3, "min_confidence": "70%"},
            "incremental",
        ),
        ('exclude = ["c"]', "", {"exclude": None}, "rebuild"),
    ]:
        file.write_text(file.read_text("utf-8").replace(old, new), "utf-8")
        (change,) = darm.apply(file)
        darm.alter("twin", **options)
        assert (change.action, [difference.option for difference in change.differences]) == ("alter", list(options))
        assert change.run.mode == mode
        assert list(darm.rules("some, thé")) == list(darm.rules("twin"))
    assert_exact(conn, "some, thé", ["ab", "ab", "abc", "bc", "bc"], min_count=3, min_confidence="70%")


def test_check_prints_the_differences_and_only_prune_drops(apply, darm, file, conn):
    assert (apply("--check").exit_code, darm.status()) == (3, [])
    apply()
    before = conn.execute(STORED).fetchall()
    file.write_text(f"[models.all]\n{SOURCE}min_count = 3")
    result = apply("--check", "--prune")
    assert result.stdout.splitlines() == [
        *("alter all", '  min_support: "2/5" -> unset', "  min_count: unset -> 3", "drop some, thé")
    ]
    assert (result.exit_code, conn.execute(STORED).fetchall()) == (3, before)
    assert (apply().exit_code, len(darm.status())) == (0, 2)
    assert (apply("--prune").exit_code, len(darm.status())) == (0, 1)


def test_it_follows_a_column_that_changed_its_type(darm, file, conn):
    darm.apply(file)
    conn.execute("ALTER TABLE lines ALTER basket TYPE bigint")
    assert {change.action for change in darm.apply(file)} == {"alter"}
    assert darm.run("all")[0].mode == "idle"


@pytest.mark.parametrize(
    ("ending", "message"),
    [
        (f"[models.z]\n{SOURCE}min_suport = 0.1", "model 'z': There is no option 'min_suport'"),
        (f"[models.z]\n{SOURCE}", "model 'z': Give --min-support"),
        (f"[models.z]\n{SOURCE}min_count = 2\nwhere = 'nothing > 1'", "model 'z'.*nothing"),
        (f"[models.z]\n{SOURCE}min_count = true", "whole number"),
        (f"[models.z]\n{SOURCE}min_count = 2\nexclude = {{a = 1}}", "exclude"),
        (f"[models.' ']\n{SOURCE}min_count = 2", "cannot name a model"),
        ("[model.z]", "unknown key 'model'"),
        ("[models]\nz = 1", r"\[models.NAME\]"),
        ("[models.all]", "not TOML"),
    ],
)
def test_a_fault_anywhere_in_the_file_changes_nothing(darm, file, ending, message):
    file.write_text(TWO + ending, "utf-8")
    with pytest.raises(UsageError, match=message):
        darm.apply(file)
    assert darm.status() == []


def test_a_file_from_windows_is_the_same_file(darm, file):
    darm.apply(file)
    file.write_text(TWO, "utf-8-sig", newline="\r\n")
    assert darm.apply(file) == []
    file.write_text(TWO, "utf-16")
    with pytest.raises(UsageError, match="save it as UTF-8"):
        darm.apply(file)


def test_create_if_not_exists_says_when_the_settings_differ(darm, dsn, file):
    darm.create("m", **LINES, min_count=2, where="item <> 'd'")
    assert darm.create("m", **LINES, min_count=2, where="item != 'd'", if_not_exists=True).differences == []
    options = ["--table", "lines", "--basket", "basket", "--item", "item", "--min-count", "3", "--if-not-exists"]
    result = CliRunner().invoke(cli, ["create", "m", *options, "--dsn", dsn])
    assert (result.exit_code, "min_count: 2 -> 3" in result.stderr) == (0, True)


def test_the_documented_recipe_for_alembic_and_its_test_databases(
    empty_dsn, new_database, tmp_path, monkeypatch, request
):
    recipe = (request.config.rootpath / "docs/deploying.md").read_text("utf-8").split("```python\n")[1:]
    environment, after_a_restore = (block.partition("```")[0] for block in recipe)
    (tmp_path / "versions").mkdir()
    (tmp_path / "darm.toml").write_text(f"[models.shop]\n{SOURCE}min_count = 2")
    (tmp_path / "env.py").write_text(
        "import sqlalchemy as sa\nfrom alembic import context\n"
        f"engine, metadata = context.config.attributes['engine'], sa.MetaData()\n{environment}"
    )
    (tmp_path / "versions/1.py").write_text(
        "from alembic import op\nrevision, down_revision = '1', None\n"
        "def upgrade(): op.execute('CREATE TABLE lines (basket integer, item text)')"
    )
    monkeypatch.chdir(tmp_path)

    def use(dsn):
        with psycopg.connect(dsn, autocommit=True) as conn, darm_pg.connect(dsn) as darm:
            fill(conn, BASKETS)
            darm.run()
            assert_exact(conn, "shop", BASKETS, min_count=2)
            assert scalar(conn, "SELECT pending FROM darm.status") == 0

    engine = sa.create_engine(
        "postgresql+psycopg://", creator=lambda: psycopg.connect(empty_dsn), poolclass=sa.NullPool
    )
    config = Config(attributes={"engine": engine})
    config.set_main_option("script_location", str(tmp_path))
    monkeypatch.setenv("DARM_DSN", empty_dsn)
    for _ in range(2):
        command.upgrade(config, "head")
    use(empty_dsn)
    with new_database() as copy:
        client_program("pg_restore", "--dbname", copy, input=client_program("pg_dump", "-s", "-Fc", empty_dsn))
        monkeypatch.setenv("DARM_DSN", copy)
        exec(after_a_restore, {})
        use(copy)
