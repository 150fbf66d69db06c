"""Each row beside its peer, as the median of paired rounds. Exits 1 if a target is missed.

`python -m bench.speed [ROW]...` runs only the rows named.
"""

import os
import re
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from http.client import HTTPConnection
from itertools import islice, product
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import NamedTuple

from bench import drivers, loops, peers
from bench.drivers import cpu_ms, memory_mib, send_all
from bench.long_log import write_log
from perfd.api.client import LocalClient
from perfd.daemon.process import DaemonProcess, daemon_process
from perfd.daemon.service import allow_descriptors
from perfd.model.machine.description import Description, PmuDescription
from perfd.report.terminal import show_table
from perfd_client import Client
from perfd_client.wire import Call

ROUNDS = 9
#: The host changes speed from second to second, so rounds that can be short are, and are many.
SHORT_ROUNDS = 25
PERFD = Path(sys.executable).with_name("perfd")
Measure = Callable[[], float]


class Row(NamedTuple):
    work: str
    ours: str
    peer: str
    figure: float
    #: Such as ">= 1.5"; empty for a figure that is only reported.
    target: str = ""

    @property
    def holds(self) -> bool:
        if not self.target:
            return True
        sign, bound = self.target.split()
        return self.figure >= float(bound) if sign == ">=" else self.figure <= float(bound)


def paired(
    work: str, ours: Measure, peer: Measure, unit: str, target: str = "", rounds: int = ROUNDS
) -> Row:
    """The two take turns to go first, so that drift in the machine favours neither."""
    pairs = []
    for number in range(rounds):
        if number % 2:
            theirs = peer()
            pairs.append((ours(), theirs))
        else:
            pairs.append((ours(), peer()))
    scale, digits = {"/s": (1, 0), " µs": (1e6, 1), " ms": (1e3, 1), " s": (1, 2)}[unit]
    sides = (f"{median(side) * scale:,.{digits}f}{unit}" for side in zip(*pairs, strict=True))
    return Row(work, next(sides), next(sides), median(one / other for one, other in pairs), target)


@contextmanager
def daemon_with_events(cpus: int) -> Iterator[tuple[DaemonProcess, list[bytes]]]:
    """An event on each CPU, and CPU 0's requests to read them: the first is local."""
    with daemon_process() as daemon, Client(daemon.address) as client:
        client.machine_destroy("default")
        client.machine_create(name="default", cores=cpus)
        opens = (
            ("event.open", {"name": f"e{cpu}", "event": "hw/a/", "cpu": cpu}) for cpu in range(cpus)
        )
        send_all(client, opens)
        client.clock_advance(1000)
        with drivers.apart_from(daemon.process.pid):
            yield daemon, [drivers.read_request(f"e{cpu}") for cpu in range(cpus)]


def over_a_socket() -> Iterator[Row]:
    with (
        daemon_with_events(64) as (daemon, reads),
        drivers.peer_process("aio") as aio,
        drivers.peer_process("trio") as bare,
    ):
        local, remote, ours = reads[:1], reads[1:], daemon.address

        def rate(address: str, requests: list[bytes]) -> Measure:
            return lambda: drivers.pipelined_rate(address, requests, 6000)

        def latency(address: str, requests: list[bytes]) -> Measure:
            return lambda: drivers.median_latency(address, requests, 1000)

        for work, requests, peer, target in (
            ("local reads, 256 in flight : aio-msgpack-rpc", local, aio, ">= 1.5"),
            ("local reads, 256 in flight : bare trio", local, bare, ""),
            ("remote reads, 256 in flight : aio-msgpack-rpc", remote[:1], aio, ">= 0.5"),
            ("the same, of 63 CPUs in turn : aio-msgpack-rpc", remote, aio, ">= 0.8"),
        ):
            sides = rate(ours, requests), rate(peer, requests)
            yield paired(work, *sides, "/s", target, SHORT_ROUNDS)
        for work, requests, target in (
            ("one local read's latency : bare trio", local, "<= 1.5"),
            ("one remote read's latency : bare trio", remote[:1], "<= 2"),
        ):
            sides = latency(ours, requests), latency(bare, requests)
            yield paired(work, *sides, " µs", target, SHORT_ROUNDS)


