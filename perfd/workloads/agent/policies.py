"""Read policies. Each decides what is opened where, and from which CPU it is read."""

from collections.abc import Callable, Sequence
from itertools import cycle
from typing import Literal, NamedTuple

from msgspec.structs import replace

from perfd.cost.groups import Group, packed
from perfd.formats.agent import PolicyName, Reading
from perfd.model.machine.description import Description
from perfd.workloads.agent.question import Question, why_not_by_msr
from perfd_client import PerfdError

#: The event that the policy `switch` attaches its program to.
SWITCH_HOOK = "context-switches"
_X86_CORE_PMUS = {"cpu", "cpu_core", "cpu_atom"}


class Plan(NamedTuple):
    description: Description
    groups: Sequence[Group]
    #: The CPUs that events are opened on.
    cpus: Sequence[int]
    #: From the CPU that an event lives on, to the CPU that reads it.
    reader_of: Callable[[int], int]
    #: Whether one thread goes round the readers' CPUs, rather than each having its own.
    one_thread: bool = True
    #: A system call, or one of the ways that need none on the event's own CPU.
    way: Literal["call", "bpf", "switch", "rdpmc"] = "call"
    #: Whether each reader opens its own events. If not, the agent's thread opens them all.
    readers_open: bool = True


class DoesNotApply(Exception):
    pass


def _remote(question: Question) -> Plan:
    return Plan(
        question.description,
        question.groups,
        question.setting.online,
        lambda _: question.setting.home,
    )


def _reading(question: Question, read: Reading | None = None) -> Plan:
    """The start of a policy that changes nothing but how counts are read."""
    if question.only_samples:
        raise DoesNotApply("the agent only samples, and has nothing to read")
    groups = [group._replace(read=read or group.read) for group in question.groups]
    return _remote(question)._replace(groups=groups)


def _grouped(question: Question) -> Plan:
    plan = _reading(question, "group")
    return plan._replace(
        groups=packed(question.setting.spare, plan.groups, question.setting.already)
    )


def _move(question: Question) -> Plan:
    return _reading(question)._replace(reader_of=lambda cpu: cpu)


def _pinned(question: Question) -> Plan:
    return _move(question)._replace(one_thread=False)


def _package(question: Question) -> Plan:
    cpus, isolated = question.setting.cpus, set(question.setting.isolated)
    readers: dict[int, int] = {}
    for number in (
        question.setting.home,
        *sorted(question.setting.online, key=isolated.__contains__),
    ):
        readers.setdefault(cpus[number]["package"], number)
    return _reading(question)._replace(
        reader_of=lambda cpu: readers[cpus[cpu]["package"]], one_thread=False
    )


def _mask(question: Question) -> Plan:
    if question.mask is None:
        raise DoesNotApply("say which CPUs to keep with --mask, or to leave with --isolated")
    return _remote(question)._replace(cpus=question.mask)


def _scope(question: Question) -> Plan:
    pmus = question.setting.spare.machine_info()["pmus"]
    shared = {pmu["name"] for pmu in pmus if pmu["context"] == "none" and pmu["reach"] != "core"}
    shared &= {group.anchor.pmu for group in question.groups}
    if not shared:
        raise DoesNotApply(
            "the agent has no shared counter, and a core's cannot have a wider scope"
        )
    widened = sorted(shared.union(question.description.read_anywhere or ()))
    return _reading(question)._replace(
        description=replace(question.description, read_anywhere=widened)
    )


def _concurrent(question: Question) -> Plan:
    """The scheduler spreads unpinned threads, and seldom puts one where its events are."""
    free = sorted(
        {question.setting.home, *question.setting.online}
        - (set(question.setting.isolated) - {question.setting.home})
    )
    readers = {cpu: free[(n + 1) % len(free)] for n, cpu in enumerate(free)}
    readers |= zip((cpu for cpu in question.setting.online if cpu not in readers), cycle(free))
    return _reading(question)._replace(
        reader_of=readers.__getitem__, one_thread=False, readers_open=False
    )


def _bpf(question: Question) -> Plan:
    return _reading(question, "each")._replace(way="bpf")


def _switch(question: Question) -> Plan:
    plan = _reading(question, "each")._replace(way="switch")
    try:
        question.setting.spare.counters(SWITCH_HOOK, question.setting.online)
    except PerfdError:
        raise DoesNotApply("the machine has no context-switch event to run a program on") from None
    return plan


def _rdpmc(question: Question) -> Plan:
    plan = _reading(question, "each")
    if not question.setting.spare.cpu_msrs(question.setting.home)["msrs"]:
        raise DoesNotApply("only x86 lets a thread read a whole CPU's counters by itself")
    read = (group for group in plan.groups if not group.is_sampled)
    if others := sorted({pmu for group in read for pmu in group.pmus} - _X86_CORE_PMUS):
        raise DoesNotApply(f"it reads only a core's counters, and not those of {others[0]}")
    return plan._replace(reader_of=lambda cpu: cpu, one_thread=False, way="rdpmc")


def _msr(question: Question) -> Plan:
    plan = _reading(question, "msr")
    if problem := why_not_by_msr(plan.groups, question.agent):
        raise DoesNotApply(problem)
    return plan


class Policy(NamedTuple):
    summary: str
    plan: Callable[[Question], Plan]


POLICIES: dict[PolicyName, Policy] = {
    "remote": Policy("one remote reader", _remote),
    "grouped": Policy("one remote reader of as few groups as fit", _grouped),
    "move": Policy("one reader that moves to each CPU", _move),
    "pinned": Policy("a pinned thread on each CPU", _pinned),
    "package": Policy("one reader in each package", _package),
    "mask": Policy("one remote reader, and a CPU mask", _mask),
    "scope": Policy("one remote reader, with shared counters readable from any CPU", _scope),
    "concurrent": Policy("unpinned remote readers, all at once", _concurrent),
    "bpf": Policy("a BPF program, triggered on each CPU", _bpf),
    "switch": Policy("a BPF program at each context switch", _switch),
    "rdpmc": Policy("rdpmc, from a thread that lives on each CPU", _rdpmc),
    "msr": Policy("one remote reader of MSRs, with no events", _msr),
}
