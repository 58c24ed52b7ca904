"""The page of a chain of shops: segments, money and customers."""

import pytest
from playwright.sync_api import expect

from darm_pg import DarmError, UsageError
from tests.support.browsing import cut_off, downloaded, rows, sides

PRICES = {"tea": 1, "milk": 1, "caviar": 90, "blini": 4, "water": 1, "oats": 2, "honey": 3}
SHOPS = {
    "Leeds": [["tea", "milk"]] * 10 + [["caviar", "blini"]] * 6 + [["water"]] * 24,
    "=York": [["oats", "honey"]] * 5 + [["tea"]] * 5,
}


@pytest.fixture(autouse=True)
def chain(darm, conn):
    """One customer buys all the caviar. Every other basket has a customer of its own."""
    conn.execute("CREATE TABLE sales (shop text, basket int, item text, takings numeric, customer int)")
    lines = [
        (shop, number, item, PRICES[item], -1 if "caviar" in basket else number)
        for shop, baskets in SHOPS.items()
        for number, basket in enumerate(baskets)
        for item in basket
    ]
    conn.cursor().executemany("INSERT INTO sales VALUES (%s, %s, %s, %s, %s)", lines)
    darm.create("m", table="sales", basket="basket", item="item", segment="shop", value="takings", min_count=3)


def test_money_ranks_the_findings(opened, conn):
    page = opened()
    expect(page.locator("#cards li").first).to_contain_text("5.1 more than by chance. Those bring 479 in takings.")
    assert sides(page) == [("blini", "caviar"), ("milk", "tea")]
    query = "SELECT sum(extra_value) FROM darm.rules WHERE 'caviar' = ANY (antecedent || consequent)"
    assert float(downloaded(page)[1][-1]) == pytest.approx(conn.execute(query).fetchone()[0])
    page.select_option("#sort", "extra")
    assert sides(page) == [("milk", "tea"), ("blini", "caviar")]


def test_the_reader_chooses_a_segment(opened):
    page = opened()
    page.fill("#search", "milk")
    page.select_option("#segment", "=York")
    expect(page.locator("#about")).to_contain_text("shop =York: 10 baskets and 3 products")
    expect(page.locator("#lookup-about")).to_have_text("It is in none of these baskets.")
    page.fill("#search", "")
    assert rows(page) == [["honey", "oats", "5", "100%", "2.0×", "2.5", "13"]]
    assert downloaded(page)[1][:3] == ["'=York", "honey", "oats"]
    page.reload()
    expect(page.locator("#segment")).to_have_value("=York")
    page.set_viewport_size({"width": 390, "height": 800})
    assert cut_off(page) == []


def test_a_page_for_one_segment_holds_nothing_of_the_others(opened, darm, file):
    assert sides(opened(segment="=York")) == [("honey", "oats")]
    assert not any(word in file.read_text("utf-8") for word in ("Leeds", "caviar", '"baskets":50'))
    with pytest.raises(UsageError, match="segment 'Hull'"):
        darm.report("m", file, segment="Hull")


def test_customers_tell_a_finding_from_one_customers_habit(opened):
    page = opened(spread="customer")
    expect(page.locator("#cards li")).to_have_count(1)
    expect(page.locator("#cards li")).to_contain_text("10 baskets of 10 customers")
    assert [row[:4] for row in rows(page)] == [["blini", "caviar", "6", "1"], ["milk", "tea", "10", "10"]]
    page.fill("#customers", "2")
    assert [row[:5] for row in downloaded(page)[1:]] == [["Leeds", "milk", "tea", "10", "10"]]
    page.select_option("#segment", "=York")
    assert rows(page)[0][:4] == ["honey", "oats", "5", "5"]
    for width in (861, 390):
        page.set_viewport_size({"width": width, "height": 800})
        assert cut_off(page) == []


def test_customers_of_a_stale_model_are_those_of_its_last_run_or_are_asked_for_live(opened, conn):
    conn.execute("INSERT INTO sales VALUES ('Leeds', 99, 'tea', 1, 99), ('Leeds', 99, 'milk', 1, 99)")
    assert rows(opened(spread="customer"))[1][:4] == ["milk", "tea", "10", "10"]
    conn.execute("DELETE FROM sales WHERE basket < 4")
    with pytest.raises(DarmError, match="--live"):
        opened(spread="customer")
    assert rows(opened(spread="customer", live=True))[1][:4] == ["milk", "tea", "10", "7"]
