"""vCPUs on one clock: they take turns on their CPUs, and an agent reads its events meanwhile."""

from collections import defaultdict, deque
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field

from perfd.api.client import LocalClient
from perfd.formats.guest.model import Guest
from perfd.workloads.guest.vcpu import ReplayedVpmu
from perfd_client import Client
from perfd_client.vpmu.vcpu import check_pace

OVERFLOWS_IN_A_STEP_MAX = 1_000_000


@dataclass
class _Turn:
    """A vCPU with something left to do."""

    vpmu: ReplayedVpmu
    #: It does the vCPU's steps, and stops at each `run` to give its length.
    program: Iterator[int]
    asked_ns: int = 0
    left_ns: int = 0
    overflows: int = 0


@dataclass
class Sharing:
    """Round robin on each CPU."""

    client: Client | LocalClient
    guest: Guest
    read_agent: Callable[[], object]
    elapsed_ns: int = 0
    #: By CPU: who has it, and until when.
    _slices: dict[int, tuple[ReplayedVpmu, int]] = field(default_factory=dict)

    def run(self, programs: Mapping[ReplayedVpmu, Iterator[int]]) -> None:
        """Until every program has ended."""
        queues: defaultdict[int, deque[_Turn]] = defaultdict(deque)
        for vpmu, program in programs.items():
            queues[vpmu.cpu].append(_Turn(vpmu, program))
        for cpu, queue in queues.items():
            holder = self._slices.get(cpu, (None,))[0]
            queue.rotate(-next((n for n, each in enumerate(queue) if each.vpmu is holder), 0))
        while running := self._schedule(queues):
            contested = [cpu for cpu, queue in queues.items() if len(queue) > 1]
            self._span(running, contested, len(programs))

    def _schedule(self, queues: defaultdict[int, deque[_Turn]]) -> list[_Turn]:
        """Take the vCPU that has each CPU as far as its next `run`."""
        unsettled = deque(queues)
        while unsettled:
            if not (queue := queues[cpu := unsettled[0]]):
                unsettled.popleft()
                continue
            turn, (holder, until_ns) = queue[0], self._slices.get(cpu, (None, 0))
            if turn.vpmu.cpu != cpu:
                # It has migrated, and waits for its turn there.
                queues[turn.vpmu.cpu].append(queue.popleft())
                unsettled.append(turn.vpmu.cpu)
            elif holder is not turn.vpmu:
                if holder is not None and holder.cpu == cpu and holder.is_running:
                    holder.sleep()
                self._slices[cpu] = turn.vpmu, self.elapsed_ns + self.guest.time_slice_ns
            elif len(queue) > 1 and until_ns <= self.elapsed_ns:
                queue.rotate(-1)
            elif turn.left_ns:
                unsettled.popleft()
            elif (ns := next(turn.program, None)) is None:
                queue.popleft()
            else:
                turn.asked_ns, turn.left_ns, turn.overflows = ns, ns, 0
        return [queue[0] for queue in queues.values() if queue]

    def _span(self, running: list[_Turn], contested: list[int], vcpus: int) -> None:
        """Let time pass until something is due. All `vcpus` are taken to overflow at one pace."""
        agent, workload = self.guest.agent, self.guest.workload
        limits = [each.left_ns for each in running]
        limits += [self._slices[cpu][1] - self.elapsed_ns for cpu in contested]
        if agent:
            limits.append(agent.interval_ns - self.elapsed_ns % agent.interval_ns)
        runners = [each.vpmu.begin_span(workload) for each in running]
        ran = self.client.call("vcpu.run", vcpus=runners, ns=min(limits))
        ns = ran["ns"]
        self.elapsed_ns += ns
        for turn, outcome in zip(running, ran["vcpus"], strict=True):
            pmis = turn.vpmu.pmis
            turn.vpmu.end_span(ns, outcome)
            turn.left_ns -= ns
            if outcome["overflows"] or turn.vpmu.pmis > pmis:
                turn.overflows += 1
                done_ns = turn.asked_ns - turn.left_ns
                check_pace(turn.overflows, done_ns, turn.asked_ns * vcpus, OVERFLOWS_IN_A_STEP_MAX)
        if agent and ns and self.elapsed_ns % agent.interval_ns == 0:
            self.read_agent()
