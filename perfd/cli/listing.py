import click

from perfd.cli.common import machine_option

_TOPICS = ("pmus", "events", "presets", "examples", "methods")


@click.command("list")
@click.argument("topics", nargs=-1, type=click.Choice(_TOPICS))
@machine_option()
def list_(topics: tuple[str, ...], machine: str | None) -> None:
    """List a machine's PMUs and events, the presets, the examples, or the methods."""
    from perfd.machine.source import load_description
    from perfd.report.listing import show_topics

    show_topics(topics or ("pmus", "events", "presets", "examples"), load_description(machine))
