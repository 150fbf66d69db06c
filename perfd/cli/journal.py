import click


@click.command()
def journal() -> None:
    raise NotImplementedError
