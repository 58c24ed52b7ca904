"""`rules`, `itemsets` and `recommend` from Python and on the command line."""

import csv
import io
import json
import operator
from fractions import Fraction
from functools import partial

import psycopg
import pytest
import sqlalchemy as sa
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from click.testing import CliRunner

from darm_pg import views
from darm_pg.cli import cli
from tests.support import analyst, oracle
from tests.support.analyst import create, random_baskets

ODD_NAMES = ["NULL", "", 'x"y', "{z}", "é", "007", "7", "=1+1", "<b>", 'a,"b', "\x1b[2J\n\\", "\x01\x02"]
SHOP = ["abc", "abc", "ab", "ab", "a", "c", "cd", "d"]


@pytest.fixture
def run(dsn):
    def invoke(*words, exit_code=0):
        result = CliRunner().invoke(cli, ["--dsn", dsn, *words], catch_exceptions=False)
        assert result.exit_code == exit_code, result.output
        return result

    return invoke


@pytest.fixture
def engine(dsn):
    return sa.create_engine("postgresql+psycopg://", creator=lambda: psycopg.connect(dsn), poolclass=sa.NullPool)


def names(rules):
    return ["".join(rule.antecedent) + ">" + "".join(rule.consequent) for rule in rules]


def lines(result):
    return [json.loads(line) for line in result.stdout.splitlines()]


def test_filters_order_and_limit(darm, conn):
    create(darm, conn, SHOP, min_count=2)
    assert names(darm.rules("m")) == ["ac>b", "b>a", "bc>a", "a>b", "ab>c", "b>c", "c>b", "c>a"]
    assert names(darm.rules("m", if_item=["a", "c"])) == ["ac>b"]
    assert names(darm.rules("m", then_item="a", max_size=2)) == ["b>a", "c>a"]
    assert names(darm.rules("m", item="c", min_confidence="90%", limit=1)) == ["ac>b"]
    assert names(darm.rules("m", sort=["count", "lift:asc", "confidence:asc"], limit=2)) == ["a>b", "b>a"]
    assert [row.items for row in darm.itemsets("m", min_size=2, min_support=0.5)] == [["a", "b"]]
    assert [row.items for row in darm.itemsets("m", kind="maximal")] == [["d"], ["a", "b", "c"]]
    assert [(row.item, row.count) for row in darm.items("m")] == [("a", 5), ("b", 4), ("c", 4), ("d", 2)]


