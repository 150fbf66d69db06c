"""The commands of the tutorials and the README, typed into one shell, give what is shown."""

import re
from itertools import chain

from ruamel.yaml import YAML

from tests.real_programs.conftest import PATH
from tests.support import ROOT, tool

MARK = "=== next command"
NUMBER = re.compile(r"\d[\d,.]*\d|\d")


def session(page):
    """Each command of its console blocks, with the output that is shown."""
    blocks = re.findall(r"```console\n(.*?)```", page.read_text(), re.S)
    entries = chain.from_iterable(re.split(r"^\$ ", block, flags=re.M)[1:] for block in blocks)
    return [re.split(r"(?<!\\)\n", entry, maxsplit=1) for entry in entries]


def type_in(user, commands):
    """What each printed, and its exit status."""
    (tools := user.folder / "bin").mkdir(exist_ok=True)
    for name, module in (("python", ""), ("perfd", "-m perfd")):
        (tools / name).write_text(f'#!/bin/sh\nexec {user.python} {module} "$@"\n')
        (tools / name).chmod(0o755)
    lines = [f"PATH={tools}:{PATH}", "exec 2>&1", "trap 'kill $(jobs -p) 2> /dev/null' EXIT"]
    for command in commands:
        lines += [command, f"status=$?; echo {MARK} $status; (exit $status)"]
    output = user.run(tool("bash"), "-c", "\n".join(lines), status=None).stdout
    return [(text, int(status)) for text, status in re.findall(rf"(.*?){MARK} (\d+)", output, re.S)]


def follow(user, page, *, is_live):
    """`…` stands for anything. A live program's figures vary, but not an exit status."""
    commands, shown = zip(*session(ROOT / page), strict=True)
    steps = zip(commands, shown, type_in(user, commands), [*commands[1:], ""], strict=True)
    for command, expected, (output, status), following in steps:
        assert status == 0 or following == "echo $?", f"{command}\n{output}"
        if is_live and command != "echo $?":
            expected, output = (NUMBER.sub("N", text) for text in (expected, output))
        for part in expected.split("…"):
            assert " ".join(part.split()) in " ".join(output.split()), f"{command}\n{output}"
    assert any(shown)


def save_example(user, page, name):
    (code,) = re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(), re.S)
    (user.folder / name).write_text(code)


def test_the_readmes_first_screen(user):
    tool("perf")
    save_example(user, "README.md", "client.py")

    follow(user, "README.md", is_live=False)


def test_gating_an_agent_and_then_its_workflow(user):
    tool("perf")
    follow(user, "docs/tutorials/gate-an-agent.md", is_live=True)

    steps = YAML(typ="safe").load(ROOT / "deploy/budget-workflow.yml")["jobs"]["budget"]["steps"]
    gate, diff = (step["run"] for step in steps if step.get("run", "").startswith("perfd"))
    commands = ["GITHUB_STEP_SUMMARY=summary.md", gate, diff]
    assert [status for _, status in type_in(user, commands)] == [0, 0, 0]
    (user.folder / "events").write_text("r1,r2,r3,r4,r5")
    assert [status for _, status in type_in(user, commands)] == [0, 1, 1]
    assert "rotation" in (user.folder / "summary.md").read_text()


def test_driving_the_daemon(user):
    page = "docs/tutorials/drive-the-daemon.md"
    save_example(user, page, "guest.py")

    follow(user, page, is_live=False)
