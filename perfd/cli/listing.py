from typing import Any

import click

from perfd.cli.common import kernel_options, machine_option
from perfd.cli.help import Command

_TOPICS = (
    "pmus",
    "events",
    "presets",
    "processors",
    "profiles",
    "agents",
    "changes",
    "examples",
    "methods",
    "plugins",
)


@click.command("list", cls=Command)
@click.argument("topics", nargs=-1, type=click.Choice(_TOPICS), metavar="[TOPIC]...")
@machine_option()
@kernel_options
def list_(topics: tuple[str, ...], machine: str | None, kernel: dict[str, Any]) -> None:
    """List a machine's PMUs and events, or what else there is to choose from.

    A TOPIC is pmus, events, presets, processors, profiles, agents, changes, examples, methods or
    plugins.
    """
    from perfd.formats.machine import load_machine
    from perfd.report.listing import show_topics
    from perfd.report.machine import say_assumptions

    description, notes = load_machine(machine, kernel=kernel)
    say_assumptions(note.text for note in notes)
    show_topics(topics or ("pmus", "events", "presets", "examples"), description)
