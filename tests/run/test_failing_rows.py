"""A row on which a filter fails neither stops the worker for good nor leaves its value behind."""

import pytest

import darm_pg
from darm_pg import DarmError
from tests.support.capturing import needs_version
from tests.support.oracle import LINES, assert_exact, fill, table_baskets

FAILURES = [
    "ASSERT false, item",
    "RAISE check_violation USING MESSAGE = item",
    "RAISE insufficient_privilege USING MESSAGE = item",
    "RAISE connection_failure USING MESSAGE = item",
    "RAISE SQLSTATE 'ZZ123' USING DETAIL = item",
    "PERFORM item::regclass",
]


@pytest.fixture(params=FAILURES)
def model(darm, conn, request):
    fill(conn, ["ab", "ab", "bc"])
    conn.execute(
        f"""CREATE FUNCTION checked(item text) RETURNS boolean IMMUTABLE LANGUAGE plpgsql AS $$
            BEGIN IF item = 'private' THEN {request.param}; END IF; RETURN true; END $$"""
    )
    darm.create("m", **LINES, where="checked(item)", min_count=2)
    fill(conn, [["private"], "bc"])


@pytest.mark.usefixtures("model")
def test_the_message_is_shown_and_not_stored(darm, conn):
    with pytest.raises(DarmError, match="private"):
        darm.run()
    (stored,) = conn.execute("SELECT reason FROM darm.runs WHERE mode = 'failed'").fetchone()
    assert "private" not in stored


@pytest.mark.usefixtures("model")
def test_a_row_that_is_only_in_the_log_leads_to_a_rebuild(darm, conn):
    conn.execute("DELETE FROM lines WHERE item = 'private'")
    assert darm.run()[0].mode == "rebuild"
    assert_exact(conn, "m", table_baskets(conn), min_count=2)


def test_a_transaction_timeout_is_named(darm, conn, dsn):
    needs_version(conn, 17)
    fill(conn, ["ab"])
    define = "CREATE OR REPLACE FUNCTION slow(integer) RETURNS boolean IMMUTABLE LANGUAGE sql AS 'SELECT {}'"
    conn.execute(define.format("true"))
    darm.create("m", **LINES, where="slow(basket)", min_count=1)
    conn.execute(define.format("pg_sleep(60) IS NOT NULL"))
    with (
        darm_pg.connect(f"{dsn} options='-c transaction_timeout=2s'") as limited,
        pytest.raises(DarmError, match="transaction_timeout"),
    ):
        limited.rebuild("m")
