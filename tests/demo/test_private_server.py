import signal
import subprocess
import sys
from pathlib import Path

import psutil
import psycopg
import pytest

from darm_pg import DarmError
from darm_pg.demo.programs import find_programs
from darm_pg.demo.server import PrivateServer


def test_listens_on_its_socket_only_survives_a_crash_and_leaves_nothing():
    with PrivateServer({"work_mem": "7MB"}) as server:
        with psycopg.connect(server.dsn) as conn:
            assert conn.execute("SHOW listen_addresses").fetchone() == ("",)
            assert conn.execute("SHOW work_mem").fetchone() == ("7MB",)
            conn.execute("CREATE TABLE kept AS SELECT 1 AS one")
        assert server.folder.stat().st_mode & 0o077 == 0
        server.restart("immediate")
        assert "automatic recovery" in server.log.read_text()
        with psycopg.connect(server.dsn) as conn:
            assert conn.execute("TABLE kept").fetchall() == [(1,)]
    assert not server.folder.exists()


def test_a_failed_start_says_why_and_leaves_nothing():
    server = PrivateServer({"work_mem": "plenty"}, keep=True)
    with pytest.raises(DarmError, match="plenty"), server:
        pass
    assert not server.folder.exists()


def test_sigterm_removes_the_server():
    script = (
        "import signal; from darm_pg.demo.server import PrivateServer\n"
        "with PrivateServer() as server: print(server.folder, flush=True); signal.pause()"
    )
    with subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE, text=True) as owner:
        folder = Path(owner.stdout.readline().strip())
        [postmaster] = psutil.Process(owner.pid).children()
        owner.terminate()
    assert owner.returncode == 128 + signal.SIGTERM
    assert not postmaster.is_running()
    assert not folder.exists()


def test_a_wrong_programs_folder_is_named(monkeypatch, tmp_path):
    monkeypatch.setenv("DARM_PG_BIN", str(tmp_path))
    with pytest.raises(DarmError, match=f"DARM_PG_BIN is {tmp_path}"):
        find_programs()


def test_each_test_gets_an_empty_utf8_database(empty_dsn):
    with psycopg.connect(empty_dsn) as conn:
        assert conn.execute("SHOW server_encoding").fetchone() == ("UTF8",)
        assert conn.execute("SELECT count(*) FROM pg_stat_user_tables").fetchone() == (0,)
