"""Which files a capture holds, and the two ways to come by them: saved text, and this host."""

import re
from contextlib import suppress
from itertools import islice
from pathlib import Path

from perfd.errors import BadInput, quoted
from perfd.formats.lscpu.text import INVISIBLE
from perfd.model.hardware.cpulist import parse_cpu_list

CPU = "/sys/devices/system/cpu"
SYSCTL = "/proc/sys/kernel"
CPUINFO = "/proc/cpuinfo"
_DEVICES = "/sys/bus/event_source/devices"
LINES_MAX = 500_000

_SINGLE = (
    *(f"{CPU}/{name}" for name in ("online", "present", "cpuidle/current_driver")),
    *(f"{SYSCTL}/{name}" for name in ("nmi_watchdog", "perf_event_max_sample_rate", "osrelease")),
)
#: CPU lists that may be empty.
_LISTS = (f"{CPU}/nohz_full", f"{CPU}/isolated")
#: A kernel has this function if its CPUs watch each other for lockups, and the other if it uses a
#: counter. /proc/sys/kernel/nmi_watchdog is 1 for both.
SYMBOLS, BUDDY_WATCHDOG = "/proc/kallsyms", "watchdog_buddy_check_hardlockup"
_WATCHDOGS = f"{BUDDY_WATCHDOG}|watchdog_overflow_callback"
_FOLDERS = (f"{_DEVICES}/*/", f"{CPU}/cpu[0-9]*/topology")
_L3 = f"{CPU}/cpu[0-9]*/cache/index3/shared_cpu_list"
# The first CPU's entry.
_CPUINFO_LINES = 32
_START, _END = "# perfd capture: start", "# perfd capture: end"

#: Folders keep the arguments few. Each glob has a subshell, since zsh ends one whose glob matches
#: nothing. `^` matches the empty line that means no CPUs. A missing file is no failure.
HOW = (
    f"(echo '{_START}'; grep -sH '^' {' '.join(_SINGLE)} {' '.join(_LISTS)}; "
    f"grep -soHE -m 1 '{_WATCHDOGS}' {SYMBOLS}; "
    f"grep -sH -m {_CPUINFO_LINES} . {CPUINFO}; "
    + "".join(f"(grep -rsH . {pattern}); " for pattern in (*_FOLDERS, _L3))
    + f"echo '{_END}')"
)

_LINE = re.compile(r"(/+(?:sys|proc)/[^:\s]+):(.*)")
_PMU_FILE = re.compile(
    rf"(?:{_DEVICES}|/sys/devices)/([^/]+)/(type|cpus|cpumask|associated_cpus|caps/pmu_name"
    r"|perf_event_mux_interval_ms|(?:format|events)/[^/]+)"
)
_OTHER_FILE = re.compile(
    rf"{CPU}/(\w+|cpuidle/current_driver|cpu\d{{1,9}}/(topology/\w+_(id|list)|cache/index3/\w+_list))"
    rf"|{SYSCTL}/(nmi_watchdog|perf_event_max_sample_rate|osrelease)|/proc/cmdline"
    rf"|{SYMBOLS}"
)


class Files(dict[str, tuple[int | None, str]]):
    """Path → its line in the capture, and its content. A PMU's files are under `pmu/NAME/`, and
    each field of /proc/cpuinfo is a file."""

    def __init__(self, source: str, *, is_whole: bool = False) -> None:
        self.source = source
        #: Whether a file that is not here is known not to exist.
        self.is_whole = is_whole

    def add(self, path: str, content: str, line: int | None) -> None:
        path, content = re.sub("//+", "/", path), content.strip()
        if path == CPUINFO:
            key, _, value = content.partition(":")
            path, value = f"{CPUINFO}/{' '.join(key.lower().split())}", " ".join(value.split())
            # CPUs may differ, and the choice must not depend on the order of the lines.
            if value > self.text(path):
                self[path] = (line, value)
            return
        if match := _PMU_FILE.fullmatch(path):
            path = f"pmu/{match[1]}/{match[2]}"
        elif not _OTHER_FILE.fullmatch(path):
            return
        if not content and path not in _LISTS:
            return
        earlier, known = self.setdefault(path, (line, content))
        if known != content:
            problem = f"this differs from line {earlier}; keep the capture of one machine"
            raise BadInput.at(self.source, line, problem)

    def fault(self, path: str, problem: str) -> BadInput:
        return BadInput.at(self.source, self[path][0], f"{path.removeprefix('pmu/')}: {problem}")

    def text(self, path: str) -> str:
        return self[path][1] if path in self else ""

    def number(self, path: str, least: int = 0) -> int | None:
        if path not in self:
            return None
        text = self.text(path)
        if not (re.fullmatch(r"-?[0-9]{1,10}", text) and least <= int(text) < 2**31):
            raise self.fault(path, f"expected a whole number from {least}, not {quoted(text)}")
        return int(text)

    def cpus(self, path: str, part: str | None = None) -> list[int]:
        try:
            return parse_cpu_list(self.text(path) if part is None else part)
        except BadInput as error:
            raise self.fault(path, str(error)) from None


def saved_files(source: str, text: str) -> Files | None:
    """None if the text is not a capture. Other lines, such as prompts and errors, are passed by."""
    files = Files(source)
    *lines, rest = [*text.split("\n", LINES_MAX), ""][: LINES_MAX + 1]
    lines = [INVISIBLE.sub("", line).strip() for line in lines]
    # A prompt can come before the first mark. The command itself ends in neither.
    starts, ends = (sum(line.endswith(mark) for line in lines) for mark in (_START, _END))
    if starts != ends and not rest:
        problem = f"this capture was cut short: the line `{_END if starts > ends else _START}`"
        raise BadInput.at(source, None, f"{problem} is missing. Capture the machine again")
    for number, line in enumerate(lines, 1):
        if match := _LINE.match(line):
            files.add(match[1], match[2], number)
    if files and rest:
        raise BadInput.at(source, LINES_MAX + 1, f"a capture's limit is {LINES_MAX} lines")
    return files or None


def host_files(root: Path = Path("/")) -> Files:
    """What `HOW` would print here."""
    files = Files("host", is_whole=True)
    within = (f"{_FOLDERS[0]}{each}" for each in ("*", "caps/*", "format/*", "events/*"))
    for pattern in (*_SINGLE, *_LISTS, CPUINFO, *within, f"{_FOLDERS[1]}/*_*", _L3):
        for path in sorted(root.glob(pattern.lstrip("/"))):
            # Containers and older kernels leave files out.
            with suppress(OSError), path.open(errors="replace") as file:
                for line in islice(file, _CPUINFO_LINES if pattern == CPUINFO else 1):
                    files.add(f"/{path.relative_to(root).as_posix()}", line, None)
    if files.text(f"{SYSCTL}/nmi_watchdog") == "1":
        with suppress(OSError), (root / SYMBOLS.lstrip("/")).open(errors="replace") as symbols:
            if found := next(filter(None, map(re.compile(_WATCHDOGS).search, symbols)), None):
                files.add(SYMBOLS, found[0], None)
    if not files.text(f"{CPU}/online"):
        raise BadInput(
            f"host: {root / CPU.lstrip('/') / 'online'} lists no CPUs or cannot be read; "
            "give a preset, or a capture or lscpu output from a Linux machine"
        )
    return files
