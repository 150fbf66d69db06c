"""Where a workload runs: a machine, its kernel, what its CPUs are doing, and which are isolated."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal, TypeVar

from msgspec import structs

from perfd.api.client import LocalClient
from perfd.cost.caveats import about_machine, core_only, machine_in_words
from perfd.cost.groups import Group, others_groups
from perfd.errors import BadInput
from perfd.formats.machine import LoadedMachine, load_machine, with_counters, with_kernel
from perfd.model.hardware.cpulist import format_cpu_list, name_cpus, parse_cpu_list
from perfd.model.machine.description import Description, Running
from perfd.model.machine.overview import kernel_of, online_cpus
from perfd.model.machine.presets import with_preset
from perfd.notes import Note
from perfd_client import Client
from perfd_client.shapes import CpuInfo, MachineInfo

_Options = TypeVar("_Options")
_SHARED = Note(
    "caution",
    "The figures are the whole machine's while the program ran, so they hold what the daemon's "
    "other clients did too. Leave out --connect to see the program alone.",
)


@dataclass(frozen=True)
class Options:
    """As typed on the command line."""

    kernel: Mapping[str, Any] = field(default_factory=dict)
    costs: str | None = None
    busy: str | None = None
    guest: str | None = None
    idle: str | None = None
    already: Sequence[str] = ()
    caller: int | None = None
    isolated: str | None = None
    target: str | None = None


def options_in(given: Mapping[str, Any], kind: type[_Options]) -> _Options:
    """Those of a command's options that a dataclass has fields for."""
    return kind(**{key: given[key] for key in kind.__annotations__ if key in given})


@dataclass(frozen=True)
class Setting:
    #: What the user called the machine.
    source: str
    #: With what its CPUs are doing. None for a daemon's machine, which cannot be built again.
    description: Description | None
    info: MachineInfo
    isolated: list[int]
    #: Where a workload's thread lives until it moves.
    home: int
    #: Where the tasks that it counts run, if that was stated.
    targets: list[int]
    #: Somebody else's pinned groups on every CPU.
    already: list[Group]
    notes: list[Note]
    #: What was only assumed, in the order in which the gate tries otherwise.
    open: Sequence[str] = ()
    #: The options that make it from the user's own setting.
    stated: tuple[str, ...] = ()
    #: How its events rotate, which each machine that is built from it would else work out again.
    tracks: dict[object, object] = field(default_factory=dict)

    @property
    def cpus(self) -> list[CpuInfo]:
        return self.info["cpus"]

    @cached_property
    def online(self) -> list[int]:
        return [cpu["cpu"] for cpu in self.cpus if cpu["online"]]

    @cached_property
    def housekeeping(self) -> list[int]:
        return sorted(set(self.online).difference(self.isolated))

    @cached_property
    def watched(self) -> list[int]:
        """The isolated CPUs or, failing any, all but the workload's own."""
        return self.isolated or [cpu for cpu in self.online if cpu != self.home]

    @property
    def places_for_targets(self) -> list[int]:
        """Unless it is stated, a counted task is beside the workload, and not isolated."""
        others = [cpu for cpu in self.online if cpu != self.home]
        free = [cpu for cpu in self.housekeeping if cpu != self.home]
        return self.targets or free or others or [self.home]

    @cached_property
    def spare(self) -> LocalClient:
        """A machine to look at, and to try opens on."""
        return LocalClient(self.description)

    @property
    def summary(self) -> str:
        if self.description is None:
            return f"{self.source}: a daemon's machine."
        return machine_in_words(self.source, self.description)

    def build(self) -> LocalClient:
        """A new machine, with the others' events open and an empty ledger."""
        client = LocalClient(self.description)
        self.open_others_events(client)
        client.stats_reset()
        return client

    def open_others_events(self, client: LocalClient) -> None:
        for index, group in enumerate(self.already):
            for cpu in sorted(group.anchor.cpus):
                client.event_open(f"other{index}@{cpu}", group.text, cpu=cpu, pinned=True)

    def notes_for(self, used: Collection[str]) -> list[Note]:
        """A guess about PMUs that are not `used`, by name or context, changes nothing."""
        return [
            structs.replace(note, code="statement")
            if note.stops_a_pass and note.about and not set(note.about).intersection(used)
            else note
            for note in self.notes
        ]

    def about_idle(self) -> list[Note]:
        """Samples, forced ticks and a container's events come only where something runs."""
        if not (idle := [cpu for cpu in self.isolated if not self.cpus[cpu]["busy"]]):
            return []
        where = "--busy" if self.description else "the `running` of the daemon's machine"
        said = (
            f"Isolated CPUs that are idle here ({format_cpu_list(idle)}) take no forced ticks and "
            f"few samples, and run no container's events. If yours work, name them in {where}."
        )
        return [Note("caution", said)]

    def stating(self, key: str, value: Any) -> "Setting":
        """The same, with a key of the kernel, `counters` or `target` settled."""
        assert self.description is not None
        option = f"--{key.replace('_', '-')}"
        typed = f"{option} {value}"
        if isinstance(value, bool):
            typed = option if value else option.replace("--", "--no-")
        still_open = [each for each in self.open if each != key]
        settled = replace(self, open=still_open, stated=(*self.stated, typed))
        if key == "target":
            return replace(settled, targets=[value])
        if key == "counters":
            return replace(settled, description=with_counters(self.description, value), tracks={})
        return replace(settled, description=with_kernel(self.description, **{key: value}))

    def otherwise(self, key: str, busiest_cpu: int) -> "Setting":
        """With the other extreme of an open assumption."""
        assert self.description is not None
        kernel, core_pmu = kernel_of(self.description), self.description.core_pmu
        extremes = {
            "nohz_full": format_cpu_list(self.isolated),
            "nmi_watchdog": not kernel["nmi_watchdog"],
            "counters": core_pmu and core_pmu.fewest,
            "target": busiest_cpu,
            "hz": 1000 if kernel["hz"] < 1000 else 250,
        }
        return self.stating(key, extremes[key])

    def harshest(self) -> "Setting":
        """With each open assumption at its costly extreme."""
        setting, costly = self, {"nmi_watchdog": True, "hz": 1000}
        for key in self.open:
            if key in costly:
                setting = setting.stating(key, costly[key])
            else:
                setting = setting.otherwise(key, self.isolated[0])
        return setting


