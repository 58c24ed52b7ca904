"""Files of baskets and of line items, and what a load does to the database."""

import csv
import gzip
import io
import random
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, date, datetime
from decimal import Decimal

import pytest
from click.testing import CliRunner
from psycopg.conninfo import make_conninfo

import darm_pg
from darm_pg import DarmError, UsageError
from darm_pg.cli import cli
from darm_pg.db.connection import Database
from darm_pg.loading import load
from darm_pg.loading.table import FIRST_BATCH_ROWS

CLEAN = "whole milk,café,007\ntea\n7,tea\n"
ROWS = [(1, "whole milk"), (1, "café"), (1, "007"), (2, "tea"), (3, "7"), (3, "tea")]
LINES = "order_id,product,note\n007,tea,x\n7,jam,y\n007,0042,z\n"
NAMES = {"basket": "order_id", "item": "product"}


def rows(conn):
    return conn.execute("TABLE t").fetchall()


def tables(conn):
    return conn.execute("SELECT tablename FROM pg_tables WHERE schemaname = 'public'").fetchall()


def test_a_file_as_people_save_it_equals_the_clean_one(load_texts, conn):
    saved = [
        CLEAN,
        *(CLEAN.replace(",", separator) for separator in (";", "\t", "|", " , ")),
        *(CLEAN.replace("\n", end) for end in ("\r\n", "\r", ",,\n", "\n \n")),
        *(CLEAN.encode(encoding) for encoding in ("utf-8-sig", "utf-16", "utf-32")),
        gzip.compress(CLEAN.encode("utf-16")),
        CLEAN.rstrip(),
        CLEAN.replace("é", "e\u0301").replace(" ", "\u00a0"),
        "sep=;\n" + CLEAN.replace(",", ";"),
        '"whole milk", "café", "007"\n"tea"\n"7", "tea"\n',
    ]
    for content in saved:
        assert load_texts(content).rows == len(ROWS)
        assert rows(conn) == ROWS, content
        conn.execute("DROP TABLE t")


def test_any_names_survive(load_texts, conn):
    names = [
        "NULL",
        'x"y',
        "{z}",
        "007",
        "7",
        "=1+1",
        "<b>",
        'a,"b',
        "\\N",
        "\\.",
        "a\tb",
        "a\nb",
        "%s",
        "尺",
    ]
    generator = random.Random(1)
    baskets = [generator.sample(names, generator.randint(1, 5)) for _ in range(FIRST_BATCH_ROWS + 50)]
    text = io.StringIO()
    csv.writer(text).writerows(baskets)
    load_texts(text.getvalue(), delimiter=",")
    assert rows(conn) == [(number, item) for number, basket in enumerate(baskets, 1) for item in basket]


def test_fimi_files_are_numbered_on_through_files_and_appends(load_texts, conn):
    result = load_texts(gzip.compress(b"1 02 \n3 \n"), "4  5\n")
    assert (result.table, result.files, result.rows) == ("public.t", 2, 5)
    load_texts("6\n", append=True)
    assert rows(conn) == [(1, "1"), (1, "02"), (2, "3"), (3, "4"), (3, "5"), (4, "6")]
    (index,) = conn.execute("SELECT indexdef FROM pg_indexes WHERE tablename = 't'").fetchall()
    assert index[0].endswith("(basket)")


def test_simultaneous_appends_keep_baskets_apart(load_texts, dsn, conn, tmp_path):
    load_texts("a,b\n" * 5000)

    def append(_):
        with Database(dsn) as database:
            load(database, tmp_path / "0.csv", table="t", append=True)

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(append, range(3)))
    assert conn.execute("SELECT count(DISTINCT basket) FROM t").fetchone() == (20_000,)


def test_lookalike_items_stay_apart_and_are_pointed_out(load_texts, conn):
    result = load_texts("Tea,Ella's\ntea,Ella\u2019s,jam\n")
    assert len({item for _, item in rows(conn)}) == 5
    assert "'Tea' and 'tea'; \"Ella's\" and 'Ella\u2019s'." in result.notes[0]


def test_doubtful_files_are_refused_with_the_fix(load_texts, conn):
    messages = {
        CLEAN.encode("cp1252"): "line 1.*caf.*--encoding cp1252",
        "order_id,product\n1,a\n2,b\n": "line items.*--basket",
        "Beleg;Artikel\n1;a\n2;b\n3;a\n": "line items",
        "Sales\n\nBeleg,Artikel\n" + "".join(f"{n // 2},p{n % 3}\n" for n in range(20)): "line items",
        "1,a\n1,b\n2,a\n2,c\n3,a\n": "line items.*--no-header",
        "Sales in May\n\n" + CLEAN: "line 1.*--skip-lines",
        "Item 1,Item 2,Item 3\n" + CLEAN: "--skip-lines",
        "0,1,2\na,b,c\nb,,\n": "--skip-lines",
        "a b\nc d e\n": "--delimiter comma or --delimiter space",
        "milk 1,5%;tea\nmilk 1,5%;jam\n": "--delimiter",
        'a,b\n"c,d\ne,f\n': "line 2.*quoted",
        "a,b\nc,d\0e\n": "line 2.*NUL",
        "\n": "no lines",
        "-- A dump\nCREATE TABLE a (\n  b int, c int\n);\n": "SQL script.*psql",
        b"PGDMP\x01\x0e\x00": "pg_dump",
        b"PK\x03\x04\x14\x00": "Excel",
        gzip.compress(CLEAN.encode())[:-9]: "cut short",
    }
    for content, message in messages.items():
        with pytest.raises(DarmError, match=message):
            load_texts(content)
    assert tables(conn) == []


