"""A program's result on a daemon's machine, which cannot be played again.

So the ledger is looked at every so often, and what it gained is kept until the phases are known.
"""

from collections.abc import Callable
from typing import Any

from perfd.cost.history import PAUSE_NS, History
from perfd.cost.ledgers import between, joined, went_back
from perfd.cost.result import Result, own_counts
from perfd.cost.setting import Setting
from perfd.model.hardware.ledger import CAUSES_OF_TIME, OnSpan
from perfd.notes import Note
from perfd.workloads.program.habits import Habits, Turns
from perfd.workloads.program.play import rates_of, result_of, unsettled
from perfd.workloads.program.tape import Recorder, Tape
from perfd.workloads.tracing import hand_on
from perfd_client import Client
from perfd_client.shapes import LedgerView

_RESET = Note(
    "ledger_reset",
    "Another client reset the machine's ledger during the run, so part of the cost is lost.",
)
_NO_SAMPLE = Note(
    "too_short",
    "It samples on an isolated CPU, and no sample came. Let it run for longer than its period, or"
    " leave out --connect.",
)
_MANUAL = Note("caution", "The machine's clock is manual, so each program there moves it.")


class SharedRecorder(Recorder):
    def __init__(self, name: str, daemon: Client, setting: Setting, on_span: OnSpan | None) -> None:
        super().__init__(name, daemon)
        self._setting, self._turns = setting, Turns(daemon, setting)
        self.moves_clock = daemon.clock_advance(0) == daemon.clock_advance(0)
        self._draw: Callable[[], object] = lambda: None
        if on_span is not None:
            daemon.machine_subscribe(topics=["timeline"])
            self._draw = lambda: hand_on(daemon.take_notifications(), on_span)
        self._ledger = daemon.stats_ledger()
        self._origin_ns, self._was_reset = self._ledger["now"], False
        #: When each stretch began, had its first call and ended, and what the ledger gained in it.
        self._gains: Tape[tuple[int, int, int, LedgerView]] = Tape()
        self._looked_ns = 0
        self._first_call_ns: int | None = None

    def _call(self, method: str, arguments: dict[str, Any]) -> dict[str, Any]:
        if self._first_call_ns is None:
            self._first_call_ns = self.run.end_ns
        self._turns.hear(method, arguments)
        reply = self.machine.call(method, **arguments)
        self._draw()
        return reply

    def _pass_time(self, ns: int) -> None:
        if self.moves_clock:
            # Others may move it too.
            self.run.end_ns = self.machine.clock_advance(ns)["now"] - self._origin_ns
        else:
            self.run.end_ns += ns
        if self.run.end_ns - self._looked_ns >= PAUSE_NS // 2:
            self._look()

    def _look(self) -> None:
        before, self._ledger = self._ledger, self.machine.stats_ledger()
        if went_back(before, self._ledger):
            before, self._was_reset = {**before, "entries": []}, True
        began_ns, self._looked_ns = self._looked_ns, self.run.end_ns
        gain = between(before, self._ledger)
        gain["now"] = self._looked_ns - began_ns
        called_ns = self._looked_ns if self._first_call_ns is None else self._first_call_ns
        self._gains.append((began_ns, called_ns, self._looked_ns, gain))
        self._first_call_ns = None
        self._draw()

    def result(self, habits: Habits) -> Result:
        self._look()
        start_ns, stop_ns = habits.window(self.run.end_ns)

        def phase_of(called_ns: int) -> int:
            return (called_ns > start_ns) + (called_ns >= stop_ns)

        steady = [times[::2] for *times, _ in self._gains if phase_of(times[1]) == 1] or [[0, 0]]
        history = History(self._setting.watched, (steady[0][0], steady[-1][1]))
        phases = [between(self._ledger, self._ledger)] * 3
        for began_ns, called_ns, ended_ns, gain in self._gains:
            phase = phase_of(called_ns)
            phases[phase] = joined(phases[phase], gain)
            history.is_steady = phase == 1
            counts = sorted(own_counts(gain).items(), key=lambda row: row[0][1] in CAUSES_OF_TIME)
            for (cpu, cause), count in counts:
                if cause in CAUSES_OF_TIME:
                    history.add(cpu, cause, count, ended_ns, (ended_ns - began_ns) // count)
                else:
                    history.add(cpu, cause, count, called_ns)
        rates = rates_of(phases[1], history)
        notes = [*unsettled(phases[1], rates, history, self._setting)]
        slow = habits.cpus_of((each for each in habits.events if each.samples), self._setting)
        if any(cpu in slow and (cpu, "overflow") not in rates for cpu in self._setting.isolated):
            notes.append(_NO_SAMPLE)
        notes += [_RESET] * self._was_reset + [_MANUAL] * self.moves_clock
        whole, collected = joined(joined(*phases[:2]), phases[2]), self._turns.collected(habits)
        return result_of(
            self.run, habits, self._setting, [whole, *phases], rates, history, collected, notes
        )
