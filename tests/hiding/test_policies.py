import json

import psycopg
import pytest
from click.testing import CliRunner

import darm_pg
from darm_pg import DarmError, UsageError
from darm_pg.cli import cli
from darm_pg.hiding.secrets import HidingWarning
from tests.support.accounts import accounts
from tests.support.oracle import LINES, expected, fill

PAPER = ["ABE", "BD", "BC", "ABD", "AC"]


@pytest.fixture
def paper(darm, conn):
    fill(conn, PAPER)
    darm.create("m", **LINES, min_count=2, min_confidence=0.9)


def matches(conn, columns="items"):
    return conn.execute(f"SELECT {columns} FROM darm.policy_matches ORDER BY items, consequent").fetchall()


def published(darm, conn):
    darm.publish("m", "s", schema="shared", min_distance=0)
    return [items for (items,) in conn.execute("SELECT items FROM shared.frequent_itemsets")]


def test_a_confidence_matches_rules_under_the_model_s_own_too(darm, conn, paper):
    assert darm.hide("m", "s", confidence="2/3").matches == 2
    assert matches(conn, "items, consequent, confidence") == [(["A", "B"], ["B"], 2 / 3), (["B", "D"], ["B"], 1)]
    darm.unhide("m", "s", confidence="2/3")
    darm.hide("m", "s", confidence="50%")
    rules = expected(PAPER, min_count=2)[2]
    assert sorted(matches(conn, "items, consequent")) == sorted((sorted(a + c), list(c)) for a, c in rules)


def test_a_policy_covers_what_appears_later_and_outlives_an_erasure(darm, conn, paper):
    with pytest.warns(HidingWarning, match="no item 'Z'"):
        assert darm.hide("m", "s", if_item="A", then_item="Z").unknown_items == ("Z",)
    listed = "SELECT kind, items, consequent, unknown_items FROM darm.policies"
    for _ in range(2):
        assert conn.execute(listed).fetchall() == [("rule", ["A", "Z"], ["Z"], ["Z"])]
        fill(conn, ["ABZ"] * 3)
        darm.run()
        assert matches(conn, "reason, items") == [("superset", ["A", "B", "Z"]), ("sensitive", ["A", "Z"])]
        assert not any({"A", "Z"} <= set(items) for items in published(darm, conn))
        conn.execute("DELETE FROM lines WHERE item = 'Z'")
        darm.rebuild("m")
        darm.alter("m", max_consequent="all")


def test_hiding_twice_and_unhiding(darm, conn, paper):
    first, again = darm.hide("m", "s", item=["B", "A"]), darm.hide("m", "s", item=["A", "B", "A"])
    assert (first.is_new, again.is_new, again.policy) == (True, False, first.policy)
    darm.hide("m", "s", item="D")
    darm.hide("m", "t", item="D")
    before = published(darm, conn)
    assert darm.unhide("m", "s", item="D") == 1
    assert conn.execute("SELECT count(*) FROM shared.frequent_itemsets").fetchone() == (len(before),)
    assert ["D"] in published(darm, conn)
    with pytest.raises(UsageError, match="no such policy"):
        darm.unhide("m", "s", item="D")
    with pytest.raises(UsageError, match="Give it alone"):
        darm.unhide("m", "s", item="D", all=True)
    assert darm.unhide("m", "s", all=True) == 1
    assert conn.execute("SELECT audience FROM darm.policies").fetchall() == [("t",)]


@pytest.mark.parametrize(
    ("column", "stored", "typed"),
    [("integer", "7", "007"), ("numeric", "1.50", "1.5"), ("text COLLATE anycase", "Tea", "TEA")],
)
def test_items_are_equal_when_their_type_says_so(darm, conn, column, stored, typed):
    if "anycase" in column:
        if not conn.execute("SELECT FROM pg_collation WHERE collprovider = 'i'").rowcount:
            pytest.skip("This server was built without ICU.")
        conn.execute("CREATE COLLATION anycase (provider = icu, locale = 'und-u-ks-level2', deterministic = false)")
    conn.execute(f"CREATE TABLE lines (basket integer, item {column})")
    fill(conn, [["2"]] * 3)
    darm.create("m", **LINES, min_count=2)
    with pytest.warns(HidingWarning):
        darm.hide("m", "s", item=typed)
    with pytest.warns(HidingWarning):
        darm.hide("m", "t", item="no such value")
    fill(conn, [[stored, "2"]] * 3)
    darm.run()
    assert len(matches(conn)) == 2
    assert published(darm, conn) == [["2"]]
    assert darm.sanitize("m", "s", into="copy", margin=1).removed_items == 3
    assert darm.unhide("m", "s", item=stored) == 1


def test_an_item_may_be_named_by_its_label(darm, conn, paper):
    conn.execute("CREATE TABLE names AS SELECT * FROM (VALUES ('A', 'tea'), ('B', 'jam'), ('C', 'jam')) v (id, name)")
    darm.alter("m", labels="names", label_key="id", label="name")
    darm.hide("m", "s", item=["tea", "B"])
    assert matches(conn) == [(["A", "B"],)]
    with pytest.raises(UsageError, match="Several items have the label 'jam': 'B', 'C'"):
        darm.hide("m", "s", item="jam")
    assert darm.hide("m", "s", item="jam (C)").policy == darm.hide("m", "s", item="C").policy


