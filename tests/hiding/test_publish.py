import itertools
import random
import time
from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest

import darm_pg
from darm_pg import DarmError, UsageError
from darm_pg.hiding import extension, withholding
from darm_pg.hiding.publishing import TooClose
from darm_pg.hiding.secrets import HidingWarning
from tests.support.accounts import accounts
from tests.support.inference import provable, read_release
from tests.support.oracle import LINES, count_itemsets, exact, expected, fill, table_baskets

SHOP = ["abc"] * 6 + ["ab"] * 10 + ["ac"] * 8 + ["bd"] * 9 + ["cd"] * 7 + ["d"] * 10


@pytest.fixture
def new_account(dsn):
    with accounts(dsn) as create:
        yield create


@pytest.fixture
def supplier(new_account):
    return new_account("supplier")


@pytest.fixture
def shop(darm, conn):
    fill(conn, SHOP)
    darm.create("m", **LINES, min_count=5, min_confidence=0.2)
    darm.hide("m", "s", item=["a", "b"])


def released(darm, conn, supplier, baskets, hidden, **settings):
    fill(conn, baskets)
    darm.create("m", **LINES, **settings)
    darm.hide("m", "s", **hidden)
    darm.publish("m", "s", schema="shared", grant=supplier.name)
    return read_release(supplier)


def test_mirror_rule_goes_with_the_rule(darm, conn, supplier):
    counts, rules, _ = released(
        darm, conn, supplier, SHOP, {"if_item": "a", "then_item": "b"}, min_count=5, min_confidence=0
    )
    assert (("b",), ("a",)) not in rules
    assert ("a", "b") not in counts
    assert rules[("b",), ("d",)] == 9


def test_supersets_go(darm, conn, supplier):
    counts, _, _ = released(darm, conn, supplier, SHOP, {"item": ["a", "b"]}, min_count=5)
    assert set(expected(SHOP, min_count=5)[0]) - set(counts) == {("a", "b"), ("a", "b", "c")}


@pytest.mark.parametrize("max_length", [None, 3, 2])
def test_subsets_do_not_force_the_count(darm, conn, supplier, max_length):
    baskets = ["abc"] * 6 + ["ab"] * 2 + ["ac"] * 2 + ["d"] * 10
    secret = ("a", "b", "c")
    assert provable({s: n for s, n in count_itemsets(baskets).items() if s != secret}, secret) == 6
    counts, _, line = released(darm, conn, supplier, baskets, {"item": secret}, min_count=5, max_length=max_length)
    assert provable(counts, secret) < line == 5
    assert counts["d",] == 10


@pytest.mark.parametrize("max_length", [None, 2])
def test_a_third_item_does_not_betray_a_pair(darm, conn, supplier, max_length):
    baskets = ["abc"] * 10 + ["d"] * 90
    counts, _, line = released(
        darm, conn, supplier, baskets, {"item": ["a", "b"]}, min_support=0.1, max_length=max_length
    )
    assert provable(counts, ("a", "b")) < line == 10
    assert len(counts.keys() & {("a", "c"), ("b", "c")}) == 1


def test_no_flags_and_nothing_semi_frequent(darm, conn, supplier):
    counts, _, _ = released(darm, conn, supplier, SHOP, {"item": ["a", "b"]}, min_count=8, decrement=0.5)
    assert conn.execute("SELECT count(*) FROM darm.semi_frequent_itemsets").fetchone()[0] > 0
    assert min(counts.values()) >= 8
    query = "SELECT array_agg(DISTINCT column_name::text) FROM information_schema.columns WHERE table_schema = 'shared'"
    assert set(supplier.execute(query)[0][0]) == {
        *("items", "size", "count", "support", "antecedent", "consequent", "confidence", "lift", "leverage"),
        *("conviction", "number", "published_at", "baskets", "min_count", "min_confidence"),
        *("labels", "antecedent_labels", "consequent_labels", "segment"),
    }


