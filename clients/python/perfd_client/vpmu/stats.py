"""What a vPMU counts for itself. Lock rounds, cross-calls and wakeups are in the ledger."""

from dataclasses import dataclass, field


@dataclass(kw_only=True)
class VpmuStats:
    #: Host events opened, re-enabled rather than opened, and closed.
    creations: int = 0
    reuses: int = 0
    releases: int = 0
    #: Times that a host event found no counter, so that the guest's froze.
    losses: int = 0
    #: Interrupts that reached the guest.
    pmis: int = 0
    #: Its calls into perf: to create, pause, set a period, enable, read and release.
    perf_calls: int = field(default=0, compare=False)
    #: Time in `run`; that summed over the enabled counters; and the part of it that they lost.
    ran_ns: int = 0
    counting_ns: int = 0
    lost_ns: int = 0
