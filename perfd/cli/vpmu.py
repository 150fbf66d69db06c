from __future__ import annotations

import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import click

from perfd.cli.common import (
    CHECK_FAILED,
    connect_option,
    json_option,
    kernel_options,
    machine_option,
    print_json,
    trace_option,
)
from perfd.cli.help import Command

if TYPE_CHECKING:
    from perfd.formats.guest.model import Guest


@click.command(cls=Command)
@click.argument("files", nargs=-1, required=True, metavar="FILE...")
@machine_option()
@connect_option("none is needed")
@kernel_options
@trace_option
@json_option
def vpmu(
    files: tuple[str, ...],
    machine: str | None,
    connect: str | None,
    kernel: dict[str, Any],
    trace: str | None,
    as_json: bool,
) -> None:
    """Show what a guest's counters cost its host, under three kinds of vPMU.

    Each FILE is a guest's steps in YAML or JSON, or a trace of kvm_msr events as trace-cmd report
    or tracefs prints it; - is standard input. The names sampling, multiplexing, neighbours and demo
    stand for guests that ship with perfd.
    """
    from perfd.api.client import LocalClient
    from perfd.report import vpmu as report
    from perfd.report.document import tally
    from perfd.report.perfetto import trace_writer
    from perfd.report.progress import progress
    from perfd.report.text import show_blocks
    from perfd.workloads.guest.run import POLICIES, compare_policies
    from perfd_client import Client

    guests, runs = guests_in(files, machine, kernel), []
    with (
        LocalClient() if connect is None else Client(connect) as client,
        trace_writer(trace) as tracer,
    ):
        for guest in guests:
            with progress(guest.name, len(POLICIES) * guest.length) as advance:
                runs.append(compare_policies(client, guest, advance, tracer))
            if not as_json:
                report.show_guest(runs[-1])
            report.show_failures(runs[-1])
    if as_json:
        print_json(report.as_json(runs))
    else:
        show_blocks([tally([each.passed for each in runs])])
    if not all(each.passed for each in runs):
        sys.exit(CHECK_FAILED)


def guests_in(files: Sequence[str], machine: str | None, kernel: dict[str, Any]) -> list[Guest]:
    from perfd.formats.changes import with_changes
    from perfd.formats.guest.load import load_guests
    from perfd.formats.machine import load_machine
    from perfd.report.progress import progress

    changes = kernel.pop("changes", None)
    host = None if machine is None else load_machine(machine, kernel=kernel)
    with progress("Bytes read", None) as advance:
        guests = [each for file in files for each in load_guests(file, host, advance)]
    return [with_changes(each.with_kernel(kernel), changes) for each in guests]
