"""A task's own counts and samples. Nothing here makes a call that costs the machine anything.

Counts come from `meters`. Records come from the host's events, the `samplers`, and `feed` takes
them to the program's rings.
"""

import ctypes
from collections.abc import Mapping
from typing import Any

from perfd.programs import abi
from perfd.programs.abi import EventAttr, Ioctl, Type
from perfd.programs.link import Link
from perfd.programs.live import lives, procfs
from perfd.programs.live.clock import WallClock
from perfd.programs.live.feed import Feed
from perfd.programs.live.files import EventFiles
from perfd.programs.live.meters import Meters
from perfd.programs.live.notices import Notices
from perfd.programs.live.probes import happens_on_the_host
from perfd.programs.live.samplers import Samplers
from perfd.programs.live.seccomp import Trap
from perfd.programs.live.signals import Signals
from perfd.programs.live.tracer import BY_SIGTRAP
from perfd.programs.observer import Observer
from perfd.programs.process import OpenEvent, Thread

#: After these, a thread stops for its tracer.
_TRACED = ("execve", "execveat", "clone", "clone3")
_IN_SOFTWARE = (Type.SOFTWARE, Type.TRACEPOINT, Type.BREAKPOINT)
_TRACEPOINTS = "Of a task's tracepoints, only sched_switch counts what the task really does."
_UNMEASURED = "This host has no /proc/PID/schedstat, so a task's counts and times stay 0."
_REFUSED = "No samples, signals or breakpoints' hits came: the host refused an event ({})."
_NO_TRACE = (
    "Its trace stayed empty, so any calls that it makes as that fills were not seen. Record it on"
    " a machine that traces, and use perfd replay."
)
_NO_CONTAINERS = (
    "No records of namespaces or cgroups came, so any calls that it makes for each were not seen."
    " Record it where it gets them, and use perfd replay."
)
_ROUGH = "What its rings hold, and when they wake it, is only roughly as on the real machine."


