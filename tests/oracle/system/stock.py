"""Debian's own kernel and programs for a guest, fetched into a cache outside the repository."""

import lzma
import re
import shutil
import subprocess
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from tests.oracle.recorder.build import CACHE

HERE = Path(__file__).parent
PRELUDE = (HERE / "prelude.sh").read_text()


class Architecture(NamedTuple):
    #: Debian's name for it.
    name: str
    compiler: str
    qemu: str
    boot_arguments: str
    modules: tuple[str, ...]

    @property
    def root(self) -> Path:
        return CACHE / "stock" / self.name

    @property
    def kernel(self) -> Path:
        return next(self.root.glob("boot/vmlinuz-*"))


ARCHITECTURES = {
    "amd64": Architecture(
        "amd64",
        "x86_64-linux-gnu-gcc",
        "qemu-system-x86_64 -cpu EPYC,check=off",
        "console=ttyS0 tsc=reliable",
        ("msr", "cpuid", "irqbypass", "kvm", "ccp", "kvm-amd"),
    ),
    "arm64": Architecture(
        "arm64",
        "aarch64-linux-gnu-gcc",
        "qemu-system-aarch64 -M virt,gic-version=3 -cpu neoverse-n1",
        "",
        (),
    ),
}
_PROGRAMS = ("bin/busybox", "usr/bin/perf", "usr/bin/prometheus-node-exporter")


def _output(*command: object, cwd: Path | None = None) -> str:
    words = [str(word) for word in command]
    if shutil.which(words[0]) is None:
        raise SystemExit(f"the recorder needs {words[0]}; tests/oracle/README.md has its package")
    return subprocess.run(words, cwd=cwd, check=True, stdout=subprocess.PIPE, text=True).stdout


def fetch(architecture: Architecture) -> None:
    """Unpack the packages, once. apt works on lists of its own, so this needs no root."""
    if architecture.root.exists():
        return
    staging, name = architecture.root.with_suffix(".fetching"), architecture.name
    shutil.rmtree(staging, ignore_errors=True)
    for folder in ("lists/partial", "archives/partial"):
        (staging / folder).mkdir(parents=True)
    (staging / "status").touch()
    settings = {
        "APT::Architecture": name,
        "APT::Architectures": name,
        "Dir::State::Lists": staging / "lists",
        "Dir::State::status": staging / "status",
        "Dir::Cache": staging,
        "Debug::NoLocking": 1,
    }
    options = [f"-o{key}={value}" for key, value in settings.items()]
    _output("apt-get", *options, "update")
    listed = _output("apt-cache", *options, "pkgnames", "linux-image-6.12.")
    kernels = re.findall(rf"(?m)^(linux-image-6\.12\.(\d+)\+deb\d+-{name})$", listed)
    kernel, _ = max(kernels, key=lambda found: int(found[1]))
    _output("apt-get", *options, "-yd", "--no-install-recommends", "install", "linux-perf")
    others = (kernel, "busybox-static", "prometheus-node-exporter")
    _output("apt-get", *options, "download", *others, cwd=staging / "archives")
    for package in staging.glob("archives/*.deb"):
        _output("dpkg", "-x", package, staging / "root")
    (staging / "root").rename(architecture.root)
    shutil.rmtree(staging)


def build_tool(compiler: str, folder: Path) -> Path:
    tool = folder / "tool"
    _output(compiler, "-static", "-s", "-O1", "-Wall", "-Werror", "-o", tool, HERE / "tool.c")
    return tool


def guest_files(architecture: Architecture) -> dict[str, bytes]:
    """The programs with their libraries, and the modules, by their paths in the guest."""
    root = architecture.root
    files = {name: (root / name).read_bytes() for name in _PROGRAMS}
    _add_libraries(root, (root / name for name in _PROGRAMS), files)
    for name in architecture.modules:
        path = next(root.glob(f"**/modules/**/{name}.ko.xz"))
        files[f"modules/{name}.ko"] = lzma.decompress(path.read_bytes())
    return files


def _add_libraries(root: Path, users: Iterable[Path], files: dict[str, bytes]) -> None:
    for user in users:
        headers = _output("readelf", "-dlW", user)
        loaders = re.findall(r"interpreter: /(.*)]", headers)
        needed = [f"lib/{name}" for name in re.findall(r"NEEDED.*\[(.*)]", headers)]
        for name in (*loaders, *needed):
            if name not in files:
                patterns = (f"{top}lib/*-linux-gnu/{Path(name).name}" for top in ("", "usr/"))
                library = next(path for pattern in patterns for path in root.glob(pattern))
                files[name] = library.read_bytes()
                _add_libraries(root, [library], files)
