"""A command's help: its own options first, then those that it shares, then its examples."""

import click

from perfd.cli.catalogue import COMMANDS

_SHARED = {
    "The machine and its kernel": (
        "--machine --hz --nmi-watchdog --nohz-full --max-sample-rate --counters --change --costs"
    ),
    "What the machine is doing": (
        "--busy --guest --idle --containers --container --already --guest-events"
    ),
    "Output": "--verbose --json --markdown --yaml --report --trace --emit-scenario --chart",
}
_HEADING_OF = {flag: heading for heading, flags in _SHARED.items() for flag in flags.split()}
_FEW_OPTIONS = 10


class Command(click.Command):
    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        options = [each for each in self.get_params(ctx) if isinstance(each, click.Option)]
        headings = _HEADING_OF if len(options) > _FEW_OPTIONS else {}
        sections: dict[str, list[tuple[str, str]]] = {name: [] for name in ("Options", *_SHARED)}
        for option in options:
            if record := option.get_help_record(ctx):
                flags = record[0].replace("INTEGER RANGE", "N").replace("FLOAT RANGE", "N")
                row = flags, _explanation(option, ctx)
                sections[headings.get(option.opts[-1], "Options")].append(row)
        for heading, rows in sections.items():
            if rows:
                with formatter.section(heading):
                    formatter.write_dl(rows, col_max=24)

    def format_epilog(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        super().format_epilog(ctx, formatter)
        examples = COMMANDS[str(self.name)].examples
        with formatter.section("Examples" if len(examples) > 1 else "Example"):
            # Not wrapped, so that each can be pasted.
            formatter.write("".join(f"  {example}\n" for example in examples))


def _explanation(option: click.Option, ctx: click.Context) -> str:
    """Without click's `[1<=x<=9223372036854775807]`: a value out of range is told the range."""
    extra = option.get_help_extra(ctx)
    default = f"By default, {extra['default']}." if "default" in extra else ""
    required = "Required." if "required" in extra else ""
    return " ".join(filter(None, (option.help, default, required)))
