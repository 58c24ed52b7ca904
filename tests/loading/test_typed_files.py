"""Parquet files, workbooks and data frames."""

import sys
from datetime import UTC, date, datetime
from decimal import Decimal

import pandas as pd
import polars as pl
import pytest
import xlsxwriter

from darm_pg import DarmError, UsageError

NAMES = {"basket": "no", "item": "sku"}
BASKETS = [["brie", "figs"], ["figs"]]


def workbook(path, **sheets):
    with xlsxwriter.Workbook(path, {"default_date_format": "dd/mm/yy"}) as book:
        for name, rows in sheets.items():
            sheet = book.add_worksheet(name)
            for number, row in enumerate(rows):
                sheet.write_row(number, 0, row)
    return path


def test_values_keep_their_types(darm, conn, tmp_path):
    frame = pl.DataFrame(
        {
            "no": [7.0, 7.0, 8.0],
            "sku": pl.Series([4006381333931.0, None, 12.0]),
            "kilos": pl.Series([1.234, 0.1, float("nan")], dtype=pl.Float32),
            "price": [Decimal("1.250"), Decimal("2.000"), None],
            "day": [date(2024, 2, 1)] * 3,
            "at": [datetime(2024, 2, 1, 9, tzinfo=UTC)] * 3,
            "town": pl.Series(["Ayr", "Ayr", None], dtype=pl.Categorical),
        }
    )
    frame.write_parquet(path := tmp_path / "sales.parquet")
    when = date(2024, 2, 1), datetime(2024, 2, 1, 9, tzinfo=UTC)
    for source in (frame, frame.to_pandas(), path):
        darm.load(source, table="t", **NAMES, columns=frame.columns[2:], decimal_mark="comma")
        assert conn.execute("SELECT basket, item, kilos, price, day::date, at, town FROM t").fetchall() == [
            ("7", "4006381333931", Decimal("1.234"), Decimal("1.25"), *when, "Ayr"),
            ("7", None, Decimal("0.1"), 2, *when, "Ayr"),
            ("8", "12", None, None, *when, None),
        ]
        conn.execute("DROP TABLE t")


def test_frames_in_every_layout(darm, take_baskets):
    lines = pd.DataFrame({"no": [5, 5, 9], "sku": ["figs", "brie", "figs"]})
    pivot = pd.crosstab(lines.no, lines.sku)
    for source, options in [
        (lines, NAMES),
        ([lines[:1], pl.from_pandas(lines[1:])], NAMES),
        (pivot, {"matrix": True, "basket": "no"}),
        (pivot.astype(bool).rename_axis(None), {"matrix": True}),
        (lines.groupby("no").agg(list), {"items": "sku"}),
        (pl.DataFrame({"sku": BASKETS}), {"items": "sku"}),
        (pd.DataFrame([["brie", "figs"], ["figs", None]]), {}),
    ]:
        darm.load(source, table="t", **options)
        assert take_baskets() == BASKETS


def test_doubtful_frames_are_refused(darm):
    with pytest.raises(DarmError, match=r"line items.*--basket who --item what"):
        darm.load(pl.DataFrame({"who": ["Ann", "Bo"], "what": ["figs", "brie"]}), table="t")
    with pytest.raises(DarmError, match=r"row 2.*rewritten"):
        darm.load(pl.DataFrame({"no": [1.0, 2.0**60], "sku": ["a", "b"]}), table="t", **NAMES)
    with pytest.raises(DarmError, match=r"astype\(str\)"):
        darm.load(pd.DataFrame({"no": [1, "C2"], "sku": ["a", "b"]}), table="t", **NAMES)
    with pytest.raises(UsageError, match="LazyFrame"):
        darm.load(pl.LazyFrame({"no": [1]}), table="t")


def test_a_workbook_as_people_keep_it(darm, conn, tmp_path):
    rows = [["May"], [], ["no", "sku", "day", "kilos"], [7, "007", date(2024, 2, 1), 1.234], [None, 12, None, 2]]
    path = workbook(tmp_path / "sales.xlsx", Notes=[["Draft"]], Sales=rows, Empty=[])
    with pytest.raises(DarmError, match=r"--sheet.*'Notes', 'Sales'\]"):
        darm.load(path, table="t", **NAMES)
    with pytest.raises(DarmError, match=r"row 5: no is blank.*--fill-down no"):
        darm.load(path, table="t", **NAMES, sheet="Sales")
    darm.load(path, table="t", **NAMES, sheet="Sales", columns=["day", "kilos"], fill_down=["no", "day"])
    day = date(2024, 2, 1)
    assert conn.execute("TABLE t").fetchall() == [("7", "007", day, Decimal("1.234")), ("7", "12", day, 2)]


def test_a_damaged_file_or_a_missing_extra_is_named(darm, tmp_path, monkeypatch):
    pl.DataFrame({"no": [1], "sku": ["a"]}).write_parquet(path := tmp_path / "sales.parquet")
    path.write_bytes(path.read_bytes()[:-20])
    with pytest.raises(DarmError, match=r"Cannot read .*sales.parquet.*Copy it again"):
        darm.load(path, table="t", **NAMES)
    monkeypatch.setitem(sys.modules, "python_calamine", None)
    with pytest.raises(DarmError, match=r"pip install 'darm-pg\[excel\]'"):
        darm.load(workbook(tmp_path / "sales.xlsx", Sales=[["a"]]), table="t")


def test_a_named_index_is_no_item_however_few_the_rows(darm, conn):
    lines = pd.DataFrame({"visit": [5, 5, 9], "sku": ["figs", "brie", "figs"]})
    darm.load(pd.crosstab(lines.visit, lines.sku), table="t", matrix=True)
    assert sorted(conn.execute("SELECT item FROM t")) == [("brie",), ("figs",), ("figs",)]
