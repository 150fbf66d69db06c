"""strace's lines, as whole calls: prefixes taken off, and interrupted lines put together."""

import re
import signal
from collections.abc import Callable, Collection, Iterable, Iterator
from functools import partial
from typing import NamedTuple

from perfd.programs.noting import Notes
from perfd.programs.strace.arguments import descriptor
from perfd.programs.strace.mending import LINE, Mender
from perfd.programs.strace.skimming import FREQUENT, PATHS_THAT_MATTER, Skimmer
from perfd.programs.strace.times import LogClock, is_gap

#: Records that are not finished system calls. No call can have these names.
EXITED, CHILD_ENDED, ATTACHED, CLONING = "+exited", "+child ended", "+attached", "+cloning"
CLONES = ("clone", "clone2", "clone3", "fork", "vfork")
UNFINISHED_MAX = 16_384
_SHOWN_TO_MATTER = re.compile(rf"\d++<(?:{PATHS_THAT_MATTER})")
_BRACKET_WITHIN = 24

_RESULT = re.compile(r"(.*)\)\s*= ?(\?|0x[0-9a-f]{1,16}|-?\d{1,20})(?: ?(E[A-Z0-9_]{1,24})\b)?")
_UNFINISHED = re.compile(r"<(?:unfinished|pid changed to (\d{1,7})) ?\.\.\.>\s*$")
_ATTACHED = re.compile(r"(?:(?:(?:/[\w.-]+){1,9}/)?strace: )?Process (\d{1,7}) attached.*\s*$")
_ENDED = re.compile(r"exited with ?(\d{0,3})|killed by ?(\w{0,16})")
_SUPERSEDED = re.compile(r"superseded by execve in pid (\d{1,7})")
_CHILD_ENDED = re.compile(
    r"SIGCHLD .*?si_code=(?:CLD_(?:EXITED|KILLED|DUMPED)|0x[123])\b.*?si_pid=(\d{1,7})"
)
_OUT_OF_ORDER = (
    "Time runs backwards in the log, so calls may be lost, and this is a lower bound."
    " If it is strace -ff's files joined, give each as an argument of its own."
)
_AFTER_THE_END = (
    "The log goes on after its only thread has exited, so this is a lower bound."
    " If it is strace -ff's files joined, record with -ttt, and give each as an argument."
)
AGAIN = "Record it again, with strace -o."
_OPEN_LOST = (
    "A call of perf_event_open is not whole in the log, so all that was done with its event is"
    f" lost, and this is a lower bound. {AGAIN}"
)


class Record(NamedTuple):
    #: None where strace gives none, because it has only one thread to trace.
    pid: int | None
    #: Since the first line that has a time.
    time_ns: int | None
    name: str
    arguments: str = ""
    #: For `CHILD_ENDED` and `ATTACHED`, the pid concerned. For `EXITED`, the exit code, or minus
    #: the signal that killed it.
    result: int = 0
    #: Set if the call failed, or never returned.
    error: str | None = None


