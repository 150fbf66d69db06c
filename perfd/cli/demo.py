import sys

import click

from perfd.cli.common import CHECK_FAILED, connected


@click.command()
@click.argument("names", nargs=-1, metavar="[EXAMPLE]...")
def demo(names: tuple[str, ...]) -> None:
    """Show each design beside its alternative, with the counts."""
    from perfd.report.scenarios import show_example, show_failures
    from perfd.report.terminal import paragraph
    from perfd.scenario.examples import examples, find_example
    from perfd.scenario.load import load_scenarios
    from perfd.scenario.run import run_scenario

    chosen = [find_example(name) for name in names] or list(examples().values())
    failed = False
    with connected(None) as client:
        for example in chosen:
            results = [run_scenario(client, each) for each in load_scenarios(str(example.path))]
            show_example(example, results)
            for result in results:
                show_failures(result)
                failed |= bool(result.failed_steps)
    paragraph(
        "xcalls are functions queued for another CPU; ipis, the interrupts that they raised; "
        "wakeups, idle CPUs woken; locks, holds of a context's mutex. `perfd list examples` names "
        "the files: copy one, change it, and `perfd run` it."
    )
    if failed:
        sys.exit(CHECK_FAILED)
