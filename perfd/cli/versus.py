"""`perfd versus` has a subcommand for each workload, with the options of that workload's own."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import click

from perfd.api.client import LocalClient
from perfd.cli import compare, load, programs, scenarios
from perfd.cli.answer import collecting_seldom
from perfd.cli.common import OutputPath, change_option, connected, json_option
from perfd.cli.diff import check_one_format, difference_options, give_difference
from perfd.cli.help import Command
from perfd.cost.caveats import about_scenarios
from perfd.cost.diff import Side, diff
from perfd.cost.saved import side_of
from perfd.cost.setting import Options, Setting, options_in
from perfd.cost.transcript import Listener
from perfd.errors import BadInput
from perfd.formats.agent import choose_agent
from perfd.formats.changes import parse_changes
from perfd.formats.scenario.load import load_scenarios
from perfd.model.machine.changes import CHANGES
from perfd.programs.live.host import CannotRun, host_architecture
from perfd.report.diff import Report
from perfd.studies import versus as study
from perfd.studies.compare import run_policies
from perfd.studies.mix import run_in_turn
from perfd.studies.versus import Changes, Workload, programs_side, settings_of, would_do_the_same
from perfd.workloads.agent.policies import POLICIES
from perfd.workloads.agent.question import AgentOptions, pose
from perfd.workloads.guest.run import compare_policies
from perfd.workloads.program.tape import Recorder, Run
from perfd.workloads.scenario import run_scenario
from perfd_client import Client

_Prepare = Callable[..., Workload]


def _two_forms(text: str) -> tuple[list[str], list[str]]:
    """The changes of a series, and their form in each run."""
    names, has_forms, given = text.partition("=")
    series = [names] if os.access(names, os.F_OK) else names.split("+")
    forms = given.split(",") if has_forms else ["corrected"]
    if len(forms) == 1:
        forms = ["absent", "corrected" if forms[0].strip() == "absent" else forms[0]]
    if len(forms) != 2:
        raise BadInput("name two forms at most, as in pt_local=as_posted,corrected")
    first, second = (parse_changes(f"{name}={form}" for name in series) for form in forms)
    if first == second:
        raise BadInput(f"name two different forms, and not {forms[0]} twice")
    return list(first), [each.popitem()[1] for each in (first, second)]


class _Group(Command, click.Group):
    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        """What is no command is a second scenario, unless it looks like a slip for one."""
        is_change = ctx.params["change"].partition("=")[0] in CHANGES
        if args[0] in self.commands or (is_change and not os.access(args[0], os.F_OK)):
            return super().resolve_command(ctx, args)
        return "", _two_scenarios, args


@click.command(cls=_Group, no_args_is_help=False)
@click.argument("change")
@difference_options
def versus(**_: Any) -> None:
    """Run something without and with a kernel change, side by side.

    CHANGE is a name from `perfd list changes`, or a FILE.py, and sets absent beside corrected.
    NAME=FORM sets absent beside that form, NAME=FORM,FORM names both, and A+B is a series. COMMAND
    is run, vpmu, compare, replay, exec or load, with its own arguments.

    Or give two scenario files in place of CHANGE and COMMAND.
    """


def _given(own: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """The options of `versus` itself, and those of them that are for `diff`."""
    given = dict(click.get_current_context().parent.params)  # type: ignore[union-attr]
    given["accept"] |= own.get("accept", frozenset())
    given |= {key: True for key in ("as_json", "verbose") if own.get(key)}
    check_one_format(given)
    return given, {"tolerance": given["tolerance"], "accept": given["accept"]}


@versus.command("scenarios", cls=Command, hidden=True)
@click.argument("second")
@change_option
@json_option
def _two_scenarios(second: str, **own: Any) -> None:
    """Run two scenarios, and show what the second avoids."""
    given, judging = _given(own)
    names = [given["change"], second]
    workloads = [_scenarios((file,), None) for file in names]
    sides = [workload(own["kernel"].get("changes", {}), lambda *_: None) for workload in workloads]
    found = diff(*sides, labels=("first", "second"), **judging)
    give_difference(Report(found, names, ("first", "second"), shows_avoided=True), given)


def _like(command: click.Command) -> Callable[[_Prepare], _Prepare]:
    """The function gets that command's options, reads its input once, and returns its workload."""

    def add(prepare: _Prepare) -> _Prepare:
        def both(**own: Any) -> None:
            given, judging = _given(own)
            series, forms = _two_forms(given["change"])
            others = own["kernel"].get("changes", {})
            _check(command, own, series, others)
            try:
                workload = prepare(series=series, forms=forms, **own)
                found, steps = study.versus(workload, series, forms, others, **judging)
            except CannotRun as error:
                raise BadInput(str(error)) from None
            names = [f"{'+'.join(series)}={form}" for form in forms]
            give_difference(Report(found, names, forms, steps, shows_avoided=True), given)

        settings = command.context_settings
        versus.add_command(Command(command.name, settings, both, command.params, command.help))
        return prepare

    return add


