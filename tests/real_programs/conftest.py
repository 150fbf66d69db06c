"""Other people's programs under `perfd exec`, as a user who is not root. `make test-programs`."""

import os
import pwd
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from importlib.metadata import distribution
from pathlib import Path

import pytest
from packaging.requirements import Requirement

import perfd
import perfd_client
from tests import filtered
from tests.support import missing

IS_ROOT = os.geteuid() == 0
ACCOUNT = pwd.getpwnam("nobody") if IS_ROOT else None
PATH = "/usr/local/bin:/usr/bin:/bin:/usr/sbin"


class User:
    """Runs commands in `folder`, which is theirs to write in, and is their TMPDIR."""

    def __init__(self, python, folder):
        self.python, self.folder = str(python), folder

    def start(self, *command, denied=(), **options):
        """A `Popen`, with text pipes for its output. `perfd` is the one under test, and `denied`
        has the rules of a filter around it."""
        if denied:
            if os.uname().machine != "x86_64":
                missing("an x86-64 host")
            wrapper = self.python, shutil.copy(filtered.__file__, self.folder)
            command = (*wrapper, *denied, "--", *command[1:])
        elif command[0] == "perfd":
            command = (self.python, "-m", *command)
        home = {"HOME": str(self.folder), "TMPDIR": str(self.folder)}
        defaults = {
            "cwd": self.folder,
            "env": {"PATH": PATH, "LC_ALL": "C.UTF-8", **home},
            "stdin": subprocess.DEVNULL,
            "stdout": subprocess.PIPE,
            "stderr": subprocess.PIPE,
            "text": True,
        }
        if IS_ROOT:
            defaults |= {"user": ACCOUNT.pw_uid, "group": ACCOUNT.pw_gid, "extra_groups": []}
        return subprocess.Popen(list(map(str, command)), **defaults | options)

    def run(self, *command, status=0, **options):
        """A `CompletedProcess`, which must have exited with `status`, unless that is None."""
        with self.start(*command, **options) as process:
            try:
                output, errors = process.communicate(timeout=120)
            finally:
                process.kill()
        assert status in (None, process.returncode), f"{process.returncode}: {output}{errors}"
        return subprocess.CompletedProcess(command, process.returncode, output, errors)

    def exec(self, machine, *program, flags=(), **options):
        return self.run("perfd", "exec", "--machine", machine, *flags, "--", *program, **options)


def hand_over(folder):
    if IS_ROOT:
        subprocess.run(["chown", "-hR", f"{ACCOUNT.pw_uid}:{ACCOUNT.pw_gid}", folder], check=True)


def dependencies(name, extra=""):
    for requirement in map(Requirement, distribution(name).requires or ()):
        if requirement.marker is None or requirement.marker.evaluate({"extra": extra}):
            yield requirement.name
            yield from dependencies(requirement.name)


@pytest.fixture(scope="session")
def users_python():
    """Root's Python and checkout may be in root's home, so the user gets the system's Python,
    with a copy of perfd and of what it needs."""
    if not IS_ROOT:
        yield sys.executable
        return
    name = f"python{sysconfig.get_python_version()}"
    system = shutil.which(name, path=PATH) or missing(f"a {name} that every user can run")
    with tempfile.TemporaryDirectory() as venv:
        subprocess.run([system, "-m", "venv", "--without-pip", venv], check=True)
        site = Path(venv, "lib", name, "site-packages")
        for package in (perfd, perfd_client):
            shutil.copytree(package.__path__[0], site / package.__name__)
        for each in set(dependencies("perfd", extra="trace")):
            for file in distribution(each).files:
                if ".." not in file.parts and file.locate().exists():
                    (site / file).parent.mkdir(parents=True, exist_ok=True)
                    shutil.copy2(file.locate(), site / file)
        hand_over(venv)
        yield Path(venv, "bin", "python")


@pytest.fixture
def user(users_python):
    # Only its owner can enter pytest's `tmp_path`.
    with tempfile.TemporaryDirectory() as folder:
        hand_over(folder)
        yield User(users_python, Path(folder))
