"""`perfd replay`'s time and peak memory, on generated logs of 1 MB and 1 GB.

It imports nothing of perfd's, since a child's peak memory starts from its parent's.
"""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from itertools import count
from pathlib import Path

_CPUS, _FIRST_FD = 16, 10
_LINES_FOR_A_PERF_CALL = 50
_OPEN = (
    "perf_event_open({{type=PERF_TYPE_HARDWARE, config=PERF_COUNT_HW_CPU_CYCLES}}, -1, {}, -1, 0)"
)
_OTHER = (
    'openat(AT_FDCWD, "/proc/loadavg", O_RDONLY|O_CLOEXEC) = 3',
    'read(3, "0.08 0.03 0.01 1/214 5120\\n", 4096) = 26',
    'write(1, "load1 0.08\\nload5 0.03\\nload15 0.01\\n", 34) = 34',
    "close(3) = 0",
)


def calls() -> Iterator[str]:
    """An agent that mostly does other things."""
    for cpu in range(_CPUS):
        yield f"{_OPEN.format(cpu)} = {_FIRST_FD + cpu}"
    for number in count():
        yield _OTHER[number % len(_OTHER)]
        if not (number + 1) % (_LINES_FOR_A_PERF_CALL - 1):
            yield f'read({_FIRST_FD + number % _CPUS}, "\\1\\0\\0\\0\\0\\0\\0\\0", 8) = 8'


def write_log(path: Path, size: int) -> int:
    """Returns its number of lines."""
    with path.open("w") as log:
        for number, call in enumerate(calls(), 1):
            size -= log.write(f"4242  {1.7e9 + number / 10_000:.6f} {call}\n")
            if size <= 0:
                break
    return number


def replay(path: Path) -> tuple[float, float]:
    """Seconds, and MiB at the peak."""
    command = (sys.executable, "-m", "perfd", "replay", path, "--machine", "intel-server", "--json")
    started = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
        _, status, usage = os.wait4(process.pid, 0)
    assert status == 0
    return time.perf_counter() - started, usage.ru_maxrss / 1024


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        for label, size in (("1 MB", 10**6), ("1 GB", 10**9)):
            lines = write_log(path := Path(folder, "agent.log"), size)
            seconds, peak_mib = replay(path)
            print(f"{label}: {lines:,} lines in {seconds:.1f} s, {peak_mib:.0f} MiB at the peak")


if __name__ == "__main__":
    main()