def test_a_label_covers_an_item_that_is_sold_or_named_only_later(darm, conn, paper):
    conn.execute("CREATE TABLE names AS SELECT 'X' AS id, 'launch' AS name")
    darm.alter("m", labels="names", label_key="id", label="name")
    with pytest.warns(HidingWarning):
        darm.hide("m", "s", item=["launch", "A"])
    with pytest.warns(HidingWarning):
        darm.hide("m", "s", item="sequel")
    conn.execute("INSERT INTO lines SELECT basket, unnest('{X,Y}'::text[]) FROM lines WHERE item = 'A'")
    conn.execute("INSERT INTO names VALUES ('Y', 'sequel')")
    darm.run()
    with pytest.raises(DarmError, match=r"'sequel'.*now the label of 'Y'"):
        darm.publish("m", "s", schema="shared")
    with pytest.raises(DarmError, match="now the label of 'Y'"):
        darm.sanitize("m", "s", into="copy")
    darm.unhide("m", "s", item="sequel")
    darm.hide("m", "s", item="sequel")
    released = published(darm, conn)
    assert released
    assert not [items for items in released if "Y" in items or {"A", "X"} <= set(items)]


def test_a_model_with_policies_keeps_its_item_column(darm, conn, paper):
    conn.execute("ALTER TABLE lines ADD name text; UPDATE lines SET name = lower(item)")
    darm.hide("m", "s", items_from="VALUES ('A')")
    with pytest.raises(UsageError, match="policies for 's'"):
        darm.alter("m", item="name")
    assert ["A"] not in published(darm, conn)
    darm.unhide("m", "s", all=True)
    darm.alter("m", item="name")
    assert "a" in [row.item for row in darm.items("m")]


def test_bad_policies_are_refused(darm, conn, paper):
    for options, message in [
        ({}, "Give one of"),
        ({"item": "A", "confidence": 0.5}, "Give one of"),
        ({"if_item": "A"}, "both --if and --then"),
        ({"if_item": "A", "then_item": "A"}, "on both sides"),
        ({"confidence": 90}, "write 90%"),
        ({"item": "\0"}, "NUL"),
    ]:
        with pytest.raises(UsageError, match=message):
            darm.hide("m", "s", **options)
    with pytest.raises(UsageError, match="cannot name an audience"):
        darm.hide("m", " ", item="A")
    with pytest.raises(UsageError, match="no model named"):
        darm.hide("n", "s", item="A")
    assert conn.execute("SELECT count(*) FROM darm.policies").fetchone() == (0,)


def test_an_ordinary_owner_does_it_all_and_nobody_else_reads_a_policy(empty_dsn):
    with accounts(empty_dsn) as create, psycopg.connect(empty_dsn, autocommit=True) as admin:
        owner, staff, supplier = create("owner"), create("staff"), create("supplier")
        admin.execute(f"GRANT CREATE ON DATABASE {admin.info.dbname} TO {owner.quoted}")
        admin.execute(f"GRANT CREATE ON SCHEMA public TO {owner.quoted}")
        with darm_pg.connect(owner.dsn) as darm, psycopg.connect(owner.dsn, autocommit=True) as conn:
            fill(conn, PAPER)
            owner.execute(f"ALTER DEFAULT PRIVILEGES GRANT SELECT ON TABLES TO {staff.quoted}")
            darm.create("m", **LINES, min_count=2)
            darm.hide("m", "s", item=["A", "B"])
            darm.publish("m", "s", schema="shared", grant=supplier.name)
            darm.sanitize("m", "s", into="copy")
            for kind in ("worker", "analyst", "app"):
                darm.grant(staff.name, kind)
        assert supplier.execute("SELECT number FROM shared.release") == [(1,)]
        for name in ("policy", "policies", "policy_matches", "release", "releases"):
            with pytest.raises(psycopg.errors.InsufficientPrivilege):
                staff.execute(f"TABLE darm.{name}")
        with darm_pg.connect(staff.dsn) as darm:
            for operation in (darm.hide, darm.unhide, darm.publish, darm.unpublish):
                with pytest.raises(DarmError, match="who owns the darm schema"):
                    operation("m", "s")


def test_the_commands(dsn, paper):
    def run(line, code=0):
        result = CliRunner().invoke(cli, ["--dsn", dsn, *line.split()])
        assert result.exit_code == code, result.output
        return result

    assert "matches 1 frequent itemset now" in run("hide m s --if B --then D").stderr
    assert "Warning: Model 'm' has no item 'Q'" in run("hide m s --item Q").stderr
    run("unhide m s --item Q")
    run("hide m s", 2)
    assert "{B,D}      2  sensitive" in run("publish m s --dry-run").stdout
    assert run("publish m s --dry-run --list bounds --format csv").stdout == 'items,count,lower_bound\n"{B,D}",2,1\n'
    assert "Release 1 in shared holds 5 itemsets" in run("publish m s --schema shared").stdout
    assert "Removed 1 itemset from the current release" in run("hide m s --item C").stderr
    assert json.loads(run("publish m s --format json").stdout)["release"] == 2
    assert "0 hiding failures" in run("sanitize m s --into one").stdout
    assert json.loads(run("sanitize m s --into two --margin 1 --format json").stdout)["removed_items"] == 4
    assert run("sanitize m s --into three --list ghost-rules --format csv").stdout.startswith("antecedent,consequent")
    assert "already exists. Give another --into" in run("sanitize m s --into one", 1).stderr
    assert "Dropped the release" in run("unpublish m s").stderr
