"""The files besides events that a replay follows: the drivers' files, and cgroups."""

import os
import re
from collections import Counter, defaultdict
from functools import cached_property, lru_cache
from itertools import count

from perfd.model.hardware.files import FILES
from perfd.programs.noting import NOT_WRITTEN
from perfd.programs.process import Thread
from perfd.programs.strace import arguments
from perfd.programs.strace.descriptors import Descriptors
from perfd.programs.strace.lenient import LenientLink
from perfd.programs.strace.lines import Record
from perfd.programs.strace.refusals import Refusals
from perfd.programs.strace.sharing import Sharing
from perfd.programs.syscalls import SystemCalls
from perfd.programs.sysfs.drivers import places
from perfd.programs.sysfs.topology import Topology
from perfd.programs.sysfs.tree import DriverFile
from perfd_client.wire import PerfdError

_CORETEMP = "/sys/devices/platform/coretemp.{0}/hwmon/hwmon{0}/"
_RAPL = "/sys/devices/virtual/powercap/intel-rapl/"
#: Other ways to the paths of `FILES`, and to files that cost the same.
_ALIASES = [
    (re.compile(pattern), replacement)
    for pattern, replacement in (
        (r"^/dev/msr(\d+)$|^/dev/cpu/(\d+)/msr_safe$", r"/dev/cpu/\1\2/msr"),
        (r"^/sys/bus/event_source/devices/", "/sys/devices/"),
        (r"^/sys/bus/cpu/devices/", "/sys/devices/system/cpu/"),
        (r"/cpu(\d+)/cpufreq/", r"/cpufreq/policy\1/"),
        (r"^/sys/.*/coretemp\.(\d+)/hwmon/hwmon\d+/", _CORETEMP.format(r"\1")),
        (r"^/sys/.*powercap/.*intel-rapl:(\d+):\d+/", _RAPL + r"intel-rapl:\1/intel-rapl:\1:0/"),
        (r"^/sys/.*?powercap/(?:intel-rapl/)?(?=intel-rapl:)", _RAPL),
        (r"/constraint_\d+_power_limit_uw$", "/constraint_0_power_limit_uw"),
        (r"^/sys/fs/resctrl/.*/mon_data/", "/sys/fs/resctrl/mon_data/"),
    )
]
_ROWS = {
    name: re.compile(
        re.sub(r"\{\w+\}", r"(\\d{1,7})", row.path.replace("{pmu}", "([^/]+)")),
    )
    for name, row in FILES.items()
}
#: The folders that hold them, whose descriptors are followed too.
_NEAR = re.compile(
    r"/dev/(?:cpu|msr)|/proc/sys/kernel/(?:perf_|nmi_watchdog)|/sys/fs/resctrl"
    r"|/sys/.*(?:hwmon|powercap|cpufreq|/energy_perf_bias|/perf_event_mux)"
)
_CHIP = re.compile(r"/sys/class/hwmon/hwmon(\d{1,7})/(name|temp\d+_(?:input|max|crit|crit_alarm))")
_TO_WRITE = re.compile(r"\bO_(?:WRONLY|RDWR)\b")
_UNKNOWN_CHIP = (
    "It reads a temperature, and the log does not show whether that is coretemp's, so this is a"
    " lower bound. Record it with strace -y."
)
_NOT_HERE = (
    "It uses a file that this machine lacks, or writes what the file does not take ({})."
    " Give --machine one like the log's."
)
_CGROUP = re.compile(r"/sys/fs/cgroup(?:/perf_event)?(/.*)?")
# A machine keeps its cgroups, so the names that are made up come round again.
_UNNAMED_CGROUPS_MAX = 4096


