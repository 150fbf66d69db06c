"""The clock that a program and its machine share, so that no rate depends on the host's speed.

`KeptClock` moves for three reasons:

- A served call takes its modelled time.
- A thread's own work takes its CPU time. Threads work side by side, so each may get ahead of the
  clock, which follows the last of those that can run. One that is ahead waits at its next call.
  A little work is free, so that rates err on the high side. But with no CPU to protect, all of a
  counted thread's work takes time, so that its counts agree with its clocks.
- While every thread is blocked it goes at the wall's pace, but never past a deadline.

Stopping the clock while a call is served would not do: a program that keeps to deadlines by the
host's clock would then hardly sleep. `WallClock` is for where the clock cannot be kept.
"""

import os
import select
import signal
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from time import monotonic_ns

from perfd.model.hardware.clock import MICROSECOND, MILLISECOND
from perfd.programs.link import Link
from perfd.programs.live import procfs, timers, tracer
from perfd.programs.live.family import Family
from perfd.programs.live.seccomp import Table, Trap
from perfd.programs.live.times import READINGS, Times
from perfd.programs.live.waits import Waits
from perfd.programs.pace import Mark
from perfd.programs.process import Thread
from perfd_client.wire import PerfdError

#: What a call takes that the machine does not serve, and a reading of the clock.
_CALL_NS, _READING_NS = MICROSECOND, 50
#: CPU time that does not count, since it depends on the host: so much after each wait, and more
#: than a trap can take for each call on the machine, and for any other.
_FREE_NS, _FREE_IF_SERVED_NS, _FREE_IF_TRAPPED_NS = MILLISECOND, 100 * MICROSECOND, 30 * MICROSECOND
#: A thread that reads the clock so often in a row waits for it. Its readings then take ever longer.
_SPINS, _SPIN_MAX_NS = 1000, MILLISECOND
#: About a second of its CPU time. What is skipped is in no sample, and on no CPU-time clock.
_SPINS_IF_COUNTED = 200_000
#: By the wall: how often to look at threads that run, and at those that are blocked.
_BUSY_LOOK_NS, _IDLE_LOOK_NS = MILLISECOND, 10 * MILLISECOND
#: `poll` cannot sleep for as little as this, so it is skipped.
_MOMENT_NS = 200 * MICROSECOND
#: What a trap holds a thread up for, besides the serving.
_TRAP_NS = 10 * MICROSECOND


def can_be_kept() -> bool:
    """Whether this host lets us do to a child all that `KeptClock` needs."""
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
    reader, writer = os.pipe()
    if not (child := os.fork()):
        try:
            os.close(writer)
            os.read(reader, 1)
        finally:
            os._exit(0)
    try:
        tracer.seize(child)
        timers.try_out(child, reader)
        procfs.cpu_ns(child)
    except OSError:
        return False
    finally:
        os.kill(child, signal.SIGKILL)
        with suppress(ChildProcessError):  # SIGCHLD may be ignored.
            os.waitpid(child, 0)
        os.close(reader)
        os.close(writer)
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
    return True


