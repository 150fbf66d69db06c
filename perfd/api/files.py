"""The drivers' files that call a CPU, and perf's own settings."""

from typing import Annotated

from msgspec import Meta, Struct

from perfd.api.events import Caller, XCalls
from perfd.api.request import Request
from perfd.api.table import method
from perfd.api.tasks import CpuArguments
from perfd.model.core.operation import Steps
from perfd.model.machine import files
from perfd.model.machine.description import Name, Strict, doc

_File = Annotated[Name, doc("Its name in the manual's page of machine files.")]
_Text = Annotated[str, Meta(max_length=4096), doc("What to write.")]


class ReadFileArguments(CpuArguments):
    file: _File
    caller: Caller = None


class WriteFileArguments(CpuArguments):
    file: _File
    text: _Text
    caller: Caller = None


class SetArguments(Strict):
    file: _File
    text: _Text
    pmu: Annotated[Name | None, doc("Whose `perf_event_mux_interval_ms` it is.")] = None
    caller: Caller = None


class FileText(Struct):
    text: Annotated[str, doc("What the file now holds.")]
    xcalls: XCalls


@method("cpu.read_file", ENOENT="no such file", EINVAL="the CPU is offline")
def read_file(request: Request, args: ReadFileArguments) -> Steps[FileText]:
    """Read a driver's file about a CPU, or about its core, cache or package."""
    request.call_from(args.caller)
    cpu = request.machine.online_cpu(args.cpu)
    text = yield from files.read(request, request.machine, args.file, cpu)
    return FileText(text, request.xcalls)


@method("cpu.write_file", ENOENT="no such file", EINVAL="the CPU is offline; a bad value")
def write_file(request: Request, args: WriteFileArguments) -> Steps[FileText]:
    """Write a driver's file about a CPU."""
    request.call_from(args.caller)
    cpu = request.machine.online_cpu(args.cpu)
    text = yield from files.write(request, request.machine, args.file, cpu, args.text)
    return FileText(text, request.xcalls)


@method(
    "machine.set",
    ENOENT="no such setting or PMU",
    EINVAL="a bad value",
    EBUSY="the watchdog cannot start beside a mediated vPMU",
)
def set_(request: Request, args: SetArguments) -> Steps[FileText]:
    """Write one of perf's settings, such as `nmi_watchdog`, as root would."""
    request.call_from(args.caller)
    text = yield from files.set_(request, request.machine, args.file, args.text, args.pmu)
    return FileText(text, request.xcalls)
