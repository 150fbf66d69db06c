"""Every command, by what people come to do, and its help. `perfd --help` needs no other module."""

import click


class Entry:
    def __init__(self, summary: str, *examples: str) -> None:
        self.summary, self.examples = summary, examples


PURPOSES: dict[str, dict[str, Entry]] = {
    "Find what a program or an agent costs": {
        "exec": Entry(
            "Run an unchanged program on a modelled machine.",
            "perfd exec --machine zen3 -- perf stat -a sleep 1",
            "perfd exec --machine server.capture --isolated 8-63 --budget 10 -- ./agent",
        ),
        "replay": Entry(
            "Predict a program's cost from its strace log.",
            "perfd replay agent.log --machine skylake-x --isolated 8-63 --budget 10",
        ),
        "compare": Entry(
            "Try other ways to read counters, and say which costs least.",
            "perfd compare rezolus --machine kvm-guest --isolated 2-31",
            "perfd compare -e cycles,instructions --interval 10ms --policy remote",
        ),
        "diff": Entry(
            "Say whether a second result is worse than a first.",
            "perfd diff main.json branch.json --fail-if-worse --markdown",
        ),
        "sweep": Entry(
            "Compare over a grid of machines, agents and intervals.",
            "perfd sweep --agent turbostat --interval 1s --interval 5s --out rows.csv",
        ),
        "stat": Entry(
            "Count events as perf stat does, and show what that cost.",
            "perfd stat --machine alder-lake -e cycles,instructions sleep 2",
        ),
    },
    "Choose a machine": {
        "machine": Entry(
            "Show a machine, or capture one of your own.",
            "perfd machine sapphire-rapids",
            'ssh server "$(perfd machine --how)" > server.capture',
        ),
        "list": Entry(
            "List presets, PMUs, events, agents, kernel changes and more.",
            "perfd list presets",
            "perfd list pmus events --machine neoverse-v1",
        ),
    },
    "Weigh a kernel patch or a hypervisor's design": {
        "demo": Entry("Show a before and an after for each kernel change.", "perfd demo pause"),
        "versus": Entry(
            "Run another command without and with a kernel change.",
            "perfd versus pause vpmu demo",
            "perfd versus read_any_cpu=absent,as_posted load -n 100",
        ),
        "run": Entry("Run a scenario: a file of calls, and what to expect.", "perfd run reads"),
        "explore": Entry(
            "Run racing calls in every order, and show the one that fails.",
            "perfd explore harvest",
        ),
        "vpmu": Entry(
            "Run a guest's counter accesses under each KVM policy.",
            "perfd vpmu multiplexing",
            "trace-cmd report | perfd vpmu - --machine host",
        ),
    },
    "Run the daemon": {
        "serve": Entry(
            "Serve machines on a socket.",
            "perfd serve --machine skylake-x --listen unix:perfd.sock",
        ),
        "call": Entry(
            "Call one of its methods.",
            "perfd call event.open name=e event=cycles cpu=3",
            "perfd call event.read --help",
        ),
        "top": Entry("Watch its CPUs being disturbed.", "perfd top --interval 0.5"),
        "load": Entry(
            "Load it, and count the cross-calls avoided.",
            "perfd load --machine zen3 --connections 4 --operations 100",
        ),
        "journal": Entry(
            "Replay what it did, and check every reply.", "perfd journal journals/FILE.journal"
        ),
    },
    "Check perfd itself": {
        "verify": Entry(
            "Check the model against the running Linux kernel.",
            "sudo perfd verify --write-profile my-costs.json",
        ),
        "soak": Entry(
            "Drive a daemon with faults for hours, and look for leaks.",
            "perfd soak --duration 8h --machine zen3",
        ),
    },
}
COMMANDS = {name: entry for commands in PURPOSES.values() for name, entry in commands.items()}


_SHARED = {
    "The machine and its kernel": (
        "--machine --hz --nmi-watchdog --nohz-full --isolcpus --max-sample-rate --counters"
        " --change --costs"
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
