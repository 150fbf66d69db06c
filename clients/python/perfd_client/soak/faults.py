"""Actors that misbehave, or start real processes and kill them. Each round has every fault."""

import os
import select
import signal
import socket
import subprocess
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count
from typing import IO, Any

import msgpack

from perfd_client.blocking import Client, open_socket
from perfd_client.soak import program
from perfd_client.soak.stage import Actor, Stage, eventually, tolerating
from perfd_client.soak.tally import Tally
from perfd_client.wire import RECEIVE_BYTES, Call, PerfdError


class RudeClient:
    """Closing its socket is all that the daemon sees of a killed process."""

    def __init__(self, connected: socket.socket, tally: Tally) -> None:
        self.socket = connected
        self._tally = tally
        self._ids = count()
        self._unpacker = msgpack.Unpacker()

    def call(self, method: str, /, **arguments: Any) -> None:
        self.send([(method, arguments)])
        for _, error, result in self.replies():
            if error is not None:
                raise PerfdError(error)
            self._tally.heard(method, result.get("xcalls", []))
            return
        raise ConnectionError("the daemon closed the connection")

    def send(self, calls: list[Call]) -> list[int]:
        """Send without reading, and give the requests' ids."""
        ids = [next(self._ids) for _ in calls]
        self._tally.sent(len(calls))
        self.socket.sendall(b"".join(map(encode_request, ids, calls)))
        return ids

    def replies(self) -> Iterator[tuple[int | None, str | None, Any]]:
        """Each (id, error, result), until the daemon hangs up."""
        while True:
            for message in self._unpacker:
                if len(message) == 4:
                    yield message[1], message[2], message[3]
            try:
                data = self.socket.recv(RECEIVE_BYTES)
            except ConnectionResetError:
                return
            if not data:
                return
            self._unpacker.feed(data)


def encode_request(request_id: int, call: Call) -> bytes:
    method, arguments = call
    return msgpack.packb((0, request_id, method, (dict(arguments),)))


#: Enough `machine.info` replies to fill a socket, and enough to fill the daemon's outbox too.
_STALL_REQUESTS, _FLOOD_REQUESTS = 300, 5000
_NOT_MESSAGEPACK = b"\xc1"
_NOT_REQUESTS = (7, "hello", {"method": "event.read"}, [0, 1], [9, 1, "machine.info", []])


@contextmanager
def _rude_client(stage: Stage) -> Iterator[RudeClient]:
    with open_socket(stage.subject.address, stage.patience_seconds) as connected:
        connected.settimeout(stage.patience_seconds)
        client = RudeClient(connected, stage.tally)
        client.call("machine.use", name=stage.name)
        yield client