def test_releases_are_frozen_and_not_one_erasure_apart(darm, conn, supplier, shop):
    darm.publish("m", "s", schema="shared", grant=supplier.name)
    first = read_release(supplier)
    conn.execute("DELETE FROM lines WHERE basket = 1")
    darm.run()
    # Much deleting and putting back makes no distance.
    conn.execute("CREATE TABLE aside AS TABLE lines; DELETE FROM lines")
    darm.run()
    conn.execute("INSERT INTO lines TABLE aside")
    darm.run()
    with pytest.raises(TooClose, match="only 1 basket away from release 1"):
        darm.publish("m", "s")
    with pytest.warns(HidingWarning, match="would be refused"):
        darm.publish("m", "s", dry_run=True)
    assert read_release(supplier) == first

    darm.unpublish("m", "s")
    darm.alter("m", exclude="d", max_length=1)
    with pytest.raises(TooClose):
        darm.publish("m", "s", schema="shared")
    fill(conn, ["c"] * 12)
    darm.run()
    assert darm.publish("m", "s", schema="shared").release == 2


@pytest.mark.parametrize("exclude", [None, "2.000"])
def test_another_spelling_makes_no_distance(darm, conn, exclude):
    conn.execute(
        "CREATE TABLE lines AS SELECT * FROM generate_series(1, 40) basket, unnest('{1.00,2,3}'::numeric[]) item"
    )
    darm.create("m", **LINES, min_count=5)
    darm.hide("m", "s", item="3")
    darm.publish("m", "s", schema="shared")
    conn.execute("INSERT INTO lines VALUES (41, 1.0)")
    darm.alter("m", exclude=exclude)
    darm.rebuild("m")
    assert "1.0" in [row.item for row in darm.items("m")]
    with pytest.raises(TooClose, match="only 1 basket away"):
        darm.publish("m", "s")


def test_a_swapped_basket_is_too_close_but_the_same_data_is_not(darm, conn, shop):
    darm.publish("m", "s", schema="shared")
    darm.alter("m", min_count=9)
    assert darm.publish("m", "s").release == 2
    conn.execute("UPDATE lines SET item = 'e' WHERE basket = 25 AND item = 'b'")
    darm.run()
    with pytest.raises(TooClose):
        darm.publish("m", "s")
    assert darm.publish("m", "s", min_distance=0).release == 3


@pytest.mark.filterwarnings("ignore::darm_pg.hiding.secrets.HidingWarning")
@pytest.mark.parametrize("seed", range(12))
def test_the_audience_can_neither_read_nor_prove_a_secret(darm, conn, supplier, seed):
    chance, items = random.Random(seed), "abcdefg"
    patterns = [chance.sample(items, chance.randint(2, 6)) for _ in range(4)]

    def draw(count):
        picks = [(chance.choice(patterns), chance.choice(items)) for _ in range(count)]
        return [{item for item in pattern if chance.random() < 0.9} | {noise} for pattern, noise in picks]

    settings = {
        "min_support": chance.choice(["5%", "15%"]),
        "max_length": [None, 2, 3, None, 1, 4][seed % 6],
        "max_consequent": chance.choice([1, "all"]),
    }
    fill(conn, draw(60))
    darm.create("m", **LINES, **settings)
    named, confidence = [], None

    def add_policy():
        nonlocal confidence
        if chance.random() < 0.2:
            darm.hide("m", "s", confidence=(confidence := min(confidence or 1, chance.choice([0.95, 1]))))
        else:
            named.append(tuple(sorted(chance.sample(items, chance.choice([2, 2, 3, 4])))))
            darm.hide("m", "s", item=named[-1])

    def check(baskets):
        counts, rules, line = read_release(supplier)
        frequent, _, true_rules = expected(baskets, **settings)
        confident = expected(baskets, **settings, min_confidence=confidence)[2] if confidence else ()
        assert line - 1 < exact(settings["min_support"]) * len(baskets) <= line
        assert counts.items() <= (frequent | {(): len(baskets)}).items()
        assert rules == {(a, c): n[0] for (a, c), n in true_rules.items() if tuple(sorted(a + c)) in counts}
        for secret in {*named, *(tuple(sorted(a + c)) for a, c in confident)}:
            assert not any(set(secret) <= set(itemset) for itemset in counts)
            assert provable(counts, secret) < line
        return counts

    add_policy()
    for _ in range(3):
        baskets = table_baskets(conn)
        report = darm.publish("m", "s", schema="shared", grant=supplier.name, min_distance=0)
        before = check(baskets)
        assert len(before) - 1 == report.itemsets
        assert {one.items for one in report.list_withheld()} == expected(baskets, **settings)[0].keys() - before.keys()
        for bound in report.list_bounds():
            true_count = sum(set(bound.items) <= set(basket) for basket in baskets)
            assert provable(before, bound.items) <= bound.lower_bound <= true_count
        conn.execute("DELETE FROM lines WHERE basket = ANY (%s)", [chance.sample(range(80), 25)])
        fill(conn, draw(20))
        darm.run()
        add_policy()
        assert check(baskets).keys() <= before.keys()


