"""The commands that show a machine, and what there is to choose from."""

from typing import Any

import click

from perfd.api.client import LocalClient
from perfd.cli.common import costs_option, json_option, kernel_options, machine_option, print_json
from perfd.cli.help import Command
from perfd.formats.capture.files import HOW
from perfd.formats.machine import load_machine
from perfd.report.listing import TOPICS, show_topics
from perfd.report.machine import machine_facts, machine_summary, machine_yaml, say_assumptions
from perfd.report.terminal import show


@click.command(cls=Command)
@click.argument("source", required=False)
@click.option("--how", is_flag=True, help="Print the line of shell that captures a server.")
@kernel_options
@costs_option
@json_option
@click.option("--yaml", "as_yaml", is_flag=True, help="Print a description to edit and load back.")
def machine(
    source: str | None,
    how: bool,
    kernel: dict[str, Any],
    costs: str | None,
    as_json: bool,
    as_yaml: bool,
) -> None:
    """Show a machine, and what had to be assumed about it.

    SOURCE is a preset, `host`, a description, a capture, or saved lscpu output: plain, -p, -e or
    -J. `-` is standard input. Without one, this shows the default machine.
    """
    if how:
        if source is not None:
            raise click.UsageError("--how takes no SOURCE")
        click.echo(HOW)
        return
    if as_json and as_yaml:
        raise click.UsageError("give either --json or --yaml")
    loaded = load_machine(source, costs, kernel)
    if as_json:
        print_json(machine_facts(loaded))
    elif as_yaml:
        click.echo(machine_yaml(loaded), nl=False)
    else:
        show(*machine_summary(loaded))


@click.command("list", cls=Command)
@click.argument("topics", nargs=-1, type=click.Choice(TOPICS), metavar="[TOPIC]...")
@machine_option()
@kernel_options
def list_(topics: tuple[str, ...], machine: str | None, kernel: dict[str, Any]) -> None:
    """List a machine's PMUs and events, or what else there is to choose from.

    A TOPIC is pmus, events, presets, processors, profiles, agents, changes, examples, methods or
    plugins.
    """
    loaded = load_machine(machine, kernel=kernel)
    say_assumptions(loaded.assumptions)
    info = LocalClient(loaded.description).machine_info()
    show_topics(topics or ("pmus", "events", "presets", "examples"), info)
