"""What a machine's CPUs are doing, which decides what a call to them costs."""

from typing import Literal, NamedTuple

from msgspec.structs import replace

from perfd.api.client import LocalClient
from perfd.errors import BadInput
from perfd.model.hardware.cpulist import format_cpu_list, parse_cpu_list
from perfd.model.machine.description import Description, Running

State = Literal["busy", "guest", "idle"]
_WORDS: dict[State, str] = {"busy": "busy", "guest": "in a guest", "idle": "idle"}


class Activity(NamedTuple):
    #: With `running` set to match.
    description: Description
    #: A sentence for the output.
    statement: str


def assign_activity(
    description: Description,
    busy: str | None,
    guest: str | None,
    idle: str | None,
    default: State = "busy",
) -> Activity:
    """CPUs that no list names are idle if `busy` is given, busy if `idle` is, or else `default`.

    With no list at all, a description's own `running` stands.
    """
    client = LocalClient(description)
    cpus = client.machine_info()["cpus"]
    lists: dict[State, str | None] = {"busy": busy, "guest": guest, "idle": idle}
    states: dict[int, State] = {}
    if not any(lists.values()) and client.description.running:
        for cpu in (cpu for cpu in cpus if cpu["online"]):
            states[cpu["cpu"]] = "guest" if cpu["in_guest"] else "busy" if cpu["busy"] else "idle"
        return Activity(description, f"As the machine describes, {_in_words(states)}.")

    # `all` goes first, so that `--busy all --guest 4-7` means what it says.
    for state, text in sorted(lists.items(), key=lambda pair: pair[1] != "all"):
        for number in () if text in (None, "none") else parse_cpu_list(str(text), len(cpus) - 1):
            # A CPU that runs a guest is busy too, so only idleness can contradict.
            if (
                "idle" in (state, states.get(number))
                and number in states
                and lists[states[number]] != "all"
            ):
                raise BadInput(f"CPU {number} is in both --{states[number]} and --{state}")
            states[number] = state
    rest: State = "idle" if busy else "busy" if idle else default
    states = {cpu["cpu"]: states.get(cpu["cpu"], rest) for cpu in cpus if cpu["online"]}
    running = [
        Running(name, format_cpu_list(members), guest=state == "guest")
        for state, name in (("busy", "work"), ("guest", "vcpu"))
        if (members := [number for number in states if states[number] == state])
    ]
    statement = f"{_in_words(states)}."
    if not any(lists.values()):
        statement = f"Assumed: {statement} Say otherwise with --busy, --guest or --idle."
    return Activity(replace(description, running=running), statement)


def _in_words(states: dict[int, State]) -> str:
    parts = [
        f"CPU {members[0]} is {words}"
        if len(members) == 1
        else f"CPUs {format_cpu_list(members)} are {words}"
        for state, words in _WORDS.items()
        if (members := [number for number in states if states[number] == state])
    ]
    return "; ".join(parts)
