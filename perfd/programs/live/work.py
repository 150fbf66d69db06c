"""What a program's threads really do while the machine has them on an isolated CPU.

The host says how long each has run and how often it has slept. Time spent waiting for the host's
CPUs is in neither. Both include perfd's traps, so each trap has a generous allowance.
"""

from dataclasses import dataclass
from typing import NamedTuple

from perfd.model.hardware.clock import MILLISECOND
from perfd.programs.link import Link
from perfd.programs.live import procfs
from perfd.programs.process import Thread

#: Linux's base slice on 8 CPUs or more: how long a thread runs before its rival has a turn.
_SLICE_NS = 3 * MILLISECOND
#: A trap sleeps for its answer, and may again for a descriptor and for the filter's lock.
_TRAP_NS, _TRAP_SLEEPS = MILLISECOND // 10, 4
#: A CPU is taken once the work on it is this far ahead of this share of the time.
_BUSY_NS, _FAIR_SHARE = 100 * MILLISECOND, 0.05
#: In one look, so that the model keeps up.
_TURNS_MAX = 250


class _Usage(NamedTuple):
    cpu_ns: int
    sleeps: int
    visits: int
    spun_ns: int


@dataclass
class _Account:
    cpu: int
    usage: _Usage
    #: Since `usage` was read: its traps, and its timed waits.
    traps: int = 0
    waits: int = 0
    #: What is not in the ledger yet. Sleeps start in credit, since each shows before its wakeup.
    owed_ns: int = 0
    owed_wakeups: int = -_TRAP_SLEEPS


class Work:
    def __init__(self, link: Link) -> None:
        self._link = link
        self.accounts: dict[Thread, _Account] = {}
        #: For each CPU, how far its work was ahead of the fair share, and when.
        self._ahead: dict[int, tuple[float, int]] = {}
        self._busy: set[int] = set()
        self._is_measured = procfs.has_cpu_times()

    def waits(self, thread: Thread) -> None:
        if account := self.accounts.get(thread):
            account.waits += 1

    def follow(self, thread: Thread) -> None:
        """Enter what it has done since the last look, and see where it is now."""
        cpu, account = self._link.confined_to(thread), self.accounts.pop(thread, None)
        if cpu is not None and not self._is_measured:
            self._note_busy(cpu, "and this host does not say how long it runs")
        if (cpu is None and account is None) or (usage := _usage(thread)) is None:
            return
        if account is not None:
            self._charge(account, usage)
        if cpu is not None:
            is_same = account is not None and account.cpu == cpu
            self.accounts[thread] = account if account and is_same else _Account(cpu, usage)

    def _charge(self, account: _Account, usage: _Usage) -> None:
        """Each wakeup has one slice for nothing, and the link has counted some wakeups already."""
        cpu_ns, sleeps, visits, spun_ns = (
            now - then for now, then in zip(usage, account.usage, strict=True)
        )
        traps, waits = account.traps, account.waits
        account.usage, account.traps, account.waits = usage, 0, 0
        work_ns, sleeps = cpu_ns - traps * _TRAP_NS, sleeps - traps * _TRAP_SLEEPS
        # What the clock has seen for certain must not be lost in the allowances.
        work_ns = max(work_ns, spun_ns) if spun_ns else work_ns
        owed = account.owed_wakeups + (max(sleeps, waits) if waits else sleeps) - visits
        wakeups, credit_max = max(owed, 0), _TRAP_SLEEPS if traps else _TRAP_SLEEPS // 2
        account.owed_wakeups = max(owed - wakeups, -credit_max)
        owed_ns = max(account.owed_ns + work_ns - (visits + wakeups) * _SLICE_NS, 0)
        slices, account.owed_ns = divmod(owed_ns, _SLICE_NS)
        if turns := wakeups + slices:
            self._link.preempt(account.cpu, min(turns, _TURNS_MAX))

        now_ns = self._link.time_ns
        ahead_ns, then_ns = self._ahead.get(account.cpu, (0, now_ns))
        ahead_ns = max(ahead_ns - (now_ns - then_ns) * _FAIR_SHARE, 0) + max(work_ns, 0)
        self._ahead[account.cpu] = ahead_ns, now_ns
        if ahead_ns >= _BUSY_NS or turns > _TURNS_MAX:
            self._note_busy(account.cpu, "and works there")

    def _note_busy(self, cpu: int, how: str) -> None:
        if cpu not in self._busy:
            self._busy.add(cpu)
            self._link.note_busy(cpu, how)


def _usage(thread: Thread) -> _Usage | None:
    """None if it has gone."""
    try:
        tid = thread.pid or 0
        return _Usage(procfs.cpu_ns(tid), procfs.sleeps(tid)[0], thread.visits, thread.spun_ns)
    except OSError:
        return None
