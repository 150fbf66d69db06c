"""`perfd compare`. Most options that change an agent override its file's key of that name."""

from typing import Any

import click

from perfd.cli.answer import answer_options, budget_for, collecting_seldom, give, setting_for
from perfd.cli.common import OutputPath, exit_unless, json_option, machine_option
from perfd.cli.help import Command
from perfd.cost.setting import options_in
from perfd.formats.agent import choose_agent
from perfd.formats.documents import write_documents
from perfd.report.compare import as_document, as_json
from perfd.report.perfetto import trace_writer
from perfd.report.progress import progress
from perfd.studies import compare as study
from perfd.workloads.agent.policies import POLICIES
from perfd.workloads.agent.question import AgentOptions, pose

_POSITIVE = click.IntRange(1, 2**63 - 1)
DEFAULT_MACHINE = "skylake-x"
policy_option = click.option(
    "--policy",
    type=click.Choice(list(POLICIES)),
    multiple=True,
    metavar="NAME",
    help=f"A way to read: {', '.join(POLICIES)}. May be repeated. By default, all.",
)


@click.command(cls=Command)
@click.argument("agent", required=False)
@click.option(
    "-e",
    "--events",
    metavar="EVENTS",
    multiple=True,
    help="Events, as perf stat takes them. They replace the agent's.",
)
@click.option(
    "--interval", metavar="TIME", help="How often the agent reads its counters, such as 10ms."
)
@click.option(
    "--freq", type=_POSITIVE, metavar="HZ", help="Take HZ samples a second, and read nothing."
)
@click.option(
    "--period", type=_POSITIVE, metavar="N", help="Take a sample every N occurrences instead."
)
@click.option("--reopen", metavar="TIME", help="Close and reopen every event at this interval.")
@click.option(
    "--jitter", metavar="TIME", help="Spread reopening and reading at random over this much time."
)
@click.option("--seed", type=click.IntRange(0, 2**63 - 1), metavar="N", help="Picks the jitter.")
@click.option(
    "--ancestors",
    type=click.IntRange(0, 32),
    metavar="N",
    help="Also count on N cgroups above each container.",
)
@click.option(
    "--readers",
    type=click.Choice(["together", "in_turn"]),
    help="Whether the agent's threads run at once.",
)
@click.option(
    "--switch-rate",
    metavar="[CPUS=]N",
    multiple=True,
    help="Context switches a second on each CPU, for --policy switch.",
)
@click.option(
    "--span",
    metavar="TIME",
    help="The time that counts are given for. By default, 1s or 4 intervals.",
)
@machine_option(default=DEFAULT_MACHINE, show_default=True)
@answer_options
@click.option(
    "--containers", type=click.IntRange(1, 10_000), help="Spread N containers over the busy CPUs."
)
@click.option(
    "--container",
    metavar="NAME=CPUS",
    multiple=True,
    help="A container, and the CPUs that it runs on.",
)
@click.option(
    "--guest-events",
    metavar="EVENTS",
    multiple=True,
    help="Events that each guest counts for itself.",
)
@click.option(
    "--mask",
    metavar="CPUS",
    help="The CPUs that --policy mask counts on. By default, those that are not isolated.",
)
@policy_option
@click.option(
    "--minimize",
    type=click.Choice(["disturbances", "time", "sweep"]),
    default="disturbances",
    show_default=True,
    help="The verdict's aim: disturbances, time taken from CPUs, or the length of a sweep.",
)
@click.option(
    "--full", is_flag=True, help="Run every round of reads, rather than scale up from a few."
)
@click.option(
    "--emit-scenario",
    type=OutputPath(),
    help="Write each policy as a scenario for `perfd run`. Implies --full.",
)
@json_option
def compare(agent: str | None, machine: str, **given: Any) -> None:
    """Run an agent under several read policies, and say which costs least.

    AGENT is a file, or one of those that `perfd list agents` names. -e alone will do too. A budget
    is held against the agent's own policy, or each --policy.
    """
    click.get_current_context().with_resource(collecting_seldom())
    setting = setting_for(machine, given)
    budget, named = budget_for(setting, given), list(dict.fromkeys(given["policy"]))
    chosen = choose_agent(agent, given["events"], given["interval"], given)
    question = pose(chosen, setting, options_in(given, AgentOptions))
    gated = named or [question.agent.policy]

    with trace_writer(given["trace"]) as tracer, progress("Comparing", 1) as advance:
        outcomes = study.run_policies(
            question,
            named or list(POLICIES),
            gated if budget.is_set else (),
            in_full=given["full"],
            emit=given["emit_scenario"] is not None,
            tracer=tracer,
            on_progress=lambda share: advance(float(share)),
        )
    found = study.compare(
        question, *outcomes, gated, given["minimize"], budget, in_full=given["full"]
    )
    if given["emit_scenario"] is not None:
        write_documents(given["emit_scenario"], [each.scenario for each in found.outcomes])
    give(found.answer, lambda: as_document(found), lambda: as_json(found), given)
    exit_unless(found.answer.passes)
