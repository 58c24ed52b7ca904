"""The page in Chromium, as a shop's reader uses it."""

from itertools import combinations

import psycopg
import pytest
from playwright.sync_api import expect

import darm_pg
from darm_pg import DarmError
from tests.support.analyst import create
from tests.support.browsing import cut_off, downloaded, rows, sides

AWKWARD = ["=1+1", "<script>", 'a,"b', "</script><b>x", "&lt;i&gt;", "%{x} $y$", "__proto__", "<!--", "é 🍞", "a&b=#"]
MILK = "FLUID MILK WHITE ONLY, SEMI-SKIMMED AND HOMOGENISED, IN A RETURNABLE BOTTLE OF 1 GALLON"
FRUITS = [f"fruit {letter}" for letter in "abcdefghijklmnopqrst"]
HABIT = ["salsa", "limes", "noodles", "cola"]
GROCER = (
    [["bananas", fruit] for fruit in FRUITS] * 20
    + [["bananas", MILK]] * 40
    + [["ham", "mustard"]] * 15
    + [["hamburger", "buns"]] * 12
    + [["ice cream", "wafers"]] * 8
    + [["rice", "cream cheese"]] * 7
    + [HABIT] * 5
    + [["toothpaste", "floss"]] * 3
    + [["ham"], ["shoe polish"], ["smoked ham"]] * 5
    + [["saffron"]] * 2
    + [["water"]] * 9493
)


@pytest.fixture(scope="module")
def grocer(new_database, installed_template, tmp_path_factory):
    with (
        new_database(installed_template) as dsn,
        psycopg.connect(dsn, autocommit=True) as conn,
        darm_pg.connect(dsn) as darm,
    ):
        create(darm, conn, GROCER, min_count=3, min_confidence="10%")
        darm.report("m", file := tmp_path_factory.mktemp("grocer") / "page.html")
    return file


@pytest.fixture
def page(visit, grocer):
    return visit(grocer)


def test_it_opens_with_a_few_distinct_findings_in_words(page):
    cards = page.locator("#cards li")
    expect(cards).to_have_count(6)
    expect(cards.first).to_contain_text(f"100% of baskets with {MILK} also hold bananas")
    expect(cards.first).to_contain_text("All baskets4.4%40 baskets, 38 more than by chance.")
    named = page.locator("#cards a").all_text_contents()
    assert len(set(named)) == 12
    expect(cards.last).to_be_in_viewport(ratio=1)
    expect(page.locator("#findings-table tbody tr").first).to_be_in_viewport()
    assert sum("bananas" in pair for pair in sides(page)) == 3
    page.select_option("#repeats", "all")
    page.locator("#findings-table").get_by_text("Show more").click()
    assert len(set(map(frozenset, sides(page)))) == len(sides(page)) == 32
    expect(page.locator("#notice")).to_be_hidden()


def test_any_product_has_its_partners_or_the_reason_for_none(page):
    page.fill("#search", "TOOTHPASTE")
    assert rows(page) == [["toothpaste", "floss", "3", "100%", "3,333×", "3"]]
    for text, reason in {
        "saffron": "needs at least 3 baskets, and this product is in only 2",
        "shoe polish": "no other product is bought with it that often",
    }.items():
        page.fill("#search", text)
        expect(page.locator("#findings-about")).to_contain_text(reason)
    page.fill("#search", "xyzzy")
    expect(page.locator("#lookup-title")).to_have_text("No product matches “xyzzy”")
    expect(page.locator("#findings")).to_be_hidden()


def test_pairs_come_before_their_variations(page):
    page.fill("#search", "salsa")
    assert sorted(sides(page)) == [("salsa", other) for other in sorted(HABIT[1:])]
    page.select_option("#show", label="Larger combinations (13)")
    assert ("cola + limes", "salsa") in sides(page)
    page.fill("#baskets", "6")
    expect(page.locator("#findings-about")).to_have_text(
        "There are 13 larger combinations, but none with at least 6 baskets."
    )


def test_a_search_means_one_product_and_whole_words(page):
    for text, found in {
        "ice cream": [("ice cream", "wafers")],
        " Cream  ICE": [("ice cream", "wafers")],
        "ham": [("ham", "mustard")],
        "hamb": [("hamburger", "buns")],
        "wafer": [("wafers", "ice cream")],
        "cream": [("ice cream", "wafers"), ("cream cheese", "rice")],
    }.items():
        page.fill("#search", text)
        assert sides(page) == found
    page.locator("#matches").get_by_text("cream cheese").click()
    assert sides(page) == [("cream cheese", "rice")]


