"""An agent's groups: which of them this machine can open, and how few they could be packed into.

Both are found by opening them on a spare machine, so the drivers' own rules decide.
"""

import re
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from typing import NamedTuple

from perfd.api.client import LocalClient
from perfd.api.counters import Counter, assumptions_of, written_groups
from perfd.errors import BadInput
from perfd.formats.agent import Reading, Sampler
from perfd.model.hardware.generic import SPELLINGS
from perfd_client import PerfdError

#: The term of an event string that makes it sample.
SAMPLING = re.compile(r"\b(freq|period)\s*=\s*(\w+)")


class Group(NamedTuple):
    #: Event strings, leader first, without the modifier that pins.
    members: tuple[str, ...]
    pinned: bool
    #: The member whose PMU it is scheduled on.
    anchor: Counter
    #: What was guessed about its members.
    assumptions: tuple[str, ...] = ()
    pmus: frozenset[str] = frozenset()
    #: Which of the agent's samplers has it, and how often and how that reads.
    sampler: int = 0
    interval_ns: int = 0
    read: Reading = "group"
    #: Whether it is only sampled, and never read.
    is_sampled: bool = False

    @property
    def text(self) -> str:
        return self.members[0] if len(self.members) == 1 else _in_braces(self.members)

    @property
    def sampling_members(self) -> list[str]:
        """Whether or not they are read too."""
        return [text for text in self.members if SAMPLING.search(text)]

    def homes(self, client: LocalClient, cpus: Sequence[int]) -> list[int]:
        """Where to open it, so as to count on `cpus`."""
        return sorted(client.counters(self.anchor.spec.text, cpus)[0][0].cpus & self.anchor.cpus)


def _in_braces(members: Sequence[str]) -> str:
    return "{" + ",".join(members) + "}"


def _as_leader(counter: Counter, sampler: Sampler) -> str:
    """Its event string, with the sampler's frequency or period as a term."""
    if not (sampler.freq or sampler.period):
        return counter.spec.text
    if ":" in counter.spec.head:
        raise BadInput(
            f"cannot sample {counter.spec.text}: a name with a colon takes no frequency or period. "
            "Name a hardware event as `perfd list events` does. A tracepoint can only be counted"
        )
    term = f"freq={sampler.freq}" if sampler.freq else f"period={sampler.period}"
    terms = "".join(counter.for_counting.split("/")[1:2])
    return f"{counter.spec.head}/{terms}{',' * bool(terms)}{term}/{counter.spec.modifiers}"


def gets_counters(spare: LocalClient, group: Group, already: Sequence[Group] = ()) -> bool:
    """Whether a group would get on the counters that others' pinned groups leave."""
    cpu = min(group.anchor.cpus)
    rivals = [other for other in already if cpu in other.anchor.cpus]
    with ExitStack() as opened:
        for index, each in enumerate([*rivals, group]):
            reply = spare.event_open(str(index), each.text, cpu=cpu, pinned=True)
            for name in (reply["name"], *reply.get("members", ())):
                opened.callback(spare.event_close, name)
        return spare.event_info(reply["name"])["oncpu"] is not None