class Saboteur(Actor):
    def step(self) -> None:
        faults = [
            ("killed mid-request", self._die_mid_request),
            ("killed mid-message", self._die_mid_message),
            ("killed holding a CPU", self._die_holding),
            ("garbage", self._send_garbage),
        ]
        if self.stage.has_plugin:
            faults.append(("killed with an asynchronous call sent", self._die_after_posting))
        self.random.shuffle(faults)
        for kind, inflict in faults:
            with _rude_client(self.stage) as victim:
                self._give_possessions(victim)
                inflict(victim)
            self.tally.count("faults", kind)

    def _give_possessions(self, victim: RudeClient) -> None:
        """Things for the daemon to clean up."""
        stage, task = self.stage, next(self.names)
        victim.call("task.create", name=task)
        victim.call("event.open", name=next(self.names), event="scarce/a/", task=task)
        victim.call("event.open", name=next(self.names), event="scarce/b/", cpu=stage.fault_cpu)
        self.tally.unheard("disconnect", stage.fault_cpu)

    def _die_mid_request(self, victim: RudeClient) -> None:
        cpu, caller = self.stage.fault_cpu, self._other_cpu()
        opening = {"name": next(self.names), "event": "scarce/a/", "cpu": cpu, "caller": caller}
        calls: list[Call] = [
            ("event.open", opening),
            ("event.read", {"name": self.stage.witness(cpu), "caller": caller}),
        ]
        self._die_during(victim, self.random.sample(calls, len(calls)))

    def _die_after_posting(self, victim: RudeClient) -> None:
        """A call that nobody waits for outlives its caller, and finds its event being closed."""
        name, caller = f"{next(self.names)}:NO_WAIT", self._other_cpu()
        victim.call("event.open", name=name, event="roomy/a/", cpu=self.stage.fault_cpu)
        self._die_during(victim, [("event.read", {"name": name, "caller": caller})])

    def _other_cpu(self) -> int:
        return self.random.choice([cpu for cpu in self.stage.steady if cpu != self.stage.fault_cpu])

    def _die_during(self, victim: RudeClient, calls: list[Call]) -> None:
        """The CPU is held, so the first call has yet to arrive when its client goes."""
        cpu = self.stage.fault_cpu
        for cause in (*(method for method, _ in calls), "disconnect"):
            self.tally.unheard(cause, cpu)
        self._hold(self.client, cpu)
        victim.send(calls)
        victim.socket.close()
        # A round trip gives the daemon time to see all that.
        self.client.machine_list()
        self.client.cpu_release(cpu)

    def _die_mid_message(self, victim: RudeClient) -> None:
        # Were any of it acted on, a witness would stop.
        whole = encode_request(
            1, ("event.disable", {"name": self.stage.witness(self.steady_cpu())})
        )
        victim.socket.sendall(whole[: self.random.randrange(1, len(whole))])

    def _die_holding(self, victim: RudeClient) -> None:
        self._hold(victim, self.steady_cpu())

    def _hold(self, client: Client | RudeClient, cpu: int) -> None:
        """The daemon may not have noticed yet that the last holder is dead."""

        def held() -> bool:
            with tolerating("EBUSY"):
                client.call("cpu.hold", cpu=cpu)
                return True
            return False

        if not eventually(held, self.stage.patience_seconds):
            raise TimeoutError(f"a dead client still holds CPU {cpu}")

    def _send_garbage(self, victim: RudeClient) -> None:
        start = self.random.choice([_NOT_MESSAGEPACK, *map(msgpack.packb, _NOT_REQUESTS)])
        victim.socket.sendall(start + self.random.randbytes(self.random.randrange(2000)))
        errnos = [str(error).partition(":")[0] for _, error, _ in victim.replies()]
        self.checks.equal("answers", f"garbage that began {start!r}", errnos, ["EPROTO"])


class Staller(Actor):
    """Asks for much, subscribes to more, and reads nothing for a whole round."""

    def play(self, over: threading.Event) -> None:
        requests = _FLOOD_REQUESTS if self.random.random() < 0.03 else _STALL_REQUESTS
        with _rude_client(self.stage) as reader:
            reader.call("machine.subscribe", topics=["disturbance", "overflow"])
            asked = reader.send([("machine.info", {})] * requests)
            over.wait()
            if self.random.random() < 0.5:
                reader.socket.shutdown(socket.SHUT_WR)
                answered = [each for each, error, _ in reader.replies() if error is None]
                problem = f"a stalled reader got {len(answered)} of {requests}, or out of order"
                self.checks.require("answers", answered == asked, problem)
        self.tally.count("faults", "stalled reader")


_PROGRAM = (sys.executable, "-I", "-S", program.__file__)
_ROUNDS_FOR_EACH_PROGRAM = 5
#: It exits by itself, or one of these is killed.
_ENDINGS = ("exit", "program", "perfd exec")
_EXEC_CANNOT_RUN = 125


class _Parent(Actor):
    @contextmanager
    def child(self, *command: str) -> Iterator[tuple[subprocess.Popen[bytes], IO[bytes]]]:
        """The process, and its output."""
        pipe, group = subprocess.PIPE, self.stage.subject.process_group
        with subprocess.Popen(
            command, stdin=pipe, stdout=pipe, stderr=pipe, process_group=group
        ) as process:
            try:
                assert process.stdout is not None
                yield process, process.stdout
            finally:
                process.kill()

    def line_from(self, output: IO[bytes]) -> bytes:
        if not select.select([output], [], [], self.stage.patience_seconds)[0]:
            raise TimeoutError(f"{self.name}'s process hangs")
        return output.readline()


