"""A link to the machine for calls that are known to have succeeded, on CPUs that are not known."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from itertools import cycle
from typing import Any, NamedTuple

from perfd.errors import BadInput
from perfd.model.hardware.clock import TIME_MAX_NS
from perfd.model.hardware.cpulist import format_cpu_list
from perfd.programs.abi import EventAttr
from perfd.programs.link import ENDLESS_PERIOD, EXCLUSIONS, Link
from perfd.programs.process import OpenEvent, Thread
from perfd.programs.strace.caveats import Caveats
from perfd.programs.strace.substitutes import Substitutes
from perfd_client.typed import Blocking
from perfd_client.wire import PerfdError

NO_READING: Mapping[str, Any] = {"value": 0, "values": [], "enabled": 0, "running": 0}


class Setting(NamedTuple):
    """What a log is replayed on, and what the user says of it."""

    client: Blocking
    #: The machine's CPU for each of the log's.
    cpus: Mapping[int, int]
    #: Where a thread calls from, and where counted tasks run, unless the log says.
    caller: int
    targets: Sequence[int]
    pmu_types: Mapping[int, str]

    def on_machine(self, cpus: Collection[int]) -> frozenset[int]:
        if not (found := frozenset(self.cpus[cpu] for cpu in cpus if cpu in self.cpus)):
            raise BadInput(
                f"the log uses CPU {format_cpu_list(cpus)}, and this machine has only"
                f" {format_cpu_list(self.cpus)} online; give --machine one like the log's"
            )
        return found


class LenientLink(Link):
    """What the machine refuses is replaced or skipped, and becomes a caveat."""

    def __init__(self, setting: Setting) -> None:
        super().__init__(setting.client)
        self.setting = setting
        self.caveats = Caveats()
        #: How many calls of each `event.*` method were made.
        self.calls: Counter[str] = Counter()
        self._substitutes = Substitutes(list(self.pmus.values()), setting.pmu_types)
        #: When an event that needs the scheduler's hooks last closed.
        self.unhooked_ns: int | None = None
        self._open: set[str] = set()
        self._targets = cycle(setting.targets)
        self._unplaced = (
            f"A counted task that the log does not place is running, on CPU"
            f" {format_cpu_list(setting.targets)}{' in turn' if len(setting.targets) > 1 else ''}."
            " Say otherwise with --target."
        )

    def catch_up(self) -> None:
        if self.time_ns > TIME_MAX_NS:
            raise BadInput("this line's time is centuries after the first; mend or remove it")
        super().catch_up()

    def assume(self, reason: str) -> None:
        self.caveats.assume(reason)

    def finish(self) -> None:
        """The log has ended."""

    def calling(self, thread: Thread) -> None:
        self.catch_up()
        if thread.affinity is None:
            self.caveats.assume(
                f"A thread whose affinity the log does not give calls from CPU {thread.cpu}."
                " Say otherwise with --caller."
            )
        elif len(thread.affinity) > 1:
            self.caveats.assume("A thread that may use several CPUs stays where it is.")
        self.run(thread)

    def place(self, thread: Thread) -> None:
        if thread.affinity is None:
            thread.cpu = next(self._targets)
            self.caveats.assume(self._unplaced)
        else:
            self.caveats.assume("A counted task is running, on a CPU that its affinity allows.")
        self.run(thread)

    def place_process(self, child: Thread) -> None:
        self.place(child)

    def use(self, event: OpenEvent, thread: Thread, method: str, **more: int) -> Mapping[str, Any]:
        if event.name not in self._open:
            self.caveats.skip("A call on an event that the model could not open.")
            return NO_READING
        try:
            reply = self._client.call(method, name=event.name, caller=thread.cpu, **more)
        except PerfdError as error:
            self.caveats.skip(f"An {method} that the model refuses ({error.code}).")
            return NO_READING
        if method == "event.close":
            self._open.remove(event.name)
            attr = event.attr
            if event.target or event.cgroup or attr.context_switch or attr.has_branch_stack:
                self.unhooked_ns = self._machine_ns
        self.calls[method] += 1
        return reply

    def read_msr(self, thread: Thread, cpu: int, msr: int) -> int:
        self.calls["cpu.read_msr"] += 1
        return super().read_msr(thread, cpu, msr)

    def open(self, event: OpenEvent, thread: Thread) -> None:
        arguments = self.open_arguments(event, thread)
        leader, refusal = arguments["group"], None
        for group in (leader, None) if leader in self._open else (None,):
            if (refusal := self._open_nearest(event, {**arguments, "group": group})) is None:
                self._open.add(event.name)
                self.calls["event.open"] += 1
                if group != leader:
                    self.caveats.assume("An event that cannot join its group here stands alone.")
                return
        self.caveats.skip(f"An event.open that the model refuses ({refusal}).")

    def _open_nearest(self, event: OpenEvent, arguments: dict[str, object]) -> str | None:
        """Returns the last errno, if nothing opens."""
        if event.attr.has_branch_stack:
            if self._open_itself(event.attr, arguments) is None:
                return None
            self.caveats.guess("An event's branch stack, which it cannot have here, is left out.")
            # This patches the same code.
            arguments.update(branch_stack=False, context_switch=True)
        if (refusal := self._open_itself(event.attr, arguments)) is None:
            return None
        # A substitute's samples by period would be invented, and it may take no exclusions.
        if arguments.get("period"):
            arguments["period"] = ENDLESS_PERIOD
        arguments.update(dict.fromkeys(EXCLUSIONS, False))
        nearest = self._substitutes.nearest(event.attr, exists=refusal != "ENOENT")
        for name, assumption in nearest.items():
            if (refusal := self._try_open(**arguments, event=name)) is None:
                self.caveats.guess(assumption)
                break
        return refusal

    def _open_itself(self, attr: EventAttr, arguments: Mapping[str, object]) -> str | None:
        if (exact := self._substitutes.exact(attr)) is None:
            return "ENOENT"
        refined = {**exact, **self._substitutes.refinements(attr)}
        if refined != exact and self._try_open(**arguments, **refined) is None:
            return None
        if (refusal := self._try_open(**arguments, **exact)) is None and refined != exact:
            self.caveats.guess(
                "An event's config1, config2 or precise_ip, which it cannot have here, is left out."
            )
        return refusal

    def _try_open(self, **arguments: object) -> str | None:
        try:
            self._call_open(**arguments)
        except PerfdError as error:
            return error.code
        return None
