"""A typed method for each of the daemon's.

Generated from perfd/api by `make proto`. Do not edit.
"""

from typing import Literal

from perfd_client.shapes import (
    Call,
    Called,
    CapturedPmu,
    Checked,
    CorePmuDescription,
    CpuDescription,
    Created,
    DaemonInfo,
    Done,
    Entered,
    EventInfo,
    EventList,
    GroupReading,
    GuestCounter,
    Interleaved,
    Kernel,
    LedgerView,
    MachineInfo,
    MachineNames,
    MsrReading,
    Msrs,
    Opened,
    Paused,
    PmuDescription,
    Profile,
    Reading,
    Running,
    Stats,
    Sysfs,
    Time,
    Traced,
    Worked,
)
from perfd_client.typed import Arguments, remote


class Methods:
    @remote("cgroup.create", Done)
    def cgroup_create(self, name: str, *, parent: str | None = None) -> Arguments:
        """Make a cgroup, which lasts as long as the machine."""
        return {"name": name, "parent": parent}

    @remote("clock.advance", Time)
    def clock_advance(self, ns: int) -> Arguments:
        """Let time pass. Over-committed PMUs rotate at each of the kernel's ticks."""
        return {"ns": ns}

    @remote("connection.login", Done)
    def connection_login(self, token: str) -> Arguments:
        """Show the token. Over TCP, a daemon that has one answers nothing else first."""
        return {"token": token}

    @remote("cpu.hold", Done)
    def cpu_hold(self, cpu: int) -> Arguments:
        """Keep a CPU's interrupts off, so that calls queue for it. The hold ends with
        `cpu.release`, or when this connection ends or turns to another machine."""
        return {"cpu": cpu}

    @remote("cpu.msrs", Msrs)
    def cpu_msrs(self, cpu: int) -> Arguments:
        """Look at a CPU's x86 counter and PT registers, as they stand in its present mode."""
        return {"cpu": cpu}

    @remote("cpu.offline", Called)
    def cpu_offline(self, cpu: int) -> Arguments:
        """Unplug a CPU. Its events are detached, or migrate if it is the reader for their scope."""
        return {"cpu": cpu}

    @remote("cpu.online", Done)
    def cpu_online(self, cpu: int) -> Arguments:
        """Plug a CPU back in. No event comes back with it."""
        return {"cpu": cpu}

    @remote("cpu.read_msr", MsrReading)
    def cpu_read_msr(
        self, cpu: int, msr: int, *, explain: bool | None = None, caller: int | None = None
    ) -> Arguments:
        """Read a register through `/dev/cpu/N/msr`, which is a cross-call from any other CPU."""
        return {"cpu": cpu, "msr": msr, "explain": explain, "caller": caller}

    @remote("cpu.release", Done)
    def cpu_release(self, cpu: int) -> Arguments:
        """Let a CPU take its calls again. It need not be held."""
        return {"cpu": cpu}

    @remote("cpu.run_bpf", Called)
    def cpu_run_bpf(
        self, cpu: int, *, explain: bool | None = None, caller: int | None = None
    ) -> Arguments:
        """Trigger a BPF program on a CPU, as `perf stat --bpf-counters` does: one cross-call.
        The program's own reads are `event.read_local`, with that CPU as their caller. Until
        the clock moves, they share the exit that it forced on a guest."""
        return {"cpu": cpu, "explain": explain, "caller": caller}

    @remote("daemon.info", DaemonInfo)
    def daemon_info(self, *, memory: bool | None = None) -> Arguments:
        """Count what the daemon holds."""
        return {"memory": memory}

    @remote("event.close", Called)
    def event_close(
        self, name: str, *, explain: bool | None = None, caller: int | None = None
    ) -> Arguments:
        """Close an event: the last `close(2)`. A leader's siblings go on, each by itself."""
        return {"name": name, "explain": explain, "caller": caller}

    @remote("event.disable", Called)
    def event_disable(
        self,
        name: str,
        *,
        explain: bool | None = None,
        group: bool | None = None,
        caller: int | None = None,
    ) -> Arguments:
        """Disable an event and its inherited copies: `PERF_EVENT_IOC_DISABLE`."""
        return {"name": name, "explain": explain, "group": group, "caller": caller}

    @remote("event.disable_local", Called)
    def event_disable_local(
        self, name: str, *, explain: bool | None = None, caller: int | None = None
    ) -> Arguments:
        """Disable an event from its own CPU, with no lock and no cross-call."""
        return {"name": name, "explain": explain, "caller": caller}

    @remote("event.enable", Called)
    def event_enable(
        self,
        name: str,
        *,
        explain: bool | None = None,
        group: bool | None = None,
        caller: int | None = None,
    ) -> Arguments:
        """Enable an event and its inherited copies, clearing any error: `PERF_EVENT_IOC_ENABLE`."""
        return {"name": name, "explain": explain, "group": group, "caller": caller}

    @remote("event.enable_local", Called)
    def event_enable_local(
        self, name: str, *, explain: bool | None = None, caller: int | None = None
    ) -> Arguments:
        """Enable an event from its own CPU, with no lock and no cross-call:
        `event_function_local`."""
        return {"name": name, "explain": explain, "caller": caller}

    @remote("event.info", EventInfo)
    def event_info(
        self,
        name: str,
        *,
        explain: bool | None = None,
        count: bool | None = None,
        times: bool | None = None,
        caller: int | None = None,
    ) -> Arguments:
        """Look at an event's state, without disturbing anything."""
        return {"name": name, "explain": explain, "count": count, "times": times, "caller": caller}

    @remote("event.list", EventList)
    def event_list(self, *, start: int | None = None, limit: int | None = None) -> Arguments:
        """List the open events, a page at a time, without disturbing anything."""
        return {"start": start, "limit": limit}

    @remote("event.open", Opened)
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
        caller: int | None = None,
    ) -> Arguments:
        """Open an event on a CPU, a task, or a cgroup on a CPU: `perf_event_open(2)`. A group in
        braces opens whole or not at all; its other members are `NAME/1`, `NAME/2` and so on.
        So does a name that stands for several PMUs, as a group on each. `cpu` or `group`
        narrows those."""
        return {
            "name": name,
            "event": event,
            "cpu": cpu,
            "task": task,
            "cgroup": cgroup,
            "group": group,
            "disabled": disabled,
            "pinned": pinned,
            "exclusive": exclusive,
            "inherit": inherit,
            "period": period,
            "exclude_user": exclude_user,
            "exclude_kernel": exclude_kernel,
            "exclude_host": exclude_host,
            "exclude_guest": exclude_guest,
            "keep": keep,
            "type": type,
            "config": config,
            "config1": config1,
            "config2": config2,
            "freq": freq,
            "enable_on_exec": enable_on_exec,
            "context_switch": context_switch,
            "branch_stack": branch_stack,
            "precise_ip": precise_ip,
            "exclude_hv": exclude_hv,
            "exclude_idle": exclude_idle,
            "explain": explain,
            "caller": caller,
        }

    @remote("event.pause", Paused)
    def event_pause(
        self,
        name: str,
        *,
        explain: bool | None = None,
        reset: bool | None = None,
        caller: int | None = None,
    ) -> Arguments:
        """Disable, read and optionally reset under one hold of the mutex: `perf_event_pause`."""
        return {"name": name, "explain": explain, "reset": reset, "caller": caller}

    @remote("event.period", Called)
    def event_period(
        self, name: str, period: int, *, explain: bool | None = None, caller: int | None = None
    ) -> Arguments:
        """Change the sample period: `perf_event_period`."""
        return {"name": name, "period": period, "explain": explain, "caller": caller}

    @remote("event.read", Reading)
    def event_read(
        self, name: str, *, explain: bool | None = None, caller: int | None = None
    ) -> Arguments:
        """Read an event, summed over its inherited copies: `read(2)`."""
        return {"name": name, "explain": explain, "caller": caller}

    @remote("event.read_group", GroupReading)
    def event_read_group(
        self, name: str, *, explain: bool | None = None, caller: int | None = None
    ) -> Arguments:
        """Read the event's whole group at once: `read(2)` with `PERF_FORMAT_GROUP`."""
        return {"name": name, "explain": explain, "caller": caller}

    @remote("event.read_local", Reading)
    def event_read_local(
        self, name: str, *, explain: bool | None = None, caller: int | None = None
    ) -> Arguments:
        """Read with no lock and no cross-call, as BPF does: `perf_event_read_local`."""
        return {"name": name, "explain": explain, "caller": caller}

    @remote("event.reset", Called)
    def event_reset(
        self,
        name: str,
        *,
        explain: bool | None = None,
        group: bool | None = None,
        caller: int | None = None,
    ) -> Arguments:
        """Zero the count, but not the times: `PERF_EVENT_IOC_RESET`."""
        return {"name": name, "explain": explain, "group": group, "caller": caller}

    @remote("machine.check", Checked)
    def machine_check(self) -> Arguments:
        """Check the invariants: times, states, counters' bookings, and that no cross-call is
        lost."""
        return {}

    @remote("machine.create", Created)
    def machine_create(
        self,
        *,
        version: Literal[1] | None = None,
        preset: str | None = None,
        packages: int | None = None,
        cores: int | None = None,
        threads: int | None = None,
        cpus: list[CpuDescription] | None = None,
        pmus: list[PmuDescription] | None = None,
        drivers: list[
            Literal["cpu", "cstate", "intel_pt", "msr", "power", "software", "uncore", "vpa_pmu"]
        ]
        | None = None,
        platform: Literal["amd", "intel", "power-kvm-guest", "powernv", "powervm"] | None = None,
        core_pmu: CorePmuDescription | None = None,
        virtualization: bool | None = None,
        running: list[Running] | None = None,
        idle: Literal["halting", "polling"] | None = None,
        costs: str | Profile | None = None,
        read_anywhere: list[str] | None = None,
        clock: Literal["manual", "real"] | None = None,
        processor: str | None = None,
        kernel: Kernel | None = None,
        dies: int | None = None,
        cores_per_cluster: int | None = None,
        efficient_cores: int | None = None,
        captured: list[CapturedPmu] | None = None,
        changes: dict[str, Literal["absent", "as_posted", "corrected"]] | None = None,
        plugins: list[str] | None = None,
        msr_list: Literal["ahead", "at_entry"] | None = None,
        name: str | None = None,
    ) -> Arguments:
        """Build a machine and point this connection at it. A private one ends with the
        connection, or when the connection turns to another; a named one lasts until
        `machine.destroy`."""
        return {
            "version": version,
            "preset": preset,
            "packages": packages,
            "cores": cores,
            "threads": threads,
            "cpus": cpus,
            "pmus": pmus,
            "drivers": drivers,
            "platform": platform,
            "core_pmu": core_pmu,
            "virtualization": virtualization,
            "running": running,
            "idle": idle,
            "costs": costs,
            "read_anywhere": read_anywhere,
            "clock": clock,
            "processor": processor,
            "kernel": kernel,
            "dies": dies,
            "cores_per_cluster": cores_per_cluster,
            "efficient_cores": efficient_cores,
            "captured": captured,
            "changes": changes,
            "plugins": plugins,
            "msr_list": msr_list,
            "name": name,
        }

    @remote("machine.destroy", Done)
    def machine_destroy(self, name: str) -> Arguments:
        """End a named machine and all that is in it. Calls on it get `ENODEV` from then on."""
        return {"name": name}

    @remote("machine.info", MachineInfo)
    def machine_info(self) -> Arguments:
        """Describe the machine that this connection points at."""
        return {}

    @remote("machine.list", MachineNames)
    def machine_list(self) -> Arguments:
        """List the named machines."""
        return {}

    @remote("machine.parallel", Interleaved)
    def machine_parallel(self, lanes: list[list[Call]], *, order: str | None = None) -> Arguments:
        """Run lanes of calls as if from several connections, in an order that always repeats. By
        default lanes take turns until all are waiting, and then the oldest mailbox is served."""
        return {"lanes": lanes, "order": order}

    @remote("machine.subscribe", Done)
    def machine_subscribe(
        self, *, topics: list[Literal["disturbance", "overflow", "timeline"]] | None = None
    ) -> Arguments:
        """Get notifications from this machine, until the connection turns to another."""
        return {"topics": topics}

    @remote("machine.sysfs", Sysfs)
    def machine_sysfs(self) -> Arguments:
        """What Linux would show of this machine in /sys and /proc, besides the CPUs of
        `machine.info`. `perfd exec` makes a program's files from it."""
        return {}

    @remote("machine.use", Done)
    def machine_use(self, name: str) -> Arguments:
        """Point this connection at a named machine."""
        return {"name": name}

    @remote("stats.get", Stats)
    def stats_get(self) -> Arguments:
        """The cross-calls that each CPU took and was spared."""
        return {}

    @remote("stats.ledger", LedgerView)
    def stats_ledger(self) -> Arguments:
        """Every kind of disturbance, for each CPU and each cause."""
        return {}

    @remote("stats.reset", Done)
    def stats_reset(self) -> Arguments:
        """Empty the ledger, so that what follows is counted apart from its set-up."""
        return {}

    @remote("task.create", Done)
    def task_create(
        self,
        name: str,
        *,
        parent: str | None = None,
        cgroup: str | None = None,
        keep: bool | None = None,
    ) -> Arguments:
        """Make a task, asleep. It counts as being on its parent's CPU, or on CPU 0."""
        return {"name": name, "parent": parent, "cgroup": cgroup, "keep": keep}

    @remote("task.exec", Done)
    def task_exec(self, name: str) -> Arguments:
        """Have a running task start a new program, which enables its `enable_on_exec` events."""
        return {"name": name}

    @remote("task.exit", Done)
    def task_exit(self, name: str) -> Arguments:
        """End a task. Its events stay open and readable, and its name can be used again."""
        return {"name": name}

    @remote("task.move", Called)
    def task_move(
        self,
        name: str,
        *,
        cgroup: str | None = None,
        explain: bool | None = None,
        caller: int | None = None,
    ) -> Arguments:
        """Move a task to a cgroup. That calls its last CPU, even if it sleeps."""
        return {"name": name, "cgroup": cgroup, "explain": explain, "caller": caller}

    @remote("task.run", Done)
    def task_run(self, name: str, cpu: int) -> Arguments:
        """Run a task on a CPU. It leaves its old one, and whatever ran on the new one goes to
        sleep."""
        return {"name": name, "cpu": cpu}

    @remote("task.sleep", Done)
    def task_sleep(self, name: str) -> Arguments:
        """Put a task to sleep. Its CPU goes idle, unless the task was only visiting."""
        return {"name": name}

    @remote("task.visit", Done)
    def task_visit(self, name: str, cpu: int, *, by_timer: bool | None = None) -> Arguments:
        """Run a task on a CPU for a moment, as a reader thread does. The ledger counts a
        migration if it was running elsewhere, or else a thread wakeup. Whatever it preempts
        goes on, in its guest if it was, as soon as the visitor leaves or sleeps."""
        return {"name": name, "cpu": cpu, "by_timer": by_timer}

    @remote("task.workload", Done)
    def task_workload(
        self,
        name: str,
        *,
        host_user: dict[str, float] | None = None,
        host_kernel: dict[str, float] | None = None,
        guest_user: dict[str, float] | None = None,
        guest_kernel: dict[str, float] | None = None,
    ) -> Arguments:
        """Say how fast events occur while a task runs. This replaces its whole workload."""
        return {
            "name": name,
            "host_user": host_user,
            "host_kernel": host_kernel,
            "guest_user": guest_user,
            "guest_kernel": guest_kernel,
        }

    @remote("tracepoint.disable", Done)
    def tracepoint_disable(self, name: Literal["kvmppc_vcpu_stats"]) -> Arguments:
        """Turn the tracepoint off."""
        return {"name": name}

    @remote("tracepoint.enable", Done)
    def tracepoint_enable(self, name: Literal["kvmppc_vcpu_stats"]) -> Arguments:
        """Turn the tracepoint on. It takes a share of every CPU's VPA enable flag."""
        return {"name": name}

    @remote("tracepoint.read", Traced)
    def tracepoint_read(self, name: Literal["kvmppc_vcpu_stats"]) -> Arguments:
        """Sum what the tracepoint has reported. It fires when a vCPU leaves its guest."""
        return {"name": name}

    @remote("vcpu.enter", Entered)
    def vcpu_enter(self, name: str, *, capacity: int | None = None) -> Arguments:
        """Take a running task into guest mode. A host PT event on its CPU is stopped, locally."""
        return {"name": name, "capacity": capacity}

    @remote("vcpu.exit", Done)
    def vcpu_exit(self, name: str, *, msr_trap: bool | None = None) -> Arguments:
        """Bring a task back to the host, and restart the PT event. Leaving its CPU does so too."""
        return {"name": name, "msr_trap": msr_trap}

    @remote("vcpu.mediate", Done)
    def vcpu_mediate(self, name: str) -> Arguments:
        """Give a task's guest a mediated vPMU, until the task exits. Each entry then takes the
        host's events off the core PMU, and each exit puts them back. Meanwhile no event of
        that PMU can be opened without `exclude_guest`, on any CPU."""
        return {"name": name}

    @remote("vcpu.work", Worked)
    def vcpu_work(
        self,
        name: str,
        counts: dict[str, int],
        *,
        kernel: bool | None = None,
        counters: list[GuestCounter] | None = None,
    ) -> Arguments:
        """Run an exact amount of work in the guest, in no time, stopping at the first overflow."""
        return {"name": name, "counts": counts, "kernel": kernel, "counters": counters}

    @remote("vcpu.write_msr", Done)
    def vcpu_write_msr(self, name: str, msr: int, value: int) -> Arguments:
        """Write one of the Intel PT registers, which a guest owns while it runs."""
        return {"name": name, "msr": msr, "value": value}
