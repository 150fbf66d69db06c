"""Running a BPF program on a chosen CPU."""

from perfd.api.events import Called, Caller
from perfd.api.explanation import Explain
from perfd.api.request import Request
from perfd.api.table import method
from perfd.api.tasks import CpuArguments
from perfd.model.core.calls import smp_call
from perfd.model.core.operation import Steps


class RunBpfArguments(CpuArguments):
    caller: Caller = None
    explain: Explain = False


@method("cpu.run_bpf", EINVAL="the CPU is offline")
def run_bpf(request: Request, args: RunBpfArguments) -> Steps[Called]:
    """Trigger a BPF program on a CPU, as `perf stat --bpf-counters` does: one cross-call.

    The program's own reads are `event.read_local`, with that CPU as their caller. Until the
    clock moves, they share the exit that it forced on a guest.
    """
    request.call_from(args.caller)
    cpu = request.machine.online_cpu(args.cpu)
    yield from smp_call(request, cpu, lambda cpu: None)
    request.machine.last_bpf_run[cpu.number] = cpu.system.clock.now
    return Called(request.xcalls)