def real_clock(cpus: int = 256, rounds: int = ROUNDS) -> Iterator[Row]:
    """Whole sweeps, one read at a time, so that the reads that find their CPU behind count.

    CPU by CPU, that is one in eight. Event by event, it is every one.
    """
    by_cpu = list(product(range(cpus), range(8)))
    by_event = sorted(by_cpu, key=lambda event: event[1])

    @contextmanager
    def machine(clock: str) -> Iterator[str]:
        with daemon_process() as daemon, Client(daemon.address) as client:
            client.machine_destroy("default")
            client.call("machine.create", name="default", cores=cpus, clock=clock)
            for cpu, number in by_cpu:
                client.event_open(f"{cpu}.{number}", "hw/a/", cpu=cpu)
            with drivers.apart_from(daemon.process.pid):
                yield daemon.address

    def sweeps(address: str, events: list[tuple[int, int]]) -> Measure:
        reads = [drivers.read_request(f"{cpu}.{number}") for cpu, number in events]
        return lambda: 1 / drivers.pipelined_rate(address, reads, 2 * len(reads), in_flight=1)

    with machine("real") as real, machine("manual") as manual:
        for work, events, target in (
            (f"a read on a real clock, {cpus} CPUs x 8 events : manual", by_cpu, "<= 2"),
            ("the same, event by event : manual", by_event, ""),
        ):
            yield paired(work, sweeps(real, events), sweeps(manual, events), " µs", target, rounds)


def in_process() -> Iterator[Row]:
    yield paired(
        "64 callers' remote reads, in process : SimPy",
        lambda: drivers.in_process_rate(64, 200),
        lambda: peers.simpy_calls_per_second(64, 200),
        "/s",
        ">= 0.5",
        SHORT_ROUNDS,
    )


def many_cpus() -> Iterator[Row]:
    with daemon_with_events(4096) as (big, all_reads), daemon_with_events(64) as (small, reads):
        yield paired(
            "remote reads on 4,096 CPUs : on 64",
            lambda: drivers.pipelined_rate(big.address, all_reads[1:], 16_380),
            lambda: drivers.pipelined_rate(small.address, reads[1:], 16_380),
            "/s",
            ">= 0.67",
        )


def many_connections() -> Iterator[Row]:
    allow_descriptors(1000)
    with daemon_with_events(8) as (daemon, reads):
        yield paired(
            "local reads from 1,000 connections : from 10",
            lambda: drivers.many_connections_rate(daemon.address, reads[0], 1000, 15_000),
            lambda: drivers.many_connections_rate(daemon.address, reads[0], 10, 15_000),
            "/s",
            ">= 0.5",
        )


def open_sweep_close(client: Client, cgroups: int) -> Iterator[float]:
    """The seconds that each cgroup's calls take. Every CPU runs a task of one of the cgroups, so
    some reads are remote."""
    client.machine_create(preset="amd-server")
    for cgroup in range(cgroups):
        client.cgroup_create(f"c{cgroup}")
    for cpu in range(256):
        client.task_create(f"t{cpu}", cgroup=f"c{cpu % cgroups}")
        client.task_run(f"t{cpu}", cpu)
    events = ("cycles", "instructions", "branches", "branch-misses", "cs", "faults", "r1", "r2")
    for method, cgroup in product(("event.open", "event.read", "event.close"), range(cgroups)):
        calls: list[Call] = []
        if (method, cgroup) == ("event.read", 0):
            calls.append(("clock.advance", {"ns": 10**9}))
        for cpu, event in product(range(256), events):
            on = {"event": event, "cpu": cpu, "cgroup": f"c{cgroup}"}
            arguments = on if method == "event.open" else {}
            calls.append((method, {"name": f"{cgroup}.{cpu}.{event}", **arguments}))
        started = time.perf_counter()
        send_all(client, calls)
        yield time.perf_counter() - started


