"""Least privilege: each kind of role can do its job and nothing more."""

from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest
from click.testing import CliRunner

import darm_pg
from darm_pg import DarmError, UsageError
from darm_pg.cli import cli
from tests.support.accounts import accounts
from tests.support.oracle import LINES, assert_exact, fill, table_baskets

SHOP = LINES | {"table": "shop.lines", "min_count": 1}


@pytest.fixture
def account(empty_dsn):
    with accounts(empty_dsn) as create:
        yield create


@pytest.fixture
def admin(empty_dsn):
    with psycopg.connect(empty_dsn, autocommit=True) as conn:
        yield conn


@pytest.fixture
def owner(account, admin):
    """No superuser; it owns a partitioned table in a schema that is closed to others."""
    role = account("owner")
    admin.execute(f"GRANT CREATE ON DATABASE {admin.info.dbname} TO {role.quoted}")
    role.execute(
        """CREATE SCHEMA shop;
           CREATE TABLE shop.lines (basket integer, item text) PARTITION BY RANGE (basket);
           CREATE TABLE shop.early PARTITION OF shop.lines FOR VALUES FROM (0) TO (5)"""
    )
    fill(admin, ["ab", "ab", "abc", "c"], "shop.lines")
    return role


@pytest.fixture
def darm(owner):
    with darm_pg.connect(owner.dsn) as client:
        yield client


@pytest.fixture
def worker(account, darm):
    darm.create("m", **SHOP)
    role = account('odd "worker" %s;')
    darm.grant(role.name, "worker")
    return role


def privileges(conn, role):
    """Everything that the role holds on darm's and the shop's objects by a grant to itself; 0 is PUBLIC."""
    query = """SELECT name, privilege_type FROM (
                   SELECT nspname::text, nspname::text, nspacl FROM pg_namespace
                   UNION ALL SELECT relnamespace::regnamespace::text, oid::regclass::text, relacl FROM pg_class
                   UNION ALL SELECT pronamespace::regnamespace::text, 'darm.' || proname,
                                    coalesce(proacl, acldefault('f', proowner)) FROM pg_proc
               ) objects (schema, name, acl), aclexplode(acl)
               WHERE schema IN ('darm', 'shop') AND grantee = coalesce(%s::regrole::oid, 0)"""
    return set(conn.execute(query, [role and role.quoted]))


def assert_denied(role, *statements):
    for statement in statements:
        with pytest.raises(psycopg.errors.InsufficientPrivilege):
            role.execute(statement)


def run_exactly(role, admin, table="shop.lines"):
    with darm_pg.connect(role.dsn) as client:
        (run,) = client.run("m")
    assert_exact(admin, "m", table_baskets(admin, table), min_count=1)
    return run.mode


def test_a_worker_runs_rebuilds_verifies_and_repairs(worker, owner, admin):
    owner.execute("DELETE FROM shop.lines WHERE basket = 1")
    run_exactly(worker, admin)
    owner.execute("ALTER TABLE shop.early DISABLE TRIGGER USER; DELETE FROM shop.lines WHERE basket = 2")
    assert run_exactly(worker, admin) == "rebuild"
    owner.execute("DROP TABLE darm.log_1 CASCADE; INSERT INTO shop.lines VALUES (1, 'z')")
    assert run_exactly(worker, admin) == "rebuild"
    with darm_pg.connect(worker.dsn) as client:
        assert client.rebuild("m").mode == "rebuild"
        assert client.verify("m").ok
        assert client.status()[0].capture == "ok"


def test_a_worker_follows_partitions(worker, owner, admin):
    owner.execute("CREATE TABLE shop.late PARTITION OF shop.lines FOR VALUES FROM (5) TO (99)")
    fill(admin, ["cd", "cd"], "shop.lines")
    run_exactly(worker, admin)
    owner.execute("ALTER TABLE shop.lines DETACH PARTITION shop.early")
    run_exactly(worker, admin)
    assert_denied(worker, "TABLE shop.early")