def test_options_settle_the_doubts(load_texts, conn):
    load_texts(("Sales\n\n" + CLEAN).encode("cp1252"), encoding="cp1252", skip_lines=2)
    load_texts("a b\n", delimiter="space", append=True)
    load_texts("id,x\nNONE\n", basket_per_line=True, nulls="NONE", append=True)
    assert rows(conn) == [*ROWS, (4, "a"), (4, "b"), (5, "id"), (5, "x"), (6, None)]


def test_baskets_of_equal_size_are_not_line_items(load_texts):
    for number, content in enumerate(["a,b\n" * 3, "a,b\na,c\nb,c\nb,d\n", "1 3 5 7\n1 4 5 8\n2 3 6 7\n"]):
        assert load_texts(content, table=f"t{number}").rows == len(content.replace(",", " ").split())


def test_a_failed_load_changes_nothing(load_texts, conn):
    late_fault = b"a,b\n" * (FIRST_BATCH_ROWS + 1) + b"\xff\n"
    with pytest.raises(DarmError, match=f"1.csv, line {FIRST_BATCH_ROWS + 2}"):
        load_texts(CLEAN, late_fault)
    assert tables(conn) == []
    load_texts(CLEAN)
    with pytest.raises(DarmError, match=r"already exists.*--append"):
        load_texts("a,b\n")
    with pytest.raises(DarmError, match="--encoding"):
        load_texts(late_fault, append=True)
    assert rows(conn) == ROWS


def test_table_names_are_read_as_in_sql(load_texts, conn):
    conn.execute('CREATE SCHEMA "My shop"')
    name = '"My shop"."100% ""x"""'
    assert load_texts(CLEAN, table=name).table == load_texts(CLEAN, table=name, append=True).table == name
    assert load_texts(CLEAN, table="Sales").table == "public.sales"
    for bad in ("two words", "a.b.c", "x" * 64):
        with pytest.raises(UsageError, match="--table"):
            load_texts(CLEAN, table=bad)


def test_reserved_schemas_take_no_table(load_texts, conn):
    conn.execute("CREATE SCHEMA IF NOT EXISTS darm; CREATE TABLE darm.ours (basket bigint, item text)")
    for table in ("darm.x", "DARM.ours", "pg_temp.x", "pg_catalog.x", "information_schema.x", "pg_class"):
        with pytest.raises(UsageError, match="--table"):
            load_texts(CLEAN, table=table, append=True)


def test_a_bare_name_passes_over_reserved_schemas(dsn, tmp_path):
    (tmp_path / "baskets.csv").write_text("tea,jam\ntea\n")
    with darm_pg.connect(make_conninfo(dsn, options="-c search_path=darm,pg_temp,public")) as darm:
        assert darm.load(tmp_path / "baskets.csv", table="sales").table == "public.sales"
        with pytest.raises(UsageError, match=r"means darm\.items"):
            darm.load(tmp_path / "baskets.csv", table="items", append=True)


def test_command(dsn, conn, tmp_path):
    path = tmp_path / "baskets.csv"
    path.write_text("Tea,jam\ntea\n")

    def run(*arguments):
        return CliRunner().invoke(cli, ["load", str(path), "--dsn", dsn, "--table", "t", *arguments])

    for wrong in (["--item", "x"], ["--encoding", "x"], ["--delimiter", "xy"], [str(path)]):
        assert run(*wrong).exit_code == 2
    assert "Cannot read" in run(str(tmp_path / "absent.csv")).stderr
    result = run("--format", "json")
    assert result.stdout == '{"table": "public.t", "files": 1, "rows": 3}\n'
    assert "'Tea' and 'tea'" in result.stderr
    assert run().exit_code == 1
    assert "Loaded 3 rows" in run("--append").stderr
    assert len(rows(conn)) == 6


def test_line_items_as_people_save_them(load_texts, conn):
    saved = [
        LINES,
        LINES.replace(",", ";").replace("\n", ";\r\n").encode("utf-8-sig"),
        "Sales, May\n\n" + LINES.replace("order_id,product", " Order ID ,PRODUCT") + ",,\n \n",
        LINES.replace("\n7,", "\n\ufefforder_id,product,note\n7,"),
        "product,order_id\ntea,007\njam, 7\n0042,007",
    ]
    load_texts(*saved, "order_id,product\n", **NAMES)
    load_texts(LINES.partition("\n")[2], basket="1", item="2", header=False, append=True)
    assert rows(conn) == [("007", "tea"), ("7", "jam"), ("007", "0042")] * (len(saved) + 1)


