import click


@click.command()
def compare() -> None:
    raise NotImplementedError
