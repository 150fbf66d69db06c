"""Following an strace log, to record its program's calls."""

from collections.abc import Callable, Mapping, Sequence

from perfd.cost.setting import Setting
from perfd.errors import BadInput
from perfd.model.hardware.generic import FIRST_DYNAMIC_TYPE
from perfd.notes import CODES, Note
from perfd.programs.strace import STRACE_COMMAND
from perfd.programs.strace.calls import LoggedProgram
from perfd.programs.strace.lenient import LenientLink, LogOptions
from perfd.programs.strace.merging import LogFile
from perfd.programs.strace.scaling import RepeatingLink, Survey
from perfd.workloads.effort import check_calls, check_events
from perfd.workloads.program.logfile import open_logs
from perfd.workloads.program.tape import LogRecorder, Run
from perfd_client.wire import PerfdError

_NOT_REPEATED = (
    "The log has PMU type {0} on only some CPUs, so --scale-to does not repeat it, and this"
    " is a lower bound. If it counts for a package, say, name it with --pmu {0}=NAME."
)


def follow_log(
    name: str,
    sources: Sequence[str],
    setting: Setting,
    pmu_types: Mapping[int, str],
    *,
    scale: bool,
    advance: Callable[[int], object],
) -> Run:
    """With `scale` the log is read twice. `advance` is told of every byte that is read."""
    recorder, statements, gaps = LogRecorder(name, setting.build()), [], []
    if not scale and setting.description and (captured := setting.description.captured):
        numbered = {pmu.type or 0: pmu.name for pmu in captured}
        pmu_types = {n: name for n, name in numbered.items() if n >= FIRST_DYNAMIC_TYPE} | {
            **pmu_types
        }
        statements.append("The log's PMU type numbers are taken to be this machine's (--pmu).")
    cpus = {cpu: cpu for cpu in setting.online}
    isolated, targets = frozenset(setting.isolated), setting.places_for_targets
    guarded = isolated.difference(setting.targets)
    given = LogOptions(recorder, cpus, setting.home, targets, pmu_types, isolated, guarded)
    link = LenientLink(given)
    with open_logs(sources, advance, rereadable=scale) as files:
        if scale:
            # The log's own CPUs may be offline here.
            given = given._replace(cpus=dict(enumerate(setting.online)))
            if max(link.online) >= len(link.online):
                statements.append("The log's CPU n is taken to be this machine's nth online CPU.")
            _follow(files, survey := Survey(given))
            pattern = survey.pattern()
            remedy = "give --scale-to a smaller machine, or record less"
            check_events(pattern.events, remedy)
            check_calls(pattern.calls, remedy)
            statements.append(pattern.statement)
            gaps += [_NOT_REPEATED.format(number) for number in pattern.left_alone[:4]]
            link = RepeatingLink(given, pattern)
        _follow(files, link)
    run = recorder.run
    if still_open := run.counts["event.open"] - run.counts["event.close"]:
        statements.append(f"Events still open when the log ends ({still_open:,}) are not closed.")
    run.notes += [Note("statement", each) for each in statements]
    run.notes += [*(Note("log_gap", each) for each in gaps), *link.notes]
    return run


def _follow(files: Sequence[LogFile], link: LenientLink) -> None:
    program = LoggedProgram(link)
    try:
        program.follow_files(files)
    except (BadInput, PerfdError) as error:
        source = link.notes.source or files[0].name
        if str(error).startswith(f"{source}: "):
            raise
        raise BadInput.at(source, link.notes.line or None, str(error)) from None
    if not program.is_understood:
        source = files[0].name + (f" and {len(files) - 1:,} more" if len(files) > 1 else "")
        skipped = next(
            (each for each in link.notes if CODES[each.code].listed_in == "skipped"), None
        )
        clue = "" if skipped is None else f" Line {skipped.first_line}: {skipped.text}"
        raise BadInput(
            f"{source}: it has no perf call or use of a driver's file that can be replayed;"
            f" record one with `{STRACE_COMMAND}`.{clue}"
        )