def load_setting(source: str, options: Options) -> Setting:
    return setting_of(source, load_machine(source, options.costs, options.kernel), options)


def setting_of(source: str, machine: LoadedMachine, options: Options) -> Setting:
    description, statement = assign_activity(
        machine.description, options.busy, options.guest, options.idle
    )
    description = structs.replace(description, clock="manual")
    spare = LocalClient(description)
    notes = [*about_machine(machine), Note("statement", statement)]
    setting = _placed(source, spare.machine_info(), options, notes)
    already = others_groups(spare, options.already, setting.online)
    notes += [Note("stand_in", said) for group in already for said in group.assumptions]

    unstated = {key for note in notes if note.code == "kernel" for key in note.about}
    unstated |= set() if setting.targets else {"target"}
    unstated |= {"counters"} if description.core_pmu and description.core_pmu.fewest else set()
    order = ("nohz_full", "nmi_watchdog", "counters", "target", "hz")
    is_open = [key for key in order if key in unstated]
    setting = replace(setting, description=description, already=already, open=is_open)
    vars(setting)["spare"] = spare  # A large machine is slow to build.
    return setting


def daemons_setting(name: str, daemon: Client, options: Options) -> Setting:
    """Of the machine that this client uses."""
    given = [key for key in ("costs", "busy", "guest", "idle", "already") if vars(options)[key]]
    if given or options.kernel:
        what = f"--{given[0]}" if given else "a kernel option"
        raise BadInput(f"{what} cannot change a daemon's machine; leave out either it or --connect")
    info = daemon.machine_info()
    notes = [core_only(), _SHARED] if info.get("core_only", True) else [_SHARED]
    return _placed(name, info, options, notes)


def _placed(source: str, info: MachineInfo, options: Options, notes: list[Note]) -> Setting:
    cpus = info["cpus"]
    online = {cpu["cpu"] for cpu in cpus if cpu["online"]}
    isolated = sorted(online.intersection(parse_cpu_list(options.isolated or "", len(cpus) - 1)))
    if options.isolated is not None and not isolated:
        raise BadInput("--isolated names no online CPU")
    targets = parse_cpu_list(options.target or "", len(cpus) - 1)
    home = options.caller
    if home is None:
        if len(isolated) == len(online):
            raise BadInput("every CPU is isolated, so say where the workload runs with --caller")
        free = online.difference(isolated)
        home = min(free.difference(info.get("isolcpus", ())) or free)
    for option, named in (("--caller", {home}), ("--target", set(targets))):
        if missing := named - online:
            raise BadInput(
                f"{option}: CPU {format_cpu_list(missing)} is not online"
                f" (choices: {format_cpu_list(online)})"
            )
    return Setting(source, None, info, isolated, home, targets, [], notes)


State = Literal["busy", "guest", "idle"]
_WORDS: dict[State, str] = {"busy": "busy", "guest": "in a guest", "idle": "idle"}


def assign_activity(
    description: Description, busy: str | None, guest: str | None, idle: str | None
) -> tuple[Description, str]:
    """Set a description's `running` to match these lists, and say so in a sentence.

    CPUs that no list names are idle if `busy` is given, and otherwise busy. With no list at all,
    its own `running` stands.
    """
    is_online = online_cpus(description)
    last, states = len(is_online) - 1, dict[int, State]()
    lists: dict[State, str | None] = {"busy": busy, "guest": guest, "idle": idle}

    def of_all(rest: State) -> dict[int, State]:
        return {cpu: states.get(cpu, rest) for cpu in range(last + 1) if is_online[cpu]}

    if not any(lists.values()) and (own := with_preset(description).running):
        for tasks in own:
            for number in parse_cpu_list(str(tasks.cpus), last):
                states[number] = "guest" if tasks.guest else "busy"
        return description, f"As the machine describes, {_in_words(of_all('idle'))}."

    # `all` goes first, so that `--busy all --guest 4-7` means what it says.
    for state, text in sorted(lists.items(), key=lambda pair: pair[1] != "all"):
        for number in () if text in (None, "none") else parse_cpu_list(str(text), last):
            # A CPU that runs a guest is busy too, so only idleness can contradict.
            if (
                "idle" in (state, states.get(number))
                and number in states
                and lists[states[number]] != "all"
            ):
                raise BadInput(f"CPU {number} is in both --{states[number]} and --{state}")
            states[number] = state
    states = of_all("idle" if busy else "busy")
    running = [
        Running(name, format_cpu_list(members), guest=state == "guest")
        for state, name in (("busy", "work"), ("guest", "vcpu"))
        if (members := [number for number in states if states[number] == state])
    ]
    statement = f"{_in_words(states)}."
    if not any(lists.values()):
        statement = f"Assumed: {statement} Say otherwise with --busy, --guest or --idle."
    return structs.replace(description, running=running), statement


def _in_words(states: dict[int, State]) -> str:
    parts = [
        f"{name_cpus(members)} {'is' if len(members) == 1 else 'are'} {words}"
        for state, words in _WORDS.items()
        if (members := [number for number in states if states[number] == state])
    ]
    return "; ".join(parts)
