"""A machine's history, written so that it can be played again.

It is JSON Lines: a header, and then one record for each step and for each call's end. A step is
written before it is taken, so a journal holds the step that killed its daemon.

A replay holds counts to the record. It does not hold estimated times, the words of an error, or
anything that perfd has learnt to report since.
"""

import json
import os
from collections import ChainMap
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from dataclasses import dataclass
from io import RawIOBase
from typing import Any

import msgspec

from perfd import __version__
from perfd.api import METHODS
from perfd.api.internal import INTERNAL_METHODS
from perfd.api.request import Request
from perfd.api.table import NoArguments
from perfd.errors import BadInput, Refusal, no_such
from perfd.formats.expected import differences
from perfd.formats.migrations import MODEL, machine_as_recorded, migrate_machine
from perfd.model.core.operation import Operation
from perfd.model.hardware.ledger import OnSpan
from perfd.model.machine.checking import check
from perfd.model.machine.description import Description, Strict
from perfd.model.machine.machine import Machine

Reply = dict[str, Any]

_METHODS = ChainMap(METHODS, INTERNAL_METHODS)
#: Replies that list what a machine has: the list, and the key that names an item.
_INVENTORIES = {"machine.info": ("pmus", "name"), "cpu.msrs": ("msrs", "msr")}


class Judge:
    """Holds one journal's replies, in order, against their record."""

    def __init__(self, machine: Machine, *, same_release: bool) -> None:
        self._machine, self._same_release = machine, same_release
        self._recorded_causes: set[str] = set()
        #: Causes whose counts went unchecked, because the journal has no row of their kind.
        self.new_causes: set[str] = set()

    def difference(self, method: str, replayed: Any, recorded: Any) -> str | None:
        if isinstance(replayed, dict) and isinstance(recorded, dict):
            try:
                replayed, recorded = self._aligned(method, replayed, recorded)
            except (LookupError, TypeError, AttributeError):
                return f"recorded {recorded}, which is not a reply of that method"
        return _difference(replayed, recorded)

    def _aligned(self, method: str, replayed: Reply, recorded: Reply) -> tuple[Reply, Reply]:
        if method == "stats.ledger" and "entries" in recorded:
            return self._aligned_ledgers(replayed, recorded)
        if not self._same_release:
            if method == "stats.get" and _difference(replayed, recorded):
                return self._stats_as_then(replayed), recorded
            if method in _INVENTORIES:
                return _inventory_as_then(replayed, recorded, *_INVENTORIES[method]), recorded
        return replayed, recorded

    def _aligned_ledgers(self, replayed: Reply, recorded: Reply) -> tuple[Reply, Reply]:
        """Both, with their rows by name, and with only the rows that count something known."""
        self._recorded_causes.update(row["cause"] for row in recorded["entries"])
        known = {name for row in recorded["entries"] for name in row.get("figures", ())}
        known = known or set(recorded.get("total", ()))
        then, now = (_counting(each["entries"], known) for each in (recorded, replayed))
        total = replayed["total"]
        if not self._same_release:
            new = [now.pop(name) for name in list(now) if self._is_new(now[name]["cause"])]
            # Overflows show in no other reply, so they may never drop out of the totals.
            new = [row for row in new if row["cause"] != "overflow"]
            if _difference(total, recorded.get("total", {})):
                total = _without(total, new)
            self.new_causes.update(row["cause"] for row in new)
        # A row that only one side has is all noughts on the other.
        absent = {"figures": dict.fromkeys(known, 0)}
        return (
            {**replayed, "entries": dict.fromkeys(then, absent) | now, "total": total},
            {**recorded, "entries": dict.fromkeys(now, absent) | then},
        )

    def _is_new(self, cause: str) -> bool:
        return cause not in self._recorded_causes

    def _stats_as_then(self, stats: Reply) -> Reply:
        # These totals name no causes, so a method is taken to have been counted all along.
        new = [
            row
            for row in _counting(
                look(self._machine, "stats.ledger")["entries"], stats["total"]
            ).values()
            if self._is_new(row["cause"])
            and (row["cause"] not in _METHODS or row["cause"] in self.new_causes)
        ]
        self.new_causes.update(row["cause"] for row in new)
        cpus = list(stats["cpus"])
        for row in new:
            cpus[row["cpu"]] = _without(cpus[row["cpu"]], [row])
        return {**stats, "cpus": cpus, "total": _without(stats["total"], new)}


