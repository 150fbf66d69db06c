"""The files whose reading or writing makes a driver call another CPU, and perf's own settings.

`FILES` is the one table of them. `exec` shows a program its paths, `replay` finds them in a log,
and the manual's page is made from it. A file is named by its key and by any CPU of the core, cache
or package that it is about.
"""

from collections.abc import Mapping
from typing import Literal, NamedTuple

from perfd.model.hardware.cpu import Scope

INTEL, AMD = "GenuineIntel", "AuthenticAMD"
_INT_MAX = 2**31 - 1
#: Where a zone's count of energy wraps.
ENERGY_RANGE_UJ = 262_143_328_850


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
