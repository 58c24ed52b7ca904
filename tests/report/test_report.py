"""The report: its facts against the oracle, and the page in Chromium."""

import json
import re
import shutil
from fractions import Fraction
from itertools import combinations

import pytest
from click.testing import CliRunner
from playwright.sync_api import expect, sync_playwright

import darm_pg
from darm_pg import DarmError, UsageError
from darm_pg.cli import cli
from darm_pg.report import facts, network
from tests.support.accounts import accounts
from tests.support.analyst import create, random_baskets

AWKWARD = ["=1+1", "<script>", 'a,"b', "</script><b>x", "&lt;i&gt;", "%{x} $y$", "__proto__", "<!--", "é 🍞"]
SHOP = [["tea", "milk"]] * 6 + [["tea"]] * 2 + [["gin", "tonic"]] * 3 + [["milk"]] * 5 + [["tonic"]]


@pytest.fixture
def file(tmp_path):
    return tmp_path / "page.html"


def facts_in(file):
    return json.loads(re.search(r'<script id="facts"[^>]*>(.*?)</script>', file.read_text("utf-8"))[1])


def rules_in(rows):
    return {(tuple(row["antecedent"]), *row["consequent"], row["x"], row["y"], row["z"]) for row in rows}


def rules_of(baskets, min_count):
    def count(*items):
        return sum(set(items) <= set(basket) for basket in baskets)

    itemsets = {part for basket in baskets for k in range(2, len(basket) + 1) for part in combinations(basket, k)}
    sides = [(tuple(sorted(set(items) - {right})), right) for items in itemsets for right in items]
    rules = [(left, right, count(*left), count(right), count(*left, right)) for left, right in sides]
    return {(left, right, x, y, z) for left, right, x, y, z in rules if z >= min_count and 2 * z >= x}


def test_the_page_holds_every_rule_and_change(darm, conn, file):
    baskets = random_baskets(1)
    create(darm, conn, baskets, min_count=5)
    conn.execute("DELETE FROM lines WHERE basket IN (SELECT DISTINCT basket FROM lines ORDER BY 1 LIMIT 10)")
    darm.run()
    before, after = rules_of(baskets, 5), rules_of(baskets[10:], 5)
    assert darm.report("m", file, limit=len(after)) == []
    page = facts_in(file)
    assert rules_in(page["rules"]["rows"]) == after
    for change, holding, other in (("appeared", after, before), ("vanished", before, after)):
        expected = {rule for rule in holding if rule[:2] not in {one[:2] for one in other}}
        assert rules_in(row for row in page["changes"]["rows"] if row["change"] == change) == expected
        assert page["changes"][change] == len(expected) > 0
    assert [run["baskets"] for run in page["runs"]] == [50, 60]


def test_past_the_limit_it_holds_the_best_by_each_measure(darm, conn, file):
    baskets = random_baskets(2)
    create(darm, conn, baskets, min_count=3)
    darm.report("m", file, limit=20)
    rules, n = facts_in(file)["rules"], len(baskets)
    held, every = rules_in(rules["rows"]), rules_of(baskets, 3)
    assert held < every
    assert len(held) <= 20
    assert rules["total"] == sum(cell["count"] for cell in rules["cells"]) == len(every)
    for measure in (
        lambda x, y, z: z,
        lambda x, y, z: Fraction(z, x),
        lambda x, y, z: Fraction(z, x * y),
        lambda x, y, z: n * z - x * y,
    ):
        best_held, best = (sorted(measure(*rule[2:]) for rule in some)[-5:] for some in (held, every))
        assert best_held == best


def test_a_run_in_the_middle_is_not_seen(darm, conn, dsn, file, monkeypatch):
    create(darm, conn, SHOP, min_count=2)

    def run_elsewhere(description):
        with darm_pg.connect(dsn) as other:
            conn.execute("DELETE FROM lines")
            other.run()

    monkeypatch.setattr(facts, "step", run_elsewhere)
    darm.report("m", file)
    page = facts_in(file)
    assert rules_in(page["rules"]["rows"]) == rules_of(SHOP, 2)
    assert (page["status"]["baskets"], page["pairs"]["total"], len(page["runs"])) == (len(SHOP), 2, 1)
    assert darm.status()[0].baskets == 0