def _counting(rows: Iterable[Reply], figures: Collection[str]) -> dict[str, Reply]:
    return {
        f"{row['cause']} on CPU {row['cpu']}": row
        for row in rows
        if "figures" not in row or any(row["figures"].get(name) for name in figures)
    }


def _without(total: dict[str, int], rows: Iterable[Reply]) -> dict[str, int]:
    for row in rows:
        total = {name: count - row["figures"][name] for name, count in total.items()}
    return total


def _inventory_as_then(replayed: Reply, recorded: Reply, field: str, key: str) -> Reply:
    """Only the items that were recorded, in that order, and of a PMU's events likewise."""
    now = {item[key]: item for item in replayed[field]}
    if not all(key in then for then in recorded.get(field, ())):
        return replayed
    items = []
    for then in recorded.get(field, ()):
        item = now.get(then[key])
        if item and "events" in then:
            item = {**item, "events": [name for name in then["events"] if name in item["events"]]}
        items.append(item)
    return {**replayed, field: items}


def _difference(replayed: Any, recorded: Any) -> str | None:
    for path, then, now in differences(recorded, replayed):
        keys = path.split(".")
        if keys[-1] == "error":
            then, now = (str(each).partition(":")[0] for each in (then, now))
        if then != now and "estimates" not in keys:
            return f"recorded {then}, replayed {now}" + f", at {path}" * bool(path)
    return None


FORMAT = "perfd-journal"
FORMAT_VERSION = 1
#: The one release whose journals do not name it.
_FIRST_RELEASE = "0.1.0"

_encode = msgspec.json.Encoder().encode
# The header's mark, before and after a write fails. Their equal length needs no room on the disk.
_SOUND, _FAILED = b'"failed":false', b'"failed":true '
_OPENING = _encode({"format": FORMAT, "failed": False})[:-1]


class JournalWriter:
    """Unbuffered, so that a kill loses at most the record being written."""

    def __init__(
        self,
        file: RawIOBase,
        name: str | None,
        description: Description,
        on_error: Callable[[OSError], None],
    ) -> None:
        self._file = file
        self._on_error = on_error
        self._started = 0
        self._numbers: dict[Operation, int] = {}
        machine = msgspec.to_builtins(description)
        machine.pop("name", None)
        self._write(
            format=FORMAT,
            failed=False,
            version=FORMAT_VERSION,
            release=__version__,
            model=MODEL,
            name=name,
            machine=machine,
        )

    def start(self, request: Request) -> None:
        self._started += 1
        self._numbers[request] = self._started
        self._write(call=self._started, method=request.cause, args=request.args, by=request.owner)

    def serve(self, cpu: int) -> None:
        self._write(serve=cpu)

    def finish(self, request: Request) -> None:
        if request.refusal is None:
            self._write(done=self._numbers.pop(request), reply=request.result)
        else:
            self._write(done=self._numbers.pop(request), error=request.refusal.errno)

    def close(self) -> None:
        self._file.close()

    def _write(self, **record: object) -> None:
        line = _encode(record) + b"\n"
        try:
            while line and not self._file.closed:
                line = line[self._file.write(line) :]
        except OSError as error:
            # A full disk ends the journal, and not the machine.
            with suppress(OSError):
                os.pwrite(self._file.fileno(), _OPENING.replace(_SOUND, _FAILED), 0)
            self.close()
            self._on_error(error)


class Header(Strict):
    format: str
    machine: Description
    version: int = FORMAT_VERSION
    #: The perfd that wrote the journal.
    release: str = _FIRST_RELEASE
    model: int = 1
    name: str | None = None
    #: Whether its daemon could not write all of it.
    failed: bool = False


class _Record(Strict):
    call: int | None = None
    method: str = ""
    args: Any = None
    by: int = 0
    serve: int | None = None
    done: int | None = None
    reply: Any = None
    error: str | None = None


