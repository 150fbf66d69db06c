"""One workload under two forms of a kernel change."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from perfd.cost.diff import PROGRAM, Difference, Side, diff
from perfd.cost.setting import Options, Setting, setting_of
from perfd.cost.transcript import STEPS_KEPT_MAX, Disagreement, Listener, Transcript, disagreements
from perfd.errors import BadInput, ChangeFailed, Refusal
from perfd.formats.machine import load_machine, with_options
from perfd.workloads.program.habits import habits_of
from perfd.workloads.program.play import play
from perfd.workloads.program.tape import READS, Run
from perfd_client import PerfdError

Changes = Mapping[str, str]
#: It runs with these changes. If it has steps, it tells the listener what each answered.
Workload = Callable[[Changes, Listener], Side]


def versus(
    workload: Workload, series: Sequence[str], forms: Sequence[str], others: Changes, **judging: Any
) -> tuple[Difference, list[Disagreement]]:
    """Run under both forms, and `diff` with `judging`. If only one runs, it cannot tell."""
    sides, transcripts = [], (Transcript(), Transcript())
    failures: list[str] = []
    for form, transcript in zip(forms, transcripts, strict=True):
        try:
            sides.append(workload({**others, **dict.fromkeys(series, form)}, transcript.hear))
        except ChangeFailed:
            raise
        except (BadInput, Refusal, PerfdError) as error:
            if failures:
                raise BadInput(str(error)) from None
            change = "+".join(series)
            failures.append(f"With {change}={form}, it does not run: {str(error).rstrip('.')}.")
    if failures:
        found = Difference(sides[0].isolated, judging["tolerance"], obstacles=failures)
    else:
        # The machines differ by the change that was asked for, which needs no warning.
        found = diff(sides[0], replace(sides[1], machine=sides[0].machine), labels=forms, **judging)
    if any(each.heard > STEPS_KEPT_MAX for each in transcripts):
        said = f"Only the first {STEPS_KEPT_MAX:,} steps' answers are compared."
        found = found._replace(unlike=[*found.unlike, said])
    return found, list(disagreements(*transcripts))


def settings_of(source: str, options: Options) -> Callable[[Changes], Setting]:
    """Return a function from changes to a setting. The machine, perhaps a pipe, is read once."""
    machine = load_machine(source, options.costs, options.kernel)

    def setting_with(changes: Changes) -> Setting:
        description = with_options(machine.description, {"changes": changes})
        return setting_of(source, machine._replace(description=description), options)

    return setting_with


def programs_side(run: Run, setting: Setting) -> Side:
    result = replace(play(run, habits_of(run, setting), setting), name=PROGRAM)
    return Side("replay or exec", [result], setting.isolated, setting.source)


def would_do_the_same(run: Run, ran_in: Setting, other: Setting) -> bool:
    """Whether a program would see the same CPUs and PMUs, and be refused the same calls."""

    def seen(setting: Setting) -> object:
        return setting.cpus, [{**pmu, "reach": None} for pmu in setting.info["pmus"]]

    if seen(ran_in) != seen(other):
        return False
    machine = other.build()
    return all(
        isinstance(machine.pipeline([(method, arguments)])[0], PerfdError) == was_refused
        for _, method, arguments, was_refused in run.calls
        if method not in READS
    )
