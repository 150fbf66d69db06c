"""Each command's help, and the examples in it."""

import shlex

import pytest

from perfd.cli import main
from perfd.cli.help import COMMANDS
from tests.support import ROOT, perfd

EXAMPLES = [example for entry in COMMANDS.values() for example in entry.examples]
# The others need a daemon, a program, a file of the user's, or hours.
SELF_CONTAINED = ("compare", "stat", "machine", "list", "demo", "versus", "run", "vpmu")


def test_every_command_is_listed_under_a_purpose():
    modules = [path.read_text() for path in ROOT.glob("perfd/cli/*.py")]

    assert sum(text.count("@click.command(") for text in modules) == len(COMMANDS)
    assert "Run the daemon:\n  serve " in perfd("--help").stdout


@pytest.mark.parametrize("name", COMMANDS)
def test_help_fits_80_columns_explains_each_option_and_ends_with_an_example(name):
    lines = perfd(name, "--help").stdout.splitlines()

    assert max(map(len, lines)) <= 80
    assert f"perfd {name} " in lines[-1]
    options = [each for each in main.commands[name].params if each.opts[0].startswith("-")]
    assert [each.opts for each in options if not each.help] == []


@pytest.mark.parametrize("example", [each for each in EXAMPLES if each.startswith("perfd")])
def test_examples_are_understood(example, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    _, name, *arguments = shlex.split(example)

    if name in SELF_CONTAINED:
        assert perfd(name, *arguments).exit_code == 0
    else:
        parser = main.commands[name].make_parser(
            main.commands[name].make_context(name, [], resilient_parsing=True)
        )
        parser.ctx.resilient_parsing = False
        assert parser.parse_args(arguments)[1] == []