class OtherFiles:
    def __init__(
        self,
        link: LenientLink,
        system: SystemCalls,
        files: Descriptors,
        sharing: Sharing,
        refusals: Refusals,
    ) -> None:
        self._link = link
        self._system = system
        self._tables = files.tables
        self._sharing = sharing
        self._refusals = refusals
        self._unnamed = count()
        #: Opens of the drivers' files that were refused, and reads and writes of them.
        self.calls = 0
        #: For each hwmon whose name was read, its package if it is coretemp's.
        self._chips: dict[str, int | None] = {}
        self._awaiting_name: defaultdict[str, Counter[str]] = defaultdict(Counter)
        #: The paths whose text is partly read. The rest of it needs no call.
        self._begun: set[str] = set()

    def open(self, thread: Thread, record: Record) -> None:
        path = arguments.path(record.arguments)
        if not path.startswith("/") and (folder := self._path(thread, record)):
            path = f"{folder}/{path}"
        path = os.path.normpath(path)
        is_near = _NEAR.match(path)
        if is_near and (found := _row_of(path)) and FILES[found[0]].reads:
            # A program may count the CPUs by opening one after another until it fails.
            if FILES[found[0]].word_bytes or record.error != "ENOENT":
                self._refusals.note(found[0], None, record.error)
                self.calls += record.error is not None
        elif is_near and found and record.error and _TO_WRITE.search(record.arguments):
            self._refusals.note(found[0], None, record.error)
        self._begun.discard(path)
        if not record.error:
            is_followed = is_near or _CGROUP.fullmatch(path)
            self._sharing.name(self._tables[thread], record.result, path if is_followed else None)

    def _path(self, thread: Thread, record: Record) -> str | None:
        """Where the call's first argument leads."""
        fd, _ = arguments.descriptor(record.arguments)
        shown = arguments.shown_path(record.arguments)
        return shown or self._sharing.path(self._tables[thread], fd)

    def access(self, thread: Thread, record: Record) -> None:
        """Follow a read or a write, if it is of a driver's file."""
        if (path := self._path(thread, record)) is None or not _NEAR.match(path):
            return
        found, writes = _row_of(path), "write" in record.name
        if found and FILES[found[0]].word_bytes:
            self._access_device(thread, record, found[0], int(found[1][0]))
        elif record.error or not record.result:
            return
        elif writes and (found is None or FILES[found[0]].writes is None):
            self._link.notes.add("unserved", NOT_WRITTEN.format(path.rpartition("/")[2]))
        elif writes:
            self._use(thread, path, _text(record))
        elif self._starts_reading(path, record):
            if (chip := _CHIP.fullmatch(path)) is None:
                self._use(thread, path)
            elif chip[2] == "name":
                self._name_chip(thread, chip[1], _text(record))
            else:
                self._read_chip(thread, chip[1], chip[2])

    def _starts_reading(self, path: str, record: Record) -> bool:
        was_begun = path in self._begun
        self._begun.discard(path)
        is_filled = record.name == "read" and arguments.last(record.arguments) == record.result
        if is_filled and not _text(record).endswith("\n"):
            self._begun.add(path)
        return not was_begun

    def _access_device(self, thread: Thread, record: Record, name: str, logged: int) -> None:
        self.calls += 1
        word = FILES[name].word_bytes
        # The CPU has to be asked before it can say that it has no such register.
        size = word if record.error == "EIO" else record.result
        if size <= 0 or size % word:
            said = f"An {name.upper()} access that failed ({record.error or 'its size'})."
            self._link.notes.add("skipped", said)
            return
        (cpu,) = self._link.options.on_machine([logged])
        # Every register costs the same call.
        msr = arguments.last(record.arguments) % 2**32 if record.name.endswith("64") else 0
        for _ in range(min(size, 4096) // word):
            if name != "msr":
                self._system.read_file(thread, DriverFile(name, cpu))
            elif "write" in record.name:
                self._system.write_msr(thread, cpu, msr, bytes(word))
            else:
                self._system.read_msr(thread, cpu, msr)

    def _name_chip(self, thread: Thread, chip: str, name: str) -> None:
        if chip in self._chips:
            return
        package = sum(each is not None for each in self._chips.values())
        self._chips[chip] = package if name.strip() == "coretemp" else None
        for sensor in self._awaiting_name.pop(chip, Counter()).elements():
            self._link.notes.add("log_gap", _UNKNOWN_CHIP, -1)
            self._read_chip(thread, chip, sensor)

    def _read_chip(self, thread: Thread, chip: str, sensor: str) -> None:
        if chip not in self._chips:
            self.calls += 1
            self._awaiting_name[chip][sensor] += 1
            self._link.notes.add("log_gap", _UNKNOWN_CHIP)
        elif (package := self._chips[chip]) is not None:
            self._link.notes.add("assumed", "The log names coretemp's packages in their order.")
            self._use(thread, _CORETEMP.format(package) + sensor)

    def _use(self, thread: Thread, path: str, written: str | None = None) -> None:
        if (found := _row_of(path)) is None:
            return
        name, numbers = found
        if FILES[name].is_setting:
            if written is None:
                return
            file = DriverFile(name, pmu=next(iter(numbers), None))
        elif FILES[name].scope == "cpu":
            file = DriverFile(name, min(self._link.options.on_machine([int(numbers[0])])))
        else:
            file = DriverFile(name, self._cpus.get(_canonical(path), -1))
        self.calls += 1
        try:
            if written is None:
                self._system.read_file(thread, file)
            else:
                self._system.write_file(thread, file, written)
        except PerfdError:
            self._link.notes.add("not_replayed", _NOT_HERE.format(name))

    @cached_property
    def _cpus(self) -> dict[str, int]:
        """A CPU for each file that is about a core, a cache or a package."""
        client = self._link.options.client
        topology = Topology(client.call("machine.info")["cpus"], client.call("machine.sysfs"))
        rows = (row for row in FILES.values() if row.scope not in ("cpu", "system"))
        return {
            row.path.format_map(numbers): cpu
            for row in rows
            for cpu, numbers in places(topology, row)
        }

    def cgroup(self, thread: Thread, fd: int, shown: str | None) -> str:
        """The cgroup that an open names by its descriptor. `shown` is the path that -y gave."""
        table = self._tables[thread]
        if (path := shown or self._sharing.path(table, fd)) is None:
            self._link.notes.add(
                "assumed", "Each cgroup descriptor with no path is another cgroup."
            )
            path = f"/unnamed {next(self._unnamed) % _UNNAMED_CGROUPS_MAX}"
            self._sharing.name(table, fd, path)
        if found := _CGROUP.fullmatch(path):
            path = found[1] or ""
        return "/" + "/".join(part for part in path.split("/") if part not in ("", "."))


def _canonical(path: str) -> str:
    for pattern, replacement in _ALIASES:
        path = pattern.sub(replacement, path)
    return path


@lru_cache(4096)
def _row_of(path: str) -> tuple[str, tuple[str, ...]] | None:
    """Its name in `FILES`, and the numbers or the PMU in its path."""
    path = _canonical(path)
    matches = ((name, pattern.fullmatch(path)) for name, pattern in _ROWS.items())
    return next(((name, match.groups()) for name, match in matches if match), None)


def _text(record: Record) -> str:
    return arguments.path(record.arguments).replace("\\n", "\n").partition("\\0")[0]