def test_an_analyst_gets_the_page_and_the_labels_that_they_may_read(darm, conn, dsn, file):
    conn.execute("CREATE TABLE names AS VALUES ('tea', 'Drink'), ('gin', 'Drink'), ('milk', 'Whole milk')")
    create(darm, conn, SHOP, min_count=2, labels="names", label_key="column1", label="column2")
    with accounts(dsn) as account:
        analyst = account("analyst")
        darm.grant(analyst.name, "analyst")
        arguments = ["report", "m", "--output", str(file), "--dsn", analyst.dsn]
        result = CliRunner().invoke(cli, arguments, catch_exceptions=False)
        assert (result.exit_code, result.stdout) == (0, "")
        assert "GRANT SELECT (column1, column2)" in result.stderr
        assert rules_in(facts_in(file)["rules"]["rows"]) == rules_of(SHOP, 2)
        assert facts_in(file)["items"]["labels"] == []
        conn.execute(f"GRANT SELECT ON names TO {analyst.quoted}")
        assert CliRunner().invoke(cli, arguments, catch_exceptions=False).output == ""
    assert dict(facts_in(file)["items"]["labels"]) == {"tea": "Drink (tea)", "gin": "Drink (gin)", "milk": "Whole milk"}


def test_wrong_arguments_leave_the_old_page(darm, conn, file):
    create(darm, conn, SHOP, min_count=2)
    file.write_text("old")
    with pytest.raises(UsageError, match="--limit is 3"):
        darm.report("m", file, limit=3)
    with pytest.raises(DarmError, match="'other'"):
        darm.report("other", file)
    with pytest.raises(DarmError, match=r"Cannot write .*No such file"):
        darm.report("m", file.parent / "missing" / "page.html")
    assert file.read_text() == "old"


@pytest.mark.parametrize(
    "pairs",
    [
        [(f"a{i}", f"b{i}") for i in range(100)],
        [("hub", str(i)) for i in range(100)],
        [(str(i), str(i + 1)) for i in range(100)],
        list(combinations("abcdefghijklmn", 2)),
        [(f"{size}", f"{size}.{i}") for size in range(1, 13) for i in range(size)],
    ],
)
def test_every_item_of_the_network_has_room(pairs):
    places = network.arrange(pairs)
    assert places.keys() == {item for pair in pairs for item in pair}
    assert all(abs(a.x - b.x) >= 1 or a.y != b.y for a, b in combinations(places.values(), 2))


