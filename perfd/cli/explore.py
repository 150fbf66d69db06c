import click


@click.command()
def explore() -> None:
    raise NotImplementedError
