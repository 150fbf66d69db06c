"""Boots the guest under QEMU's software emulation and runs scripts in it."""

import re
import subprocess
import tempfile
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from .build import INIT, KERNEL, QEMU
from .processors import Processor
from .scenario import Topology

MAX_CPUS = 16  # CONFIG_NR_CPUS
PATIENCE_S = 60  # a guest that finishes no scenario in this long has hung
BOOTS = 3  # on a loaded host, one sometimes never reaches init
BOOT_ARGS = (
    "console=ttyS0 loglevel=5 panic_on_warn=1 oops=panic panic=-1 reboot=t no_timer_check"
    " rcupdate.rcu_expedited=1"  # hotplug waits for many grace periods
)


class Hardware(NamedTuple):
    """What is fixed at boot."""

    topology: Topology
    processor: Processor | None


@dataclass(frozen=True)
class Failure:
    reason: str


Outcome = list[str] | Failure  # one reply a step, or why there are none


def initramfs(files: dict[str, bytes]) -> bytes:
    """A cpio archive in the "newc" format."""
    archive = bytearray()
    folders = {str(folder): b"" for name in files for folder in Path(name).parents[-2::-1]}
    for inode, (name, data) in enumerate([*folders.items(), *files.items(), ("TRAILER!!!", b"")]):
        mode = 0o040755 if name in folders else 0o100755
        fields = (inode + 1, mode, 0, 0, 1, 0, len(data), 0, 0, 0, 0, len(name) + 1, 0)
        header = "070701" + "".join(f"{field:08x}" for field in fields) + name + "\0"
        for part in (header.encode(), data):
            archive += part + bytes(-len(part) % 4)
    return bytes(archive)


def qemu_command(hardware: Hardware) -> list[str]:
    """The machine, plus one spare CPU in a package of its own for the coordinator."""
    topology, processor = hardware
    model = ",".join(f"{int(number)}" for number in processor or [0])
    packages, cores, threads = topology
    smp = (
        f"cpus={topology.cpus + 1},maxcpus={topology.cpus + cores * threads},"
        f"sockets={packages + 1},cores={cores},threads={threads}"
    )
    return [
        QEMU,
        *("-accel", "tcg,thread=single", "-cpu", "Nehalem", "-smp", smp, "-m", "512"),
        *("-nodefaults", "-nic", "none", "-display", "none", "-no-reboot"),
        *("-serial", "file:console", "-debugcon", "file:replies"),
        *("-kernel", str(KERNEL), "-initrd", "initrd"),
        *("-append", f"{BOOT_ARGS} oracle_processor={model}"),
    ]


def boot(hardware: Hardware, script: str) -> tuple[str, str]:
    """The replies and the kernel's messages."""
    with tempfile.TemporaryDirectory(prefix="perfd-oracle-") as name:
        folder = Path(name)
        files = {"init": INIT.read_bytes(), "script": script.encode()}
        (folder / "initrd").write_bytes(initramfs(files))
        replies = folder / "replies"
        replies.touch()
        qemu = subprocess.Popen(qemu_command(hardware), cwd=folder, stdin=subprocess.DEVNULL)
        try:
            seen = -1
            while qemu.poll() is None and replies.stat().st_size > seen:
                seen = replies.stat().st_size
                with suppress(subprocess.TimeoutExpired):
                    qemu.wait(PATIENCE_S)
            if qemu.returncode:
                raise SystemExit(f"QEMU failed with status {qemu.returncode}")
        finally:
            qemu.kill()
            qemu.wait()
        return replies.read_text(), (folder / "console").read_text(errors="replace")


def check_topology(topology: Topology, line: str, console: str) -> None:
    packages, cores, threads = topology
    places = [f"{p}.{c}" for p in range(packages) for c in range(cores) for _ in range(threads)]
    wanted = " ".join(["topology", *places, f"{packages}.0"])
    if line != wanted:
        raise SystemExit(f"the guest reports {line!r}, not {wanted!r}\n{console}")


def outcome(text: str) -> Outcome:
    lines = text.splitlines()
    for number, line in enumerate(lines):
        if line.startswith("!"):
            return Failure(f"step {number}: {line[2:]}")
    return lines


def run(hardware: Hardware, scripts: list[str]) -> list[Outcome]:
    """A kernel warning ends the guest: its scenario fails, and a fresh guest takes the rest."""
    outcomes: list[Outcome] = []
    while len(outcomes) < len(scripts):
        for _ in range(BOOTS):
            replies, console = boot(hardware, "".join(scripts[len(outcomes) :]))
            if replies:
                break
        first, _, rest = replies.partition("\n")
        check_topology(hardware.topology, first, console)
        outcomes += map(outcome, rest.split("end\n")[:-1])
        trouble = re.search(r"(WARNING: CPU|BUG:|Oops|Kernel panic).*", console)
        if len(outcomes) < len(scripts):
            outcomes.append(Failure(trouble[0].strip() if trouble else "the guest hung"))
        elif trouble:
            raise SystemExit(f"the kernel complained after the last scenario:\n{console}")
    return outcomes