def test_a_worker_follows_a_swapped_table(worker, owner, admin):
    owner.execute(
        """CREATE TABLE shop.next AS SELECT * FROM shop.lines WHERE basket > 1;
           ALTER TABLE shop.lines RENAME TO previous; ALTER TABLE shop.next RENAME TO lines"""
    )
    assert run_exactly(worker, admin) == "rebuild"


def test_a_worker_gets_later_models_and_their_types(worker, owner, darm, admin):
    owner.execute(
        """CREATE SCHEMA kinds; CREATE TYPE kinds.item AS ENUM ('a', 'b');
           CREATE TABLE shop.typed (basket integer, item kinds.item)"""
    )
    darm.alter("m", table="shop.typed")
    fill(admin, ["ab", "a"], "shop.typed")
    run_exactly(worker, admin, "shop.typed")
    assert_denied(worker, "TABLE shop.lines")


def test_a_worker_changes_no_settings_and_no_source(worker):
    assert_denied(
        worker,
        "UPDATE darm.model SET settings = '{}'",
        "UPDATE darm.feed SET columns = '{}'",
        "DELETE FROM darm.privilege",
        "DELETE FROM darm.granted",
        "DELETE FROM shop.lines",
        "TRUNCATE shop.early",
        "DROP TABLE shop.lines",
        "SELECT darm.drop_partition('shop.early')",
        "CREATE TABLE darm.mine ()",
        "CREATE TRIGGER t BEFORE UPDATE ON darm.model_state EXECUTE FUNCTION suppress_redundant_updates_trigger()",
    )
    with darm_pg.connect(worker.dsn) as client:
        for operation in (
            lambda: client.alter("m", min_count=2),
            lambda: client.drop("m"),
            lambda: client.grant(worker.name, "analyst"),
            client.uninstall,
        ):
            with pytest.raises(DarmError, match="owns the darm schema"):
                operation()


def test_state_that_a_worker_writes_is_never_sql_to_the_owner(worker, owner, darm):
    owner.execute("CREATE TABLE shop.dated AS SELECT *, now() AS at FROM shop.lines")
    darm.create("dated", **SHOP | {"table": "shop.dated"}, window="1 day", time="at")
    worker.execute("UPDATE darm.model_state SET window_edges[1] = 'no_such_type' WHERE window_edges IS NOT NULL")
    assert darm.run("dated")[0].baskets == 4


def test_an_analyst_reads_results_and_nothing_private(account, darm, admin):
    darm.create("m", **SHOP)
    analyst = account("analyst")
    darm.grant(analyst.name, "analyst")
    with psycopg.connect(analyst.dsn) as conn:
        assert_exact(conn, "m", table_baskets(admin, "shop.lines"), min_count=1)
    tables = {name for (name,) in admin.execute("SELECT 'darm.' || tablename FROM pg_tables WHERE schemaname = 'darm'")}
    held = privileges(admin, analyst)
    assert {name for name, _ in held} & tables == {"darm.revision", "darm.installation"}
    assert {privilege for _, privilege in held} == {"USAGE", "SELECT", "EXECUTE"}
    assert_denied(analyst, "TABLE darm.log_1", "TABLE shop.lines", "SELECT darm.repair_triggers(1, 0)")
    admin.execute("DELETE FROM shop.lines WHERE basket = 4")
    with darm_pg.connect(analyst.dsn) as client:
        (status,) = client.status()
        assert (status.ok, status.pending, status.capture) == (True, 1, "unknown")
        assert [run.mode for run in client.runs()] == ["rebuild"]


def test_an_app_only_recommends(account, darm):
    darm.create("m", **SHOP)
    app = account("app")
    darm.grant(app.name, "app")
    assert_denied(app, "TABLE darm.rules", "TABLE darm.status", "TABLE darm.itemset_page", "SELECT darm.pending(1)")
    assert app.execute("SELECT item FROM darm.recommend('m', ARRAY['a'])") == [("b",), ("c",)]


