"""What is being asked: the agent, the machine, and what else is going on there."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import cycle

from msgspec.structs import replace

from perfd.api.client import LocalClient
from perfd.cost.groups import Group, usable_groups
from perfd.cost.setting import Setting
from perfd.errors import BadInput, quoted
from perfd.formats.agent import Agent, Sampler
from perfd.model.hardware.clock import SECOND, TIME_MAX_NS, format_duration, parse_duration
from perfd.model.hardware.cpulist import format_cpu_list, parse_cpu_list
from perfd.model.machine.description import Description
from perfd.notes import Note
from perfd_client.shapes import CpuInfo

_CONTAINERS_ASSUMED = 10
_SWEEPS_BY_DEFAULT = 4
_SWITCH_RATE_ASSUMED = 1000
_SWITCH_RATE_MAX = 1_000_000


@dataclass(frozen=True)
class AgentOptions:
    """As typed on the command line."""

    span: str | None = None
    mask: str | None = None
    containers: int | None = None
    container: Sequence[str] = ()
    guest_events: Sequence[str] = ()
    switch_rate: Sequence[str] = ()


@dataclass
class Question:
    agent: Agent
    setting: Setting
    groups: list[Group]
    #: The shortest of its samplers', and how many of those make the span.
    interval_ns: int
    sweeps: int
    #: The CPUs that the mask policy keeps; None if nothing says which.
    mask: list[int] | None
    #: Each container, and the CPUs that it is running on.
    containers: dict[str, list[int]] = field(default_factory=dict)
    #: Each guest's own counters.
    guest_groups: list[Group] = field(default_factory=list)
    #: What was assumed of the agent.
    own_notes: list[Note] = field(default_factory=list)
    #: 0 for never, and for none.
    reopen_ns: int = 0
    jitter_ns: int = 0
    #: Context switches a second, on each CPU that has any.
    switch_rates: dict[int, float] = field(default_factory=dict)

    def interval_of(self, group: Group) -> int:
        return max(group.interval_ns, self.interval_ns)

    @property
    def description(self) -> Description:
        assert self.setting.description is not None
        return self.setting.description

    @property
    def only_samples(self) -> bool:
        return all(group.is_sampled for group in self.groups)

    @property
    def ancestors(self) -> list[str]:
        """The cgroups above the containers that the agent counts on, from the root down."""
        return [f"/ancestor-{n}" if n else "/" for n in range(self.agent.ancestors)]

    @property
    def cgroups(self) -> list[str]:
        """All that the agent counts on; none if it counts for whole CPUs."""
        return [*self.ancestors, *self.containers] if self.agent.per == "container" else []

    @property
    def span_ns(self) -> int:
        return self.sweeps * self.interval_ns

    @property
    def uses(self) -> set[str]:
        return {name for group in self.groups for name in (*group.pmus, group.anchor.context)}

    @property
    def notes(self) -> list[Note]:
        groups = (*self.groups, *self.guest_groups)
        needs_work = self.cgroups or any(group.sampling_members for group in self.groups)
        notes = [Note("stand_in", each) for group in groups for each in group.assumptions]
        notes += [*self.setting.notes_for(self.uses), *self.own_notes]
        return list(dict.fromkeys([*notes, *self.setting.about_idle() * bool(needs_work)]))


def pose(agent: Agent, setting: Setting, options: AgentOptions) -> Question:
    spare, cpus, notes = setting.spare, setting.cpus, list[Note]()
    in_vm = spare.description.preset == "cloud-guest" or spare.description.processor == "kvm-guest"
    if agent.policy_in_vm is not None and in_vm:
        agent = replace(agent, policy=agent.policy_in_vm)
    groups = _agents_groups(agent, spare, setting.online, notes)
    intervals = [group.interval_ns for group in groups]
    reopen_ns = 0 if agent.reopen is None else parse_duration(agent.reopen, option="--reopen")
    jitter_ns = 0 if agent.jitter is None else parse_duration(agent.jitter, option="--jitter")
    if jitter_ns > max(*intervals, reopen_ns):
        raise BadInput("--jitter is longer than the agent's interval, and than any --reopen")
    sweeps = _sweeps_in_span(intervals, reopen_ns, options.span)
    mask = setting.housekeeping if setting.isolated and setting.housekeeping else None
    if options.mask is not None:
        mask = [cpu for cpu in parse_cpu_list(options.mask, len(cpus) - 1) if cpus[cpu]["online"]]
        if not mask:
            raise BadInput("--mask names no online CPU")
    notes.append(Note("statement", f"The agent's thread lives on CPU {setting.home} (--caller)."))
    containers, placement = _place_containers(agent, cpus, options)
    notes += [Note("caution", placement)] if placement else []
    guests = Sampler(list(options.guest_events), pinned=True)
    guest_groups = usable_groups(spare, guests, setting.online)[0]
    if guest_groups and not any(cpu["in_guest"] for cpu in cpus):
        raise BadInput("--guest-events needs a guest: say where one runs with --guest")
    return Question(
        agent,
        setting,
        groups,
        min(intervals),
        sweeps,
        mask,
        containers,
        guest_groups,
        notes,
        reopen_ns,
        jitter_ns,
        _switch_rates(cpus, setting.isolated, options.switch_rate),
    )


def _agents_groups(
    agent: Agent, spare: LocalClient, online: list[int], notes: list[Note]
) -> list[Group]:
    groups: list[Group] = []
    missing: list[str] = []
    for number, sampler in enumerate(agent.all_samplers):
        is_agents_own = number == 0 and agent.events is not None
        usable, lacked = usable_groups(
            spare, sampler, online, skip_missing=agent.skip_missing, by_member=not is_agents_own
        )
        interval_ns = parse_duration(sampler.interval or "", option="--interval")
        groups += [each._replace(sampler=number, interval_ns=interval_ns) for each in usable]
        missing += lacked
    if not groups:
        raise BadInput("this machine has none of the agent's events; see `perfd list --machine`")
    if missing:
        said = f"The machine lacks these, so they are left out: {', '.join(missing)}."
        notes.append(Note("caution", said))
    if any(group.is_sampled for group in groups):
        notes.append(Note("statement", "Waking the agent to collect its samples is left out."))
    if agent.per == "container" and (shared := [g for g in groups if g.anchor.context == "none"]):
        raise BadInput(f"{shared[0].text} counts for a CPU only, and not for a container")
    if agent.ancestors and agent.per != "container":
        raise BadInput("--ancestors is for an agent that counts `per: container`, as cadvisor does")
    by_msr = [group for group in groups if group.read == "msr"]
    if by_msr and (problem := why_not_by_msr(by_msr, agent)):
        raise BadInput(f"the agent has `read: msr`, but {problem}")
    return groups


def _sweeps_in_span(intervals: list[int], reopen_ns: int, span: str | None) -> int:
    """Count the span's sweeps. All that the agent does must fit in it, or it would look free."""
    interval_ns, longest_ns = min(intervals), max(*intervals, reopen_ns)
    if span is None:
        sweeps = max(SECOND // interval_ns, -(-_SWEEPS_BY_DEFAULT * longest_ns // interval_ns))
    else:
        span_ns = parse_duration(span, option="--span")
        if span_ns < longest_ns:
            what = "interval" if longest_ns in intervals else "time between reopenings"
            raise BadInput(
                f"--span is shorter than the agent's {what}, {format_duration(longest_ns)}"
            )
        sweeps = max(span_ns // interval_ns, -(-longest_ns // interval_ns))
    if sweeps * interval_ns > TIME_MAX_NS:
        option = "--interval" if longest_ns in intervals else "--reopen"
        raise BadInput(f"{option} is too long: the machine's clock ends after 292 years")
    return sweeps


def _switch_rates(
    cpus: list[CpuInfo], isolated: list[int], texts: Sequence[str]
) -> dict[int, float]:
    """An isolated CPU runs one task and an idle one none, so by default neither switches."""
    usual = {cpu["cpu"] for cpu in cpus if cpu["busy"]} - set(isolated)
    rates = dict.fromkeys(usual, float(_SWITCH_RATE_ASSUMED))
    for text in sorted(texts, key=lambda text: "=" in text):
        cpu_list, equals, number = text.rpartition("=")
        try:
            rate = float(number)
        except ValueError:
            rate = -1
        if not (rate == 0 or 0.001 <= rate <= _SWITCH_RATE_MAX):
            raise BadInput(
                f"--switch-rate {quoted(text)}: write N or CPUS=N, where N is 0, or from 0.001 to "
                f"{_SWITCH_RATE_MAX}"
            )
        rates |= dict.fromkeys(parse_cpu_list(cpu_list, len(cpus) - 1) if equals else usual, rate)
    return {cpu: rate for cpu, rate in rates.items() if rate and cpus[cpu]["online"]}


def _place_containers(
    agent: Agent, cpus: list[CpuInfo], options: AgentOptions
) -> tuple[dict[str, list[int]], str | None]:
    """Each one's CPUs, and what was assumed about them."""
    free = {cpu["cpu"] for cpu in cpus if cpu["busy"]}
    containers: dict[str, list[int]] = {}
    for text in options.container:
        name, equals, cpu_list = text.rpartition("=")
        if not (name and equals) or name in containers:
            raise BadInput(f"--container {quoted(text)}: write NAME=CPUS, once for each name")
        containers[name] = parse_cpu_list(cpu_list, len(cpus) - 1)
        if unfit := set(containers[name]) - free:
            raise BadInput(
                f"--container {quoted(text)}: CPUs {format_cpu_list(unfit)} are idle, "
                "or run another container"
            )
        free -= set(containers[name])

    count = options.containers
    if count is None:
        count = _CONTAINERS_ASSUMED if agent.per == "container" and not containers else 0
    spread: dict[str, list[int]] = {f"container-{n + 1}": [] for n in range(count)}
    for cpu, running_on in zip(sorted(free), cycle(spread.values())):
        running_on.append(cpu)
    if not spread:
        return containers, None
    where = "are dealt out over the busy CPUs, and stay there" if free else "are all asleep"
    said = f"{count} containers {where}."
    if count == 1:
        said = f"One container {'runs on the busy CPUs' if free else 'is asleep'}."
    return spread | containers, f"{said} Say otherwise with --containers or --container."


#: The events that are free-running x86 registers, which /dev/cpu/N/msr reads with nothing open.
#: Where AMD's number differs, this is Intel's. A read costs the same whatever the number.
MSRS = {
    "msr/tsc/": 0x10,
    "msr/smi/": 0x34,
    "msr/mperf/": 0xE7,
    "msr/aperf/": 0xE8,
    "msr/cpu_thermal_margin/": 0x19C,
    "msr/pperf/": 0x64E,
    "msr/irperf/": 0xC00000E9,
    "power/energy-pkg/": 0x611,
    "power/energy-ram/": 0x619,
    "power/energy-cores/": 0x639,
    "power/energy-gpu/": 0x641,
    "power/energy-psys/": 0x64D,
    "cstate_core/c1-residency/": 0x660,
    "cstate_core/c3-residency/": 0x3FC,
    "cstate_core/c6-residency/": 0x3FD,
    "cstate_core/c7-residency/": 0x3FE,
    "cstate_pkg/c2-residency/": 0x60D,
    "cstate_pkg/c3-residency/": 0x3F8,
    "cstate_pkg/c6-residency/": 0x3F9,
    "cstate_pkg/c7-residency/": 0x3FA,
    "cstate_pkg/c8-residency/": 0x630,
    "cstate_pkg/c9-residency/": 0x631,
    "cstate_pkg/c10-residency/": 0x632,
}


def why_not_by_msr(groups: Sequence[Group], agent: Agent) -> str | None:
    if agent.per == "container":
        return "a register counts for a CPU, and not for a container"
    if others := [each for group in groups for each in group.members if each not in MSRS]:
        return f"{others[0]} is not a free-running register, as msr/tsc/ is"
    return None