def usable_groups(
    spare: LocalClient,
    sampler: Sampler,
    cpus: list[int],
    *,
    skip_missing: bool = False,
    by_member: bool = False,
) -> tuple[list[Group], list[str]]:
    """The groups that open, and the events left out: each whole group, unless `by_member`."""
    groups: list[Group] = []
    missing: list[str] = []
    for members, written_pinned in (g for text in sampler.event_list for g in written_groups(text)):
        if skip_missing and by_member and len(members) > 1:
            lacked = usable_groups(spare, Sampler(members), cpus, skip_missing=True)[1]
            missing += lacked
            if not (members := [each for each in members if each not in lacked]):
                continue
        try:
            for counters in spare.counters(_in_braces(members), cpus):
                anchor = min(counters, key=lambda counter: counter.context == "software")
                texts = (_as_leader(counters[0], sampler), *(c.spec.text for c in counters[1:]))
                group = Group(
                    texts,
                    sampler.pinned or written_pinned,
                    anchor,
                    (*assumptions_of(counters),),
                    frozenset(counter.pmu for counter in counters),
                    read=sampler.read or "group",
                    is_sampled=bool(sampler.freq or sampler.period),
                )
                if anchor.cpus:
                    gets_counters(spare, group)
                    groups.append(group)
        except PerfdError as error:
            # Some drivers refuse a generic event that they lack with EINVAL.
            is_generic = len(members) == 1 and members[0].partition(":")[0] in SPELLINGS
            if is_generic and (sampler.freq or sampler.period):
                # It may be the rate that was refused.
                is_generic = bool(
                    usable_groups(spare, Sampler(members), cpus, skip_missing=True)[1]
                )
            if not (skip_missing and (error.code == "ENOENT" or is_generic)):
                raise BadInput(f"cannot open {','.join(members)}: {error.message}") from None
            missing += members
    return groups, missing


def others_groups(spare: LocalClient, events: Sequence[str], cpus: list[int]) -> list[Group]:
    """Somebody else's pinned events. They only count, since their samples are not the agent's."""

    def counting(text: str) -> str:
        return spare.counters(text, cpus)[0][0].for_counting if SAMPLING.search(text) else text

    groups = usable_groups(spare, Sampler(list(events), pinned=True), cpus)[0]
    return [group._replace(members=tuple(map(counting, group.members))) for group in groups]


def _packing_key(group: Group) -> object:
    return group.pinned, group.anchor.cpus, group.interval_ns, group.is_sampled


def packed(spare: LocalClient, groups: Sequence[Group], already: Sequence[Group]) -> list[Group]:
    """Join groups of one PMU while they fit, and then software to hardware, if that is one group.

    Software events that joined one of several hardware groups would count only during its turns.
    """
    result: list[Group] = []
    for group in sorted(groups, key=lambda group: group.anchor.context == "software"):
        hardware = [each for each in result if each.anchor.context == "hardware"]
        for position, host in enumerate(result):
            rides_along = group.anchor.context == "software" and (
                host.anchor.context == "software" or hardware == [host]
            )
            alike = _packing_key(host) == _packing_key(group) and not group.is_sampled
            if alike and (host.anchor.pmu == group.anchor.pmu or rides_along):
                joined = host._replace(
                    members=host.members + group.members, pmus=host.pmus | group.pmus
                )
                with suppress(PerfdError):
                    if gets_counters(spare, joined, already):
                        result[position] = joined
                        break
        else:
            result.append(group)
    return result


#: Their rates are the machine's own, and not a guess about its work.
_CLOCKS = {"cpu-clock", "task-clock", "cycles", "cpu-cycles", "ref-cycles", "bus-cycles"}
#: The kernel's share of the cycles is a guess, though.
_KERNEL_ONLY = re.compile(r"[/:][a-tv-zA-Z]*k[a-tv-zA-Z]*$")
_LABEL = re.compile(r"""\bname\s*=\s*('[^']*'|"[^"]*"|[^,/]*)""")
#: No core does anything more often than this in a second.
_OCCURRENCES_MAX = 5e10


def samples_max(event: str) -> float:
    """The most samples a second of a hardware event's string. 0 if its samples are known."""
    event = _LABEL.sub("", event)
    # As in perf, the last frequency or period wins.
    kind, number = [("", ""), *SAMPLING.findall(event)][-1]
    is_clock = _CLOCKS.intersection(re.split(r"[/,:=]", event))
    if kind != "period" or (is_clock and not _KERNEL_ONLY.search(event)):
        return 0
    period = int(number) if number.isdigit() else int(number, 0)
    return _OCCURRENCES_MAX / period if period else 0
