"""Seeded random calls that mostly name things that exist, so that they get past the checks."""

from random import Random

from perfd.api import METHODS

MS = 1_000_000
RATES = {"a": 1, "b": 2}
DECLARED = [
    {"name": "hw", "counters": 2, "events": RATES},
    {"name": "hw2", "counters": 3, "events": RATES, "scope": "core"},
    {"name": "sw", "context": "software", "events": RATES},
    {"name": "sw2", "context": "software", "counters": 2, "events": RATES},
    {"name": "sw3", "context": "software", "events": RATES, "scope": "package"},
    {"name": "unc", "context": "none", "counters": 2, "events": RATES, "scope": "package"},
    {"name": "any", "context": "none", "counters": 2, "events": RATES, "read": "any"},
]
TASKS, CGROUPS = ["t0", "t1", "t2"], ["g0", "g1"]
WEIGHTS = {
    "event.open": 14,
    "event.close": 2,
    "event.enable": 3,
    "event.period": 3,
    "event.enable_local": 4,
    "event.disable_local": 4,
    "event.read_local": 3,
    "task.create": 2,
    "task.run": 4,
    "task.exit": 0.5,
    "clock.advance": 6,
    "cpu.online": 3,
    "cpu.offline": 2,
    "vcpu.enter": 2,
    "vcpu.mediate": 0.3,
}


def small_machine(kind):
    """Few CPUs, so that calls meet."""
    source = {"pmus": DECLARED} if kind == "declared" else {"preset": kind}
    if source.get("preset", "").endswith("-x"):
        source["kernel"] = {"nohz_full": "3", "hz": 300}
    # Mainline's handling of PT has a fault of its own, which `machine.check` rightly reports.
    source["changes"] = {"pt_local": "corrected"}
    return {**source, "packages": 2, "cores": 2, "threads": 1}


class CallMaker:
    def __init__(self, seed, machine_info, events=8):
        self.random = Random(seed)
        self.events = [f"e{number}" for number in range(events)]
        self._cpus = len(machine_info["cpus"])
        pmus = machine_info["pmus"]
        self._pmus = {pmu["name"]: pmu["events"] or [""] for pmu in pmus}
        self._software = [pmu["name"] for pmu in pmus if pmu["context"] == "software"]
        self._favourites = self.random.choices(list(self._pmus), k=2)
        self._methods = [name for name, method in METHODS.items() if method.handler]
        self._connection_methods = []

    def chance(self, probability):
        return self.random.random() < probability

    def machine_call(self):
        weights = [WEIGHTS.get(name, 1) for name in self._methods]
        return self.call(self.random.choices(self._methods, weights)[0])

    def connection_call(self):
        """Each in turn, since there are few."""
        self._connection_methods = self._connection_methods or [
            name for name, method in METHODS.items() if not method.handler
        ]
        method = self._connection_methods.pop()
        if method in ("machine.use", "machine.destroy"):
            return method, {"name": "absent"}
        return method, {"token": "t"} if method == "connection.login" else {}

    def call(self, method):
        if method == "event.open":
            return method, self._open()
        fields = METHODS[method].arguments.__struct_fields__
        values = self._values(method)
        return method, {field: values[field] for field in fields if field in values}

    def _cpu(self):
        """Mostly the last package, whose first CPU can go offline and hand its events on."""
        return self.random.randrange(self._cpus - 2 if self.chance(0.7) else 0, self._cpus)

    def _maybe(self, probability, choices):
        return self.random.choice(choices) if self.chance(probability) else None

    def _values(self, method):
        pick = self.random.choice
        family = method.partition(".")[0]
        names = {"event": self.events, "cgroup": CGROUPS, "tracepoint": ["kvmppc_vcpu_stats"]}
        values = {
            "name": pick(names.get(family, TASKS)),
            "parent": self._maybe(0.5, names.get(family, TASKS)),
            "cgroup": self._maybe(0.6, CGROUPS),
            "cpu": self._cpu(),
            "caller": self._cpu(),
            "ns": pick([1, 1000, 3 * MS + 1, 4 * MS, 50 * MS, 3000 * MS]),
            "period": pick([1, 1000, 10**7]),
            "size": 4096,
            "sample_bytes": 40,
            "user_bytes": 1000,
            "msr": pick([0x560, 0x561, 0x570]),
            "value": pick([0, 1, 2**40]),
            "counts": pick([{}, {"instructions": 5000}]),
            "vcpus": [{"name": pick(TASKS)}],
            "host_user": pick([None, {"cycles": 2.5}]),
            **{flag: self.chance(0.4) for flag in ("group", "reset", "kernel")},
        }
        if method == "machine.set":
            settings = ["nmi_watchdog", "perf_event_mux_interval_ms", "perf_event_max_sample_rate"]
            values |= {"file": pick(settings), "text": pick("0114"), "pmu": pick(self._favourites)}
        elif method.endswith("_file"):
            files = ["energy_perf_bias", "core_temp_input", "llc_occupancy"]
            values |= {"file": pick(files), "text": "4"}
        elif method == "machine.parallel":
            calls = [self.machine_call() for _ in range(4)]
            calls = [{"method": method, "arguments": arguments} for method, arguments in calls]
            values["lanes"] = [calls[:2], calls[2:]]
        return values

    def _event(self):
        pick = self.random.choice
        pmu = pick(pick([self._favourites, self._software, list(self._pmus)]))
        modifier = self._maybe(0.15, "ukGH") or ""
        return f"{pmu}/{pick(self._pmus[pmu][:4])}/{modifier}"

    def _open(self):
        pick = self.random.choice
        members = [self._event() for _ in range(pick([1, 1, 1, 2, 2, 3]))]
        task = self._maybe(0.35, TASKS)
        return {
            "name": pick(self.events),
            "event": "{" + ",".join(members) + "}",
            "task": task,
            "cpu": None if task and self.chance(0.8) else self._cpu(),
            "cgroup": None if task else self._maybe(0.25, CGROUPS),
            "group": self._maybe(0.25, self.events),
            "inherit": bool(task) and self.chance(0.5),
            "period": self._maybe(0.25, [1, 1000, 10**7]) or 0,
            "freq": self._maybe(0.1, [99, 4000]) or 0,
            "enable_on_exec": self.chance(0.2),
            "caller": self._cpu(),
            **{flag: self.chance(0.15) for flag in ("disabled", "pinned", "exclusive", "keep")},
        }
