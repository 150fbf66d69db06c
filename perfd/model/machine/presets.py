"""Machines that need no description."""

from typing import TypeVar

from msgspec import Struct, convert, structs

from perfd.errors import Refusal, no_such
from perfd.model.hardware.sysfs import NOT_EVENTS
from perfd.model.machine.description import (
    LAYOUT_KEYS,
    CorePmuDescription,
    Description,
    Kernel,
    Running,
)
from perfd.model.pmus import catalogue
from perfd.model.pmus.installed import installed

S = TypeVar("S", bound=Struct)

# These are plain. The real ones are in their processors' files.
PRESETS = {
    "intel-server": Description(
        packages=2,
        cores=16,
        threads=2,
        platform="intel",
        drivers=["cpu", "software", "msr", "uncore", "power", "cstate", "intel_pt"],
        idle="polling",
        costs="skylake-x",
    ),
    "amd-server": Description(
        packages=2,
        cores=64,
        threads=2,
        platform="amd",
        drivers=["cpu", "software", "msr", "uncore", "power"],
        costs="zen",
    ),
    "powervm-lpar": Description(
        packages=1,
        cores=2,
        threads=8,
        platform="powervm",
        drivers=["cpu", "software", "vpa_pmu"],
        running=[Running("l2-vcpu", "all", guest=True)],
        costs="power9",
    ),
    "cloud-guest": Description(
        packages=1,
        cores=16,
        threads=2,
        platform="intel",
        drivers=["cpu", "software", "msr"],
        core_pmu=CorePmuDescription(general=4, fixed=3),
        virtualization=False,
        costs="kvm-guest",
    ),
}
SUMMARIES = {
    "intel-server": "two Skylake-class sockets, with uncore, RAPL, C-state and PT",
    "amd-server": "two Zen sockets, with six counters a CPU",
    "powervm-lpar": "a POWER partition that runs a nested guest on every CPU",
    "cloud-guest": "a virtual machine with a virtual PMU, and no shared counters",
}
for _name, (_summary, _keys) in catalogue.presets().items():
    PRESETS[_name] = convert({"processor": _name, "kernel": {}, **_keys}, Description)
    SUMMARIES[_name] = _summary
_GIVEN_BY_A_PROCESSOR = ("platform", "drivers", "core_pmu", "costs", "idle")
# Given a kernel, these still have no watchdog unless it is asked for.
GUESTS = ("powervm-lpar", "cloud-guest", "kvm-guest")


def processor_summaries() -> dict[str, str]:
    return {name: catalogue.processor(name).summary for name in catalogue.processor_names()}


def plugin_summaries() -> dict[str, str]:
    return {
        name: f"It cannot be used: {driver}"
        if isinstance(driver, str)
        else " ".join(event for event in driver.events if not event.endswith(NOT_EVENTS))
        for name, driver in installed().items()
    }


def _filled_in(own: S, defaults: S) -> S:
    given = structs.asdict(own)
    return structs.replace(
        own,
        **{
            key: getattr(defaults, key)
            for key in given
            if given[key] is None and hasattr(defaults, key)
        },
    )


def with_preset(description: Description) -> Description:
    """Fill in from its preset, and then from its processor, whatever a description leaves out."""
    if description.preset is not None:
        if description.preset not in PRESETS:
            raise Refusal("EINVAL", "preset: " + no_such("preset", description.preset, PRESETS))
        preset = PRESETS[description.preset]
        if description.cpus is not None:
            preset = structs.replace(preset, **dict.fromkeys(LAYOUT_KEYS))
        if description.processor is not None:
            preset = structs.replace(preset, **dict.fromkeys(_GIVEN_BY_A_PROCESSOR))
        kernel = description.kernel
        if kernel is not None:
            is_guest = description.preset in GUESTS
            kernel = _filled_in(kernel, preset.kernel or Kernel(nmi_watchdog=not is_guest))
        description = _filled_in(structs.replace(description, kernel=kernel), preset)
    if description.processor is not None:
        processor = catalogue.processor(description.processor)
        if description.platform is not None:
            problem = f"the processor {description.processor} has its own drivers, so leave it out"
            raise Refusal("EINVAL", f"platform: {problem}")
        kernel = Kernel(nmi_watchdog=processor.nmi_watchdog)
        description = _filled_in(
            structs.replace(description, kernel=_filled_in(description.kernel or kernel, kernel)),
            Description(costs=processor.costs, idle=processor.idle),
        )
    return description
