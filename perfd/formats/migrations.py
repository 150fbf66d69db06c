"""What earlier releases stored, in today's terms. Each is applied once, as a file loads."""

from typing import Any

from msgspec.structs import replace

from perfd.model.machine.changes import asked_forms
from perfd.model.machine.description import Description
from perfd.model.machine.machine import Machine

#: The revision of the model that a new journal names. One that names none is of the first.
MODEL = 4
_POSTED = ("pt_local", "vpa_pmu")


def migrate_machine(keys: Any) -> Any:
    """Turn `as_posted` into the changes that it stood for, in place, so that lines stay known.

    Whatever is malformed is left for the description's check to name.
    """
    if not (isinstance(keys, dict) and isinstance(keys.get("as_posted"), bool)):
        return keys
    kernel, own = keys.get("kernel"), keys.get("changes") or {}
    in_kernel = (isinstance(kernel, dict) and kernel.get("changes")) or {}
    if keys.pop("as_posted") and isinstance(own, dict) and isinstance(in_kernel, dict):
        posted = {name: "as_posted" for name in _POSTED if name not in own | in_kernel}
        keys["changes"] = own | posted or None
    return keys


def before_migration(keys: dict[str, Any]) -> dict[str, Any]:
    """A machine as it would have been with `as_posted`, for finding what was stored by its hash."""
    changes = keys.get("changes") or {}
    others = {n: form for n, form in changes.items() if n not in _POSTED or form != "as_posted"}
    then = keys | {"as_posted": True, "changes": others}
    if (migrate_machine(dict(then))["changes"] or {}) != changes:
        return keys
    order = [*Description.__struct_fields__, "name"]
    order.insert(order.index("clock"), "as_posted")
    return {key: then[key] for key in order if key in then and (others or key != "changes")}


def machine_as_recorded(description: Description, model: int) -> Machine:
    """The machine on which a journal of that model replays.

    In the first, every machine had `pt_local` unasked, and a guest's round trips counted less.
    Until the third, an event with no assumed rate counted 0. Until the fourth, a visit, a
    throttled sampler and a tracepoint's patching all interrupted less.
    """
    if model < 2 and "pt_local" not in asked_forms(description):
        changes = {**(description.changes or {}), "pt_local": "corrected"}
        description = replace(description, changes=changes)
    machine = Machine(description)
    machine.system.guesses_rates = model >= 3
    machine.system.counts_every_interrupt = model >= 4
    if model < 2:
        machine.system.ledger.counts_round_trips = False
        for cpu in machine.system.cpus:
            cpu.msr_list = []
    return machine
