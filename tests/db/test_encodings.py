"""Databases whose encoding is not UTF-8."""

import psycopg
import pytest

import darm_pg
from tests.support.oracle import LINES, assert_exact, fill


@pytest.mark.parametrize("encoding", ["LATIN1", "SQL_ASCII"])
def test_the_main_job(new_database, encoding):
    with (
        new_database(encoding=f"'{encoding}' LOCALE 'C'") as dsn,
        psycopg.connect(dsn, autocommit=True, client_encoding="UTF8") as conn,
        darm_pg.connect(dsn) as darm,
    ):
        fill(conn, ["éàü", "éa"] * 5)
        darm.create("thé", **LINES, min_count=2, exclude="ü")
        conn.execute("DELETE FROM lines WHERE basket <= 2")
        assert darm.run()[0].mode == "incremental"
        assert_exact(conn, "thé", ["éà", "éa"] * 4, min_count=2)
        assert darm.verify("thé").ok