def test_two_releases_do_not_each_keep_another_term(darm, conn, supplier):
    baskets = ["abc"] * 20 + ["ac"] + ["d"] * 90
    first, _, _ = released(darm, conn, supplier, baskets, {"item": ["a", "b"]}, min_count=10)
    fill(conn, ["bc"] * 15)
    darm.run()
    darm.publish("m", "s")
    assert read_release(supplier)[0].keys() == first.keys()


def test_measures_equal_the_views(darm, conn):
    fill(conn, ["xabc"] * 3 + ["xab"] * 2 + ["xa", "xc", "xz"])
    darm.create("m", **LINES, min_count=1, min_confidence=0.1, max_consequent="all")
    darm.publish("m", "s", schema="shared", hide_nothing=True)
    for table, columns in {
        "rules": "antecedent, consequent, count, support, confidence, lift, leverage, conviction",
        "frequent_itemsets": "items, size, count, support",
    }.items():
        ours = conn.execute(f"SELECT {columns} FROM shared.{table} ORDER BY 1, 2").fetchall()
        assert ours == conn.execute(f"SELECT {columns} FROM darm.{table} ORDER BY 1, 2").fetchall()
        assert ours


def test_dry_run_says_what_and_why_and_changes_nothing(darm, conn):
    fill(conn, ["abc"] * 10 + ["d"] * 90)
    darm.create("m", **LINES, min_support=0.1)
    darm.hide("m", "s", item=["a", "b"])
    report = darm.publish("m", "s", schema="shared", dry_run=True)
    sensitive, innocent, superset = report.list_withheld()
    assert [one.reason for one in (sensitive, innocent, superset)] == ["sensitive", "inference", "superset"]
    assert innocent.protects == superset.protects == ("a", "b")
    assert [tuple(sorted(r.antecedent + r.consequent)) for r in report.list_lost_rules()] == [innocent.items] * 2
    assert [(b.items, b.count, b.lower_bound) for b in report.list_bounds()] == [(("a", "b"), 10, 0)]
    assert (report.sensitive_itemsets, report.lost_itemsets, report.lost_rules) == (2, 1, 2)
    assert conn.execute("SELECT to_regnamespace('shared'), count(*) FROM darm.releases").fetchone() == (None, 0)


@pytest.mark.parametrize("secret", ["ab", "bc", "abd", "bcde"])
def test_a_reported_bound_allows_for_infrequent_supersets(darm, conn, supplier, secret):
    for third in sorted(set("abcdef") - set(secret)):
        conn.execute("DROP TABLE IF EXISTS lines")
        baskets = [secret] * 9 + [secret + third] * 3 + [(secret + third).replace(item, "") for item in secret] * 7
        fill(conn, baskets + [part or "z" for part in itertools.combinations(secret, len(secret) - 2)] * 30)
        darm.create("m", **LINES, min_count=10)
        darm.hide("m", "s", item=[*secret])
        (bound,) = darm.publish("m", "s", schema="shared", grant=supplier.name).list_bounds()
        assert 3 <= provable(read_release(supplier)[0], tuple(secret)) <= bound.lower_bound < 10
        darm.drop("m")


