"""A link to the machine for calls that are known to have succeeded, on CPUs that are not known."""

from collections.abc import Collection, Mapping, Sequence
from itertools import cycle
from typing import Any, NamedTuple

from perfd.errors import BadInput
from perfd.model.hardware.clock import TIME_MAX_NS
from perfd.model.hardware.cpulist import format_cpu_list
from perfd.programs.abi import EventAttr
from perfd.programs.link import ENDLESS_PERIOD, EXCLUSIONS, Link
from perfd.programs.opening import unserved
from perfd.programs.process import OpenEvent, Thread
from perfd.programs.strace.substitutes import Substitutes
from perfd_client.typed import Blocking
from perfd_client.wire import PerfdError

NO_READING: Mapping[str, Any] = {"value": 0, "values": [], "enabled": 0, "running": 0}
_LIKE_IT = "Give --machine a capture of the log's host, or run the program under `perfd exec`."


class LogOptions(NamedTuple):
    """What a log is replayed on, and what the user says of it."""

    client: Blocking
    #: The machine's CPU for each of the log's.
    cpus: Mapping[int, int]
    #: Where a thread calls from, and where counted tasks run, unless the log says.
    caller: int
    targets: Sequence[int]
    pmu_types: Mapping[int, str]
    #: As for a `Link`.
    isolated: frozenset[int] = frozenset()
    guarded: frozenset[int] = frozenset()

    def on_machine(self, cpus: Collection[int]) -> frozenset[int]:
        if not (found := frozenset(self.cpus[cpu] for cpu in cpus if cpu in self.cpus)):
            raise BadInput(
                f"the log uses CPU {format_cpu_list(cpus)}, and this machine has only"
                f" {format_cpu_list(self.cpus)} online; give --machine one like the log's"
            )
        return found


class LenientLink(Link):
    """What the machine refuses is replaced or skipped, and becomes a note."""

    def __init__(self, options: LogOptions) -> None:
        super().__init__(options.client)
        self.options, self.targets = options, frozenset(options.targets)
        self.isolated, self.guarded = options.isolated, options.guarded
        self._substitutes = Substitutes(list(self.pmus.values()), options.pmu_types)
        self._open: set[str] = set()
        self._targets = cycle(options.targets)
        self._unplaced = (
            f"A counted task that the log does not place is running, on CPU"
            f" {format_cpu_list(options.targets)}{' in turn' if len(options.targets) > 1 else ''}."
            " Say otherwise with --target."
        )

    def catch_up(self) -> None:
        if self.time_ns > TIME_MAX_NS:
            raise BadInput("this line's time is centuries after the first; mend or remove it")
        super().catch_up()

    def finish(self) -> None:
        """The log has ended."""

    def _run_caller(self, thread: Thread) -> None:
        if thread.affinity is None:
            self.notes.add(
                "assumed",
                f"A thread whose affinity the log does not give calls from CPU {thread.cpu}."
                " Say otherwise with --caller.",
            )
        elif len(thread.affinity) > 1:
            self.notes.add("assumed", "A thread that may use several CPUs stays where it is.")
        self.run(thread)

    def place(self, thread: Thread) -> None:
        if thread.affinity is None:
            thread.cpu = next(self._targets)
            self.notes.add("assumed", self._unplaced)
        else:
            self.notes.add(
                "assumed", "A counted task is running, on a CPU that its affinity allows."
            )
        self.run(thread)

    def place_process(self, child: Thread) -> None:
        self.place(child)

    def use(self, event: OpenEvent, thread: Thread, method: str, **more: int) -> Mapping[str, Any]:
        if event.name not in self._open:
            self.notes.add("skipped", "A call on an event that the model could not open.")
            return NO_READING
        try:
            reply = self._client.call(method, name=event.name, caller=thread.cpu, **more)
        except PerfdError as error:
            self._refused(method, error.code)
            return NO_READING
        if method == "event.close":
            self._open.remove(event.name)
        return reply

    def open(self, event: OpenEvent, thread: Thread) -> None:
        arguments = self.open_arguments(event, thread)
        leader, refusal = arguments["group"], None
        for group in (leader, None) if leader in self._open else (None,):
            if (refusal := self._open_nearest(event, {**arguments, "group": group})) is None:
                self._open.add(event.name)
                for code, said in unserved(event, self._substitutes.named.get(event.attr.type)):
                    if code != "not_served":  # The log's program did get its samples and records.
                        self.notes.add(code, said)
                if group != leader:
                    self._stand_in("An event that cannot join its group here stands alone.")
                return
        self._refused("event.open", refusal)

    def _refused(self, method: str, code: str | None) -> None:
        self.notes.add("not_replayed", f"An {method} that the model refuses ({code}). {_LIKE_IT}")

    def _stand_in(self, said: str) -> None:
        self.notes.add("stand_in", said if "--pmu" in said else f"{said} {_LIKE_IT}")

    def _open_nearest(self, event: OpenEvent, arguments: dict[str, object]) -> str | None:
        """Returns the last errno, if nothing opens."""
        if event.attr.has_branch_stack:
            if self._open_itself(event.attr, arguments) is None:
                return None
            self._stand_in("An event's branch stack, which it cannot have here, is left out.")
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
                self._stand_in(assumption)
                break
        return refusal

    def _open_itself(self, attr: EventAttr, arguments: Mapping[str, object]) -> str | None:
        if (exact := self._substitutes.exact(attr)) is None:
            return "ENOENT"
        refined = {**exact, **self._substitutes.refinements(attr)}
        if refined != exact and self._try_open(**arguments, **refined) is None:
            return None
        if (refusal := self._try_open(**arguments, **exact)) is None and refined != exact:
            self._stand_in(
                "An event's config1, config2 or precise_ip, which it cannot have here, is left out."
            )
        return refusal

    def _try_open(self, **arguments: object) -> str | None:
        try:
            self._call_open(**arguments)
        except PerfdError as error:
            return error.code
        return None