def _check(command: click.Command, own: dict[str, Any], series: list[str], others: Changes) -> None:
    alone = f"run `perfd {command.name} --change {series[0]}=FORM`"
    for param in command.params:
        if own.get(str(param.name)) is None:
            continue
        if isinstance(param.type, OutputPath):
            raise click.UsageError(f"both runs would write {param.opts[0]}'s file; {alone}")
        if param.name in ("budget", "burst"):
            raise click.UsageError(f"versus judges no {param.opts[0]}; {alone}")
    for change in others.keys() & series:
        raise click.UsageError(f"versus chooses the form of {change}, so leave out its --change")


def _settings(machine: str, given: dict[str, Any]) -> Callable[[Changes], Setting]:
    click.get_current_context().with_resource(collecting_seldom())
    return settings_of(machine, options_in(given, Options))


@_like(scenarios.run)
def _scenarios(files: tuple[str, ...], connect: str | None, **_: Any) -> Workload:
    loaded = [each for file in files for each in load_scenarios(file)]

    def workload(changes: Changes, hear: Listener) -> Side:
        with connected(connect) as client:
            runs = [run_scenario(client, s.with_changes(changes), hear=hear) for s in loaded]
        return side_of({"scenarios": runs, "caveats": about_scenarios(loaded)})

    return workload


@_like(scenarios.vpmu)
def _guests(connect: str | None, **given: Any) -> Workload:
    guests = scenarios.guests_in(given["files"], given["machine"], given["kernel"])

    def workload(changes: Changes, hear: Listener) -> Side:
        with LocalClient() if connect is None else Client(connect) as client:
            changed = (each.with_options({"changes": changes}) for each in guests)
            runs = [compare_policies(client, each, hear=hear) for each in changed]
        return side_of({"guests": runs})

    return workload


@_like(compare.compare)
def _agent(agent: str | None, machine: str, **given: Any) -> Workload:
    setting_with = _settings(machine, given)
    chosen = choose_agent(agent, given["events"], given["interval"], given)
    policies = list(dict.fromkeys(given["policy"] or POLICIES))

    def workload(changes: Changes, _: Listener) -> Side:
        question = pose(chosen, setting := setting_with(changes), options_in(given, AgentOptions))
        outcomes, _skipped = run_policies(question, policies, in_full=given["full"])
        return Side("compare", [each.result for each in outcomes], setting.isolated, machine)

    return workload


@_like(load.load)
def _load(kernel: dict[str, Any], **given: Any) -> Workload:
    if given["connect"] or given["rate"] or given["processes"] > 1:
        raise click.UsageError("versus runs a load with no daemon: no --connect, --rate or -p")
    kernel.pop("changes", None)
    keys = ("connections", "operations", "seed", "mix", "machine", "scenario", "rate")
    plan, said = load.plan_of(kernel=kernel, **{key: given[key] for key in keys})
    if plan.mix.get("vpmu") and not plan.steps:
        plan = replace(plan, mix={**plan.mix, "vpmu": 0})
        if not any(plan.mix.values()):
            raise click.UsageError("for a guest, run `perfd versus CHANGE vpmu`")
        said.append("`vpmu` is left out of the mix: `perfd versus CHANGE vpmu` weighs guests.")
    return lambda changes, _: side_of({"scenarios": [run_in_turn(plan, changes)], "caveats": said})


@_like(programs.replay)
def _log(logs: tuple[str, ...], machine: str, scale_to: str | None, **given: Any) -> Workload:
    setting_with = _settings(programs.machine_for(logs, machine, scale_to), given)
    # A kernel that has the change takes every call that one without it does.
    first, second = given["forms"]
    fullest = setting_with(dict.fromkeys(given["series"], first if second == "absent" else second))
    tape = programs.read_logs(logs, fullest, given["pmu_types"], scale=scale_to is not None)
    return lambda changes, _: programs_side(tape, setting_with(changes))


@_like(programs.exec_)
def _program(command: tuple[str, ...], duration: float | None, **given: Any) -> Workload:
    host_architecture()  # What follows cannot even be imported off Linux.

    from perfd.workloads.program.live import run_program

    if given["connect"] or given["use"]:
        raise click.UsageError("versus cannot change a daemon's machine; give --machine")
    setting_with = _settings(given["machine"] or "host", given)
    latest: tuple[Run, Setting] | None = None

    def workload(changes: Changes, _: Listener) -> Side:
        nonlocal latest
        setting = setting_with(changes)
        if latest is None or not would_do_the_same(*latest, setting):
            recorder = Recorder(command[0], setting.build())
            with _program_prints_to_standard_error():
                run = run_program(command, recorder, setting, duration, given["paranoid"])
            latest = run, setting
        if (status := latest[0].status) and not latest[0].counts:
            raise BadInput(f"the program exits with status {status}, before any perf call")
        return programs_side(latest[0], setting)

    return workload


@contextmanager
def _program_prints_to_standard_error() -> Iterator[None]:
    """Standard output is kept for the comparison."""
    own = os.dup(1)
    os.dup2(2, 1)
    try:
        yield
    finally:
        os.dup2(own, 1)
        os.close(own)
