import click

from perfd.cli.common import OutputPath, exit_unless, json_option, print_json
from perfd.cli.help import Command


@click.command(cls=Command, context_settings={"show_default": True})
@click.option(
    "--caller",
    type=click.IntRange(0),
    metavar="CPU",
    help="Where the operations run. By default, the first CPU allowed.",
)
@click.option(
    "--target",
    type=click.IntRange(0),
    metavar="CPU",
    help="Where the events are. By default, the next CPU allowed.",
)
@click.option("--count", type=click.IntRange(1, 10**6), default=500, help="Repeats in each round.")
@click.option(
    "--write-profile",
    type=OutputPath(),
    help="Save the measured times as a cost profile, for --costs.",
)
@json_option
def verify(
    caller: int | None, target: int | None, count: int, write_profile: str | None, as_json: bool
) -> None:
    """Check the model against the running Linux kernel.

    It works on real events and threads, and counts the target CPU's interrupts. Its code
    patching interrupts every other CPU too. It needs two CPUs, and root, CAP_PERFMON or
    kernel.perf_event_paranoid at 0 or less.
    """
    from perfd.report import verify as report
    from perfd.studies.verify.compare import compare_with_kernel

    result = compare_with_kernel(caller, target, count)
    if as_json:
        print_json(report.as_json(result))
    else:
        report.show_verification(result)
    if write_profile is not None:
        from perfd.studies.verify.profile import save_profile

        save_profile(write_profile, result)
    exit_unless(result.explained)
