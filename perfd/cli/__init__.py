"""The command line. A command's module is imported when it is named, so `--help` is instant."""

from collections import UserDict
from importlib import import_module
from typing import Any

import click

from perfd import __version__
from perfd.cli.help import COMMANDS, PURPOSES

#: Where a command is, if not in a module of its own name.
_MODULES = {
    "list": "machine",
    "soak": "load",
    **dict.fromkeys(("exec", "replay"), "programs"),
    **dict.fromkeys(("run", "vpmu", "demo"), "scenarios"),
    **dict.fromkeys(("serve", "call", "top", "journal"), "daemon"),
}


class _ImportedOnDemand(UserDict[str, Any]):
    def __getitem__(self, name: str) -> click.Command:
        module = import_module(f"perfd.cli.{self.data[name]}")
        return next(
            each
            for each in vars(module).values()
            if isinstance(each, click.Command) and each.name == name
        )


class _Perfd(click.Group):
    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        width = max(map(len, COMMANDS))
        for purpose, commands in PURPOSES.items():
            with formatter.section(purpose):
                formatter.write_dl([(name.ljust(width), c.summary) for name, c in commands.items()])

    def invoke(self, ctx: click.Context) -> Any:
        from perfd.cli.streams import open_closed_streams
        from perfd.formats.outputs import claims

        open_closed_streams()
        try:
            with claims():
                return super().invoke(ctx)
        except Exception as error:
            from perfd.cli.common import explain_and_exit

            explain_and_exit(error)
            raise


@click.group(
    cls=_Perfd,
    commands=_ImportedOnDemand({name: _MODULES.get(name, name) for name in COMMANDS}),
    context_settings={"help_option_names": ["-h", "--help"]},
    epilog="`perfd COMMAND --help` has each one's options, and an example. The exit status is 0"
    " for success, 1 for a failed check or a refused call, and 2 for bad input.",
)
@click.version_option(__version__, prog_name="perfd")
def main() -> None:
    """Find out which CPUs Linux's perf counters interrupt, on a machine that you do not have."""
