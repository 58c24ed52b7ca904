"""hide --items-from, publish --involving, and labels in releases."""

import gzip
from pathlib import Path

import psycopg
import pytest
from click.testing import CliRunner
from psycopg.conninfo import make_conninfo

import darm_pg
from darm_pg import DarmError, UsageError
from darm_pg.cli import cli
from darm_pg.hiding.secrets import HidingWarning
from tests.support.accounts import accounts
from tests.support.inference import least_possible, subsets
from tests.support.oracle import LINES, count_itemsets, expected, fill, table_baskets

BASKETS = ["abc"] * 6 + ["ab"] * 10 + ["acp"] * 8 + ["bdq"] * 9 + ["cd"] * 7 + ["dep"] * 10 + ["e"] * 4
SETTINGS = {"min_count": 5, "min_confidence": 0.2}
PRIVATE = "SELECT id FROM products WHERE brand = 'Private'"
THEIRS = "SELECT id FROM products WHERE brand = 'Acme'"


@pytest.fixture
def shop(darm, conn):
    fill(conn, BASKETS)
    conn.execute(
        """CREATE TABLE products (id text, name text, brand text);
           INSERT INTO products VALUES ('a', 'tea', 'Acme'), ('b', 'jam', 'Other'), ('c', 'jam', 'Other'),
               ('d', NULL, 'Other'), ('p', 'own tea', 'Private'), ('q', 'own jam', 'Private')"""
    )
    darm.create("m", **LINES, **SETTINGS, labels="products", label_key="id", label="name")


def counts_in(conn, schema="shared"):
    return {tuple(items): n for items, n in conn.execute(f"SELECT items, count FROM {schema}.frequent_itemsets")}


def items_in(conn, schema="shared"):
    return {item for itemset in counts_in(conn, schema) for item in itemset}


def test_each_returned_item_is_secret_also_one_that_joins_later(darm, conn, shop):
    frequent = expected(BASKETS, **SETTINGS)[0]
    hidden = darm.hide("m", "s", items_from=PRIVATE + ";")
    assert hidden.matches == sum(bool({"p", "q"} & set(itemset)) for itemset in frequent)
    assert not darm.hide("m", "s", items_from=PRIVATE).is_new
    assert conn.execute("SELECT kind, items_from FROM darm.policies").fetchall() == [("query", PRIVATE)]
    darm.publish("m", "s", schema="shared")
    assert counts_in(conn) == {itemset: n for itemset, n in frequent.items() if not {"p", "q"} & set(itemset)}

    conn.execute("UPDATE products SET brand = 'Private' WHERE id = 'c'")
    darm.publish("m", "s")
    assert items_in(conn) == set("abde")
    darm.sanitize("m", "s", into="copy", margin=1)
    assert set().union(*table_baskets(conn, "copy")) == set("abde")
    assert darm.unhide("m", "s", items_from=PRIVATE) == 1


def test_a_query_restricts_the_current_release(darm, conn, shop):
    darm.publish("m", "s", schema="shared", hide_nothing=True)
    before = len(counts_in(conn))
    assert darm.hide("m", "s", items_from=PRIVATE).removed_from_release == before - len(counts_in(conn)) > 0
    assert items_in(conn) == set("abcde")
    assert conn.execute("SELECT labels FROM shared.frequent_itemsets WHERE items = '{a}'").fetchone() == (["tea"],)


def test_involving_gives_those_rules_and_what_they_need_and_is_kept(darm, conn, shop):
    darm.hide("m", "s", items_from=PRIVATE)
    frequent, _, rules = expected([basket.strip("pq") for basket in BASKETS], **SETTINGS)
    wanted = {subset for itemset in frequent if "a" in itemset for subset in subsets(itemset) if subset}
    for options in ({"schema": "shared", "involving": THEIRS}, {}):
        report = darm.publish("m", "s", **options)
        assert counts_in(conn) == {itemset: frequent[itemset] for itemset in wanted}
        released = conn.execute("SELECT antecedent, consequent FROM shared.rules").fetchall()
        assert sorted((tuple(a), tuple(c)) for a, c in released) == sorted(r for r in rules if "a" in r[0] + r[1])
        assert (report.involving, report.rules, report.lost_itemsets) == (THEIRS, len(released), 0)
        assert {one.items for one in report.list_withheld()} == {("a", "p"), ("a", "c", "p")}

    darm.hide("m", "s", item=["a", "c"])  # Nothing is left that needs c.
    assert counts_in(conn).keys() == {("a",), ("b",), ("a", "b")}
    assert darm.publish("m", "s", everything=True).involving is None
    assert "e" in items_in(conn)
    with pytest.raises(UsageError, match="Give one of them"):
        darm.publish("m", "s", everything=True, involving=THEIRS)