def test_a_result_can_be_taken_away(page, browser):
    page.fill("#search", "bananas")
    page.fill("#baskets", "20")
    page.select_option("#sort", "baskets")
    heading, first, *others = downloaded(page)
    assert heading == ["Who buys", "Also buys", "Baskets", "Share", "Lift", "Extra baskets"]
    assert first[:2] == ["bananas", MILK]
    assert list(map(float, first[2:])) == pytest.approx([40, 40 / 440, 10_000 / 440, 40 - 440 * 40 / 10_000])
    assert sorted(row[1] for row in others) == FRUITS

    page.evaluate("navigator.clipboard.writeText = async text => { window.copied = text }")
    page.click("#copy-link")
    with browser.new_page(offline=True) as elsewhere:
        elsewhere.goto(page.evaluate("copied"))
        assert rows(elsewhere) == rows(page)
        expect(elsewhere.locator("#baskets")).to_have_value("20")

    page.evaluate(
        "addEventListener('beforeprint', () => { window.printed = document.querySelector('tbody').rows.length })"
    )
    page.pdf()
    assert (page.evaluate("printed"), len(rows(page))) == (21, 15)
    page.set_viewport_size({"width": 680, "height": 1000})
    page.emulate_media(media="print")
    expect(page.locator("#search")).to_be_hidden()
    expect(page.locator("#lookup-title")).to_have_text("bananas")
    expect(page.locator("#findings-about")).to_contain_text("21 pairs with at least 20 baskets. Sorted by baskets.")
    expect(page.locator("#findings-table thead")).to_be_visible()
    assert cut_off(page) == []


def test_copied_rows_keep_their_names_apart(page):
    page.goto(page.url + "#item=salsa&show=larger")
    page.evaluate("getSelection().selectAllChildren(document.querySelector('#findings-table tbody'))")
    assert "cola + limes\tsalsa\t5\t100%" in page.evaluate("getSelection().toString()")


def test_every_name_and_number_is_whole_at_every_width(page):
    for width in (1920, 1024, 861, 390, 320):
        page.set_viewport_size({"width": width, "height": 800})
        for text in ("", "milk", "xyzzy", "toothpaste"):
            page.fill("#search", text)
            assert cut_off(page) == [], (width, text)
        for cell in page.locator("#findings-table td").all():
            expect(cell).to_be_visible()


def test_the_table_always_matches_the_controls(page):
    def seen():
        return [page.input_value(f"#{control}") for control in ("search", "baskets", "sort")], sides(page)

    steps = [seen()]
    page.locator("#search").press_sequentially("ham")
    steps.append(seen())
    page.locator("#findings-table").get_by_text("mustard").click()
    steps.append(seen())
    assert steps[-1] == (["mustard", "", "extra"], [("mustard", "ham")])
    page.fill("#baskets", "16")
    steps.append(seen())
    assert steps[-1] == (["mustard", "16", "extra"], [])
    for step in steps[-2::-1]:
        page.go_back()
        assert seen() == step
    for step in steps[1:]:
        page.go_forward()
        assert seen() == step
    page.reload()
    assert seen() == steps[-1]


def test_headings_sort_both_ways(page):
    page.fill("#search", "bananas")
    for first, order in (("40", "descending"), ("20", "ascending")):
        page.locator("#findings-table th").get_by_text("Baskets", exact=True).click()
        assert rows(page)[0][2] == first
        expect(page.locator("th[aria-sort]")).to_have_attribute("aria-sort", order)


def test_the_keyboard_alone_is_enough_on_a_phone(page):
    def tab_to(selector):
        for _ in range(40):
            page.keyboard.press("Tab")
            if page.evaluate("selector => document.activeElement.matches(selector)", selector):
                return
        pytest.fail(f"Tab does not reach {selector}")

    page.set_viewport_size({"width": 390, "height": 800})
    tab_to("#search")
    page.keyboard.type("fruit")
    tab_to("#matches a")
    page.keyboard.press("Enter")
    tab_to("#findings-table td:nth-child(2) a")
    page.keyboard.press("Enter")
    expect(page.locator("#lookup-title")).to_have_text("bananas")
    expect(page.locator("#lookup-title")).to_be_in_viewport()
    tab_to("#sort")
    page.keyboard.press("ArrowDown")
    expect(page.locator("#findings-about")).to_contain_text("Sorted by lift")
    tab_to("#findings-table .more button")
    page.keyboard.press("Enter")
    assert len(rows(page)) == 21
    expect(page.locator("#findings-table tbody tr").nth(15).locator("a").first).to_be_focused()