class OwnEvents(Observer):
    def __init__(
        self, link: Link, threads: Mapping[int | None, Thread], files: EventFiles, clock: WallClock
    ) -> None:
        self._link, self._threads, self._clock = link, threads, clock
        self.notices, self.signals = Notices(), Signals()
        self._meters = Meters(link, clock.lead_ns, files.event_ended)
        self.samplers = Samplers(self._meters, self.signals, threads)
        self.feed = Feed(link, threads, files, clock, self._meters, self.samplers, self.signals)
        refused = self.samplers.refused if link.isolated else ()
        self._lives = lives.Lives(refused, self._meters, self.feed.write)
        self._was_excused = False
        self._is_measured = procfs.has_cpu_times()

    def close(self) -> None:
        self.samplers.probes.close()
        self.notices.close()
        self.signals.close()

    # What the supervisor tells it.

    def before(self, thread: Thread) -> None:
        """It is about to be served."""
        self._was_excused = self._meters.trapped(thread)
        self.feed.copy()

    def after(self, trap: Trap, thread: Thread) -> None:
        self.feed.served(trap)
        if trap.name in lives.CALLS:
            self._lives.look([thread])
        if thread in self._meters.accounts:
            self._meters.excuse(thread, trap.gifts + (trap.name in _TRACED))
            if self._clock.holds(trap.tid):
                self._meters.excuse(thread, not self._was_excused)
                self._meters.slept(thread)
            if trap.name == "exit_group":  # If a debugger has it, no notice of its end will come.
                self._meters.look([thread], is_last=True)
        if self._meters.switches:
            self.feed.copy()
        self.samplers.follow_moves()

    def look(self) -> None:
        """Nothing tells of the end of a thread that is not traced."""
        self._meters.look(self._meters.accounts)
        self.notices.want(is_wanted=bool(self._meters.of or self.signals.senders))
        for event in filter(_samples_on_a_counter, self._meters.of):
            self._link.catch_up()
            times = self._link.use(event, event.opener, "event.info", times=True)
            self._meters.of[event].take_sampling_share(times["running"], times["enabled"])
            self.samplers.follow_share(event)
        self._lives.look(self._threads.values())

    def attend(self, tid: int) -> None:
        """To one of `notices`."""
        if thread := self._threads.get(tid):
            self._meters.excuse(thread, 1)
            self._meters.look([thread], is_last=True)
        self.feed.copy()
        # A signal costs far more here than natively. Like all the kernel's work, it has no samples.
        for event in self.signals.numbers if thread else ():
            probe = self.samplers.of.get(event)
            if probe and probe.fds and event.target is thread and event.attr.exclude_kernel:
                self._meters.keep_to_samples(event, periods_more=1)

    # What `SystemCalls` tells it.

    def opened(self, event: OpenEvent) -> None:
        attr, target = event.attr, event.target
        if not (target or _writes(attr) or event.leader in self._meters.of):
            return
        if attr.samples and target and not attr.disabled:
            self._clock.forget_lead(target.pid or 0)
        for member in event.group if target is None else [event]:
            if member not in self._meters.of:
                info = self._link.use(member, event.opener, "event.info", rate=True)
                is_on = not attr.disabled if member is event else info["state"] != "off"
                self._meters.add(member, info["rate"], is_on=is_on)
        if target and not self._is_measured:
            self._link.notes.add("caution", _UNMEASURED)
        self.notices.want(is_wanted=True)
        if target and attr.type == Type.TRACEPOINT and self._meters.of[event].sources is None:
            self._link.notes.add("caution", _TRACEPOINTS)
        self._stop_if_in_error(event)
        if attr.sigtrap:
            self.signals.senders[BY_SIGTRAP].add(event)
        self._find_a_source(event)

    def _find_a_source(self, event: OpenEvent) -> None:
        """Have the host sample for it, and tell the feed what that leaves out."""
        attr, rate = event.attr, self._meters.of[event].rate
        is_sampled = attr.samples and (rate or happens_on_the_host(attr)) and not attr.exclude_user
        is_hit = event.target and happens_on_the_host(attr)
        is_needed = is_sampled or attr.has_side_band or attr.type == Type.BREAKPOINT
        is_possible = event.target or not (event.cgroup or attr.type == Type.BREAKPOINT)
        is_wanted = is_needed or (is_hit and attr.exclude_kernel)
        refusal = self.samplers.add(event) if is_wanted and is_possible else None
        if refusal and is_needed:
            self._link.notes.add("no_samples", _REFUSED.format(refusal))
            self.feed.gaps.add(event, is_refused=True)
            self._lives.look([event.target or event.opener])
        elif event.target and is_sampled:
            # A blank among real samples is worth its oddness only where a verdict may rest on it.
            if self._link.isolated and not is_hit:
                self.feed.gaps.add(event, is_probed=True)
        elif attr.samples or (event.target is None and attr.context_switch):
            self.feed.gaps.add(event)

    def _stop_if_in_error(self, event: OpenEvent) -> None:
        """A pinned group that finds no counter samples no more."""
        leader = event.leader or event
        may_be = leader.attr.pinned and any(each.attr.samples for each in event.group)
        if may_be and self._link.use(leader, event.opener, "event.info")["state"] == "error":
            self._meters.switch(leader, on=False)

    def redirected(self, event: OpenEvent) -> None:
        # A verdict rests on these notes, so they must not depend on the host.
        if event.ring and event.ring.pages and _writes(event.attr):
            self._link.notes.add("rough_records", _ROUGH)
        if event.ring and event.ring.pages and (event.attr.namespaces or event.attr.cgroup):
            self._link.notes.add("unseen_calls", _NO_CONTAINERS)
        if event.ring and event.ring.trace_watermark:
            self._link.notes.add("unseen_calls", _NO_TRACE)

    def reading(self, event: OpenEvent, modelled: Mapping[str, Any]) -> Mapping[str, Any]:
        if event.target is None:
            return modelled
        members = event.group if "values" in modelled else [event]
        self._look_at(members)
        self._meters.of[members[0]].take_share(modelled["running"], modelled["enabled"])
        return self._meters.reading(members, modelled.get("values") or [modelled["value"]])

    def controlled(self, event: OpenEvent, request: int, argument: int) -> None:
        if (meter := self._meters.of.get(event)) is None:
            return
        if event.attr.sample_period and request in (Ioctl.ENABLE, Ioctl.REFRESH):
            # Work that is done already cannot be sampled. This must not depend on having a probe.
            for thread in meter.on:
                self._clock.forget_lead(thread.pid or 0)
        self._look_at(event.group)
        self.feed.gaps.reconsider(event.group)
        if request == Ioctl.PERIOD:
            meter.period = argument
            self.samplers.set_period(event)
            return
        is_whole = request != Ioctl.REFRESH and argument & abi.PERF_IOC_FLAG_GROUP
        for member in event.group if is_whole else [event]:
            if request == Ioctl.RESET:
                self._meters.of[member].reset()
                self.samplers.reset(member)
            else:
                self._meters.switch(member, on=request != Ioctl.DISABLE)
        if request == Ioctl.REFRESH:
            meter.refresh(more := ctypes.c_int(argument).value)
            self.samplers.refresh(event, more)
        if request != Ioctl.RESET:
            self._stop_if_in_error(event)
            self.samplers.switch(event.group)

    def modified(self, event: OpenEvent, wanted: EventAttr) -> None:
        if probe := self.samplers.of.get(event):
            probe.move(wanted)

    def closing(self, event: OpenEvent) -> None:
        self.signals.closing(event)
        if event in self._meters.of:
            if event.siblings:
                self._look_at(event.group)
            self._meters.remove(event)
            self.samplers.remove(event)
            self.feed.gaps.remove(event)
            self.samplers.switch(event.siblings)

    def cloned(self, parent: Thread, child: Thread, *, is_thread: bool) -> None:
        self._meters.inherit(parent, child, is_thread=is_thread)
        self._lives.cloned(parent, child)

    def moving(self, thread: Thread) -> None:
        self._meters.move(thread)
        self.samplers.take_hits(each for each in self.samplers.of if each.cpu == thread.cpu)

    def execing(self, thread: Thread) -> None:
        self._meters.exec(thread)
        self._lives.execing(thread)

    def exiting(self, thread: Thread) -> None:
        self._lives.exiting(thread)
        self._meters.exit(thread)
        self.feed.returned(thread.pid or 0)

    def _look_at(self, members: list[OpenEvent]) -> None:
        self.samplers.take_hits(members)
        self._meters.look_at(members)


def _writes(attr: EventAttr) -> bool:
    return bool(attr.samples or attr.has_side_band or attr.context_switch)


def _samples_on_a_counter(event: OpenEvent) -> bool:
    """Whether it is a task's, for the CPU that the task is on, and may have to take turns.

    Not if it is inherited: the host gives a new period to no heir.
    """
    attr, task = event.attr, event.target
    is_there = task and not event.has_ended and event.cpu in (None, task.cpu)
    return bool(is_there and attr.samples and not attr.inherit and attr.type not in _IN_SOFTWARE)
