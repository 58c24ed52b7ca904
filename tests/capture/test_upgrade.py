"""The upgrade from 0.1.0 keeps pending changes while capture goes on, which `verify` proves by taking them back."""

from itertools import count

import pytest

from tests.support.capturing import before_each_statement, open_transaction, scalar
from tests.support.oracle import assert_exact

# Makes the restored dump look as it did where it was written, using the functions of 0.1.0 that came with it.
UNDO_THE_RESTORE = """
DO $$
DECLARE
    each record;
BEGIN
    FOR each IN
        SELECT c.id, old.key::oid AS was, to_regclass(old.value ->> 'name')::oid AS now
        FROM darm.capture c JOIN darm.model_state s USING (model_id), jsonb_each(adopted -> c.id::text) old
    LOOP
        EXECUTE format('UPDATE darm.decrement_%1$s SET darm_table = $2 WHERE darm_table = $1', each.id)
            USING each.was, each.now;
        EXECUTE format('UPDATE darm.increment_%1$s SET darm_table = $2 WHERE darm_table = $1', each.id)
            USING each.was, each.now;
    END LOOP;
END $$;
UPDATE darm.model_state s SET adopted = (
    SELECT jsonb_object_agg(c.id, (SELECT jsonb_object_agg(t.oid, to_jsonb(t)) FROM darm.survey(c.id) t))
    FROM darm.capture c WHERE c.model_id = s.model_id);
"""
OLD_OBJECTS = r"""SELECT ARRAY(SELECT relname FROM pg_class WHERE relname ~ '^(decrement_\d+|increment_\d+|marker)$'
                               UNION SELECT proname FROM pg_proc WHERE proname ~ '^log_(row_|truncate|whole)')"""
# The worker's own state has another format, whatever the logs hold.
UPGRADED = "since darm-pg was upgraded"
CHANGE = """DELETE FROM lines WHERE basket = {0}; DELETE FROM carts WHERE basket = {0};
            INSERT INTO lines VALUES ({0} + 1, 'a'); UPDATE orders SET paid = NOT paid WHERE id = {0} + 2"""


@pytest.fixture
def released(released):
    """A database of 0.1.0 with three models, each of which has pending changes."""
    conn, darm = released
    conn.execute(UNDO_THE_RESTORE)
    return conn, darm


def assert_counted(conn, darm):
    assert {one.model: one.capture for one in darm.status()} == dict.fromkeys(("arrays", "header", "lines"), "ok")
    assert [darm.verify(name).problems for name in ("arrays", "header", "lines")] == [[]] * 3
    assert_run_counts(conn, darm)


def assert_run_counts(conn, darm):
    for run in darm.run():
        assert run.deleted or UPGRADED in run.reason, run.reason
    for name, baskets, thresholds in conn.execute("TABLE expected_models").fetchall():
        assert_exact(conn, name, [items for (items,) in conn.execute(baskets)], **thresholds)


def test_pending_changes_are_counted_and_the_models_share_one_capture(released):
    conn, darm = released
    pending = conn.execute("SELECT model, pending FROM darm.status ORDER BY 1").fetchall()
    assert darm.install()
    assert conn.execute("SELECT model, pending FROM darm.status ORDER BY 1").fetchall() == pending
    assert scalar(conn, OLD_OBJECTS) == []
    assert scalar(conn, "SELECT count(*) FROM pg_trigger WHERE tgrelid = 'early'::regclass") == 3
    conn.execute(CHANGE.format(3))
    assert_counted(conn, darm)
    assert scalar(conn, r"SELECT count(*) FROM pg_tables WHERE tablename ~ '^log_\d+$'") == 3


def test_a_write_before_every_statement_of_the_upgrade(released):
    conn, darm = released
    steps = count()

    def write(worker, statement):
        step = next(steps)
        item = "abcd"[step % 4]
        conn.execute(f"INSERT INTO lines VALUES ({step % 40}, '{item}'); DELETE FROM lines WHERE basket = {step} * 7")
        conn.execute(f"UPDATE orders SET paid = NOT paid WHERE id = {step % 3}")

    conn.execute("SET lock_timeout = '1ms'")
    with before_each_statement(write):
        darm.install()
    assert next(steps) > 30
    assert_counted(conn, darm)


@pytest.mark.parametrize("finished_by", ["run", "install"])
def test_an_open_write_does_not_hold_up_the_upgrade(released, empty_dsn, finished_by):
    conn, darm = released
    with open_transaction(empty_dsn, CHANGE.format(3)):
        assert darm.install()
    assert all(one.ok and one.pending and "next run" in one.warnings[0] for one in darm.status())
    if finished_by == "install":
        darm.install()
        assert_counted(conn, darm)
    else:
        assert_run_counts(conn, darm)
    assert scalar(conn, OLD_OBJECTS) == []


@pytest.mark.parametrize(
    "statement",
    [
        "TRUNCATE early",
        "SELECT darm.drop_partition('early')",
        "ALTER TABLE lines DETACH PARTITION early; DELETE FROM early WHERE basket = 4",
        "INSERT INTO orders SELECT n, true, now() FROM generate_series(500, 999) n; DELETE FROM orders WHERE id > 38",
    ],
    ids=["truncated", "dropped", "detached", "packed"],
)
def test_what_else_the_old_logs_hold(released, statement):
    conn, darm = released
    conn.execute(statement)
    darm.install()
    assert [one.capture for one in darm.status()] == ["ok"] * 3
    assert [darm.verify(name).problems for name in ("header", "lines")] == [[]] * 2


@pytest.mark.parametrize(
    "damage",
    ["ALTER TABLE carts DISABLE TRIGGER ALL; ALTER TABLE carts ENABLE TRIGGER ALL", "TRUNCATE darm.decrement_2"],
)
def test_an_interruption_survives_the_upgrade(released, damage):
    conn, darm = released
    conn.execute(damage)
    darm.install()
    assert {one.model for one in darm.status() if one.capture == "interrupted"} == {"arrays"}


def test_uninstall_needs_no_upgrade(released):
    conn, darm = released
    conn.execute("DROP VIEW my_rules")
    assert darm.uninstall()
    assert scalar(conn, "SELECT count(*) FROM pg_trigger WHERE NOT tgisinternal") == 0
