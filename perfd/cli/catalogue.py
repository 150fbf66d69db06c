"""Every command, by what people come to do. `perfd --help` needs no other module of ours."""

from typing import NamedTuple


class Entry(NamedTuple):
    summary: str
    examples: tuple[str, ...]


def _entry(summary: str, *examples: str) -> Entry:
    return Entry(summary, examples)


PURPOSES: dict[str, dict[str, Entry]] = {
    "Find what a program or an agent costs": {
        "exec": _entry(
            "Run an unchanged program on a modelled machine.",
            "perfd exec --machine zen3 -- perf stat -a sleep 1",
            "perfd exec --machine server.capture --isolated 8-63 --budget 10 -- ./agent",
        ),
        "replay": _entry(
            "Predict a program's cost from its strace log.",
            "perfd replay agent.log --machine skylake-x --isolated 8-63 --budget 10",
        ),
        "compare": _entry(
            "Try other ways to read counters, and say which costs least.",
            "perfd compare rezolus --machine kvm-guest --isolated 2-31",
            "perfd compare -e cycles,instructions --interval 10ms --policy remote",
        ),
        "diff": _entry(
            "Say whether a second result is worse than a first.",
            "perfd diff main.json branch.json --fail-if-worse --markdown",
        ),
        "sweep": _entry(
            "Compare over a grid of machines, agents and intervals.",
            "perfd sweep --agent turbostat --interval 1s --interval 5s --out rows.csv",
        ),
        "stat": _entry(
            "Count events as perf stat does, and show what that cost.",
            "perfd stat --machine alder-lake -e cycles,instructions sleep 2",
        ),
    },
    "Choose a machine": {
        "machine": _entry(
            "Show a machine, or capture one of your own.",
            "perfd machine sapphire-rapids",
            'ssh server "$(perfd machine --how)" > server.capture',
        ),
        "list": _entry(
            "List presets, PMUs, events, agents, kernel changes and more.",
            "perfd list presets",
            "perfd list pmus events --machine neoverse-v1",
        ),
    },
    "Weigh a kernel patch or a hypervisor's design": {
        "demo": _entry("Show a before and an after for each kernel change.", "perfd demo pause"),
        "versus": _entry(
            "Run another command without and with a kernel change.",
            "perfd versus pause vpmu demo",
            "perfd versus pt_local=as_posted,corrected run intel-pt",
        ),
        "run": _entry("Run a scenario: a file of calls, and what to expect.", "perfd run reads"),
        "explore": _entry(
            "Run racing calls in every order, and show the one that fails.",
            "perfd explore harvest",
        ),
        "vpmu": _entry(
            "Run a guest's counter accesses under each KVM policy.",
            "perfd vpmu multiplexing",
            "trace-cmd report | perfd vpmu - --machine host",
        ),
    },
    "Run the daemon": {
        "serve": _entry(
            "Serve machines on a socket.",
            "perfd serve --machine skylake-x --listen unix:perfd.sock",
        ),
        "call": _entry(
            "Call one of its methods.",
            "perfd call event.open name=e event=cycles cpu=3",
            "perfd call event.read --help",
        ),
        "top": _entry("Watch its CPUs being disturbed.", "perfd top --interval 0.5"),
        "load": _entry(
            "Load it, and count the cross-calls avoided.",
            "perfd load --machine zen3 --connections 4 --operations 100",
        ),
        "journal": _entry(
            "Replay what it did, and check every reply.", "perfd journal journals/FILE.journal"
        ),
    },
    "Check perfd itself": {
        "verify": _entry(
            "Check the model against the running Linux kernel.",
            "sudo perfd verify --write-profile my-costs.json",
        ),
        "soak": _entry(
            "Drive a daemon with faults for hours, and look for leaks.",
            "perfd soak --duration 8h --machine zen3",
        ),
    },
}
COMMANDS = {name: entry for commands in PURPOSES.values() for name, entry in commands.items()}