class StraceReader:
    """`names` are the calls wanted. Of those, the frequent are parsed only if `matters`."""

    def __init__(
        self, names: Collection[str], matters: Callable[[int | None, int], bool], notes: Notes
    ) -> None:
        self._names = names
        self._matters = matters
        self._notes = notes
        self._mender = Mender(names)
        self.clock = LogClock()
        self._unfinished: dict[int | None, tuple[str, str]] = {}
        #: Whether lines start with a bare pid, as those of `-f -o` do. The first call shows it.
        self._has_bare_pids: bool | None = None
        self._has_ended = False

    @property
    def has_calls(self) -> bool:
        return self._has_bare_pids is not None

    def records(self, blocks: Iterable[str]) -> Iterator[Record]:
        """Each block is one or more whole lines."""
        notes, mender = self._notes, self._mender
        held_at, stray = 0, ""

        def is_dull(prefix: str, pid_text: str | None, fds: Iterable[int]) -> bool:
            # The first time is needed, and so is any line that may end or go on with another.
            if not self.clock.origin_ns or stray or mender.held:
                return False
            return not any(map(partial(self._matters, self._pid(pid_text, prefix)), fds))

        for number, piece in Skimmer(self._names, is_dull).lines(blocks):
            notes.line = number
            line, match = piece, LINE.match(piece)
            # With no time before it, what looks like another call may be the program's text.
            in_doubt = not match or (not match[2] and match[4] and match[4] not in self._names)
            if (in_doubt or stray) and (call := mender.find(stray, piece, bool(in_doubt))):
                line, match = call, LINE.match(call)
            stray = ""
            if mender.held:
                notes.line = held_at
                if match is not None:
                    yield from self._parse(mender.release())
                    notes.line = number
                else:
                    line = mender.join(piece)
            # On standard error, strace announces a new thread in the middle of another's line.
            if " attached" in line and (found := _ATTACHED.search(line)):
                line, piece = line[: found.start()], ""
                yield Record(None, None, ATTACHED, result=int(found[1]))
            if match is not None:
                if not self._is_wanted(match, line):
                    continue
            elif notes.line == number:
                self._note_other_text(stray := line.rstrip("\n"))
                continue
            if mender.hold(line, piece):
                held_at = notes.line
            else:
                yield from self._parse(line, match)
        if mender.held:
            notes.line = held_at
            yield from self._parse(mender.release())
        for name, _ in self._unfinished.values():
            if name in ("perf_event_open", "ioctl"):
                notes.add("skipped", f"A call of {name} that never finished.")

    def _note_other_text(self, line: str) -> None:
        if "PERF_EVENT_IOC_" in line or "{type=" in line:
            self._notes.add(
                "log_gap", f"Part of a perf call, whose start is not in the log. {AGAIN}"
            )
        elif line.strip():
            self._notes.add("assumed", "A line that is no system call is the program's own output.")

    def _is_wanted(self, match: re.Match[str], line: str) -> bool:
        pid, whole, fraction, name, fd, resumed, marker = match.groups()
        if whole is not None and is_gap(whole):
            self.clock.add_gap(whole, fraction)
        if marker is None and (name or resumed) not in self._names:
            return False
        if fd is None or name not in FREQUENT or " = " not in line or "...>" in line[-16:]:
            return True
        if self._matters(self._pid(pid, line), int(fd)):
            return True
        return _SHOWN_TO_MATTER.match(line, match.end()) is not None

    def _pid(self, text: str | None, line: str) -> int | None:
        """On standard error a pid is in brackets, so a bare number is the program's output."""
        if self._has_bare_pids and text is not None:
            return int(text)
        is_bare = text is not None and "[pid " not in line[:_BRACKET_WITHIN]
        if self._has_bare_pids is None:
            self._has_bare_pids = is_bare
        return None if text is None or (is_bare and not self._has_bare_pids) else int(text)

    def _parse(self, line: str, match: re.Match[str] | None = None) -> Iterator[Record]:
        if (match := match or LINE.match(line)) is None:
            return
        pid_text, whole, fraction, name, _, resumed, marker = match.groups()
        pid, is_stamped = self._pid(pid_text, line), whole is not None and not is_gap(whole)
        before_ns = self.clock.elapsed_ns
        if is_stamped and not self.clock.set(whole, fraction):
            self._notes.add("log_gap", _OUT_OF_ORDER)
        elif self._has_ended and not (is_stamped and self.clock.elapsed_ns > before_ns):
            self._notes.add("log_gap", _AFTER_THE_END)
        time_ns = None if whole is None else self.clock.elapsed_ns
        rest = line[match.end() :]
        if marker is not None:
            record = self._notice(pid, time_ns, rest)
        elif resumed is not None:
            record = self._resume(pid, time_ns, resumed, rest)
        else:
            record = self._call(pid, time_ns, name, rest)
        self._has_ended = record is not None and record.name == EXITED and record.pid is None
        if record is not None:
            yield record

    def _notice(self, pid: int | None, time_ns: int | None, text: str) -> Record | None:
        if found := _ENDED.match(text):
            self._unfinished.pop(pid, None)
            if found[2] is None:
                return Record(pid, time_ns, EXITED, result=int(found[1] or 0))
            number = signal.Signals.__members__.get(found[2], signal.SIGABRT)
            return Record(pid, time_ns, EXITED, result=-number)
        if found := _SUPERSEDED.match(text):
            return Record(int(found[1]), time_ns, EXITED)
        if found := _CHILD_ENDED.match(text):
            return Record(pid, time_ns, CHILD_ENDED, result=int(found[1]))
        return None

    def _call(self, pid: int | None, time_ns: int | None, name: str, text: str) -> Record | None:
        if "...>" not in text[-16:] or (found := _UNFINISHED.search(text)) is None:
            return self._finished(pid, time_ns, name, text)
        text = text[: found.start()]
        self._unfinished[int(found[1]) if found[1] else pid] = name, text
        if len(self._unfinished) > UNFINISHED_MAX:
            del self._unfinished[next(iter(self._unfinished))]
        # Both take effect before they return: the number can be reused, and the child can run.
        if name == "close":
            return Record(pid, time_ns, name, text)
        return Record(pid, time_ns, CLONING, f"{name} {text}") if name in CLONES else None

    def _resume(self, pid: int | None, time_ns: int | None, name: str, text: str) -> Record | None:
        # A thread's lines gain and lose their pid as other threads come and go.
        unfinished = self._unfinished
        for key in (pid, None) if pid is not None else (None, *unfinished):
            if key in unfinished and unfinished[key][0] == name:
                start = unfinished.pop(key)[1]
                return None if name == "close" else self._finished(pid, time_ns, name, start + text)
        self._lose(name, f"A resumed call of {name} whose start is not in the log.")
        return None

    def _lose(self, name: str, reason: str) -> None:
        self._notes.add("log_gap", _OPEN_LOST if name == "perf_event_open" else f"{reason} {AGAIN}")

    def _finished(
        self, pid: int | None, time_ns: int | None, name: str, text: str
    ) -> Record | None:
        if (found := _RESULT.match(text)) is None:
            fd, is_event = descriptor(text)
            if name in FREQUENT and fd >= 0 and not (is_event or self._matters(pid, fd)):
                self._notes.add("skipped", "A call on another file, whose line is cut short.")
            else:
                self._lose(name, "A call whose line is cut short.")
            return None
        arguments, result, error = found.groups()
        if result == "?" or result.startswith("-"):
            return Record(pid, time_ns, name, arguments, -1, error or "no result")
        return Record(pid, time_ns, name, arguments, int(result, 16 if "x" in result else 10))