class WallClock:
    """The machine follows the wall, and the program reads the host's clocks."""

    def __init__(self, link: Link) -> None:
        self._link, self._times = link, Times(link)
        #: What the supervisor sleeps in.
        self.poll = select.poll()
        #: The one of its descriptors that is readable when the keeper waits, and no thread calls.
        self.notices = -1
        #: Calls that were put off, and whose time has come.
        self.due: deque[Trap] = deque()
        #: When the supervisor next wants a turn.
        self.turn_ns = 0
        self._start_ns = self._held_ns = 0
        self._delays_ns: dict[int, int] = {}

    def calls(self) -> Table:
        return {}

    def begin(self) -> None:
        self._start_ns = monotonic_ns()
        self._times.start()

    def close(self) -> None:
        pass

    def origin_ns(self, clock: int) -> int:
        """What one of the program's clocks said at the machine's time 0."""
        return self._times.origins[clock]

    def holds(self, tid: int) -> bool:
        """Whether the thread's call is a wait, which is left unanswered."""
        return False

    def stop_holding(self, tid: int) -> None:
        """Leave such a wait to the host, so that the thread can be stopped."""

    def lead_ns(self, tid: int) -> int:
        """How far the thread's work has taken it ahead of the clock."""
        return 0

    def forget_lead(self, tid: int) -> None:
        """Take the thread to be where the clock is."""

    def patience_ns(self) -> int:
        """For how long the supervisor may sleep."""
        return max(self.turn_ns - self._link.time_ns, 0)

    def stir(self) -> None:
        """Something has happened that is no call."""
        self._link.time_ns = monotonic_ns() - self._start_ns

    def look(self) -> None:
        """No call waits."""
        self.stir()

    def admit(self, trap: Trap) -> bool:
        """Whether to serve a call now. If not, it will be `due`."""
        self.stir()
        return True

    def finish(self, trap: Trap, result: int | None) -> None:
        """A call has been served."""
        span_ns = monotonic_ns() - self._start_ns - self._link.time_ns
        self._link.held_up(span_ns)
        self._held_ns += span_ns + _TRAP_NS
        trap.answer(result)

    def mark(self) -> Mark:
        """To wait for one of the host's CPUs, or for perfd to get one, is to be held up too."""
        before, self._delays_ns = self._delays_ns, {}
        for tid in (os.getpid(), *(each.pid for each in self._link.tasks if not each.is_foreign)):
            with suppress(OSError):
                self._delays_ns[tid or 0] = delay_ns = procfs.delay_ns(tid or 0)
                self._held_ns += max(delay_ns - before.get(tid or 0, delay_ns), 0)
        return Mark(self._link.time_ns, self._held_ns)

    def has_more_to_come(self) -> bool:
        """Whether a user of perf awaits a time so far off that the run says nothing of it."""
        return False


@dataclass(slots=True)
class _Runner:
    thread: Thread
    #: Its CPU time, and when that was read by the wall.
    cpu_ns: int | None = None
    read_ns: int = 0
    free_ns: int = _FREE_NS
    #: The time that its work has taken it to, and the call that it has made there.
    reached_ns: int = 0
    early: Trap | None = None
    is_served: bool = False
    spins: int = 0