@pytest.fixture(scope="module")
def browser():
    if not (program := shutil.which("chromium") or shutil.which("google-chrome")):
        pytest.skip("Chromium is not on the PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=["--disable-quic"])


@pytest.fixture
def opened(browser, darm, file):
    """Writes and opens the report. Afterwards, the page must have had no error and asked for nothing."""
    page = browser.new_page(offline=True, viewport={"width": 1320, "height": 2000})
    errors, requests = [], []
    page.on("pageerror", lambda error: errors.append(error))
    page.on("console", lambda message: message.type == "error" and errors.append(message.text))
    page.on("request", lambda request: requests.append(request.url))

    def open_report(model="m", **options):
        darm.report(model, file, **options)
        page.goto(file.as_uri())
        return page

    yield open_report
    page.close()
    assert (errors, set(requests)) == ([], {file.as_uri()})


def column(page, number):
    return page.locator(f"#rule-table td:nth-child({number})")


def point_at(page, dot):
    box = dot.bounding_box()
    page.mouse.move(box["x"] + box["width"] / 2, box["y"] + box["height"] / 2)


def test_sorting_and_searching(darm, conn, opened):
    create(darm, conn, SHOP, min_count=2)
    page = opened()
    expect(page.locator("#rule-table tbody tr").first.locator("td")).to_have_text(
        ["gin", "tonic", "3", "18%", "100.0%", "4.25", "2"]
    )
    heads = page.locator("#rule-table th")
    heads.get_by_text("Confidence").click()
    expect(column(page, 5)).to_have_text(["100.0%", "75.0%", "75.0%", "54.5%"])
    heads.get_by_text("Confidence").click()
    expect(column(page, 5)).to_have_text(["54.5%", "75.0%", "75.0%", "100.0%"])
    heads.get_by_text("Who buys").click()
    expect(column(page, 1)).to_have_text(["gin", "milk", "tea", "tonic"])
    page.fill("#search", " MIL  tea")
    expect(column(page, 1)).to_have_text(["milk", "tea"])
    expect(page.locator("#scatter .point")).to_have_count(2)
    page.fill("#search", "milk")
    page.select_option("#side", "consequent")
    expect(column(page, 1)).to_have_text(["tea"])
    page.fill("#search", "")
    names = page.locator("#network .textpoint").all_text_contents()
    point_at(page, page.locator("#network .point").nth(names.index("gin")))
    expect(page.locator("#network .hovertext")).to_contain_text("100.0% also hold tonic, lift 4.25")
    page.mouse.down()
    page.mouse.up()
    expect(column(page, 1)).to_have_text(["tonic"])


def test_a_partial_and_stale_page_says_so(darm, conn, opened):
    baskets = random_baskets(2)
    create(darm, conn, baskets, min_count=3)
    conn.execute("DELETE FROM lines")
    page = opened(limit=60)
    expect(page.locator("#rules-shown")).to_contain_text(f"of the model's {len(rules_of(baskets, 3))} rules")
    expect(page.locator("#verdict")).to_have_text("Changes are waiting")
    page.locator("#rule-table").get_by_text("Next").click()
    expect(page.locator("#rule-table .pager")).to_contain_text("12–22 of")
    conn.execute("ALTER TABLE lines RENAME item TO product")
    with pytest.raises(DarmError):
        darm.run()
    page = opened()
    expect(page.locator("#verdict")).to_have_text("Needs attention")
    expect(page.locator("#run-table")).to_contain_text("failed")


@pytest.mark.parametrize("as_labels", [False, True])
def test_names_stay_text(darm, conn, opened, as_labels):
    items, labelling = AWKWARD, {}
    if as_labels:
        items, labelling = list("123456789"), {"labels": "names", "label_key": "id", "label": "name"}
        conn.execute("CREATE TABLE names AS SELECT * FROM unnest(%s::text[]) WITH ORDINALITY t (name, id)", [AWKWARD])
    create(darm, conn, [[item, "z"] for item in items] + [["y"]], "<i>$m", min_count=1, **labelling)
    page = opened("<i>$m")
    expect(page.locator("h1")).to_contain_text("<i>$m")
    assert sorted(column(page, 1).all_text_contents()) == sorted(AWKWARD)
    names = page.locator("#network .textpoint").all_text_contents()
    assert sorted(names) == sorted([*AWKWARD, "z"])
    for name in AWKWARD:
        page.fill("#search", name)
        expect(column(page, 1).filter(has_text=name)).to_have_count(1)
        point_at(page, page.locator("#network .point").nth(names.index(name)))
        expect(page.locator("#network .hovertext")).to_contain_text(f"{name}In 1 basket")
    page.fill("#search", "<b>")
    expect(page.locator("#scatter .point")).to_have_count(1)
    point_at(page, page.locator("#scatter .point"))
    expect(page.locator("#scatter .hovertext")).to_contain_text("</script><b>x → z")


@pytest.mark.parametrize(("baskets", "why"), [([], "has no baskets"), (SHOP, "No pair of items reaches")])
def test_a_model_without_rules_says_why(darm, conn, opened, baskets, why):
    create(darm, conn, baskets, min_count=7)
    page = opened()
    expect(page.locator("#rules-shown")).to_contain_text(why)
    expect(page.locator("#run-table")).to_contain_text("first build")
