"""Reading and writing one of `FILES`. Which CPU that calls depends on the kernel's settings."""

from collections.abc import Callable

from perfd.errors import Refusal, no_such, quoted
from perfd.model.core import settings
from perfd.model.core.calls import smp_call
from perfd.model.core.context import CpuContext
from perfd.model.core.operation import Operation, Steps
from perfd.model.hardware.clock import SECOND
from perfd.model.hardware.files import ENERGY_RANGE_UJ, FILES, File
from perfd.model.machine.machine import Machine
from perfd.model.pmus import catalogue

#: Assumed: what each zone of RAPL draws.
_WATTS = 50


def _find(name: str, suits: Callable[[File], bool]) -> File:
    if name not in FILES or not suits(FILES[name]):
        raise Refusal("ENOENT", no_such("file", name, [n for n in FILES if suits(FILES[n])]))
    return FILES[name]


def _accepted(file: File, text: str) -> str:
    """What it holds once this is written to it."""
    if (text := text.strip()) in file.words:
        return file.words[text]
    try:
        if (number := int(text, 16 if text.startswith("0x") else 10)) in file.numbers:
            return str(number)
    except ValueError:
        pass
    choices = ", ".join([f"{file.numbers[0]} to {file.numbers[-1]}", *file.words])
    raise Refusal("EINVAL", f"the file takes {choices}, and not {quoted(text)}")


def _called(op: Operation, machine: Machine, file: File, cpu: CpuContext) -> CpuContext | None:
    if (scope := file.scope) == "cpu":
        return cpu
    if scope == "l3":
        name = machine.description.processor
        scope = "cluster" if name and catalogue.processor(name).cluster_cache == "l3" else "die"
    key = cpu.place.domain(scope)
    sharers = [
        each
        for each in cpu.domains["package"].cpus
        if each.online and each.place.domain(scope) == key
    ]
    if ticking := [each for each in sharers if not (file.spares_nohz_full and each.is_tickless)]:
        return ticking[0]
    # coretemp has no such sensor then, while resctrl takes any CPU.
    return None if file.scope != "l3" else op.cpu if op.cpu in sharers else sharers[0]


def _call(op: Operation, file: File, target: CpuContext, times: int) -> Steps[None]:
    method, op.cause = op.cause, file.cause
    for _ in range(times):
        yield from smp_call(op, target, lambda cpu: None)
    op.cause = method


def read(op: Operation, machine: Machine, name: str, cpu: CpuContext) -> Steps[str]:
    file = _find(name, lambda each: not each.is_setting and each is not FILES["msr"])
    system, calls = machine.system, file.reads
    if (target := _called(op, machine, file, cpu)) is not None:
        key, now = (name, target.number), system.clock.now
        if file.refreshes and now > system.fresh_until_ns.get(key, -1):
            system.fresh_until_ns[key], calls = now + SECOND, calls + 1
        yield from _call(op, file, target, calls)
    if name.endswith("energy_uj"):
        return str(system.clock.now * _WATTS // 1000 % ENERGY_RANGE_UJ)
    return system.written_files.get((name, cpu.number), file.text)


def write(op: Operation, machine: Machine, name: str, cpu: CpuContext, text: str) -> Steps[str]:
    file = _find(name, lambda each: bool(each.numbers) and not each.is_setting)
    machine.system.written_files[name, cpu.number] = text = _accepted(file, text)
    yield from _call(op, file, cpu, file.writes or 0)
    return text


def set_(op: Operation, machine: Machine, name: str, text: str, pmu: str | None) -> Steps[str]:
    """A setting calls CPUs only if it changes."""
    file, system = _find(name, lambda each: each.is_setting), machine.system
    value, has_changed = int(_accepted(file, text)), False
    with (yield from system.hotplug_mutex.acquire(op)):
        if name == "perf_event_mux_interval_ms":
            if pmu is None or pmu not in system.pmus:
                raise Refusal("ENOENT", no_such("PMU", pmu or "", system.pmus))
            has_changed = settings.set_mux_interval(system.pmus[pmu], value)
        elif name == "nmi_watchdog":
            has_changed = settings.set_watchdog(op, system, is_on=bool(value))
        elif name == "perf_event_max_sample_rate":
            settings.set_max_sample_rate(system, value)
        for cpu in system.cpus if has_changed else ():
            if cpu.online and not (file.spares_nohz_full and cpu.is_tickless):
                yield from _call(op, file, cpu, file.writes or 0)
    return str(value)
