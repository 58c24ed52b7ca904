"""Every layout gives the same baskets, and a file without options is loaded rightly or refused with the right ones."""

import csv
import io
import json
import random
import re
import shlex
import tracemalloc

import pytest
from click.testing import CliRunner

from darm_pg import DarmError, UsageError
from darm_pg.cli import cli

PRODUCTS = ["oat milk", "figs", "brie", "Ella's soup", "café", "kale", "limes"]


def drawn(count, seed=3):
    generator = random.Random(seed)
    return [generator.sample(PRODUCTS, 1 + number % 4) for number in range(2, count + 2)]


def table(*rows, delimiter=","):
    csv.writer(text := io.StringIO(), delimiter=delimiter).writerows(rows)
    return text.getvalue()


def padded(basket, filler=""):
    return [*basket, *[filler] * (4 - len(basket))]


def marks(basket, present, absent):
    return [present if product in basket else absent for product in PRODUCTS]


def layouts(baskets, delimiter):
    """Each is the layout's name in the refusal, and the file's rows."""
    keyed = list(enumerate(baskets, 501))
    numbered = [f"Product {n}" for n in range(1, 5)]
    for present, absent in [(True, False), (1, 0), ("3.0", "0.0"), ("x", ""), ("yes", "no"), ("t", "?")]:
        yield "matrix", [PRODUCTS, *(marks(b, present, absent) for b in baskets)]
    yield "matrix", [["", *PRODUCTS], *([n, *marks(b, 1, 0)] for n, b in enumerate(baskets))]
    yield "matrix", [["Till 3"], ["Bill No", "Town", *PRODUCTS], *([k, "Ayr", *marks(b, 2, "")] for k, b in keyed)]
    for spell in (", ".join, "|".join, repr, json.dumps, lambda b: repr(tuple(b)), lambda b: repr(frozenset(b))):
        yield "one cell", [["cart_id", "contents"], *([k, spell(b)] for k, b in keyed)]
    yield "one cell", [["cart_id", "contents"], *([k, repr(b).replace(",", "")] for k, b in keyed)]
    yield "one cell", [[delimiter.join(b)] for b in baskets]
    yield "several columns", [["Ticket", *numbered], *([k, *padded(b, "NaN")] for k, b in keyed)]
    yield "row number", [[n, *b] for n, b in enumerate(baskets)]
    yield "its size", [[len(b), *b] for b in baskets]
    yield "an id", [[f"T{k * 37 % 1000}", *b] for k, b in keyed]
    yield "a date", [[f"2024-05-{k % 3 + 1:02}", *b] for k, b in keyed]
    yield "Till in column 5", [[*numbered, "Till"], *([*padded(b), "front"] for b in baskets)]
    yield "header.*row number", [["", 0, 1, 2, 3], *([n, *padded(b)] for n, b in enumerate(baskets))]
    yield "NULL in place", [padded(b, "NULL") for b in baskets]
    yield "line items", [["Ref", "Lineitem name"], *([f"#{k}", x] for k, b in keyed for x in b)]
    yield "line items", [[k, x] for k, b in keyed for x in b]
    yield "line items", [["Order", "SKU"], *([k if x == b[0] else "", x] for k, b in keyed for x in b)]


@pytest.mark.parametrize(("count", "delimiter"), [(8, ","), (250, ";")])
def test_a_refusal_names_the_layout_and_the_options_that_load_it(dsn, tmp_path, take_baskets, count, delimiter):
    baskets, path = drawn(count), tmp_path / "export.csv"
    command = ["load", str(path), "--dsn", dsn, "--table", "t"]
    for name, rows in layouts(baskets, delimiter):
        path.write_text(table(*rows, delimiter=delimiter), newline="")
        refusal = CliRunner().invoke(cli, command)
        advice = re.search(rf"looks like .*{name}.* To load it, give: (.*)", refusal.stderr)
        assert advice, (rows[:3], refusal.stderr)
        loaded = CliRunner().invoke(cli, command + shlex.split(advice[1]))
        assert loaded.exit_code == 0, (advice[1], loaded.stderr)
        assert take_baskets() == sorted(map(sorted, baskets)), advice[1]


def test_ordinary_baskets_are_not_taken_for_another_layout(load_texts, take_baskets):
    for seed, count in enumerate([5, 12, 30, 300]):
        named = drawn(count, seed)
        for spell in (str, PRODUCTS.index, lambda x: f"item{PRODUCTS.index(x)}", lambda x: f"{x[0]}={len(x)}"):
            baskets = [[str(spell(product)) for product in basket] for basket in named]
            for rows in (baskets, sorted(map(sorted, baskets)), map(padded, baskets)):
                load_texts(table(*rows))
                assert take_baskets() == sorted(map(sorted, baskets))


