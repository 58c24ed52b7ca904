"""What all commands have in common."""

import click
import pytest
from click.testing import CliRunner

from darm_pg.cli import cli


@pytest.mark.parametrize("name", cli.list_commands(None))
def test_an_option_given_twice_is_never_dropped(name):
    for option in cli.get_command(None, name).params:
        if isinstance(option, click.Option) and not (option.multiple or option.is_flag):
            result = CliRunner().invoke(cli, [name, option.opts[0], "1", f"{option.opts[-1]}=2"])
            assert result.exit_code == 2
            assert f"{option.opts[-1]} takes one value, but was given more than once" in result.stderr


def test_the_connection_may_precede_the_command_but_two_are_refused(dsn):
    assert CliRunner().invoke(cli, ["--dsn", dsn, "status"]).exit_code == 0
    result = CliRunner().invoke(cli, ["--dsn", dsn, "status", "--dsn", f"{dsn} port=1"])
    assert (result.exit_code, "more than once" in result.stderr) == (2, True)
