"""Boots a stock kernel, runs commands in it, and counts its isolated CPUs' interrupts."""

import re
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from perfd.formats.capture.files import HOW
from tests.oracle.recorder.guest import initramfs

from .recordings import ISOLATED, Interrupts
from .stock import HERE, PRELUDE, Architecture, build_tool, fetch, guest_files

# Guest time follows the count of instructions, so the host's speed changes nothing.
_QEMU = (
    "-accel tcg,thread=single -icount shift=3,sleep=off -smp 4 -m 1024"
    " -nic none -display none -monitor none -no-reboot -serial file:console -initrd initrd"
)
_BOOT = "quiet panic=-1 nokaslr nohz_full=2-3 isolcpus=2-3 cryptomgr.notests"
# The first use of perf, or of the network, patches code once and for all.
_WARM_UP = "stat -a -e cs,sched:sched_switch true; exporter"
_SECONDS_A_CASE_MAX = 120
#: Arm's rows, under x86's names.
_NAMES = {"arch_timer": "LOC", "arm-pmu": "PMI", "IPI0": "RES", "IPI1": "CAL", "IRQ work": "IWI"}
# CAL includes TLB, NMI includes PMI, and MCP counts a timer's work.
_COUNTED_TWICE = ("TLB", "PMI", "MCP")


class Run(NamedTuple):
    status: int
    output: str
    whole: Interrupts
    #: If it used `$HOLD`.
    window: Interrupts | None


def run(architecture: Architecture, commands: Sequence[str]) -> tuple[str, list[Run]]:
    """Returns the guest's capture too."""
    fetch(architecture)
    files = guest_files(architecture)
    files |= {"init": (HERE / "init").read_bytes(), "capture.sh": HOW.encode()}
    for number, command in enumerate([_WARM_UP, *commands]):
        files[f"cases/{number:05}"] = f"{PRELUDE}{command}\n".encode()
    with tempfile.TemporaryDirectory(prefix="perfd-oracle-") as name:
        folder = Path(name)
        files["usr/bin/tool"] = build_tool(architecture.compiler, folder).read_bytes()
        (folder / "initrd").write_bytes(initramfs(files))
        qemu = [*architecture.qemu.split(), *_QEMU.split(), "-kernel", str(architecture.kernel)]
        subprocess.run(
            [*qemu, "-append", f"{_BOOT} {architecture.boot_arguments}"],
            cwd=folder,
            stdin=subprocess.DEVNULL,
            check=True,
            timeout=_SECONDS_A_CASE_MAX * (len(commands) + 1),
        )
        console = (folder / "console").read_text(errors="replace")
    log, ended, _ = console.partition("@end\n")
    if not ended:
        raise SystemExit(f"the guest stopped early:\n{console[-4000:]}")
    start, _warm_up, *cases = log.split("@case ")
    return start.partition("@capture\n")[2], [_run(case) for case in cases]


def _run(text: str) -> Run:
    head, *parts = re.split(r"@(whole|window) (\d+)\n", text)
    status, _, output = head.partition("\n")
    snapshots: dict[str, list[Interrupts]] = {"whole": [], "window": []}
    for label, ns, table in zip(parts[::3], parts[1::3], parts[2::3], strict=True):
        snapshots[label].append(Interrupts(int(ns), _columns(table)))
    window = _gain(*snapshots["window"]) if snapshots["window"] else None
    return Run(int(status), output, _gain(*snapshots["whole"]), window)


def _columns(table: str) -> dict[int, dict[str, int]]:
    columns: dict[int, dict[str, int]] = {cpu: {} for cpu in ISOLATED}
    for row in re.finditer(r"(?m)^ *(\w+):((?: +\d+){4}).*", table):
        if row[1] not in _COUNTED_TWICE:
            kind = next((name for key, name in _NAMES.items() if key in row[0]), row[1])
            for cpu, column in columns.items():
                column[kind] = column.get(kind, 0) + int(row[2].split()[cpu])
    return columns


def _gain(before: Interrupts, after: Interrupts) -> Interrupts:
    gains = {
        cpu: {kind: gain for kind, n in column.items() if (gain := n - before.cpus[cpu][kind])}
        for cpu, column in after.cpus.items()
    }
    return Interrupts(after.ns - before.ns, gains)