def test_other_programs_dialects_are_refused_by_name(load_texts):
    dialects = {
        "% A shop\n@RELATION till\n@attribute figs {0,1}\n@data\n{0 1}\n": "Weka",
        "figs=0.5, brie\nfigs, kale\n": "Orange",
        "figs\tbrie\nd\td\n\tclass\n1\t0\n": "Orange",
        "7 8 -1 9 -1 -2\n8 -1 -2\n": "SPMF",
        "@ITEM=7=figs\n7\n": "SPMF",
        "7 8:30:10 20\n8:5:5\n": "SPMF",
    }
    for content, program in dialects.items():
        for delimiter in (None, "space"):
            with pytest.raises(DarmError, match=program):
                load_texts(content, delimiter=delimiter)
    assert load_texts("figs=1,figs\n", basket_per_line=True).rows == 2


def test_a_matrix_keeps_keys_columns_and_empty_baskets(load_texts, conn):
    load_texts("no;figs;day;brie\nA;0,5;2024-05-03;-1\nB;0,0;2024-05-04;NaN\n", matrix=True, basket="no", columns="day")
    assert conn.execute("SELECT basket, item, day::text FROM t").fetchall() == [
        ("A", "figs", "2024-05-03"),
        ("B", None, "2024-05-04"),
    ]


def test_what_is_no_item_does_not_pass_as_one_in_a_matrix(load_texts):
    messages = {
        "InvoiceNo,figs\n7,1\n9,0\n": "line 1.*ids.*--skip-column 1.*--basket InvoiceNo",
        "Beleg,figs\n" + "".join(f"{n},1\n" for n in range(7, 12)): "'Beleg' looks like",
        "figs,brie,Grand Total\n1,1,2\n": "--skip-column 3",
        ",figs,brie\na,1,1\nTotal,1,1\n": "line 3.*total",
        "figs,brie\n-,-\n1,0\n": "line 2.*units",
        "figs,town\n1,Ayr\n": "line 2: 'Ayr' is neither.*--skip-column 2",
        "figs,,brie\n1,1,0\n": "column 2 has no heading",
        "1,0,1\n0,1,1\n": "--no-header",
        "figs,brie\n1,0\n1\n": "line 3.*1 cell",
    }
    for content, message in messages.items():
        with pytest.raises(DarmError, match=message):
            load_texts(content, matrix=True)


def test_any_names_survive_in_lists(load_texts, take_baskets, conn):
    names = ["a,b", 'x"y', "it's", "'q'", "{z}", "[1]", "007", "NULL", "\\N", "a\\", "a\tb", "尺", "😀", "a\x07b"]
    generator = random.Random(5)
    baskets = [generator.sample(names, generator.randint(0, 4)) for _ in range(200)]

    def as_postgresql_writes_it(basket):
        return conn.execute("SELECT %s::text[]::text", [basket]).fetchone()[0]

    for spell in (repr, json.dumps, as_postgresql_writes_it):
        load_texts(table(["list"], *([spell(basket)] for basket in baskets)), items="list", delimiter=",")
        assert take_baskets() == sorted(map(sorted, baskets))


def test_lists_of_numbers_and_missing_values(load_texts, take_baskets):
    for lists in (
        ["[7, 80]", "[9, null]"],
        ["{7,80}", "{NULL,9}"],
        ["[ 7 80]", "[9]"],
        ["7 80", "9"],
        ['"7", 80', "9,"],
    ):
        load_texts(table(["list"], *zip(lists)), items="list", delimiter="tab")
        assert take_baskets() == [["7", "80"], ["9"]]


def test_doubtful_lists_are_refused(load_texts, take_baskets):
    messages = {
        ("milk 1,5%;figs", "brie"): "--list-delimiter comma or --list-delimiter semicolon",
        ("oat milk", "figs brie"): "--list-delimiter space",
        ("['a']", "['b']", "['c', 'd"): "line 4.*list",
        ("[['a'], ['b']]",): "line 2.*flat",
        ('{"figs": 2}',): "line 2.*not a plain item",
        ("a,b", "nan"): "line 3.*--null",
        ("a,b", "c", "['d', 'e']"): "line 4.*list",
    }
    for lists, message in messages.items():
        with pytest.raises(DarmError, match=message):
            load_texts(table(["no", "list"], *enumerate(lists)), items="list")
    with pytest.raises(DarmError, match=r"looks like a list.*--items"):
        load_texts("no,list\n1,['a']\n", basket="no", item="list")
    with pytest.raises(DarmError, match=r"title.*--skip-lines 2"):
        load_texts('May\n\n"a,b"\n"b,c"\n', items="1", header=False)
    load_texts('list\n"milk 1,5%;figs"\n', items="list", list_delimiter="semicolon")
    assert take_baskets() == [["figs", "milk 1,5%"]]


