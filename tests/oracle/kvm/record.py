"""Builds the emulated host's module and init, boots it, and runs guest files on its KVM."""

import lzma
import os
import subprocess
import tempfile
from collections.abc import Iterator
from itertools import groupby
from pathlib import Path

from tests.oracle.recorder.build import CACHE, QEMU, TARBALL, require
from tests.oracle.recorder.guest import initramfs
from tests.oracle.recorder.scenario import Json
from tests.oracle.system.stock import ARCHITECTURES, fetch

from .generate import HOSTS

HERE = Path(__file__).parent
BUILD = CACHE / "kvm"
STOCK = ARCHITECTURES["amd64"]
_QEMU = (
    "-accel tcg,thread=single -cpu EPYC,check=off -smp 3 -m 512 -nodefaults -nic none -display none"
    " -no-reboot -serial file:console -debugcon file:replies -initrd initrd"
)
_BOOT = (
    "console=ttyS0 loglevel=5 panic=-1 oops=panic reboot=t nokaslr tsc=reliable mitigations=off"
    " nowatchdog isolcpus=1-2 cryptomgr.notests rcupdate.rcu_expedited=1 no_timer_check"
)
_TRIES = 3


def _run(*command: object) -> None:
    subprocess.run([str(word) for word in command], cwd=BUILD, check=True)


def build() -> dict[str, bytes]:
    """The host's files, by their names there."""
    require(QEMU, str(TARBALL), "gcc", "make")
    fetch(STOCK)
    BUILD.mkdir(exist_ok=True)
    version = STOCK.kernel.name.removeprefix("vmlinuz-").removesuffix("-amd64")
    headers = BUILD / f"usr/src/linux-headers-{version}-amd64"
    if not headers.exists():
        wanted = (f"headers-{version}-common", f"kbuild-{version}", f"headers-{version}-amd64")
        _run("apt-get", "download", *(f"linux-{name}" for name in wanted))
        _run("tar", "-xf", TARBALL, "--strip-components=3", "linux-source-6.12/arch/x86/kvm")
        for package in BUILD.glob("*.deb"):
            _run("dpkg", "-x", package, ".")
            package.unlink()
        _run("sed", "-i", f"s| /usr/src| {headers.parent}|", headers / "Makefile")
    module = BUILD / "module"
    module.mkdir(exist_ok=True)
    (module / "Kbuild").write_text(f"obj-m := host.o\nccflags-y := -I{BUILD}/kvm\n")
    _run("cp", "-p", HERE / "host.c", HERE / "abi.h", module)
    _run("make", "-sC", headers, f"M={module}", "modules", "CONFIG_DEBUG_INFO_BTF_MODULES=")
    _run("gcc", "-static", "-s", "-O1", "-Wall", "-Werror", "-o", "init", HERE / "init.c")
    files = {"init": (BUILD / "init").read_bytes(), "host.ko": (module / "host.ko").read_bytes()}
    for name in ("irqbypass", "kvm", "ccp", "kvm-amd"):
        packed = next(STOCK.root.glob(f"lib/modules/**/{name}.ko.xz"))
        files[f"{name}.ko"] = lzma.decompress(packed.read_bytes())
    return files


def _line(step: Json) -> str:
    ((action, given),) = step.items()
    match action:
        case "work":
            signals = ((int(name[1:], 16), count) for name, count in given["counts"].items())
            numbers = [given["kernel"], *(number for pair in signals for number in pair)]
        case "host.open":
            numbers = [int(given["name"]), int(given["event"][1:], 16), given["cpu"]]
        case _:
            numbers = [int(value) for key, value in given.items() if key != "caller"]
            action = f"host.{action}" if "msr" in given and "caller" in given else action
    return " ".join([action, *(str(number % 2**64) for number in numbers)])


def _script(guest: Json) -> Iterator[str]:
    host, vcpu = HOSTS[guest["description"]], guest["vcpu"]
    shape = [vcpu[key] for key in ("version", "general", "fixed", "full_width_writes", "cr4_pce")]
    numbers = [host.is_intel, *shape, host.has_tsx, host.general, host.fixed, vcpu["cpu"]]
    yield " ".join(["guest", *(str(int(number)) for number in numbers)])
    yield from (f" {_line(step)}" for step in guest["on_pmi"])
    yield from map(_line, guest["steps"])
    yield "end"


def _boot(files: dict[str, bytes], guests: list[Json], is_intel: bool) -> list[list[str] | None]:
    """What happened at each step of each guest. None if its thread lost its CPU unasked."""
    script = "".join(f"{line}\n" for guest in guests for line in _script(guest))
    with tempfile.TemporaryDirectory(prefix="perfd-oracle-") as name:
        folder = Path(name)
        (folder / "initrd").write_bytes(initramfs({**files, "script": script.encode()}))
        boot = f"{_BOOT} vpmu=intel={is_intel:d}"
        qemu = [QEMU, *_QEMU.split(), "-kernel", os.fspath(STOCK.kernel), "-append", boot]
        try:
            subprocess.run(qemu, cwd=folder, stdin=subprocess.DEVNULL, timeout=40 + len(guests))
        except subprocess.TimeoutExpired:
            print("the emulated host hung")
        replies, console = ((folder / each).read_text() for each in ("replies", "console"))
    outcomes: list[list[str] | None] = []
    steps: list[str] = []
    for line in replies.splitlines():
        if line in ("end", "disturbed"):
            outcomes.append(steps if line == "end" else None)
            steps = []
        else:
            steps.append(line.removesuffix(";"))
    if len(outcomes) < len(guests) or "WARNING: CPU" in console:
        raise SystemExit(f"trouble after {len(outcomes)} guests and {steps}:\n{console[-4000:]}")
    return outcomes


def record(guests: list[Json]) -> list[Json]:
    """Each guest with what KVM did. One whose handler never lets it go on is left out."""
    files, done = build(), {}

    def is_intel(guest: Json) -> bool:
        return HOSTS[guest["description"]].is_intel

    for _ in range(_TRIES):
        left = sorted((each for each in guests if each["name"] not in done), key=is_intel)
        for vendor, batch in ((key, list(group)) for key, group in groupby(left, is_intel)):
            outcomes = zip(batch, _boot(files, batch, vendor), strict=True)
            done |= {guest["name"]: steps for guest, steps in outcomes if steps is not None}
    return [
        {"guest": guest, "kvm": steps}
        for guest in guests
        if (steps := done.get(guest["name"])) and not any("storm" in step for step in steps)
    ]
