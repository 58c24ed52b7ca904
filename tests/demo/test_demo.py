import re
import shlex
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import psycopg
import pytest
from click.testing import CliRunner

from darm_pg.cli import cli


def demo(*arguments):
    return CliRunner().invoke(cli, ["demo", *map(str, arguments)])


def server_folder(output):
    return Path(re.search(r"private PostgreSQL server in (.*)", output)[1])


def test_the_shop_is_maintained_verified_and_removed(dsn, conn, monkeypatch):
    monkeypatch.setenv("DARM_DSN", dsn)
    result = demo("--orders", 20_000)
    assert result.exit_code == 0, result.output
    assert "CREATE VIEW sales" in result.output
    assert "darm-pg create shop --table sales" in result.output
    assert "Read only the deleted baskets: 200." in result.output
    assert re.search(r"No longer frequent: .*charcoal", result.output)
    assert "Equal to a recount of 19,800 baskets" in result.output
    assert re.search(r"\{tonic water\} +\{gin\}", result.output)
    assert not server_folder(result.output).exists()
    assert conn.execute("SELECT to_regclass('order_lines')").fetchone() == (None,)


def test_a_kept_server_holds_the_rules_of_the_whole_file_until_it_is_removed(tmp_path):
    file = tmp_path / "till.csv"
    file.write_text("receipt,product\n1,tea\n1,milk\n2,tea\n2,milk\n3,milk\n4,milk\n5,milk\n")
    result = demo(file, "--basket", "receipt", "--item", "product", "--min-count", 2, "--keep")
    assert result.exit_code == 0, result.output
    try:
        [dsn] = shlex.split(re.search(r"export DARM_DSN=(.*)", result.output)[1])
        with psycopg.connect(dsn) as conn:
            rules = conn.execute("SELECT antecedent, consequent, count FROM darm.rules").fetchall()
    finally:
        subprocess.run(result.output.splitlines()[-1], shell=True, check=True)
    assert rules == [(["tea"], ["milk"], 2)]
    assert not server_folder(result.output).exists()


def test_files_need_no_thresholds(tmp_path):
    file = tmp_path / "baskets.csv"
    file.write_text("tea,milk\n" * 60 + "bread,butter,jam\n" * 40 + "soap\n" * 100)
    result = demo(file)
    assert result.exit_code == 0, result.output
    assert re.search(r"\{bread\} +\{butter\} +40 ", result.output)


def test_a_matrix_of_two_baskets_is_toured_in_the_singular(tmp_path):
    (tmp_path / "two.csv").write_text("tea,milk\n0,1\n1,1\n")
    result = demo(tmp_path / "two.csv", "--matrix", "--min-count", 1)
    assert result.exit_code == 0, result.output
    assert "1 row deleted" in result.output
    assert "Equal to a recount of 1 basket." in result.output
    assert not re.search(r"\b1 (basket|row|rule|frequent itemset)s", result.output)


def test_a_file_too_small_to_suggest_for_asks_for_a_threshold(tmp_path):
    (tmp_path / "few.csv").write_text("tea,milk,jam\nbread\n")
    result = demo(tmp_path / "few.csv")
    assert result.exit_code == 1
    assert "give --min-support or --min-count" in result.stderr


def test_a_failure_removes_even_a_server_that_was_to_be_kept(tmp_path):
    (tmp_path / "empty.csv").touch()
    result = demo(tmp_path / "empty.csv", "--keep")
    assert result.exit_code == 1
    assert "empty.csv" in result.stderr
    assert not server_folder(result.output).exists()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--min-support", "5"], "write 5%"),
        (["--item", "product"], "--item means nothing without files"),
        ([__file__, "--orders", "100"], "--orders means nothing with files"),
        (["missing.csv"], "missing.csv"),
    ],
)
def test_wrong_usage_is_refused_before_a_server_starts(arguments, message):
    result = demo(*arguments)
    assert (result.exit_code, result.stdout) == (2, "")
    assert message in result.stderr


def test_ctrl_c_removes_the_server():
    # A test run started in the background inherits an ignored SIGINT.
    script = "import signal, darm_pg.cli; signal.signal(2, signal.default_int_handler); darm_pg.cli.main()"
    command = [sys.executable, "-c", script, "demo", "--keep"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        folder = server_folder(process.stdout.readline())
        [postmaster] = psutil.Process(process.pid).children()
        process.send_signal(signal.SIGINT)
        _, errors = process.communicate()
    assert process.returncode != 0
    assert "Traceback" not in errors
    assert not postmaster.is_running()
    assert not folder.exists()