def many_events() -> Iterator[Row]:
    """Two daemons take 60 turns each, so that drift in the machine favours neither."""
    with (
        daemon_process() as large,
        daemon_process() as small,
        Client(large.address) as to_large,
        Client(small.address) as to_small,
        drivers.apart_from(large.process.pid),
        drivers.apart_from(small.process.pid),
    ):
        ours, theirs, steps = 0.0, 0.0, open_sweep_close(to_large, 200)
        for seconds in open_sweep_close(to_small, 20):
            theirs += seconds
            ours += sum(islice(steps, 10))
        peak_mib = memory_mib(large.process.pid, "VmHWM")
    work = "409,600 events opened, swept and closed : a tenth"
    yield Row(work, f"{ours:.2f} s", f"{theirs:.2f} s", ours / theirs, "<= 11")
    yield Row("the daemon's peak memory for them, MiB", "", "", peak_mib, "<= 400")


def idle() -> Iterator[Row]:
    with daemon_with_events(4096) as (daemon, _):
        time.sleep(1)
        before = cpu_ms(daemon.process.pid)
        time.sleep(5)
        used_ms = cpu_ms(daemon.process.pid) - before
    yield Row("CPU time of an idle 4,096-CPU daemon in 5 s, ms", "", "", used_ms, "<= 0")


def timed(*command: str | Path, quiet: bool = False) -> Measure:
    def measure() -> float:
        started = time.perf_counter()
        errors = subprocess.DEVNULL if quiet else None
        subprocess.run(command, stdout=subprocess.DEVNULL, stderr=errors, check=True)
        return time.perf_counter() - started

    return measure


def one_turn(*command: str | Path) -> float:
    """The seconds that a turn of one of `loops` takes."""
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
        begun, ended = (time.perf_counter() for _ in process.stdout or ())
    return (ended - begun) / loops.TURNS


def first_scrape(*under: str | Path) -> float:
    flags = ("--web.listen-address=127.0.0.1:0", "--collector.disable-defaults", "--collector.perf")
    started = time.perf_counter()
    command = (*under, "prometheus-node-exporter", *flags)
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            said = (re.search(r"address=127.0.0.1:(\d+)", line) for line in process.stderr or ())
            port = int(next(filter(None, said))[1])
            with closing(HTTPConnection("127.0.0.1", port, timeout=300)) as connection:
                connection.request("GET", "/metrics")
                metrics = connection.getresponse().read()
            assert metrics.count(b"\nnode_perf_instructions_total{") == 256
            return time.perf_counter() - started
        finally:
            process.terminate()
            process.communicate()


def under_exec() -> Iterator[Row]:
    """The loops leave start-up out. The real programs do not."""
    strace = ("strace", "-f", "-o", "/dev/null")
    exec_ = (PERFD, "exec", "--machine", "zen3", "--")

    def loop(name: str, *under: str | Path) -> Measure:
        return lambda: one_turn(*under, sys.executable, "-I", "-S", loops.__file__, name)

    bare = (sys.executable, "-m", "bench.bare_supervisor")
    for work, name, under, target in (
        ("a read served by exec : under strace -f", "reads", exec_, "<= 0.8"),
        ("the same, answered with no model : under strace -f", "reads", bare, ""),
        ("a file opened, read and closed under exec : under strace -f", "files", exec_, "<= 1"),
    ):
        yield paired(work, loop(name, *under), loop(name, *strace), " µs", target, rounds=5)
    events = "cycles,instructions,branches,branch-misses,cache-references,cache-misses,r76,rc0"
    stat = timed(*exec_, "perf", "stat", "-a", "-e", events, "sleep", "1", quiet=True)
    work = "exec of perf stat -a sleep 1, 256 CPUs x 8 events : sleep 1"
    yield paired(work, stat, timed("sleep", "1"), " s", "<= 4", rounds=3)
    seconds = first_scrape(*exec_)
    yield Row("exec of node_exporter on 256 CPUs, to its first scrape, s", "", "", seconds, "<= 15")


def start_up() -> Iterator[Row]:
    nothing = timed(sys.executable, "-c", "pass")
    yield paired("perfd --help : python -c pass", timed(PERFD, "--help"), nothing, " ms", "<= 6")
    yield paired("perfd demo : python -c pass", timed(PERFD, "demo"), nothing, " ms", "<= 100")