def test_the_role_reads_its_release_and_nothing_else(darm, conn, new_account, supplier, shop):
    rival = new_account("rival")
    conn.execute(f"ALTER DEFAULT PRIVILEGES GRANT ALL ON TABLES TO {rival.quoted}")
    conn.execute(f"ALTER DEFAULT PRIVILEGES GRANT ALL ON SCHEMAS TO {rival.quoted}")
    darm.publish("m", "s", schema="shared", grant=supplier.name)
    darm.publish("m", "other", schema="other", hide_nothing=True)
    readable = """SELECT relnamespace::regnamespace::text, relname FROM pg_class
                  WHERE oid >= 16384 AND has_any_column_privilege(oid, 'SELECT') ORDER BY 2"""
    assert supplier.execute(readable) == [("shared", name) for name in ("frequent_itemsets", "release", "rules")]
    assert rival.execute(readable) == []
    for statement in ("DELETE FROM shared.rules", "CREATE TABLE shared.mine ()", "TABLE darm.rules"):
        with pytest.raises(psycopg.errors.InsufficientPrivilege):
            supplier.execute(statement)
    conn.execute("ANALYZE")
    assert supplier.execute("SELECT * FROM pg_stats WHERE schemaname IN ('shared', 'darm', 'public')") == []
    with pytest.raises(DarmError, match=r"may read shared\."):
        darm.publish("m", "other", grant=supplier.name, hide_nothing=True)


@pytest.mark.parametrize("way", ["analyst", "app", "column", "group", "view", "pg_read_all_data"])
def test_a_role_that_can_get_around_the_release_is_refused(darm, conn, new_account, supplier, shop, way):
    if way in ("analyst", "app"):
        darm.grant(supplier.name, way)
    elif way == "column":
        conn.execute(f"GRANT SELECT (item) ON lines TO {supplier.quoted}")
    elif way == "view":
        conn.execute("CREATE VIEW one AS TABLE darm.rules; CREATE MATERIALIZED VIEW two AS TABLE one")
        conn.execute("GRANT SELECT ON two TO PUBLIC")
    elif way == "group":
        group = new_account("staff").quoted
        conn.execute(f"ALTER ROLE {supplier.quoted} NOINHERIT")
        conn.execute(f"GRANT SELECT ON lines TO {group}; GRANT {group} TO {supplier.quoted}")
    else:
        conn.execute(f"GRANT {way} TO {supplier.quoted}")
    with pytest.raises(DarmError, match="would hide nothing from it"):
        darm.publish("m", "s", schema="shared", grant=supplier.name)
    assert conn.execute("SELECT to_regnamespace('shared')").fetchone() == (None,)


def test_a_reader_neither_blocks_a_replacement_nor_sees_half_of_it(darm, conn, supplier, shop):
    darm.publish("m", "s", schema="shared", grant=supplier.name)
    conn.execute("CREATE VIEW mine AS TABLE shared.rules")
    query = "SELECT number, (SELECT count(*) FROM shared.frequent_itemsets) FROM shared.release"
    with psycopg.connect(supplier.dsn) as reader:
        reader.isolation_level = psycopg.IsolationLevel.REPEATABLE_READ
        assert reader.execute(query).fetchall() == [(1, 8)]
        assert darm.hide("m", "s", item="d").removed_from_release == 3
        darm.publish("m", "s")
        assert reader.execute(query).fetchall() == [(1, 8)]
    assert supplier.execute(query) == [(2, 5)]


def test_a_policy_added_during_a_publish_applies_to_it(dsn, darm, conn, shop):
    darm.publish("m", "s", schema="shared")
    with darm_pg.connect(dsn) as other, ThreadPoolExecutor() as pool, psycopg.connect(dsn) as blocker:
        blocker.execute("LOCK shared.rules")  # The publish stops just before it writes.
        work = []
        for call in (lambda: darm.publish("m", "s"), lambda: other.hide("m", "s", item="d")):
            work.append(pool.submit(call))
            while not work[-1].done() and conn.execute("SELECT FROM pg_locks WHERE NOT granted").rowcount < len(work):
                time.sleep(0.01)
    assert (work[0].result().release, work[1].result().removed_from_release) == (2, 3)
    assert conn.execute("SELECT count(*) FROM shared.frequent_itemsets WHERE 'd' = ANY (items)").fetchone() == (0,)


def test_a_release_is_followed_when_renamed_moved_or_dropped(darm, conn, shop):
    darm.publish("m", "s", schema="shared")
    conn.execute('ALTER SCHEMA shared RENAME TO "50% Off"')
    assert darm.hide("m", "s", item=["c", "d"]).removed_from_release == 2
    assert darm.publish("m", "s").schema == "50% Off"
    darm.publish("m", "s", schema="elsewhere")
    assert conn.execute("SELECT count(*) FROM pg_namespace WHERE nspname = '50% Off'").fetchone() == (0,)
    conn.execute("ALTER TABLE elsewhere.rules RENAME TO old_rules")
    with pytest.raises(DarmError, match="no longer as it was published"):
        darm.hide("m", "s", item="d")
    conn.execute("DROP SCHEMA elsewhere CASCADE")
    assert darm.hide("m", "s", item="d").is_new
    assert darm.publish("m", "s", schema="elsewhere").release == 4


