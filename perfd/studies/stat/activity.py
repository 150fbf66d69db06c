"""What the CPUs do while they are measured."""

from msgspec import structs

from perfd.hardware.cpulist import format_cpu_list, parse_cpu_list
from perfd.machine.build import build_system
from perfd.machine.description import Description, Running
from perfd.machine.presets import with_preset


def with_activity(
    description: Description, busy: str | None, guest: str | None
) -> tuple[Description, bool]:
    """The description with its `running` settled, and whether that had to be assumed."""
    if busy is None and guest is None:
        if with_preset(description).running is not None:
            return description, False
        return structs.replace(description, running=[Running("busy", "all")]), True

    last = len(build_system(description).cpus) - 1

    def cpus(text: str | None) -> set[int]:
        return set() if text in (None, "none") else set(parse_cpu_list(str(text), last))

    running = [
        Running("busy", format_cpu_list(cpus(busy) - cpus(guest))),
        Running("vcpu", format_cpu_list(cpus(guest)), guest=True),
    ]
    return structs.replace(description, running=running), False