def test_no_bracket_quote_or_separator_of_a_list_ends_up_in_an_item(load_texts, take_baskets):
    def lists(*cells):
        return table(["no", "list"], *enumerate(cells))

    for cells in (("(figs, brie)", "(figs)"), ("'figs', 'brie'", "'figs'"), ("array(['figs', 'brie'], dtype=object)",)):
        with pytest.raises(DarmError, match="would become part of its items"):
            load_texts(lists(*cells), items="list")
    with pytest.raises(DarmError, match="--list-delimiter semicolon or --list-delimiter comma"):
        load_texts(lists("[figs; brie]", "[figs]"), items="list")
    for cell, delimiter, items in (
        ("[figs; brie]", "semicolon", ["brie", "figs"]),
        ("['figs', 'brie']", "comma", ["brie", "figs"]),
        ('["figs; brie"]', None, ["figs; brie"]),
        ("(figs, brie)", "comma", ["(figs", "brie)"]),
        ("[-1  2]", None, ["-1", "2"]),
    ):
        load_texts(lists(cell), items="list", list_delimiter=delimiter)
        assert take_baskets() == [items]


def test_every_item_column_is_read_and_rows_may_stop_early(dsn, tmp_path, take_baskets):
    (path := tmp_path / "wide.csv").write_text("no,a,b,c\n1,figs,brie,kale\n2,figs\n1,,limes,\n")
    options = ["--basket", "no", "--item", "a", "--item", "b", "--item", "c"]
    assert CliRunner().invoke(cli, ["load", str(path), "--dsn", dsn, "--table", "t", *options]).exit_code == 0
    assert take_baskets() == [["brie", "figs", "kale", "limes"], ["figs"]]


def test_a_skipped_column_may_be_named(load_texts, take_baskets):
    load_texts("Sales\nsize,goods\n2,figs,brie\n1,kale\n", skip_columns="Size")
    assert take_baskets() == [["brie", "figs"], ["kale"]]


def test_filling_down_stays_within_a_basket(load_texts, conn):
    orders = "no,state,sku\n" + "".join(f"{n},sent,a\n{n},,b\n{n},,c\n" for n in range(4000)) + "x,,a\nx,,b\n"
    with pytest.raises(DarmError, match=r"first row of each basket.*--fill-down state"):
        load_texts(orders, basket="no", item="sku", columns="state")
    load_texts(orders, basket="no", item="sku", fill_down="State")
    counts = conn.execute("SELECT state, count(*) FROM t GROUP BY 1 ORDER BY 1").fetchall()
    assert counts == [("sent", 12_000), (None, 2)]
    with pytest.raises(DarmError, match=r"basket '1'.*Sort"):
        load_texts("no,state,sku\n1,sent,a\n2,sent,a\n1,,b\n", basket="no", item="sku", fill_down="state", table="u")


def test_options_that_contradict_each_other_are_refused(load_texts):
    for options in (
        {"matrix": True, "items": "a"},
        {"basket": "a"},
        {"items": "a", "skip_columns": 1},
        {"items": "a", "fill_down": "b"},
        {"skip_columns": 0},
        {"list_delimiter": ";"},
    ):
        with pytest.raises(UsageError):
            load_texts("a,b\n", **options)


def test_a_row_past_the_limit_is_refused(load_texts):
    for endless in ("figs," * 900_000, '"a\nb",' * 800_000):
        with pytest.raises(DarmError, match="longer than 4,000,000 characters"):
            load_texts("a,b\n" * 300 + endless + "\n", delimiter=",")
    assert load_texts("a,b\n" + ("x" * 999 + ",") * 3999 + "\n", delimiter=",").rows == 4001


def test_wide_rows_are_not_held_all_at_once(load_texts):
    content = b"no,sku,note\n" + (b"1,figs," + b"x" * 100_000 + b"\n") * 600
    tracemalloc.start()
    try:
        assert load_texts(content, basket="no", item="sku", delimiter=",").rows == 600
        assert tracemalloc.get_traced_memory()[1] < len(content) / 2
    finally:
        tracemalloc.stop()