class KeptClock(WallClock):
    """`take_spent_ns` gives the modelled time of the machine's calls since it was last asked."""

    def __init__(self, link: Link, family: Family, take_spent_ns: Callable[[], int]) -> None:
        super().__init__(link)
        self._family, self._take_spent_ns = family, take_spent_ns
        self._waits = Waits(link, family, self._times, self.poll)
        self._timers = timers.Timers(link, family, self._times)
        self._runners: dict[int, _Runner] = {}
        self._patience_ns = self._checked_ns = 0
        #: No deadline comes before this.
        self._next_ns = 0
        #: While all threads are blocked: the wall's time that the clock has got to.
        self._idle_ns: int | None = None
        self._idle_from_ns = 0
        self._is_prompted = False
        self._calls = self._prompted_calls = 0
        #: A thread that was the only one awake. For a while, the clock follows it at once.
        self._alone: _Runner | None = None
        self._alone_until_ns = 0
        #: An event's times tell it too, by when the event is switched.
        self._of_time = frozenset((*self.calls(), "ioctl", "prctl"))

    def calls(self) -> Table:
        # A process that is ahead of the clock must not end early. Its children are still its own.
        ending: Table = {"exit_group": (lambda trap: self._family.look_for_children(), None)}
        return self._times.calls() | self._waits.calls() | self._timers.calls() | ending

    def close(self) -> None:
        self._waits.close()

    def holds(self, tid: int) -> bool:
        return self._waits.holds(tid)

    def stop_holding(self, tid: int) -> None:
        if self._waits.holds(tid):
            self._waits.stop_holding(tid)

    def lead_ns(self, tid: int) -> int:
        if (runner := self._runners.get(tid)) is None or runner.is_served:
            return 0
        if monotonic_ns() - runner.read_ns >= 2 * _BUSY_LOOK_NS:
            self._measure(tid, runner)
        return max(runner.reached_ns - self._link.time_ns, 0)

    def forget_lead(self, tid: int) -> None:
        if self.lead_ns(tid):
            self._runners[tid].reached_ns = self._link.time_ns

    def patience_ns(self) -> int:
        return self._patience_ns

    def stir(self) -> None:
        if self._idle_ns is not None:
            # It was no deadline that ended the quiet.
            idled_ns, self._idle_ns = monotonic_ns() - self._idle_ns, None
            self._is_prompted = True
            self._advance(self._link.time_ns + idled_ns)
        self._check_waits()

    def admit(self, trap: Trap) -> bool:
        runner, wall_ns = self._runners.get(trap.tid), monotonic_ns()
        if runner is None or runner.thread.exited:
            try:
                runner = self._runner(trap.tid, self._family.thread(trap.tid, is_ours=True))
            except PerfdError:  # It has been killed.
                return True
        is_exact, is_of_time = self._has_nothing_free(runner.thread), trap.name in self._of_time
        if wall_ns - runner.read_ns >= 2 * _BUSY_LOOK_NS or (is_exact and is_of_time):
            self._measure(trap.tid, runner)
        if self._idle_ns is not None:
            self.stir()
        if trap.tid in self._waits.by_tid:
            runner.reached_ns = max(runner.reached_ns, self._waits.came_back(trap.tid))
        if wall_ns - self._checked_ns >= _IDLE_LOOK_NS:
            self._check_waits()
        if runner is not self._alone or wall_ns >= self._alone_until_ns:
            self._alone = None
        elif runner.reached_ns > self._link.time_ns:
            self._advance(runner.reached_ns)
        # To wait for every other thread is slow, and only a call that can tell the time need do so.
        slack_ns = _FREE_NS if is_exact and not is_of_time else 0
        if runner.reached_ns <= self._link.time_ns + slack_ns:
            runner.early, runner.is_served = None, True
            return True
        runner.early, self._patience_ns = trap, 0
        self._next_ns = min(self._next_ns, runner.reached_ns)
        return False

    def finish(self, trap: Trap, result: int | None) -> None:
        link, runner = self._link, self._runners.get(trap.tid)
        if runner is None:  # It was killed meanwhile.
            trap.answer(result)
            return
        self._patience_ns, runner.is_served = _BUSY_LOOK_NS, False
        runner.spins = runner.spins + 1 if trap.name in READINGS else 0
        if spent_ns := self._take_spent_ns():
            runner.free_ns += _FREE_IF_SERVED_NS
            self._calls += 1
            self._prompted_calls += self._is_prompted
        else:
            runner.free_ns += _FREE_IF_TRAPPED_NS
            spent_ns = _READING_NS if runner.spins else _CALL_NS
        thread = runner.thread
        spins = runner.spins - (_SPINS_IF_COUNTED if self._has_nothing_free(thread) else _SPINS)
        if spins > 0:
            step_ns = min(spins * MICROSECOND, _SPIN_MAX_NS)
            runner.reached_ns = link.time_ns + step_ns
            thread.spun_ns += step_ns
        if (wait := self._waits.by_tid.get(trap.tid)) is not None:
            runner.free_ns += _FREE_NS
            self._next_ns, self._patience_ns = min(self._next_ns, wait.end_ns), 0
            self._family.work.waits(thread)
            link.sleep(thread)
        if wait is None or not wait.is_held:
            trap.answer(result)
        link.time_ns += spent_ns
        if link.time_ns >= self._next_ns or link.time_ns >= self._timers.next_ns:
            self._ring()

    def look(self) -> None:
        link = self._link
        self._patience_ns = _BUSY_LOOK_NS
        self._family.look_for_children()
        for thread in self._family.own_threads():
            self._runner(thread.pid or 0, thread)
        running, used_ns = self._survey()
        if running or self._waits.has_news() or self.poll.poll(0):
            self.stir()
            if running and all(fd == self.notices for fd, _ in self.poll.poll(0)):
                self._advance(min(running))
            return
        # One thread may have woken another and gone to sleep, between our looks at the two.
        if self._idle_ns is None and (self._survey() != ([], used_ns) or self.poll.poll(0)):
            self._patience_ns = 0
            return
        reached_ns = max((each.reached_ns for each in self._runners.values()), default=0)
        if reached_ns > link.time_ns:
            self._idle_ns, self._patience_ns = None, 0
            early = [each for each in self._runners.values() if each.early]
            if len(early) == 1 and self._has_nothing_free(early[0].thread):
                self._alone, self._alone_until_ns = early[0], monotonic_ns() + 2 * _BUSY_LOOK_NS
            self._advance(reached_ns)
        else:
            self._idle()

    def mark(self) -> Mark:
        now_ns = self._link.time_ns
        lag_ns = monotonic_ns() - self._start_ns - now_ns
        return Mark(now_ns, 0, lag_ns, self._calls, self._prompted_calls)

    def has_more_to_come(self) -> bool:
        return self._waits.has_a_long_one() or self._timers.has_a_silent_one()

    def _idle(self) -> None:
        link, wall_ns = self._link, monotonic_ns()
        if self._idle_ns is None:
            self._idle_ns, self._idle_from_ns = wall_ns, link.time_ns
            for runner in self._runners.values():
                link.sleep(runner.thread)
        to_ns, limit_ns = link.time_ns + wall_ns - self._idle_ns, self._limit_ns()
        if limit_ns - to_ns <= _MOMENT_NS:
            to_ns = limit_ns
        self._patience_ns = min(limit_ns - to_ns, _IDLE_LOOK_NS)
        self._idle_ns = min(self._idle_ns + to_ns - link.time_ns, wall_ns)
        if self._advance(to_ns):
            self._is_prompted &= to_ns - self._idle_from_ns < MILLISECOND
        elif self._waits.is_one_overdue():
            # The host's timer is late. That is no time of ours.
            self._idle_ns, self._patience_ns = wall_ns, _BUSY_LOOK_NS

    def _limit_ns(self) -> int:
        self._find_next()
        return max(min(self._next_ns, self._timers.next_ns, self.turn_ns), self._link.time_ns)

    def _advance(self, to_ns: int) -> bool:
        """As far as it may go. Returns whether that woke anybody."""
        link, limit_ns = self._link, self._limit_ns()
        link.time_ns = max(min(to_ns, limit_ns), link.time_ns)
        if to_ns > limit_ns:
            self._patience_ns = 0
        return self._ring()

    def _ring(self) -> bool:
        has_rung = self._timers.ring() | self._waits.time_out()
        for runner in self._runners.values():
            if runner.early is not None and runner.reached_ns <= self._link.time_ns:
                self.due.append(runner.early)
                runner.early, runner.is_served, has_rung = None, True, True
        self._find_next()
        if has_rung:
            self._idle_ns, self._patience_ns = None, _BUSY_LOOK_NS
        return has_rung

    def _find_next(self) -> None:
        early = (each.reached_ns for each in self._runners.values() if each.early is not None)
        ends = (each.end_ns for each in self._waits.by_tid.values())
        self._next_ns = min((*early, *ends), default=timers.NEVER)

    def _check_waits(self) -> None:
        self._checked_ns = monotonic_ns()
        self._waits.check()

    def _runner(self, tid: int, thread: Thread) -> _Runner:
        runner = self._runners.get(tid)
        if runner is None or runner.thread is not thread:
            runner = self._runners[tid] = _Runner(thread)
        return runner

    def _survey(self) -> tuple[list[int], int]:
        """The time that each thread that can run has reached, and the CPU time of them all."""
        # A thread that is stopped for its tracer, or has just ended, awaits the keeper.
        keeper = self._family.keeper
        is_keeper_busy = procfs.state(keeper) == "R" or self.notices in dict(self.poll.poll(0))
        running, used_ns = [], 0
        with suppress(OSError):
            used_ns = procfs.cpu_ns(keeper)
        for tid, runner in list(self._runners.items()):
            if runner.thread.exited:
                runner.early = None
            if runner.early is not None or self._waits.holds(tid):
                continue
            state = procfs.state(tid)
            self._measure(tid, runner)
            used_ns += runner.cpu_ns or 0
            if state == "R" or (is_keeper_busy and state in "tZ"):
                running.append(runner.reached_ns)
            if state in "ZX" and runner.thread.exited:
                del self._runners[tid]
        return running or [self._link.time_ns] * is_keeper_busy, used_ns

    def _has_nothing_free(self, thread: Thread) -> bool:
        return thread.is_counted and not self._link.isolated

    def _measure(self, tid: int, runner: _Runner) -> None:
        try:
            cpu_ns = procfs.cpu_ns(tid)
        except OSError:
            return
        work_ns = 0 if runner.cpu_ns is None else cpu_ns - runner.cpu_ns
        if self._has_nothing_free(runner.thread):
            runner.free_ns = 0
        if work_ns > runner.free_ns:
            start_ns = max(runner.reached_ns, self._link.time_ns)
            runner.reached_ns = start_ns + work_ns - runner.free_ns
        runner.free_ns = min(max(runner.free_ns - work_ns, 0), 2 * _FREE_NS)
        runner.cpu_ns, runner.read_ns = cpu_ns, monotonic_ns()
