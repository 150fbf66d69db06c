"""The files whose reading or writing makes a driver call another CPU, and perf's own settings.

`FILES` is the one table of them. `exec` shows a program its paths, `replay` finds them in a log,
and the manual's page is made from it. A file is named by its key and by any CPU of the core, cache
or package that it is about. Which CPU it calls depends on the kernel, so is worked out here.
"""

from collections.abc import Callable, Mapping
from typing import Literal, NamedTuple

from perfd.errors import Refusal, no_such, quoted
from perfd.model.core import settings
from perfd.model.core.calls import smp_call
from perfd.model.core.context import CpuContext
from perfd.model.core.operation import Operation, Steps
from perfd.model.hardware.clock import SECOND
from perfd.model.hardware.cpu import Scope
from perfd.model.machine.machine import Machine
from perfd.model.pmus import catalogue

INTEL, AMD = "GenuineIntel", "AuthenticAMD"
_INT_MAX = 2**31 - 1
#: Assumed: what each zone of RAPL draws, and the microjoules at which its count wraps.
_WATTS, ENERGY_RANGE_UJ = 50, 262_143_328_850


class File(NamedTuple):
    path: str
    #: Linux's, for a read and then for a write.
    functions: str
    #: What the ledger files its calls under.
    cause: str
    #: The cross-calls for each read, and for each write. None if it cannot be written.
    reads: int = 1
    writes: int | None = None
    #: What it is about. It calls the first CPU of that. A setting is about the whole system.
    scope: Literal["cpu", "l3"] | Scope = "cpu"
    spares_nohz_full: bool = False
    #: Whether a read makes one more call, if the last such was over a second ago.
    refreshes: bool = False
    vendors: tuple[str, ...] = (INTEL, AMD)
    #: What it holds at first, and what may be written: numbers, and words with what they mean.
    text: str = "0"
    numbers: range = range(0)
    words: Mapping[str, str] = {}
    #: A device's file is binary, and each word of so many bytes is a read or a write.
    word_bytes: int = 0

    @property
    def is_setting(self) -> bool:
        return self.scope == "system"


_CPU, _SYSCTL = "/sys/devices/system/cpu", "/proc/sys/kernel"
_CHIP = "/sys/devices/platform/coretemp.{package}/hwmon/hwmon{package}"
_ZONE = "/sys/devices/virtual/powercap/intel-rapl/intel-rapl:{package}"
_POLICY = _CPU + "/cpufreq/policy{cpu}"
PREFERENCES = ("default", "performance", "balance_performance", "balance_power", "power")
_BIASES = {"performance": 0, "balance-performance": 4, "normal": 6, "balance-power": 8, "power": 15}
_SENSORS: dict[Scope, str] = {"package": "1", "core": "{sensor}"}


def _sysctl(name: str, function: str, text: int, least: int, most: int = _INT_MAX) -> File:
    numbers = range(least, most + 1)
    return File(f"{_SYSCTL}/{name}", function, "", 0, 0, "system", text=str(text), numbers=numbers)


FILES = {
    "msr": File("/dev/cpu/{cpu}/msr", "msr_read msr_write", "cpu.read_msr", 1, 1, word_bytes=8),
    "cpuid": File("/dev/cpu/{cpu}/cpuid", "cpuid_read", "cpuid", word_bytes=16),
    **{
        f"{scope}_temp_{name}": File(
            f"{_CHIP}/temp{number}_{name}",
            function,
            "coretemp",
            scope=scope,
            spares_nohz_full=True,
            refreshes=name == "input",
            vendors=(INTEL,),
            text=text,
        )
        for scope, number in _SENSORS.items()
        for name, function, text in (
            ("input", "show_temp", "45000"),
            ("max", "show_ttarget", "90000"),
            ("crit", "show_tjmax", "100000"),
            ("crit_alarm", "show_crit_alarm", "0"),
        )
    },
    **{
        name: File(f"{_ZONE}/{path}", function, "powercap", scope="package", text=text)
        for name, path, function, text in (
            ("energy_uj", "energy_uj", "get_energy_counter", "0"),
            ("subzone_energy_uj", "intel-rapl:{package}:0/energy_uj", "get_energy_counter", "0"),
            ("power_limit", "constraint_0_power_limit_uw", "get_current_power_limit", "150000000"),
        )
    },
    "energy_perf_bias": File(
        _CPU + "/cpu{cpu}/power/energy_perf_bias",
        "energy_perf_bias_show energy_perf_bias_store",
        "energy_perf_bias",
        writes=2,
        vendors=(INTEL,),
        text="6",
        numbers=range(16),
        words={word: str(number) for word, number in _BIASES.items()},
    ),
    "energy_performance_preference": File(
        f"{_POLICY}/energy_performance_preference",
        "intel_pstate_get_epp intel_pstate_set_epp",
        "cpufreq",
        writes=1,
        vendors=(INTEL,),
        text="balance_performance",
        numbers=range(256),
        words={word: word for word in PREFERENCES} | {"default": "balance_performance"},
    ),
    "base_frequency": File(
        f"{_POLICY}/base_frequency",
        "show_base_frequency",
        "cpufreq",
        vendors=(INTEL,),
        text="2100000",
    ),
    "cpuinfo_cur_freq": File(
        f"{_POLICY}/cpuinfo_cur_freq",
        "get_cur_freq_on_cpu",
        "cpufreq",
        vendors=(AMD,),
        text="2100000",
    ),
    **{
        name: File(
            "/sys/fs/resctrl/mon_data/mon_L3_{cache}/" + name,
            "mon_event_read",
            "resctrl",
            scope="l3",
            spares_nohz_full=True,
        )
        for name in ("llc_occupancy", "mbm_total_bytes", "mbm_local_bytes")
    },
    "perf_event_mux_interval_ms": File(
        "/sys/devices/{pmu}/perf_event_mux_interval_ms",
        "perf_event_mux_interval_ms_store",
        "mux_interval",
        *(0, 1, "system"),
        numbers=range(1, _INT_MAX + 1),
    ),
    "nmi_watchdog": _sysctl("nmi_watchdog", "proc_nmi_watchdog", 0, 0, 1)._replace(
        cause="watchdog_switch", writes=2, spares_nohz_full=True
    ),
    **{
        each[0]: _sysctl(*each)
        for each in (
            ("perf_event_max_sample_rate", "perf_event_max_sample_rate_handler", 0, 1),
            # The model refuses nothing for want of privilege.
            ("perf_event_paranoid", "proc_dointvec", -1, -_INT_MAX),
            ("perf_event_mlock_kb", "proc_dointvec", 516, -_INT_MAX),
            ("perf_event_max_stack", "perf_event_max_stack_handler", 127, 0, 640 * 1024),
            ("perf_event_max_contexts_per_stack", "perf_event_max_stack_handler", 8, 0, 1000),
            ("perf_cpu_time_max_percent", "perf_cpu_time_max_percent_handler", 25, 0, 100),
        )
    },
}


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
