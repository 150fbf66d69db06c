"""A real guest, from a trace of KVM's `kvm_msr` events, and of `kvm_exit` if it has those.

A trace says what the guest did to its counters, but not what they counted. All that it shows of
that is the status that a PMI handler reads. Each bit there is taken for an overflow, and put
before the write with which that handler stopped the counters.
"""

import zlib
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import IO, Any

from perfd.errors import BadInput
from perfd.formats.guest.model import STEPS_MAX, VCPUS_MAX, Guest, vendor_of
from perfd.formats.guest.spool import Record, Spool
from perfd.formats.guest.trace_lines import LINE_LENGTH_MAX, Access, Exit, Lost, parse_line
from perfd.formats.text import open_text
from perfd.model.machine.checking import check
from perfd.model.machine.description import Description
from perfd.model.machine.machine import Machine
from perfd_client.vpmu import msrs
from perfd_client.vpmu.msrs import Msr, Shape, Vendor, numbered

_GENERAL_BITS = (1 << msrs.GENERAL_MAX) - 1
_COUNTER_BITS = _GENERAL_BITS | (1 << msrs.FIXED_MAX) - 1 << msrs.FIXED_BIT
_CONTROLS = (Msr.GLOBAL_CTRL, Msr.PERF_CNTR_GLOBAL_CTL)
_STATUSES = (Msr.GLOBAL_STATUS, Msr.PERF_CNTR_GLOBAL_STATUS)
_PERFMON_V2 = range(Msr.PERF_CNTR_GLOBAL_STATUS, Msr.PERF_CNTR_GLOBAL_STATUS_SET + 1)


def _numbers(*firsts: Msr) -> dict[int, int]:
    return {msr: number for first in firsts for number, msr in enumerate(numbered(first))}


#: MSR → the number of its general counter.
_SELECTORS = _numbers(Msr.PERFEVTSEL0, Msr.PERF_CTL0, Msr.PERF_LEGACY_CTL0)
_GENERAL = _numbers(Msr.PMC0, Msr.A_PMC0, Msr.PERF_CTR0, Msr.PERF_LEGACY_CTR0)
_RDPMC_INDEX = _GENERAL | {msr: msrs.FIXED_RDPMC + n for msr, n in _numbers(Msr.FIXED_CTR0).items()}
#: A real guest may have been allowed more bits than these, such as PEBS's or TSX's.
_MODELLED_BITS: dict[int, int] = {
    Msr.GLOBAL_CTRL: _COUNTER_BITS,
    Msr.GLOBAL_OVF_CTRL: _COUNTER_BITS | msrs.STATUS_FLAGS,
    Msr.FIXED_CTR_CTRL: 0xBBB,
    Msr.DEBUGCTL: 0,
    **dict.fromkeys(numbered(Msr.PERFEVTSEL0), msrs.SELECTOR_BITS),
}
#: Off-core events, branch records, the fourth fixed counter and top-down metrics, and PEBS.
_NOT_MODELLED = {
    *(0x1A6, 0x1A7, 0x1C8, 0x1C9, 0x14CE, 0x14CF, 0x30C, 0x329, 0x3F1, 0x3F2, 0x600),
    *chain(range(0x680, 0x6A0), range(0x6C0, 0x6E0), range(0xDC0, 0xDE0)),
}
#: The fast path takes writes that send an IPI or set the timer.
_FAST_MSRS = (0x830, 0x6E0)
#: Intel's and AMD's exits after which KVM has run or skipped an instruction.
_FOR_AN_INSTRUCTION = {
    *("CPUID", "HLT", "IO", "IO_INSTRUCTION", "VMCALL", "HYPERCALL", "EPT_MISCONFIG", "XSETBV"),
    *("PAUSE", "PAUSE_INSTRUCTION", "INVLPG", "INVPCID", "WBINVD", "CR_ACCESS", "DR_ACCESS"),
    *("APIC_ACCESS", "MONITOR", "MONITOR_INSTRUCTION", "MWAIT", "MWAIT_INSTRUCTION"),
}
_VENDOR_NAMES = {"intel": "Intel", "amd": "AMD"}


@dataclass
class _Thread:
    vcpu: int
    first_cpu: int
    #: The counters whose controls it has written.
    programmed: int = 0
    last_counter: int = 0
    #: The write that stopped all counters, while they stay so; and the latest exit for an NMI.
    stopped_by: Record | None = None
    nmi: Record | None = None


def read_trace(
    source: str, file: IO[bytes], machine: dict[str, Any] | None, advance: Callable[[int], object]
) -> Guest:
    reader = _Reader(source)
    try:
        for number, line in enumerate(_lines(open_text(file, "replace", advance=advance)), 1):
            reader.take(number, line)
    except EOFError:
        reader.is_cut_short = True
    except (OSError, zlib.error, UnicodeError) as error:
        raise BadInput.at(source, None, f"it cannot be read: {error}") from None
    return reader.guest(machine)


