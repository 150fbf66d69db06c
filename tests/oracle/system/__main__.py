"""The system recorder's commands. See ../README.md."""

import sys
from pathlib import Path

import click

from perfd.model.pmus.tracepoints import FOLDER

from . import generate, guest, predict, recordings, tracepoints
from .recordings import ISOLATED, Case, Recording
from .stock import ARCHITECTURES, HERE

architecture_argument = click.argument("architecture", type=click.Choice(list(ARCHITECTURES)))
recording_argument = click.argument("path", type=click.Path(dir_okay=False, path_type=Path))


@click.group()
def main() -> None:
    """Count a stock kernel's interrupts under whole programs, and hold perfd to them."""


@main.command()
@architecture_argument
@recording_argument
@click.option("--file", type=click.Path(exists=True, path_type=Path), help="One command a line.")
@click.option("--seed", type=int, help="Record random commands instead.")
@click.option("--count", default=100, show_default=True)
def record(architecture: str, path: Path, file: Path | None, seed: int | None, count: int) -> None:
    """Run commands in the guest: by default, those of ARCHITECTURE.txt."""
    if seed is None:
        lines = (file or HERE / f"{architecture}.txt").read_text().splitlines()
        commands = [line for line in lines if line.strip() and not line.startswith("#")]
    else:
        commands = generate.commands(architecture, seed, count)
    capture, runs = guest.run(ARCHITECTURES[architecture], commands)
    cases = []
    for command, run in zip(commands, runs, strict=True):
        if run.status:
            print(f"left out, since it failed in the guest: {command}\n{run.output}")
        else:
            cases.append(Case(command, run.whole, run.window))
    recordings.save(path, Recording(capture, cases))


@main.command("predict")
@recording_argument
def predict_(path: Path) -> None:
    """Run a recording's commands under perfd exec, and store their calls in it."""
    recordings.save(path, predict.with_calls(recordings.load(path)))


@main.command()
@recording_argument
def check(path: Path) -> None:
    """Play the stored calls, and print Linux's counts beside perfd's. Fails if any differ."""
    recording, agreeing = recordings.load(path), 0
    for case in recording.cases:
        if case.calls is None:
            print("NOT RUN", case.command)
            continue
        ours = recordings.predicted(case, recording.setting(case))
        agreeing += (agrees := recordings.agrees(case.linux, ours))
        print("agrees " if agrees else "DIFFERS", case.command)
        for cpu in ISOLATED:
            print(
                f"        CPU {cpu}: Linux {_counts(case.linux[cpu])}; perfd {_counts(ours[cpu])}"
            )
    print(f"{agreeing} of {len(recording.cases)} agree")
    sys.exit(agreeing < len(recording.cases))


def _counts(kinds: dict[str, int]) -> str:
    parts = ", ".join(f"{kind} {count}" for kind, count in sorted(kinds.items()))
    return f"{sum(kinds.values())} ({parts})" if kinds else "0"


@main.command("tracepoints")
@architecture_argument
def tracepoints_(architecture: str) -> None:
    """Rewrite the model's list of tracepoints and their costs."""
    _, (run,) = guest.run(ARCHITECTURES[architecture], [tracepoints.COMMAND])
    (FOLDER / f"{architecture}.txt").write_text(tracepoints.table(architecture, run.output))


main()
