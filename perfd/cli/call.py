import click

from perfd.cli.common import connect_option, print_json


@click.command()
@click.argument("method")
@click.argument("pairs", nargs=-1, metavar="[KEY=VALUE]...")
@connect_option("$PERFD_ADDRESS, or where `perfd serve` listens")
@click.option("--use", metavar="MACHINE", help="A named machine. By default, `default`.")
def call(method: str, pairs: tuple[str, ...], connect: str | None, use: str | None) -> None:
    """Call one method of a running daemon, and print the reply.

    What it opens is kept for the next call, unless you say keep=false. Lists and maps are written
    as JSON. `perfd list methods` names the methods.
    """
    from perfd.api.words import arguments_from_words
    from perfd_client import Client

    arguments = arguments_from_words(method, pairs)
    with Client(connect) as client:
        if use is not None:
            client.machine_use(use)
        print_json(client.call(method, **arguments))