def a_day(cpus: int, *sizes: int) -> float:
    """Seconds to advance and then read everything, with so many events on each PMU's 4 counters."""
    pmus = [PmuDescription(f"p{size}", {"a": 1}, "none", counters=4) for size in sizes]
    client = LocalClient(Description(cores=cpus, pmus=pmus))
    events = [
        (f"{cpu}.{size}.{n}", size, cpu)
        for cpu in range(cpus)
        for size in sizes
        for n in range(size)
    ]
    for name, size, cpu in events:
        client.event_open(name, f"p{size}/a/", cpu=cpu)
    started = time.perf_counter()
    client.clock_advance(86_400 * 10**9)
    readings = [client.event_read(name) for name, _, _ in events]
    seconds = time.perf_counter() - started
    assert all(0 < each["running"] < each["enabled"] for each in readings)
    return seconds


def long_spans() -> Iterator[Row]:
    yield paired(
        "a day of 31, 37, 41 and 43 events on four PMUs : of 37 on one",
        lambda: a_day(1, 31, 37, 41, 43),
        lambda: a_day(1, 37),
        " ms",
        "<= 10",
    )
    yield Row("a day of 7 events on 4 counters, 64 CPUs, s", "", "", a_day(64, 7), "<= 2")


def against_the_releases() -> Iterator[Row]:
    first, second = map(peers.released_perfd, peers.RELEASES)
    compare = ("compare", "node_exporter", "--machine")
    # The policies that 0.1.0 runs here.
    policies = [f"--policy={each}" for each in ("remote", "grouped", "move", "pinned", "package")]
    for work, command, released, target in (
        ("amd-server, 5 policies : 0.1.0", (*compare, "amd-server", *policies), first, "<= 0.25"),
        ("zen3 : 0.2.0", (*compare, "zen3"), second, "<= 0.6"),
    ):
        own_s, peers_s = drivers.side_by_side((PERFD, *command), (*released, *command))
        work = f"perfd compare node_exporter on {work}"
        yield Row(work, f"{own_s:.2f} s", f"{peers_s:.2f} s", own_s / peers_s, target)
    seconds = timed(PERFD, *compare, "amd-server", "--isolated", "16-255")()
    yield Row("node_exporter on 256 CPUs, all policies, s", "", "", seconds, "<= 30")
    with TemporaryDirectory() as folder:
        write_log(log := Path(folder, "agent.log"), 50 * 10**6)
        replay = ("replay", log, "--machine", "intel-server", "--json")
        ours, theirs = timed(PERFD, *replay), timed(*first, *replay)
        yield paired("perfd replay of 50 MB : 0.1.0", ours, theirs, " s", "<= 1", rounds=3)


def software_events() -> Iterator[Row]:
    def opening(events: int) -> float:
        client = LocalClient(Description(preset="skylake-x"))
        started = time.perf_counter()
        for number in range(events):
            client.event_open(f"e{number}", "faults", cpu=1)
        return time.perf_counter() - started

    work = "10,000 software events opened on one CPU : a tenth"
    yield paired(work, lambda: opening(10_000), lambda: opening(1000), " ms", "<= 12")


def guests_in_time() -> Iterator[Row]:
    started = time.perf_counter()
    with subprocess.Popen([PERFD, "vpmu", "overcommitted"], stdout=subprocess.DEVNULL) as process:
        _, status, usage = os.wait4(process.pid, 0)
    assert status == 0
    work = "64 vCPUs for a second, under three policies"
    yield Row(f"{work}, s", "", "", time.perf_counter() - started, "<= 60")
    yield Row(f"{work}, MiB", "", "", usage.ru_maxrss / 1024, "<= 500")


BENCHMARKS = (
    long_spans,
    against_the_releases,
    software_events,
    real_clock,
    over_a_socket,
    in_process,
    many_cpus,
    many_connections,
    many_events,
    idle,
    under_exec,
    guests_in_time,
    start_up,
)


def main(wanted: list[str]) -> int:
    by_name = {each.__name__: each for each in BENCHMARKS}
    if unknown := set(wanted) - by_name.keys():
        print(f"unknown: {', '.join(unknown)} (choices: {', '.join(by_name)})", file=sys.stderr)
        return 2
    rows = [row for name in wanted or by_name for row in by_name[name]()]
    show_table(
        ["perfd : peer", "perfd", "peer", "ratio", "target", "holds"],
        [(*row, "" if not row.target else "yes" if row.holds else "NO") for row in rows],
        wide=True,
    )
    return 0 if all(row.holds for row in rows) else 1


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
