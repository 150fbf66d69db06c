"""Machines that need no description."""

from typing import TypeVar

from msgspec import Struct, convert, structs

from perfd.errors import Refusal, no_such
from perfd.model.hardware.sysfs import NOT_EVENTS
from perfd.model.machine.description import LAYOUT_KEYS, Description, Kernel
from perfd.model.pmus import catalogue
from perfd.model.pmus.plugin import installed

S = TypeVar("S", bound=Struct)

SUMMARIES: dict[str, str] = {name: keys["summary"] for name, keys in catalogue.presets().items()}
PRESETS = {
    name: convert({key: keys[key] for key in keys if key != "summary"}, Description)
    for name, keys in catalogue.presets().items()
}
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
    unset = (key for key in defaults.__struct_fields__ if getattr(own, key) is None)
    return structs.replace(own, **{key: getattr(defaults, key) for key in unset})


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
