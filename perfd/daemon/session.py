"""What a connection points at and owns, and the methods that change that."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import trio
from msgspec import Struct

from perfd.api.internal import CATCH_UP, RELEASE, catch_up
from perfd.api.machines import (
    CreateArguments,
    Created,
    DaemonArguments,
    DaemonInfo,
    LoginArguments,
    MachineArguments,
    MachineNames,
    SubscribeArguments,
)
from perfd.api.request import Request
from perfd.api.table import Done, Method, NoArguments
from perfd.daemon.listeners import is_token
from perfd.daemon.machines import DEFAULT_MACHINE, Machines
from perfd.daemon.running import RunningMachine, unheeded
from perfd.errors import Refusal
from perfd.model.core.operation import Steps
from perfd.model.machine.machine import Owner

LOGIN = "connection.login"


class Session:
    def __init__(
        self,
        owner: Owner,
        machines: Machines,
        count_connections: Callable[[], int],
        token: str | None = None,
    ) -> None:
        """With a `token`, nothing is allowed until the client has shown it."""
        self.owner = owner
        self.logged_in = token is None
        self._token = token
        self._machines = machines
        self._count_connections = count_connections
        self.current: RunningMachine | None = None
        self._private: RunningMachine | None = None
        #: Named machines where it may own something.
        self._visited: dict[RunningMachine, None] = {}
        self._unsubscribe: Callable[[], None] = lambda: None
        #: Where its notifications go; the connection sets this.
        self.notify: Callable[[str, object], None] = lambda topic, notice: None

    @property
    def machine(self) -> RunningMachine:
        if self.current is not None:
            return self.current
        if DEFAULT_MACHINE not in self._machines.named:
            raise Refusal("ENODEV", "the default machine was destroyed; call machine.create")
        return self._turn_to(self._machines.named[DEFAULT_MACHINE])

    def answer(self, method: str, args: Struct) -> Struct:
        return _HANDLERS[method](self, args)

    def subscribing(self, topics: SubscribeArguments) -> Method:
        """A call for the machine: its CPUs catch up first, so that old news is not sent."""

        def handler(request: Request, args: NoArguments) -> Steps[Struct]:
            done = yield from catch_up(request, args)
            self._unsubscribe()
            self._unsubscribe = self.machine.subscribe(topics, lambda *news: self.notify(*news))
            return done

        return replace(CATCH_UP, handler=handler)

    def end_holds(self) -> None:
        if self.current is not None:
            self.current.end_holds(self.owner)

    def end(self) -> None:
        self._leave_current()
        for running in self._visited:
            if running.machine is not None:
                running.submit(RELEASE, NoArguments(), self.owner, unheeded)
        self._visited.clear()

    def _leave_current(self) -> None:
        self._unsubscribe()
        if self._private is not None:
            self._machines.end(self._private)
            self._private = None

    def _turn_to(self, running: RunningMachine, *, private: bool = False) -> RunningMachine:
        if running is not self.current:
            self.end_holds()
        self._leave_current()
        self.current = running
        if private:
            self._private = running
        else:
            self._visited = {each: None for each in (*self._visited, running) if each.machine}
        return running

    def _create(self, args: CreateArguments) -> Created:
        running = self._turn_to(self._machines.create(args, args.name), private=args.name is None)
        assert running.machine is not None
        return Created(len(running.machine.system.cpus))

    def _use(self, args: MachineArguments) -> Done:
        self._turn_to(self._machines.find(args.name))
        return Done()

    def _destroy(self, args: MachineArguments) -> Done:
        self._machines.destroy(args.name)
        return Done()

    def _login(self, args: LoginArguments) -> Done:
        if self._token is not None and not is_token(args.token.encode(), self._token):
            raise Refusal("EACCES", "the token is wrong")
        self.logged_in = True
        return Done()

    def _list(self, args: NoArguments) -> MachineNames:
        return MachineNames(sorted(self._machines.named))

    def _daemon_info(self, args: DaemonArguments) -> DaemonInfo:
        tasks = trio.lowlevel.current_statistics().tasks_living
        machines = self._machines
        return DaemonInfo(
            self._count_connections(),
            len(machines.sizes),
            tasks,
            machines.events,
            machines.log_lines_dropped,
            machines.journals_failed,
            machines.memory.read() if args.memory else None,
        )


_HANDLERS: dict[str, Callable[[Session, Any], Struct]] = {
    LOGIN: Session._login,
    "daemon.info": Session._daemon_info,
    "machine.create": Session._create,
    "machine.use": Session._use,
    "machine.destroy": Session._destroy,
    "machine.list": Session._list,
}