def test_the_audit_holds_for_a_narrowed_release(darm, conn):
    baskets = ["abc"] * 10 + ["d"] * 90
    fill(conn, baskets)
    darm.create("m", **LINES, min_count=10)
    darm.hide("m", "s", item=["a", "b"])
    darm.publish("m", "s", schema="shared", involving="VALUES ('c')")
    assert least_possible(counts_in(conn) | {(): 100}, "ab", "abc") < 10
    assert len(counts_in(conn)) == 3
    # Without c there is nothing to infer from, so nothing innocent goes.
    assert darm.publish("m", "s", involving="VALUES ('d')").lost_itemsets == 0


def test_releases_carry_labels_beside_the_items(darm, conn, shop):
    darm.hide("m", "s", items_from=PRIVATE)
    darm.publish("m", "s", schema="shared")
    names = {"a": "tea", "b": "jam", "c": "jam", "d": "d", "e": "e"}
    pairs = conn.execute(
        """SELECT items, labels FROM shared.frequent_itemsets
           UNION ALL SELECT antecedent || consequent, antecedent_labels || consequent_labels FROM shared.rules"""
    ).fetchall()
    assert len(pairs) > 20
    assert [labels for _, labels in pairs] == [[names[item] for item in items] for items, _ in pairs]
    darm.publish("m", "s", labels=False)
    assert conn.execute("SELECT DISTINCT antecedent_labels FROM shared.rules").fetchall() == [(None,)]


@pytest.mark.parametrize(
    ("column", "stored", "query"),
    [
        ("integer", "7", "SELECT 7.0"),
        ("integer", "7", "VALUES ('007'), (NULL)"),
        ("text", "7", "SELECT 7 -- A comment, with a % sign."),
        ("numeric", "1.50", "SELECT 1.5"),
        ("date", "2026-03-02", "SELECT date '2/3/2026'"),
        ("timestamptz", "2026-03-02 00:00+00", "SELECT timestamptz '2026-03-02 09:00'"),
    ],
)
def test_returned_values_are_compared_as_items(dsn, darm, conn, column, stored, query):
    conn.execute(f"CREATE TABLE lines (basket integer, item {column})")
    fill(conn, [[stored]] * 3)
    darm.create("m", **LINES, min_count=2)
    with darm_pg.connect(make_conninfo(dsn, options="-c DateStyle=SQL,DMY -c TimeZone=Asia/Tokyo")) as abroad:
        assert abroad.hide("m", "s", items_from=query).matches == 1
    assert darm.publish("m", "s", schema="shared").itemsets == 0


def test_a_query_means_what_it_did_to_its_author(dsn, darm, conn, shop):
    conn.execute(
        """CREATE SCHEMA "My Shop"; CREATE EXTENSION citext SCHEMA "My Shop";
           CREATE TABLE "My Shop".products AS SELECT id, upper(brand)::"My Shop".citext AS brand FROM products"""
    )
    query = "SELECT id FROM products WHERE brand IS NOT DISTINCT FROM 'private'"
    with darm_pg.connect(make_conninfo(dsn, options='-c search_path="My\\ Shop"')) as author:
        author.hide("m", "s", items_from=query)
    darm.publish("m", "s", schema="shared")
    assert items_in(conn) == set("abcde")
    assert darm.unhide("m", "s", items_from=query) == 1


@pytest.mark.parametrize(
    "query",
    [
        "DELETE FROM products RETURNING id",
        "WITH gone AS (DELETE FROM products RETURNING id) TABLE gone",
        "SELECT wipe()",
        "SELECT nextval('counter')",
        "SELECT 'a')) item); DELETE FROM products; SELECT ARRAY(SELECT 1 FROM unnest(ARRAY(SELECT 1",
        "SELECT id, name FROM products",
        "SELECT id FROM missing",
        "",
    ],
)
def test_a_bad_query_is_refused_and_changes_nothing(darm, conn, shop, query):
    conn.execute(
        """CREATE SEQUENCE counter;
           CREATE FUNCTION wipe() RETURNS text LANGUAGE sql AS 'DELETE FROM products RETURNING id'"""
    )
    with pytest.raises(UsageError, match=r"--items-from .* failed: .*Give one SELECT"):
        darm.hide("m", "s", items_from=query)
    with pytest.raises(UsageError, match=r"--involving .* failed"):
        darm.publish("m", "s", schema="shared", involving=query, hide_nothing=True)
    state = "SELECT count(*), (SELECT is_called FROM counter), (SELECT count(*) FROM darm.policies) FROM products"
    assert conn.execute(state).fetchone() == (6, False, 0)