def test_doubtful_line_items_are_refused(load_texts, conn):
    messages = {
        LINES + "8,bread, white,x\n": "line 5.*4 cell",
        LINES + '8,"a\nb",x\n9,c\n': "line 7.*2 cell",
        LINES + ",tea,x\n": "line 5.*order_id is blank.*--allow-blanks",
        LINES + "Total,,3\n": "line 5.*total",
        LINES + "n/a,tea,x\n": "line 5.*order_id:text",
        LINES + "8,4.00638E+12,x\n": "line 5.*product:text",
        LINES.replace("product", "sku"): "no column 'product' among 'order_id', 'sku'",
        LINES.replace("note", "product"): "2 columns are named",
        "order_id,product\n": "no rows",
    }
    for content, message in messages.items():
        with pytest.raises(DarmError, match=message):
            load_texts(content, **NAMES)
    assert tables(conn) == []


def test_keys_of_several_columns_stay_apart(load_texts, conn):
    content = "s,n,i\na|b,c,x\na,b|c,x\na\\,|c,x\nNA,1,\na,,x\n"
    load_texts(content, basket=["s:text", "n"], item="i", allow_blanks=True)
    keys = [r"a\|b|c", r"a|b\|c", r"a\\|\|c", "NA|1", None]
    assert rows(conn) == list(zip(keys, ["x", "x", "x", None, "x"], strict=True))


def with_column(*values):
    return "order_id;product;Its Value\n" + "".join(f"1;tea;{value}\n" for value in values)


def test_further_columns_get_their_types(load_texts, conn):
    cases = [
        (["2", "-1.50", ""], "", {}, [2, Decimal("-1.50"), None]),
        (["1.234,5", "NA"], "", {"decimal_mark": "comma", "nulls": "NA"}, [Decimal("1234.5"), None]),
        (["1,234"], "", {"decimal_mark": "point"}, [1234]),
        (["007", "12"], "", {}, ["007", "12"]),
        (["007"], ":number", {}, [7]),
        (["12", "n/a"], ":text", {}, ["12", "n/a"]),
        (["01-02-2024", "30-10-2016"], "", {}, [date(2024, 2, 1), date(2016, 10, 30)]),
        (["1/2/2024 8:26", "1/13/2024 0:00"], "", {}, [datetime(2024, 1, 2, 8, 26), datetime(2024, 1, 13)]),
        (["01/02/24 10:30"], ":%d/%m/%y %H:%M", {}, [datetime(2024, 2, 1, 10, 30)]),
        (["3 May 2024"], "", {}, [date(2024, 5, 3)]),
        (["20240503"], ":date", {}, [date(2024, 5, 3)]),
        (["2024-05-03T10:00:00+02:00"], "", {}, [datetime(2024, 5, 3, 8, tzinfo=UTC)]),
    ]
    for values, declared, options, expected in cases:
        load_texts(with_column(*values), **NAMES, columns="Its Value" + declared, **options)
        assert [value for (value,) in conn.execute("SELECT its_value FROM t")] == expected
        conn.execute("DROP TABLE t")


def test_ambiguous_values_are_never_guessed(load_texts, conn):
    cases = [
        (["01/02/2024"], "%d/%m/%Y' or .*%m/%d/%Y"),
        (["13/02/2024", "02/13/2024"], "one known format"),
        (["13/02/2024"] * FIRST_BATCH_ROWS + ["02/13/2024"], f"line {FIRST_BATCH_ROWS + 2}"),
        (["2024-01-01"] * FIRST_BATCH_ROWS + ["2024-01-01 10:00"], ":timestamp"),
        (["2024-01-01 10:00", "2024-01-01 10:00Z"], "time zone"),
        (["1.234", "5"], "--decimal-mark"),
        (["5"] * FIRST_BATCH_ROWS + ["1.234"], "--decimal-mark"),
        (["1,234"], "--decimal-mark"),
        (["5"] * FIRST_BATCH_ROWS + ["007"], "'007'.*:text"),
        (["1", "2", "n/a"], "line 4.*--null"),
    ]
    for values, message in cases:
        with pytest.raises(DarmError, match=message):
            load_texts(with_column(*values), **NAMES, columns="its value")
    assert tables(conn) == []


def test_an_append_must_fit_the_table(load_texts, conn):
    load_texts(with_column("2024-01-01"), **NAMES, columns="its value")
    with pytest.raises(DarmError, match="would be lost"):
        load_texts(with_column("2024-01-01 10:00"), **NAMES, columns="its value", append=True)
    with pytest.raises(DarmError, match="no column note"):
        load_texts(LINES, **NAMES, columns="note", append=True)
    with pytest.raises(DarmError, match="does not number"):
        load_texts(CLEAN, append=True)
    assert rows(conn) == [("1", "tea", date(2024, 1, 1))]
