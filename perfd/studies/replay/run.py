"""What the program in an strace log costs a machine."""

from collections.abc import Callable, Mapping, Sequence

from perfd.errors import BadInput
from perfd.model.hardware.clock import SECOND
from perfd.model.hardware.cpulist import format_cpu_list, parse_cpu_list
from perfd.programs.strace import STRACE_COMMAND
from perfd.programs.strace.calls import LoggedProgram
from perfd.programs.strace.lenient import LenientLink, Setting
from perfd.programs.strace.merging import LogFile
from perfd.programs.strace.scaling import RepeatingLink, Survey
from perfd.studies.effort import check_calls, check_events
from perfd.studies.program.answer import Notes
from perfd.studies.program.stage import Stage
from perfd.studies.replay.logfile import open_logs
from perfd_client.wire import PerfdError

_NOT_REPEATED = (
    "The log has PMU type {0} on only some CPUs, so --scale-to does not repeat it, and this"
    " is a lower bound. If it counts for a package, say, name it with --pmu {0}=NAME."
)
_NO_TIMES = "The log has no times, so none passes: nothing rotates or overflows."


def choose_setting(stage: Stage, targets: str | None, pmu_types: Mapping[int, str]) -> Setting:
    online, caller = {cpu: cpu for cpu in stage.online}, stage.home
    named = parse_cpu_list(targets or "", len(stage.cpus) - 1)
    if missing := set(named) - online.keys():
        raise BadInput(
            f"--target: CPU {format_cpu_list(missing)} is not online"
            f" (choices: {format_cpu_list(online)})"
        )
    others = sorted(online.keys() - {caller})
    places = named or others or [caller]
    return Setting(stage.client, online, caller, places, pmu_types)


def replay_log(
    sources: Sequence[str],
    stage: Stage,
    setting: Setting,
    *,
    scale: bool,
    advance: Callable[[int], object],
) -> Notes:
    """With `scale` the log is read twice. `advance` is told of every byte that is read."""
    link, statements, gaps = LenientLink(setting), [], []
    with open_logs(sources, advance, rereadable=scale) as files:
        if scale:
            # The log's own CPUs may be offline here.
            setting = setting._replace(cpus=dict(enumerate(sorted(link.online))))
            if max(link.online) >= len(link.online):
                statements.append("The log's CPU n is taken to be this machine's nth online CPU.")
            _follow(files, survey := Survey(setting))
            pattern = survey.pattern()
            remedy = "give --scale-to a smaller machine, or record less"
            check_events(pattern.events, remedy)
            check_calls(pattern.calls, remedy)
            statements.append(pattern.statement)
            gaps += [_NOT_REPEATED.format(number) for number in pattern.left_alone[:4]]
            link = RepeatingLink(setting, pattern)
        program = _follow(files, link)
        if not program.has_times:
            statements.append(_NO_TIMES)
    if still_open := len(stage.client.open):
        statements.append(f"Events still open when the log ends ({still_open:,}) are not closed.")
    ledger = stage.machine.stats_ledger()
    is_patched = any(entry["cause"] == "code_patching" for entry in ledger["entries"])
    if is_patched and link.unhooked_ns is not None and ledger["now"] < link.unhooked_ns + SECOND:
        statements.append(
            "Linux patches its code once more, a second after the last task event closes. "
            "That is after the log ends, and is not counted."
        )
    if doubts := link.caveats.guesses:
        doubts.append(
            "For the log's own events, give --machine a capture of the host that made it."
        )
    if not program.has_times:
        doubts.append(f"{_NO_TIMES} Record it with strace -ttt.")
    if skipped := sum(note.count for note in link.caveats.skipped.values()):
        doubts.append(f"Some of the log is skipped ({skipped:,}), and its cost left out.")
    return Notes(
        skipped=list(link.caveats.skipped.values()),
        assumed=list(link.caveats.assumed.values()),
        statements=statements,
        doubts=doubts,
        lower_bound=[*program.gaps, *gaps],
        calls=link.calls,
    )


def _follow(files: Sequence[LogFile], link: LenientLink) -> LoggedProgram:
    program = LoggedProgram(link)
    try:
        program.follow_files(files)
        link.finish()
    except (BadInput, PerfdError) as error:
        source = link.caveats.source or files[0].name
        if str(error).startswith(f"{source}: "):
            raise
        raise BadInput.at(source, link.caveats.line or None, str(error)) from None
    if not program.is_understood:
        source = files[0].name + (f" and {len(files) - 1:,} more" if len(files) > 1 else "")
        skipped = next(iter(link.caveats.skipped.values()), None)
        clue = "" if skipped is None else f" Line {skipped.first_line}: {skipped.reason}"
        raise BadInput(
            f"{source}: it has no perf call or MSR read that can be replayed;"
            f" record one with `{STRACE_COMMAND}`.{clue}"
        )
    return program