def test_conditions_on_measures_are_exact(darm, conn):
    baskets = random_baskets(5, 20, "abcde")
    create(darm, conn, baskets, min_count=2, min_confidence=0)
    rules = oracle.expected(baskets, min_count=2, min_confidence=0)[2]
    values = [analyst.measures(20, x, y, z) for z, x, y in rules.values()]
    for measure in values[0].keys() - {"cosine", "phi"}:
        known = [row[measure] for row in values if row[measure] is not None]
        # The bound is one of the values as a float prints it, so that a comparison of floats would see a tie.
        bound = repr(float(sorted(known)[len(known) // 2]))
        for sign, holds in ((">=", operator.ge), ("<=", operator.le), ("=", operator.eq)):
            found = darm.rules("m", having=f"{measure} {sign} {bound}")
            assert len(found) == sum(holds(value, Fraction(bound)) for value in known), (measure, sign)
    assert len(darm.rules("m", having="cosine >= 0.5")) == sum(4 * z * z >= x * y for z, x, y in rules.values())
    assert len(darm.rules("m", having="phi < 0")) == sum(20 * z < x * y for z, x, y in rules.values())


def test_costly_filters_give_the_same_rows_under_a_limit(darm, conn):
    create(darm, conn, random_baskets(1, 2000), min_count=100, min_confidence=0.3)
    every = darm.rules("m", measures="all")
    expected = names(rule for rule in every if rule.p_adjusted <= 0.05 and not rule.redundant and rule.size > 2)
    options = {"significant": True, "non_redundant": True, "min_size": 3}
    assert 3 < len(expected) < len(every)
    assert names(darm.rules("m", **options)) == expected
    assert names(darm.rules("m", **options, limit=3)) == expected[:3]
    assert names(darm.rules("m", having="p_value > 0.5", limit=2)) == names(r for r in every if r.p_value > 0.5)[:2]


def test_odd_names_stay_text_in_every_format(darm, conn, run):
    create(darm, conn, [[name, "hub"] for name in ODD_NAMES] + [["other"]], min_count=1, min_confidence=1)
    expected = [[name] for name in sorted(ODD_NAMES)]
    assert [row["antecedent"] for row in lines(run("rules", "m", "--format", "json"))] == expected
    cells = [row[0] for row in csv.reader(io.StringIO(run("rules", "m", "--format", "csv").stdout))][1:]
    assert [conn.execute("SELECT %s::text[]", [cell]).fetchone()[0] for cell in cells] == expected
    assert all(cell.startswith("{") for cell in cells)

    recommend = ("recommend", "m", "hub", "-k", "20", "--no-fill")
    assert [[row["item"]] for row in lines(run(*recommend, "--format", "json"))] == expected
    cells = [row["item"] for row in csv.DictReader(io.StringIO(run(*recommend, "--format", "csv").stdout))]
    assert cells == [name.replace("=", "'=") for name in sorted(ODD_NAMES)]
    for table in (run("rules", "m").stdout, run(*recommend).stdout):
        assert len(table.splitlines()) == len(ODD_NAMES) + 2
        assert table.replace("\n", "").isprintable()
    for name in ODD_NAMES:
        assert [row["antecedent"] for row in lines(run("rules", "m", "--if", name, "--format", "json"))] == [[name]]


def test_infinity_and_null_in_exports(darm, conn, run):
    create(darm, conn, ["abc", "c"], min_count=1)
    words = ("rules", "m", "--if", "a", "--max-size", "2", "--measure", "conviction", "--format")
    assert [row["conviction"] for row in lines(run(*words, "json"))] == ["Infinity", None]
    assert [row["conviction"] for row in csv.DictReader(io.StringIO(run(*words, "csv").stdout))] == ["Infinity", ""]


def test_labels_stand_in_for_items(darm, conn, run):
    conn.execute("CREATE TABLE products (sku text, name text); INSERT INTO products VALUES ('a', 'Tea'), ('b', '=Jam')")
    create(darm, conn, SHOP, min_count=2, labels="products", label_key="sku", label="name")
    words = ("rules", "m", "--if", "Tea", "--limit", "1", "--format", "json")
    assert [(row["antecedent"], row["consequent"]) for row in lines(run(*words))] == [(["Tea", "c"], ["=Jam"])]
    assert lines(run(*words, "--no-labels"))[0]["antecedent"] == ["a", "c"]
    assert darm.rules("m", non_redundant=True, limit=1)[0].consequent == ["=Jam"]
    (row,) = darm.recommend("m", ["Tea"], 1)
    assert (row.item, row.label, row.antecedent) == ("b", "=Jam", ["Tea"])

    conn.execute("DROP TABLE products")
    result = run("rules", "m", "--limit", "1")
    assert "{a,c}" in result.stdout
    assert "labels of model m are left out" in result.stderr


@pytest.mark.parametrize(
    ("settings", "words", "cause"),
    [
        ({"min_support": "90%"}, ["rules"], "No item reaches the model's --min-support 90% of 8 baskets"),
        ({"min_count": 5}, ["rules"], "No pair of items reaches the model's --min-count 5"),
        ({"min_count": 5}, ["recommend", "a", "--no-fill"], "No pair of items reaches the model's --min-count 5"),
        ({"max_length": 1}, ["rules"], "--max-length 1"),
        ({"where": "basket > 4", "min_count": 1, "min_confidence": 0.9}, ["rules"], "--min-confidence 90%"),
        ({"where": "false"}, ["itemsets"], "has no baskets"),
        ({}, ["rules", "--if", "a", "--min-lift", "9"], "that passes --if 'a' also passes --min-lift 9"),
        ({}, ["rules", "--then", "z"], "--then 'z' (the model has no such item)"),
        ({}, ["rules", "--significant", "--limit", "5"], "--significant"),
        ({}, ["rules", "--changes"], "No rule has crossed"),
        ({}, ["itemsets", "--semi-frequent"], "--decrement 5%"),
        (
            {},
            ["recommend", "d", "z", "--no-fill"],
            "--min-count 2 adds an item to this cart.\nNo item is spelled",
        ),
    ],
)
def test_an_empty_result_names_its_cause(darm, conn, run, settings, words, cause):
    create(darm, conn, SHOP, **{"min_count": 2} | settings)
    for output_format in ("table", "json"):
        result = run(words[0], "m", *words[1:], "--format", output_format)
        assert result.stdout == ""
        assert cause in result.stderr


def test_notes_say_what_the_rows_leave_out(darm, conn):
    create(darm, conn, SHOP, min_count=2)
    assert darm.rules("m", min_confidence=0.5, min_support="25%", min_count=2).notes == []
    assert "below the model's --min-confidence 50%" in darm.rules("m", min_confidence="10%").notes[0]
    assert "below the model's --min-count 2" in darm.itemsets("m", min_support=0.1).notes[0]
    oracle.fill(conn, ["cd"])
    assert "stale" in darm.rules("m").notes[0]
    darm.run()
    assert names(darm.rule_changes("m", then_item="c")) == ["d>c"]


def test_wrong_usage(darm, conn, run):
    create(darm, conn, SHOP, min_count=2)
    for words, message in [
        (["rules", "x"], "The models are: m"),
        (["rules", "m", "--sort", "lfit"], "Choose from"),
        (["rules", "m", "--sort", "lift:up"], "lift:asc"),
        (["rules", "m", "--having", "lift > 1; SELECT 1"], "is not a condition"),
        (["rules", "m", "--min-confidence", "80"], "Write a share"),
        (["rules", "m", "--min-lift", "nan"], "is not a condition"),
        (["rules", "m", "--limit", "-1"], "--limit is -1"),
        (["rules", "m", "--changes", "--significant"], "Drop --changes"),
        (["itemsets", "m", "--having", "lift > 1"], "Choose from"),
        (["itemsets", "m", "--closed", "--maximal"], "Give one of them"),
    ]:
        assert message in run(*words, exit_code=2).stderr


def test_frames(darm, conn):
    create(darm, conn, SHOP, min_count=2)
    rules = darm.rules("m", measures="phi")
    for frame in (rules.to_pandas(), rules.to_polars()):
        assert list(frame.columns) == ["antecedent", "consequent", "count", "support", "confidence", "lift", "phi"]
        assert list(frame["lift"]) == [rule.lift for rule in rules]
        assert list(frame["antecedent"][0]) == ["a", "c"]


def test_empty_frames_keep_their_types(darm, conn):
    create(darm, conn, SHOP, min_count=2)
    conn.execute("DELETE FROM lines WHERE basket <= 2")
    darm.run("m")
    for query in (partial(darm.rules, "m", measures="all"), partial(darm.rule_changes, "m")):
        full, empty = query(), query(min_lift=99)
        assert (bool(full), bool(empty)) == (True, False)
        assert empty.to_polars().schema == full.to_polars().schema
        assert list(empty.to_pandas().dtypes) == list(full.to_pandas().dtypes)
    assert darm.recommend("m", ["unknown"]).to_polars()["antecedent"].list.len().sum() == 0


def test_asking_for_labels_that_the_model_lacks_says_so(darm, conn, run):
    create(darm, conn, SHOP, min_count=2)
    for words in (("rules", "m"), ("recommend", "m", "a")):
        assert "has no labels" in run(*words, "--labels").stderr
        assert run(*words).stderr == ""


def test_the_core_objects_match_the_views(engine):
    def described(columns):
        return [(name, kind.compile(engine.dialect).split(" COLLATE")[0]) for name, kind in columns]

    for table in views.metadata.tables.values():
        actual = sa.inspect(engine).get_columns(table.name, "darm")
        assert described((c.name, c.type) for c in table.c) == described((c["name"], c["type"]) for c in actual)


def test_core_queries(darm, conn, engine):
    create(darm, conn, SHOP, min_count=2)
    rules = views.rules
    with engine.connect() as session:
        query = sa.select(rules.c.consequent).where(rules.c.antecedent.contains(["a", "c"]))
        assert session.scalars(query).all() == [["b"]]
        assert session.scalars(sa.select(views.recommend("m", ["a", 7], None, fill=False).c.item)).all() == ["b", "c"]


def test_autogenerate_leaves_the_schema_alone(engine):
    def proposed(**options):
        with engine.connect() as session:
            context = MigrationContext.configure(session, opts={"include_schemas": True, **options})
            return compare_metadata(context, sa.MetaData())

    assert proposed()
    assert proposed(include_name=views.include_name) == []
