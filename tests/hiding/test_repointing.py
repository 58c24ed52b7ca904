"""Altering a model cannot take its items out from under its policies."""

import pytest

from darm_pg import UsageError
from tests.support.oracle import LINES, fill

VIEW = "CREATE OR REPLACE VIEW sales AS SELECT basket, {} AS item FROM lines l"


@pytest.fixture
def hidden(darm, conn):
    fill(conn, ["ab", "ab", "bc", "bc"])
    conn.execute(f"ALTER TABLE lines ADD name text; UPDATE lines SET name = upper(item); {VIEW.format('item')}")
    darm.create("m", **LINES, min_count=2)
    darm.hide("m", "supplier", items_from="SELECT 'a'")


@pytest.mark.usefixtures("hidden")
def test_other_items_are_refused_until_the_policies_are_removed(darm, conn):
    with pytest.raises(UsageError, match="unhide"):
        darm.alter("m", item="name")
    darm.alter("m", table="sales")
    conn.execute(VIEW.format("upper(item)"))
    with pytest.raises(UsageError, match="unhide"):
        darm.alter("m")
    darm.unhide("m", "supplier", all=True)
    darm.alter("m")
    assert {item.item for item in darm.items("m")} == {"A", "B", "C"}


@pytest.mark.usefixtures("hidden")
def test_a_renamed_column_is_followed(darm, conn):
    conn.execute("ALTER TABLE lines RENAME item TO product")
    darm.alter("m", item="product")
    darm.publish("m", "supplier", schema="shared")
    assert conn.execute("SELECT count(*) FROM shared.frequent_itemsets WHERE 'a' = ANY (items)").fetchone() == (0,)
