"""What a saved result says of its machine, so that `perfd diff` can tell like from unlike."""

from collections.abc import Sequence
from typing import Any

from perfd.model.hardware.cpulist import format_cpu_list
from perfd.model.machine.costs import complete_profile
from perfd.model.machine.description import Description
from perfd.model.machine.overview import kernel_of
from perfd.model.machine.presets import with_preset
from perfd.studies.compare.groups import Group
from perfd_client.shapes import CpuInfo


def machine_json(
    summary: str,
    description: Description | None,
    cpus: Sequence[CpuInfo],
    already: Sequence[Group],
    guest_groups: Sequence[Group] = (),
) -> dict[str, Any]:
    """A daemon's machine has no `description`."""
    idle = [cpu["cpu"] for cpu in cpus if cpu["online"] and not cpu["busy"]]
    guest = [cpu["cpu"] for cpu in cpus if cpu["in_guest"]]
    return {
        "summary": summary,
        "kernel": description and kernel_of(description),
        "options": {
            "already": _in_order(already),
            "idle": format_cpu_list(idle) or "none",
            "guest": format_cpu_list(guest) or "none",
            "guest-events": _in_order(guest_groups),
            "costs": description and complete_profile(with_preset(description).costs).name,
        },
    }


def _in_order(groups: Sequence[Group]) -> str:
    return ",".join(sorted(each.text for each in groups)) or "none"
