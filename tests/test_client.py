"""The Python API as a whole."""

import multiprocessing

import numpy as np
import pytest

from darm_pg.cli import cli
from tests.support.oracle import LINES, assert_exact, fill


def test_a_client_has_the_commands_and_no_internals(darm):
    methods = {name for name in dir(darm) if not name.startswith("_")}
    commands = set(cli.list_commands(None)) - {"demo"}
    assert commands <= methods
    assert not methods & {"connection", "transaction", "open", "dsn"}


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_child_leaves_its_parent_s_connection_alone(darm, conn):
    fill(conn, ["ab", "ab"])
    darm.create("m", **LINES, min_count=2)
    sessions = "SELECT pid FROM pg_stat_activity WHERE datname = current_database() AND application_name = 'darm-pg'"
    parents = set(conn.execute(sessions))

    def use_and_close():
        assert len(darm.rules("m")) == 2
        darm.close()

    child = multiprocessing.get_context("fork").Process(target=use_and_close)
    child.start()
    child.join(60)
    assert child.exitcode == 0
    assert len(darm.rules("m")) == 2
    assert parents & set(conn.execute(sessions))


@pytest.mark.parametrize("collection", [np.array, lambda items: dict.fromkeys(items).keys(), iter, set])
def test_any_collection_is_many_values(darm, conn, collection):
    fill(conn, ["abc", "abc"])
    darm.create("m", **LINES | {"basket": collection(["basket"])}, exclude=collection(["a", "b"]), min_count=2)
    assert_exact(conn, "m", ["c", "c"], min_count=2)
