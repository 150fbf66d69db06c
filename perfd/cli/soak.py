import click


@click.command()
def soak() -> None:
    raise NotImplementedError