def _lines(text: IO[str]) -> Iterator[str]:
    """Yield each line, or only the start of one that is too long."""
    while line := text.readline(LINE_LENGTH_MAX + 1):
        rest = line
        while rest and not rest.endswith("\n"):
            rest = text.readline(LINE_LENGTH_MAX)
        # Files that were joined have byte-order marks inside.
        yield line if line.isascii() else line.replace("\ufeff", "")


class _Reader:
    def __init__(self, source: str) -> None:
        self.is_cut_short = False
        self._source = source
        self._spool = Spool()
        self._threads: dict[int | None, _Thread] = {}
        self._vendors: Counter[Vendor] = Counter()
        self._counters_used = 0
        self._has_globals = False
        #: How often each thing worth a caveat was met, and on which line first.
        self._met: Counter[str] = Counter()
        self._first: dict[str, int] = {}

    def take(self, line: int, text: str) -> None:
        match parsed := parse_line(text):
            case Access():
                self._access(line, parsed)
            case Exit():
                self._exit(line, parsed)
            case Lost(events):
                self._meet("gaps", line)
                self._met["lost"] += events or 0
            case str():
                self._meet(parsed, line)

    def _meet(self, what: str, line: int, times: int = 1) -> None:
        self._met[what] += times
        self._first.setdefault(what, line)

    def _add(
        self, line: int, event: Access | Exit, action: str, **arguments: Any
    ) -> tuple[_Thread, Record]:
        if self._spool.length == STEPS_MAX:
            problem = f"the limit is {STEPS_MAX:,} accesses and exits; replay a part of the trace"
            raise BadInput.at(self._source, line, problem)
        cpu = 1 if event.cpu is None else event.cpu
        if event.thread not in self._threads:
            if len(self._threads) == VCPUS_MAX:
                raise BadInput.at(self._source, line, f"the limit is {VCPUS_MAX:,} vCPU threads")
            self._threads[event.thread] = _Thread(len(self._threads), cpu)
        thread = self._threads[event.thread]
        self._spool.add(record := Record(thread.vcpu, cpu, line, action, arguments))
        return thread, record

    def _exit(self, line: int, event: Exit) -> None:
        self._meet("exits", line)
        if event.reason.startswith("MSR"):
            # Its `kvm_msr` line stands for it.
            return
        is_fast, for_one = event.reason == "PREEMPTION_TIMER", event.reason in _FOR_AN_INSTRUCTION
        thread, record = self._add(line, event, "exit", instruction=for_one, fast=is_fast)
        if event.reason == "RDPMC":
            self._meet("rdpmc", line)
            record.action, record.arguments = "rdpmc", {"index": thread.last_counter}
        elif event.reason.endswith("NMI"):
            thread.nmi = record

    def _access(self, line: int, access: Access) -> None:
        msr, vendor, is_done = access.msr, vendor_of(access.msr), not access.faulted
        is_fast = is_done and access.is_write and msr in _FAST_MSRS
        # An access only traps, unless it is to the PMU.
        thread, record = self._add(line, access, "trap", instruction=is_done, fast=is_fast)
        if access.faulted:
            self._meet("faults", line)
        elif msr in _NOT_MODELLED:
            self._meet("not modelled" if access.is_write and access.value else "other MSRs", line)
        elif vendor is None and msr not in (Msr.LVTPC, Msr.DEBUGCTL):
            self._meet("other MSRs", line)
        else:
            self._meet("accesses", line)
            record.action, record.arguments = "rdmsr", {"msr": msr}
            if vendor is not None:
                self._vendors[vendor] += 1
            self._has_globals |= msr in _PERFMON_V2 or Msr.FIXED_CTR_CTRL <= msr <= Msr.GLOBAL_CTRL
            if (number := _SELECTORS.get(msr, _GENERAL.get(msr))) is not None:
                self._counters_used |= 1 << number
            if access.is_write:
                self._written(thread, record, msr, access.value)
            elif msr in _STATUSES and (overflowed := access.value & _COUNTER_BITS):
                self._overflowed(thread, record, overflowed)

    def _written(self, thread: _Thread, record: Record, msr: int, traced: int) -> None:
        if (value := traced & _MODELLED_BITS.get(msr, -1)) != traced:
            self._meet("not modelled", record.line)
        record.action, record.arguments = "wrmsr", {"msr": msr, "value": value}
        thread.last_counter = _RDPMC_INDEX.get(msr, thread.last_counter)
        if msr in _SELECTORS:
            thread.programmed |= 1 << _SELECTORS[msr]
        elif msr == Msr.FIXED_CTR_CTRL:
            thread.programmed |= _COUNTER_BITS & ~_GENERAL_BITS
        elif msr in _CONTROLS:
            thread.stopped_by = None if value else thread.stopped_by or record
            if msr == Msr.GLOBAL_CTRL:
                self._counters_used |= value

    def _overflowed(self, thread: _Thread, status: Record, counters: int) -> None:
        self._meet("overflows", status.line, counters.bit_count())
        self._counters_used |= counters
        before = thread.stopped_by
        if before is None or not self._spool.can_change(before):
            before = status
        before.overflowed |= counters
        if unseen := counters & ~thread.programmed:
            self._meet("unseen", status.line, unseen.bit_count())
            before.unseen |= unseen
            thread.programmed |= unseen
        if thread.nmi is not None:
            thread.nmi.action, thread.nmi = None, None

    def guest(self, given: dict[str, Any] | None) -> Guest:
        if not self._vendors:
            raise BadInput.at(self._source, None, self._why_empty())
        ((vendor, _),) = self._vendors.most_common(1)
        general = (self._counters_used & _GENERAL_BITS).bit_length()
        fixed = (self._counters_used >> msrs.FIXED_BIT).bit_length()
        shape = Shape(vendor, 1 + self._has_globals, general, fixed)
        machine = given or _machine_for(shape, max(self._spool.cpus))
        caveats = [*self._guesses(shape, is_machine_given=given is not None), *self._omissions()]
        if given and (moved := self._fit_cpus(given)):
            caveats.append(f"{moved:,} of the trace's CPUs are not online here; others stand in.")
        return Guest(
            name=Path(self._source).name,
            source=self._source,
            machine=machine,
            vcpus=[{"cpu": self._spool.cpus[each.first_cpu]} for each in self._threads.values()],
            steps=self._spool,
            length=self._spool.length,
            vendors={vendor},
            caveats=caveats,
            traced_on=shape,
        )

    def _why_empty(self) -> str:
        if self._met["unreadable"] and not self._spool.length:
            return f"this trace has no readable kvm_msr event; see line {self._first['unreadable']}"
        if not self._met["other MSRs"] + self._met["faults"] + self._met["accesses"]:
            return "this trace has no kvm_msr event; record with `trace-cmd record -e kvm:kvm_msr`"
        return (
            "no guest in this trace reached a counter's MSR; "
            "give the guest a PMU, and run perf in it while you record"
        )

    def _fit_cpus(self, machine: dict[str, Any]) -> int:
        cpus = Machine(check(machine, Description)).system.cpus
        online = [cpu.number for cpu in cpus if cpu.online]
        missing = self._spool.cpus.keys() - online
        self._spool.cpus |= {cpu: online[cpu % len(online)] for cpu in missing}
        return len(missing)

    def _guesses(self, shape: Shape, *, is_machine_given: bool) -> Iterator[str]:
        met = self._met
        yield (
            f"Replayed from the trace: accesses to the PMU's MSRs {met['accesses']:,}, to other "
            f"MSRs {met['other MSRs']:,}, and with #GP {met['faults']:,}. The last two only exit."
        )
        if not is_machine_given:
            yield (
                f"The host is guessed from the MSRs: {_VENDOR_NAMES[shape.vendor]}, with no events "
                "or NMI watchdog of its own. Give --machine for yours."
            )
        if met["overflows"]:
            yield (
                "A trace does not say how much the guest ran. It is taken to have run just far "
                "enough for each overflow that it read in the status register: "
                f"{met['overflows']:,}."
            )
        else:
            yield (
                "A trace does not say how much the guest ran, and this one reads no overflow in a "
                "status register. So the guest is taken to have counted nothing, and had no PMI."
            )
        if met["unseen"]:
            yield (
                f"Counters that were set up before the trace began: {met['unseen']:,}. Each is "
                "taken to sample from its first overflow. One that never overflows is missed, so "
                "start the trace before perf."
            )
        if not met["exits"]:
            yield (
                "With no kvm_exit events, RDPMC and all other exits are left out. A mediated vPMU "
                "pays at every exit, so its time is too low: record kvm:kvm_exit too."
            )
        if met["rdpmc"]:
            yield "A trace does not say which counter RDPMC read. The last one written is taken."
        if None in self._threads:
            yield "Lines that name no thread are taken to be one vCPU's, on CPU 1."

    def _omissions(self) -> Iterator[str]:
        lost = f", which lost at least {self._met['lost']:,} events" if self._met["lost"] else ""
        for what, words in {
            "gaps": f"The figures may be wrong: gaps in the trace{lost}",
            "not modelled": "Writes for PEBS, branch records or other features not modelled",
            "unreadable": "Skipped lines that could not be read",
            "other event": "Skipped lines of other events",
        }.items():
            if self._met[what]:
                yield f"{words}: {self._met[what]:,}, from line {self._first[what]:,}."
        if self.is_cut_short:
            yield "The end of the trace is missing: its gzip data is cut short."


def _machine_for(shape: Shape, last_cpu: int) -> dict[str, Any]:
    machine: dict[str, Any] = {"packages": 1, "cores": last_cpu + 1, "threads": 1}
    if shape.vendor == "intel":
        return {**machine, "preset": "intel-server", "core_pmu": {"general": max(shape.general, 4)}}
    if shape.version > 1:
        machine |= {"processor": "zen4", "kernel": {"nmi_watchdog": False}}
    return {**machine, "preset": "amd-server"}
