"""How big a comparison is, before any of it is run."""

from collections import Counter
from collections.abc import Iterable

from perfd.model.hardware.clock import SECOND
from perfd.workloads.agent.policies import Plan
from perfd.workloads.agent.question import Question
from perfd.workloads.agent.set_up import cgroups_opened
from perfd.workloads.agent.timetable import is_jittered, reopen_rounds, sweep_rounds
from perfd.workloads.effort import check_calls, check_events

# The clock's advance, and the reader's waking, return and sleep.
_CALLS_BESIDES_READS = 4
# Looking at the ledger before and after a reopening is as much work, for each CPU.
_CALLS_TO_MEASURE = 4


def check_size(question: Question, plans: Iterable[Plan], *, in_full: bool, emit: bool) -> None:
    """Refuse what would not fit on a machine, or would not end."""
    in_full = in_full or emit
    fewer = "events (-e) or CPUs"
    if question.cgroups:
        fewer = f"--containers, {'--ancestors, ' * bool(question.ancestors)}events or CPUs"
    others = _others_events(question)
    sweeping = reopening = 0
    for plan in plans:
        copies = len(cgroups_opened(question, plan))
        events = len(plan.cpus) if plan.way == "switch" else 0
        reads: Counter[int] = Counter()
        for group in plan.groups:
            opens = copies * len(group.homes(question.setting.spare, plan.cpus))
            events += 0 if group.read == "msr" else opens * len(group.members)
            reads[group.sampler] += opens * (1 if group.read == "group" else len(group.members))
        check_events(events + others, f"give fewer {fewer} (--machine)")
        stops = len(plan.cpus if plan.way == "bpf" else set(map(plan.reader_of, plan.cpus)))
        for sampler, rounds in sweep_rounds(question, plan, reads.total(), in_full=in_full).items():
            each = reads[sampler] + min(stops - 1, reads[sampler]) + _CALLS_BESIDES_READS
            sweeping += rounds.run * each
        if reopens := reopen_rounds(question, events, in_full=in_full):
            units = len(plan.cpus) if copies == 1 else copies
            seconds = question.jitter_ns // SECOND + 1 if is_jittered(question, reopens) else 1
            measuring = min(units, seconds) * len(question.setting.online) * _CALLS_TO_MEASURE
            reopening += reopens.run * (2 * events + measuring)
    if in_full:
        longer = "--reopen" if reopening > sweeping else "--interval"
        what = "every reopening" if reopening > sweeping else f"all {question.sweeps:,} sweeps"
        check_calls(
            sweeping + reopening,
            f"{'--emit-scenario' if emit else '--full'} runs {what}, so"
            f" leave it out, shorten --span, lengthen {longer}, or choose one --policy",
        )
    check_calls(reopening, f"leave out --reopen, shorten --jitter, or give fewer {fewer}")


def _others_events(question: Question) -> int:
    guests = sum(cpu["in_guest"] for cpu in question.setting.cpus)
    return sum(guests * len(group.members) for group in question.guest_groups) + sum(
        len(group.anchor.cpus) * len(group.members) for group in question.setting.already
    )
