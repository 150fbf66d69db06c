"""A program's result: its recorded calls, played on a machine of any setting that fits them."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from perfd.cost.groups import samples_max
from perfd.cost.history import History
from perfd.cost.ledgers import between, joined
from perfd.cost.result import Collected, Result, as_rates, own_counts
from perfd.cost.setting import Setting
from perfd.model.hardware.clock import SECOND, TIME_MAX_NS, format_duration
from perfd.model.hardware.cpulist import name_cpus
from perfd.model.hardware.files import FILES
from perfd.model.hardware.ledger import CAUSES_OF_TIME, Disturbance, OnSpan, Span
from perfd.notes import READ_LATER, Note
from perfd.programs.pace import pace_between
from perfd.workloads.agent.outcome import LONG_RUN_NS, no_counter, rare_rates
from perfd.workloads.program.habits import Habits, Turns, place_of, pmu_of, spelling
from perfd.workloads.program.tape import READS, Run, one_by_one
from perfd.workloads.tracing import hand_on
from perfd_client import PerfdError
from perfd_client.shapes import LedgerView

_RATED_MIN_NS = SECOND // 2
_OF_READING = (*READS, "cpu.read_msr", "task.visit", *(f.cause for f in FILES.values() if f.reads))
#: These may have stopped long before the CPU catches up.
_OF_SAMPLES = ("overflow", "ring_wakeup")
_PATCHING = "code_patching"


class _Player:
    def __init__(self, run: Run, setting: Setting, on_span: OnSpan | None = None) -> None:
        self.machine, self._setting, self._on_span = setting.build(), setting, on_span
        self.machine.share_tracks(setting.tracks)
        self.turns = Turns(self.machine, setting)
        self.now_ns = 0
        #: The events that opened when it ran, and do not here.
        self.refused: dict[str, None] = {}
        self._calls = iter(run.calls)
        self._next = next(self._calls, None)
        if on_span is not None:
            self.machine.machine_subscribe(topics=["timeline"])

    def play(self, before_ns: int, then_ns: int, skipping: frozenset[str] = frozenset()) -> None:
        """Make the calls that came before one time, and move the clock to the other."""
        machine, call = self.machine, self._next
        while call is not None and call[0] < before_ns:
            ns, method, arguments, was_refused = call
            call = next(self._calls, None)
            if method in skipping:
                continue
            if ns > self.now_ns:
                self._wait_until(ns)
            if method == "task.run":
                cpu = place_of(arguments["name"], arguments["cpu"], self._setting)
                arguments = arguments | {"cpu": cpu}
            elif method not in READS:
                self.turns.hear(method, arguments)
            try:
                machine.call(method, **arguments)
                if was_refused and method == "event.open":
                    machine.event_close(arguments["name"])
            except PerfdError as refusal:
                if method == "event.open" and not was_refused:
                    self.refused[str(refusal)] = None
                elif "also" in arguments:  # One of them did not open here.
                    singly = one_by_one([(ns, method, arguments, was_refused)])
                    machine.pipeline([(method, each) for _, _, each, _ in singly])
        self._next = call
        self._wait_until(then_ns)

    def ledger(self) -> LedgerView:
        ledger = self.machine.stats_ledger()
        self._wait_until(self.now_ns)
        return ledger

    def ledger_with_unpatching(self) -> LedgerView:
        """The program has ended. The kernel takes its hook out of the scheduler a second later."""
        before = self.ledger()
        ns = min(SECOND, TIME_MAX_NS - self.now_ns)
        self.now_ns += ns
        self.machine.pass_time(ns)
        later = between(before, self.machine.stats_ledger())
        later["entries"] = [each for each in later["entries"] if each["cause"] == _PATCHING]
        later["now"] = 0
        if (on_span := self._on_span) is not None:
            spans: list[Span] = []
            hand_on(self.machine.take_notifications(), spans.append)
            for span in spans:
                if span.cause == _PATCHING:
                    on_span(span)
        return joined(before, later)

    def _wait_until(self, ns: int) -> None:
        before_ns, self.now_ns = self.now_ns, ns
        self.machine.pass_time(ns - before_ns)
        if self._on_span is not None:
            hand_on(self.machine.take_notifications(), self._on_span)


def play(run: Run, habits: Habits, setting: Setting, on_span: OnSpan | None = None) -> Result:
    player, end_ns = _Player(run, setting, on_span), run.end_ns
    start_ns, stop_ns = habits.window(end_ns)
    history = History(setting.watched, (start_ns, min(stop_ns, end_ns)))

    def hear(each: Disturbance) -> None:
        if player.now_ns <= end_ns:
            until_ns = each.now if each.cause in _OF_SAMPLES else player.now_ns
            history.add(each.cpu, each.cause, each.times, until_ns, each.every_ns)
        elif each.cause == _PATCHING:
            history.add(each.cpu, each.cause, each.times, each.now)

    player.machine.overhear(hear)
    ledgers = [player.ledger()]
    player.play(start_ns + 1, start_ns)
    ledgers.append(player.ledger())
    history.is_steady = True
    player.play(stop_ns, min(stop_ns, end_ns))
    ledgers.append(player.ledger())
    history.is_steady = False
    steady = between(*ledgers[1:])
    rates = rates_of(steady, history)
    rates |= _rare_rates(run, habits, setting, rates, steady["now"])
    notes = [*unsettled(steady, rates, history, setting)]
    player.play(end_ns + 1, end_ns)
    collected = player.turns.collected(habits)
    ledgers.append(player.ledger_with_unpatching())
    if player.refused:
        said = f"An event that it opened is refused here ({next(iter(player.refused))})."
        notes.append(Note("refused", said))
    first, started, stopped, last = ledgers
    phases = [between(first, last), between(first, started), steady, between(stopped, last)]
    return result_of(run, habits, setting, phases, rates, history, collected, notes)


def rates_of(steady: LedgerView, history: History) -> dict[tuple[int, str], float]:
    counts = own_counts(steady).items()
    return {row: history.rate(row, count) for row, count in counts} if steady["now"] else {}


def _rare_rates(
    run: Run, habits: Habits, setting: Setting, rates: Mapping[tuple[int, str], float], span_ns: int
) -> dict[tuple[int, str], float]:
    """A timer or period that is longer than the run would look free, so an hour more is played."""
    may_be_rare = any(
        each.samples or pmu_of(each.arguments, setting)[1] == "none" for each in habits.events
    )
    # To open or enable them again starts them afresh, and the run holds that.
    restarts = max(habits.per_second.get(key, 0) for key in ("opens", "enables")) * span_ns
    if not (may_be_rare and setting.isolated and habits.steady) or restarts > 2 * SECOND:
        return {}
    player, stop_ns = _Player(run, setting), min(habits.steady[1], run.end_ns)
    player.play(habits.steady[1], stop_ns, skipping=READS)
    player.machine.stats_reset()
    player.machine.pass_time(min(LONG_RUN_NS, TIME_MAX_NS - stop_ns))
    return rare_rates(player.ledger(), rates, span_ns)


def unsettled(
    steady: LedgerView, rates: Mapping[tuple[int, str], float], history: History, setting: Setting
) -> Iterator[Note]:
    """Ask as the steady state ends."""
    totals: defaultdict[int, float] = defaultdict(float)
    for (cpu, _), rate in rates.items():
        totals[cpu] += rate
    # The tick that start-up's last visit restarted runs on for a moment, and is no reading.
    only_ticks = {
        (each["cpu"], each["cause"])
        for each in steady["entries"]
        if each["figures"]["ticks"] == each["figures"]["disturbances"]
    }
    read_once = {
        cpu
        for (cpu, cause), rhythm in history.rhythms.items()
        if cause in _OF_READING and rhythm.came_once and (cpu, cause) not in only_ticks
    }
    if cpus := [cpu for cpu in setting.isolated if cpu in read_once]:
        yield Note("too_short", f"It went to isolated {name_cpus(cpus)} only once. {READ_LATER}")
    elif cpus := [
        cpu for cpu in setting.isolated if cpu in totals and history.is_rising(cpu, totals[cpu])
    ]:
        said = f"It has not settled: it was disturbing isolated {name_cpus(cpus)} more at the end."
        yield Note("unsettled", f"{said} Let it run for at least twice as long.")


def result_of(
    run: Run,
    habits: Habits,
    setting: Setting,
    phases: Sequence[LedgerView],
    rates: Mapping[tuple[int, str], float],
    history: History,
    collected: Collected,
    notes: Sequence[Note],
) -> Result:
    """`phases` are the whole run, start-up, the steady state and shutdown."""
    whole, start_up, steady, shutdown = phases
    most: defaultdict[int, float] = defaultdict(float)
    for event in (*habits.events, *habits.past_samplers.values()):
        if event.arguments.get("period") and pmu_of(event.arguments, setting)[1] != "software":
            cpus = habits.cpus_of([event], setting)
            if cpus and (count := samples_max(spelling(event.arguments, setting))):
                for cpu in cpus:
                    most[cpu] += count
    if collected.values_per_second is not None and any(each.samples for each in habits.events):
        samples = sum(rate for (_, cause), rate in rates.items() if cause == "overflow")
        collected = collected._replace(values_per_second=collected.values_per_second + samples)
    has_records = any(note.code == "rough_records" for note in run.notes)
    said = [
        *run.notes,
        *_too_little(run, habits, steady["now"]),
        *(_for_each_sample(habits, rates, setting) if has_records else ()),
        *no_counter(collected.never_counted),
        *habits.unseen(setting, was_stopped=run.stopped_ns is not None),
        *notes,
        *setting.notes_for(habits.uses),
        *setting.about_idle() * any(each.samples or each.owner for each in habits.events),
    ]
    return Result(
        run.name,
        said,
        whole,
        start_up,
        steady if habits.steady else None,
        shutdown,
        as_rates(rates),
        history.worst_seconds(),
        dict(most),
        collected,
        habits.uses,
        {f"{method} calls": count for method, count in run.counts.items()},
        pace_between(run.marks, *habits.steady or (0, run.end_ns)),
    )


def _for_each_sample(
    habits: Habits, rates: Mapping[tuple[int, str], float], setting: Setting
) -> Iterator[Note]:
    """Where a program calls, or has a counter, it might call more for the real records."""
    reached = {cpu for (cpu, cause), rate in rates.items() if rate and cause not in CAUSES_OF_TIME}
    counters = (each for each in (*habits.events, *habits.dormant) if each.is_for_reading)
    places = habits.cpus_of(counters, setting)
    if cpus := [cpu for cpu in setting.isolated if cpu in reached or cpu in places]:
        yield Note(
            "unseen_calls",
            f"Its calls to isolated {name_cpus(cpus)} may depend on its rings' records, which are"
            " not the real machine's. Run it with sampling off, or record it and use perfd replay.",
        )


def _too_little(run: Run, habits: Habits, steady_ns: int) -> Iterator[Note]:
    if not run.counts:
        yield Note(
            "nothing_counted",
            "It made no perf call that this machine took, so there is nothing to judge. If it "
            "should have, check that its collector is on, and that the machine has its events.",
        )
    elif not habits.has_counted:
        yield Note("nothing_counted", "It never enabled an event. Let it run until it counts.")
    elif not run.end_ns:
        yield Note("too_short", "No time passed in it. If it is a log, record it with strace -ttt.")
    elif steady_ns < _RATED_MIN_NS:
        yield Note(
            "too_short",
            "The run is too short to rate. Let it go on counting for at least "
            f"{format_duration(_RATED_MIN_NS)} after it has opened its events.",
        )
