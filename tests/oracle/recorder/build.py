"""Builds the guest's kernel and init from Debian's packages, outside the repository."""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from . import patch

TARBALL = Path("/usr/src/linux-source-6.12.tar.xz")
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "perfd-oracle"
TREE = CACHE / "linux-source-6.12"
KERNEL = TREE / "arch/x86/boot/bzImage"
INIT = CACHE / "init"
APPLIED_CONFIG = TREE / "oracle.config"
QEMU = "qemu-system-x86_64"

# A program or file, and the Debian package that has it.
PACKAGES = {
    QEMU: "qemu-system-x86",
    str(TARBALL): "linux-source-6.12",
    "/usr/include/gelf.h": "libelf-dev",
    "/usr/include/stdio.h": "libc6-dev",
    **{program: program for program in ("gcc", "make", "flex", "bison", "bc")},
}


def require(*needs: str) -> None:
    missing = [
        PACKAGES[need]
        for need in needs
        if not (Path(need).exists() if need.startswith("/") else shutil.which(need))
    ]
    if missing:
        raise SystemExit(f"the recorder needs Debian packages: apt install {' '.join(missing)}")


def make(*targets: str) -> None:
    subprocess.run(["make", "-s", f"-j{os.cpu_count()}", *targets], cwd=TREE, check=True)


def unpack() -> None:
    staging = CACHE / "unpacking"
    shutil.rmtree(staging, ignore_errors=True)
    staging.mkdir(parents=True)
    subprocess.run(["tar", "-xf", TARBALL, "-C", staging], check=True)
    (staging / TREE.name).rename(TREE)
    staging.rmdir()


def configure() -> None:
    fragment = patch.GUEST / "kernel.config"
    wanted = fragment.read_text()
    if APPLIED_CONFIG.exists() and APPLIED_CONFIG.read_text() == wanted:
        return
    make("tinyconfig")
    merge = ["scripts/kconfig/merge_config.sh", "-m", ".config", str(fragment)]
    subprocess.run(merge, cwd=TREE, check=True, stdout=subprocess.DEVNULL)
    make("olddefconfig")
    APPLIED_CONFIG.write_text(wanted)


def build_init() -> None:
    """Compiling takes a moment, and comparing the result needs no list of dependencies."""
    with tempfile.TemporaryDirectory(prefix="perfd-oracle-") as folder:
        fresh = Path(folder) / "init"
        compiler = ["gcc", "-static", "-s", "-O2", "-Wall", "-Werror"]
        subprocess.run([*compiler, "-o", fresh, patch.GUEST / "init.c"], check=True)
        if not INIT.exists() or INIT.read_bytes() != fresh.read_bytes():
            shutil.copy(fresh, INIT)


def build() -> None:
    """Writes nothing if the guest is up to date, so other recorders can be using it."""
    require(*PACKAGES)
    if not TREE.exists():
        print(f"unpacking {TARBALL} into {CACHE}", file=sys.stderr)
        unpack()
    sources = [*patch.apply(TREE), APPLIED_CONFIG]
    configure()
    if not KERNEL.exists() or any(s.stat().st_mtime > KERNEL.stat().st_mtime for s in sources):
        print("building the guest's kernel; the first time takes minutes", file=sys.stderr)
        make("bzImage")
    build_init()
