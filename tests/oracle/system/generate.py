"""Random perf command lines, in the words of prelude.sh."""

from random import Random

from perfd.model.pmus.tracepoints import stock_tracepoints

_SOFTWARE = ("cpu-clock", "task-clock", "cs", "migrations", "faults", "minor-faults")
_HARDWARE = ("cycles", "instructions")
_CPU_LISTS = ("0", "1", "2", "3", "0,1", "2,3", "0,3", "1-3")
# A wildcard over more would take the guest minutes.
_MATCHES_MAX = 12
#: The guest has not loaded their module.
_OF_MODULES = ("kvm", "kvmmmu")


def commands(architecture: str, seed: int, count: int) -> list[str]:
    generator = _Generator(architecture, Random(seed))
    return [generator.command() for _ in range(count)]


class _Generator:
    def __init__(self, architecture: str, random: Random) -> None:
        self._random, self._has_counters = random, architecture == "arm64"
        names = sorted(each.name for each in stock_tracepoints(architecture).values())
        self._tracepoints = [name for name in names if name.split(":")[0] not in _OF_MODULES]

    def _any(self, *choices: object) -> object:
        return self._random.choice(choices)

    def command(self) -> str:
        line = self._stat() if self._random.random() < 0.5 else self._record()
        return " ".join(line.split())

    def _target(self) -> str:
        cpus = f"-C {self._any(*_CPU_LISTS)}"
        return str(self._any("-a", "-a", cpus, cpus, cpus, "-p $SPINNER", ""))

    def _tracepoint(self) -> str:
        name = self._random.choice(self._tracepoints)
        stem = name.rpartition("_")[0]
        matches = sum(each.startswith(stem) for each in self._tracepoints)
        is_wild = ":" in stem and matches <= _MATCHES_MAX and self._random.random() < 0.5
        return f"{stem}*" if is_wild else name

    def _stat(self) -> str:
        random, target = self._random, self._target()
        events = random.sample(_SOFTWARE, random.randint(1, 4))
        if random.random() < 0.3:
            events = ["{" + ",".join(events) + "}"]
        events += [self._tracepoint() for _ in range(random.choice((0, 0, 1, 2)))]
        if not self._has_counters and random.random() < 0.2:
            events.append("msr/tsc/")
        interval_ms = random.choice((10, 25, 50, 100, 250, 500))
        if self._has_counters and random.random() < 0.6:
            # Rotation goes on while perf starts, so only a steady stretch can be compared.
            events += random.choices(_HARDWARE, k=random.randint(1, 12))
            ending = f"{self._any('', f'-I {interval_ms}')} -- $HOLD 1.2"
        elif target and random.random() < 0.7:
            ending = f"-I {interval_ms} --interval-count {min(30, 1000 // interval_ms)}"
        else:
            ending = f"-- {self._any('true', 'sleep 0.5')}"
        return f"stat {target} {self._any('', '', '-A') if '-C' in target else ''} " + (
            f"-e '{','.join(events)}' {ending}"
        )

    def _record(self) -> str:
        random, target = self._random, self._target()
        frequency = random.choice((10, 49, 99, 250, 999, 2000, 4000))
        pace = self._any(f"-F {frequency}", f"-c {10**9 // frequency}")
        event = self._any(*["cpu-clock"] * 4, "cpu-clock:u", "task-clock", "cs", "faults")
        if self._has_counters and target in ("-C 3", "-C 0,3", "-C 0,1", "-p $SPINNER", ""):
            event, pace = self._any(*_HARDWARE), f"-F {frequency}"
        ring = self._any("", "", *(f"-m {pages}" for pages in (1, 4, 16, 64)))
        sample = self._any(
            *("", "", "-g", "-d -T", "-s --sample-cpu", "-I", "--no-buffering"),
            *("--call-graph dwarf", "--call-graph dwarf,1024"),
        )
        return f"record {target} -e {event} {pace} {ring} {sample} -- $HOLD 1.2"