def test_public_and_default_privileges_get_nothing(account, owner, darm, admin):
    other = account("other")
    for objects in ("TABLES", "FUNCTIONS", "SEQUENCES", "SCHEMAS"):
        owner.execute(f"ALTER DEFAULT PRIVILEGES GRANT ALL ON {objects} TO PUBLIC, {other.quoted}")
    darm.create("m", **SHOP)
    darm.create("later", **SHOP)
    assert privileges(admin, None) == privileges(admin, other) == set()


def test_revoke_takes_back_only_what_grant_gave(account, owner, darm, admin):
    darm.create("m", **SHOP)
    role, bystander = account("role"), account("bystander")
    owner.execute(f"GRANT SELECT ON shop.lines, darm.rules TO {role.quoted}, {bystander.quoted}")
    before = privileges(admin, role)
    darm.grant(role.name, "analyst")
    as_analyst = privileges(admin, role)
    darm.grant(role.name, "worker")
    assert ("shop.early", "SELECT") in privileges(admin, role)
    darm.revoke(role.name, "worker")
    assert privileges(admin, role) == as_analyst
    assert darm.revoke(role.name) == ["TABLE darm.rules"]
    assert privileges(admin, role) == privileges(admin, bystander) == before


def test_applying_again_writes_nothing(worker, admin):
    query = "SELECT array_agg(xmin::text ORDER BY oid) FROM pg_class UNION ALL SELECT array_agg(xmin::text) FROM {}"
    before = admin.execute(query.format("darm.granted")).fetchall()
    admin.execute("SELECT darm.apply_privileges()")
    assert admin.execute(query.format("darm.granted")).fetchall() == before


def test_renamed_and_dropped_roles(worker, account, owner, darm, admin):
    gone = account("gone")
    darm.grant(gone.name, "worker")
    admin.execute(f"DROP OWNED BY {gone.quoted}; DROP ROLE {gone.quoted}")
    namesake = account("gone")
    owner.execute(f"GRANT SELECT ON shop.lines TO {namesake.quoted}")
    renamed = worker._replace(name=f"new {worker.name}")
    admin.execute(f"ALTER ROLE {worker.quoted} RENAME TO {renamed.quoted}")
    darm.create("later", **SHOP)
    assert ("darm.lock_2", "UPDATE") in privileges(admin, renamed)
    assert privileges(admin, namesake) == {("shop.lines", "SELECT")}
    darm.revoke(renamed.name)
    assert privileges(admin, renamed) == set()


def test_uninstall_leaves_no_grant(worker, darm, admin):
    darm.uninstall()
    assert privileges(admin, worker) == set()


def test_concurrent_grants_and_creates_miss_nothing(worker, account, owner, admin):
    workers = [account(f"w{n}") for n in range(4)]

    def set_up(n):
        with darm_pg.connect(owner.dsn) as client:
            client.grant(workers[n].name, "worker")
            client.create(f"m{n}", **SHOP)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(set_up, range(4)))
    assert ("darm.lock_5", "UPDATE") in privileges(admin, worker)
    assert all(privileges(admin, one) == privileges(admin, worker) for one in workers)


def test_a_grant_that_the_owner_cannot_give_is_refused_whole(account, owner, darm, admin):
    darm.create("m", **SHOP)
    admin.execute(f"ALTER SCHEMA shop OWNER TO CURRENT_USER; GRANT USAGE ON SCHEMA shop TO {owner.quoted}")
    role = account("role")
    with pytest.raises(DarmError, match=f"GRANT USAGE ON SCHEMA shop TO {role.name};"):
        darm.grant(role.name, "worker")
    assert privileges(admin, role) == set()


def test_the_command_line_and_wrong_arguments(worker, owner, darm, admin):
    def command(*arguments):
        return CliRunner().invoke(cli, [*arguments, "--dsn", owner.dsn]).exit_code

    assert command("revoke", worker.name) == 0
    assert privileges(admin, worker) == set()
    assert command("grant", worker.name, "--as", "analyst") == 0
    assert admin.execute("SELECT kind FROM darm.roles").fetchall() == [("analyst",)]
    for name in ("public", "nobody", owner.name):
        assert command("grant", name, "--as", "app") == 2
    with pytest.raises(UsageError, match="'boss' is not a kind"):
        darm.grant(worker.name, "boss")