def test_a_query_that_breaks_later_stops_the_release_until_it_is_removed(darm, conn, shop):
    darm.hide("m", "s", items_from=PRIVATE)
    conn.execute("ALTER TABLE products DROP brand")  # A policy is in no migration's way.
    with pytest.raises(UsageError, match='"brand" does not exist'):
        darm.publish("m", "s", schema="shared")
    with pytest.raises(UsageError, match='"brand" does not exist'):
        darm.sanitize("m", "s", into="copy")
    assert darm.unhide("m", "s", items_from=PRIVATE) == 1


def test_a_query_that_returns_no_item_is_pointed_out(darm, shop):
    with pytest.warns(HidingWarning, match="not their labels"):
        darm.hide("m", "s", items_from="SELECT name FROM products")
    with pytest.warns(HidingWarning, match="hides nothing now"):
        darm.publish("m", "s", schema="shared")


def test_a_query_has_the_owner_s_rights_whoever_publishes_and_row_security_hides_nothing_from_it(empty_dsn):
    with accounts(empty_dsn) as create, psycopg.connect(empty_dsn, autocommit=True) as admin:
        owner = create("owner")
        admin.execute(
            f"""GRANT CREATE ON DATABASE {admin.info.dbname} TO {owner.quoted};
                GRANT CREATE ON SCHEMA public TO {owner.quoted}; CREATE TABLE own AS SELECT 'p' AS id"""
        )
        with darm_pg.connect(owner.dsn) as darm, psycopg.connect(owner.dsn, autocommit=True) as conn:
            fill(conn, BASKETS)
            darm.create("m", **LINES, **SETTINGS)
        with darm_pg.connect(empty_dsn) as superuser:
            with pytest.raises(UsageError, match=r"permission denied.*owns the darm schema"):
                superuser.hide("m", "s", items_from="TABLE own")
            admin.execute(f"GRANT SELECT ON own TO {owner.quoted}")
            superuser.hide("m", "s", items_from="TABLE own")
            admin.execute("ALTER TABLE own ENABLE ROW LEVEL SECURITY")
            with pytest.raises(DarmError, match="row-level security"):
                superuser.publish("m", "s", schema="shared")


def test_the_commands(dsn, conn, shop):
    def run(*arguments):
        result = CliRunner().invoke(cli, ["--dsn", dsn, *arguments])
        assert result.exit_code == 0, result.output
        return result.output

    assert "matches 11 frequent itemsets" in run("hide", "m", "s", "--items-from", PRIVATE)
    assert THEIRS in run("publish", "m", "s", "--schema", "shared", "--involving", THEIRS)
    assert items_in(conn) == set("abc")
    assert THEIRS not in run("publish", "m", "s", "--everything", "--no-labels")
    assert "Removed the policy" in run("unhide", "m", "s", "--items-from", PRIVATE)


@pytest.mark.filterwarnings("ignore::darm_pg.hiding.secrets.HidingWarning")
def test_a_release_and_policies_of_the_first_version_go_on_working(empty_dsn):
    here = Path(__file__).parent
    with accounts(empty_dsn) as create, psycopg.connect(empty_dsn, autocommit=True) as conn:
        with psycopg.connect(empty_dsn) as loader:
            for dump in (here.parent / "dumps" / "0.1.0.sql.gz", here / "published_by_0.1.0.sql.gz"):
                loader.execute(gzip.decompress(dump.read_bytes()))
        supplier = create("supplier")
        conn.execute(
            f"""GRANT USAGE ON SCHEMA for_acme TO {supplier.quoted};
                GRANT SELECT ON for_acme.rules TO {supplier.quoted};
                CREATE VIEW mine AS TABLE for_acme.frequent_itemsets"""
        )
        before = counts_in(conn, "for_acme")
        with darm_pg.connect(empty_dsn) as darm:
            darm.install()
            assert counts_in(conn, "for_acme") == before
            assert conn.execute("SELECT kind FROM darm.policies ORDER BY policy").fetchall() == [
                ("rule",),
                ("confidence",),
            ]
            assert darm.hide("lines", "acme", item="d").removed_from_release
            assert counts_in(conn, "for_acme") == {itemset: n for itemset, n in before.items() if "d" not in itemset}
            darm.run()
            assert darm.publish("lines", "acme", min_distance=0).release == 2
        counts = counts_in(conn, "for_acme")
        assert counts.items() <= count_itemsets(table_baskets(conn)).items()
        assert ("a", "b") not in counts
        assert conn.execute("SELECT count(*) FROM mine").fetchone() == (len(counts),)
        rules = supplier.execute("SELECT antecedent, antecedent_labels FROM for_acme.rules")
        assert [labels for _, labels in rules] == [[item.upper() for item in items] for items, _ in rules] != []