def test_changes_show_before_after_and_why(darm, conn, opened):
    baskets = [["gin", "tonic"]] * 9 + [["tea", "milk"]] * 10 + [["figs", "brie"]] * 12 + [["water"]] * 69
    create(darm, conn, baskets, min_support="10%", decrement="50%")
    conn.execute("DELETE FROM lines WHERE basket IN (SELECT basket FROM lines WHERE item = 'figs' LIMIT 5)")
    conn.execute("DELETE FROM lines WHERE basket IN (SELECT basket FROM lines WHERE item = 'water' LIMIT 15)")
    conn.execute("INSERT INTO lines SELECT n, unnest(ARRAY['oats', 'honey']) FROM generate_series(501, 510) n")
    darm.run()
    page = opened()
    expect(page.locator("#changes-about")).to_contain_text("Another 1 crossed only because the minimum itself moved")
    for moved, row in {
        "up": ["honey", "oats", "under 10 → 10", "? → 100.0%", "Bought together more"],
        "down": ["brie", "figs", "12 → 7", "100.0% → 100.0%", "Bought together less"],
        "line": ["gin", "tonic", "9 → 9", "100.0% → 100.0%", "The minimum fell from 10 to 9 baskets"],
    }.items():
        page.select_option("#moved", moved)
        assert [one[:5] for one in rows(page, "changes")] == [row]
    page.fill("#search", "tea")
    expect(page.locator("#changes-about")).to_contain_text("None of these has crossed")
    page.set_viewport_size({"width": 390, "height": 800})
    page.fill("#search", "tonic")
    assert (len(rows(page, "changes")), cut_off(page)) == (1, [])


def test_a_partial_page_says_what_it_leaves_out(darm, conn, opened):
    create(darm, conn, [list(pair) for pair in combinations("abcde", 2)] + [list("abcd")], min_count=1)
    page = opened(limit=6)
    expect(page.locator("#findings-about")).to_contain_text("has room for 6 of 10")
    page.fill("#search", "e")
    expect(page.locator("#findings-about")).to_contain_text(f"no room for {4 - len(rows(page))} weaker")
    page.select_option("#show", "larger")
    expect(page.locator("#findings-about")).to_contain_text("over 3 products are not on this page")


def test_a_stale_model_and_a_failed_run_are_said_first_and_explained_last(darm, conn, opened):
    create(darm, conn, [["ham", "mustard"], ["water"]], min_count=1)
    conn.execute("DELETE FROM lines WHERE item = 'ham'")
    expect(opened().locator("#notice")).to_contain_text("Sales that changed since then are not counted yet")
    conn.execute("ALTER TABLE lines RENAME item TO product")
    with pytest.raises(DarmError):
        darm.run()
    page = opened()
    for width, media in ((1280, "screen"), (390, "screen"), (680, "print")):
        page.set_viewport_size({"width": width, "height": 800})
        page.emulate_media(media=media)
        expect(page.locator("#notice")).to_contain_text("Updating has failed")
        expect(page.locator("#notice")).to_be_in_viewport()
        expect(page.locator("#health .bad").first).to_be_visible()
        assert cut_off(page) == []
    assert rows(page, "runs")[0][1] == "failed"
    assert sides(page) == [("ham", "mustard")]


@pytest.mark.parametrize("as_labels", [False, True])
def test_names_stay_text(darm, conn, opened, as_labels):
    items, labelling = AWKWARD, {}
    if as_labels:
        items, labelling = map(str, range(1, 11)), {"labels": "names", "label_key": "id", "label": "name"}
        conn.execute("CREATE TABLE names AS SELECT * FROM unnest(%s::text[]) WITH ORDINALITY t (name, id)", [AWKWARD])
    create(darm, conn, [[item, "z"] for item in items] + [["y"]], "<i>$m", min_count=1, **labelling)
    page = opened("<i>$m")
    expect(page.locator("h1")).to_contain_text("<i>$m")
    assert sorted(left for left, _ in sides(page)) == sorted(AWKWARD)
    assert sorted(row[0] for row in downloaded(page)[1:]) == sorted(["'=1+1", *AWKWARD[1:]])
    for name in AWKWARD:
        page.fill("#search", name)
        assert sides(page) == [(name, "z")]
    page.locator("#findings-table").get_by_text(AWKWARD[-1]).click()
    page.reload()
    assert sides(page) == [(AWKWARD[-1], "z")]


def test_products_that_share_a_label_are_told_apart(darm, conn, opened):
    conn.execute("CREATE TABLE names AS VALUES ('7', 'Milk'), ('8', 'Milk'), ('9', 'Tea')")
    create(darm, conn, [["7", "9"], ["8"]], min_count=1, labels="names", label_key="column1", label="column2")
    page = opened()
    page.fill("#search", "milk")
    expect(page.locator("#matches a")).to_have_count(2)
    page.fill("#search", "7")
    assert sides(page) == [("Milk (7)", "Tea")]
    assert downloaded(page)[1][:4] == ["Milk (7)", "Tea", "7", "9"]


@pytest.mark.parametrize(("baskets", "why"), [([], "There are no baskets"), (GROCER[:9], "no two products")])
def test_a_model_without_findings_says_why(darm, conn, opened, baskets, why):
    create(darm, conn, baskets, min_count=7)
    page = opened()
    expect(page.locator("#findings-about")).to_contain_text(why)
    expect(page.locator("#runs-table")).to_contain_text("first build")
