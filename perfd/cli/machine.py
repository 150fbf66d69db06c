import click


@click.command()
def machine() -> None:
    raise NotImplementedError
