"""The README's examples do what it says."""

import shlex
from pathlib import Path

from click.testing import CliRunner

from darm_pg.cli import cli

README = (Path(__file__).parents[1] / "README.md").read_text("utf-8")
BLOCKS = [block.partition("\n") for block in README.split("```")[1::2]]
SHOP = """
    CREATE TABLE products AS
    SELECT * FROM unnest('{1,2,3,4}'::int[], '{pasta,cheese,wine,soap}'::text[]) p (id, category);
    CREATE TABLE orders AS SELECT id, 'north' AS store, 'paid' AS status FROM generate_series(1, 300) id;
    CREATE TABLE order_lines AS SELECT o.id AS order_id, p.id AS product_id, 2.5 AS amount
    FROM orders o JOIN products p ON (o.id % 3 = 0) = (p.id < 4)"""


def table(heading):
    lines = README[README.index(heading) :].partition("\n\n")[0].splitlines()[2:]
    return [tuple(cell.strip() for cell in line.split("|")[1:-1]) for line in lines]


def follow(blocks, dsn, conn):
    """Run the SQL and the darm-pg commands, and give the last query's rows."""
    for language, _, text in blocks:
        if language == "sql":
            rows = [conn.execute(statement) for statement in text.split(";")[:-1]][-1]
        for line in text.splitlines():
            if line.startswith("darm-pg"):
                result = CliRunner(env={"DARM_DSN": dsn}).invoke(cli, shlex.split(line, comments=True)[1:])
                assert result.exit_code == 0, result.output
    return rows.fetchall()


def test_the_opening_baskets_give_the_rules_shown(dsn, conn, darm):
    conn.execute("CREATE TABLE order_lines (order_id integer, product text)")
    for order, products in table("| Order |"):
        conn.execute("INSERT INTO order_lines SELECT %s, string_to_table(%s, ', ')", [order, products])
    rules = [(f"{{{a}}}", f"{{{c}}}", str(n), f"{share:g}") for (a,), (c,), n, share in follow(BLOCKS[:2], dsn, conn)]
    assert sorted(rules) == sorted(table("| antecedent |"))
    conn.execute("DELETE FROM order_lines WHERE order_id = 5")
    assert (darm.run()[0].deleted, follow(BLOCKS[1:2], dsn, conn)) == (1, [(["limes"], ["gin"], 2, 1)])


def test_getting_started(dsn, conn, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    conn.execute(SHOP)
    assert follow(BLOCKS[2:], dsn, conn)[0][0] == "wine"
    assert (tmp_path / "shop.html").exists()