def test_releases_work_under_logical_replication(darm, conn, shop):
    conn.execute("CREATE PUBLICATION everything FOR ALL TABLES")
    with pytest.raises(DarmError, match="--allow-published"):
        darm.publish("m", "s", schema="shared")
    darm.install(allow_published=True)
    darm.publish("m", "s", schema="shared")
    assert darm.publish("m", "s").release == 2


def test_bad_requests_are_refused(darm, conn, supplier, shop):
    conn.execute(f"CREATE SCHEMA theirs AUTHORIZATION {supplier.quoted}")
    for options, message in [
        ({}, "Give --schema"),
        ({"schema": "public"}, "is in use"),
        ({"schema": "darm"}, "is in use"),
        ({"schema": "a.b"}, "cannot name a schema"),
        ({"schema": "pg_temp"}, "cannot name a schema"),
        ({"schema": "x", "grant": "public"}, "no role named"),
        ({"schema": "x", "min_distance": -1}, "whole number"),
        ({"schema": "theirs"}, "could replace a release"),
    ]:
        with pytest.raises(DarmError, match=message):
            darm.publish("m", "s", **options)
    with pytest.raises(UsageError, match=r"'typo' has no policy.*These have some: 's'\..*--hide-nothing"):
        darm.publish("m", "typo", schema="x")
    with pytest.raises(UsageError, match="never published"):
        darm.unpublish("m", "s")


def test_past_a_limit_nothing_is_published(darm, conn, shop, monkeypatch):
    darm.alter("m", max_length=2)
    for module, limit in ((withholding, "STEP_LIMIT"), (extension, "ENTRY_LIMIT")):
        with monkeypatch.context() as patch:
            patch.setattr(module, limit, 1)
            with pytest.raises(DarmError, match="Hide"):
                darm.publish("m", "s", schema="shared")
    assert conn.execute("SELECT to_regnamespace('shared')").fetchone() == (None,)


def test_pending_changes_are_mentioned_and_an_empty_model_publishes(darm, conn, shop):
    conn.execute("DELETE FROM lines")
    with pytest.warns(HidingWarning, match="stale"):
        assert darm.publish("m", "s", schema="shared").baskets == len(SHOP)
    darm.run()
    with pytest.warns(HidingWarning, match="no item"):
        assert darm.publish("m", "s").itemsets == 0
    assert conn.execute("SELECT count(*) FROM shared.rules").fetchone() == (0,)


def test_drop_and_uninstall_take_releases_but_nothing_of_the_user_s(darm, conn, supplier, shop):
    darm.create("n", **LINES, min_count=5)
    conn.execute("CREATE SCHEMA prepared")
    for number, (model, schema) in enumerate(zip("mnn", ("shared", "prepared", "crowded"), strict=True)):
        darm.publish(model, str(number), schema=schema, hide_nothing=True, grant=[supplier.name][: number == 1])
    conn.execute("CREATE VIEW mine AS TABLE shared.rules; CREATE TABLE crowded.notes ()")
    for remove in (darm.uninstall, lambda: darm.drop("m")):
        with pytest.raises(DarmError, match=r"view public\.mine depends"):
            remove()
    assert [run.mode for run in darm.run()] == ["idle", "idle"]
    conn.execute("DROP VIEW mine")
    darm.drop("m")
    left = "SELECT to_regnamespace('shared'), (SELECT count(*) FROM darm.policy), count(*) FROM darm.releases"
    assert conn.execute(left).fetchone() == (None, 0, 2)
    darm.uninstall()
    tables = "SELECT oid::regclass::text FROM pg_class WHERE oid >= 16384 AND relkind = 'r' ORDER BY 1"
    assert list(itertools.chain(*conn.execute(tables))) == ["crowded.notes", "lines"]
    assert supplier.execute("SELECT has_schema_privilege('prepared', 'USAGE')") == [(False,)]
