"""A typed method for each of the daemon's.

Generated from perfd/api by `make proto`. Do not edit.
"""

from typing import Literal

from perfd_client import shapes
from perfd_client.typed import Remote


class Methods:
    @Remote
    def cgroup_create(self, name: str, *, parent: str | None = None) -> shapes.Done:
        """Make a cgroup, which lasts as long as the machine."""

    @Remote
    def clock_advance(self, ns: int) -> shapes.Time:
        """Let time pass. Over-committed PMUs rotate at each of the kernel's ticks."""

    @Remote
    def connection_login(self, token: str) -> shapes.Done:
        """Show the token. Over TCP, a daemon that has one answers nothing else first."""

    @Remote
    def cpu_hold(self, cpu: int) -> shapes.Done:
        """Keep a CPU's interrupts off, so that calls queue for it. The hold ends with
        `cpu.release`, or when this connection ends or turns to another machine."""

    @Remote
    def cpu_msrs(self, cpu: int) -> shapes.Msrs:
        """Look at a CPU's x86 counter and PT registers, as they stand in its present mode."""

    @Remote
    def cpu_offline(self, cpu: int) -> shapes.Called:
        """Unplug a CPU. Its events are detached, or migrate if it is the reader for their scope."""

    @Remote
    def cpu_online(self, cpu: int) -> shapes.Done:
        """Plug a CPU back in. No event comes back with it."""

    @Remote
    def cpu_read_file(self, cpu: int, file: str, *, caller: int | None = None) -> shapes.FileText:
        """Read a driver's file about a CPU, or about its core, cache or package."""

    @Remote
    def cpu_read_msr(
        self, cpu: int, msr: int, *, explain: bool | None = None, caller: int | None = None
    ) -> shapes.MsrReading:
        """Read a register through `/dev/cpu/N/msr`, which is a cross-call from any other CPU."""

    @Remote
    def cpu_release(self, cpu: int) -> shapes.Done:
        """Let a CPU take its calls again. It need not be held."""

    @Remote
    def cpu_run_bpf(
        self, cpu: int, *, explain: bool | None = None, caller: int | None = None
    ) -> shapes.Called:
        """Trigger a BPF program on a CPU, as `perf stat --bpf-counters` does: one cross-call.
        The program's own reads are `event.read_local`, with that CPU as their caller. Until
        the clock moves, they share the exit that it forced on a guest."""

    @Remote
    def cpu_write_file(
        self, cpu: int, file: str, text: str, *, caller: int | None = None
    ) -> shapes.FileText:
        """Write a driver's file about a CPU."""

    @Remote
    def cpu_write_msr(
        self, cpu: int, msr: int, value: int, *, caller: int | None = None
    ) -> shapes.Called:
        """Write a register through `/dev/cpu/N/msr`. One that `cpu.msrs` shows keeps perf's
        value."""

    @Remote
    def daemon_info(self, *, memory: bool | None = None) -> shapes.DaemonInfo:
        """Count what the daemon holds."""

    @Remote
    def event_close(
        self,
        name: str,
        *,
        explain: bool | None = None,
        irqs_off: bool | None = None,
        caller: int | None = None,
    ) -> shapes.Called:
        """Close an event: the last `close(2)`. A leader's siblings go on, each by itself."""

    @Remote
    def event_disable(
        self,
        name: str,
        *,
        explain: bool | None = None,
        irqs_off: bool | None = None,
        group: bool | None = None,
        also: list[str] | None = None,
        caller: int | None = None,
    ) -> shapes.Called:
        """Disable an event and its inherited copies: `PERF_EVENT_IOC_DISABLE`."""

    @Remote
    def event_disable_local(
        self,
        name: str,
        *,
        explain: bool | None = None,
        irqs_off: bool | None = None,
        caller: int | None = None,
    ) -> shapes.Called:
        """Disable an event from its own CPU, with no lock and no cross-call."""

    @Remote
    def event_enable(
        self,
        name: str,
        *,
        explain: bool | None = None,
        irqs_off: bool | None = None,
        group: bool | None = None,
        also: list[str] | None = None,
        caller: int | None = None,
    ) -> shapes.Called:
        """Enable an event and its inherited copies, clearing any error: `PERF_EVENT_IOC_ENABLE`."""

    @Remote
    def event_enable_local(
        self,
        name: str,
        *,
        explain: bool | None = None,
        irqs_off: bool | None = None,
        caller: int | None = None,
    ) -> shapes.Called:
        """Enable an event from its own CPU, with no lock and no cross-call:
        `event_function_local`."""

    @Remote
    def event_info(
        self,
        name: str,
        *,
        explain: bool | None = None,
        irqs_off: bool | None = None,
        count: bool | None = None,
        times: bool | None = None,
        rate: bool | None = None,
        caller: int | None = None,
    ) -> shapes.EventInfo:
        """Look at an event's state, without disturbing anything."""

    @Remote
    def event_list(
        self, *, start: int | None = None, limit: int | None = None, irqs_off: bool | None = None
    ) -> shapes.EventList:
        """List the open events, a page at a time, without disturbing anything."""

    @Remote
    def event_mmap(
        self,
        name: str,
        size: int,
        sample_bytes: int,
        *,
        explain: bool | None = None,
        irqs_off: bool | None = None,
        user_bytes: int | None = None,
        wakeup_bytes: int | None = None,
        wakeup_samples: int | None = None,
        pebs_bytes: int | None = None,
        trace_wakeup_bytes: int | None = None,
        caller: int | None = None,
    ) -> shapes.Called:
        """Give a sampling event a ring buffer. It holds nothing, but its wakeups are counted."""

    @Remote
    def event_open(
        self,
        name: str,
        event: str | None = None,
        *,
        cpu: int | None = None,
        task: str | None = None,
        cgroup: str | None = None,
        group: str | None = None,
        disabled: bool | None = None,
        pinned: bool | None = None,
        exclusive: bool | None = None,
        inherit: bool | None = None,
        period: int | None = None,
        exclude_user: bool | None = None,
        exclude_kernel: bool | None = None,
        exclude_host: bool | None = None,
        exclude_guest: bool | None = None,
        keep: bool | None = None,
        type: int | None = None,
        config: int | None = None,
        config1: int | None = None,
        config2: int | None = None,
        freq: int | None = None,
        enable_on_exec: bool | None = None,
        context_switch: bool | None = None,
        branch_stack: bool | None = None,
        precise_ip: int | None = None,
        exclude_hv: bool | None = None,
        exclude_idle: bool | None = None,
        explain: bool | None = None,
        irqs_off: bool | None = None,
        caller: int | None = None,
    ) -> shapes.Opened:
        """Open an event on a CPU, a task, or a cgroup on a CPU: `perf_event_open(2)`. A group in
        braces opens whole or not at all; its other members are `NAME/1`, `NAME/2` and so on.
        So does a name that stands for several PMUs, as a group on each. `cpu` or `group`
        narrows those."""

    @Remote
    def event_pause(
        self,
        name: str,
        *,
        explain: bool | None = None,
        irqs_off: bool | None = None,
        reset: bool | None = None,
        caller: int | None = None,
    ) -> shapes.Paused:
        """Disable, read and optionally reset under one hold of the mutex: `perf_event_pause`."""

    @Remote
    def event_period(
        self,
        name: str,
        period: int,
        *,
        explain: bool | None = None,
        irqs_off: bool | None = None,
        caller: int | None = None,
    ) -> shapes.Called:
        """Change the sample period: `perf_event_period`."""

    @Remote
    def event_read(
        self,
        name: str,
        *,
        explain: bool | None = None,
        irqs_off: bool | None = None,
        caller: int | None = None,
    ) -> shapes.Reading:
        """Read an event, summed over its inherited copies: `read(2)`."""

    @Remote
    def event_read_group(
        self,
        name: str,
        *,
        explain: bool | None = None,
        irqs_off: bool | None = None,
        caller: int | None = None,
    ) -> shapes.GroupReading:
        """Read the event's whole group at once: `read(2)` with `PERF_FORMAT_GROUP`."""

    @Remote
    def event_read_local(
        self,
        name: str,
        *,
        explain: bool | None = None,
        irqs_off: bool | None = None,
        caller: int | None = None,
    ) -> shapes.Reading:
        """Read with no lock and no cross-call, as BPF does: `perf_event_read_local`."""

    @Remote
    def event_reset(
        self,
        name: str,
        *,
        explain: bool | None = None,
        irqs_off: bool | None = None,
        group: bool | None = None,
        also: list[str] | None = None,
        caller: int | None = None,
    ) -> shapes.Called:
        """Zero the count, but not the times: `PERF_EVENT_IOC_RESET`."""

    @Remote
    def machine_check(self) -> shapes.Checked:
        """Check the invariants: times, states, counters' bookings, and that no cross-call is
        lost."""

    @Remote
    def machine_create(
        self,
        *,
        version: Literal[1] | None = None,
        preset: str | None = None,
        packages: int | None = None,
        cores: int | None = None,
        threads: int | None = None,
        cpus: list[shapes.CpuDescription] | None = None,
        pmus: list[shapes.PmuDescription] | None = None,
        drivers: list[
            Literal["cpu", "cstate", "intel_pt", "msr", "power", "software", "uncore", "vpa_pmu"]
        ]
        | None = None,
        platform: Literal["amd", "intel", "power-kvm-guest", "powernv", "powervm"] | None = None,
        core_pmu: shapes.CorePmuDescription | None = None,
        virtualization: bool | None = None,
        running: list[shapes.Running] | None = None,
        idle: Literal["halting", "polling"] | None = None,
        costs: str | shapes.Profile | None = None,
        read_anywhere: list[str] | None = None,
        clock: Literal["manual", "real"] | None = None,
        processor: str | None = None,
        kernel: shapes.Kernel | None = None,
        dies: int | None = None,
        cores_per_cluster: int | None = None,
        efficient_cores: int | None = None,
        captured: list[shapes.CapturedPmu] | None = None,
        changes: dict[str, Literal["absent", "as_posted", "corrected"]] | None = None,
        plugins: list[str] | None = None,
        msr_list: Literal["ahead", "at_entry"] | None = None,
        name: str | None = None,
    ) -> shapes.Created:
        """Build a machine and point this connection at it. A private one ends with the
        connection, or when the connection turns to another; a named one lasts until
        `machine.destroy`."""

    @Remote
    def machine_destroy(self, name: str) -> shapes.Done:
        """End a named machine and all that is in it. Calls on it get `ENODEV` from then on."""

    @Remote
    def machine_info(self) -> shapes.MachineInfo:
        """Describe the machine that this connection points at."""

    @Remote
    def machine_list(self) -> shapes.MachineNames:
        """List the named machines."""

    @Remote
    def machine_parallel(
        self, lanes: list[list[shapes.Call]], *, order: str | None = None
    ) -> shapes.Interleaved:
        """Run lanes of calls as if from several connections, in an order that always repeats. By
        default lanes take turns until all are waiting, and then the oldest mailbox is served."""

    @Remote
    def machine_set(
        self, file: str, text: str, *, pmu: str | None = None, caller: int | None = None
    ) -> shapes.FileText:
        """Write one of perf's settings, such as `nmi_watchdog`, as root would."""

    @Remote
    def machine_subscribe(
        self, *, topics: list[Literal["disturbance", "overflow", "timeline"]] | None = None
    ) -> shapes.Done:
        """Get notifications from this machine, until the connection turns to another."""

    @Remote
    def machine_sysfs(self) -> shapes.Sysfs:
        """What Linux would show of this machine in /sys and /proc, besides the CPUs of
        `machine.info`. `perfd exec` makes a program's files from it."""

    @Remote
    def machine_use(self, name: str) -> shapes.Done:
        """Point this connection at a named machine."""

    @Remote
    def stats_get(self) -> shapes.Stats:
        """The cross-calls that each CPU took and was spared."""

    @Remote
    def stats_ledger(self) -> shapes.LedgerView:
        """Every kind of disturbance, for each CPU and each cause."""

    @Remote
    def stats_reset(self) -> shapes.Done:
        """Empty the ledger, so that what follows is counted apart from its set-up."""

    @Remote
    def task_create(
        self,
        name: str,
        *,
        parent: str | None = None,
        cgroup: str | None = None,
        keep: bool | None = None,
    ) -> shapes.Done:
        """Make a task, asleep. It counts as being on its parent's CPU, or on CPU 0."""

    @Remote
    def task_exec(self, name: str) -> shapes.Done:
        """Have a running task start a new program, which enables its `enable_on_exec` events."""

    @Remote
    def task_exit(self, name: str) -> shapes.Done:
        """End a task. Its events stay open and readable, and its name can be used again."""

    @Remote
    def task_move(
        self,
        name: str,
        *,
        cgroup: str | None = None,
        explain: bool | None = None,
        caller: int | None = None,
    ) -> shapes.Called:
        """Move a task to a cgroup. That calls its last CPU, even if it sleeps."""

    @Remote
    def task_run(self, name: str, cpu: int) -> shapes.Done:
        """Run a task on a CPU. It leaves its old one, and whatever ran on the new one goes to
        sleep."""

    @Remote
    def task_sleep(self, name: str) -> shapes.Done:
        """Put a task to sleep. Its CPU goes idle, unless the task was only visiting."""

    @Remote
    def task_visit(self, name: str, cpu: int, *, by_timer: bool | None = None) -> shapes.Done:
        """Run a task on a CPU for a moment, as a reader thread does. The ledger counts a
        migration if it was running elsewhere, or else a thread wakeup. Whatever it preempts
        goes on, in its guest if it was, as soon as the visitor leaves or sleeps."""

    @Remote
    def task_workload(
        self,
        name: str,
        *,
        host_user: dict[str, float] | None = None,
        host_kernel: dict[str, float] | None = None,
        guest_user: dict[str, float] | None = None,
        guest_kernel: dict[str, float] | None = None,
    ) -> shapes.Done:
        """Say how fast events occur while a task runs. This replaces its whole workload."""

    @Remote
    def tracepoint_disable(self, name: Literal["kvmppc_vcpu_stats"]) -> shapes.Done:
        """Turn the tracepoint off."""

    @Remote
    def tracepoint_enable(self, name: Literal["kvmppc_vcpu_stats"]) -> shapes.Done:
        """Turn the tracepoint on. It takes a share of every CPU's VPA enable flag."""

    @Remote
    def tracepoint_read(self, name: Literal["kvmppc_vcpu_stats"]) -> shapes.Traced:
        """Sum what the tracepoint has reported. It fires when a vCPU leaves its guest."""

    @Remote
    def vcpu_enter(
        self, name: str, *, capacity: int | None = None, counted: bool | None = None
    ) -> shapes.Entered:
        """Take a running task into guest mode. A host PT event on its CPU is stopped, locally."""

    @Remote
    def vcpu_exit(
        self, name: str, *, msr_trap: bool | None = None, fast: bool | None = None
    ) -> shapes.Done:
        """Bring a task back to the host, and restart the PT event. Leaving its CPU does so too."""

    @Remote
    def vcpu_mediate(self, name: str) -> shapes.Done:
        """Give a task's guest a mediated vPMU, until the task exits. Each entry then takes the
        host's events off the core PMU, and each exit puts them back. Meanwhile no event of
        that PMU can be opened without `exclude_guest`, on any CPU."""

    @Remote
    def vcpu_run(self, vcpus: list[shapes.Runner], ns: int) -> shapes.Ran:
        """Let time pass while guests run, stopping at the first overflow of one of their
        counters. A guest whose workload is empty runs a typical one meanwhile."""

    @Remote
    def vcpu_work(
        self,
        name: str,
        counts: dict[str, int],
        *,
        kernel: bool | None = None,
        counters: list[shapes.GuestCounter] | None = None,
    ) -> shapes.Worked:
        """Run an exact amount of work in the guest, in no time, stopping at the first overflow."""

    @Remote
    def vcpu_write_msr(self, name: str, msr: int, value: int) -> shapes.Done:
        """Write one of the Intel PT registers, which a guest owns while it runs."""
