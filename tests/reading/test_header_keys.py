"""A basket key and its header's key may differ in type and collation."""

import pytest

from darm_pg import UsageError
from tests.capture.test_identity import CASELESS
from tests.support.capturing import scalar
from tests.support.oracle import LINES, assert_exact, fill, table_baskets
from tests.support.reads import rows_read

OPTIONS = LINES | {"header": "orders", "header_key": "id", "min_count": 2}


def shop(conn, line_type, header_type):
    fill(conn, ["abc", "ab", "bc", "cd"] * 1000)
    conn.execute(
        f"""CREATE TABLE orders AS SELECT DISTINCT basket AS id FROM lines;
            ALTER TABLE lines ALTER basket TYPE {line_type}; ALTER TABLE orders ALTER id TYPE {header_type};
            CREATE INDEX ON lines (basket); CREATE INDEX ON orders (id); ANALYZE"""
    )


@pytest.mark.parametrize(
    ("line_type", "header_type", "scans"),
    [
        ('text COLLATE "C"', 'varchar COLLATE "POSIX"', 0),
        ("integer", "bigint", 0),
        ("integer", "numeric", 1),
        ("numeric", "integer", 1),
    ],
)
def test_changes_are_counted_and_probes_are_only_for_usable_indexes(darm, conn, line_type, header_type, scans):
    shop(conn, line_type, header_type)
    darm.create("m", **OPTIONS)
    conn.execute("DELETE FROM orders WHERE id = '1'; DELETE FROM lines WHERE basket = '2' AND item = 'a'")
    with rows_read() as read:
        assert darm.run()[0].mode == "incremental"
    assert sum(read[table] > 1000 for table in ("lines", "orders")) == scans
    assert_exact(conn, "m", table_baskets(conn, "(SELECT * FROM lines WHERE basket <> '1') kept"), min_count=2)


def test_collations_that_disagree_on_equality_are_refused(darm, conn):
    if not scalar(conn, "SELECT bool_or(collprovider = 'i') FROM pg_collation"):
        pytest.skip("this server was built without ICU")
    conn.execute(CASELESS)
    shop(conn, "text", "text COLLATE caseless")
    with pytest.raises(UsageError, match="the same collation"):
        darm.create("m", **OPTIONS)
    conn.execute("ALTER TABLE lines ALTER basket TYPE text COLLATE caseless")
    assert darm.create("m", **OPTIONS).run.baskets == 4000
