"""The ledger's causes in plain words. JSON keeps the ledger's own names."""

_NAMES = {
    "task.visit": "its thread came here",
    "stopper": "its thread moved away",
    "cpu.read_msr": "MSR read",
    "cpu.write_msr": "MSR write",
    "cpuid": "CPUID device",
    "coretemp": "temperature read",
    "powercap": "energy read",
    "energy_perf_bias": "energy bias",
    "cpufreq": "frequency driver",
    "resctrl": "cache monitoring",
    "mux_interval": "new rotation interval",
    "watchdog_switch": "switching the watchdog",
    "debug_store": "debug store",
    "cpu.run_bpf": "BPF program",
    "code_patching": "code patching",
    "forced_tick": "forced tick",
    "ring_wakeup": "ring wakeup",
    "uncore_polling": "uncore polling",
    "mediated_pmu": "lending the PMU",
}
_EXPLANATIONS = {
    "rotation": "rotation: the events outnumber the counters, so a timer swaps them at each tick",
    "overflow": "sampling: each sample is an interrupt",
    "ring_wakeup": "ring wakeups: a CPU interrupts itself to say that its samples fill the ring",
    "event.read": "reading: a counter is read by interrupting its CPU",
    "event.read_group": "reading: a group is read by interrupting its CPU",
    "cpu.read_msr": "reading MSRs: each is read by interrupting its CPU",
    "cpu.write_msr": "writing MSRs: each is written by interrupting its CPU",
    "cpuid": "reading /dev/cpu/N/cpuid: each read interrupts that CPU",
    "coretemp": "reading temperatures: a core's sensor is read by interrupting that core",
    "powercap": "reading energy: powercap interrupts the first CPU of the package",
    "energy_perf_bias": "energy_perf_bias: each read or write interrupts its CPU",
    "cpufreq": "cpufreq: some of a CPU's files are read or written by interrupting it",
    "resctrl": "cache monitoring: resctrl reads its counts on a CPU of that cache",
    "mux_interval": "setting perf_event_mux_interval_ms: each change interrupts every CPU",
    "watchdog_switch": "switching the NMI watchdog: it stops and starts on each CPU with a tick",
    "debug_store": "reopening: with no watchdog, Intel's first and last event interrupt every CPU",
    "cpu.run_bpf": "reading by BPF: the program is started by interrupting its CPU",
    "task.visit": "its own thread, which runs there",
    "stopper": "the reader's moves: each runs the stopper thread on the CPU that it leaves",
    "event.open": "reopening: an event is installed by interrupting its CPU",
    "event.close": "reopening: an event is removed by interrupting its CPU",
    "event.enable": "enabling: an event is turned on by interrupting its CPU",
    "event.disable": "disabling: an event is turned off by interrupting its CPU",
    "event.reset": "resetting: an event is read first, by interrupting its CPU",
    "code_patching": "code patching: a kernel hook's first open and last close interrupt every CPU",
    "forced_tick": "the forced tick: sampling brings the tick back on nohz_full CPUs",
    "uncore_polling": "uncore polling: the driver reads shared counters on a timer",
}


def cause_name(cause: str) -> str:
    return _NAMES.get(cause, cause)


def explained(cause: str) -> str:
    return _EXPLANATIONS.get(cause, cause_name(cause))
