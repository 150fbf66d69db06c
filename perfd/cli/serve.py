from typing import Any

import click

from perfd.cli.common import AddressType, kernel_options, machine_option
from perfd.cli.help import Command


@click.command(cls=Command)
@click.option("--config", metavar="FILE", help="YAML or JSON. An option replaces the same key.")
@click.option(
    "--listen",
    type=AddressType(),
    multiple=True,
    help="unix:PATH or tcp:HOST:PORT; may be repeated. By default, a Unix socket for you alone.",
)
@click.option(
    "--token-file",
    metavar="FILE",
    help="Holds the token that TCP clients must show. Off loopback, there must be one.",
)
@click.option("--metrics", type=AddressType(), help="Serve Prometheus's /metrics here.")
@machine_option()
@kernel_options
@click.option(
    "--clock",
    type=click.Choice(["manual", "real"]),
    help="The `default` machine's: moved by clock.advance, as by default, or by the wall clock.",
)
@click.option(
    "--log-level",
    type=click.Choice(["debug", "info", "warning", "error"]),
    help="By default, info.",
)
@click.option(
    "--journal",
    type=click.Path(exists=True, file_okay=False, writable=True),
    help="A directory, where each machine writes a journal.",
)
def serve(
    config: str | None, listen: tuple[str, ...], kernel: dict[str, Any], **options: Any
) -> None:
    """Run the daemon, until SIGTERM or Ctrl-C. --machine is its `default` machine."""
    from msgspec.structs import replace

    from perfd.daemon.service import run_service
    from perfd.formats.config import Config, load_config

    options["listen"] = list(listen) or None
    given = {key: value for key, value in options.items() if value is not None}
    run_service(replace(Config() if config is None else load_config(config), **given), kernel)