@dataclass
class Replay:
    machine: Machine
    header: Header
    judge: Judge
    records: int = 0
    calls: int = 0
    #: Whether the last record was cut short, and so left out.
    cut_short: bool = False
    #: Where the replay first differed from the journal, and how.
    difference: str | None = None


def look(machine: Machine, method: str) -> Any:
    """Ask without serving a mailbox, so that calls under way stay so."""
    request = Request(machine, METHODS[method], NoArguments(), 0)
    request.dispatcher.start(request)
    request.dispatcher.finished.remove(request)
    return msgspec.to_builtins(request.result)


def replay_journal(source: str, lines: Iterable[bytes], on_span: OnSpan | None = None) -> Replay:
    """Take the same steps on a new machine, and hold each reply against the recorded one."""
    replay = None
    under_way: dict[int, Request] = {}
    for number, line in enumerate(lines, start=1):
        if not line.strip():
            continue
        try:
            data = json.loads(line)
        except (ValueError, RecursionError):
            if replay is None and _FAILED in line:
                raise BadInput.at(source, number, "its daemon could not write it") from None
            if replay is None or line.endswith(b"\n"):
                raise BadInput.at(source, number, "this is not a journal's record") from None
            replay.cut_short = True
            break
        try:
            if replay is None:
                replay = _begin(data)
                if on_span is not None:
                    replay.machine.system.timeline.watch(on_span)
            elif problem := _play(replay, check(data, _Record, "key"), under_way):
                replay.difference = f"{source}:{number}: {problem}{_older_model(replay.header)}"
                break
        except Refusal as refusal:
            raise BadInput.at(source, number, refusal.message) from None
    if replay is None:
        raise BadInput.at(source, 1, "the journal is empty; its daemon may have had no room")
    return replay


def _older_model(header: Header) -> str:
    if header.release == __version__:
        return ""
    if header.model < MODEL:
        why = "Results have been corrected since, and unless the file was edited, this is one"
    else:
        why = f"This is {__version__}, and a result may have been corrected between the two"
    return (
        f". perfd {header.release} wrote this journal. {why}. Later records were not checked. "
        "See Upgrading (docs/guides/upgrading.md)."
    )


def _begin(data: Any) -> Replay:
    if not isinstance(data, dict) or data.get("format") != FORMAT:
        raise Refusal("EINVAL", "this is not a journal, which `perfd serve --journal` writes")
    if data.get("version", FORMAT_VERSION) != FORMAT_VERSION:
        raise Refusal("EINVAL", f"this perfd reads only journals of version {FORMAT_VERSION}")
    migrate_machine(data.get("machine"))
    header = check(data, Header, "key")
    machine = machine_as_recorded(header.machine, header.model)
    return Replay(machine, header, Judge(machine, same_release=header.release == __version__))


def _play(replay: Replay, record: _Record, under_way: dict[int, Request]) -> str | None:
    machine = replay.machine
    dispatcher = machine.system.dispatcher
    replay.records += 1
    if record.call is not None:
        method = _METHODS.get(record.method)
        if method is None or method.handler is None:
            raise Refusal("EINVAL", no_such("method", record.method, METHODS))
        request = Request(machine, method, check(record.args, method.arguments), record.by)
        under_way[record.call] = request
        replay.calls += 1
        dispatcher.start(request)
    elif record.serve is not None:
        if (cpu := machine.cpu(record.serve)) not in dispatcher.mailboxes:
            return f"CPU {cpu.number} has no call to serve"
        dispatcher.serve(cpu)
    elif record.done in under_way:
        request = under_way.pop(record.done)
        if request not in dispatcher.finished:
            return f"call {record.done} ({request.cause}) has not ended"
        dispatcher.finished.remove(request)
        actual = request.refusal.errno if request.refusal else msgspec.to_builtins(request.result)
        if how := replay.judge.difference(request.cause, actual, record.error or record.reply):
            return f"call {record.done} ({request.cause}): {how}"
    else:
        raise Refusal("EINVAL", "this record is neither a step, nor the end of a call under way")
    return None
