"""The machine on which a journal of an older model replays as it was recorded."""

from msgspec.structs import replace

from perfd.model.machine.changes import asked_forms
from perfd.model.machine.description import Description
from perfd.model.machine.machine import Machine

#: The revision of the model that a new journal names. One that names none is of the first.
MODEL = 2


def machine_as_recorded(description: Description, model: int) -> Machine:
    """At first every machine had `pt_local` unasked, and a guest's round trips counted less."""
    if model > 1:
        return Machine(description)
    if "pt_local" not in asked_forms(description):
        changes = {**(description.changes or {}), "pt_local": "corrected"}
        description = replace(description, changes=changes)
    machine = Machine(description)
    machine.system.ledger.counts_round_trips = False
    for cpu in machine.system.cpus:
        cpu.msr_list = []
    return machine
