from pathlib import Path

import click

from perfd.cli.common import AddressType, machine_option


@click.command()
@click.option(
    "--listen",
    type=AddressType(),
    multiple=True,
    help="unix:PATH or tcp:HOST:PORT; may be repeated. By default, a Unix socket for you alone.",
)
@machine_option()
@click.option(
    "--log-level",
    type=click.Choice(["debug", "info", "warning", "error"]),
    default="info",
    show_default=True,
)
@click.option(
    "--journal",
    type=click.Path(exists=True, file_okay=False, writable=True, path_type=Path),
    help="A directory, where each machine writes a journal.",
)
def serve(
    listen: tuple[str, ...], machine: str | None, log_level: str, journal: Path | None
) -> None:
    """Run the daemon, until SIGTERM or Ctrl-C. --machine is its `default` machine."""
    from perfd.daemon.service import run_service
    from perfd.machine.source import load_machine

    run_service(listen, load_machine(machine), log_level, journal)