class Killer(_Parent):
    """Once a round, sends SIGKILL to a client that owns things and has requests in flight."""

    def play(self, over: threading.Event) -> None:
        stage, cpu, name = self.stage, self.stage.fault_cpu, next(self.names)
        # Its calls are local, so that the ledger stays exact though their replies go unread.
        opening = {"name": name, "event": "roomy/a/", "cpu": cpu, "caller": cpu}
        possessions: list[Call] = [("task.create", {"name": name})]
        chatter = [("event.read", {"name": name, "caller": cpu})] * self.random.randint(1, 50)
        # A scenario may have unplugged the CPU, so this one's refusal is no failure.
        chatter.insert(0, ("event.open", opening))
        victim = (sys.executable, "-P", "-m", "perfd_client.soak.victim")
        with self.child(*victim, stage.subject.address, stage.name) as (process, output):
            assert process.stdin is not None and process.stderr is not None
            with process.stdin as calls:
                calls.write(msgpack.packb((possessions, chatter)))
            said = self.line_from(output) or process.stderr.read()
            self.checks.equal("answers", "a client process", said.splitlines(), [b"ready"])
            self.tally.unheard("disconnect", cpu)
            over.wait(self.random.random() / 20)
        self.tally.count("faults", "client process killed")


class Programs(_Parent):
    """Runs a program under `perfd exec`, to its end or until either of them is killed.

    It has a machine of its own, since nobody here hears the replies to its calls.
    """

    def play(self, over: threading.Event) -> None:
        turn, place = divmod(self.tally.rounds, _ROUNDS_FOR_EACH_PROGRAM)
        if place != _ROUNDS_FOR_EACH_PROGRAM - 1 or not self.tally.can_run_programs:
            return
        stage, client, machine = self.stage, self.client, f"{self.stage.name}-{self.name}"
        client.call("machine.create", name=machine, **stage.description | {"clock": "real"})
        try:
            self._run(machine, _ENDINGS[turn % len(_ENDINGS)])
            gone = eventually(lambda: not client.machine_info()["events"], stage.patience_seconds)
            self.checks.require("programs", gone, "a program's events outlived it")
            self.checks.invariants(client.machine_check()["violations"])
        finally:
            client.machine_use(stage.name)
            client.machine_destroy(machine)

    def _run(self, machine: str, ending: str) -> None:
        stage = self.stage
        command = (*stage.subject.perfd, "exec", "--connect", stage.subject.address)
        if not (samples := program.samples_allowed()):
            self.tally.summary.leave_out("This host refuses perf events, so no samples were taken.")
        words = (*_PROGRAM, str(samples), "once" if ending == "exit" else "forever")
        with self.child(*command, "--use", machine, "--", *words) as (process, output):
            printed = self.line_from(output).split()
            if printed and ending != "exit":
                os.kill(int(printed[0]) if ending == "program" else process.pid, signal.SIGKILL)
                self.tally.count("faults", f"{ending} killed")
            # The pipes stay open until both have ended.
            errors = process.communicate(timeout=stage.patience_seconds)[1].decode().strip()
        if not printed and process.returncode == _EXEC_CANNOT_RUN:
            self.tally.can_run_programs = False
            self.tally.summary.leave_out(f"No program was run. {errors}")
            return
        self.checks.require("programs", bool(printed), f"one did not start: {errors[-300:]}")
        found = [int(word) for word in printed[1:]]
        what = "a program's CPUs, counters that grew, and sound samples"
        self.checks.equal("programs", what, found, [len(stage.cpus), len(stage.cpus), samples])
        self.tally.count("work", "samples that programs took from a ring", samples)
        if ending == "exit":
            self.checks.equal("programs", "the status of `perfd exec`", process.returncode, 0)
