"""Who runs where: this thread on the caller's CPU, and two children on the target."""

import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, NamedTuple

from perfd.errors import BadInput
from perfd.model.hardware.cpulist import CPUS_MAX, format_cpu_list

# A child waits for a byte, which comes once it is pinned, and answers from its new CPU. It ends
# when its input closes, so it does not outlive even a parent that is killed.
_HANDSHAKE = "import os, select\nos.write(1, os.read(0, 1))\n"
SPIN = "while not select.select([0], [], [], 0)[0]: pass"
SLEEP = "while os.write(1, os.read(0, 1)): pass"


class Child(NamedTuple):
    pid: int
    input: IO[bytes]
    output: IO[bytes]

    def wake(self) -> None:
        """Send it a byte, and wait for its answer."""
        self.input.write(b".")
        if not self.output.read(1):
            raise BadInput(f"a child process ended early; check {sys.executable}")


def choose_cpus(caller: int | None, target: int | None) -> tuple[int, int]:
    """Fill in from the affinity mask. A CPU that is named may lie outside it, if it is isolated."""
    if caller is not None and caller == target:
        raise BadInput(f"--caller and --target are both CPU {caller}; name two different CPUs")
    if (highest := max(caller or 0, target or 0)) >= CPUS_MAX:
        raise BadInput(f"there is no CPU {highest}; choose a CPU that is online")
    allowed = sorted(os.sched_getaffinity(0))
    spare = (cpu for cpu in allowed if cpu not in (caller, target))
    caller = next(spare, None) if caller is None else caller
    target = next(spare, None) if target is None else target
    if caller is not None and target is not None:
        return caller, target
    if os.cpu_count() == 1:
        raise BadInput("verify needs two CPUs, and this machine has one online; give it another")
    raise BadInput(
        f"verify needs two CPUs, and its affinity allows only CPU {format_cpu_list(allowed)}; "
        "widen it with taskset or the container's cpuset, or name both --caller and --target"
    )


@contextmanager
def pinned_to(cpu: int) -> Iterator[None]:
    """Keep the calling thread on one CPU."""
    before = os.sched_getaffinity(0)
    try:
        pin(0, cpu)
        yield
    finally:
        os.sched_setaffinity(0, before)


@contextmanager
def process_on(cpu: int, program: str) -> Iterator[Child]:
    """A process that has run on `cpu` and stays there."""
    with subprocess.Popen(
        [sys.executable, "-I", "-S", "-c", _HANDSHAKE + program],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        bufsize=0,
    ) as process:
        assert process.stdin and process.stdout
        child = Child(process.pid, process.stdin, process.stdout)
        try:
            pin(child.pid, cpu)
            child.wake()
            yield child
        finally:
            process.kill()


def give_way(pid: int) -> None:
    """From now on any other thread preempts it at once."""
    try:
        os.sched_setscheduler(pid, os.SCHED_IDLE, os.sched_param(0))
    except OSError as error:
        raise BadInput(
            f"cannot give a child SCHED_IDLE: {error.strerror}; "
            "run verify where no sandbox or security policy forbids it"
        ) from None


def pin(pid: int, cpu: int) -> None:
    try:
        os.sched_setaffinity(pid, {cpu})
    except OSError as error:
        raise BadInput(
            f"cannot set affinity to CPU {cpu}: {error.strerror}; "
            "choose a CPU that is online and in this process's cpuset"
        ) from None
